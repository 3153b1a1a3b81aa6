//! One path or one open file, by itself. Nothing here knows the engine.

mod compressed;
mod content;
mod naming;
mod pattern;
mod stat;

pub use compressed::CHUNK_BYTES;
pub use content::{COMPRESSED_SAMPLE, Content};
pub use naming::{COMPRESSED_SUFFIXES, Family, Naming, head_of, unnumbered, unpacked};
pub use pattern::{Pattern, Walk};
pub use stat::{FileStat, look};
