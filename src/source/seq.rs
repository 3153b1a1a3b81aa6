//! The `seq` source: 0, 1, 2, ... at full speed, carrying on where it was after a restart.

use wal::{FRAME_BYTES, codec};

use super::{Guarantee, Intake, Put, Source, SourceError};
use crate::config::{Component, Declaration, Property};
use crate::event::{Batch, now_ms};

const TOTAL_EVENTS: Property<u64> = Property::new(
    "totalEvents",
    "How many events to make, over all restarts. No limit by default.",
);

pub const SEQ: Component<Box<dyn Source>> = Component {
    name: "seq",
    class: "org.apache.flume.source.SequenceGeneratorSource",
    doc: "Counts from 0. With `--drain` it needs `totalEvents` to make any.",
    properties: &[
        TOTAL_EVENTS.declaration,
        Declaration::unused("batchSize", "No effect: batches size themselves."),
        Declaration::unused("backoffSleepIncrement", "No effect: nothing polls."),
        Declaration::unused("maxBackoffSleep", "No effect: nothing polls."),
    ],
    build: |settings| {
        Ok(Box::new(Seq {
            total: settings.optional(&TOTAL_EVENTS),
        }))
    },
};

/// The key of the next number.
const NEXT: &str = "next";

/// The digits of the largest number, and an LF.
const LONGEST_LINE: usize = 21;

struct Seq {
    total: Option<u64>,
}

impl Source for Seq {
    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        let saved = intake.saved();
        let mut next: u64 = saved
            .get(NEXT)
            .and_then(|value| codec::decode(value))
            .unwrap_or(0);
        let total = self
            .total
            .unwrap_or(if intake.draining() { 0 } else { u64::MAX });
        let per_put = intake.max_events().min(FRAME_BYTES / LONGEST_LINE) as u64;
        while next < total {
            let end = total.min(next.saturating_add(per_put));
            let mut text = Vec::new();
            for number in next..end {
                text.extend(itoa::Buffer::new().format(number).as_bytes());
                text.push(b'\n');
            }
            next = end;
            intake.put(Put {
                batches: vec![Batch::from_lines(text.into(), now_ms())],
                positions: vec![(NEXT.into(), Some(codec::encode(&next)))],
            })?;
        }
        Ok(())
    }
}
