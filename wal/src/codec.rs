//! The one encoding of everything that is stored but is not an event body.
//!
//! It is bincode with fixed-width little-endian integers, so the order of a type's fields and
//! variants is part of the on-disk format. A value must be whole and have nothing left over, so one
//! that has gained a field at its end is never taken for the one before, nor that for it.

use bincode::config::Config;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most that decoding one value may allocate. A state of a million files takes half of it.
const LIMIT_BYTES: usize = 256 << 20;

fn config() -> impl Config {
    bincode::config::standard()
        .with_fixed_int_encoding()
        .with_limit::<LIMIT_BYTES>()
}

/// Encodes `value`.
pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, config()).expect("plain data encodes into memory")
}

/// Decodes what [`encode`] wrote, or gives `None` unless `bytes` is exactly one `T`.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (value, used) = bincode::serde::decode_from_slice(bytes, config()).ok()?;
    (used == bytes.len()).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_has_gained_a_field_is_told_from_the_one_before() {
        let (old, new) = (encode(&(7u64, "a")), encode(&(7u64, "a", None::<u8>)));
        assert_eq!(decode(&old), Some((7u64, "a".to_owned())));
        assert_eq!(decode::<(u64, String)>(&new), None);
        assert_eq!(decode::<(u64, String, Option<u8>)>(&old), None);
    }
}
