//! Chooses which waiting puts go into the next round. This is where a channel is full or not.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use wal::{Change, Full, Log, Round};

use super::Fault;
use super::lane::Lane;
use super::request::{PutRequest, Share};

/// Why a channel takes no events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fullness {
    #[error("it holds its capacity of {0} events")]
    Events(u64),
    #[error(
        "an interceptor rejects events, and its dead letters have reached the deadLetterCapacity of {0}"
    )]
    DeadLetters(u64),
    #[error(transparent)]
    Log(Full),
}

impl Fullness {
    pub fn fault(self) -> Fault {
        match self {
            Fullness::Events(_) => Fault::Capacity,
            Fullness::DeadLetters(_) => Fault::DeadLetters,
            Fullness::Log(full) => full.into(),
        }
    }
}

/// A round in the making.
pub struct Draft<'a> {
    pub round: Round,
    /// For each waiting put, in order: which of its shares are in the round, if it is.
    pub admitted: Vec<Option<Vec<bool>>>,
    /// The logs that turned events away.
    pub full: BTreeMap<usize, Fullness>,
    /// The events that logs miss which are not in the round, as their disks fail.
    pub missed: BTreeMap<usize, u64>,
    gates: Vec<Gate<'a>>,
}

/// What one log can take.
pub struct Gate<'a> {
    log: &'a Log,
    /// Whether it is in no round now, as it has failed; and whether that has lasted.
    rests: bool,
    is_down: bool,
    capacity: Option<u64>,
    /// Why it takes no more events in this round.
    closed: Option<Fullness>,
    /// The backlog, with this round's events.
    events: u64,
    /// The dead letters, with this round's, and how many there may be before the next.
    dead_letters: u64,
    dead_letter_capacity: u64,
    /// The number that the next event will get.
    next: u64,
    /// What the round may still add, once it has added something.
    room: Option<u64>,
}

#[derive(PartialEq, Eq)]
enum Verdict {
    Take,
    /// In a later round.
    Defer,
    Full(Fullness),
    /// Its disk has been failing.
    Down,
}

impl<'a> Gate<'a> {
    pub fn new(log: &'a Log, lane: &Lane, now: u64) -> Self {
        let (queue, refused) = (&lane.queue, lane.refused.filter(|&(_, until)| now < until));
        let next = queue.view.state().next;
        let dead_letters = queue.view.state().dead.count();
        Gate {
            log,
            rests: lane.rests_until(now).is_some(),
            is_down: lane.is_down(now),
            dead_letters,
            dead_letter_capacity: queue.settings.dead_letter_capacity,
            capacity: queue.settings.capacity,
            closed: refused.map(|(full, _)| Fullness::Log(full)),
            events: queue.backlog(),
            next,
            room: None,
        }
    }

    /// A share that `overdraws` is held back only by a disk that is really full.
    fn judge(&self, share: &Share, overdraws: bool) -> Verdict {
        // An empty channel takes a put of any size, or a large one would wait for ever.
        let over = |&capacity: &u64| self.events > 0 && self.events + share.events() > capacity;
        let passes = overdraws && self.closed != Some(Fullness::Log(Full::Disk));
        if self.rests {
            if self.is_down {
                Verdict::Down
            } else {
                Verdict::Defer
            }
        } else if share.frames.is_empty() || passes {
            Verdict::Take
        } else if let Some(fullness) = self.closed {
            Verdict::Full(fullness)
        } else if let Some(capacity) = self.capacity.filter(over) {
            Verdict::Full(Fullness::Events(capacity))
        } else if self.dead_letters >= self.dead_letter_capacity && share.dead_letters() > 0 {
            Verdict::Full(Fullness::DeadLetters(self.dead_letter_capacity))
        } else if self.room.is_some_and(|room| share.bytes() > room) {
            Verdict::Defer
        } else {
            Verdict::Take
        }
    }
}

impl<'a> Draft<'a> {
    pub fn new(gates: Vec<Gate<'a>>) -> Self {
        Draft {
            round: Round::new(),
            admitted: Vec::new(),
            full: BTreeMap::new(),
            missed: BTreeMap::new(),
            gates,
        }
    }

    /// Adds each put that all its required channels can take, unless an earlier one of its inlet
    /// has to wait.
    pub fn admit(&mut self, puts: &VecDeque<PutRequest>) {
        let mut held = BTreeSet::new();
        for put in puts {
            let admitted = (!held.contains(&put.inlet))
                .then(|| self.try_admit(put))
                .flatten();
            if admitted.is_none() {
                held.insert(put.inlet);
            }
            self.admitted.push(admitted);
        }
    }

    fn try_admit(&mut self, put: &PutRequest) -> Option<Vec<bool>> {
        let mut taken = Vec::with_capacity(put.shares.len());
        let (mut waits, last_chance) = (false, put.is_last_chance());
        for share in &put.shares {
            let verdict = self.gates[share.log].judge(share, last_chance && !share.optional);
            if let Verdict::Full(fullness) = verdict {
                self.full.insert(share.log, fullness);
                // Or smaller puts of other sources would take the room for ever.
                if !share.optional && matches!(fullness, Fullness::Events(_)) {
                    self.gates[share.log].closed = Some(fullness);
                }
            }
            waits |= verdict == Verdict::Defer || (verdict != Verdict::Take && !share.optional);
            taken.push(verdict == Verdict::Take);
        }
        if waits {
            return None;
        }
        for (share, &taken) in put.shares.iter().zip(&taken) {
            if taken {
                self.add(share);
                self.round.entry(share.log).or_default().overdraws |=
                    last_chance && !share.optional;
            } else if self.gates[share.log].rests {
                *self.missed.entry(share.log).or_default() += share.events();
            } else {
                self.change(share.log, [Change::Skipped(share.events())]);
            }
        }
        Some(taken)
    }

    pub fn change(&mut self, log: usize, changes: impl IntoIterator<Item = Change>) {
        self.round.entry(log).or_default().changes.extend(changes);
    }

    fn add(&mut self, share: &Share) {
        let (gate, entry) = (
            &mut self.gates[share.log],
            self.round.entry(share.log).or_default(),
        );
        if !share.frames.is_empty() {
            let room = gate.room.unwrap_or_else(|| gate.log.room(share.bytes()));
            gate.room = Some(room.saturating_sub(share.bytes()));
            gate.events += share.events();
            gate.dead_letters += share.dead_letters();
        }
        if share.unrouted > 0 {
            entry.changes.push(Change::Unrouted(share.unrouted));
        }
        for frame in &share.frames {
            let events = gate.next..gate.next + frame.payload.events();
            gate.next = events.end;
            entry.appends.push(frame.payload.clone());
            entry
                .changes
                .extend(frame.rejected.clone().map(|reason| Change::Reject {
                    events: events.into(),
                    reason,
                }));
        }
        entry
            .changes
            .extend(share.position.clone().map(Change::Update));
    }
}
