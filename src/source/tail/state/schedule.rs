//! Which file gets the next turn, and which wait for a time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Instant;

use super::record::Id;

/// A file and its rank.
type Turn = (u64, Id);

/// Turns go round by rank, one block each, so a busy file cannot keep a quiet one waiting.
#[derive(Default)]
pub struct Schedule {
    slots: BTreeMap<Id, Slot>,
    ready: BTreeSet<Turn>,
    timers: BTreeSet<(Instant, Id)>,
    /// The turns that are left of this round lie after the first, up to the second.
    round: Option<(Bound<Turn>, Turn)>,
    undecided: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    /// It wants a turn, and has this rank.
    Ready(u64),
    /// It may have lines, but that cannot be told before this time.
    Undecided(Instant),
    /// It has nothing now, but is to be looked at again.
    Resting(Instant),
}

impl Schedule {
    pub fn slot(&self, id: Id) -> Option<Slot> {
        self.slots.get(&id).copied()
    }

    pub fn set(&mut self, id: Id, slot: Slot) {
        self.clear(id);
        self.slots.insert(id, slot);
        self.undecided += usize::from(matches!(slot, Slot::Undecided(_)));
        match slot {
            Slot::Ready(rank) => self.ready.insert((rank, id)),
            Slot::Undecided(at) | Slot::Resting(at) => self.timers.insert((at, id)),
        };
    }

    pub fn clear(&mut self, id: Id) {
        let Some(slot) = self.slots.remove(&id) else {
            return;
        };
        self.undecided -= usize::from(matches!(slot, Slot::Undecided(_)));
        match slot {
            Slot::Ready(rank) => self.ready.remove(&(rank, id)),
            Slot::Undecided(at) | Slot::Resting(at) => self.timers.remove(&(at, id)),
        };
    }

    pub fn is_in_round(&self) -> bool {
        self.round.is_some()
    }

    /// Files that are found later wait for the next round, or rapid rotation would never let it
    /// end.
    pub fn begin_round(&mut self) {
        self.round = self.ready.last().map(|&last| (Bound::Unbounded, last));
    }

    /// Takes the next file of this round off the schedule. `None` ends the round.
    pub fn next_turn(&mut self) -> Option<Id> {
        let (after, last) = self.round.take()?;
        let &(rank, id) = self.ready.range((after, Bound::Included(last))).next()?;
        self.round = ((rank, id) < last).then_some((Bound::Excluded((rank, id)), last));
        self.clear(id);
        Some(id)
    }

    pub fn ready(&self) -> impl ExactSizeIterator<Item = Id> {
        self.ready.iter().map(|&(_, id)| id)
    }

    pub fn has_undecided(&self) -> bool {
        self.undecided > 0
    }

    pub fn next_timer(&self) -> Option<(Instant, Id)> {
        self.timers.first().copied()
    }
}

impl Slot {
    pub fn is_resting(self) -> bool {
        matches!(self, Slot::Resting(_))
    }
}
