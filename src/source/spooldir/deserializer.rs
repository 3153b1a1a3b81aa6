//! Turns a spooled file into events, a piece at a time.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::num::NonZeroU64;

use bytes::Bytes;

use super::SchemaType;
use super::avro::Container;
use crate::event::{BatchBuilder, MAX_EVENT_BYTES, now_ms};
use crate::source::input;
use crate::source::lines::{Block, Cut, End, Format, Pace};

pub enum Deserializer {
    Lines(Box<Format>),
    Avro(SchemaType),
    /// With the length at which to split.
    Blob(Option<NonZeroU64>),
}

/// A deserializer at work on one file.
pub enum Reader<'a> {
    Lines(Cow<'a, Format>, Pace),
    Avro(Container),
    Blob(u64),
}

/// The part of a file that is left to read.
pub struct Rest<'a> {
    pub file: &'a File,
    pub offset: u64,
    pub in_long_line: bool,
    pub size: u64,
    /// Whether the file is known to end at `size`.
    pub complete: bool,
}

impl Deserializer {
    /// Whether the start of a file can be read before its end is written.
    pub fn reads_ahead(&self) -> bool {
        matches!(self, Deserializer::Lines(_))
    }

    pub fn open(&self, file: &File, size: u64) -> io::Result<Reader<'_>> {
        Ok(match self {
            Deserializer::Lines(format) => {
                let head = input::read_bytes(file, 0, 2)?;
                Reader::Lines(format.of_input(&head), Pace::default())
            }
            // An empty file gives one empty event, whatever it should have held.
            _ if size == 0 => Reader::Blob(0),
            Deserializer::Avro(header) => Reader::Avro(Container::open(file, size, *header)?),
            Deserializer::Blob(limit) => {
                let longest = limit.map_or(size, |limit| size.min(limit.get()));
                if longest > MAX_EVENT_BYTES as u64 {
                    return Err(io::Error::other(format!(
                        "an event holds at most {MAX_EVENT_BYTES} bytes, and \
                         `deserializer.maxBlobLength` does not split it into such"
                    )));
                }
                Reader::Blob(longest)
            }
        })
    }
}

impl Reader<'_> {
    /// The next events, and bytes that begin with those that they were made of.
    pub fn next(&mut self, rest: &Rest, max_events: usize) -> io::Result<(Cut, Bytes)> {
        let left = rest.size.saturating_sub(rest.offset);
        let read = |most: u64| input::read_bytes(rest.file, rest.offset, most.min(left) as usize);
        match self {
            Reader::Avro(container) => container.next(rest),
            Reader::Blob(longest) => Ok(blob(read(*longest)?)),
            Reader::Lines(..) if rest.size == 0 && rest.complete => Ok(blob(Bytes::new())),
            Reader::Lines(format, pace) => loop {
                let bytes = read(pace.wanted() as u64)?;
                let end = match () {
                    _ if left > pace.wanted() as u64 => End::More,
                    _ if rest.complete => End::Final,
                    _ => End::Open { settled: 0 },
                };
                let (offset, in_long_line) = (rest.offset, rest.in_long_line);
                let block = Block {
                    bytes,
                    offset,
                    in_long_line,
                    end,
                };
                let cut = format.cut(&block, max_events).map_err(io::Error::other)?;
                if !pace.needs_more(format, &block, &cut) {
                    return Ok((cut, block.bytes));
                }
            },
        }
    }
}

fn blob(bytes: Bytes) -> (Cut, Bytes) {
    let mut builder = BatchBuilder::default();
    builder.push(&bytes);
    let batch = Some(builder.finish(now_ms()));
    (
        Cut {
            consumed: bytes.len(),
            batch,
            in_long_line: false,
        },
        bytes,
    )
}
