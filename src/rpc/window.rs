//! How much a sender has in flight: enough to fill a long round trip, and no more than the
//! receiver answers well within the deadline.

use std::time::Duration;

const LEAST_BYTES: usize = 64 << 10;
const FIRST_BYTES: usize = 4 << 20;
const MOST_BYTES: usize = 48 << 20;

/// One frame of the log with what the encoding adds, so that most calls are just one.
const MOST_CALL_BYTES: usize = wal::FRAME_BYTES * 3 / 2;

/// An answer that takes longer shows that calls only queue.
pub const SLOW: Duration = Duration::from_secs(1);

pub struct Window {
    pub bytes: usize,
}

impl Default for Window {
    fn default() -> Self {
        Window { bytes: FIRST_BYTES }
    }
}

impl Window {
    pub fn call_bytes(&self) -> usize {
        (self.bytes / 2).clamp(LEAST_BYTES, MOST_CALL_BYTES)
    }

    /// Notes that a call of `bytes` was answered after `time`.
    pub fn answered(&mut self, bytes: usize, time: Duration) {
        self.bytes = match time < SLOW {
            true => self.bytes + 3 * bytes,
            false => self.bytes.saturating_sub(bytes / 2),
        }
        .clamp(LEAST_BYTES, MOST_BYTES);
    }

    /// Notes that calls were refused or lost.
    pub fn failed(&mut self) {
        self.bytes = LEAST_BYTES;
    }
}
