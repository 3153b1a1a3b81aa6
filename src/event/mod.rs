//! Events, which only ever travel in batches.
//!
//! A [`Batch`] is one buffer of bodies, their boundaries, headers as columns and the time of
//! ingest. Cloning or slicing one shares the buffer.

mod batch;
mod builder;
mod column;
mod pile;
mod stored;

use wal::disk::{Disk, OsDisk};

pub use batch::{Batch, Event};
pub use builder::BatchBuilder;
pub use column::{Column, Values};
pub use pile::Pile;

/// The longest body that a source hands over as one event.
pub const MAX_EVENT_BYTES: usize = 16 << 20;

/// A header that no output shows. It tells where an event was read, so that no sink writes it back
/// there.
pub const ORIGIN: &str = "\0origin";
/// Its name on the way to another flume-wal, under which it is encoded like any header.
pub const ORIGIN_IN_TRANSIT: &str = "\0origin in transit";

/// The wall clock, in milliseconds since 1970.
pub fn now_ms() -> u64 {
    OsDisk.wall_ms()
}
