//! The `stress` source: equal events, at full speed or at a set rate.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use bytes::Bytes;
use wal::{FRAME_BYTES, codec};

use super::{Guarantee, Intake, Put, Source, SourceError};
use crate::config::{Component, Declaration, Invalid, Property, Settings};
use crate::event::{Batch, MAX_EVENT_BYTES, now_ms};

const SIZE: Property<usize> =
    Property::new("size", "The bytes of a body, each 0x7F. At most 16 MiB.").default("500");
const MAX_TOTAL: Property<i64> = Property::new(
    "maxTotalEvents",
    "How many events to make, over all restarts. A negative number sets no limit.",
)
.default("-1");
const MAX_SUCCESSFUL: Property<i64> = Property::new(
    "maxSuccessfulEvents",
    "As `maxTotalEvents`, but rounded up to a multiple of `batchSize`.",
)
.default("-1");
const BATCH_SIZE: Property<NonZeroU64> = Property::new(
    "batchSize",
    "It only rounds `maxSuccessfulEvents`: batches size themselves.",
)
.default("1");
const RATE: Property<i64> =
    Property::new("maxEventsPerSecond", "The rate; 0 sets no limit.").default("0");

pub const STRESS: Component<Box<dyn Source>> = Component {
    name: "stress",
    class: "org.apache.flume.source.StressSource",
    doc: "Makes equal events, to test a flow under load. With `--drain` it needs a limit to make any.",
    properties: &[
        SIZE.declaration,
        MAX_TOTAL.declaration,
        MAX_SUCCESSFUL.declaration,
        BATCH_SIZE.declaration,
        RATE.declaration,
        Declaration::unused("backoffSleepIncrement", "No effect: nothing polls."),
        Declaration::unused("maxBackoffSleep", "No effect: nothing polls."),
    ],
    build: |settings| Ok(Box::new(Stress::read(settings)?)),
};

/// The key of the number of events so far.
const MADE: &str = "made";

/// At a set rate, the events of a second come in this many puts.
const PUTS_PER_SECOND: u64 = 100;

struct Stress {
    body_bytes: usize,
    total: Option<u64>,
    rate: Option<u64>,
}

impl Stress {
    fn read(settings: &Settings) -> Result<Stress, Invalid> {
        let number = |property| u64::try_from(settings.get(property)).ok();
        let batch = settings.get(&BATCH_SIZE).get();
        let successful = number(&MAX_SUCCESSFUL).map(|n| n.div_ceil(batch).saturating_mul(batch));
        let stress = Stress {
            body_bytes: settings.get(&SIZE),
            total: number(&MAX_TOTAL).into_iter().chain(successful).min(),
            rate: number(&RATE).filter(|&rate| rate > 0),
        };
        if stress.body_bytes > MAX_EVENT_BYTES {
            let remedy = format!("write {MAX_EVENT_BYTES} or less");
            return Err(settings.error("size", "no event can be so large", remedy));
        }
        Ok(stress)
    }
}

impl Source for Stress {
    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        let saved = intake.saved();
        let made = saved.get(MADE).and_then(|value| codec::decode(value));
        let mut made: u64 = made.unwrap_or(0);
        let unlimited = if intake.draining() { 0 } else { u64::MAX };
        let total = self.total.unwrap_or(unlimited);

        let line = [vec![0x7f; self.body_bytes], vec![b'\n']].concat();
        let most = intake.max_events().min(FRAME_BYTES / line.len()) as u64;
        let per_put = self
            .rate
            .map_or(most, |rate| most.min(rate / PUTS_PER_SECOND));
        let text = Bytes::from(line.repeat(per_put.max(1) as usize));

        let mut due = Instant::now();
        while made < total {
            let events = per_put.clamp(1, total - made);
            made += events;
            let text = text.slice(..events as usize * line.len());
            intake.put(Put {
                batches: vec![Batch::from_lines(text, now_ms())],
                positions: vec![(MADE.into(), Some(codec::encode(&made)))],
            })?;
            if let Some(rate) = self.rate.filter(|_| made < total) {
                // Time that a full channel has cost is not made up for with a burst.
                let pause = Duration::from_secs_f64(events as f64 / rate as f64);
                due = (due + pause).max(Instant::now());
                let left = due.saturating_duration_since(Instant::now());
                intake.signal().wait(Some(left));
            }
        }
        Ok(())
    }
}
