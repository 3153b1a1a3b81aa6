//! Hadoop's compression codecs. Each call gives a complete stream, and a file is a series of them.

use std::io::{self, Write};
use std::slice::Chunks;

use crate::config::Value;
use crate::sink::serializer;

/// The most raw bytes in a block. Hadoop reads one into 256 KiB, and it may have grown by a sixth.
const BLOCK_BYTES: usize = 192 << 10;
/// For LZO, it has only 64 KiB.
const LZO_BLOCK_BYTES: usize = 60 << 10;

/// What hadoop-lzo writes, less the time: version 1.01, LZO1X-1, no name and no checksums of data.
const LZOP_HEADER: &[u8] = b"\x89LZO\0\r\n\x1a\n\x10\x10\x20\x60\x09\x40\x01\x05\
    \0\0\0\0\0\0\x81\xa4\0\0\0\0\0\0\0\0\0\x20\x66\x02\x15";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Gzip,
    Bzip2,
    Default,
    Deflate,
    Snappy,
    Lz4,
    Zstandard,
    Lzo,
    Lzop,
}

/// In the order of the variants, with the class and the extension.
const CODECS: [(Codec, &str, &str); 9] = [
    (
        Codec::Gzip,
        "org.apache.hadoop.io.compress.GzipCodec",
        ".gz",
    ),
    (
        Codec::Bzip2,
        "org.apache.hadoop.io.compress.BZip2Codec",
        ".bz2",
    ),
    (
        Codec::Default,
        "org.apache.hadoop.io.compress.DefaultCodec",
        ".deflate",
    ),
    (
        Codec::Deflate,
        "org.apache.hadoop.io.compress.DeflateCodec",
        ".deflate",
    ),
    (
        Codec::Snappy,
        "org.apache.hadoop.io.compress.SnappyCodec",
        ".snappy",
    ),
    (Codec::Lz4, "org.apache.hadoop.io.compress.Lz4Codec", ".lz4"),
    (
        Codec::Zstandard,
        "org.apache.hadoop.io.compress.ZStandardCodec",
        ".zst",
    ),
    (
        Codec::Lzo,
        "com.hadoop.compression.lzo.LzoCodec",
        ".lzo_deflate",
    ),
    (Codec::Lzop, "com.hadoop.compression.lzo.LzopCodec", ".lzo"),
];

impl Value for Option<Codec> {
    fn parse(text: &str) -> Result<Self, String> {
        let is_named = |class: &str| {
            let simple = class.rsplit('.').next().unwrap_or(class);
            let names = [class, simple, simple.trim_end_matches("Codec")];
            names.iter().any(|name| name.eq_ignore_ascii_case(text))
        };
        match CODECS.iter().find(|(_, class, _)| is_named(class)) {
            Some(&(codec, ..)) => Ok(Some(codec)),
            None if text.eq_ignore_ascii_case("none") => Ok(None),
            None => Err("gzip, bzip2, deflate, snappy, lz4, zstandard, lzo, lzop or none".into()),
        }
    }
}

impl Codec {
    pub fn class(self) -> &'static str {
        CODECS[self as usize].1
    }

    pub fn extension(self) -> &'static str {
        CODECS[self as usize].2
    }

    pub fn is_built_in(self) -> bool {
        cfg!(feature = "codecs") || !matches!(self, Codec::Bzip2 | Codec::Lz4 | Codec::Zstandard)
    }

    /// What goes before all streams of a file, and after them. Readers of lzop stop at the first end.
    pub fn frame(self) -> Option<(&'static [u8], &'static [u8])> {
        (self == Codec::Lzop).then_some((LZOP_HEADER, &[0; 4]))
    }

    /// The levels are Hadoop's.
    pub fn compress(self, data: &[u8]) -> io::Result<Vec<u8>> {
        let level = flate2::Compression::default();
        match self {
            Codec::Gzip => {
                let mut out = flate2::write::GzEncoder::new(Vec::new(), level);
                out.write_all(data)?;
                out.finish()
            }
            Codec::Default | Codec::Deflate => {
                let mut out = flate2::write::ZlibEncoder::new(Vec::new(), level);
                out.write_all(data)?;
                out.finish()
            }
            Codec::Bzip2 => serializer::Codec::Bzip2.compress(data),
            Codec::Zstandard => serializer::Codec::Zstandard.compress(data),
            Codec::Snappy => blocks(data.chunks(BLOCK_BYTES), |raw| {
                Ok(snap::raw::Encoder::new().compress_vec(raw)?)
            }),
            #[cfg(feature = "codecs")]
            Codec::Lz4 => blocks(data.chunks(BLOCK_BYTES), |raw| {
                Ok(lz4_flex::block::compress(raw))
            }),
            #[cfg(not(feature = "codecs"))]
            Codec::Lz4 => Err(io::ErrorKind::Unsupported.into()),
            Codec::Lzo | Codec::Lzop => blocks(data.chunks(LZO_BLOCK_BYTES), |raw| {
                let packed = super::lzo::compress(raw);
                // lzop takes a block that has not shrunk for one that is stored as it is.
                let is_stored = self == Codec::Lzop && packed.len() >= raw.len();
                Ok(if is_stored { raw.to_vec() } else { packed })
            }),
        }
    }
}

/// Hadoop's framing: each block has its raw length, its compressed length and its bytes.
fn blocks(
    chunks: Chunks<u8>,
    compress: impl Fn(&[u8]) -> io::Result<Vec<u8>>,
) -> io::Result<Vec<u8>> {
    let mut out = Vec::new();
    for raw in chunks {
        let packed = compress(raw)?;
        out.extend((raw.len() as u32).to_be_bytes());
        out.extend((packed.len() as u32).to_be_bytes());
        out.extend(packed);
    }
    Ok(out)
}
