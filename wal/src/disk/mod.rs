//! The one seam for storage, time and chance, so that a simulation can stand behind all three.

mod os;
#[cfg(feature = "sim")]
pub mod sim;

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::{Context, Error};

pub use os::{OsDisk, read_at};

/// Who may read a new file or directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The agent's user alone.
    Private,
    /// Whoever the umask allows.
    Shared,
}

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    /// To read.
    Read,
    /// To read what is on the device. After a failed sync the page cache says otherwise.
    Uncached,
    /// To read and write a file that exists.
    Write,
    /// To read and write a new file. It fails if the name is taken.
    Create(Access),
}

/// The size of a volume.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// What an ordinary user can still write.
    pub free_bytes: u64,
    /// All of it.
    pub total_bytes: u64,
}

/// Facts about an open file.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    /// Its length.
    pub bytes: u64,
    /// Tells it from other files on its volume.
    pub inode: u64,
}

/// Held until it is dropped or the process dies.
pub type Lock = Box<dyn Send + Sync>;

/// A file system, a clock and a source of random numbers.
///
/// A change to a directory is durable only after [`sync_dir`](Self::sync_dir).
pub trait Disk: Send + Sync {
    /// Opens a file.
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>>;
    /// Creates one directory.
    fn create_dir(&self, path: &Path, access: Access) -> io::Result<()>;
    /// The names in a directory that are UTF-8, in any order.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// The facts of the file at `path`.
    fn stat(&self, path: &Path) -> io::Result<Stat>;
    /// Renames a file within its directory, replacing any file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Renames a file, and fails if `to` is taken.
    fn rename_new(&self, from: &Path, to: &Path) -> io::Result<()> {
        look_and_rename(self, from, to)
    }
    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Makes a directory's entries durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Syncs several files, and gives the result for each.
    fn sync_all(&self, files: &[&dyn File]) -> Vec<io::Result<()>> {
        files.iter().map(|file| file.sync()).collect()
    }
    /// The size of the volume that holds `path`.
    fn space(&self, path: &Path) -> io::Result<Space>;
    /// Whether this process may be able to write `bytes` more in `dir`. No space stays taken.
    fn has_room(&self, dir: &Path, bytes: u64) -> bool {
        !self.space(dir).is_ok_and(|it| it.free_bytes < bytes)
    }

    /// Locks the file at `path`, creating it, or gives `None` if somebody else holds it.
    fn lock(&self, path: &Path) -> io::Result<Option<Lock>>;
    /// Whether somebody holds the lock at `path`. Changes nothing.
    fn is_locked(&self, path: &Path) -> bool;
    /// Milliseconds since 1970. They can jump.
    fn wall_ms(&self) -> u64;
    /// Milliseconds that only go forward, for deadlines.
    fn ticks_ms(&self) -> u64;
    /// A number that nobody can guess.
    fn random(&self) -> u64;
}

/// An open file. What is written is durable only after [`sync`](Self::sync).
pub trait File: Send + Sync {
    /// Up to `len` bytes from `offset`; fewer only at the end of the file.
    fn read(&self, offset: u64, len: usize) -> io::Result<Bytes>;
    /// As [`read`](Self::read), for bytes of a segment that are looked at once and dropped.
    fn peek(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        self.read(offset, len)
    }
    /// Says that these bytes will soon be read.
    fn prefetch(&self, _offset: u64, _len: u64) {}
    /// Says that these bytes, which are synced, need not stay in the page cache.
    fn evict(&self, _offset: u64, _len: u64) {}
    /// Has the device begin on bytes that were just written, so that a sync has less to wait for.
    fn hasten(&self, _offset: u64, _len: u64) {}
    /// Writes `parts`, one after another, from `offset`.
    fn write(&self, offset: u64, parts: &[Bytes]) -> io::Result<()>;
    /// Grows the file to `len` bytes and takes the space for them.
    fn allocate(&self, len: u64) -> io::Result<()>;
    /// Takes the space for a later write, without changing the file's length.
    fn reserve(&self, offset: u64, len: u64) -> io::Result<()>;
    /// Makes the content and length durable. If it fails, they may never be, whatever a later
    /// call says.
    fn sync(&self) -> io::Result<()>;
    /// The file's facts.
    fn stat(&self) -> io::Result<Stat>;
}

/// For a file system that cannot refuse a taken name in one step.
fn look_and_rename(disk: &(impl Disk + ?Sized), from: &Path, to: &Path) -> io::Result<()> {
    disk.stat(from)?;
    match disk.stat(to) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => disk.rename(from, to),
        found => found.and(Err(io::ErrorKind::AlreadyExists.into())),
    }
}

/// Makes sure that `dir` and its parents exist, durably.
pub fn create_dirs(disk: &dyn Disk, dir: &Path, access: Access) -> Result<(), Error> {
    use io::ErrorKind::{AlreadyExists, NotFound, PermissionDenied};
    let Some(parent) = dir.parent() else {
        return Ok(());
    };
    let existed = !disk.stat(dir).is_err_and(|error| error.kind() == NotFound);
    if !existed {
        create_dirs(disk, parent, access)?;
        match disk.create_dir(dir, access) {
            Err(error) if error.kind() == AlreadyExists => {}
            created => created.doing("create the directory", dir)?,
        }
    }
    // Also if it existed, as we may have been killed just after creating it. Each level is synced
    // before the next is made, so no higher one can be in doubt.
    match disk.sync_dir(parent) {
        Err(error) if existed && error.kind() == PermissionDenied => Ok(()),
        synced => synced.doing("sync", parent),
    }
}

/// Replaces a small private file. It is durable once its directory is synced; until then a crash
/// leaves the old content or the new.
pub fn replace(disk: &dyn Disk, path: &Path, bytes: Vec<u8>) -> Result<(), Error> {
    let draft = path.with_extension("new");
    let _ = disk.remove(&draft);
    let file = disk
        .open(&draft, Open::Create(Access::Private))
        .doing("create", &draft)?;
    file.write(0, &[bytes.into()]).doing("write", &draft)?;
    file.sync().doing("sync", &draft)?;
    disk.rename(&draft, path).doing("rename", &draft)
}
