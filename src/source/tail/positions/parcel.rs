//! One source's records of one log, which pass to another source together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::source::input::{Inode, Stamp, WallTime};
use crate::source::tail::Options;
use crate::source::tail::file::{Family, Naming};
use crate::source::tail::state::{Id, Record, Role};
use crate::source::{Positions, Saved};

/// A family, or the one of its members that may be a log of its own, like `worker.2.log`.
pub type Log = (Family, Option<PathBuf>);

/// The taker's own records of a log, and those that take their place.
pub type Swap = (Parcel, Parcel);

#[derive(Clone, Default)]
pub struct Parcel {
    /// Tells apart the states that parcels come from, as each has its own ids and ranks.
    giver: usize,
    files: Vec<(Id, Record)>,
}

/// The records in `saved` that belong to `group`.
pub fn by_log(options: &Options, saved: &Saved, group: usize) -> BTreeMap<Log, Parcel> {
    let (mut logs, giver) = (BTreeMap::new(), std::ptr::from_ref(saved).addr());
    for file in records(saved).filter(|(_, it)| options.group_of(&it.origin) == Some(group)) {
        let files = Vec::new();
        let parcel = logs.entry(log_of(&file.1.origin));
        parcel.or_insert(Parcel { giver, files }).files.push(file);
    }
    logs
}

fn log_of(origin: &Path) -> Log {
    let mut names = [origin.into()].into_iter().chain(Naming::of(origin).stems);
    let sibling = names.find(|it| Naming::of(it).may_be_sibling());
    (Family::of(origin), sibling)
}

/// What a source of another kind has stored gives none.
fn records(saved: &Saved) -> impl Iterator<Item = (Id, Record)> {
    (saved.iter()).filter_map(|(key, value)| Record::decode(key, value).ok()?)
}

impl Parcel {
    fn records(&self) -> impl Iterator<Item = &Record> {
        self.files.iter().map(|(_, record)| record)
    }

    /// Whether an operator has set a position from which nothing has been read yet.
    pub fn is_set_by_hand(&self) -> bool {
        (self.records()).any(|it| it.role == Role::Chosen && it.seen == Stamp::default())
    }

    /// By the last change that each has seen, and then by the positions from the youngest file on.
    pub fn is_later_than(&self, other: &Parcel) -> bool {
        let progress = |parcel: &Parcel| {
            let is_read = |it: &&Record| it.role != Role::Tentative && it.copy_of.is_none();
            let mut read = Vec::from_iter(parcel.records().filter(is_read));
            read.sort_by_key(|it| std::cmp::Reverse(it.rank));
            let changed = read.iter().map(|it| it.seen.changed).max();
            (changed, Vec::from_iter(read.iter().map(|it| it.position())))
        };
        progress(self) > progress(other)
    }

    /// Whether it has read anything that `other` has not.
    pub fn is_ahead_of(&self, other: &Parcel) -> bool {
        self.records().any(|own| {
            let reaches = |it: &Record| it.inode == own.inode && it.position() >= own.position();
            own.position() > 0 && !other.records().any(reaches)
        })
    }
}

/// The changes to `own` that carry out `swaps`, and the records that it takes.
pub fn exchange(own: &Saved, swaps: Vec<Swap>) -> (Positions, Vec<Record>) {
    if swaps.is_empty() {
        return Default::default();
    }
    let (replaced, mut parcels): (Vec<_>, Vec<_>) = swaps.into_iter().unzip();
    let mut dropped = BTreeSet::from_iter(replaced.iter().flat_map(|it| &it.files).map(|it| it.0));
    let mut staying = Vec::from_iter(records(own));
    let unused = staying.iter().map(|(id, it)| id.0.max(it.rank) + 1).max();
    staying.retain(|(id, _)| !dropped.contains(id));

    // A file that was renamed may be in the parcels of two logs. Its latest record counts.
    let mut latest = BTreeMap::<Inode, (WallTime, u64)>::new();
    let progress = |it: &Record| (it.seen.changed, it.position());
    let offered = || parcels.iter().flat_map(Parcel::records);
    let inodes = BTreeSet::from_iter(offered().map(|it| it.inode));
    let all = offered().chain(staying.iter().map(|(_, it)| it));
    for record in all.filter(|it| it.vanished.is_none() && inodes.contains(&it.inode)) {
        let best = latest.entry(record.inode).or_default();
        *best = progress(record).max(*best);
    }
    let mut counts = |it: &Record| match latest.get(&it.inode) {
        _ if it.vanished.is_some() || !inodes.contains(&it.inode) => true,
        best => best == Some(&progress(it)) && latest.remove(&it.inode).is_some(),
    };
    dropped.extend(staying.iter().filter(|(_, it)| !counts(it)).map(|it| it.0));
    (parcels.iter_mut()).for_each(|parcel| parcel.files.retain(|(_, it)| counts(it)));

    let taken = renumbered(parcels, unused.unwrap_or(0));
    let removals = dropped.iter().map(|id| (id.key(), None));
    let changes = removals.chain(taken.iter().map(|(id, it)| (id.key(), Some(it.encode()))));
    (
        changes.collect(),
        taken.into_iter().map(|it| it.1).collect(),
    )
}

/// With ids and ranks from `first` on, in the order that each giver had them.
fn renumbered(parcels: Vec<Parcel>, first: u64) -> Vec<(Id, Record)> {
    let mut numbers = BTreeSet::new();
    for Parcel { giver, files } in &parcels {
        numbers.extend((files.iter()).flat_map(|(id, it)| [(*giver, id.0), (*giver, it.rank)]));
    }
    let new = BTreeMap::from_iter(numbers.into_iter().zip(first..));
    let mut taken = Vec::new();
    for Parcel { giver, files } in parcels {
        for (id, mut record) in files {
            record.rank = new[&(giver, record.rank)];
            record.copy_of = (record.copy_of).and_then(|of| Some(Id(*new.get(&(giver, of.0))?)));
            taken.push((Id(new[&(giver, id.0)]), record));
        }
    }
    taken
}
