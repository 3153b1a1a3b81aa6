//! The bytes on disk. `docs/format.md` describes them; a change here is a new [`VERSION`].

mod frame;
mod ids;
pub mod preamble;
mod record;
mod scan;

pub use frame::{Content, Frame, HEADER_BYTES, Kind, laid_out_bytes, lay_out};
pub use ids::{Epoch, LogId, Place, SegmentId};
pub use record::Record;
pub use scan::Scanner;

/// The version of the format that this release writes.
pub const VERSION: u32 = 1;

/// Every commit starts at a multiple of this, so that writing one never touches a sector or a
/// page that holds an earlier one.
pub const BLOCK_BYTES: u64 = 4096;
