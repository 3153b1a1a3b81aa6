//! The `host` interceptor.

use std::io;
use std::sync::OnceLock;

use super::{Interceptor, preserve_existing, set_header};
use crate::config::{Component, Property};
use crate::event::{Batch, Column};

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
            value: OnceLock::new(),
        }))
    },
};

struct Host {
    header: String,
    use_ip: bool,
    preserve: bool,
    /// Looked up at the first event, as checking a configuration touches no network.
    value: OnceLock<Column>,
}

impl Interceptor for Host {
    fn intercept(&self, batch: Batch, _: &mut Vec<(Batch, String)>) -> Batch {
        let value = self.value.get_or_init(|| {
            let name = dns_lookup::get_hostname().unwrap_or_default();
            let resolved = self.resolve(&name).inspect_err(|error| {
                tracing::warn!("this machine's name does not resolve ({error}), so the host interceptor gives {name:?}");
            });
            resolved.unwrap_or(name).as_str().into()
        });
        set_header(batch, &self.header, value.clone(), self.preserve)
    }
}

impl Host {
    fn resolve(&self, name: &str) -> io::Result<String> {
        // Java prefers IPv4, and writes the address where it has no name.
        let address = dns_lookup::lookup_host(name)?.min_by_key(|address| address.is_ipv6());
        let address = address.ok_or(io::ErrorKind::NotFound)?;
        let name = (!self.use_ip).then(|| dns_lookup::lookup_addr(&address).ok());
        Ok(name.flatten().unwrap_or_else(|| address.to_string()))
    }
}
