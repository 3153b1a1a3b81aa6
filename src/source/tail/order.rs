//! Has the generations of a log read oldest first: ranks them, and lets each wait for its elders.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::agenda::Slot;
use super::engine::Engine;
use super::names::{Family, Lineage};
use super::record::Id;
use super::survey::Sighting;
use super::table::Entry;
use crate::source::input::{Inode, Stamp, WallTime};

const HEIR_WAIT: Duration = Duration::from_millis(40);

impl Engine {
    /// Puts the members of `family` in order of age, in whatever order they were found.
    pub(super) fn rank_by_age(&mut self, family: Family) {
        let living = |&id: &Id| self.table[id].record.gone.is_none();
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
                if let Some(Slot::Ready(_)) = self.agenda.slot(id) {
                    self.wake(id);
                }
            }
        }
    }

    /// The nearest files that hold earlier lines of the same log.
    fn elders(&self, id: Id) -> Vec<Id> {
        let entry = &self.table[id];
        let elders = self.table.elders(entry.family, entry.record.rank).take(256);
        let living = elders.filter(|&id| self.table[id].record.gone.is_none());
        living.take(8).collect()
    }

    /// A writer finishes with the old file before it starts on the new one. So once the size of
    /// `id` has been taken, a look at its elders finds all that they have before it.
    pub(super) fn look_at_elders(&mut self, id: Id) {
        for elder in self.elders(id).into_iter().take(2) {
            let entry = &mut self.table[elder];
            let stamp = match self.open.get(elder) {
                Some(content) => content.file().metadata().ok().map(|it| Stamp::of(&it)),
                None => Sighting::of(&entry.record.path).ok().map(|file| {
                    let same = file.filter(|file| file.inode == entry.record.inode);
                    same.map_or(Stamp::default(), |file| file.stamp)
                }),
            };
            if let Some(stamp) = stamp.filter(|&stamp| stamp != entry.stamp) {
                if stamp != Stamp::default() {
                    entry.observe(stamp, self.now);
                }
                self.wake(elder);
            }
        }
    }

    /// An elder that has just vanished with lines unread was most likely compressed, perhaps after
    /// its directory was listed. So before `id` is begun, that is searched again for a moment.
    fn waits_for_heir(&mut self, id: Id) -> bool {
        let entry = &self.table[id];
        let has_just_gone = |elder: &Id| {
            let Entry {
                record,
                quiet_since,
                ..
            } = &self.table[*elder];
            record.gone.is_some() && !record.caught_up && self.now < *quiet_since + HEIR_WAIT
        };
        let elders = self.table.elders(entry.family, entry.record.rank);
        let elder = elders.take(8).find(has_just_gone);
        let Some(elder) = elder.filter(|_| entry.record.position() == 0) else {
            return false;
        };
        self.stir_family_of(elder);
        self.undecided(id, HEIR_WAIT / 2);
        true
    }

    /// Whether an elder has lines to be read first. If so, `id` is back on the agenda.
    pub(super) fn waits_for_elder(&mut self, id: Id) -> bool {
        if self.waits_for_heir(id) {
            return true;
        }
        let modified = self.table[id].stamp.modified;
        // One that is still being written alongside has no order, and might never be done.
        let goes_first = |&elder: &Id| {
            let elder = &self.table[elder];
            let alongside = elder.stamp.modified > modified
                && WallTime::now().since(elder.stamp.modified) < Duration::from_secs(1)
                && elder.stamp.size != elder.record.seen.size
                && elder.record.position() > 0;
            !alongside
        };
        let elders = self.elders(id).into_iter().filter(goes_first);
        let slots: Vec<Slot> = elders.filter_map(|id| self.agenda.slot(id)).collect();
        if slots.iter().any(|slot| matches!(slot, Slot::Ready(_))) {
            self.wake(id);
            return true;
        }
        let undecided = slots.into_iter().find(|slot| !slot.is_resting());
        // An undecided elder may be waiting to learn whether `id` has been truncated.
        let waits = undecided.is_some() && self.table[id].record.position() == 0;
        if waits {
            self.undecided(id, Duration::from_millis(20));
        }
        waits
    }
}

/// Sorts older files first. Within one tick of the clock, a higher count or an earlier date is older.
pub fn age(path: &Arc<Path>, inode: Inode, stamp: Stamp, nameless: bool) -> impl Ord + use<> {
    let lineage = Lineage::of(path);
    let in_use = lineage.is_head() && !nameless;
    // Its time is from before its writer moved over, and its lines will be later than any so far.
    let empty = stamp.size == 0;
    let times = [Some(stamp.modified), inode.born, Some(stamp.changed)];
    (in_use, empty, times, Reverse(lineage.count), path.clone())
}
