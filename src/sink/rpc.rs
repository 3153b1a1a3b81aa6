//! The `avro` and `thrift` sinks: one claim is one call.
//!
//! Another flume-wal can be asked which calls it has stored. Flume cannot, so a call whose reply
//! is lost is sent again, and counted.

use wal::codec;
use wal::disk::Disk;

use super::{
    Appetite, Counter, Events, Failure, Guarantee, OpenClaim, Outcome, Progress, Sink, Stage,
};
use crate::channel::Signal;
use crate::config::{Component, Declaration, Invalid, Property, Settings};
use crate::declarations;
use crate::rpc::{self, Protocol, Sender, Target};
use crate::stream::{Host, Port};

const HOSTNAME: Property<Host> = Property::new("hostname", "The receiver's name or address.");
const PORT: Property<Port> = Property::new("port", "Its port.");
const ADDRESS: [Declaration; 2] = [HOSTNAME.declaration, PORT.declaration];

pub const AVRO: Component<Box<dyn Sink>> = Component {
    name: "avro",
    class: "org.apache.flume.sink.AvroSink",
    doc: "Sends events to the `avro` source of another agent.",
    properties: declarations![ADDRESS, rpc::AVRO, rpc::SHARED],
    build: |settings| build(settings, Protocol::Avro),
};

#[cfg(feature = "thrift")]
pub const THRIFT: Component<Box<dyn Sink>> = Component {
    name: "thrift",
    class: "org.apache.flume.sink.ThriftSink",
    doc: "Sends events to the `thrift` source of another agent.",
    properties: declarations![ADDRESS, [rpc::ENCODING.declaration], rpc::SHARED],
    build: |settings| build(settings, Protocol::Thrift(settings.get(&rpc::ENCODING))),
};

/// The note that holds the last session's id.
const SESSION: &str = "session";

struct Rpc(Sender);

fn build(settings: &Settings, protocol: Protocol) -> Result<Box<dyn Sink>, Invalid> {
    let (host, port) = (settings.require(&HOSTNAME), settings.require(&PORT));
    let target = Target::read(settings, protocol, &host?.0, port?.0)?;
    Ok(Box::new(Rpc(Sender::new(target))))
}

impl Sink for Rpc {
    fn guarantee(&self) -> Guarantee {
        Guarantee::Weaker(
            "is exactly-once to another flume-wal; to Flume, a batch whose reply is lost is sent \
             again, and counted",
        )
    }

    fn appetite(&self, _: &dyn Disk) -> Appetite {
        self.0.appetite()
    }

    fn stage(&mut self, events: Events, stage: &mut Stage) -> Result<(), Failure> {
        let limits = self.0.connect(|new| {
            let last = stage.notes().get(SESSION).and_then(|it| codec::decode(it));
            // No claim is open now, and this also makes their settlements durable. Only then may
            // the receiver forget the last session.
            stage.note(SESSION, Some(codec::encode(&new)))?;
            Ok(last)
        })?;
        let (started, ended) = self.0.sessions();
        stage.meter().set(Counter::ConnectionCreatedCount, started);
        stage.meter().set(Counter::ConnectionClosedCount, ended);
        for parcel in self.0.pack(events.numbered(), limits) {
            let numbers = parcel.numbers.clone();
            match self.0.refusal(&parcel, limits) {
                Some(why) => stage.reject(numbers, why),
                None => stage.claim(numbers, codec::encode(&self.0.number(parcel))),
            }
        }
        Ok(())
    }

    fn begin(&mut self) {
        self.0.release();
    }

    fn is_waiting(&mut self, signal: &Signal) -> bool {
        self.0.is_waiting(signal)
    }

    fn finish(&mut self, claim: &mut OpenClaim) -> Result<Outcome, Failure> {
        let Some(token) = codec::decode(claim.token()) else {
            return Ok(Outcome::Unknown);
        };
        if claim.is_retry() {
            return self.0.resolve(token);
        }
        let confirmed = self.0.confirm();
        // Only this process knows, so it is written down before the wait that follows a failure.
        if confirmed.is_err() && self.0.is_unsent(token) {
            claim.end_at(Progress::default());
        }
        confirmed.map(|()| Outcome::Done)
    }

    fn reset(&mut self) {
        self.0.disconnect();
    }
}
