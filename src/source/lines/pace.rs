//! How much of a file to read at once.

use super::{Block, Cut, End, Format};

/// A frame at a time as a rule; more for an event that is longer, and less while the channel takes
/// so few events that most of each block would be read again.
#[derive(Clone, Copy)]
pub struct Pace(usize);

const LEAST_BYTES: usize = 4096;

impl Default for Pace {
    fn default() -> Self {
        Pace(wal::FRAME_BYTES)
    }
}

impl Pace {
    /// The length of the next block.
    pub fn wanted(self) -> usize {
        self.0
    }

    /// Learns from `cut`, and says whether it came to nothing because `block` was too short.
    pub fn needs_more(&mut self, format: &Format, block: &Block, cut: &Cut) -> bool {
        let longest = format.max_block_bytes();
        if cut.consumed == 0 && block.end == End::More && self.0 < longest {
            self.0 = longest.min(self.0 * 4);
            return true;
        }
        if block.end == End::More {
            self.0 = (cut.consumed * 2).clamp(LEAST_BYTES, wal::FRAME_BYTES);
        } else if block.bytes.len() > cut.consumed * 4 && cut.consumed > 0 {
            self.0 = (self.0 / 2).clamp(LEAST_BYTES, wal::FRAME_BYTES);
        }
        false
    }
}
