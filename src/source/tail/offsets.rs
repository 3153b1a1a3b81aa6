//! Shows and changes saved positions, whether or not the source is running.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::Options;
use super::engine::Engine;
use super::record::{Id, Role};
use super::table::Entry;

use crate::source::input::{self, Stamp, shown};
use crate::source::watch::Watcher;
use crate::source::{FileOffset, Positions, Saved};

/// An engine that has looked at the files and read none.
pub fn surveyed(options: &Arc<Options>, saved: &Saved) -> Result<Engine, String> {
    let now = Instant::now();
    let mut engine = Engine::new(options.clone(), saved, Watcher::blind(), now)?;
    engine.scan(now);
    Ok(engine)
}

/// Every file that a source with `options` follows, or would, by path.
pub fn offsets(options: &Arc<Options>, saved: &Saved) -> Result<Vec<FileOffset>, String> {
    let mut offsets: Vec<_> = surveyed(options, saved)?.offsets().collect();
    offsets.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
    Ok(offsets)
}

/// The changes to `saved` that make reading go on from `position` in the file at `path`.
pub fn set_offset(
    options: &Arc<Options>,
    saved: &Saved,
    path: &Path,
    position: u64,
) -> Result<Positions, String> {
    let mut engine = surveyed(options, saved)?;
    let name = shown(path);
    let failed = |error| format!("cannot read {name}: {error}");
    let inode = input::Inode::of(&path.metadata().map_err(failed)?);
    let followed = |&id: &Id| {
        let entry = &engine.table[id];
        entry.is_named() && entry.record.inode == inode && entry.record.role != Role::Stray
    };
    let id = engine.table.numbered(inode).find(followed);
    let id = id.ok_or_else(|| format!("{name} is not among the files that this source follows"))?;
    let content = engine.reopen(id).map_err(failed)?;
    let mut content = content.ok_or_else(|| format!("{name} has just been replaced; try again"))?;
    if !engine
        .start_at(id, &mut content, position)
        .map_err(failed)?
    {
        return Err(format!("{name} is shorter than {position} bytes"));
    }
    engine.table.edit(id, |record| {
        (record.seen, record.caught_up) = (Stamp::default(), false);
        (record.role, record.copy_of) = (Role::Chosen, None);
    });
    Ok(engine.take_put().positions)
}

impl Engine {
    /// Every file that is followed, with the position that has been given out.
    pub fn offsets(&self) -> impl Iterator<Item = FileOffset> {
        self.followed().map(offset)
    }

    pub(super) fn followed(&self) -> impl Iterator<Item = &Entry> {
        let entries = self.table.iter().map(|(_, entry)| entry);
        entries.filter(|it| it.is_named() && it.record.role != Role::Stray)
    }
}

pub(super) fn offset(entry: &Entry) -> FileOffset {
    let record = &entry.record;
    let (position, size) = (record.position(), entry.stamp.size);
    let done = record.caught_up && record.seen.size == size;

    FileOffset {
        path: if record.rotated {
            &record.path
        } else {
            &record.origin
        }
        .to_path_buf(),
        inode: record.inode.number,
        position,
        lag: match () {
            _ if done => 0,
            _ if record.is_named_packed() || position > size => size,
            _ => size - position,
        },
    }
}
