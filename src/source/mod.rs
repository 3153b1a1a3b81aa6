//! Sources, one file or folder for each type, and the [`Intake`] that they hand their events to.

mod exec;
mod fingerprint;
#[cfg(feature = "http-source")]
pub mod http;
mod input;
mod intake;
#[cfg(feature = "kafka")]
pub(crate) mod kafka;
mod lineage;
pub mod lines;
mod mishaps;
pub mod net;
mod netcat;
mod netcat_udp;
mod problems;
mod rpc;
mod seq;
pub mod spooldir;
mod stress;
pub mod syslog;
pub mod tail;
mod taildir;
pub mod watch;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::config::Component;

pub use crate::channel::{Counter, Failure as SourceError, Guarantee, Receipt, Signal, Stopped};
pub use exec::run_guard_if_asked;
pub(crate) use input::{has_writer, is_absent};
pub use intake::{Intake, Put};
pub use lineage::Bequest;

/// The built-in types.
pub const TYPES: &[Component<Box<dyn Source>>] = &[
    seq::SEQ,
    taildir::TAILDIR,
    spooldir::SPOOLDIR,
    exec::EXEC,
    netcat::NETCAT,
    netcat_udp::NETCAT_UDP,
    syslog::TCP,
    syslog::UDP,
    syslog::MULTIPORT,
    #[cfg(feature = "http-source")]
    http::HTTP,
    #[cfg(feature = "kafka")]
    kafka::KAFKA,
    stress::STRESS,
    rpc::AVRO,
    #[cfg(feature = "thrift")]
    rpc::THRIFT,
];

/// What a source has stored, by key.
pub type Saved = BTreeMap<String, Vec<u8>>;

/// Changes to what a source has stored: keys with their new values, or `None` to remove one.
pub type Positions = Vec<(String, Option<Vec<u8>>)>;

/// How far a source has read one file.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct FileOffset {
    /// Where the file is.
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    /// Its inode's number.
    pub inode: u64,
    /// The bytes that have been read; of a compressed file, the bytes of its text.
    pub position: u64,
    /// The bytes that have not; of an unfinished compressed file, its whole size.
    pub lag: u64,
}

fn lossy_path<S: serde::Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&path.to_string_lossy())
}

/// Brings events into the agent.
pub trait Source: Send {
    /// What it can promise.
    fn guarantee(&self) -> Guarantee;

    /// Puts events into `intake`, on a thread of its own, from where [`Intake::saved`] says.
    ///
    /// It returns when it is stopped or, if [draining](Intake::draining), when it has put all that
    /// is there now. After a failure it is called again, once all that it has put is durable.
    fn run(&mut self, intake: &Intake) -> Result<(), SourceError>;

    /// Where it listens, if it does.
    fn endpoint(&self) -> Option<&net::Endpoint> {
        None
    }

    /// The files that it reads, with the positions that `saved` gives them. It need not be running.
    fn offsets(&self, _saved: &Saved) -> Result<Vec<FileOffset>, String> {
        Ok(Vec::new())
    }

    /// The changes to `saved` after which it reads the file at `path` from `position`.
    ///
    /// They must be committed while it is not running, as it keeps its own copy of its state.
    fn set_offset(
        &self,
        _saved: &Saved,
        _path: &Path,
        _position: u64,
    ) -> Result<Positions, String> {
        Err("this source reads no files".into())
    }

    /// The part of `saved` that is about files which it no longer reads, for a source that does.
    fn left_behind(&self, _saved: Saved) -> Saved {
        Saved::new()
    }

    /// Whether its next start, under this `name`, will add positions from `bequest` to `saved`.
    fn will_take_over(&self, _name: &str, _saved: &Saved, _bequest: &Bequest) -> bool {
        false
    }

    /// How it changes places with Flume, if its input stays where it is for either to read.
    fn handover(&self) -> Option<&dyn Handover> {
        None
    }
}

/// A source's part in moving a host from Flume and back. It need not be running.
pub trait Handover {
    /// What Flume has left for it to start from, for a person.
    fn preview(&self) -> Result<Option<String>, String> {
        Ok(None)
    }

    /// After a drain, leaves things so that Flume goes on from `saved`. Says how it will, and gives
    /// the changes to `saved` that go with that.
    fn hand_back(&self, saved: &Saved) -> Result<(String, Positions), String>;
}
