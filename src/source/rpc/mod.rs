//! The `avro` and `thrift` sources: a call is one commit, and OK says that it is synced.
//!
//! A call that finds no room is answered FAILED before its sender gives up on it. Otherwise it would
//! be stored late, and once more for each time that it was sent again.

mod calls;
mod sessions;

use std::num::NonZeroUsize;
use std::rc::Rc;

use super::net::{self, Endpoint, Limits};
use super::{Guarantee, Intake, Source, SourceError};
use crate::config::{Component, Declaration, Invalid, Property, Settings};
use crate::declarations;
use crate::rpc::{self, Compression, Protocol};
use calls::Server;
use sessions::Sessions;

const MAX_REQUEST_BYTES: Property<NonZeroUsize> = Property::new(
    "maxRequestBytes",
    "The longest call, after inflating. A longer one ends its connection.",
)
.default("67108864");

const OWN: [Declaration; 4] = [
    net::BIND.declaration,
    net::PORT.declaration,
    MAX_REQUEST_BYTES.declaration,
    Declaration::unused("threads", "No effect: one thread serves all clients."),
];

pub const AVRO: Component<Box<dyn Source>> = Component {
    name: "avro",
    class: "org.apache.flume.source.AvroSource",
    doc: "Takes events from `avro` sinks and from Flume's RPC clients.",
    properties: declarations![OWN, [rpc::COMPRESSION.declaration], net::TCP],
    build: |settings| {
        let deflates = settings.get(&rpc::COMPRESSION) == Compression::Deflate;
        build(settings, Protocol::Avro, deflates)
    },
};

#[cfg(feature = "thrift")]
pub const THRIFT: Component<Box<dyn Source>> = Component {
    name: "thrift",
    class: "org.apache.flume.source.ThriftSource",
    doc: "Takes events from `thrift` sinks and from Thrift clients.",
    properties: declarations![
        OWN,
        [
            rpc::ENCODING.declaration,
            Declaration::unused("kerberos", "Not supported, so `true` is an error."),
        ],
        net::TCP
    ],
    build: |settings| {
        build(
            settings,
            Protocol::Thrift(settings.get(&rpc::ENCODING)),
            false,
        )
    },
};

/// A limit above this is of no use, as a call's length has 31 bits.
const MOST_REQUEST_BYTES: usize = 1 << 30;

struct Rpc {
    endpoint: Endpoint,
    limits: Limits,
    protocol: Protocol,
    request_bytes: usize,
}

fn build(
    settings: &Settings,
    protocol: Protocol,
    deflates: bool,
) -> Result<Box<dyn Source>, Invalid> {
    Ok(Box::new(Rpc {
        protocol,
        limits: Limits::read(settings),
        request_bytes: settings
            .get(&MAX_REQUEST_BYTES)
            .get()
            .min(MOST_REQUEST_BYTES),
        endpoint: Endpoint::read(settings, &net::BIND)?.for_calls(deflates, calls::PATIENCE),
    }))
}

impl Source for Rpc {
    fn guarantee(&self) -> Guarantee {
        Guarantee::Weaker(
            "is exactly-once from another flume-wal; from Flume, a batch that is sent again is \
             stored twice",
        )
    }

    fn endpoint(&self) -> Option<&Endpoint> {
        Some(&self.endpoint)
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        let port = self.endpoint.first_port();
        let saved = intake.resume(|former| net::is_of_port(former, port))?;
        let limits = rpc::Limits {
            bytes: self.request_bytes as u64,
            events: intake.max_events() as u64,
        };
        let server = Rc::new(Server::new(
            self.protocol,
            limits,
            Sessions::new(port, saved),
        ));
        net::serve_tcp(intake, &self.endpoint, self.limits, move |client| {
            server.clone().talk(client)
        })
    }
}
