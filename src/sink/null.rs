//! The `null` sink.

use super::{Events, Failure, Guarantee, OpenClaim, Outcome, Sink, Stage};
use crate::config::{Component, Declaration};

pub const NULL: Component<Box<dyn Sink>> = Component {
    name: "null",
    class: "org.apache.flume.sink.NullSink",
    doc: "Discards events. They count as delivered.",
    properties: &[
        Declaration::unused("batchSize", "No effect: batches size themselves."),
        Declaration::unused("logEveryNEvents", "No effect: `inspect` shows the count."),
    ],
    build: |_| Ok(Box::new(Null)),
};

struct Null;

impl Sink for Null {
    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn stage(&mut self, events: Events, stage: &mut Stage) -> Result<(), Failure> {
        stage.claim(events.numbers().clone(), Vec::new());
        Ok(())
    }

    fn finish(&mut self, _: &mut OpenClaim) -> Result<Outcome, Failure> {
        Ok(Outcome::Done)
    }
}
