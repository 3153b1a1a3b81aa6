//! The three syslog sources, and the [`Parser`] that they share.

mod custom;
mod fields;
mod parser;
mod sender;
mod time;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::lines::Charset;
use super::net::{self, Client, Endpoint, Framer, Framing, Limits, Messages, Mishap, Part};
use super::{Guarantee, Intake, Source, SourceError};
use crate::config::{Component, Declaration, Invalid, Property, Settings, Value};
use crate::declarations;
use crate::event::MAX_EVENT_BYTES;
use crate::stream::Port;
pub use custom::Custom;
pub use fields::Dialect;
pub use parser::{Format, Keep, Parser};
use sender::Senders;

const KEEP_FIELDS: Property<Keep> = Property::new(
    "keepFields",
    "What stays in the body: `none`, `all`, or any of `priority version timestamp hostname`.",
)
.default("none");
const EVENT_SIZE: Property<NonZeroUsize> = Property::new(
    "eventSize",
    "The most bytes of a message. A longer one comes in pieces that are marked `Incomplete`. \
     By default, and at most, 16 MiB.",
);
const PORTS: Property<Vec<Port>> =
    Property::new("ports", "The ports to listen on, separated by blanks.");
const PORT_HEADER: Property<String> = Property::new(
    "portHeader",
    "A header for the port that a message came to.",
);
const CHARSET: Property<Charset> = Property::new(
    "charset.default",
    "The character set of host names. Bodies keep their bytes.",
)
.default("UTF-8");
const PORT_CHARSET: Property<Charset> =
    Property::new("charset.port.*", "The same, for the port with this number.");

const COMMON: [Declaration; 4] = [
    net::HOST.declaration,
    KEEP_FIELDS.declaration,
    sender::IP_HEADER.declaration,
    sender::NAME_HEADER.declaration,
];

pub(super) const TCP: Component<Box<dyn Source>> = Component {
    name: "syslogtcp",
    class: "org.apache.flume.source.SyslogTcpSource",
    doc: "Takes syslog messages over TCP, as lines or octet-counted.",
    properties: declarations![
        COMMON,
        [net::PORT.declaration, EVENT_SIZE.declaration],
        custom::PROPERTIES,
        net::TCP,
    ],
    build: |settings| {
        let endpoint = Endpoint::read(settings, &net::HOST);
        Tcp::read(settings, Dialect::Classic, endpoint)
    },
};

pub(super) const MULTIPORT: Component<Box<dyn Source>> = Component {
    name: "multiport_syslogtcp",
    class: "org.apache.flume.source.MultiportSyslogTCPSource",
    doc: "As `syslogtcp` on several ports, with the headers that this type has in Flume.",
    properties: declarations![
        COMMON,
        [
            PORTS.declaration,
            EVENT_SIZE.declaration,
            PORT_HEADER.declaration,
            CHARSET.declaration,
            PORT_CHARSET.declaration,
            Declaration::unused("batchSize", "No effect: batches size themselves."),
            Declaration::unused("readBufferBytes", "No effect: reads size themselves."),
            Declaration::unused("readBufferSize", "No effect: reads size themselves."),
            Declaration::unused("numProcessors", "No effect: one thread serves all clients."),
        ],
        net::TCP,
    ],
    build: |settings| {
        let endpoint = Endpoint::with_ports(settings, &net::HOST, settings.require(&PORTS));
        Tcp::read(settings, Dialect::Multiport, endpoint)
    },
};

pub(super) const UDP: Component<Box<dyn Source>> = Component {
    name: "syslogudp",
    class: "org.apache.flume.source.SyslogUDPSource",
    doc: "Takes each UDP datagram as one syslog message.",
    properties: declarations![COMMON, [net::PORT.declaration], custom::PROPERTIES],
    build: |settings| {
        let endpoint = Endpoint::read_udp(settings, &net::HOST);
        Ok(Box::new(Udp {
            senders: Senders::read(settings),
            format: read_format(settings, Dialect::Classic)?,
            endpoint: endpoint?,
        }))
    },
};

const TOO_LONG: Mishap = Mishap {
    what: "messages cut into pieces",
    why: "They were over `eventSize` or 16 MiB; each piece is marked `Incomplete`",
};
const BROKEN: Mishap = Mishap {
    what: "messages without their end",
    why: "Their connections broke or were closed; each is marked `Incomplete`",
};

struct Tcp {
    endpoint: Endpoint,
    limits: Limits,
    protocol: Protocol,
}

#[derive(Clone)]
struct Protocol {
    format: Format,
    senders: Senders,
    limit_bytes: usize,
    port_header: Option<String>,
    port_charsets: BTreeMap<u16, Charset>,
}

struct Udp {
    endpoint: Endpoint,
    format: Format,
    senders: Senders,
}

fn read_format(settings: &Settings, dialect: Dialect) -> Result<Format, Invalid> {
    Ok(Format {
        dialect,
        keep: settings.get(&KEEP_FIELDS),
        zone: TimeZone::system(),
        charset: Charset::UTF_8,
        custom: match dialect {
            Dialect::Classic => Custom::read(settings)?.map(Arc::new),
            Dialect::Multiport => None,
        },
    })
}

impl Tcp {
    fn read(
        settings: &Settings,
        dialect: Dialect,
        endpoint: Result<Endpoint, Invalid>,
    ) -> Result<Box<dyn Source>, Invalid> {
        let limits = Limits::read(settings);
        let mut protocol = Protocol {
            senders: Senders::read(settings),
            limit_bytes: (settings.optional(&EVENT_SIZE)).map_or(MAX_EVENT_BYTES, usize::from),
            port_header: None,
            port_charsets: BTreeMap::new(),
            format: read_format(settings, dialect)?,
        };
        if dialect == Dialect::Multiport {
            protocol.port_header = settings.optional(&PORT_HEADER);
            protocol.format.charset = settings.get(&CHARSET);
            for (port, charset) in settings.each(&PORT_CHARSET) {
                let Port(port) = Port::parse(&port).map_err(|expected| {
                    let key = format!("charset.port.{port}");
                    settings.error(
                        &key,
                        "this key names no port",
                        format!("end it in {expected}"),
                    )
                })?;
                protocol.port_charsets.insert(port, charset?);
            }
        }
        Ok(Box::new(Tcp {
            endpoint: endpoint?,
            limits,
            protocol,
        }))
    }
}

impl Source for Tcp {
    fn guarantee(&self) -> Guarantee {
        Guarantee::Weaker("syslog has no acknowledgement, so a crash loses what is not yet synced")
    }

    fn endpoint(&self) -> Option<&Endpoint> {
        Some(&self.endpoint)
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        let protocol = Rc::new(self.protocol.clone());
        net::serve_tcp(intake, &self.endpoint, self.limits, move |client| {
            protocol.clone().listen(client)
        })
    }
}

impl Protocol {
    async fn listen(self: Rc<Self>, client: Client) {
        let seat = client.seat.clone();
        let mut headers = self.senders.headers(client.peer.ip()).await;
        headers.extend((self.port_header.as_deref()).map(|name| (name, client.port.to_string())));
        let mut format = self.format.clone();
        format.charset = *self
            .port_charsets
            .get(&client.port)
            .unwrap_or(&format.charset);
        let mut parser = Parser::new(format);

        let hub = seat.hub();
        let framer = Framer::new(Framing::Syslog, self.limit_bytes);
        let mut messages = Messages::new(client, &seat, framer, Charset::UTF_8);
        let mut put = |filling: &mut net::Filling, message: &[u8], part| {
            match part {
                Part::First => hub.mishaps.count(TOO_LONG, 1),
                Part::Broken => hub.mishaps.count(BROKEN, 1),
                Part::Whole | Part::Later => {}
            }
            parser.put(message, part, &headers, filling);
        };
        while messages.read(&mut put).await {}
        // A sender that waits for the end of the stream thus knows that all is synced.
        hub.outbox.ticket().is_stored().await;
    }
}

impl Source for Udp {
    fn guarantee(&self) -> Guarantee {
        net::UDP_GUARANTEE
    }

    fn endpoint(&self) -> Option<&Endpoint> {
        Some(&self.endpoint)
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        let mut parser = Parser::new(self.format.clone());
        net::serve_udp(intake, &self.endpoint, async |datagram, peer, hub| {
            let headers = self.senders.headers(peer.ip()).await;
            parser.put(datagram, Part::Whole, &headers, &mut hub.outbox.fill());
        })
    }
}
