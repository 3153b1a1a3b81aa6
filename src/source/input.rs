//! What the file sources ask of the system about a file that somebody else writes.

use std::collections::HashMap;
use std::fs::{DirEntry, File, Metadata, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rustix::fs::{SeekFrom, StatFs};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
pub use wal::disk::read_at;
use wal::pool::Buffer;

use crate::text::printable;

/// A time on the wall clock, in nanoseconds since 1970.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct WallTime(i64);

/// Which file this is, as far as the file system can say. It leaves out the device, whose number
/// may change at a mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Inode {
    /// Unique on its device until the file is deleted.
    pub number: u64,
    /// Tells apart files that had the same number in turn. Not every file system has it.
    pub born: Option<WallTime>,
}

/// Changes whenever a file does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// In bytes.
    pub size: u64,
    /// The mtime, which anybody can set.
    pub modified: WallTime,
    /// The ctime, which nobody can.
    pub changed: WallTime,
}

impl WallTime {
    /// The present.
    pub fn now() -> WallTime {
        SystemTime::now().into()
    }

    /// How long after `earlier` this is; zero if it is before.
    pub fn since(self, earlier: WallTime) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    /// The time `span` earlier.
    pub fn minus(self, span: Duration) -> WallTime {
        WallTime(self.0.saturating_sub(span.as_nanos() as i64))
    }

    fn from_parts(seconds: i64, nanos: i64) -> WallTime {
        WallTime(seconds.saturating_mul(1_000_000_000).saturating_add(nanos))
    }
}

impl From<SystemTime> for WallTime {
    fn from(time: SystemTime) -> WallTime {
        let since = time.duration_since(SystemTime::UNIX_EPOCH);
        WallTime(since.map_or(0, |since| since.as_nanos() as i64))
    }
}

impl Inode {
    /// The inode that `metadata` describes.
    pub fn of(metadata: &Metadata) -> Inode {
        Inode {
            number: metadata.ino(),
            born: metadata.created().ok().map(WallTime::from),
        }
    }
}

impl Stamp {
    /// The state that `metadata` describes.
    pub fn of(metadata: &Metadata) -> Stamp {
        Stamp {
            size: metadata.len(),
            modified: WallTime::from_parts(metadata.mtime(), metadata.mtime_nsec()),
            changed: WallTime::from_parts(metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// Whether nothing was written between this and `other`. A `chmod` or a rename does not count.
    pub fn has_content_of(self, other: Stamp) -> bool {
        (self.size, self.modified) == (other.size, other.modified)
    }
}

/// Opens a file for reading, without hanging if a FIFO has just taken its place.
pub fn open(path: &Path) -> io::Result<File> {
    let open = |more| {
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY | more;
        OpenOptions::new().read(true).custom_flags(flags).open(path)
    };
    // The access time is evidence, see `is_touched`. Only the owner and root may leave it alone.
    match open(libc::O_NOATIME) {
        Err(error) if error.raw_os_error() == Some(libc::EPERM) => open(0),
        result => result,
    }
}

/// Up to `len` bytes from `offset`, in a pooled buffer.
pub fn read_bytes(file: &File, offset: u64, len: usize) -> io::Result<Bytes> {
    let mut buffer = Buffer::new(len);
    let read = read_at(file, offset, &mut buffer)?;
    Ok(buffer.freeze(read))
}

/// Makes what `file` holds now survive a power cut, so that a position in it may be committed.
///
/// A file system with nothing to sync, such as a read-only one, may refuse.
pub fn sync(file: &File) -> io::Result<()> {
    match rustix::fs::fdatasync(file) {
        Err(Errno::INVAL | Errno::ROFS | Errno::NOTSUP | Errno::NOSYS | Errno::BADF) => Ok(()),
        result => Ok(result?),
    }
}

/// Syncs many files at the price of one, by syncing their whole device.
pub struct DeviceSyncs {
    worthwhile: bool,
    synced: HashMap<u64, bool>,
}

impl DeviceSyncs {
    /// For `count` files, whose stamps have all been taken.
    pub fn for_files(count: usize) -> DeviceSyncs {
        DeviceSyncs {
            worthwhile: count >= 32,
            synced: HashMap::new(),
        }
    }

    /// Whether the file at `path` on `device` is durable as it was when its stamp was taken.
    pub fn cover(&mut self, device: u64, path: &Path) -> bool {
        let sync = || {
            open(path).is_ok_and(|file| {
                let same = file.metadata().is_ok_and(|it| it.dev() == device);
                same && is_local(&file) && rustix::fs::syncfs(file).is_ok()
            })
        };
        self.worthwhile && *self.synced.entry(device).or_insert_with(sync)
    }
}

/// Whether a process has `file` open for writing. Only its owner, or root, can find that out.
pub fn has_writer(file: &File) -> Option<bool> {
    const F_SETSIG: libc::c_int = 10;
    let fcntl = |command, argument: libc::c_int| {
        // SAFETY: the descriptor is open, and each command used here takes one integer.
        let result = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
        (result != -1)
            .then_some(())
            .ok_or_else(io::Error::last_os_error)
    };
    // The kernel refuses a read lease exactly when there is a writer. One that comes in the
    // moment that we hold it raises a signal, and SIGURG, unlike the usual SIGIO, is harmless.
    is_local(file)
        .then(|| fcntl(F_SETSIG, libc::SIGURG))?
        .ok()?;
    match fcntl(libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(()) => fcntl(libc::F_SETLEASE, libc::F_UNLCK).ok().map(|()| false),
        Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(true),
    }
}

/// Whether the last change of a file's time was a `touch`, which sets the access time to the same.
/// Another program's next read wipes out that sign.
pub fn is_touched(metadata: &Metadata) -> bool {
    (metadata.atime(), metadata.atime_nsec()) == (metadata.mtime(), metadata.mtime_nsec())
}

/// Whether nobody has read a file since it was written, which a `touch` does not look like.
pub fn is_unread(metadata: &Metadata) -> bool {
    (metadata.atime(), metadata.atime_nsec()) < (metadata.mtime(), metadata.mtime_nsec())
}

/// Whether `file`, which was `seen` and is `now` and was not [touched](is_touched), has been
/// written anew to the same size.
pub fn is_rewritten(file: &File, seen: Stamp, now: Stamp) -> bool {
    /// With less room, a write may well have failed.
    const ROOM_BYTES: u64 = 16 << 20;
    // A write sets the time before the size. So the time alone is also what a power cut or a full
    // disk leaves of an append, and what one looks like that is under way.
    let since_boot = || {
        let uptime = clock_gettime(ClockId::Boottime).tv_sec as u64;
        WallTime::now().since(now.modified).as_secs() <= uptime
    };
    let has_room = || {
        let system = rustix::fs::fstatvfs(file);
        system.is_ok_and(|it| it.f_bavail.saturating_mul(it.f_frsize) >= ROOM_BYTES)
    };
    let has_settled = || {
        // These wait for a write that is under way: ext4 locks the inode to seek, and XFS to read.
        let _ = rustix::fs::seek(file, SeekFrom::Data(0));
        let _ = read_at(file, 0, &mut [0]);
        file.metadata().is_ok_and(|it| Stamp::of(&it) == now)
    };
    let is_later = now.size == seen.size && now.modified > seen.modified;
    is_later && is_local(file) && since_boot() && has_room() && has_settled()
}

/// Whether this kernel sees every change to `file`.
pub fn is_local(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| !is_remote(&system))
}

/// Whether files can change without this kernel knowing.
pub fn is_remote(system: &StatFs) -> bool {
    const SHARED: [u32; 16] = [
        0x5346_414f, // AFS
        0x6b41_4653, // kAFS
        0x1983_0326, // BeeGFS
        0x00c3_6400, // Ceph
        0xff53_4d42, // CIFS
        0x6573_5546, // FUSE, and with it virtiofs
        0x0116_1970, // GFS2
        0x4750_4653, // GPFS
        0x0bd0_0bd0, // Lustre
        0x0000_6969, // NFS
        0x7461_636f, // OCFS2
        0xaad7_aaea, // PanFS
        0xfe53_4d42, // SMB2
        0xbeef_dead, // StorNext
        0xbacb_acbc, // VMware's shared folders
        0x0102_1997, // 9P
    ];
    SHARED.contains(&(system.f_type as u32))
}

/// What can be listed of `dir`.
pub fn entries(dir: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    dir.read_dir().into_iter().flatten().map_while(Result::ok)
}

/// Whether `dir` is surely not on a volume that is away, which leaves it missing or empty.
pub fn is_mounted(dir: &Path) -> bool {
    entries(dir).next().is_some()
}

/// Whether `error` says that there is nothing at a path.
pub fn is_absent(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory)
}

/// `path` as it may stand in a message.
pub fn shown(path: &Path) -> String {
    printable(path.as_os_str().as_encoded_bytes())
}

/// serde refuses a `Path` that is not UTF-8.
pub mod path_bytes {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;
    use std::sync::Arc;

    use serde::Deserialize;

    pub fn serialize<S: serde::Serializer>(path: &Arc<Path>, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(path.as_os_str().as_bytes())
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Arc<Path>, D::Error> {
        let bytes = Vec::<u8>::deserialize(from)?;
        Ok(Path::new(OsStr::from_bytes(&bytes)).into())
    }
}
