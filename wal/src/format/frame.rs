//! Frames, and how those of one commit lie in a segment.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::{BLOCK_BYTES, SegmentId, VERSION, preamble};
use crate::{Payload, Sequence};

/// The size of a frame's header.
pub const HEADER_BYTES: usize = 44;

static PADDING: [u8; BLOCK_BYTES as usize] = [0; _];

/// What a frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A [`Record`](super::Record).
    Record = 1,
    /// The [`State`](crate::State) before this commit.
    Snapshot = 2,
    /// Events.
    Events = 3,
}

/// A frame to be written.
pub struct Content<'a> {
    /// What it holds.
    pub kind: Kind,
    /// The number of its first event, or 0.
    pub first: Sequence,
    /// Its bytes.
    pub payload: &'a Payload,
}

/// The header of a frame in a segment.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The offset of the header.
    pub at: u64,
    /// What it holds.
    pub kind: Kind,
    /// The numbers of its events.
    pub events: Range<Sequence>,
    /// From the start of its commit to the end of that commit's last frame.
    pub commit: Range<u64>,
    /// The size of the payload.
    pub len: usize,
    /// The checksum of the payload.
    pub checksum: u32,
}

impl Frame {
    /// Reads the header that `bytes` start with, if it is intact and was written at offset `at`
    /// of this very segment.
    pub fn decode(bytes: &[u8], segment: SegmentId, at: u64) -> Option<Frame> {
        let (mut fields, mut checksum) = bytes.get(..HEADER_BYTES)?.split_at(HEADER_BYTES - 4);
        if checksum.get_u32_le() != header_checksum(fields, at)
            || fields.get_u64_le() != segment.identity
        {
            return None;
        }
        let kind = fields.get_u32_le();
        let kinds = [Kind::Record, Kind::Snapshot, Kind::Events];
        let first = fields.get_u64_le();
        let frame = Frame {
            at,
            kind: kinds.into_iter().find(|&known| known as u32 == kind)?,
            events: first..first.checked_add(fields.get_u32_le().into())?,
            commit: fields.get_u32_le().into()..fields.get_u32_le().into(),
            len: fields.get_u32_le() as usize,
            checksum: fields.get_u32_le(),
        };
        (frame.commit.start <= at && frame.end() <= frame.commit.end).then_some(frame)
    }

    /// The offset of the payload.
    pub fn payload_at(&self) -> u64 {
        self.at + HEADER_BYTES as u64
    }

    /// Where the next commit starts.
    pub fn commit_end(&self) -> u64 {
        self.commit.end.next_multiple_of(BLOCK_BYTES)
    }

    /// Where the next frame starts.
    pub fn next_at(&self) -> u64 {
        if self.end() == self.commit.end {
            self.commit_end()
        } else {
            self.end()
        }
    }

    fn end(&self) -> u64 {
        self.payload_at() + self.len as u64
    }

    fn encode(&self, segment: SegmentId) -> Bytes {
        let narrow = |n: u64| u32::try_from(n).expect("a segment stays under 4 GiB");
        let mut header = Vec::with_capacity(HEADER_BYTES);
        header.put_u64_le(segment.identity);
        header.put_u32_le(self.kind as u32);
        header.put_u64_le(self.events.start);
        header.put_u32_le(narrow(self.events.end - self.events.start));
        header.put_u32_le(narrow(self.commit.start));
        header.put_u32_le(narrow(self.commit.end));
        header.put_u32_le(narrow(self.len as u64));
        header.put_u32_le(self.checksum);
        header.put_u32_le(header_checksum(&header, self.at));
        header.into()
    }
}

/// Covers the frame's position too, so that a copy of a frame inside an event never passes.
fn header_checksum(fields: &[u8], at: u64) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(fields);
    hasher.update(&at.to_le_bytes());
    hasher.finalize()
}

/// The most that a commit of frames with these payload sizes takes, wherever it starts.
pub fn laid_out_bytes(payloads: impl Iterator<Item = usize>) -> u64 {
    let frames: usize = payloads.map(|len| HEADER_BYTES + len).sum();
    ((preamble::BYTES + frames) as u64).next_multiple_of(BLOCK_BYTES)
}

/// The bytes of a commit at `start`, padded to a whole block, and where the next one starts.
/// Payloads are shared, not copied.
pub fn lay_out(segment: SegmentId, start: u64, contents: &[Content]) -> (Vec<Bytes>, u64) {
    let mut parts = Vec::new();
    let mut at = start;
    if start == 0 {
        parts.push(preamble::encode(preamble::SEGMENT, VERSION).into());
        at = preamble::BYTES as u64;
    }
    let sizes = contents
        .iter()
        .map(|c| (HEADER_BYTES + c.payload.len) as u64);
    let end = at + sizes.sum::<u64>();
    for Content {
        kind,
        first,
        payload,
    } in contents
    {
        let frame = Frame {
            at,
            kind: *kind,
            events: *first..first + payload.events,
            commit: start..end,
            len: payload.len,
            checksum: payload.checksum,
        };
        parts.push(frame.encode(segment));
        parts.extend(payload.parts.iter().cloned());
        at = frame.end();
    }
    let padded = end.next_multiple_of(BLOCK_BYTES);
    parts.push(Bytes::from_static(&PADDING[..(padded - end) as usize]));
    (parts, padded)
}
