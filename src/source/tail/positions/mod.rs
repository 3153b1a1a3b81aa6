//! Positions that do not come from reading: the first, Flume's, another source's, an operator's.

mod import;
mod moved;
mod offsets;
mod parcel;
mod start;
mod tenure;

pub use import::{HANDED_BACK, Import, Imported, has_run};
pub use moved::{Adoption, left_behind};
pub use offsets::{offsets, scanned, set_offset};
pub use start::Start;
pub use tenure::Tenure;
