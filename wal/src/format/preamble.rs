//! The first 16 bytes of every file, which are laid out the same in all versions, and small files
//! that hold one value.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::VERSION;
use crate::{Error, codec};

/// A magic number, a version, and a checksum that tells a new version from a damaged old one.
pub const BYTES: usize = 16;

/// Says what kind of file this is.
pub type Magic = &'static [u8; 8];

/// A segment.
pub const SEGMENT: Magic = b"FWAL-SEG";
/// The manifest.
pub const MANIFEST: Magic = b"FWAL-MAN";
/// A checkpoint, as a value in sled.
pub const CHECKPOINT: Magic = b"FWAL-CKP";

/// The preamble of a file of this kind and version.
pub fn encode(magic: Magic, version: u32) -> Vec<u8> {
    let mut bytes = [&magic[..], &version.to_le_bytes()].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Whether `bytes` start with an intact preamble. One of another version is an error.
pub fn check(magic: Magic, bytes: &[u8], path: &Path) -> Result<bool, Error> {
    let Some(found) = bytes.get(magic.len()..).and_then(<[u8]>::first_chunk) else {
        return Ok(false);
    };
    let found = u32::from_le_bytes(*found);
    let intact = bytes.starts_with(&encode(magic, found));
    if intact && found != VERSION {
        let path = path.to_owned();
        return Err(Error::Version { path, found });
    }
    Ok(intact)
}

/// A preamble, `value` and a checksum of the value.
pub fn wrap<T: Serialize>(magic: Magic, value: &T) -> Vec<u8> {
    let body = codec::encode(value);
    let checksum = crc32fast::hash(&body).to_le_bytes();
    [&encode(magic, VERSION)[..], &body, &checksum].concat()
}

/// Reads what [`wrap`] wrote, or gives `None` if it is damaged.
pub fn unwrap<T: DeserializeOwned>(
    magic: Magic,
    bytes: &[u8],
    path: &Path,
) -> Result<Option<T>, Error> {
    if !check(magic, bytes, path)? {
        return Ok(None);
    }
    let parts = bytes[BYTES..].split_last_chunk();
    let intact = parts.filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum);
    Ok(intact.and_then(|(body, _)| codec::decode(body)))
}
