//! A segmented, checksummed write-ahead log that keeps the books of a queue.
//!
//! A [`Store`] is a set of logs. A [`Group`] of them takes commits that are all or nothing across
//! the group. Each log's commits add up to a [`State`]: which events are pending, who has claimed
//! them, and what sources and sinks want remembered. A [`Reader`] fetches the events themselves,
//! which are opaque bytes here. All I/O goes through [`disk::Disk`].
//!
//! `docs/format.md` describes the bytes, and `docs/architecture.md` argues the crash cases.

pub mod checkpoint;
pub mod codec;
pub mod disk;
mod error;
pub mod format;
mod group;
mod log;
mod manifest;
pub mod pool;
mod ranges;
mod reader;
mod recovery;
mod state;
mod store;
mod verify;

pub use error::{Context, Error, Full};
pub use format::{Epoch, LogId, Place, SegmentId};
pub use group::{Durable, Group, Refusal, Round};
pub use log::{Entry, Limits, Log, Payload};
pub use ranges::{Ranges, Sequence, Spans};
pub use reader::{Found, LogView, Reader};
pub use recovery::{Surveyed, survey};
pub use state::{
    Change, Claim, ClaimId, Counters, Damage, Harm, Origin, Owned, Rejection, Segment, Settled,
    State, Update,
};
pub use store::{LogSpec, Options, Store, forget, is_locked, newest_values};
pub use verify::verify_segment;

/// The size that a frame of events should not exceed, since damage costs a whole frame.
pub const FRAME_BYTES: usize = 1 << 20;
