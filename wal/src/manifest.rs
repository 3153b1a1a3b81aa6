//! The list of a store's logs, which tells a log that is absent from one that is new.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::disk::{Disk, Open};
use crate::format::preamble;
use crate::{Context, Error, LogId};

const NAME: &str = "manifest";
const MAX_BYTES: u64 = 16 << 20;

/// One log of the store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub id: LogId,
    pub name: String,
    pub dir: PathBuf,
    /// It is no longer configured, has no round in doubt, and has passed on its sources' positions.
    pub retired: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    id: LogId,
    name: String,
    /// Relative if it is inside the store, so that the store can move.
    dir: Vec<u8>,
    retired: bool,
}

/// The listed logs. A missing or damaged manifest lists none, and is rebuilt from what is found.
pub fn load(disk: &dyn Disk, root: &Path) -> Result<Vec<Listed>, Error> {
    let path = root.join(NAME);
    let read = disk
        .open(&path, Open::Read)
        .and_then(|file| file.read(0, file.stat()?.bytes.min(MAX_BYTES) as usize));
    let bytes = match read.doing("read", &path) {
        Err(error) if error.is_not_found() => return Ok(Vec::new()),
        read => read?,
    };
    let stored: Option<Vec<Stored>> = preamble::unwrap(preamble::MANIFEST, &bytes, &path)?;
    if stored.is_none() {
        tracing::warn!(
            "{path:?} is damaged; the list of logs is rebuilt from the logs that are found"
        );
    }
    let listed = stored.into_iter().flatten().map(|log| Listed {
        id: log.id,
        name: log.name,
        dir: root.join(OsString::from_vec(log.dir)),
        retired: log.retired,
    });
    Ok(listed.collect())
}

/// Replaces the manifest. It is durable once `root` is synced; a crash leaves the old or the new.
pub fn replace(disk: &dyn Disk, root: &Path, logs: &[Listed]) -> Result<(), Error> {
    let stored = logs.iter().map(|log| Stored {
        id: log.id,
        name: log.name.clone(),
        dir: OsString::from(log.dir.strip_prefix(root).unwrap_or(&log.dir)).into_vec(),
        retired: log.retired,
    });
    let bytes = preamble::wrap(preamble::MANIFEST, &stored.collect::<Vec<_>>());
    crate::disk::replace(disk, &root.join(NAME), bytes)
}
