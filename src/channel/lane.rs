//! What a group's writer keeps for each channel: whether it is full, and whether its disk fails.

use std::sync::Arc;

use wal::disk::Disk;
use wal::{Change, Full, Refusal};

use super::queue::Queue;
use super::round::Fullness;
use super::status::{self, Reporter};
use super::{Counter, Fault};
use crate::retry::{Backoff, Throttle};

/// A channel that turns events away for less than this is just busy.
const FULL_NOTICE_MS: u64 = 1000;

/// How long an optional channel's failing disk is waited for. One failed sync costs it no event.
const OPTIONAL_PATIENCE_MS: u64 = 1000;

pub struct Lane {
    pub queue: Arc<Queue>,
    /// Why the log refused events, and when to try again.
    pub refused: Option<(Full, u64)>,
    /// The events that it skipped while its disk failed, until its books can be told.
    pub missed: u64,
    /// Since when the channel has taken none of the events that it was offered.
    full_since: Option<u64>,
    reporter: Reporter,
    failing_since: Option<u64>,
    backoff: Backoff,
    throttle: Throttle,
}

impl Lane {
    pub fn new(queue: &Arc<Queue>) -> Lane {
        Lane {
            queue: queue.clone(),
            refused: None,
            missed: 0,
            full_since: None,
            reporter: Reporter::new(&queue.view, status::CHANNEL.into()),
            failing_since: None,
            backoff: Backoff::default(),
            throttle: Throttle::default(),
        }
    }

    /// When its log is next tried, if that has just failed. Until then it is in no round.
    pub fn rests_until(&self, now: u64) -> Option<u64> {
        self.backoff.waiting_until(now)
    }

    /// Whether its disk has failed for so long that optional events go on without it.
    pub fn is_down(&self, now: u64) -> bool {
        (self.failing_since).is_some_and(|since| now >= since + OPTIONAL_PATIENCE_MS)
    }

    /// Notes that its log cannot commit. The log cannot hold this news, so only the meter does.
    pub fn fail(&mut self, refusal: &Refusal, disk: &dyn Disk) {
        let (meter, now) = (&self.queue.meter, disk.ticks_ms());
        meter.fail(
            Fault::of(&refusal.error),
            &refusal.to_string(),
            disk.wall_ms(),
        );
        meter.add(Counter::EventPutErrorCount, 1);
        self.failing_since.get_or_insert(now);
        self.backoff.fail(now);
        self.complain(refusal, now);
    }

    /// Notes that nothing of its own is failing.
    pub fn succeed(&mut self, wall_ms: u64) {
        self.failing_since = None;
        self.queue.meter.succeed(wall_ms);
    }

    /// Notes that its log has taken a round, and with it the count of what it missed.
    pub fn committed(&mut self, wall_ms: u64) {
        self.missed = 0;
        self.backoff.reset();
        self.succeed(wall_ms);
    }

    pub fn complain(&mut self, refusal: &Refusal, now: u64) {
        if self.throttle.allows(now) {
            let missed = match self.missed {
                0 => String::new(),
                events => format!(". As it is optional, it has skipped {events} events meanwhile"),
            };
            tracing::error!(
                "channel {:?} cannot commit: {refusal}. Nothing of it was acknowledged; \
                 it will be written afresh until the disk takes it{missed}",
                self.queue.name
            );
        }
    }

    /// Keeps track of whether the channel is full, and gives the change that tells its books.
    pub fn note_fullness(
        &mut self,
        full: Option<Fullness>,
        took_events: bool,
        now: u64,
        disk: &dyn Disk,
    ) -> Option<Change> {
        let cramped = matches!(full, Some(Fullness::Log(_)));
        if cramped != self.queue.inner.lock().cramped {
            self.queue.announce(|inner| inner.cramped = cramped);
        }
        let change = match full {
            _ if took_events => {
                self.full_since = None;
                self.reporter.clear()
            }
            Some(why) if now - *self.full_since.get_or_insert(now) >= FULL_NOTICE_MS => {
                let text = format!(
                    "channel {:?} is full: {why}. It takes events again once its sinks deliver or room is made",
                    self.queue.name
                );
                self.reporter.fail(why.fault(), &text, disk)
            }
            _ => None,
        };
        self.queue.inner.lock().reported_full = self.reporter.is_failing();
        change
    }
}
