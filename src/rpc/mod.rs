//! Flume's two protocols between agents, Avro and Thrift, and what makes them exactly-once.
//!
//! A [`Sender`] calls over a link, and a source answers through a [`Listener`]. Between two
//! flume-wal agents each call also carries a [`Control`], in a place that Flume ignores.

mod avro;
mod control;
mod courier;
mod frame;
mod link;
mod parcels;
mod sender;
mod target;
#[cfg(feature = "thrift")]
mod thrift;
mod window;

pub use avro::KnownClients;
pub use control::{Answer, Control, Limits, SessionId};
pub use courier::Courier;
pub use frame::Frame;
pub use parcels::Parcel;
pub use sender::{Sender, Token};
pub use target::{AVRO, COMPRESSION, Compression, SHARED, Target};
#[cfg(feature = "thrift")]
pub use thrift::{ENCODING, Encoding};

use crate::event::{Batch, Pile, now_ms};

/// How calls are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Avro RPC, in the framing of Avro's Netty transport.
    Avro,
    /// Thrift, framed.
    #[cfg(feature = "thrift")]
    Thrift(Encoding),
}

/// What became of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// Its events are stored.
    Ok,
    /// They are not, as the channel is full.
    Failed,
    /// They are not, for this reason.
    Error(String),
}

/// A server's reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// What became of the call.
    pub status: Status,
    /// Only flume-wal gives one.
    pub answer: Option<Answer>,
}

/// The server's side of one connection.
pub struct Listener {
    protocol: Protocol,
    avro: avro::Server,
}

/// A call whose events are not yet decoded.
pub struct Call<'a> {
    /// What it asks beyond Flume's protocol, or `Err` if that cannot be read.
    pub control: Option<Result<Control, String>>,
    /// Its events, if it is a call that can have any.
    pub events: Option<Encoded<'a>>,
    /// The number by which its reply is known.
    pub serial: u32,
    /// What writes its reply.
    pub replier: Replier,
}

/// Adds a call's events to a pile, unless that takes more than so much memory.
type Decode<'a> = Box<dyn FnOnce(&mut Pile, usize) -> Result<(), String> + 'a>;

/// The events of a call.
pub struct Encoded<'a>(Decode<'a>);

/// Makes the whole frame of a reply.
pub type Replier = Box<dyn FnOnce(&Reply) -> Vec<u8>>;

const MALFORMED: &str = "its events cannot be decoded, or one has a body or headers of over 16 MiB, \
                         or they take too much memory";

impl Protocol {
    /// The frame of a call that appends `batches`.
    fn call(self, serial: u32, control: Option<Control>, batches: &[Batch]) -> Vec<u8> {
        let control = control.map(Control::encode);
        match self {
            Protocol::Avro => avro::call(serial, control.as_deref(), batches),
            #[cfg(feature = "thrift")]
            Protocol::Thrift(encoding) => encoding.call(serial, control.as_deref(), batches),
        }
    }

    /// What writes the reply to a batch that has not been read.
    pub fn replier(self, serial: u32) -> Replier {
        match self {
            Protocol::Avro => avro::replier(serial),
            #[cfg(feature = "thrift")]
            Protocol::Thrift(encoding) => encoding.replier(serial),
        }
    }

    /// Reads a reply, with the serial of its call.
    pub fn reply(self, frame: &Frame) -> Option<(u32, Reply)> {
        match self {
            Protocol::Avro => Some((frame.serial, avro::reply(&frame.bytes)?)),
            #[cfg(feature = "thrift")]
            Protocol::Thrift(encoding) => encoding.reply(&frame.bytes),
        }
    }

    /// What Flume's server takes in one call.
    fn flume_call_bytes(self) -> u64 {
        match self {
            Protocol::Avro => i32::MAX as u64,
            #[cfg(feature = "thrift")]
            Protocol::Thrift(_) => thrift::JAVA_FRAME_BYTES,
        }
    }
}

impl Listener {
    /// For a new connection to a source that knows `clients`.
    pub fn new(protocol: Protocol, clients: KnownClients) -> Listener {
        let avro = avro::Server::new(clients);
        Listener { protocol, avro }
    }

    /// Reads the start of a call. `None` says that it cannot even be answered.
    pub fn call<'a>(&mut self, frame: &'a Frame) -> Option<Call<'a>> {
        match self.protocol {
            Protocol::Avro => self.avro.call(frame),
            #[cfg(feature = "thrift")]
            Protocol::Thrift(encoding) => encoding.listen(&frame.bytes),
        }
    }
}

impl Encoded<'_> {
    /// The events, or why they are refused. Headers can take far more memory than their encoding.
    pub fn decode(self, max_memory: usize) -> Result<Pile, String> {
        let mut pile = Pile::default();
        pile.set_time(now_ms());
        self.0(&mut pile, max_memory).map(|()| pile)
    }

    /// Those of a call that is refused, whatever it holds.
    fn refused(why: impl Into<String>) -> Self {
        let why = why.into();
        Encoded(Box::new(|_, _| Err(why)))
    }

    fn unknown_method() -> Self {
        Encoded::refused("the methods are `append` and `appendBatch`")
    }
}

impl From<Status> for Reply {
    fn from(status: Status) -> Reply {
        let answer = None;
        Reply { status, answer }
    }
}

#[cfg(test)]
mod tests;
