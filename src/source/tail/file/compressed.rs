//! Decodes a compressed file, which may still be growing and may hold several streams in a row.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use flate2::FlushDecompress;

use crate::source::fingerprint::{ReadAt, WINDOW};
use crate::source::input;

/// How many bytes are read or decoded at a time.
pub const CHUNK_BYTES: usize = 64 << 10;

/// Takes stored bytes, which may be none, and room for text.
type Decoder = Box<dyn FnMut(&[u8], &mut [u8]) -> Step + Send>;

/// Makes the decoder of one stream.
type Codec = fn() -> io::Result<Decoder>;

/// What a call of a decoder came to.
struct Step {
    consumed: usize,
    produced: usize,
    /// Whether the stream has ended, or why it cannot go on.
    ended: Result<bool, String>,
}

/// The text of a compressed file. Reading on is cheap; reading back starts all over.
pub struct Compressed {
    codec: Codec,
    stored: BufReader<Stored>,
    /// Absent between streams.
    decoder: Option<Decoder>,
    /// The text from `start` on, as far as it is decoded.
    text: Vec<u8>,
    start: u64,
    /// The first two bytes of the text, once they are decoded.
    pub mark: Vec<u8>,
    /// Whether the end of the file has been reached, and was that of a stream.
    pub complete: bool,
    /// Why it cannot be read any further.
    pub damage: Option<String>,
}

/// Reads on from its own offset, as other views share the descriptor's.
struct Stored {
    file: Arc<File>,
    offset: u64,
    /// The last few bytes before that.
    last: Vec<u8>,
}

impl Compressed {
    /// `file`, if its first bytes, `head`, are those of a format that this build decodes.
    pub fn recognise(file: &Arc<File>, head: &[u8]) -> Option<Compressed> {
        let codec = match format_of(head)? {
            "gzip" => gzip,
            #[cfg(feature = "codecs")]
            "bzip2" => optional::bzip2,
            #[cfg(feature = "codecs")]
            "xz" => optional::xz,
            #[cfg(feature = "codecs")]
            "zstd" => optional::zstd,
            _ => return None,
        };
        Some(Compressed::new(file.clone(), codec))
    }

    fn new(file: Arc<File>, codec: Codec) -> Compressed {
        Compressed {
            codec,
            stored: BufReader::with_capacity(
                CHUNK_BYTES,
                Stored {
                    file,
                    offset: 0,
                    last: Vec::new(),
                },
            ),
            decoder: None,
            text: Vec::new(),
            start: 0,
            mark: Vec::new(),
            complete: false,
            damage: None,
        }
    }

    /// Goes back to the start, which frees the decoder's megabytes.
    pub fn rewind(&mut self) {
        *self = Compressed::new(self.stored.get_ref().file.clone(), self.codec);
    }

    /// Whether the file still has the bytes that were last taken from it.
    pub fn can_go_on(&self) -> io::Result<bool> {
        let Stored { file, offset, last } = self.stored.get_ref();
        Ok((&**file).bytes_at(offset - last.len() as u64, last.len())? == *last)
    }

    /// How much text has been decoded.
    pub fn end(&self) -> u64 {
        self.start + self.text.len() as u64
    }

    pub fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if offset < self.start {
            self.rewind();
        }
        self.decode(offset, offset + buffer.len() as u64)?;
        let text = self.text.get((offset - self.start) as usize..);
        text.unwrap_or_default().read(buffer)
    }

    /// Decodes up to `to`, if there is that much, and forgets what is over a window before `from`.
    pub fn decode(&mut self, from: u64, to: u64) -> io::Result<()> {
        let keep_from = from.saturating_sub(WINDOW as u64);

        while self.end() < to && self.damage.is_none() {
            let spent = keep_from.min(self.end()).saturating_sub(self.start);
            self.text.drain(..spent as usize);
            self.start += spent;
            if !self.decode_chunk()? {
                break;
            }
            if self.start == 0 {
                self.mark = self.text.iter().take(2).copied().collect();
            }
        }
        Ok(())
    }

    /// Says whether it got anywhere.
    fn decode_chunk(&mut self) -> io::Result<bool> {
        let stored = self.stored.fill_buf()?;
        self.complete = self.decoder.is_none() && stored.is_empty();
        let decoder = match &mut self.decoder {
            _ if self.complete => return Ok(false),
            Some(decoder) => decoder,
            None => self.decoder.insert((self.codec)()?),
        };
        let len = self.text.len();
        self.text.resize(len + CHUNK_BYTES, 0);
        let step = decoder(stored, &mut self.text[len..]);
        self.stored.consume(step.consumed);
        self.text.truncate(len + step.produced);
        if step.ended == Ok(false) {
            return Ok(step.consumed + step.produced > 0);
        }
        (self.decoder, self.damage) = (None, step.ended.err());
        Ok(true)
    }
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = input::read_at(&self.file, self.offset, buffer)?;
        self.offset += read as u64;
        if read > 0 {
            self.last = buffer[read.saturating_sub(64)..read].to_vec();
        }
        Ok(read)
    }
}

/// The name of the format that begins with `head`, if it is one whose bytes are not text.
pub fn format_of(head: &[u8]) -> Option<&'static str> {
    Some(match head {
        [0x1f, 0x8b, ..] => "gzip",
        [b'B', b'Z', b'h', _, rest @ ..] if is_bzip2_block(rest) => "bzip2",
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => "xz",
        // pzstd begins with a frame that decoders skip.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, ..] => "zstd",
        [0x5d, 0, 0, ..] => "lzma",
        [0x04, 0x22, 0x4d, 0x18, ..] => "lz4",
        [0x89, b'L', b'Z', b'O', ..] => "lzop",
        [0x1f, 0x9d, ..] => "compress",
        [b'P', b'K', 3, 4, ..] => "zip",
        [b'7', b'z', 0xbc, 0xaf, ..] => "7z",
        _ => return None,
    })
}

/// A block of text, or the end of a stream that has none.
fn is_bzip2_block(bytes: &[u8]) -> bool {
    bytes.starts_with(b"1AY&SY") || bytes.starts_with(b"\x17rE8P\x90")
}

fn gzip() -> io::Result<Decoder> {
    let mut state = flate2::Decompress::new_gzip(15);
    Ok(Box::new(move |stored, text| {
        let before = (state.total_in(), state.total_out());
        let status = state.decompress(stored, text, FlushDecompress::None);
        let ended = status.map(|it| it == flate2::Status::StreamEnd);
        Step::between(before, (state.total_in(), state.total_out()), ended)
    }))
}

impl Step {
    /// From a decoder's totals of input and output, which also count the text before a fault.
    fn between(before: (u64, u64), after: (u64, u64), ended: Result<bool, impl ToString>) -> Step {
        Step {
            consumed: (after.0 - before.0) as usize,
            produced: (after.1 - before.1) as usize,
            ended: ended.map_err(|error| error.to_string()),
        }
    }
}

#[cfg(feature = "codecs")]
mod optional {
    use zstd::stream::raw::{InBuffer, Operation, OutBuffer};

    use super::*;

    /// Twice what `xz -9` needs, and what the zstd library allows by default.
    const XZ_MEMORY_KB: u32 = 128 << 10;

    pub fn bzip2() -> io::Result<Decoder> {
        let mut state = bzip2::Decompress::new(false);
        Ok(Box::new(move |stored, text| {
            let before = (state.total_in(), state.total_out());
            let status = state.decompress(stored, text);
            let ended = status.map(|it| it == bzip2::Status::StreamEnd);
            Step::between(before, (state.total_in(), state.total_out()), ended)
        }))
    }

    pub fn xz() -> io::Result<Decoder> {
        let mut state = lzma_rust2::XzStream::new_mem_limit(false, XZ_MEMORY_KB);
        Ok(Box::new(move |stored, text| {
            let before = (state.total_in(), state.total_out());
            let result = state.process(stored, text, lzma_rust2::Action::Run);
            let ended = result.map(|it| it.status == lzma_rust2::Status::StreamEnd);
            Step::between(before, (state.total_in(), state.total_out()), ended)
        }))
    }

    pub fn zstd() -> io::Result<Decoder> {
        let mut state = zstd::stream::raw::Decoder::new()?;
        Ok(Box::new(move |stored, text| {
            let (mut stored, mut text) = (InBuffer::around(stored), OutBuffer::around(text));
            let ended = state.run(&mut stored, &mut text).map(|left| left == 0);
            Step::between((0, 0), (stored.pos() as u64, text.pos() as u64), ended)
        }))
    }
}
