//! The local disk.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use wal::disk::{Access, Disk, File, Open, create_dirs};

use super::renaming::{self, Renaming};
use super::{Fate, FileSystem, Left, Sealed, Upload, Writer, if_there, tampered};
use crate::machine;
use crate::sink::hdfs::names::directory_of;
use crate::sink::page_cache;

/// The descriptors that all sinks keep. They may take a quarter of the process's.
static KEPT: AtomicUsize = AtomicUsize::new(0);

const LONG_WRITE_BYTES: u64 = 256 << 10;
const PAGE_BYTES: u64 = 4096;

pub struct Local(pub Arc<dyn Disk>);

struct LocalFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    inode: u64,
    length: u64,
    kept: Option<Kept>,
}

struct Kept(Arc<dyn File>);

impl FileSystem for Local {
    fn length(&self, path: &str) -> io::Result<Option<u64>> {
        Ok(if_there(self.0.stat(Path::new(path)))?.map(|stat| stat.bytes))
    }

    fn read(&self, path: &str, max_bytes: usize) -> io::Result<Bytes> {
        self.0.open(Path::new(path), Open::Read)?.read(0, max_bytes)
    }

    fn make_directory(&self, path: &str) -> io::Result<()> {
        let make = || match self.0.create_dir(Path::new(path), Access::Shared) {
            // This fails if what is there is a file.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.length(&format!("{path}/absent")).map(drop)
            }
            made => made,
        };
        match make() {
            Err(error) if error.kind() == ErrorKind::NotFound && path != "/" => self
                .make_directory(directory_of(path))
                .and_then(|()| make()),
            made => made,
        }
    }

    fn anchor_directory(&self, path: &str) -> io::Result<()> {
        create_dirs(&*self.0, Path::new(path), Access::Shared).map_err(|error| match error {
            wal::Error::Io { source, .. } => source,
            other => io::Error::other(other),
        })
    }

    fn identity(&self, directory: &str) -> io::Result<u64> {
        Ok(self.0.stat(Path::new(directory))?.inode)
    }

    fn persist_directory(&self, path: &str) -> io::Result<()> {
        // A job may carry off a whole directory.
        if_there(self.0.sync_dir(Path::new(path))).map(drop)
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn Writer>> {
        let file = self.0.open(Path::new(path), Open::Create(Access::Shared))?;
        Ok(Box::new(LocalFile {
            disk: self.0.clone(),
            path: path.into(),
            inode: file.stat()?.inode,
            length: 0,
            kept: Kept::if_spare(file),
        }))
    }

    fn publish(&self, file: &Sealed, retry_ms: Option<u64>) -> io::Result<Fate> {
        renaming::publish(self, file, retry_ms.is_some())
    }

    fn recheck(&self, file: &Sealed) -> io::Result<Option<Fate>> {
        renaming::recheck(self, file)
    }

    fn discard(&self, path: &str, left: &Left) -> io::Result<()> {
        renaming::discard(self, path, left)
    }
}

impl Renaming for Local {
    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename_new(Path::new(from), Path::new(to))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.0.remove(Path::new(path))
    }
}

impl Writer for LocalFile {
    fn append(&mut self, parts: Vec<Bytes>) -> io::Result<()> {
        let start = self.length;
        // One that we hold and have only just created is checked soon enough by the next call.
        if start > 0 || self.kept.is_none() {
            self.check()?;
        }
        self.length += parts.iter().map(|part| part.len() as u64).sum::<u64>();
        if let Some(Kept(file)) = &self.kept {
            file.write(start, &parts)?;
            if self.length - start >= LONG_WRITE_BYTES {
                file.hasten(start, self.length - start);
            }
            page_cache::trim(&**file, start..self.length);
            return Ok(());
        }
        // Once a file is closed, the kernel may forget that writing it back has failed.
        let file = self.disk.open(&self.path, Open::Write)?;
        file.write(start, &parts)?;
        file.sync()
    }

    /// Once the blocks of all are on their way, one commit of the file system's journal serves the
    /// syncs of all.
    fn wind_down(&self) -> bool {
        if let Some(Kept(file)) = &self.kept {
            file.hasten(0, self.length.next_multiple_of(PAGE_BYTES));
        }
        true
    }

    fn close(self: Box<Self>) -> io::Result<Option<Upload>> {
        if let Some(Kept(file)) = &self.kept {
            file.sync()?;
        }
        self.check().map(|()| None)
    }
}

impl LocalFile {
    /// Events that went on into a file which is no longer there would be lost.
    fn check(&self) -> io::Result<()> {
        match if_there(self.disk.stat(&self.path))? {
            Some(stat) if (stat.inode, stat.bytes) == (self.inode, self.length) => Ok(()),
            _ => Err(tampered()),
        }
    }
}

impl Kept {
    fn if_spare(file: Arc<dyn File>) -> Option<Kept> {
        let (kept, others) = (Kept(file), KEPT.fetch_add(1, Relaxed));
        (others < machine::descriptors() / 4).then_some(kept)
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        KEPT.fetch_sub(1, Relaxed);
    }
}
