//! How a file is finished or removed where that is a rename or a delete.

use std::io::{self, ErrorKind};

use super::{Fate, FileSystem, HEAD_BYTES, Left, Sealed, if_there};

/// The most names that are tried, in ever longer steps, if another writer has taken ours.
const RENAME_TRIES: u64 = 1000;

pub trait Renaming: FileSystem {
    /// Fails if `to` is taken.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    fn remove(&self, path: &str) -> io::Result<()>;
}

pub fn publish(fs: &impl Renaming, file: &Sealed, is_retry: bool) -> io::Result<Fate> {
    let name = &file.name;
    if name.is_in_place() {
        return Ok(Fate::Finished);
    }
    // Once it is renamed, another writer may use its temporary name.
    if is_retry && !is_at(fs, &name.temporary, file)? {
        return trace(fs, file, is_retry);
    }
    for tries in 0..RENAME_TRIES {
        match fs.rename(&name.temporary, &name.finished(tries * tries)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {
                if fs.length(&name.temporary)?.is_none() {
                    return trace(fs, file, is_retry);
                }
                // It is the other directory that is missing.
                fs.anchor_directory(name.directories()[1])?;
                return fs.make_directory(name.directories()[1]).and(Err(error));
            }
            renamed => return renamed.map(|()| Fate::Finished),
        }
    }
    Err(io::Error::other(
        "every finished name that was tried is taken",
    ))
}

pub fn recheck(fs: &impl Renaming, file: &Sealed) -> io::Result<Option<Fate>> {
    if file.name.is_in_place() || is_at(fs, &file.name.temporary, file)? {
        return Ok(None);
    }
    trace(fs, file, false).map(Some)
}

/// What has become of a claimed file that is not under its temporary name.
///
/// If we may have renamed it, a job may since have carried it off. That leaves just what deleting
/// the temporary file would, so it counts as finished unless something else is amiss.
fn trace(fs: &impl Renaming, file: &Sealed, is_retry: bool) -> io::Result<Fate> {
    // Even a first rename can be done and yet fail, as when NFS sends it twice.
    if (is_retry && is_undisturbed(fs, file)?) || is_at(fs, &file.name.finished(0), file)? {
        return Ok(Fate::Finished);
    }
    Ok(if is_retry { Fate::Unknown } else { Fate::Void })
}

/// Whether its temporary name is free, in the very directory that had it.
fn is_undisturbed(fs: &impl Renaming, file: &Sealed) -> io::Result<bool> {
    let directory = file.name.directories()[0];
    Ok(fs.length(&file.name.temporary)?.is_none()
        && fs.length(directory)?.is_some()
        && fs.identity(directory)? == file.directory)
}

fn is_at(fs: &impl Renaming, path: &str, file: &Sealed) -> io::Result<bool> {
    if fs.length(path)? != Some(file.length) {
        return Ok(false);
    }
    let head = if_there(fs.read(path, HEAD_BYTES))?;
    Ok(head.is_some_and(|head| crc32fast::hash(&head) == file.head_crc))
}

pub fn discard(fs: &impl Renaming, path: &str, left: &Left) -> io::Result<()> {
    if matches!(left, Left::Created(_)) || fs.length(path)? == Some(0) {
        if_there(fs.remove(path))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::Arc;

    use wal::disk::OsDisk;

    use super::super::local::Local;
    use super::*;
    use crate::sink::hdfs::location::Volume;
    use crate::sink::hdfs::names::{Layout, Name};

    /// The fate of a claimed file to which `harm` was done.
    fn fate(is_retry: bool, harm: fn(&Name) -> io::Result<()>) -> Fate {
        let (top, local) = (tempfile::tempdir().unwrap(), Local(Arc::new(OsDisk)));
        let layout = Layout {
            volume: Volume::Local,
            root: format!("{}/out/", top.path().display()),
            header_depth: None,
            extension: String::new(),
            in_use_prefix: String::new(),
            in_use_suffix: ".tmp".into(),
        };
        let name = layout.name("file", 1);
        fs::create_dir(&layout.root).unwrap();
        fs::write(&name.temporary, "events").unwrap();
        let file = Sealed {
            directory: local.identity(&layout.root).unwrap(),
            name,
            length: 6,
            head_crc: crc32fast::hash(b"events"),
            created_ms: 0,
            upload: None,
        };
        harm(&file.name).unwrap();
        publish(&local, &file, is_retry).unwrap()
    }

    fn move_directory(name: &Name) -> io::Result<()> {
        let directory = name.directories()[0];
        fs::rename(directory, format!("{directory}.away"))
    }

    #[test]
    fn after_a_crash_a_file_that_was_cut_or_has_lost_its_directory_does_not_pass_for_finished() {
        let cut = |name: &Name| fs::write(&name.temporary, "eve");
        let unmount = |name: &Name| move_directory(name).and(fs::create_dir(name.directories()[0]));
        for harm in [cut, move_directory, unmount] {
            assert_eq!(fate(true, harm), Fate::Unknown);
        }
    }

    #[test]
    fn a_file_that_is_found_under_its_finished_name_is_not_written_anew() {
        let rename = |name: &Name| fs::rename(&name.temporary, name.finished(0));
        assert_eq!(fate(false, rename), Fate::Finished);
    }

    #[test]
    fn a_file_that_is_gone_was_carried_off_only_if_it_may_have_been_renamed() {
        let remove = |name: &Name| fs::remove_file(&name.temporary);
        assert_eq!(
            [fate(true, remove), fate(false, remove)],
            [Fate::Finished, Fate::Void]
        );
    }
}
