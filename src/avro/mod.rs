//! Avro's binary encoding, and a Flume event in it.
//!
//! It is written here, not taken from a library, so that a body is copied once and no event
//! allocates.

mod event;
mod schema;

pub use event::{EventReader, Field, put_event, put_events};
pub use schema::Schema;

/// Bytes being decoded. Every method gives `None` for data that is cut off or malformed.
pub struct Decoder<'a> {
    /// What is not yet taken.
    pub rest: &'a [u8],
    /// Values may take no bytes, so the work is bounded by a count of its own.
    steps: usize,
}

impl<'a> Decoder<'a> {
    /// A decoder at the start of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Decoder {
            rest: bytes,
            steps: 64 * bytes.len() + 4096,
        }
    }

    /// As [`new`](Self::new), for bytes from a peer. It gives up sooner on values that take none.
    pub fn wary(bytes: &'a [u8]) -> Self {
        Decoder {
            rest: bytes,
            steps: 2 * bytes.len() + 4096,
        }
    }

    /// The next `len` bytes.
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..len)
    }

    /// A `long` that is not negative.
    pub fn length(&mut self) -> Option<usize> {
        self.long()?.try_into().ok()
    }

    /// A value of the type `bytes` or `string`.
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.length()?;
        self.take(len)
    }

    /// Has `item` take each item of an array or a map.
    pub fn items(&mut self, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        loop {
            let count = self.long()?;
            match count {
                0 => return Some(()),
                ..0 => self.length().map(drop)?,
                _ => {}
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    fn long(&mut self) -> Option<i64> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = *self.rest.split_off_first()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }
}

/// Writes a map of strings or of bytes, which has `len` pairs.
pub fn put_map<K: AsRef<[u8]>, V: AsRef<[u8]>>(
    len: usize,
    pairs: impl Iterator<Item = (K, V)>,
    out: &mut Vec<u8>,
) {
    if len > 0 {
        put_length(len, out);
        for (key, value) in pairs {
            put_bytes(key.as_ref(), out);
            put_bytes(value.as_ref(), out);
        }
    }
    put_length(0, out);
}

/// Writes a value of the type `bytes` or `string`.
pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_length(bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// Writes a `long` that is not negative: doubled, then seven bits at a time.
pub fn put_length(length: usize, out: &mut Vec<u8>) {
    let mut rest = length << 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}
