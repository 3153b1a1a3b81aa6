//! One file, from its first event until it is closed.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use wal::Sequence;

use super::format::{Piece, RecordSchema};
use super::fs::{HEAD_BYTES, Sealed, Writer};
use super::names::Name;
use super::refusals::Refusal;
use super::runs::Runs;
use crate::event::Batch;

/// Events are encoded and compressed in chunks of about this size, each on its own.
const CHUNK_BYTES: usize = 1 << 20;

/// When a file is full. A limit of 0 is none.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub events: u64,
    /// Of bodies alone.
    pub bytes: u64,
}

pub struct File {
    pub stem: Arc<str>,
    /// Goes into the header, and is then let go.
    pub schema: Option<Arc<RecordSchema>>,
    /// Random bytes, for the formats that mark their blocks.
    pub marker: [u8; 16],
    pub runs: Runs,
    /// Events that are not yet written.
    held: Vec<Piece>,
    events: u64,
    body_bytes: u64,
    /// Once it has been created.
    pub output: Option<Output>,
    /// Why it cannot be, if its events may be to blame.
    pub barred: Option<Refusal>,
}

pub struct Output {
    pub name: Name,
    writer: Box<dyn Writer>,
    created_ms: u64,
    length: u64,
    head: crc32fast::Hasher,
}

impl File {
    pub fn new(stem: Arc<str>, schema: Option<Arc<RecordSchema>>, marker: [u8; 16]) -> File {
        File {
            stem,
            schema,
            marker,
            runs: Runs::default(),
            held: Vec::new(),
            events: 0,
            body_bytes: 0,
            output: None,
            barred: None,
        }
    }

    pub fn is_full(&self, capacity: Capacity) -> bool {
        let reaches = |limit: u64, amount: u64| limit > 0 && amount >= limit;
        reaches(capacity.events, self.events) || reaches(capacity.bytes, self.body_bytes)
    }

    /// Takes events from the front of `places` until it is full. The batch's first has the
    /// number `first`.
    pub fn take(
        &mut self,
        batch: &Arc<Batch>,
        first: Sequence,
        places: &mut Range<usize>,
        capacity: Capacity,
    ) {
        let left =
            |limit: u64, amount: u64| limit.checked_sub(1).map_or(u64::MAX, |_| limit - amount);
        let most = left(capacity.events, self.events).min(places.len() as u64) as usize;
        let piece = Piece {
            batch: batch.clone(),
            places: places.start..places.start + most,
        };
        let piece = piece.up_to(left(capacity.bytes, self.body_bytes));
        places.start = piece.places.end;
        self.runs
            .push(first + piece.places.start as u64..first + piece.places.end as u64);
        self.events += piece.places.len() as u64;
        self.body_bytes += piece.body_bytes();
        self.held.push(piece);
    }

    pub fn holds_events(&self) -> bool {
        !self.held.is_empty()
    }

    /// Gives up the events that it holds, as chunks. A piece is never larger than a frame.
    pub fn chunks(&mut self) -> Vec<Vec<Piece>> {
        let (mut chunks, mut bytes) = (Vec::<Vec<Piece>>::new(), 0);
        for piece in std::mem::take(&mut self.held) {
            let more = piece.span().len();
            match chunks.last_mut() {
                Some(chunk) if bytes + more <= CHUNK_BYTES => chunk.push(piece),
                _ => {
                    chunks.push(vec![piece]);
                    bytes = 0;
                }
            }
            bytes += more;
        }
        chunks
    }
}

impl Output {
    pub fn new(name: Name, writer: Box<dyn Writer>, created_ms: u64) -> Output {
        Output {
            name,
            writer,
            created_ms,
            length: 0,
            head: crc32fast::Hasher::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn append(&mut self, parts: Vec<Bytes>) -> io::Result<()> {
        for part in &parts {
            let of_head = (HEAD_BYTES as u64).saturating_sub(self.length) as usize;
            self.head.update(&part[..of_head.min(part.len())]);
            self.length += part.len() as u64;
        }
        self.writer.append(parts)
    }

    pub fn is_shown(&self) -> bool {
        self.writer.is_shown()
    }

    pub fn show(&mut self) -> io::Result<()> {
        self.writer.show()
    }

    /// See [`Writer::wind_down`].
    pub fn wind_down(&self) -> bool {
        self.writer.wind_down()
    }

    /// Makes the content durable.
    pub fn close(self) -> io::Result<Sealed> {
        Ok(Sealed {
            upload: self.writer.close()?,
            name: self.name,
            length: self.length,
            head_crc: self.head.finalize(),
            created_ms: self.created_ms,
            directory: 0,
        })
    }
}
