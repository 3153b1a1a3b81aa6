//! The whole of a simulated machine's storage at one instant. Cloning one is cheap.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;

use super::inode::Inode;

/// The size of every volume. Each directory under `/` is one.
pub const VOLUME_BYTES: u64 = 1 << 30;

const ROOT: u64 = 0;

/// Files and directories, with all that is not yet synced.
#[derive(Clone)]
pub struct Image {
    pub(super) files: BTreeMap<u64, Arc<Inode>>,
    dirs: BTreeMap<u64, Arc<Dir>>,
    next_node: u64,
    /// The free space of the volumes that have been used.
    free: BTreeMap<String, u64>,
    /// A volume on which another program takes all space as soon as it is free.
    hogged: Option<String>,
    pub(super) now_ms: u64,
}

#[derive(Clone, Default)]
struct Dir {
    entries: BTreeMap<String, u64>,
    stored: BTreeMap<String, u64>,
    /// The changes since the last sync: a node and its new name, if it has one.
    unsynced: Vec<(u64, Option<String>)>,
}

impl Default for Image {
    fn default() -> Self {
        Image {
            files: BTreeMap::new(),
            dirs: BTreeMap::from([(ROOT, Arc::default())]),
            next_node: ROOT + 1,
            free: BTreeMap::new(),
            hogged: None,
            now_ms: 0,
        }
    }
}

impl Image {
    /// Drops, tears and reorders whatever was not synced, the changes to directories included.
    pub fn lose_power(&mut self, rng: &mut Rng) {
        for file in self.files.values_mut().filter(|file| !file.is_settled()) {
            Arc::make_mut(file).lose_power(rng);
        }
        for dir in self
            .dirs
            .values_mut()
            .filter(|dir| !dir.unsynced.is_empty())
        {
            let dir = Arc::make_mut(dir);
            for (node, name) in dir.unsynced.drain(..).filter(|_| rng.bool()) {
                rename(&mut dir.stored, node, name);
            }
            dir.entries = dir.stored.clone();
        }
    }

    /// Syncs everything, as the system does when it is left alone.
    pub fn sync_all(&mut self) {
        self.files
            .values_mut()
            .for_each(|file| Arc::make_mut(file).sync());
        for node in Vec::from_iter(self.dirs.keys().copied()) {
            self.sync_node(node);
        }
    }

    /// Fills the volume of `path` and keeps it full, or with `None`, gives the space back.
    pub fn hog(&mut self, path: Option<&Path>) {
        self.hogged = path.map(volume);
    }

    /// Changes one bit of a file.
    pub fn flip(&mut self, path: &Path, offset: u64, bit: u8) -> io::Result<()> {
        let node = self.find(path)?;
        self.file_mut(node)?.flip(offset, bit);
        Ok(())
    }

    /// The content of a file.
    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(self.file(self.find(path)?)?.read(0, usize::MAX, false))
    }

    /// Moves a file or a directory, durably and with what it holds now, as a careful job would.
    pub fn carry_off(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let node = self.find(from)?;
        if let Some(file) = self.files.get_mut(&node) {
            let bytes = file.read(0, usize::MAX, false);
            Arc::make_mut(file).write(0, &bytes);
            Arc::make_mut(file).sync();
        }
        for dir in to
            .ancestors()
            .skip(1)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
            .skip(1)
        {
            if self.create(dir, true).is_ok() {
                self.sync_dir(dir.parent().unwrap_or(dir))?;
            }
        }
        for (path, keeps_name) in [(from, false), (to, true)] {
            let (parent, name) = self.split(path)?;
            let dir = self.dir_mut(parent);
            dir.unsynced.retain(|(changed, _)| *changed != node);
            rename(&mut dir.entries, node, keeps_name.then(|| name.clone()));
            rename(&mut dir.stored, node, keeps_name.then_some(name));
        }
        Ok(())
    }

    /// The paths in a directory, in order; none if there is no such directory.
    pub fn children(&self, dir: &Path) -> Vec<PathBuf> {
        self.list(dir)
            .into_iter()
            .flatten()
            .map(|name| dir.join(name))
            .collect()
    }

    pub(super) fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let dir = self
            .dirs
            .get(&self.find(dir)?)
            .ok_or(ErrorKind::NotADirectory)?;
        Ok(dir.entries.keys().cloned().collect())
    }

    pub(super) fn find(&self, path: &Path) -> io::Result<u64> {
        path.components()
            .try_fold(ROOT, |node, component| match component {
                Component::Normal(name) => {
                    let dir = self.dirs.get(&node).ok_or(ErrorKind::NotADirectory)?;
                    Ok(*dir
                        .entries
                        .get(&*name.to_string_lossy())
                        .ok_or(ErrorKind::NotFound)?)
                }
                _ => Ok(node),
            })
    }

    pub(super) fn file(&self, node: u64) -> io::Result<&Inode> {
        Ok(self.files.get(&node).ok_or(ErrorKind::IsADirectory)?)
    }

    pub(super) fn file_mut(&mut self, node: u64) -> io::Result<&mut Inode> {
        Ok(Arc::make_mut(
            self.files.get_mut(&node).ok_or(ErrorKind::IsADirectory)?,
        ))
    }

    pub(super) fn create(&mut self, path: &Path, is_dir: bool) -> io::Result<u64> {
        let (parent, name) = self.split(path)?;
        if self.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let node = self.next_node;
        self.next_node += 1;
        if is_dir {
            self.dirs.insert(node, Arc::default());
        } else {
            self.files.insert(node, Arc::default());
        }
        self.link(parent, node, Some(name));
        Ok(node)
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent());
        let (node, (parent, name)) = (self.find(from)?, self.split(to)?);
        self.link(parent, node, Some(name));
        Ok(())
    }

    pub(super) fn remove(&mut self, path: &Path) -> io::Result<()> {
        let (node, (parent, _)) = (self.find(path)?, self.split(path)?);
        let freed = self.file(node)?.allocated;
        *self.free.entry(volume(path)).or_insert(VOLUME_BYTES) += freed;
        self.link(parent, node, None);
        Ok(())
    }

    pub(super) fn sync_dir(&mut self, dir: &Path) -> io::Result<()> {
        self.sync_node(self.find(dir)?);
        Ok(())
    }

    pub(super) fn free_bytes(&self, path: &Path) -> u64 {
        let volume = volume(path);
        let free = self.free.get(&volume).copied().unwrap_or(VOLUME_BYTES);
        if self.hogged == Some(volume) { 0 } else { free }
    }

    /// Takes the space for the first `len` bytes of a file.
    pub(super) fn allocate(&mut self, node: u64, path: &Path, len: u64) -> io::Result<()> {
        let needed = len
            .next_multiple_of(4096)
            .saturating_sub(self.file(node)?.allocated);
        if needed > self.free_bytes(path) {
            return Err(ErrorKind::StorageFull.into());
        }
        *self.free.entry(volume(path)).or_insert(VOLUME_BYTES) -= needed;
        self.file_mut(node)?.allocated += needed;
        Ok(())
    }

    fn split(&self, path: &Path) -> io::Result<(u64, String)> {
        let (parent, name) = path
            .parent()
            .zip(path.file_name())
            .ok_or(ErrorKind::AlreadyExists)?;
        let parent = Some(self.find(parent)?).filter(|node| self.dirs.contains_key(node));
        Ok((
            parent.ok_or(ErrorKind::NotADirectory)?,
            name.to_string_lossy().into_owned(),
        ))
    }

    fn dir_mut(&mut self, node: u64) -> &mut Dir {
        Arc::make_mut(self.dirs.entry(node).or_default())
    }

    fn link(&mut self, parent: u64, node: u64, name: Option<String>) {
        let dir = self.dir_mut(parent);
        rename(&mut dir.entries, node, name.clone());
        dir.unsynced.push((node, name));
    }

    fn sync_node(&mut self, node: u64) {
        let dir = self.dir_mut(node);
        dir.stored = dir.entries.clone();
        dir.unsynced.clear();
    }
}

fn rename(entries: &mut BTreeMap<String, u64>, node: u64, name: Option<String>) {
    entries.retain(|_, linked| *linked != node);
    entries.extend(name.map(|name| (name, node)));
}

fn volume(path: &Path) -> String {
    path.iter()
        .nth(1)
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
