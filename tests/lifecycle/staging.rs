//! A sink of the kind that fills a temporary file for long and then renames it, against the channel.

use std::sync::atomic::{AtomicBool, Ordering};

use flume_wal::channel::status;
use flume_wal::config::Component;
use flume_wal::plan::Registry;
use flume_wal::sink::{Events, Failure, Guarantee, OpenClaim, Outcome, Sink, Stage};
use harness::wait_until;
use wal::Ranges;
use wal::disk::sim::{Image, SimDisk};

use crate::simulated::wire;

/// Claims nothing until it is flushed, rejects the body `7`, and fails once in the middle.
#[derive(Default)]
struct Hoarder {
    staged: Ranges,
}

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

impl Sink for Hoarder {
    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn stage(&mut self, events: Events, stage: &mut Stage) -> Result<(), Failure> {
        if self.staged.is_empty() {
            stage.note("file", Some(b"a.tmp".to_vec()))?;
            assert_eq!(stage.notes()["file"], b"a.tmp");
        }
        if self.staged.count() > 40 && !HAS_FAILED.swap(true, Ordering::Relaxed) {
            return Err("the file is gone".into());
        }
        for (first, batch) in events.numbered() {
            for (number, event) in (first..).zip(batch.events()) {
                match event.body() {
                    b"7" => stage.reject((number..number + 1).into(), "unlucky"),
                    _ => self.staged.insert(number..number + 1),
                }
            }
        }
        Ok(())
    }

    fn flush(&mut self, stage: &mut Stage) -> Result<(), Failure> {
        stage.claim(std::mem::take(&mut self.staged), b"a.tmp".to_vec());
        Ok(())
    }

    fn finish(&mut self, claim: &mut OpenClaim) -> Result<Outcome, Failure> {
        assert_eq!(claim.token(), b"a.tmp");
        assert_eq!(claim.events()?.numbers().count(), 99);
        Ok(Outcome::Done)
    }

    fn reset(&mut self) {
        self.staged = Ranges::default();
    }
}

const CONFIG: &str = "a.sources = r\na.channels = c\na.sinks = k\n\
    a.sources.r.type = seq\na.sources.r.totalEvents = 100\na.sources.r.channels = c\n\
    a.channels.c.type = file\na.channels.c.capacity = 8\n\
    a.sinks.k.type = hoarder\na.sinks.k.channel = c\n";

#[test]
fn staged_events_stay_in_the_log_without_filling_it_and_are_claimed_at_a_stop() {
    let mut registry = Registry::default();
    registry.sinks.push(Component {
        name: "hoarder",
        class: "",
        doc: "",
        properties: &[],
        build: |_| Ok(Box::new(Hoarder::default())),
    });
    let sim = SimDisk::new(Image::default(), 0);
    let mut wiring = wire(&sim, CONFIG, &registry);
    let ((mut source, intake), (_, delivery)) =
        (wiring.sources.remove(0), wiring.deliveries.remove(0));
    let (committer, view, stop) = (
        wiring.committers[0].clone(),
        wiring.channels[0].view(),
        delivery.stopper(),
    );

    let writer = std::thread::spawn(move || committer.run());
    let sink = std::thread::spawn(move || delivery.run().unwrap());
    std::thread::spawn(move || intake.drive(&mut *source));
    wait_until("all is staged", || {
        sim.advance(100);
        let state = view.state();
        status::staged(&state) == 99 && state.dead.count() == 1
    });
    assert!(HAS_FAILED.load(Ordering::Relaxed));
    assert_eq!(view.state().pending.count(), 99);

    stop();
    sink.join().unwrap();
    wiring.committers[0].stop();
    writer.join().unwrap();
    let state = view.state();
    assert_eq!((state.counters.delivered, state.pending.count()), (99, 0));
    assert_eq!(state.dead.get(7), Some((7..8, &"unlucky".into())));
}
