//! A segmented, checksummed write-ahead log.

pub mod codec;
pub mod pool;

/// The size that a frame of events should not exceed, since damage costs a whole frame.
pub const FRAME_BYTES: usize = 1 << 20;
