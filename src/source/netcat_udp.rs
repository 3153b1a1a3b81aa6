//! The `netcatudp` source: a datagram is an event.

use std::net::SocketAddr;

use super::net::{self, Endpoint};
use super::{Guarantee, Intake, Source, SourceError};
use crate::config::{Component, Property};

const REMOTE_ADDRESS: Property<String> = Property::new(
    "remoteAddress",
    "A header for the sender, written as `/10.0.0.1:5000`.",
);
const REMOTE_ADDRESS_HEADER: Property<String> = Property::new(
    "remoteAddressHeader",
    "The name that Flume's guide has for `remoteAddress`.",
);

pub const NETCAT_UDP: Component<Box<dyn Source>> = Component {
    name: "netcatudp",
    class: "org.apache.flume.source.NetcatUdpSource",
    doc: "Takes each UDP datagram, without a final LF, as one event.",
    properties: &[
        net::BIND.declaration,
        net::PORT.declaration,
        REMOTE_ADDRESS.declaration,
        REMOTE_ADDRESS_HEADER.declaration,
    ],
    build: |settings| {
        Ok(Box::new(NetcatUdp {
            header: (settings.optional(&REMOTE_ADDRESS))
                .or(settings.optional(&REMOTE_ADDRESS_HEADER)),
            endpoint: Endpoint::read_udp(settings, &net::BIND)?,
        }))
    },
};

struct NetcatUdp {
    endpoint: Endpoint,
    header: Option<String>,
}

impl Source for NetcatUdp {
    fn guarantee(&self) -> Guarantee {
        net::UDP_GUARANTEE
    }

    fn endpoint(&self) -> Option<&Endpoint> {
        Some(&self.endpoint)
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        net::serve_udp(intake, &self.endpoint, async |datagram, peer, hub| {
            let mut filling = hub.outbox.fill();
            let event = filling.push(datagram, 1);
            if let Some(name) = &self.header {
                event.header(name, &sender_text(peer));
            }
        })
    }
}

/// As Java writes a socket address.
fn sender_text(peer: SocketAddr) -> String {
    match (net::ip_text(peer.ip()), peer.port()) {
        (ip, port) if ip.contains(':') => format!("/[{ip}]:{port}"),
        (ip, port) => format!("/{ip}:{port}"),
    }
}
