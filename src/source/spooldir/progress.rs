//! What is committed about each spooled file. [`Progress`] is part of the on-disk format.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::listing::Listed;
use super::{Ending, Spooldir};
use crate::source::fingerprint::Fingerprint;
use crate::source::input::{self, Inode, Stamp, path_bytes, shown};
use crate::source::watch::Watcher;
use crate::source::{FileOffset, Intake, Positions, Saved};

/// What the key of each file starts with.
const PREFIX: &str = "file/";

/// Under this key are the stamps of the files whose positions an operator has set.
const SET_BY_HAND: &str = "set by hand";

#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    /// Relative to the spool directory.
    #[serde(with = "path_bytes")]
    pub name: Arc<Path>,
    pub inode: Inode,
    pub read: Fingerprint,
    pub in_long_line: bool,
    /// The file as it was when it was last read.
    pub seen: Stamp,
    pub stage: Stage,
    /// The mark that was made for it. Another one in its place is a copy, as the file then is.
    pub mark: Option<Inode>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Reading,
    /// All of it has been put. It is yet to be renamed, deleted or marked.
    Read,
    /// Its mark in the tracker directory is durable.
    Marked,
}

#[derive(Serialize, Deserialize)]
enum Stored<P> {
    V1(P),
}

/// The progress of all files, with the changes that are still to be put.
#[derive(Default)]
pub struct Ledger {
    files: HashMap<Arc<Path>, Progress>,
    changed: BTreeSet<Arc<Path>>,
    set_by_hand: Vec<Stamp>,
}

impl Progress {
    pub fn new(name: &Path, inode: Inode, seen: Stamp) -> Progress {
        Progress {
            name: name.into(),
            inode,
            read: Fingerprint::default(),
            in_long_line: false,
            seen,
            stage: Stage::Reading,
            mark: None,
        }
    }

    /// Its file as it is now, if that is in the directory of `source`.
    pub fn stamp_in(&self, source: &Spooldir) -> Option<Stamp> {
        let metadata = source.dir.join(&self.name).metadata().ok()?;
        (Inode::of(&metadata) == self.inode).then(|| Stamp::of(&metadata))
    }

    /// Whether nothing has been written since it was last read.
    pub fn is_current(&self, stamp: Stamp) -> bool {
        stamp.has_content_of(self.seen)
    }
}

impl Ledger {
    pub fn load(saved: &Saved) -> Result<Ledger, String> {
        let mut ledger = Ledger::default();
        for (key, value) in saved.iter().filter(|(key, _)| key.starts_with(PREFIX)) {
            let progress = decode(value).ok_or_else(|| {
                format!("the position `{key}` was saved by a newer flume-wal; run that version")
            })?;
            ledger.files.insert(progress.name.clone(), progress);
        }
        let set_by_hand = saved.get(SET_BY_HAND).and_then(|it| wal::codec::decode(it));
        ledger.set_by_hand = set_by_hand.unwrap_or_default();
        Ok(ledger)
    }

    pub fn get(&self, name: &Path) -> Option<&Progress> {
        self.files.get(name)
    }

    pub fn all(&self) -> impl Iterator<Item = &Progress> {
        self.files.values()
    }

    pub fn set(&mut self, progress: Progress) {
        self.changed.insert(progress.name.clone());
        self.files.insert(progress.name.clone(), progress);
    }

    pub fn remove(&mut self, name: &Path) {
        self.changed
            .extend(self.files.remove(name).map(|it| it.name));
    }

    pub fn take_changes(&mut self) -> Positions {
        let change = |name: Arc<Path>| {
            let key = format!("{PREFIX}{}", name.as_os_str().as_bytes().escape_ascii());
            let value = self
                .files
                .get(&name)
                .map(|it| wal::codec::encode(&Stored::V1(it)));
            (key, value)
        };
        std::mem::take(&mut self.changed)
            .into_iter()
            .map(change)
            .collect()
    }

    /// Goes on in the unfinished files of `source` that others have left, and nobody has touched.
    /// Of all who have read in one, the furthest counts, unless an operator has said otherwise.
    pub fn adopt(&mut self, source: &Spooldir, intake: &Intake) {
        let values = intake.bequest().left_behind.iter().flatten();
        let values = values.filter(|(key, _)| key.starts_with(PREFIX));
        let mut offers = Vec::from_iter(values.filter_map(|(_, value)| decode(value)));
        offers.sort_by_key(|it| std::cmp::Reverse(it.read.position()));
        let fits = |it: &Progress| it.stamp_in(source) == Some(it.seen);
        for theirs in offers
            .into_iter()
            .filter(|it| it.stage != Stage::Marked && fits(it))
        {
            let position = theirs.read.position();
            let stands = |own: &Progress| {
                fits(own)
                    && (own.read.position() >= position || self.set_by_hand.contains(&own.seen))
            };
            if !self.get(&theirs.name).is_some_and(stands) {
                intake.tell_of_takeover(&source.dir.join(&theirs.name), position);
                self.set(theirs);
            }
        }
    }

    /// Whether `file` has been marked as finished, and is still the file that was.
    pub fn is_marked(&self, source: &Spooldir, file: &Listed) -> bool {
        if source.ending != Ending::Mark {
            return false;
        }
        let Ok(mark) = source.mark_of(&file.name).metadata() else {
            return false;
        };
        match self.get(&file.name) {
            Some(known) => {
                known.stage == Stage::Marked
                    && known.inode == file.inode
                    && known.is_current(file.stamp)
            }
            // Flume made this one.
            None => file.stamp.modified <= Stamp::of(&mark).modified,
        }
    }
}

fn decode(value: &[u8]) -> Option<Progress> {
    wal::codec::decode(value).map(|Stored::V1(progress)| progress)
}

pub fn left_behind(source: &Spooldir, mut saved: Saved) -> Saved {
    let is_elsewhere = |it: Progress| it.stamp_in(source).is_none();
    saved.retain(|key, value| key.starts_with(PREFIX) && decode(value).is_some_and(is_elsewhere));
    saved
}

pub fn offsets(source: &Spooldir, saved: &Saved) -> Result<Vec<FileOffset>, String> {
    let ledger = Ledger::load(saved)?;
    let offset = |file: Listed| {
        let is_it = |it: &&Progress| it.inode == file.inode || it.is_current(file.stamp);
        let known = ledger.get(&file.name).filter(is_it);
        let position = match ledger.is_marked(source, &file) {
            true => file.stamp.size,
            false => known.map_or(0, |it| it.read.position()),
        };
        FileOffset {
            path: source.dir.join(&file.name),
            inode: file.inode.number,
            position,
            lag: file.stamp.size.saturating_sub(position),
        }
    };
    let listing = source.list(&mut Watcher::blind());
    Ok(listing.files.into_iter().map(offset).collect())
}

pub fn set_offset(
    source: &Spooldir,
    saved: &Saved,
    path: &Path,
    position: u64,
) -> Result<Positions, String> {
    let mut ledger = Ledger::load(saved)?;
    let progress = starting_at(source, path, position)?;
    let earlier = ledger
        .all()
        .map(|it| it.seen)
        .filter(|it| ledger.set_by_hand.contains(it));
    let stamps = Vec::from_iter(earlier.chain([progress.seen]));
    ledger.set(progress);
    let mut changes = ledger.take_changes();
    changes.push((SET_BY_HAND.into(), Some(wal::codec::encode(&stamps))));
    Ok(changes)
}

/// The progress of the file at `path` once it has been read up to `position`.
pub fn starting_at(source: &Spooldir, path: &Path, position: u64) -> Result<Progress, String> {
    let name = shown(path);
    let failed = |error| format!("cannot read {name}: {error}");
    let inode = Inode::of(&path.metadata().map_err(failed)?);
    let mut waiting = source.list(&mut Watcher::blind()).files.into_iter();
    let listed = waiting.find(|file| file.inode == inode).ok_or_else(|| {
        let remedy = "To read a finished file again, give it its old name";
        format!("{name} is not among the files that this source reads. {remedy}")
    })?;
    let file = input::open(path).map_err(failed)?;
    input::sync(&file).map_err(failed)?;
    let read = Fingerprint::at(&mut &file, position).map_err(failed)?;
    let read = read.ok_or_else(|| format!("{name} is shorter than {position} bytes"))?;
    Ok(Progress {
        read,
        ..Progress::new(&listed.name, inode, listed.stamp)
    })
}

#[cfg(test)]
mod tests {
    use wal::codec::encode;

    use super::*;

    #[test]
    fn stages_keep_their_first_format() {
        let stages = [Stage::Reading, Stage::Read, Stage::Marked];
        assert_eq!(encode(&stages), encode(&[0u32, 1, 2]));
    }
}
