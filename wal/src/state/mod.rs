//! What a log's commits add up to. A snapshot and a checkpoint are both this, encoded.
//!
//! The writer and recovery change it through the same [`State::apply`], so they cannot disagree.
//! The books always balance: `next` = delivered + pending + dead letters + lost, plus what an
//! operator has purged or moved.

mod change;
mod packed;

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::format::Record;
use crate::{Epoch, LogId, Place, Ranges, SegmentId, Sequence, Spans};

pub use change::{Change, Claim, ClaimId, Damage, Harm, Origin, Owned, Rejection, Update};

/// Reports of damage that are kept. The counters go on beyond that.
const KEPT_DAMAGE: usize = 100;

/// The state of one log. Its size grows with the segments, not with the events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// The log.
    pub log: LogId,
    /// The end of the last commit.
    pub place: Option<Place>,
    /// The round of the last commit.
    pub epoch: Epoch,
    /// The number of the next event, which is how many were accepted.
    pub next: Sequence,
    /// Events that are not yet delivered, claimed ones included.
    pub pending: Ranges,
    /// Dead letters, with their reasons.
    pub dead: Spans<Rejection>,
    /// The segment that holds each pending event and each dead letter.
    pub homes: Spans<SegmentId>,
    /// The segments that hold such events, or commits that recovery may need.
    pub segments: BTreeMap<SegmentId, Segment>,
    /// The segments of the last snapshot but one and of the last.
    pub snapshots: [Option<SegmentId>; 2],
    /// The claims that are neither settled nor void.
    pub claims: BTreeMap<ClaimId, Claim>,
    /// What sources and sinks have stored, by owner.
    pub owners: BTreeMap<String, Owned>,
    /// For each other log, the last round that wrote to both.
    pub shared: BTreeMap<LogId, Epoch>,
    /// Totals since the log was created.
    pub counters: Counters,
    /// What each sink has delivered, by name.
    pub settled: BTreeMap<String, Settled>,
    /// Damage that no operator has acknowledged.
    pub damage: Vec<Damage>,
    /// When events were last delivered, or came to an empty log, by the wall clock.
    pub moved_on_ms: u64,
}

/// Numbers of events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Settled.
    pub delivered: u64,
    /// Destroyed by damage before they were delivered.
    pub lost: u64,
    /// Sent again although they may have arrived.
    pub possible_repeats: u64,
    /// Never accepted, because the log was full and optional.
    pub skipped: u64,
    /// Never accepted, because their source's selector gave them no channel.
    pub unrouted: u64,
    /// Dead letters that an operator destroyed.
    pub purged: u64,
    /// Sent on their way anew by an operator, and so accepted again by this log or another.
    pub moved: u64,
}

/// What one sink has delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settled {
    /// How many events.
    pub events: u64,
    /// When it last did, by the wall clock.
    pub at_ms: u64,
}

/// What is known of a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// The size of its file.
    pub file_bytes: u64,
    /// The end of its last commit.
    pub end: u64,
    /// The events that were written to it.
    pub events: u64,
    /// The size of their frames.
    pub event_bytes: u64,
    /// The pending events and dead letters whose home it is.
    pub live: u64,
    /// The time of its last commit, by the wall clock.
    pub written_ms: u64,
    /// Whether it is to be set aside rather than used again.
    pub damaged: bool,
}

impl Segment {
    /// About how many bytes its live events take.
    pub fn live_bytes(&self) -> u64 {
        let share = u128::from(self.event_bytes) * u128::from(self.live.min(self.events));
        (share / u128::from(self.events.max(1))) as u64
    }
}

impl State {
    /// The state of a log with no commit.
    pub fn new(log: LogId) -> State {
        State {
            log,
            place: None,
            epoch: Epoch::default(),
            next: 0,
            pending: Ranges::default(),
            dead: Spans::default(),
            homes: Spans::default(),
            segments: BTreeMap::new(),
            snapshots: [None; 2],
            claims: BTreeMap::new(),
            owners: BTreeMap::new(),
            shared: BTreeMap::new(),
            counters: Counters::default(),
            settled: BTreeMap::new(),
            damage: Vec::new(),
            moved_on_ms: 0,
        }
    }

    /// The value that `owner` has stored under `key`.
    pub fn value(&self, owner: &str, key: &str) -> Option<&[u8]> {
        Some(self.owners.get(owner)?.values.get(key)?)
    }

    /// The live events whose home is `segment`.
    pub fn events_in(&self, segment: SegmentId) -> Ranges {
        let here = self.homes.spans().filter(|(_, home)| **home == segment);
        here.map(|(range, _)| range).collect()
    }

    /// How many live events have a home that is not among `files`, which are in order and were listed
    /// before this state was read. Later segments than those are not missed.
    pub fn missing_from(&self, files: &[SegmentId]) -> u64 {
        let is_missing = |id: &SegmentId| {
            files.last().is_some_and(|last| id < last) && files.binary_search(id).is_err()
        };
        let missing = self.segments.iter().filter(|(id, _)| is_missing(id));
        missing
            .map(|(_, segment)| segment.live)
            .fold(0, u64::saturating_add)
    }

    /// Applies the commit that ends at `end`.
    pub fn apply(&mut self, record: &Record, end: Place, has_snapshot: bool) {
        let new = record.appended.start.max(self.next)..record.appended.end;
        let segment = self.segments.entry(end.segment).or_default();
        segment.file_bytes = record.segment_bytes;
        segment.end = end.offset;
        segment.written_ms = record.at_ms;
        add(&mut segment.events, len(&new));
        add(&mut segment.events, record.moved.count());
        add(&mut segment.event_bytes, record.event_bytes);

        if self.pending.is_empty() && !new.is_empty() {
            self.moved_on_ms = record.at_ms;
        }
        self.append(new, end.segment);
        let moved = self.homes.among(&record.moved);
        self.evict(&moved);
        moved
            .iter()
            .for_each(|range| self.house(range, end.segment));

        self.place = Some(end);
        self.epoch = record.epoch;
        self.shared
            .extend(record.peers.iter().map(|&peer| (peer, record.epoch)));
        if has_snapshot {
            self.snapshots = [self.snapshots[1], Some(end.segment)];
        }
        for change in &record.changes {
            self.change(change, record);
        }
    }

    /// Makes `events`, which follow all earlier ones, pending.
    pub(crate) fn append(&mut self, events: Range<Sequence>, home: SegmentId) {
        self.next = self.next.max(events.end);
        self.pending.insert(events.clone());
        self.house(events, home);
    }

    fn change(&mut self, change: &Change, record: &Record) {
        match change {
            Change::Update(update) => self.update(update, record.epoch),
            Change::Adopt { owner, owned } => {
                self.owners.insert(owner.clone(), owned.clone());
            }
            Change::Claim(id, claim) => {
                self.claims.insert(*id, claim.clone());
            }
            Change::Settle(id, events) => self.settle(*id, events, record.at_ms),
            Change::Void {
                id,
                possible_repeats,
            } => {
                self.claims.remove(id);
                add(&mut self.counters.possible_repeats, *possible_repeats);
            }
            Change::Reject { events, reason } => {
                self.reject(events, reason);
                // Events that are rejected as they come say nothing of the sinks.
                if events
                    .first()
                    .is_some_and(|first| first.start < record.appended.start)
                {
                    self.moved_on_ms = record.at_ms;
                }
            }
            Change::Unrouted(events) => add(&mut self.counters.unrouted, *events),
            Change::Skipped(events) => add(&mut self.counters.skipped, *events),
            Change::Damaged(damage) => self.suffer(damage),
            Change::Acknowledge => self.damage.clear(),
            Change::SetAside { events, reason } => self.reject(events, reason),
            Change::Requeue(events) => {
                if self.pending.is_empty() {
                    self.moved_on_ms = record.at_ms;
                }
                self.pending.extend(self.dead.among(events).iter());
                self.dead.subtract(events);
            }
            Change::Purge(events) => {
                let purged = self.dead.among(events);
                add(&mut self.counters.purged, purged.count());
                self.retire(&purged);
            }
            Change::Move(events) => {
                add(&mut self.counters.moved, self.homes.among(events).count());
                self.retire(events);
            }
        }
    }

    fn reject(&mut self, events: &Ranges, reason: &Rejection) {
        for range in self.pending.among(events).iter() {
            self.pending.remove(range.clone());
            self.dead.set(range, reason.clone());
        }
    }

    fn settle(&mut self, id: ClaimId, events: &Ranges, at_ms: u64) {
        let delivered = self.pending.among(events);
        if let Some(claim) = self.claims.remove(&id) {
            let settled = self.settled.entry(claim.sink).or_default();
            add(&mut settled.events, delivered.count());
            settled.at_ms = at_ms;
        }
        add(&mut self.counters.delivered, delivered.count());
        self.moved_on_ms = at_ms;
        self.retire(&delivered);
    }

    fn update(&mut self, update: &Update, epoch: Epoch) {
        let owned = self.owners.entry(update.owner.clone()).or_default();
        owned.epoch = epoch;
        for (key, value) in &update.values {
            match value {
                Some(value) => owned.values.insert(key.clone(), value.clone()),
                None => owned.values.remove(key),
            };
        }
    }

    pub(crate) fn suffer(&mut self, damage: &Damage) {
        // Events that were delivered or copied forward since the damage was seen are not lost.
        let lost = self.events_in(damage.place.segment).among(&damage.lost);
        add(&mut self.counters.lost, lost.count());
        self.retire(&lost);
        if let Some(segment) = self.segments.get_mut(&damage.place.segment) {
            segment.damaged = true;
        }
        let known = self.damage.iter().any(|seen| seen.place == damage.place);
        if !(known && lost.is_empty()) {
            if self.damage.len() >= KEPT_DAMAGE {
                self.damage.remove(0);
            }
            self.damage.push(Damage { lost, ..*damage });
        }
    }

    fn retire(&mut self, events: &Ranges) {
        self.pending.subtract(events);
        self.dead.subtract(events);
        self.evict(events);
    }

    fn house(&mut self, events: Range<Sequence>, home: SegmentId) {
        add(
            &mut self.segments.entry(home).or_default().live,
            len(&events),
        );
        self.homes.set(events, home);
    }

    fn evict(&mut self, events: &Ranges) {
        for (range, home) in events.iter().flat_map(|range| self.homes.within(range)) {
            if let Some(segment) = self.segments.get_mut(home) {
                segment.live = segment.live.saturating_sub(len(&range));
            }
        }
        self.homes.subtract(events);
    }
}

fn len(range: &Range<Sequence>) -> u64 {
    range.end.saturating_sub(range.start)
}

/// Numbers from the disk never cause a panic.
fn add(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}
