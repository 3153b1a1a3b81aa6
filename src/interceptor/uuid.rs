//! The interceptor that gives each event a random id.

use super::{Interceptor, Passed, Rejected, preserve_existing, set_header};
use crate::config::{Component, Property};
use crate::event::{Batch, Values};

const HEADER: Property<String> = Property::new("headerName", "The header's name.").default("id");
const PREFIX: Property<String> = Property::new("prefix", "Goes before each id.");
const PRESERVE: Property<bool> = preserve_existing("true");

pub const UUID: Component<Box<dyn Interceptor>> = Component {
    name: "uuid",
    class: "org.apache.flume.sink.solr.morphline.UUIDInterceptor$Builder",
    doc: "Sets a header to a random version 4 UUID. An event keeps it through retries and restarts.",
    properties: &[HEADER.declaration, PREFIX.declaration, PRESERVE.declaration],
    build: |settings| {
        Ok(Box::new(Uuid {
            header: settings.get(&HEADER),
            prefix: settings.optional(&PREFIX).unwrap_or_default(),
            preserve: settings.get(&PRESERVE),
        }))
    },
};

struct Uuid {
    header: String,
    prefix: String,
    preserve: bool,
}

impl Interceptor for Uuid {
    fn suits_many_cores(&self) -> bool {
        true
    }

    fn intercept(&self, batch: Batch, _: &mut Rejected) -> Passed {
        let mut random = vec![[0; 16]; batch.len()];
        getrandom::fill(random.as_flattened_mut()).expect("the kernel gives random bytes");
        let (mut ids, mut id) = (Values::default(), self.prefix.clone());
        for bytes in random {
            let uuid = uuid::Builder::from_random_bytes(bytes).into_uuid();
            id.truncate(self.prefix.len());
            id.push_str(
                uuid.hyphenated()
                    .encode_lower(&mut uuid::Uuid::encode_buffer()),
            );
            ids.push(Some(&id));
        }
        let batch = set_header(batch, &self.header, ids.into(), self.preserve);
        Ok(vec![batch])
    }
}
