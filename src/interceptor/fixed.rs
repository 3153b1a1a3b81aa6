//! The `static` interceptor.

use super::{Interceptor, Passed, Rejected, preserve_existing, set_header};
use crate::config::{Component, Property};
use crate::event::Batch;

const KEY: Property<String> = Property::new("key", "The header's name.").default("key");
const VALUE: Property<String> = Property::new("value", "Its value.").default("value");
const PRESERVE: Property<bool> = preserve_existing("true");

pub const STATIC: Component<Box<dyn Interceptor>> = Component {
    name: "static",
    class: "org.apache.flume.interceptor.StaticInterceptor$Builder",
    doc: "Sets a header to a fixed value.",
    properties: &[KEY.declaration, VALUE.declaration, PRESERVE.declaration],
    build: |settings| {
        Ok(Box::new(Static {
            key: settings.get(&KEY),
            value: settings.get(&VALUE),
            preserve: settings.get(&PRESERVE),
        }))
    },
};

struct Static {
    key: String,
    value: String,
    preserve: bool,
}

impl Interceptor for Static {
    fn intercept(&self, batch: Batch, _: &mut Rejected) -> Passed {
        let batch = set_header(batch, &self.key, self.value.as_str().into(), self.preserve);
        Ok(vec![batch])
    }
}
