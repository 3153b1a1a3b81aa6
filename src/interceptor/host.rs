//! The `host` interceptor.

use super::{Interceptor, Passed, Rejected, preserve_existing, set_header};
use crate::config::{Component, Property};
use crate::event::Batch;
use crate::machine;

const HEADER: Property<String> = Property::new("hostHeader", "The header's name.").default("host");
const USE_IP: Property<bool> = Property::new(
    "useIP",
    "True gives the address that the machine's name resolves to, and false the name of that address.",
)
.default("true");
const PRESERVE: Property<bool> = preserve_existing("false");

pub const HOST: Component<Box<dyn Interceptor>> = Component {
    name: "host",
    class: "org.apache.flume.interceptor.HostInterceptor$Builder",
    doc: "Sets a header to the agent's own machine. If its name does not resolve, that name is the value.",
    properties: &[HEADER.declaration, USE_IP.declaration, PRESERVE.declaration],
    build: |settings| {
        Ok(Box::new(Host {
            header: settings.get(&HEADER),
            use_ip: settings.get(&USE_IP),
            preserve: settings.get(&PRESERVE),
        }))
    },
};

struct Host {
    header: String,
    use_ip: bool,
    preserve: bool,
}

impl Interceptor for Host {
    fn intercept(&self, batch: Batch, _: &mut Rejected) -> Passed {
        let value = match self.use_ip {
            true => machine::address(),
            false => machine::canonical_name(),
        };
        let batch = set_header(batch, &self.header, value.into(), self.preserve);
        Ok(vec![batch])
    }
}
