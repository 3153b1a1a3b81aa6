//! Has the generations of a log read oldest first: ranks them, and lets each wait for the older.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::source::input::{Inode, Stamp, WallTime};
use crate::source::tail::Engine;
use crate::source::tail::file::{Family, FileStat, Naming, head_of};
use crate::source::tail::state::{Entry, Id, Slot};

const SUCCESSOR_WAIT: Duration = Duration::from_millis(40);

impl Engine {
    /// Puts the members of `family` in order of age, in whatever order they were found.
    pub(crate) fn rank_by_age(&mut self, family: Family) {
        let living = |&id: &Id| self.table[id].record.vanished.is_none();
        let mut ids: Vec<Id> = self.table.members(family).filter(living).collect();
        let ranks = Vec::from_iter(ids.iter().rev().map(|&id| self.table[id].record.rank));
        ids.sort_by_cached_key(|&id| {
            let Entry {
                record,
                stamp,
                nameless,
                ..
            } = &self.table[id];
            let modified = record.written.unwrap_or(stamp.modified);
            age(
                &record.path,
                record.inode,
                Stamp { modified, ..*stamp },
                *nameless,
            )
        });
        for (id, rank) in ids.into_iter().zip(ranks) {
            if self.table[id].record.rank != rank {
                self.table.edit(id, |record| record.rank = rank);
                if let Some(Slot::Ready(_)) = self.schedule.slot(id) {
                    self.wake(id);
                }
            }
        }
    }

    /// The nearest files that hold earlier lines of the same log.
    fn older_files(&self, id: Id) -> Vec<Id> {
        let entry = &self.table[id];
        let older = self.table.older_files(entry.family, entry.record.rank);
        let living = older
            .take(256)
            .filter(|&id| self.table[id].record.vanished.is_none());
        living.take(8).collect()
    }

    /// A writer finishes with the old file before it starts on the new one. So once the size of
    /// `id` has been taken, a look at the older ones finds all that they have before it.
    pub(super) fn look_at_older(&mut self, id: Id) {
        for older in self.older_files(id).into_iter().take(2) {
            let entry = &mut self.table[older];
            if entry.record.is_named_compressed() {
                continue;
            }
            let stamp = match self.open.get(older) {
                Some(content) => content.file().metadata().ok().map(|it| Stamp::of(&it)),
                None => FileStat::of(&entry.record.path).ok().map(|file| {
                    let same = file.filter(|file| file.inode == entry.record.inode);
                    same.map_or(Stamp::default(), |file| file.stamp)
                }),
            };
            if let Some(stamp) = stamp.filter(|&stamp| stamp != entry.stamp) {
                if stamp != Stamp::default() {
                    entry.observe(stamp, self.now);
                }
                self.wake(older);
            }
        }
    }

    /// An older file that has just vanished with lines unread was most likely compressed, perhaps
    /// after its directory was listed. So before `id` is begun, that is searched again for a
    /// moment.
    fn waits_for_successor(&mut self, id: Id) -> bool {
        let entry = &self.table[id];
        if entry.record.position() > 0 {
            return false;
        }
        let has_just_vanished = |older: &Id| {
            let Entry {
                record,
                quiet_since,
                ..
            } = &self.table[*older];
            record.vanished.is_some()
                && !record.caught_up
                && self.now < *quiet_since + SUCCESSOR_WAIT
        };
        let older_files = self.table.older_files(entry.family, entry.record.rank);
        let Some(older) = older_files.take(8).find(has_just_vanished) else {
            return false;
        };
        let head = head_of(self.table[older].family_path());
        self.next_round.push(head.into());
        self.undecided(id, SUCCESSOR_WAIT / 2);
        true
    }

    /// Whether an older file has lines to be read first. If so, `id` is back on the schedule.
    pub(super) fn waits_for_older(&mut self, id: Id) -> bool {
        if self.waits_for_successor(id) {
            return true;
        }
        let modified = self.table[id].stamp.modified;
        // One that is still being written alongside has no order, and might never be done.
        let goes_first = |&older: &Id| {
            let older = &self.table[older];
            let alongside = older.stamp.modified > modified
                && WallTime::now().since(older.stamp.modified) < Duration::from_secs(1)
                && older.stamp.size != older.record.seen.size
                && older.record.position() > 0;
            !alongside
        };
        let older_files = self.older_files(id).into_iter().filter(goes_first);
        let slots: Vec<Slot> = older_files
            .filter_map(|id| self.schedule.slot(id))
            .collect();
        if slots.iter().any(|slot| matches!(slot, Slot::Ready(_))) {
            self.wake(id);
            return true;
        }
        let undecided = slots.into_iter().find(|slot| !slot.is_resting());
        // An undecided older file may be waiting to learn whether `id` has been truncated.
        let waits = undecided.is_some() && self.table[id].record.position() == 0;
        if waits {
            self.undecided(id, Duration::from_millis(20));
        }
        waits
    }
}

/// Sorts older files first. Within one tick of the clock, a higher count or an earlier date is
/// older.
pub fn age(path: &Arc<Path>, inode: Inode, stamp: Stamp, nameless: bool) -> impl Ord + use<> {
    let naming = Naming::of(path);
    let in_use = naming.is_head() && !nameless;
    // Its time is from before its writer moved over, and its lines will be later than any so far.
    let empty = stamp.size == 0;
    let times = [Some(stamp.modified), inode.born, Some(stamp.changed)];
    (in_use, empty, times, Reverse(naming.count), path.clone())
}
