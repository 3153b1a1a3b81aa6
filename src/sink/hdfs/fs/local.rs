//! The local disk.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use wal::disk::{Access, Disk, File, Open, create_dirs};

use super::renaming::{self, Renaming};
use super::{Fate, FileSystem, Left, Sealed, Upload, Writer, if_there};
use crate::machine;
use crate::sink::page_cache;

/// The descriptors that all sinks keep. They may take a quarter of the process's.
static KEPT: AtomicUsize = AtomicUsize::new(0);

const LONG_WRITE_BYTES: u64 = 256 << 10;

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
        create_dirs(&*self.0, Path::new(path), Access::Shared).map_err(|error| match error {
            wal::Error::Io { source, .. } => source,
            other => io::Error::other(other),
        })?;
        // That takes a file for a directory that is there already.
        self.length(&format!("{path}/absent")).map(drop)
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
        self.check()?;
        let start = self.length;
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
        make_durable(&*file)
    }

    fn close(self: Box<Self>) -> io::Result<Option<Upload>> {
        if let Some(Kept(file)) = &self.kept {
            make_durable(&**file)?;
        }
        self.check().map(|()| None)
    }
}

fn make_durable(file: &dyn File) -> io::Result<()> {
    file.sync()
}

impl LocalFile {
    /// Events that went on into a file which is no longer there would be lost.
    fn check(&self) -> io::Result<()> {
        match if_there(self.disk.stat(&self.path))? {
            Some(stat) if (stat.inode, stat.bytes) == (self.inode, self.length) => Ok(()),
            _ => Err(io::Error::other(
                "another program has removed or changed it",
            )),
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
