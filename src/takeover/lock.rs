//! Flume's lock on each directory of a file channel: a POSIX lock on `in_use.lock`.
//!
//! Flume honours that lock, but loses its own at once: it opens the file a second time and closes
//! that. So it is known by keeping the file open. It removes the file unless it is killed.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

use crate::source::has_writer;

const NAME: &str = "in_use.lock";

/// Somebody else has a directory.
#[derive(Debug, thiserror::Error)]
pub enum InUse {
    #[error("Flume is running: {} has locked {path:?}; stop it first", named(*.pid))]
    Open { pid: Option<u32>, path: PathBuf },
    #[error(
        "Flume may be running: {0:?} is another user's; stop it first or, if it was killed, remove that file"
    )]
    Foreign(PathBuf),
}

/// Keeps Flume out of a directory until it is dropped.
pub struct Lock {
    file: File,
    created: Option<PathBuf>,
}

/// Fails if `dir` is in use. It changes nothing, but would end a [`Lock`] of this process.
pub fn test(dir: &Path) -> Result<(), InUse> {
    let path = dir.join(NAME);
    let Ok(metadata) = path.metadata() else {
        return Ok(());
    };
    let has_writer = File::open(&path).ok().and_then(|file| has_writer(&file));
    if has_writer == Some(false) {
        return Ok(());
    }
    let (pid, user) = (opener(&path), rustix::process::geteuid());
    if has_writer.is_some() || pid.is_some() {
        Err(InUse::Open { pid, path })
    } else if user.is_root() || user.as_raw() == metadata.uid() {
        Ok(())
    } else {
        Err(InUse::Foreign(path))
    }
}

/// Locks `dir` for us alone, if we may write there.
pub fn hold(dir: &Path) -> Result<Option<Lock>, InUse> {
    let Some(lock) = Lock::open(dir, true) else {
        return Ok(None);
    };
    match fcntl_lock(&lock.file, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::AGAIN | Errno::ACCESS) => {
            let path = dir.join(NAME);
            Err(InUse::Open {
                pid: opener(&path),
                path,
            })
        }
        // On a file system with no locks, Flume cannot run either.
        _ => Ok(Some(lock)),
    }
}

/// Locks `dir` against Flume, but not against other agents of ours.
pub fn share(dir: &Path) -> Option<Lock> {
    let lock = Lock::open(dir, false)?;
    fcntl_lock(&lock.file, FlockOperation::NonBlockingLockShared).ok()?;
    Some(lock)
}

impl Lock {
    fn open(dir: &Path, to_write: bool) -> Option<Lock> {
        let path = dir.join(NAME);
        let created = File::create_new(&path).ok().map(|new| {
            // Should we be killed, Flume's user must be able to open what we leave.
            let _ = dir
                .metadata()
                .map(|dir| fchown(new, Some(dir.uid()), Some(dir.gid())));
            path.clone()
        });
        let file = File::options().read(true).write(to_write).open(path).ok()?;
        Some(Lock { file, created })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.created.as_ref().map(fs::remove_file);
    }
}

/// Another process that has `path` open, among those that we may look at.
fn opener(path: &Path) -> Option<u32> {
    let (path, list) = (path.canonicalize().ok()?, |dir: String| {
        fs::read_dir(dir).into_iter().flatten().flatten()
    });
    let pids = list("/proc".into()).filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| pid != std::process::id()).find(|pid| {
        list(format!("/proc/{pid}/fd")).any(|fd| fd.path().read_link().is_ok_and(|it| it == path))
    })
}

fn named(pid: Option<u32>) -> String {
    pid.map_or("a process".into(), |pid| format!("process {pid}"))
}
