//! Which files are waiting in the directory, and in which order.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Order, Spooldir};
use crate::source::input::{Inode, Stamp, is_absent};
use crate::source::watch::Watcher;

/// A file that the settings select.
pub struct Listed {
    /// Relative to the spool directory.
    pub name: PathBuf,
    pub device: u64,
    pub inode: Inode,
    pub stamp: Stamp,
}

#[derive(Default)]
pub struct Listing {
    /// In the order in which to read them.
    pub files: Vec<Listed>,
    pub failures: Vec<(PathBuf, io::Error)>,
}

impl Spooldir {
    pub(super) fn list(&self, watcher: &mut Watcher) -> Listing {
        let mut listing = Listing::default();
        let mut dirs = vec![PathBuf::new()];
        while let Some(dir) = dirs.pop() {
            let path: PathBuf = self.dir.join(&dir).components().collect();
            watcher.watch(&path);
            match self.list_one(&dir, &mut dirs, &mut listing.files) {
                Err(error) if path == self.dir || !is_absent(&error) => {
                    listing.failures.push((path, error));
                }
                _ => {}
            }
        }
        watcher.drop_unwanted();
        listing.files.sort_by(|a, b| {
            let age = a.stamp.modified.cmp(&b.stamp.modified);
            let age = if self.order == Order::Youngest {
                age.reverse()
            } else {
                age
            };
            age.then_with(|| a.name.as_os_str().cmp(b.name.as_os_str()))
        });
        if self.order == Order::Random {
            fastrand::shuffle(&mut listing.files);
        }
        listing
    }

    /// Whether a file or directory of this name is never looked into.
    pub(super) fn ignores(&self, name: &[u8]) -> bool {
        let ignored = || self.ignore.as_ref().is_some_and(|it| it.matches(name));
        name.starts_with(b".") || name.ends_with(self.suffix.as_bytes()) || ignored()
    }

    fn list_one(
        &self,
        dir: &Path,
        dirs: &mut Vec<PathBuf>,
        files: &mut Vec<Listed>,
    ) -> io::Result<()> {
        for entry in self.dir.join(dir).read_dir()? {
            let entry = entry?;
            let name = entry.file_name();
            if self.ignores(name.as_bytes()) {
                continue;
            }
            // A link to a directory is not followed, as it could lead in a circle.
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if self.recursive && entry.path() != self.tracker_dir {
                    dirs.push(dir.join(name));
                }
                continue;
            }
            if self
                .include
                .as_ref()
                .is_none_or(|it| it.matches(name.as_bytes()))
                && let Ok(metadata) = entry.path().metadata()
                && metadata.is_file()
            {
                files.push(Listed {
                    name: dir.join(name),
                    device: metadata.dev(),
                    inode: Inode::of(&metadata),
                    stamp: Stamp::of(&metadata),
                });
            }
        }
        Ok(())
    }
}
