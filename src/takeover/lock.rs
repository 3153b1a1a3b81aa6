//! Flume's lock on each directory of a file channel: a POSIX lock on `in_use.lock`.

use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, fcntl_getlk};

const NAME: &str = "in_use.lock";

/// Somebody else has a directory.
#[derive(Debug, thiserror::Error)]
#[error("Flume is running: {holder} has locked {path:?}")]
pub struct InUse {
    holder: String,
    path: PathBuf,
}

/// Fails if `dir` is locked. It changes nothing, but would end a lock of this process.
pub fn test(dir: &Path) -> Result<(), InUse> {
    let lock = File::open(dir.join(NAME)).ok().and_then(|it| holder(&it));
    lock.map_or(Ok(()), |lock| Err(InUse::of(Some(lock), dir)))
}

/// Keeps Flume out of `dir` until the result is dropped, if we may write there.
pub fn hold(dir: &Path) -> Result<Option<File>, InUse> {
    let mut options = File::options();
    let Ok(file) = options.append(true).create(true).open(dir.join(NAME)) else {
        return test(dir).map(|()| None);
    };
    match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::AGAIN | Errno::ACCESS) => Err(InUse::of(holder(&file), dir)),
        // On a file system with no locks, Flume cannot run either.
        _ => Ok(Some(file)),
    }
}

fn holder(file: &File) -> Option<Flock> {
    fcntl_getlk(file, &Flock::from(FlockType::WriteLock)).ok()?
}

impl InUse {
    fn of(lock: Option<Flock>, dir: &Path) -> InUse {
        let pid = lock.and_then(|lock| lock.pid);
        InUse {
            holder: pid.map_or("a process".into(), |pid| format!("process {pid}")),
            path: dir.join(NAME),
        }
    }
}
