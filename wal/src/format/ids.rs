//! Names for logs, rounds, segments and places in them.

use serde::{Deserialize, Serialize};

/// A log's random identity, which stays when its directory moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogId(pub u64);

/// The number of a round of commits. One counter serves all logs of a store, so epochs also tell
/// which of two logs has the newer position of a source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub u64);

/// A segment. Both parts are in its file's name, so renaming a file voids all the frames in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SegmentId {
    /// Greater for a later segment.
    pub number: u64,
    /// Random, and a part of every frame's header.
    pub identity: u64,
}

/// A boundary between commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The segment.
    pub segment: SegmentId,
    /// Bytes from the start of its file.
    pub offset: u64,
}

impl SegmentId {
    /// The name of the segment's file.
    pub fn file_name(self) -> String {
        format!("{:012}-{:016x}.seg", self.number, self.identity)
    }

    /// The name under which a damaged segment is kept once the log has no more use for it.
    pub fn set_aside_name(self) -> String {
        self.file_name() + ".damaged"
    }

    /// The segment whose file is called `name`.
    pub fn parse(name: &str) -> Option<SegmentId> {
        let (number, identity) = name.strip_suffix(".seg")?.split_once('-')?;
        let id = SegmentId {
            number: number.parse().ok().filter(|&n| n < u64::MAX / 2)?,
            identity: u64::from_str_radix(identity, 16).ok()?,
        };
        (id.file_name() == name).then_some(id)
    }
}
