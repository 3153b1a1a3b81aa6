//! Hadoop's SequenceFile, version 6. A key is an event's time, and a value its body.

use std::io;

use super::{Codec, Piece};

/// Hadoop's distance between sync marks, from which a reader can start.
const SYNC_BYTES: usize = 100 << 10;

const KEY_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub struct SequenceFile {
    /// Whether a value is a `Text`, and not a `BytesWritable`.
    pub is_text: bool,
    /// With one, records are compressed in blocks.
    pub codec: Option<Codec>,
}

impl SequenceFile {
    pub fn header(self, marker: [u8; 16]) -> Vec<u8> {
        let mut out = b"SEQ\x06".to_vec();
        let value_class = if self.is_text {
            "Text"
        } else {
            "BytesWritable"
        };
        for class in ["LongWritable", value_class] {
            put_sized(format!("org.apache.hadoop.io.{class}").as_bytes(), &mut out);
        }
        out.extend([u8::from(self.codec.is_some()); 2]);
        if let Some(codec) = self.codec {
            put_sized(codec.class().as_bytes(), &mut out);
        }
        // No metadata.
        out.extend([0; 4]);
        out.extend(marker);
        out
    }

    pub fn encode(self, pieces: &[Piece], marker: [u8; 16]) -> io::Result<Vec<u8>> {
        match self.codec {
            None => Ok(self.records(pieces, marker)),
            Some(codec) => self.block(pieces, marker, codec),
        }
    }

    fn records(self, pieces: &[Piece], marker: [u8; 16]) -> Vec<u8> {
        let most = pieces
            .iter()
            .map(|piece| piece.span().len() + 21 * piece.places.len());
        let (mut out, mut synced) = (Vec::with_capacity(most.sum::<usize>() + 256), 0);
        for (key, body) in pieces.iter().flat_map(keys_and_bodies) {
            if out.len() - synced >= SYNC_BYTES {
                put_sync(marker, &mut out);
                synced = out.len();
            }
            let start = out.len();
            out.extend([0, 0, 0, 0, 0, 0, 0, KEY_BYTES as u8]);
            out.extend(key);
            let len = KEY_BYTES + self.put_value(body, &mut out);
            out[start..][..4].copy_from_slice(&(len as u32).to_be_bytes());
        }
        put_sync(marker, &mut out);
        out
    }

    fn block(self, pieces: &[Piece], marker: [u8; 16], codec: Codec) -> io::Result<Vec<u8>> {
        let [mut keys, mut value_lengths, mut values, mut out] = [const { Vec::new() }; 4];
        for (key, body) in pieces.iter().flat_map(keys_and_bodies) {
            keys.extend(key);
            put_vint(self.put_value(body, &mut values), &mut value_lengths);
        }
        let key_lengths = vec![KEY_BYTES as u8; keys.len() / KEY_BYTES];
        put_sync(marker, &mut out);
        put_vint(key_lengths.len(), &mut out);
        for part in [key_lengths, keys, value_lengths, values] {
            put_sized(&codec.compress(&part)?, &mut out);
        }
        Ok(out)
    }

    /// Tells how many bytes it took.
    fn put_value(self, body: &[u8], out: &mut Vec<u8>) -> usize {
        let start = out.len();
        match self.is_text {
            true => put_vint(body.len(), out),
            false => out.extend((body.len() as u32).to_be_bytes()),
        }
        out.extend_from_slice(body);
        out.len() - start
    }
}

fn keys_and_bodies(piece: &Piece) -> impl Iterator<Item = ([u8; KEY_BYTES], &[u8])> {
    let times = piece.batch.header("timestamp");
    piece
        .places
        .clone()
        .zip(piece.events())
        .map(move |(place, event)| {
            let time = times.and_then(|times| times.get(place)?.parse().ok());
            let time = time.unwrap_or(piece.batch.ingested_ms() as i64);
            (time.to_be_bytes(), event.body())
        })
}

fn put_sync(marker: [u8; 16], out: &mut Vec<u8>) {
    out.extend([0xff; 4]);
    out.extend(marker);
}

fn put_sized(bytes: &[u8], out: &mut Vec<u8>) {
    put_vint(bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// Up to 127 is one byte. Beyond that, a byte tells how many follow.
fn put_vint(number: usize, out: &mut Vec<u8>) {
    let bytes = (number as u64).to_be_bytes();
    let zeros = (number as u64).leading_zeros() as usize / 8;
    if number > 127 {
        out.push(0x90 - (8 - zeros) as u8);
    }
    out.extend_from_slice(&bytes[zeros.min(7)..]);
}
