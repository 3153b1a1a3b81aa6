//! The `timestamp` interceptor.

use super::{Interceptor, Passed, Rejected, preserve_existing, set_header};
use crate::config::{Component, Property};
use crate::event::Batch;

const HEADER: Property<String> =
    Property::new("headerName", "The header's name.").default("timestamp");
const PRESERVE: Property<bool> = preserve_existing("false");

pub const TIMESTAMP: Component<Box<dyn Interceptor>> = Component {
    name: "timestamp",
    class: "org.apache.flume.interceptor.TimestampInterceptor$Builder",
    doc: "Sets a header to the time of ingest, in milliseconds since 1970.",
    properties: &[HEADER.declaration, PRESERVE.declaration],
    build: |settings| {
        Ok(Box::new(Timestamp {
            header: settings.get(&HEADER),
            preserve: settings.get(&PRESERVE),
        }))
    },
};

struct Timestamp {
    header: String,
    preserve: bool,
}

impl Interceptor for Timestamp {
    fn intercept(&self, batch: Batch, _: &mut Rejected) -> Passed {
        let now = batch.ingested_ms().to_string();
        let batch = set_header(batch, &self.header, now.as_str().into(), self.preserve);
        Ok(vec![batch])
    }
}
