//! The part of a commit that changes the state.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Epoch, LogId, Place};
use crate::{Change, Ranges, Sequence};

/// All that replay needs to know of a commit. It is the commit's first frame and again its last,
/// so that damage to one frame never costs the books.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// The log that it belongs to.
    pub log: LogId,
    /// Its round. A commit that reopens a log repeats the log's last epoch.
    pub epoch: Epoch,
    /// The other logs that this round wrote to.
    pub peers: Vec<LogId>,
    /// Where the segment before this one validly ends; whatever follows there is void.
    pub previous: Option<Place>,
    /// The size of this segment's file.
    pub segment_bytes: u64,
    /// The wall clock.
    pub at_ms: u64,
    /// The new events.
    pub appended: Range<Sequence>,
    /// Events that were copied here from earlier segments.
    pub moved: Ranges,
    /// The number of frames of events.
    pub frames: u64,
    /// The size of those frames.
    pub event_bytes: u64,
    /// Applied in order, after the events.
    pub changes: Vec<Change>,
}
