//! Shows and changes saved positions, whether or not the source is running.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use crate::source::input::{self, Stamp, shown};
use crate::source::tail::file::{FileStat, Walk};
use crate::source::tail::state::{Entry, Id, Record, Role, path_key};
use crate::source::tail::{Engine, Options};
use crate::source::watch::Watcher;
use crate::source::{FileOffset, Positions, Saved};

/// An engine that has looked at the files and read none.
pub fn scanned(options: &Arc<Options>, saved: &Saved) -> Result<Engine, String> {
    let now = Instant::now();
    let mut engine = Engine::new(options.clone(), saved, Watcher::blind(), now)?;
    engine.scan(now);
    Ok(engine)
}

/// Every file that a source with `options` follows, or would, by path.
pub fn offsets(options: &Arc<Options>, saved: &Saved) -> Result<Vec<FileOffset>, String> {
    let mut offsets = match offsets_in_place(options, saved) {
        Some(offsets) => offsets,
        None => scanned(options, saved)?.offsets().collect(),
    };
    offsets.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
    Ok(offsets)
}

/// The same unless a file has come, vanished or moved since `saved`. A running agent is asked this
/// for its lag, and a second engine would double its memory.
fn offsets_in_place(options: &Options, saved: &Saved) -> Option<Vec<FileOffset>> {
    let mut found = Walk::default();
    for group in &options.groups {
        (group.pattern).walk(Path::new("/"), &mut Watcher::blind(), &mut found);
    }
    let mut unknown = HashSet::<_>::from_iter(found.files.into_iter().map(|it| path_key(&it)));
    let mut offsets = Vec::with_capacity(saved.len());
    for (name, value) in saved {
        let record = Record::decode(name, value).ok()?.map(|(_, record)| record);
        let Some(record) = record.filter(|it| it.vanished.is_none() && it.role != Role::Tentative)
        else {
            continue;
        };
        options.group_of(&record.origin)?;
        let file = FileStat::of(listed_path(&record)).ok()?;
        let file = file.filter(|it| it.inode == record.inode)?;
        unknown.remove(&path_key(listed_path(&record)));
        offsets.push(offset(&record, file.stamp.size));
    }
    unknown.is_empty().then_some(offsets)
}

/// The changes to `saved` that make reading go on from `position` in the file at `path`.
pub fn set_offset(
    options: &Arc<Options>,
    saved: &Saved,
    path: &Path,
    position: u64,
) -> Result<Positions, String> {
    let mut engine = scanned(options, saved)?;
    let name = shown(path);
    let failed = |error| format!("cannot read {name}: {error}");
    let inode = input::Inode::of(&path.metadata().map_err(failed)?);
    let followed = |&id: &Id| {
        let entry = &engine.table[id];
        entry.is_named() && entry.record.inode == inode && entry.record.role != Role::Tentative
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
        self.followed().map(|it| offset(&it.record, it.stamp.size))
    }

    pub(super) fn followed(&self) -> impl Iterator<Item = &Entry> {
        let entries = self.table.iter().map(|(_, entry)| entry);
        entries.filter(|it| it.is_named() && it.record.role != Role::Tentative)
    }
}

fn listed_path(record: &Record) -> &Path {
    if record.rotated {
        &record.path
    } else {
        &record.origin
    }
}

pub fn offset(record: &Record, size: u64) -> FileOffset {
    let position = record.position();
    let done = record.caught_up && record.seen.size == size;

    FileOffset {
        path: listed_path(record).to_owned(),
        inode: record.inode.number,
        position,
        lag: match () {
            _ if done => 0,
            _ if record.is_named_compressed() || position > size => size,
            _ => size - position,
        },
    }
}
