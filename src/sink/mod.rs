//! Sinks, one file or folder for each type. The channel drives them; see [`Sink`].

mod file_roll;
mod hdfs;
#[cfg(feature = "http-sink")]
mod http;
#[cfg(feature = "kafka")]
pub(crate) mod kafka;
mod logger;
mod null;
mod page_cache;
pub mod processors;
mod rpc;
mod serializer;

use crate::config::Component;

pub use crate::channel::{
    Appetite, Counter, Events, Failure, Fault, Guarantee, OpenClaim, Outcome, Progress, Sink, Stage,
};

/// The built-in types.
pub const TYPES: &[Component<Box<dyn Sink>>] = &[
    file_roll::FILE_ROLL,
    hdfs::HDFS,
    #[cfg(feature = "http-sink")]
    http::HTTP,
    #[cfg(feature = "kafka")]
    kafka::KAFKA,
    logger::LOGGER,
    null::NULL,
    rpc::AVRO,
    #[cfg(feature = "thrift")]
    rpc::THRIFT,
];
