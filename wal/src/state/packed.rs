//! An owner's values as a snapshot holds them: in blocks, each compressed with Snappy.
//!
//! A source that follows many files has as many values, all alike. Their size decides that of each
//! snapshot, of the checkpoint and of the reserve.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::codec;

type Values = BTreeMap<String, Vec<u8>>;

/// So few that the plain form of all values is never in memory at once.
const BLOCK_VALUES: usize = 256;

/// Snappy's best is 64 bytes in 3, so a block that claims more is not one of ours.
const BEST_RATIO: usize = 22;

/// Encodes as a `Vec<u8>` does, in one copy rather than byte by byte.
struct Whole<T>(T);

impl<T: AsRef<[u8]>> Serialize for Whole<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(self.0.as_ref())
    }
}

pub fn serialize<S: Serializer>(values: &Values, to: S) -> Result<S::Ok, S::Error> {
    let mut pairs = values.iter().map(|(key, value)| (key, Whole(value)));
    let mut encoder = snap::raw::Encoder::new();
    to.collect_seq((0..values.len().div_ceil(BLOCK_VALUES)).map(|_| {
        let plain = codec::encode(&Vec::from_iter(pairs.by_ref().take(BLOCK_VALUES)));
        let block = encoder.compress_vec(&plain);
        Whole(block.expect("a block is far below Snappy's limit of 4 GiB"))
    }))
}

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Values, D::Error> {
    let mut values = Values::new();
    for block in Vec::<Vec<u8>>::deserialize(from)? {
        values.extend(unpack(&block).ok_or_else(|| D::Error::custom("a bad block of values"))?);
    }
    Ok(values)
}

fn unpack(block: &[u8]) -> Option<Vec<(String, Vec<u8>)>> {
    if snap::raw::decompress_len(block).ok()? > block.len() * BEST_RATIO {
        return None;
    }
    codec::decode(&snap::raw::Decoder::new().decompress_vec(block).ok()?)
}

#[cfg(test)]
mod tests {
    use crate::{Owned, codec};

    #[test]
    fn values_that_are_alike_take_little_room_and_come_back_whole() {
        for (count, len) in [(1, 1 << 20), (256, 200), (1000, 200)] {
            let mut owned = Owned::default();
            let value = |number: usize| (format!("file/{number}"), vec![number as u8; len]);
            owned.values.extend((0..count).map(value));
            let encoded = codec::encode(&owned);
            assert!(encoded.len() < count * len / 4);
            assert_eq!(codec::decode(&encoded), Some(owned));
        }
    }
}
