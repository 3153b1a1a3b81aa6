//! Files that are allocated and wait to become segments.
//!
//! Writing over a used file is faster than writing to a new one. Some spares are also the reserve,
//! which no event may use: with it, a log on a full disk can still restart, claim and settle.
//! Nothing here is synced, since a crash can only bring back a file that nothing needs.

use std::path::PathBuf;
use std::sync::Arc;

use crate::disk::{Access, Disk, Open};
use crate::{Context, Error};

const SUFFIX: &str = ".spare";

/// Files in the reserve. Each start takes one, and a segment is freed only after two later
/// snapshots, so an agent that crashes at every start holds three and needs a fourth.
pub const RESERVE: usize = 4;

/// A file with nothing of value in it.
pub struct Spare {
    pub path: PathBuf,
    pub bytes: u64,
}

pub struct Spares {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    /// Smallest first. The first [`RESERVE`] that are large enough are the reserve.
    files: Vec<Spare>,
    /// How large a file must be to serve in the reserve.
    pub reserve_bytes: u64,
}

impl Spares {
    pub fn new(disk: Arc<dyn Disk>, dir: PathBuf, reserve_bytes: u64) -> Spares {
        Spares {
            disk,
            dir,
            files: Vec::new(),
            reserve_bytes,
        }
    }

    /// Takes over those of `names` that are spares.
    pub fn adopt(&mut self, names: &[String]) {
        for name in names.iter().filter(|name| name.ends_with(SUFFIX)) {
            self.keep(self.dir.join(name));
        }
    }

    /// Turns a file that is no longer needed into a spare.
    pub fn recycle(&mut self, path: PathBuf) {
        let renamed = self.fresh_path();
        // Under its old name it serves just as well.
        let worked = self.disk.rename(&path, &renamed).is_ok();
        self.keep(if worked { renamed } else { path });
    }

    /// The size of all spares.
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    pub fn reserve_is_whole(&self) -> bool {
        self.files.len() >= self.too_small() + RESERVE
    }

    /// Whether a segment for the books would be a small one, and leave most of the reserve.
    pub fn has_small_reserve(&mut self) -> bool {
        let small = |spares: &Spares| {
            spares
                .files
                .iter()
                .any(|file| file.bytes == spares.reserve_bytes)
        };
        self.fill_reserve().is_ok() && (small(self) || self.add_small().is_ok())
    }

    /// Whether the reserve is all there is, and has no file that is larger than it need be.
    pub fn is_minimal(&self) -> bool {
        self.files.len() <= RESERVE
            && self
                .files
                .iter()
                .all(|file| file.bytes <= self.reserve_bytes)
    }

    pub fn fill_reserve(&mut self) -> Result<(), Error> {
        while !self.reserve_is_whole() {
            self.add_small()?;
        }
        Ok(())
    }

    /// The largest spare beyond the reserve whose size is in `sizes`.
    pub fn take_surplus(&mut self, sizes: std::ops::RangeInclusive<u64>) -> Option<Spare> {
        let index = self
            .files
            .iter()
            .rposition(|file| sizes.contains(&file.bytes))?;
        let reserve_stays = self.files.len() > self.too_small() + RESERVE;
        reserve_stays.then(|| self.files.remove(index))
    }

    /// The smallest spare of at least `bytes`, even if it is of the reserve.
    pub fn take_any(&mut self, bytes: u64) -> Option<Spare> {
        let index = self.files.iter().position(|file| file.bytes >= bytes)?;
        Some(self.files.remove(index))
    }

    /// Allocates a new file.
    pub fn create(&self, bytes: u64) -> Result<Spare, Error> {
        let path = self.fresh_path();
        let file = self
            .disk
            .open(&path, Open::Create(Access::Private))
            .doing("create", &path)?;
        if let Err(error) = file.allocate(bytes).doing("allocate", &path) {
            let _ = self.disk.remove(&path);
            return Err(error);
        }
        Ok(Spare { path, bytes })
    }

    pub fn put_back(&mut self, spare: Spare) {
        let index = self.files.partition_point(|file| file.bytes < spare.bytes);
        self.files.insert(index, spare);
    }

    /// Deletes all spares but the reserve and the `kept` largest.
    pub fn trim(&mut self, kept: usize) {
        let mut unwanted: Vec<_> = self.files.drain(..self.too_small()).collect();
        let surplus = RESERVE.min(self.files.len())..self.files.len().saturating_sub(kept);
        if !surplus.is_empty() {
            unwanted.extend(self.files.drain(surplus));
        }
        for spare in unwanted {
            let _ = self.disk.remove(&spare.path);
        }
    }

    /// Deletes all spares but the reserve, and swaps its large files for small ones if it can.
    pub fn minimize(&mut self) {
        self.trim(0);
        while !self.is_minimal() && self.add_small().is_ok() {
            self.trim(0);
        }
    }

    fn add_small(&mut self) -> Result<(), Error> {
        self.create(self.reserve_bytes)
            .map(|spare| self.put_back(spare))
    }

    fn keep(&mut self, path: PathBuf) {
        if let Ok(stat) = self.disk.stat(&path) {
            self.put_back(Spare {
                path,
                bytes: stat.bytes,
            });
        }
    }

    fn too_small(&self) -> usize {
        self.files
            .partition_point(|file| file.bytes < self.reserve_bytes)
    }

    fn fresh_path(&self) -> PathBuf {
        self.dir
            .join(format!("{:016x}{SUFFIX}", self.disk.random()))
    }
}
