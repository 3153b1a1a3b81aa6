//! The compression of an Avro block.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use crate::config::Value;

/// The order of the variants is part of the format of claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    Null,
    Deflate,
    Snappy,
    Bzip2,
    Xz,
    Zstandard,
}

/// In the order of the variants.
const NAMES: [(Codec, &str); 6] = [
    (Codec::Null, "null"),
    (Codec::Deflate, "deflate"),
    (Codec::Snappy, "snappy"),
    (Codec::Bzip2, "bzip2"),
    (Codec::Xz, "xz"),
    (Codec::Zstandard, "zstandard"),
];

impl Value for Codec {
    fn parse(text: &str) -> Result<Self, String> {
        let found = NAMES
            .iter()
            .find(|(_, name)| name.eq_ignore_ascii_case(text));
        let expected = "null, deflate, snappy, bzip2, xz or zstandard";
        found.map(|&(codec, _)| codec).ok_or(expected.into())
    }

    fn fallback() -> Option<(Self, &'static str)> {
        Some((Codec::Null, "null"))
    }
}

impl Codec {
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub fn is_built_in(self) -> bool {
        cfg!(feature = "codecs") || matches!(self, Codec::Null | Codec::Deflate | Codec::Snappy)
    }

    /// The levels are those of Avro's Java library.
    pub fn compress(self, data: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Codec::Null => Ok(data.to_vec()),
            Codec::Deflate => {
                let mut out = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
                out.write_all(data)?;
                out.finish()
            }
            Codec::Snappy => {
                let mut out = snap::raw::Encoder::new().compress_vec(data)?;
                out.extend(crc32fast::hash(data).to_be_bytes());
                Ok(out)
            }
            #[cfg(feature = "codecs")]
            Codec::Bzip2 => {
                let mut out = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::best());
                out.write_all(data)?;
                out.finish()
            }
            #[cfg(feature = "codecs")]
            Codec::Xz => {
                let mut options = lzma_rust2::XzOptions::with_preset(6);
                // Setting up a dictionary larger than the block would cost more than using it.
                let dictionary = &mut options.lzma_options.dict_size;
                *dictionary = data.len().clamp(4096, *dictionary as usize) as u32;
                let mut out = lzma_rust2::XzWriter::new(Vec::new(), options)?;
                out.write_all(data)?;
                out.finish()
            }
            #[cfg(feature = "codecs")]
            Codec::Zstandard => zstd::bulk::compress(data, 3),
            #[cfg(not(feature = "codecs"))]
            _ => Err(io::Error::other(format!(
                "this build has no {}",
                self.name()
            ))),
        }
    }
}
