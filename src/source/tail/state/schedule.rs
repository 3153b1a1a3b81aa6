//! Which file gets the next turn, and which wait for a time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Instant;

use super::record::Id;

/// Turns go round by rank, one block each, so a busy file cannot keep a quiet one waiting.
#[derive(Default)]
pub struct Schedule {
    slots: BTreeMap<Id, Slot>,
    ready: BTreeSet<(u64, Id)>,
    timers: BTreeSet<(Instant, Id)>,
    last_turn: Option<(u64, Id)>,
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

    /// Takes the next file of this round off the schedule. `None` ends the round.
    pub fn next_turn(&mut self) -> Option<Id> {
        let after = self.last_turn.map_or(Bound::Unbounded, Bound::Excluded);
        self.last_turn = self.ready.range((after, Bound::Unbounded)).next().copied();
        let (_, id) = self.last_turn?;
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
