//! An interceptor: notes each body's length in a header, and refuses the long ones.

use flume_wal::config::{Component, Property};
use flume_wal::event::{Batch, Values};
use flume_wal::interceptor::{Interceptor, Passed, Refusals, Rejected};

const MAX_BYTES: Property<usize> =
    Property::new("maxBytes", "A longer body makes a dead letter.").default("1048576");

pub const SIZE_LIMIT: Component<Box<dyn Interceptor>> = Component {
    name: "size_limit",
    class: "",
    doc: "Sets the header `bytes`, and keeps long events from the sinks.",
    properties: &[MAX_BYTES.declaration],
    build: |settings| Ok(Box::new(SizeLimit(settings.get(&MAX_BYTES)))),
};

struct SizeLimit(usize);

impl Interceptor for SizeLimit {
    /// A header is a column, with a value or none for each event of the batch.
    fn intercept(&self, mut batch: Batch, rejected: &mut Rejected) -> Passed {
        let (mut lengths, mut refusals) = (Values::default(), Refusals::default());
        for (index, event) in batch.events().enumerate() {
            lengths.push(Some(&event.body().len().to_string()));
            if event.body().len() > self.0 {
                refusals.add(index, format!("the body is over {} bytes", self.0));
            }
        }
        refusals.reject(&batch, rejected);
        batch.set_header("bytes", lengths.into());
        Ok(vec![refusals.remove_from(batch)])
    }
}
