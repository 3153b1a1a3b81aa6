//! A disk in memory that is as bad as a real one is allowed to be, and a clock that is set by hand.
//!
//! It can keep an [`Image`] from before every step that changes anything. Each is what a kill at
//! that step leaves, and after [`Image::lose_power`], what a power cut may leave. The same seed
//! gives the same run.

mod image;
mod inode;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::{Access, Disk, File, Lock, Open, Space, Stat};

pub use image::Image;

/// The wall clock when the simulated time is 0.
const START_MS: u64 = 1_800_000_000_000;

/// A handle on a simulated machine.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Machine>>);

/// What a test may look at and change while code runs on a [`SimDisk`].
pub struct Machine {
    /// The storage now.
    pub image: Image,
    /// If set, gets the image from before each step.
    pub history: Option<Vec<Image>>,
    /// One operation in this many fails; 0 means none.
    pub fail_one_in: u32,
    /// A directory in which every sync and every rename fails.
    pub broken: Option<PathBuf>,
    rng: Rng,
}

struct SimFile {
    disk: SimDisk,
    node: u64,
    path: PathBuf,
    past_cache: bool,
}

impl SimDisk {
    /// A machine that starts with `image`.
    pub fn new(image: Image, seed: u64) -> SimDisk {
        SimDisk(Arc::new(Mutex::new(Machine {
            image,
            history: None,
            fail_one_in: 0,
            broken: None,
            rng: Rng::with_seed(seed),
        })))
    }

    /// The machine. Nothing can use the disk while this is held.
    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock()
    }

    /// Lets time pass.
    pub fn advance(&self, ms: u64) {
        self.machine().image.now_ms += ms;
    }

    /// One step that changes the storage, unless it fails.
    fn step<T>(&self, change: impl FnOnce(&mut Image) -> io::Result<T>) -> io::Result<T> {
        let mut machine = self.machine();
        machine.begin_step()?;
        change(&mut machine.image)
    }
}

impl Machine {
    fn begin_step(&mut self) -> io::Result<()> {
        if let Some(history) = &mut self.history {
            history.push(self.image.clone());
        }
        self.maybe_fail()
    }

    fn check_sound(&self, path: &Path) -> io::Result<()> {
        match self
            .broken
            .as_ref()
            .is_some_and(|dir| path.starts_with(dir))
        {
            true => Err(io::Error::other("simulated broken disk")),
            false => Ok(()),
        }
    }

    fn maybe_fail(&mut self) -> io::Result<()> {
        if self.fail_one_in > 0 && self.rng.u32(..self.fail_one_in) == 0 {
            return Err(io::Error::other("simulated I/O error"));
        }
        Ok(())
    }
}

impl Disk for SimDisk {
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>> {
        let node = match how {
            Open::Create(_) => self.step(|image| image.create(path, false))?,
            _ => self.stat(path)?.inode,
        };
        Ok(Arc::new(SimFile {
            disk: self.clone(),
            node,
            path: path.to_owned(),
            past_cache: how == Open::Uncached,
        }))
    }

    fn create_dir(&self, path: &Path, _: Access) -> io::Result<()> {
        self.step(|image| image.create(path, true).map(drop))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.machine().image.list(dir)
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let machine = self.machine();
        let inode = machine.image.find(path)?;
        let bytes = machine.image.file(inode).map_or(0, |file| file.len());
        Ok(Stat { bytes, inode })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.machine().check_sound(from)?;
        self.step(|image| image.rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.step(|image| image.remove(path))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.machine().check_sound(dir)?;
        self.step(|image| image.sync_dir(dir))
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        Ok(Space {
            free_bytes: self.machine().image.free_bytes(path),
            total_bytes: image::VOLUME_BYTES,
        })
    }

    fn lock(&self, _: &Path) -> io::Result<Option<Lock>> {
        Ok(Some(Box::new(())))
    }

    fn is_locked(&self, _: &Path) -> bool {
        false
    }

    fn wall_ms(&self) -> u64 {
        START_MS + self.ticks_ms()
    }

    fn ticks_ms(&self) -> u64 {
        self.machine().image.now_ms
    }

    fn random(&self) -> u64 {
        self.machine().rng.u64(..)
    }
}

impl SimFile {
    fn write_part(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.disk.step(|image| {
            image.allocate(self.node, &self.path, offset + bytes.len() as u64)?;
            image.file_mut(self.node)?.write(offset, bytes);
            Ok(())
        })
    }
}

impl File for SimFile {
    fn read(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        let mut machine = self.disk.machine();
        machine.maybe_fail()?;
        Ok(machine
            .image
            .file(self.node)?
            .read(offset, len, self.past_cache)
            .into())
    }

    fn write(&self, offset: u64, parts: &[Bytes]) -> io::Result<()> {
        // A kill or an error can stop a write part of the way.
        let bytes = parts.concat();
        let cut = self.disk.machine().rng.usize(..=bytes.len() * 4);
        match bytes.split_at_checked(cut) {
            Some((first, rest)) => self
                .write_part(offset, first)
                .and_then(|()| self.write_part(offset + cut as u64, rest)),
            None => self.write_part(offset, &bytes),
        }
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.disk.step(|image| {
            image.allocate(self.node, &self.path, len)?;
            let file = image.file_mut(self.node)?;
            file.grow(len);
            file.fragile = true;
            Ok(())
        })
    }

    fn reserve(&self, offset: u64, len: u64) -> io::Result<()> {
        self.disk
            .machine()
            .image
            .allocate(self.node, &self.path, offset + len)
    }

    fn sync(&self) -> io::Result<()> {
        let machine = &mut *self.disk.machine();
        let outcome = machine.begin_step().and(machine.check_sound(&self.path));
        let file = machine.image.file_mut(self.node)?;
        match outcome {
            Ok(()) => file.sync(),
            Err(_) => file.sync_badly(&mut machine.rng),
        }
        outcome
    }

    fn stat(&self) -> io::Result<Stat> {
        let bytes = self.disk.machine().image.file(self.node)?.len();
        Ok(Stat {
            bytes,
            inode: self.node,
        })
    }
}
