//! Avro container files: each record becomes an event that holds its binary encoding.
//!
//! A position is always between two blocks, so a block is committed whole.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};

use bytes::Bytes;

use super::SchemaType;
use super::deserializer::Rest;
use crate::avro::{Decoder, Schema};
use crate::event::{Batch, BatchBuilder, Column, MAX_EVENT_BYTES, now_ms};
use crate::source::input;
use crate::source::lines::Cut;

const MAGIC: &[u8] = b"Obj\x01";
pub const MARKER_BYTES: usize = 16;
const MAX_HEADER_BYTES: usize = 1 << 20;

/// The most that a block may hold, before and after it is decompressed.
const MAX_BLOCK_BYTES: usize = 64 << 20;

type Metadata<'a> = HashMap<&'a [u8], &'a [u8]>;

/// What a container's header says.
pub struct Container {
    header: Bytes,
    schema: Schema,
    codec: String,
    /// The event header that names the schema.
    naming: (&'static str, Column),
}

/// The events of a whole container file, as the spooldir source makes them.
pub fn decode_container(bytes: Bytes) -> io::Result<Vec<Batch>> {
    let container = Container::parse(&bytes, SchemaType::Hash)?;
    let mut rest = &bytes[container.header.len()..];
    let mut batches = Vec::new();
    while !rest.is_empty() {
        let block = rest
            .split_off(..block_len(rest)?)
            .ok_or_else(|| malformed("block"))?;
        batches.push(container.records(block)?);
    }
    Ok(batches)
}

impl Container {
    pub fn open(file: &File, size: u64, naming: SchemaType) -> io::Result<Container> {
        let start = input::read_bytes(file, 0, size.min(MAX_HEADER_BYTES as u64) as usize)?;
        Container::parse(&start, naming)
    }

    /// The next block. The file's header counts as one without records.
    pub fn next(&self, rest: &Rest) -> io::Result<(Cut, Bytes)> {
        let (bytes, batch) = match rest.offset {
            0 => (self.header.clone(), None),
            offset if offset == rest.size => (Bytes::new(), None),
            offset => {
                let at = |error| io::Error::other(format!("at byte {offset}, {error}"));
                let len = block_len(&input::read_bytes(rest.file, offset, 20)?).map_err(at)?;
                let block = input::read_bytes(rest.file, offset, len)?;
                let batch = self.records(&block).map_err(at)?;
                (block, Some(batch))
            }
        };
        Ok((
            Cut {
                consumed: bytes.len(),
                batch,
                in_long_line: false,
            },
            bytes,
        ))
    }

    fn parse(start: &Bytes, naming: SchemaType) -> io::Result<Container> {
        let (metadata, len) = header(start)?;
        let value = |key: &str| metadata.get(key.as_bytes()).copied();
        let json = value("avro.schema").unwrap_or_default();
        let schema = Schema::parse(json).ok_or_else(|| malformed("schema"))?;
        let naming = match naming {
            SchemaType::Literal => (
                "flume.avro.schema.literal",
                (*String::from_utf8_lossy(json)).into(),
            ),
            SchemaType::Hash => {
                let hash = format!("{:016x}", schema.fingerprint().swap_bytes());
                ("flume.avro.schema.hash", hash.as_str().into())
            }
        };
        Ok(Container {
            header: start.slice(..len),
            codec: crate::text::printable(value("avro.codec").unwrap_or(b"null")),
            schema,
            naming,
        })
    }

    fn records(&self, bytes: &[u8]) -> io::Result<Batch> {
        let (count, stored) = block(bytes, &self.header).ok_or_else(|| malformed("block"))?;
        let data = decompress(&self.codec, stored)?;
        let mut decoder = Decoder::new(&data);
        let mut builder = BatchBuilder::default();
        for _ in 0..count {
            let record = self.schema.record(&mut decoder);
            let record = record.filter(|_| builder.bytes() <= 2 * MAX_BLOCK_BYTES);
            let record = record.ok_or_else(|| malformed("record"))?;
            if record.len() > MAX_EVENT_BYTES {
                return Err(io::Error::other(format!(
                    "a record is over {MAX_EVENT_BYTES} bytes"
                )));
            }
            builder.push(record);
        }
        if !decoder.rest.is_empty() {
            return Err(malformed("block"));
        }
        let mut batch = builder.finish(now_ms());
        batch.set_header(self.naming.0, self.naming.1.clone());
        Ok(batch)
    }
}

/// The metadata of the container that `start` begins, and the length of its header.
pub fn header(start: &[u8]) -> io::Result<(Metadata<'_>, usize)> {
    let not_avro = || io::Error::other("it is not an Avro container file");
    let mut decoder = Decoder::new(start.strip_prefix(MAGIC).ok_or_else(not_avro)?);
    let mut metadata = Metadata::new();
    let pairs = decoder.items(|decoder| {
        metadata.insert(decoder.bytes()?, decoder.bytes()?);
        Some(())
    });
    pairs
        .and_then(|()| decoder.take(MARKER_BYTES))
        .ok_or_else(|| malformed("header"))?;
    Ok((metadata, start.len() - decoder.rest.len()))
}

/// The number of records in a whole block, and their bytes as they are stored.
pub fn block<'a>(bytes: &'a [u8], header: &[u8]) -> Option<(usize, &'a [u8])> {
    let mut decoder = Decoder::new(bytes);
    let parts = decoder.length().zip(decoder.bytes());
    parts.filter(|_| decoder.rest == &header[header.len() - MARKER_BYTES..])
}

/// The whole length of the block that `start` begins.
pub fn block_len(start: &[u8]) -> io::Result<usize> {
    let mut decoder = Decoder::new(start);
    let stored = decoder.length().and_then(|_count| decoder.length());
    match stored.ok_or_else(|| malformed("block"))? {
        stored @ ..=MAX_BLOCK_BYTES => Ok(start.len() - decoder.rest.len() + stored + MARKER_BYTES),
        _ => Err(too_large()),
    }
}

fn decompress(codec: &str, stored: &[u8]) -> io::Result<Vec<u8>> {
    let reader: Box<dyn Read> = match codec {
        "null" => Box::new(stored),
        "deflate" => Box::new(flate2::bufread::DeflateDecoder::new(stored)),
        "snappy" => return snappy(stored),
        #[cfg(feature = "codecs")]
        "bzip2" => Box::new(bzip2::bufread::BzDecoder::new(stored)),
        #[cfg(feature = "codecs")]
        "xz" => Box::new(lzma_rust2::XzReader::new(stored, false)),
        #[cfg(feature = "codecs")]
        "zstandard" => Box::new(zstd::Decoder::with_buffer(stored)?),
        _ => {
            return Err(io::Error::other(format!(
                "this build cannot read the codec `{codec}`"
            )));
        }
    };
    let mut data = Vec::new();
    let read = reader
        .take(MAX_BLOCK_BYTES as u64 + 1)
        .read_to_end(&mut data);
    match read.map_err(|_| malformed("block"))? {
        ..=MAX_BLOCK_BYTES => Ok(data),
        _ => Err(too_large()),
    }
}

fn snappy(stored: &[u8]) -> io::Result<Vec<u8>> {
    let (stored, sum) = stored
        .split_last_chunk()
        .ok_or_else(|| malformed("block"))?;
    if snap::raw::decompress_len(stored).is_ok_and(|len| len > MAX_BLOCK_BYTES) {
        return Err(too_large());
    }
    let data = snap::raw::Decoder::new().decompress_vec(stored).ok();
    let data = data.filter(|data| crc32fast::hash(data) == u32::from_be_bytes(*sum));
    data.ok_or_else(|| malformed("block"))
}

fn malformed(part: &str) -> io::Error {
    io::Error::other(format!("an Avro {part} is damaged or cut off"))
}

fn too_large() -> io::Error {
    io::Error::other(format!("an Avro block is over {MAX_BLOCK_BYTES} bytes"))
}
