//! A claim on a stretch of an output file, and how it is finished after a crash.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wal::disk::{File, Open};
use wal::{Context, codec};

use crate::sink::serializer::Serializer;
use crate::sink::{Failure, OpenClaim, Outcome};

/// The token. New variants go at the end.
#[derive(Serialize, Deserialize)]
enum Token {
    V1(Extent),
}

/// Where some bytes belong.
#[derive(Clone, Serialize, Deserialize)]
pub struct Extent {
    pub path: Vec<u8>,
    pub inode: u64,
    pub offset: u64,
    pub content: Content,
    pub serializer: Serializer,
}

/// Recognises some bytes.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub len: u64,
    checksum: u32,
}

impl Content {
    pub fn of(parts: &[Bytes]) -> Content {
        let mut hasher = crc32fast::Hasher::new();
        parts.iter().for_each(|part| hasher.update(part));
        Content {
            len: parts.iter().map(|part| part.len() as u64).sum(),
            checksum: hasher.finalize(),
        }
    }
}

impl Extent {
    pub fn token(&self) -> Vec<u8> {
        codec::encode(&Token::V1(self.clone()))
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }

    /// Makes `parts` the durable content of this extent.
    pub fn fill(&self, file: &dyn File, parts: &[Bytes]) -> Result<(), wal::Error> {
        // Taking the space first means that a full disk refuses all of it, not half of a line.
        file.reserve(self.offset, self.content.len)
            .doing("write", self.path())?;
        file.write(self.offset, parts).doing("write", self.path())?;
        file.sync().doing("sync", self.path())
    }
}

/// Finishes a claim of which any part may be in the file. It never creates or shortens a file.
/// `directory` is where the sink writes now.
pub fn finish_again(claim: &mut OpenClaim, directory: &Path) -> Result<Outcome, Failure> {
    let Some(Token::V1(extent)) = codec::decode(claim.token()) else {
        return Ok(Outcome::Unknown);
    };
    // While the sink's own directory is unusable, the file may yet come back with it. One that the
    // sink has been sent away from, or that can grow no more, must not hold it up.
    let is_final = |failure: &Failure| {
        let kind = failure.downcast_ref().and_then(wal::Error::io_kind);
        kind == Some(ErrorKind::FileTooLarge) || !extent.path().starts_with(directory)
    };
    match refill(&extent, claim) {
        Err(failure) if is_final(&failure) => Ok(Outcome::Unknown),
        outcome => outcome,
    }
}

fn refill(extent: &Extent, claim: &mut OpenClaim) -> Result<Outcome, Failure> {
    let path = extent.path();
    let file = match claim.disk().open(path, Open::Write) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Outcome::Unknown),
        opened => opened.doing("open", path)?,
    };
    let stat = file.stat().doing("read", path)?;
    let len = extent
        .content
        .len
        .min(stat.bytes.saturating_sub(extent.offset));
    let found = [file.read(extent.offset, len as usize).doing("read", path)?];
    // Bytes that are there are written again all the same: they may be in the page cache alone.
    if Content::of(&found) == extent.content {
        extent.fill(&*file, &found)?;
        return Ok(Outcome::Done);
    }
    if stat.inode != extent.inode || stat.bytes < extent.offset {
        // Somebody replaced or truncated the file, perhaps after copying the events out of it.
        return Ok(Outcome::Unknown);
    }
    let parts = extent.serializer.serialize(claim.events()?.batches())?;
    if Content::of(&parts) != extent.content {
        // Damage to the log has cost some of the events.
        return Ok(Outcome::Unknown);
    }
    extent.fill(&*file, &parts)?;
    Ok(Outcome::Done)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sink::serializer::Codec::*;
    use crate::sink::serializer::Container;

    #[test]
    fn serializers_keep_their_first_format() {
        let text = Serializer::HeaderAndText {
            append_newline: true,
        };
        assert_eq!(codec::encode(&text), codec::encode(&(1u32, true)));
        for (variant, codec) in (0u32..).zip([Null, Deflate, Snappy, Bzip2, Xz, Zstandard]) {
            let (block_bytes, marker) = (9, [5; 16]);
            let avro = Serializer::AvroEvent(Container {
                codec,
                block_bytes,
                marker,
            });
            assert_eq!(
                codec::encode(&avro),
                codec::encode(&(2u32, variant, 9u64, marker))
            );
        }
    }
}
