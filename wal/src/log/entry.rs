//! What goes into one commit of one log.

use bytes::Bytes;

use crate::format::HEADER_BYTES;
use crate::{Change, Sequence};

/// The content of one frame. Cloning shares the bytes and the checksum.
#[derive(Clone, Debug)]
pub struct Payload {
    pub(crate) parts: Vec<Bytes>,
    pub(crate) len: usize,
    pub(crate) checksum: u32,
    pub(crate) events: u64,
}

/// One log's share of a round.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// New events, which the log numbers.
    pub appends: Vec<Payload>,
    /// Copies of live events, each with the number of its first, so that their segment can go.
    pub moves: Vec<(Sequence, Payload)>,
    /// Applied in order, after the events.
    pub changes: Vec<Change>,
    /// Whether the new events may pass the log's [`Limits`](crate::Limits), as they would be lost otherwise.
    pub overdraws: bool,
}

impl Payload {
    /// Checksums `parts`, which hold `events` events. Best done while they are in the CPU's cache.
    pub fn new(events: u64, parts: impl Into<Vec<Bytes>>) -> Payload {
        let parts = parts.into();
        let mut hasher = crc32fast::Hasher::new();
        parts.iter().for_each(|part| hasher.update(part));
        Payload {
            len: parts.iter().map(Bytes::len).sum(),
            checksum: hasher.finalize(),
            parts,
            events,
        }
    }

    /// The number of events.
    pub fn events(&self) -> u64 {
        self.events
    }

    /// The size of the frame.
    pub fn frame_bytes(&self) -> u64 {
        (HEADER_BYTES + self.len) as u64
    }
}

impl Entry {
    /// An entry of changes alone.
    pub fn of(changes: Vec<Change>) -> Entry {
        Entry {
            changes,
            ..Entry::default()
        }
    }

    pub(super) fn payloads(&self) -> impl Iterator<Item = &Payload> {
        self.appends
            .iter()
            .chain(self.moves.iter().map(|(_, payload)| payload))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.payloads().next().is_none() && self.changes.is_empty()
    }
}
