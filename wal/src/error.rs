//! Why the store cannot do something.

use std::io;
use std::path::{Path, PathBuf};

/// A failure of the disk, or a store that must not be used as it is.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system refused.
    #[error("cannot {action} {path:?}: {source}")]
    Io {
        /// What was tried, as a verb.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The system's reason.
        source: io::Error,
    },
    /// Another process has the directory.
    #[error("{path:?} is in use by another flume-wal; stop that one, or choose another directory")]
    Locked {
        /// The directory.
        path: PathBuf,
    },
    /// A later release wrote the file.
    #[error(
        "{path:?} has format version {found}, and this flume-wal knows only up to {known}; \
         nothing was changed. Run the release that wrote it",
        known = crate::format::VERSION
    )]
    Version {
        /// The file.
        path: PathBuf,
        /// Its version.
        found: u32,
    },
    /// The manifest lists a log that is not there.
    #[error("the log of channel {name:?} is absent from {dir:?}")]
    Absent {
        /// The log's name.
        name: String,
        /// Where it was.
        dir: PathBuf,
    },
    /// Two directories hold the same log, and using either could lose or repeat the other's events.
    #[error(
        "{older:?} and {newer:?} are copies of one log, and the second has the later commits; \
         nothing was changed. Move away the one that you do not want"
    )]
    Copies {
        /// The one that is behind.
        older: PathBuf,
        /// The other.
        newer: PathBuf,
    },
    /// There is no room for a commit.
    #[error("{dir:?}: {full}")]
    Full {
        /// The log's directory.
        dir: PathBuf,
        /// The limit that was reached.
        full: Full,
    },
}

/// The limit that keeps a log from taking events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Full {
    /// [`Limits::max_bytes`](crate::Limits::max_bytes).
    #[error("the log has reached its limit of {0} bytes")]
    Bytes(u64),
    /// [`Limits::min_free_bytes`](crate::Limits::min_free_bytes).
    #[error("the volume is down to the {0} bytes that must stay free")]
    FreeSpace(u64),
    /// The system has no space left.
    #[error("the disk is full")]
    Disk,
}

impl Error {
    /// The system's reason, if the system refused.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Error::Io { source, .. } => Some(source.kind()),
            _ => None,
        }
    }

    /// Whether the system refused to read a file.
    pub fn is_of_reading(&self) -> bool {
        matches!(self, Error::Io { action: "read", .. })
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.io_kind() == Some(io::ErrorKind::NotFound)
    }

    pub(crate) fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self.io_kind(), Some(StorageFull | QuotaExceeded))
    }
}

/// Names the action and the file in an I/O error.
pub trait Context<T> {
    /// Makes an error read "cannot `action` `path`".
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T> Context<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|source| Error::Io {
            action,
            path: path.to_owned(),
            source,
        })
    }
}
