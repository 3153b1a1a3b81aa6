//! The header of a file whose format has one.
//!
//! Without it even an empty file is unreadable, so a note stands from before the file is created
//! until its header is durable. Whoever finds the note writes the header.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use wal::disk::Open;
use wal::{Context, codec};

use crate::sink::{Failure, Stage};

const NOTE: &str = "header";

/// Notes that the file at `path`, which is about to be created, starts with `header`.
pub fn promise(stage: &Stage, path: &Path, header: &[u8]) -> Result<(), Failure> {
    stage.note(
        NOTE,
        Some(codec::encode(&(path.as_os_str().as_bytes(), header))),
    )
}

/// Writes the header that was promised, if there is one and its file was created.
pub fn keep_promise(stage: &Stage) -> Result<(), Failure> {
    let notes = stage.notes();
    let noted = notes.get(NOTE).map(Vec::as_slice).and_then(codec::decode);
    let Some((path, header)): Option<(Vec<u8>, Vec<u8>)> = noted else {
        return Ok(());
    };
    let path = Path::new(OsStr::from_bytes(&path));
    let file = match stage.disk().open(path, Open::Write) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return stage.note(NOTE, None);
        }
        opened => opened.doing("open", path)?,
    };
    // What a crash leaves of a header is its bytes or zeros. A file with any other is not ours.
    let found = file.read(0, header.len() + 1).doing("read", path)?;
    let is_of_header =
        |(at, &byte): (usize, &u8)| header.get(at).is_some_and(|&own| byte == own || byte == 0);
    if found.iter().enumerate().all(is_of_header) {
        file.write(0, &[Bytes::from(header)]).doing("write", path)?;
        file.sync().doing("sync", path)?;
    }
    stage.note(NOTE, None)
}
