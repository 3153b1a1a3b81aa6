//! Positions that do not come from reading: the first, Flume's, and an operator's.

mod import;
mod offsets;
mod start;

pub use import::{HANDED_BACK, Import, Imported, has_run};
pub use offsets::{offsets, scanned, set_offset};
pub use start::Start;
