//! What `stat` says of a path, with links followed.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::source::input::{Inode, Stamp, is_absent};

/// A regular file at a path.
pub struct FileStat {
    /// Where links lead.
    pub path: Arc<Path>,
    pub device: u64,
    pub inode: Inode,
    pub stamp: Stamp,
}

impl FileStat {
    pub fn of(path: &Path) -> io::Result<Option<FileStat>> {
        Ok(look(path)?.1)
    }
}

/// Where `path` leads if it is a link, and the regular file that is there.
pub fn look(path: &Path) -> io::Result<(Option<PathBuf>, Option<FileStat>)> {
    let mut target = None;
    for _ in 0..40 {
        let path = target.as_deref().unwrap_or(path);
        let metadata = match path.symlink_metadata() {
            Err(error) if is_absent(&error) => return Ok((target, None)),
            result => result?,
        };
        if !metadata.is_symlink() {
            let stat = metadata.is_file().then(|| FileStat {
                path: path.into(),
                device: metadata.dev(),
                inode: Inode::of(&metadata),
                stamp: Stamp::of(&metadata),
            });
            return Ok((target, stat));
        }
        let Ok(next) = path.read_link().map(|next| path.with_file_name(next)) else {
            continue;
        };
        let dir = next.parent().and_then(|dir| dir.canonicalize().ok());
        let tidy = dir.zip(next.file_name()).map(|(dir, name)| dir.join(name));
        target = Some(tidy.unwrap_or(next));
    }
    Ok((None, None))
}
