//! The line reader that the file sources share: turns a block of input into events.
//!
//! It keeps nothing between blocks. What it cannot finish (half a line, an open stack trace) it
//! leaves unconsumed, to be read again, so a position is always one that a restart can resume
//! from, and the events do not depend on where reads happen to end.

mod container;
mod join;
mod pace;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use bytes::Bytes;
use memchr::{memchr, memchr_iter, memrchr_iter};

use super::mishaps::{Mishap, Mishaps};
pub use crate::charset::{BadBytes, Charset};
use crate::config::choices;
use crate::event::{Batch, BatchBuilder, Column, MAX_EVENT_BYTES, Values, now_ms};
pub use container::Container;
pub use join::Multiline;
pub use pace::Pace;

/// The header of an event that is only a piece of a line: `first`, `middle` or `last`.
pub const PIECE_HEADER: &str = "flume.line.piece";
const OFFSET_HEADER: &str = "byteoffset";

const LONG_LINE: Mishap = Mishap {
    what: "lines too long to stay whole",
    why: "Their pieces have the header `flume.line.piece`, and the log gives their places",
};

/// How bytes become events. The default passes lines on as they are, less a final CR.
#[derive(Clone, Debug)]
pub struct Format {
    /// If set, lines are decoded from it, and bodies are UTF-8 or `output`.
    pub charset: Option<Charset>,
    /// Applies only with a `charset`.
    pub bad_bytes: BadBytes,
    /// Applies only with a `charset`.
    pub output: Charset,
    /// Whether a decoded byte order mark stays in the first line.
    pub keep_bom: bool,
    /// What a CR does.
    pub cr: Cr,
    /// The most bytes of input in one event.
    pub max_line_bytes: usize,
    /// What becomes of the rest of a longer line.
    pub long_lines: LongLines,
    /// The most characters in one event; further ones start another.
    pub max_line_chars: Option<usize>,
    /// The envelope around each line.
    pub container: Option<Container>,
    /// Which lines belong together.
    pub multiline: Option<Multiline>,
    /// Whether each event tells where in the input it starts.
    pub offset_header: bool,
}

/// What a carriage return does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cr {
    /// Nothing: it is part of the line.
    Stays,
    /// It is removed before an LF.
    Dropped,
    /// It ends a line, alone or with an LF.
    EndsLine,
}

/// What becomes of the part of a line beyond the limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LongLines {
    /// It becomes further events.
    Split,
    /// It is dropped.
    Truncate,
}

/// Bytes of input, from the first that is not yet consumed.
pub struct Block {
    /// The bytes.
    pub bytes: Bytes,
    /// Where they start in the input.
    pub offset: u64,
    /// What [`Cut::in_long_line`] said of this place.
    pub in_long_line: bool,
    /// What follows them.
    pub end: End,
}

/// What follows a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    /// More bytes, which are there already.
    More,
    /// Nothing so far.
    Open {
        /// An event whose last line ends at or before this offset has waited long enough for more.
        settled: u64,
    },
    /// Nothing, ever.
    Final,
}

/// The events at the start of a block.
#[derive(Default)]
pub struct Cut {
    /// How many bytes they took. Never 0 for a block of [`Format::max_block_bytes`].
    pub consumed: usize,
    /// The events, unless the consumed bytes were dropped.
    pub batch: Option<Batch>,
    /// Whether the consumed bytes end inside a line that is over the limit.
    pub in_long_line: bool,
}

/// The first line of a block is not valid in the declared character set.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("byte {offset} is not valid in the declared character set")]
pub struct Undecodable {
    /// The bad byte's place in the input.
    pub offset: u64,
}

impl Default for Format {
    fn default() -> Self {
        Format {
            charset: None,
            bad_bytes: BadBytes::Replace,
            output: Charset::UTF_8,
            keep_bom: false,
            cr: Cr::Dropped,
            max_line_bytes: MAX_EVENT_BYTES,
            long_lines: LongLines::Split,
            max_line_chars: None,
            container: None,
            multiline: None,
            offset_header: false,
        }
    }
}

impl Format {
    /// The format of an input that begins with `head`, of which two bytes count.
    pub fn of_input(&self, head: &[u8]) -> Cow<'_, Format> {
        match self.charset {
            Some(Charset::Utf16) => Cow::Owned(Format {
                charset: Some(Charset::Utf16.of_input(head)),
                ..self.clone()
            }),
            _ => Cow::Borrowed(self),
        }
    }

    /// The longest block that is ever needed to make progress.
    pub fn max_block_bytes(&self) -> usize {
        self.max_line_bytes.max(wal::FRAME_BYTES) + 4
    }

    /// Whether several lines may make one event, so that whole lines may be held back.
    pub fn joins_lines(&self) -> bool {
        self.container.is_some() || self.multiline.is_some()
    }

    /// The bytes that end a line.
    pub fn newline(&self) -> &'static [u8] {
        self.charset.map_or(b"\n", Charset::newline)
    }

    /// Takes the finished events, about `max_events` at most, from the start of `block`.
    pub fn cut(&self, block: &Block, max_events: usize) -> Result<Cut, Undecodable> {
        let (whole, long_line_follows) = self.whole_lines(block);
        if block.in_long_line || (whole == 0 && long_line_follows) {
            return self.cut_long_line(block);
        }
        if self.joins_lines() {
            return Ok(join::cut(self, block, whole, long_line_follows, max_events));
        }
        let lines = |count| self.line_ends(&block.bytes[..whole]).take(count).last();
        let mut cut = self.cut_lines(block, whole).or_else(|bad| {
            let before = &block.bytes[..(bad.offset - block.offset) as usize];
            self.cut_lines(block, self.last_line_end(before).ok_or(bad)?)
        })?;
        if cut.batch.as_ref().is_some_and(|all| all.len() > max_events) {
            let fewer = lines(max_events.max(1)).unwrap_or(whole);
            cut = self.cut_lines(block, fewer.min(cut.consumed))?;
        }
        Ok(cut)
    }

    /// Counts and logs a line over the limit that begins at `offset` of `input`.
    pub fn note_long_line(&self, input: &str, offset: u64, mishaps: &Mishaps) {
        mishaps.count(LONG_LINE, 1);
        tracing::warn!(
            "{input}: the line at byte {offset} is longer than {} bytes, and does not stay whole",
            self.max_line_bytes
        );
    }

    /// The length of the finished lines before any that is too long, and whether one is.
    fn whole_lines(&self, block: &Block) -> (usize, bool) {
        let unit = self.newline().len();
        let reach = self.max_line_bytes / unit * unit + unit;
        let mut whole = 0;
        loop {
            let rest = &block.bytes[whole..];
            match self.last_line_end(&rest[..reach.min(rest.len())]) {
                Some(end) => whole += end,
                None if rest.len() >= reach => return (whole, true),
                None if block.end == End::Final => return (block.bytes.len(), false),
                None => return (whole, false),
            }
        }
    }

    fn cut_long_line(&self, block: &Block) -> Result<Cut, Undecodable> {
        let (whole, too_long) = self.whole_lines(block);
        let first_end = self.line_ends(&block.bytes[..whole]).next();
        let consumed = match first_end {
            Some(end) => end,
            None if too_long => self.character_boundary(&block.bytes),
            None => whole,
        };
        let goes_on = first_end.is_none() && (too_long || consumed == 0);
        let mut cut = Cut::default();
        if !block.in_long_line || self.long_lines == LongLines::Split {
            cut = self.cut_lines(block, consumed)?;
        }
        let piece = match (block.in_long_line, goes_on) {
            (false, _) => "first",
            (true, true) => "middle",
            (true, false) => "last",
        };
        if let Some(batch) = &mut cut.batch {
            batch.set_header(PIECE_HEADER, piece.into());
        }
        (cut.consumed, cut.in_long_line) = (consumed, goes_on);
        Ok(cut)
    }

    /// The limit on a line, moved back by up to three bytes if it would halve a character.
    fn character_boundary(&self, bytes: &[u8]) -> usize {
        let unit = self.newline().len();
        let limit = self.max_line_bytes / unit * unit;
        let mut ends = (limit.saturating_sub(3).max(1)..=limit).rev().step_by(unit);
        let found = ends.find(|&end| match self.charset {
            None => bytes[end] & 0xc0 != 0x80,
            Some(charset) => charset
                .decode(&bytes[..end], BadBytes::Replace)
                .is_ok_and(|text| !text.ends_with(char::REPLACEMENT_CHARACTER)),
        });
        found.unwrap_or(limit)
    }

    /// One event for each line in the first `consumed` bytes.
    fn cut_lines(&self, block: &Block, consumed: usize) -> Result<Cut, Undecodable> {
        if consumed == 0 {
            return Ok(Cut::default());
        }
        let raw = block.bytes.slice(..consumed);
        let text = match self.text(&raw, block.offset)? {
            Cow::Borrowed(part) => raw.slice_ref(part),
            Cow::Owned(text) => text.into(),
        };
        let mut batch = Batch::from_lines(text, now_ms());
        if self.offset_header {
            let starts = [0].into_iter().chain(self.line_ends(&raw));
            let (mut values, mut digits) = (Values::default(), itoa::Buffer::new());
            for start in starts
                .map(Some)
                .chain(std::iter::repeat(None))
                .take(batch.len())
            {
                values.push(start.map(|start| digits.format(block.offset + start as u64)));
            }
            batch.set_header(OFFSET_HEADER, Column::from(values));
        }
        Ok(Cut {
            consumed,
            batch: Some(self.reshape(batch)),
            in_long_line: false,
        })
    }

    /// The lines of `raw`, decoded and each ended by a bare LF. Most often that is `raw` itself.
    fn text<'a>(&self, raw: &'a [u8], offset: u64) -> Result<Cow<'a, [u8]>, Undecodable> {
        let decoded = self.charset.map(|of| of.decode(raw, self.bad_bytes));
        let mut text = match decoded {
            None => Cow::Borrowed(raw),
            Some(Ok(Cow::Borrowed(text))) => Cow::Borrowed(text.as_bytes()),
            Some(Ok(Cow::Owned(text))) => Cow::Owned(text.into_bytes()),
            Some(Err(at)) => {
                let offset = offset + at as u64;
                return Err(Undecodable { offset });
            }
        };
        let bom = "\u{feff}".as_bytes();
        let drops_bom = !self.keep_bom || self.newline().len() > 1;
        if offset == 0 && self.charset.is_some() && drops_bom && text.starts_with(bom) {
            text.to_mut().drain(..bom.len());
        }
        if self.cr != Cr::Stays && memchr(b'\r', &text).is_some() {
            text = self.without_crs(&text).into();
        }
        if !text.ends_with(b"\n") {
            text.to_mut().push(b'\n');
        }
        Ok(text)
    }

    fn without_crs(&self, text: &[u8]) -> Vec<u8> {
        let mut kept = Vec::with_capacity(text.len());
        let mut from = 0;
        for at in memchr_iter(b'\r', text) {
            kept.extend_from_slice(&text[from..at]);
            from = at + 1;
            if text.get(from) != Some(&b'\n') {
                kept.push(if self.cr == Cr::EndsLine {
                    b'\n'
                } else {
                    b'\r'
                });
            }
        }
        kept.extend_from_slice(&text[from..]);
        kept
    }

    /// Applies `max_line_chars` and `output`.
    fn reshape(&self, batch: Batch) -> Batch {
        let limit = self.max_line_chars.unwrap_or(usize::MAX);
        let too_long = || batch.events().any(|event| event.body().len() > limit);
        if self.output == Charset::UTF_8 && (self.max_line_chars.is_none() || !too_long()) {
            return batch;
        }
        let mut builder = BatchBuilder::default();
        for event in batch.events() {
            let line = String::from_utf8_lossy(event.body());
            let mut rest = &*line;
            loop {
                let end = rest.char_indices().nth(limit).map(|(end, _)| end);
                let (piece, later) = rest.split_at(end.unwrap_or(rest.len()));
                builder.push(&self.output.encode(piece));
                rest = later;
                if rest.is_empty() {
                    break;
                }
            }
        }
        builder.finish(batch.ingested_ms())
    }

    /// The offset after each LF of `bytes`.
    pub fn line_ends<'a>(&self, bytes: &'a [u8]) -> impl Iterator<Item = usize> + use<'a> {
        let newline = self.newline();
        memchr_iter(b'\n', bytes).filter_map(move |at| line_end(bytes, at, newline))
    }

    fn last_line_end(&self, bytes: &[u8]) -> Option<usize> {
        let newline = self.newline();
        let after_lf = memrchr_iter(b'\n', bytes).find_map(|at| line_end(bytes, at, newline));
        if self.cr != Cr::EndsLine || newline.len() > 1 {
            return after_lf;
        }
        // A CR that is the last byte so far may be the first half of a CRLF.
        let from = after_lf.unwrap_or(0);
        let rest = bytes[from..].split_last().map_or(&[][..], |(_, rest)| rest);
        let after_cr = memchr::memrchr(b'\r', rest).map(|at| from + at + 1);
        after_cr.or(after_lf)
    }
}

/// Where the line ends, if the byte 0x0A at `at` is an LF and not half of a UTF-16 unit.
fn line_end(bytes: &[u8], at: usize, newline: &[u8]) -> Option<usize> {
    if newline.len() == 1 {
        return Some(at + 1);
    }
    let start = at - at % newline.len();
    let found = bytes[start..].starts_with(newline);
    found.then_some(start + newline.len())
}

choices! { LongLines { Split: "split", Truncate: "truncate" } }
