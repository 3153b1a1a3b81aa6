//! What the sink needs of a file system, and the three that it has. All calls block, and any
//! number of threads may make them.

#[cfg(feature = "hdfs")]
mod hadoop;
mod local;
#[cfg(any(feature = "hdfs", feature = "s3"))]
mod remote;
mod renaming;
#[cfg(feature = "s3")]
mod s3;
mod volumes;

use std::collections::BTreeSet;
use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::location::Volume;
use super::names::Name;
use super::workers;

pub use volumes::{Access, Volumes};

/// How much of its start tells a file from another of the same name and length.
pub const HEAD_BYTES: usize = 4096;

pub trait FileSystem: Send + Sync {
    /// The length of the file at `path`, if there is one.
    fn length(&self, path: &str) -> io::Result<Option<u64>>;

    /// The start of a file.
    fn read(&self, path: &str, max_bytes: usize) -> io::Result<Bytes>;

    /// Makes a directory and its parents, not yet durably. The error is `NotADirectory` if a file
    /// is in the way.
    fn make_directory(&self, _path: &str) -> io::Result<()> {
        Ok(())
    }

    /// Makes a directory's own name durable, and with it those of its siblings. If it is missing,
    /// it is made first, and so are its parents, each durably.
    fn anchor_directory(&self, _path: &str) -> io::Result<()> {
        Ok(())
    }

    /// What tells a directory from a later one at the same path, where that is known.
    fn identity(&self, _directory: &str) -> io::Result<u64> {
        Ok(0)
    }

    /// Makes the names in a directory durable.
    fn persist_directory(&self, _path: &str) -> io::Result<()> {
        Ok(())
    }

    /// Starts a file. It never takes over one that exists.
    fn create(&self, path: &str) -> io::Result<Box<dyn Writer>>;

    /// Gives a claimed file its finished name, and overwrites nothing. `retry_ms` is the time now,
    /// if this may have been done before.
    fn publish(&self, file: &Sealed, retry_ms: Option<u64>) -> io::Result<Fate>;

    /// The fate of a claimed file whose finishing was refused, if it is no longer as it was closed.
    fn recheck(&self, _file: &Sealed) -> io::Result<Option<Fate>> {
        Ok(None)
    }

    /// Removes an unfinished file, if it is there and is ours.
    fn discard(&self, path: &str, left: &Left) -> io::Result<()>;
}

pub trait Writer: Send {
    /// What S3 calls the file until it is finished.
    fn upload_id(&self) -> Option<String> {
        None
    }

    fn append(&mut self, parts: Vec<Bytes>) -> io::Result<()>;

    /// Whether readers can see all of it that they ever will while it is open.
    fn is_shown(&self) -> bool {
        true
    }

    /// Lets them see more. It is called until all is shown.
    fn show(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Says that nothing more is appended, and tells whether closing gains by waiting until the
    /// other files of the step have come as far.
    fn wind_down(&self) -> bool {
        false
    }

    /// Makes the content durable.
    fn close(self: Box<Self>) -> io::Result<Option<Upload>>;
}

/// A closed file. It is part of the format of claims.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sealed {
    pub name: Name,
    pub length: u64,
    pub head_crc: u32,
    pub created_ms: u64,
    /// The [identity](FileSystem::identity) of the directory that has its temporary name.
    pub directory: u64,
    pub upload: Option<Upload>,
}

impl Sealed {
    /// What there is to remove if it is never finished.
    pub fn left(&self) -> Left {
        Left::Created(self.upload.as_ref().map(|upload| upload.id.clone()))
    }
}

/// What S3 needs to finish a file. It is part of the format of claims.
#[derive(Debug, Serialize, Deserialize)]
pub struct Upload {
    pub id: String,
    /// Is in the finished object's metadata, and tells it from another writer's.
    pub tag: String,
    pub parts: Vec<String>,
}

/// How far an unfinished file is known to have come. It is part of the format of notes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Left {
    /// If we did create it, it is empty.
    Intended,
    /// With the id of its upload, on S3.
    Created(Option<String>),
}

/// What has become of a claimed file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Finished,
    /// It was never finished, and never will be.
    Void,
    Unknown,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {uri}: {source}")]
pub struct FsError {
    action: &'static str,
    uri: String,
    source: io::Error,
}

/// Names the action and the place in an error.
pub trait Doing<T> {
    fn doing(self, action: &'static str, volume: &Volume, path: &str) -> Result<T, FsError>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, volume: &Volume, path: &str) -> Result<T, FsError> {
        self.map_err(|source| FsError {
            action,
            uri: volume.uri(path),
            source,
        })
    }
}

/// Makes the names in `directories` durable, once for each.
pub fn persist<'a>(
    fs: &dyn FileSystem,
    volume: &Volume,
    directories: impl Iterator<Item = &'a str>,
    threads: usize,
) -> Result<(), FsError> {
    workers::each(threads, BTreeSet::from_iter(directories), |directory| {
        fs.persist_directory(directory)
            .doing("sync", volume, directory)
    })?;
    Ok(())
}

/// For an open file that is no longer as we left it.
fn tampered() -> io::Error {
    io::Error::other("another program has removed or changed it")
}

/// Takes a file that is not there for an answer, and not for an error.
fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
