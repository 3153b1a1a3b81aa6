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

/// After a crash, a claimed file that is not there has been renamed: nothing else of ours takes
/// it away. Where it went does not matter, so a job may have carried it off.
pub fn publish(fs: &impl Renaming, file: &Sealed, is_retry: bool) -> io::Result<Fate> {
    if file.name.is_in_place() || (is_retry && !is_there(fs, file)?) {
        return Ok(Fate::Finished);
    }
    for tries in 0..RENAME_TRIES {
        match fs.rename(&file.name.temporary, &file.name.finished(tries * tries)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return match fs.length(&file.name.temporary)? {
                    // It is the other directory that is missing.
                    Some(_) => fs
                        .make_directory(file.name.directories()[1])
                        .and(Err(error)),
                    // A call that we gave up on may have got through after all.
                    None if is_retry => Ok(Fate::Finished),
                    None => Ok(Fate::Void),
                };
            }
            renamed => return renamed.map(|()| Fate::Finished),
        }
    }
    Err(io::Error::other(
        "every finished name that was tried is taken",
    ))
}

/// Once it is renamed, another writer may use its temporary name.
fn is_there(fs: &impl Renaming, file: &Sealed) -> io::Result<bool> {
    let path = &file.name.temporary;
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
