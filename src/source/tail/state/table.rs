//! The files that are followed, and the indices that find one without looking at all.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::{Index, IndexMut};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::record::{Id, Record};
use crate::source::Positions;
use crate::source::fingerprint::Fingerprint;
use crate::source::input::{Inode, Stamp, WallTime};
use crate::source::lines::Pace;
use crate::source::tail::file::Family;

/// A record, and what only matters while the agent runs.
pub struct Entry {
    /// It is indexed and committed: change it with [`Table::edit`].
    pub record: Record,
    pub group: usize,
    pub family: Family,
    /// Unknown until the file is first seen in this run.
    pub device: Option<u64>,
    /// The file as it was last observed, and since when it has been so.
    pub stamp: Stamp,
    pub quiet_since: Instant,
    /// Whether it is known to be durable as far as that.
    pub synced: bool,
    /// Whether its last change was a `touch`.
    pub touched: bool,
    /// It has lost its name, and lives on only in our descriptor.
    pub nameless: bool,
    /// The watcher saw its name unlinked.
    pub unlinked: bool,
    /// When it was found, if it began in this run as the first file of its family.
    pub created: Option<Instant>,
    /// Its first read has been put off once, for a search of its directory.
    pub searched: bool,
    /// How it began before that search, which is what the first read must find.
    pub start_sample: Option<Box<Fingerprint>>,
    /// The number of the last scan that saw it.
    pub scan: u32,
    pub pace: Pace,
    /// For lines that wait for their continuation.
    pub held: Option<Wait>,
    /// For NULs that may yet turn out to be text.
    pub zeros: Option<Wait>,
    /// How many of its bytes were there before this run.
    pub size_at_start: u64,
}

/// The bytes before `size` have been there since `since`.
#[derive(Clone, Copy)]
pub struct Wait {
    pub size: u64,
    pub since: Instant,
}

impl Entry {
    pub fn new(record: Record, group: usize, now: Instant) -> Entry {
        Entry {
            family: Family::of_rotated(&record.path, &record.origin),
            group,
            device: None,
            stamp: record.seen,
            quiet_since: now,
            synced: false,
            touched: false,
            nameless: false,
            unlinked: false,
            created: None,
            searched: false,
            start_sample: None,
            scan: 0,
            pace: Pace::default(),
            held: None,
            zeros: None,
            size_at_start: 0,
            record,
        }
    }

    /// Whether the file is thought to be at its path.
    pub fn is_named(&self) -> bool {
        self.record.vanished.is_none() && !self.nameless
    }

    /// The one of its paths that gives it its family.
    pub fn family_path(&self) -> &Path {
        match self.family == Family::of(&self.record.path) {
            true => &self.record.path,
            false => &self.record.origin,
        }
    }

    /// Whether it is compressed and all read, so that a new name gives it nothing to do.
    pub fn is_finished_archive(&self) -> bool {
        let record = &self.record;
        record.caught_up
            && record.position() > 0
            && record.is_named_compressed()
            && self.stamp.has_content_of(record.seen)
    }

    /// Takes note of how the file is now, and says whether that is news.
    pub fn observe(&mut self, stamp: Stamp, now: Instant) -> bool {
        let changed = stamp != self.stamp;
        if changed {
            self.touched &= stamp.has_content_of(self.stamp);
            (self.stamp, self.quiet_since, self.synced) = (stamp, now, false);
        }
        changed
    }
}

#[derive(Default)]
pub struct Table {
    entries: BTreeMap<Id, Box<Entry>>,
    by_path: BTreeSet<(u64, Id)>,
    by_inode: BTreeSet<(u64, Id)>,
    by_family: BTreeSet<(Family, u64, Id)>,
    by_original: BTreeSet<(Id, Id)>,
    vanished: BTreeSet<(WallTime, Id)>,
    /// The records that differ from what has been handed over for commit.
    changed: BTreeSet<Id>,
    /// Those of them that are new, and that no other change depends on.
    pub independent: BTreeSet<Id>,
}

/// The most new records in one put. A commit is in memory several times over while it is written.
const MAX_INTRODUCED: usize = 1024;

const FIRST: Id = Id(0);
const LAST: Id = Id(u64::MAX);

impl Table {
    /// Adds a record that is already committed.
    pub fn load(&mut self, id: Id, entry: Entry) {
        self.set_keys(id, Keys::of(&entry), true);
        self.entries.insert(id, Box::new(entry));
    }

    pub fn insert(&mut self, id: Id, entry: Entry) {
        self.load(id, entry);
        self.changed.insert(id);
    }

    /// Removes a record, here and in the next commit.
    pub fn remove(&mut self, id: Id) {
        if let Some(entry) = self.entries.remove(&id) {
            self.set_keys(id, Keys::of(&entry), false);
        }
        self.changed.insert(id);
    }

    /// Changes a record, here and in the next commit.
    pub fn edit(&mut self, id: Id, change: impl FnOnce(&mut Record)) {
        let entry = &mut self[id];
        let before = Keys::of(entry);
        let record = &mut entry.record;
        let (path, origin) = (record.path.clone(), record.origin.clone());
        change(record);
        if !Arc::ptr_eq(&path, &record.path) || !Arc::ptr_eq(&origin, &record.origin) {
            entry.family = Family::of_rotated(&record.path, &record.origin);
        }
        let after = Keys::of(entry);
        if after != before {
            self.set_keys(id, before, false);
            self.set_keys(id, after, true);
        }
        self.changed.insert(id);
    }

    /// What to commit so that the saved state equals this one.
    pub fn take_changes(&mut self) -> Positions {
        self.independent.clear();
        let changed = std::mem::take(&mut self.changed);
        changed.into_iter().map(|id| self.change(id)).collect()
    }

    /// Some new records to commit ahead of the other changes, if they are too many for one put.
    /// After a crash in between, the rest are found again.
    pub fn take_surplus(&mut self) -> Option<Positions> {
        (self.independent.len() > MAX_INTRODUCED).then(|| {
            let next = |_| {
                let id = self.independent.pop_first()?;
                self.changed.remove(&id);
                Some(self.change(id))
            };
            (0..MAX_INTRODUCED).filter_map(next).collect()
        })
    }

    fn change(&self, id: Id) -> (String, Option<Vec<u8>>) {
        (id.key(), self.entries.get(&id).map(|it| it.record.encode()))
    }

    pub fn contains(&self, id: Id) -> bool {
        self.entries.contains_key(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &Entry)> {
        self.entries.iter().map(|(id, entry)| (*id, &**entry))
    }

    /// The records whose file is, or last was, at `path`; newest first.
    pub fn at<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = Id> + 'a {
        let key = path_key(path);
        let found = self.by_path.range((key, FIRST)..=(key, LAST)).rev();
        let ids = found.map(|&(_, id)| id);
        ids.filter(move |&id| self[id].record.path.as_os_str() == path.as_os_str())
    }

    pub fn named_at(&self, path: &Path) -> Option<Id> {
        self.at(path).find(|&id| self[id].is_named())
    }

    /// The records with this inode's number, on any device; newest first.
    pub fn numbered(&self, Inode { number, .. }: Inode) -> impl Iterator<Item = Id> {
        let found = self.by_inode.range((number, FIRST)..=(number, LAST));
        found.rev().map(|&(_, id)| id)
    }

    /// The members of `family` of a rank below `rank`, youngest first.
    pub fn older_files(&self, family: Family, rank: u64) -> impl Iterator<Item = Id> {
        let range = (family, 0, FIRST)..(family, rank, FIRST);
        self.by_family.range(range).rev().map(|&(_, _, id)| id)
    }

    /// The youngest members of `family`: all that matter, unless names mislead.
    pub fn members(&self, family: Family) -> impl Iterator<Item = Id> {
        self.older_files(family, u64::MAX).take(256)
    }

    pub fn copies_of(&self, id: Id) -> Vec<Id> {
        let found = self.by_original.range((id, FIRST)..=(id, LAST));
        found.map(|&(_, copy)| copy).collect()
    }

    /// The records whose content has vanished, and when; earliest first.
    pub fn vanished(&self) -> impl DoubleEndedIterator<Item = (WallTime, Id)> {
        self.vanished.iter().copied()
    }

    fn set_keys(&mut self, id: Id, keys: Keys, present: bool) {
        set(&mut self.by_path, (keys.path, id), present);
        set(&mut self.by_inode, (keys.inode, id), present);
        set(&mut self.by_family, (keys.family, keys.rank, id), present);
        if let Some(original) = keys.copy_of {
            set(&mut self.by_original, (original, id), present);
        }
        if let Some(at) = keys.vanished {
            set(&mut self.vanished, (at, id), present);
        }
    }
}

/// What the indices know of an entry.
#[derive(PartialEq)]
struct Keys {
    path: u64,
    inode: u64,
    family: Family,
    rank: u64,
    copy_of: Option<Id>,
    vanished: Option<WallTime>,
}

impl Keys {
    fn of(Entry { record, family, .. }: &Entry) -> Keys {
        Keys {
            path: path_key(&record.path),
            inode: record.inode.number,
            family: *family,
            rank: record.rank,
            copy_of: record.copy_of,
            vanished: record.vanished.map(|it| it.at),
        }
    }
}

fn set<T: Ord>(index: &mut BTreeSet<T>, key: T, present: bool) {
    if present {
        index.insert(key);
    } else {
        index.remove(&key);
    }
}

pub fn path_key(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    path.as_os_str().hash(&mut hasher);
    hasher.finish()
}

impl Index<Id> for Table {
    type Output = Entry;

    fn index(&self, id: Id) -> &Entry {
        &self.entries[&id]
    }
}

impl IndexMut<Id> for Table {
    fn index_mut(&mut self, id: Id) -> &mut Entry {
        self.entries.get_mut(&id).expect("a record in the table")
    }
}
