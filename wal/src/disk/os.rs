//! The real disk.

use std::fs::{self, OpenOptions, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSlice};
use std::num::NonZeroU64;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, UNIX_EPOCH};

use bytes::Bytes;
use memmap2::{MmapMut, MmapOptions};
use rustix::fs::{Advice, CWD, FallocateFlags, OFlags, RenameFlags};
use rustix::io::Errno;

use super::{Access, Disk, File, Lock, Open, Space, Stat};
use crate::format::BLOCK_BYTES;
use crate::pool::Buffer;

/// Below this, mapping costs more than copying.
const MIN_MAPPED_BYTES: usize = 256 << 10;

/// A long write goes in steps of at least this size, so that the device works while we copy.
const WRITE_STEP_BYTES: usize = 3 << 19;

/// How long a lock is waited for: a killed agent takes a moment to die, and `inspect` probes.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// The operating system's files and clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct OsDisk;

struct OsFile {
    file: fs::File,
    direct: bool,
}

impl Disk for OsDisk {
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true);
        match how {
            Open::Read => &mut options,
            Open::Uncached => return open_uncached(path),
            Open::Write => options.write(true),
            Open::Create(access) => options
                .write(true)
                .create_new(true)
                .mode(mode(access) & 0o666),
        };
        let file = options.open(path)?;
        Ok(Arc::new(OsFile {
            file,
            direct: false,
        }))
    }

    fn create_dir(&self, path: &Path, access: Access) -> io::Result<()> {
        fs::DirBuilder::new().mode(mode(access)).create(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().into_string().ok()));
        names.filter_map(Result::transpose).collect()
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        fs::metadata(path).map(stat)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn rename_new(&self, from: &Path, to: &Path) -> io::Result<()> {
        match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
            // NFS, for one.
            Err(Errno::INVAL | Errno::NOSYS) => super::look_and_rename(self, from, to),
            renamed => Ok(renamed?),
        }
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        match rustix::fs::fsync(fs::File::open(dir)?) {
            // A file system that has no such operation, like the read-only parent of a mount.
            Err(Errno::INVAL) => Ok(()),
            synced => Ok(synced?),
        }
    }

    fn sync_all(&self, files: &[&dyn File]) -> Vec<io::Result<()>> {
        // Side by side, so that a fan-out waits for one slow sync and not for their sum.
        std::thread::scope(|scope| {
            let spawn =
                |&file| std::thread::Builder::new().spawn_scoped(scope, move || File::sync(file));
            let others: Vec<_> = files.iter().skip(1).map(spawn).collect();
            let first = files.first().map(|file| file.sync());
            let others = others
                .into_iter()
                .map(|t| t?.join().expect("a sync does not panic"));
            first.into_iter().chain(others).collect()
        })
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let volume = rustix::fs::statvfs(path)?;
        let total_bytes = volume.f_blocks.saturating_mul(volume.f_frsize);
        Ok(Space {
            // A volume that does not tell its size is not a full one.
            free_bytes: match total_bytes {
                0 => u64::MAX,
                _ => volume.f_bavail.saturating_mul(volume.f_frsize),
            },
            total_bytes,
        })
    }

    fn has_room(&self, dir: &Path, bytes: u64) -> bool {
        use rustix::fs::{Mode, OFlags};
        // Root has blocks beyond the figure, and some mounts tell of none. So a file with no name,
        // which even a kill gives back, asks for them.
        let probe = || {
            let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
            let file = rustix::fs::open(dir, flags, Mode::empty())?;
            rustix::fs::fallocate(file, FallocateFlags::empty(), 0, bytes)
        };
        self.space(dir).is_ok_and(|it| it.free_bytes >= bytes)
            || !matches!(probe(), Err(Errno::NOSPC | Errno::DQUOT))
    }

    fn lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        let mut options = OpenOptions::new();
        let file = options.append(true).create(true).mode(0o600).open(path)?;
        let started = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Box::new(file))),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if started.elapsed() > LOCK_PATIENCE => {
                    return Ok(None);
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
            }
        }
    }

    fn is_locked(&self, path: &Path) -> bool {
        let held = |file: fs::File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        fs::File::open(path).is_ok_and(held)
    }

    fn wall_ms(&self) -> u64 {
        UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
    }

    fn ticks_ms(&self) -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_millis() as u64
    }

    fn random(&self) -> u64 {
        RandomState::new().hash_one(())
    }
}

fn mode(access: Access) -> u32 {
    match access {
        Access::Private => 0o700,
        Access::Shared => 0o777,
    }
}

fn stat(metadata: fs::Metadata) -> Stat {
    Stat {
        bytes: metadata.len(),
        inode: metadata.ino(),
    }
}

/// It takes both ways past the cache, as neither is sure alone. A mapped page cannot be dropped, and
/// ext4 quietly serves direct reads from the cache if a file's data is journalled or encrypted.
fn open_uncached(path: &Path) -> io::Result<Arc<dyn File>> {
    let file = fs::File::open(path)?;
    // The pages that a failed sync leaves behind are clean, so this drops them.
    rustix::fs::fadvise(&file, 0, None, Advice::DontNeed)?;
    let direct = rustix::fs::fcntl_setfl(&file, OFlags::DIRECT).is_ok();
    let mut opened = OsFile { file, direct };
    // Where sectors are larger than our blocks, every read would fail and pass for damage.
    let is_misaligned = |error: io::Error| error.kind() == io::ErrorKind::InvalidInput;
    if direct && opened.read_direct(0, 1).is_err_and(is_misaligned) {
        rustix::fs::fcntl_setfl(&opened.file, OFlags::empty())?;
        opened.direct = false;
    }
    Ok(Arc::new(opened))
}

/// Fills `buffer` from `offset` as far as `file` goes, and tells how far that was.
pub fn read_at(file: &fs::File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    read_blocks(file, offset, buffer, 1)
}

/// Part of a block is the end of the file, where direct I/O may refuse a further read.
fn read_blocks(
    file: &fs::File,
    offset: u64,
    buffer: &mut [u8],
    block_bytes: usize,
) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() && filled.is_multiple_of(block_bytes) {
        match file.read_at(&mut buffer[filled..], offset + filled as u64) {
            Ok(0) => break,
            Ok(read) => filled += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

impl OsFile {
    /// Direct I/O wants the offset, the length and the memory aligned.
    fn read_direct(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        let skip = (offset % BLOCK_BYTES) as usize;
        let mut pages = MmapMut::map_anon((skip + len).next_multiple_of(BLOCK_BYTES as usize))?;
        let start = offset - skip as u64;
        let filled = read_blocks(&self.file, start, &mut pages, BLOCK_BYTES as usize)?;
        Ok(Bytes::from_owner(pages).slice(skip..filled.clamp(skip, skip + len)))
    }

    fn map(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        // SAFETY: we never shorten a segment, nor write to a part of it that holds a commit while
        // the segment is in use. A tool that runs beside the agent may see a freed segment change,
        // and then sees a checksum fail.
        let map = unsafe { MmapOptions::new().offset(offset).len(len).map(&self.file) }?;
        // Reads the pages now, when a failure is an error and not a SIGBUS. Before Linux 5.14 it
        // always fails, and the caller copies.
        map.advise(memmap2::Advice::PopulateRead)?;
        Ok(Bytes::from_owner(map))
    }

    fn write_slices(&self, mut offset: u64, mut rest: &mut [IoSlice]) -> io::Result<()> {
        while !rest.is_empty() {
            let written =
                rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.file, rest, offset))?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            offset += written as u64;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }

    /// Has the device begin on the whole pages of this range while we copy the next. It promises
    /// nothing, and as it does not wait, it leaves any error for the sync to report.
    fn start_writing_out(&self, offset: u64, len: u64) {
        let page = |at: u64| (at - at % BLOCK_BYTES) as i64;
        let (start, len) = (page(offset), page(offset + len) - page(offset));
        if len == 0 {
            // The call would take that for "up to the end of the file".
            return;
        }
        // SAFETY: the descriptor is open, and the call takes no pointer.
        unsafe {
            libc::sync_file_range(
                self.file.as_raw_fd(),
                start,
                len,
                libc::SYNC_FILE_RANGE_WRITE,
            )
        };
    }

    fn fallocate(&self, flags: FallocateFlags, offset: u64, len: u64) -> io::Result<bool> {
        match rustix::io::retry_on_intr(|| rustix::fs::fallocate(&self.file, flags, offset, len)) {
            Err(Errno::OPNOTSUPP) => Ok(false),
            allocated => Ok(allocated.map(|()| true)?),
        }
    }
}

impl File for OsFile {
    fn read(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        if self.direct && len > 0 {
            return self.read_direct(offset, len);
        }
        let mut buffer = Buffer::new(len);
        let filled = read_at(&self.file, offset, &mut buffer)?;
        Ok(buffer.freeze(filled))
    }

    fn peek(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        let mapped = (!self.direct && len >= MIN_MAPPED_BYTES).then(|| self.map(offset, len).ok());
        mapped.flatten().map_or_else(|| self.read(offset, len), Ok)
    }

    fn prefetch(&self, offset: u64, len: u64) {
        let _ = rustix::fs::fadvise(&self.file, offset, NonZeroU64::new(len), Advice::WillNeed);
    }

    fn evict(&self, offset: u64, len: u64) {
        if let Some(len) = NonZeroU64::new(len) {
            let _ = rustix::fs::fadvise(&self.file, offset, Some(len), Advice::DontNeed);
        }
    }

    fn hasten(&self, offset: u64, len: u64) {
        self.start_writing_out(offset, len);
    }

    fn write(&self, mut offset: u64, parts: &[Bytes]) -> io::Result<()> {
        let (mut slices, mut bytes) = (Vec::new(), 0);
        for part in parts.iter().filter(|part| !part.is_empty()) {
            if bytes >= WRITE_STEP_BYTES && part.len() >= WRITE_STEP_BYTES / 8 {
                self.write_slices(offset, &mut slices)?;
                self.start_writing_out(offset, bytes as u64);
                offset += bytes as u64;
                (slices, bytes) = (Vec::new(), 0);
            }
            slices.push(IoSlice::new(part));
            bytes += part.len();
        }
        self.write_slices(offset, &mut slices)
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        if self.fallocate(FallocateFlags::empty(), 0, len)? {
            return Ok(());
        }
        let zeros = Bytes::from(vec![0; 1 << 20]);
        (0..len).step_by(zeros.len()).try_for_each(|offset| {
            let part = zeros.slice(..zeros.len().min((len - offset) as usize));
            self.write(offset, &[part])
        })?;
        // NFS takes the space, or says that there is none, only when the zeros reach the server.
        self.sync()
    }

    fn reserve(&self, offset: u64, len: u64) -> io::Result<()> {
        if len > 0 {
            self.fallocate(FallocateFlags::KEEP_SIZE, offset, len)?;
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn stat(&self) -> io::Result<Stat> {
        self.file.metadata().map(stat)
    }
}
