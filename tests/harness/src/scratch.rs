//! A test's own directory.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use tempfile::TempDir;

/// A temporary directory that is removed when the test passes, and kept when it fails.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("flume-wal-test-").expect("cannot make a temporary directory"))
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for Scratch {
    type Target = Path;

    fn deref(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.disable_cleanup(true);
            eprintln!("the test's files are kept in {}", self.display());
        }
    }
}

/// The regular files at any depth under `dir`, sorted. A missing directory has none.
pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => files.extend(files_under(&entry.path())),
            Ok(kind) if kind.is_file() => files.push(entry.path()),
            _ => {}
        }
    }
    files.sort();
    files
}

/// The content of each of the [`files_under`] `dir`, by its path in there.
pub fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |file: PathBuf| {
        let bytes = fs::read(&file).expect("cannot read a file");
        (
            file.strip_prefix(dir).expect("it is in there").into(),
            bytes,
        )
    };
    files_under(dir).into_iter().map(read).collect()
}
