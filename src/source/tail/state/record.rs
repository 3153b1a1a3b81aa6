//! What is committed about each file. These types are part of the on-disk format.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::source::fingerprint::Fingerprint;
use crate::source::input::{Inode, Stamp, WallTime, path_bytes};
use crate::source::tail::file::unpacked;

/// Names a record for as long as it exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id(pub u64);

/// A file, and how far it has been read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// Where it was last seen. If it was found through a link, this is the link's target.
    #[serde(with = "path_bytes")]
    pub path: Arc<Path>,
    /// The last path by which a pattern matched it, or the file that it was rotated from.
    #[serde(with = "path_bytes")]
    pub origin: Arc<Path>,
    pub inode: Inode,
    /// Of two files in one family, the one of lower rank holds the earlier lines.
    pub rank: u64,
    /// When its lines were written, if its mtime only says when they were copied.
    pub written: Option<WallTime>,
    /// Its family has been followed since this mtime. Older rotated files are not ours to read.
    pub since: WallTime,
    pub read: Fingerprint,
    pub in_long_line: bool,
    /// The file as it was when it was last read.
    pub seen: Stamp,
    /// Whether nothing is left to do while the file stays as it was seen.
    pub caught_up: bool,
    /// Whether its writer has been given another file.
    pub rotated: bool,
    pub role: Role,
    /// The file of which this one holds nothing but the start. While that is so, it is not read.
    pub copy_of: Option<Id>,
    /// Set when the content has vanished. The record stays a while, for a copy to take over.
    pub vanished: Option<Vanished>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// It is read.
    Log,
    /// No pattern matches it, so it is read only if it carries on a file that has vanished.
    Tentative,
    /// A compressed file that was there before a source which starts at the end.
    Skipped,
    /// An operator set its position, so it is read even if it is a copy.
    Chosen,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Vanished {
    pub at: WallTime,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    /// The inode is still there, with other content.
    Truncated,
    /// It is known to have been unlinked, and not replaced in one step.
    Deleted,
    /// It is not to be found.
    Missing,
}

#[derive(Serialize, Deserialize)]
enum Stored {
    V1(Record),
}

const FILE_PREFIX: &str = "file/";

impl Id {
    pub fn key(self) -> String {
        format!("{FILE_PREFIX}{}", self.0)
    }
}

/// The key that says that the group with this pattern has run before.
pub fn group_key(pattern: &str) -> String {
    format!("group/{pattern}")
}

impl Record {
    /// A file of which nothing has been read.
    pub fn new(path: Arc<Path>, origin: Arc<Path>, inode: Inode, seen: Stamp) -> Record {
        Record {
            path,
            origin,
            inode,
            rank: 0,
            written: None,
            since: seen.modified,
            read: Fingerprint::default(),
            in_long_line: false,
            seen,
            caught_up: false,
            rotated: false,
            role: Role::Log,
            copy_of: None,
            vanished: None,
        }
    }

    pub fn position(&self) -> u64 {
        self.read.position()
    }

    /// Most files are where they were found, and are stored with an empty origin.
    pub fn encode(&self) -> Vec<u8> {
        let mut stored = self.clone();
        if self.origin.as_os_str() == self.path.as_os_str() {
            stored.origin = Path::new("").into();
        }
        wal::codec::encode(&Stored::V1(stored))
    }

    /// The record that a source has stored under `key`, if that is one's.
    pub fn decode(key: &str, value: &[u8]) -> Result<Option<(Id, Record)>, String> {
        let Some(Ok(number)) = key.strip_prefix(FILE_PREFIX).map(str::parse) else {
            return Ok(None);
        };
        let Stored::V1(mut record) = wal::codec::decode(value).ok_or_else(|| {
            format!("the position `{key}` was saved by a newer flume-wal; run that version")
        })?;
        if record.origin.as_os_str().is_empty() {
            record.origin = record.path.clone();
        }
        Ok(Some((Id(number), record)))
    }

    /// Whether it is named as a compressed file is.
    pub fn is_named_compressed(&self) -> bool {
        unpacked(&self.path).is_some()
    }
}

#[cfg(test)]
mod tests {
    use wal::codec::encode;

    use super::*;

    #[test]
    fn roles_and_causes_keep_their_first_format() {
        let roles = [Role::Log, Role::Tentative, Role::Skipped, Role::Chosen];
        assert_eq!(encode(&roles), encode(&[0u32, 1, 2, 3]));
        let causes = [Cause::Truncated, Cause::Deleted, Cause::Missing];
        assert_eq!(encode(&causes), encode(&[0u32, 1, 2]));
    }
}
