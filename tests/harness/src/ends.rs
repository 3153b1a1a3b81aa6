//! The two ends of a flow, as a test sees them, and the thread that keeps a source fed.

use std::ops::Range;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, panic, thread};

use crate::{PATIENCE, Tally, rng, wait_until};

/// Feeds a source with the events of [`crate::event`].
pub trait Feed: Send {
    /// Hands over the events `numbers`, which follow on from the last call that succeeded.
    /// After an error, as when the agent is dead, the same events are offered again.
    fn feed(&mut self, numbers: Range<u64>) -> io::Result<()>;

    /// Hands over whatever `feed` held back.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads back what a sink delivered.
pub trait Readback {
    /// Calls `each` with every delivered body, in the order of delivery.
    fn read(&self, each: &mut dyn FnMut(&[u8])) -> io::Result<()>;

    /// A number that grows when the sink delivers. It is polled, so it should be cheap.
    fn progress(&self) -> u64 {
        self.count()
    }

    /// How many events are delivered.
    fn count(&self) -> u64 {
        let mut count = 0;
        self.read(&mut |_| count += 1)
            .expect("cannot read the sink's output");
        count
    }

    /// The delivered bodies, as text.
    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        self.read(&mut |body| lines.push(String::from_utf8_lossy(body).into()))
            .expect("cannot read the sink's output");
        lines
    }

    /// Adds this sink's delivery to `tally`.
    fn add_to(&self, tally: &mut Tally) {
        tally.next_sink();
        self.read(&mut |body| tally.record(body))
            .expect("cannot read the sink's output");
    }

    /// Compares the delivery with the first `sent` events.
    fn tally(&self, sent: u64) -> Tally {
        let mut tally = Tally::new(sent);
        self.add_to(&mut tally);
        tally
    }
}

/// Small pieces at this pace keep an agent committing without a break, at little cost in disk.
const PAUSE: Duration = Duration::from_micros(200);
const PIECE_EVENTS: u64 = 40;
/// Now and then comes a burst of megabytes, which no single frame or read holds.
const BURST_EVENTS: u64 = 40_000;
const BURST_ONE_IN: u32 = 2_000;

/// Feeds events, numbered from 0, for as long as `work` runs. Returns how many.
///
/// If the source needs a live agent to take events, `work` must leave one running.
pub fn while_feeding(feed: &mut dyn Feed, work: impl FnOnce()) -> u64 {
    thread::scope(|scope| {
        // Dropping the sender stops the feeder, also when `work` panics.
        let (working, stop) = mpsc::channel();
        let feeder = scope.spawn(move || feed_until(feed, &stop));
        work();
        drop(working);
        feeder
            .join()
            .unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

fn feed_until(feed: &mut dyn Feed, stop: &Receiver<()>) -> u64 {
    let mut rng = rng();
    let mut sent = 0;
    while stop.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
        let burst = rng.u32(..BURST_ONE_IN) == 0;
        let end = sent + rng.u64(1..=if burst { BURST_EVENTS } else { PIECE_EVENTS });
        insist(|| feed.feed(sent..end));
        sent = end;
    }
    insist(|| feed.flush());
    sent
}

fn insist(mut attempt: impl FnMut() -> io::Result<()>) {
    let began = Instant::now();
    wait_until("the source takes events", || match attempt() {
        Err(error) if began.elapsed() > PATIENCE => panic!("cannot feed the source: {error}"),
        result => result.is_ok(),
    });
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;

    struct Flaky<'a> {
        calls: &'a AtomicU64,
        taken: Vec<u64>,
    }

    impl Feed for Flaky<'_> {
        fn feed(&mut self, numbers: Range<u64>) -> io::Result<()> {
            if self.calls.fetch_add(1, Ordering::Relaxed) % 3 == 1 {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            self.taken.extend(numbers);
            Ok(())
        }
    }

    #[test]
    fn refused_events_are_offered_again() {
        let calls = AtomicU64::new(0);
        let mut feed = Flaky {
            calls: &calls,
            taken: Vec::new(),
        };
        let sent = while_feeding(&mut feed, || {
            wait_until("it was fed", || calls.load(Ordering::Relaxed) > 10);
        });
        assert_eq!(feed.taken, Vec::from_iter(0..sent));
    }
}
