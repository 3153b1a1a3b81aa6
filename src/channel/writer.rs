//! The one writer of a commit group: it turns waiting requests into rounds, and keeps the logs tidy.
//!
//! A round that fails is void, and its requests simply go into a later one. So sources and sinks
//! never see a failure of the disk; they wait. The log that failed rests between its tries, and all
//! that does not need it goes on meanwhile.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use wal::disk::Disk;
use wal::{Change, Damage, Durable, Entry, FRAME_BYTES, Group, Ranges, Refusal, Round};

use super::events::{Fetcher, Framed};
use super::lane::Lane;
use super::queue::Queue;
use super::receipt::promise;
use super::request::{BookRequest, PutRequest, Share, payload};
use super::round::{Draft, Fullness, Gate};
use super::{Counter, Signal, Step, report_damage};

/// How often a log that had no room is asked again. Another program frees space without telling us.
const FULL_RETRY_MS: u64 = 250;

/// How often to look for events to copy forward.
const COMPACTION_MS: u64 = 500;

pub struct Writer {
    disk: Arc<dyn Disk>,
    group: Group,
    lanes: Vec<Lane>,
    puts: VecDeque<PutRequest>,
    books: Vec<BookRequest>,
    compacted_ms: Option<u64>,
}

impl Writer {
    pub fn new(disk: Arc<dyn Disk>, group: Group, queues: &[Arc<Queue>]) -> Writer {
        Writer {
            disk,
            group,
            lanes: queues.iter().map(Lane::new).collect(),
            puts: VecDeque::new(),
            books: Vec::new(),
            compacted_ms: None,
        }
    }

    pub fn receive(&mut self, puts: Vec<PutRequest>, books: Vec<BookRequest>, urged: bool) {
        // A round that failed may still come back after a crash, with the puts that wait here.
        let may_return = |share: &Share| !share.optional && self.is_in_doubt(share.log);
        if !self.puts.iter().flat_map(|put| &put.shares).any(may_return) {
            let waiting = std::mem::take(&mut self.puts).into_iter();
            self.puts = waiting.filter_map(PutRequest::unless_recalled).collect();
        }
        self.puts
            .extend(puts.into_iter().filter_map(PutRequest::unless_recalled));
        self.books.extend(books);
        if urged {
            self.books.iter_mut().for_each(|book| book.due_ms = 0);
        }
    }

    pub fn step(&mut self) -> Step {
        self.note_busy(Some(self.disk.wall_ms()));
        let step = self.work(self.disk.ticks_ms());
        self.note_busy(None);
        step
    }

    pub fn close(&mut self) {
        self.puts.clear();
        self.books.clear();
        if let Err(refusal) = self.group.close() {
            self.lanes[refusal.log].complain(&refusal, self.disk.ticks_ms());
        }
        for Lane { queue, missed, .. } in self.lanes.iter().filter(|lane| lane.missed > 0) {
            tracing::error!(
                "channel {:?} has skipped {missed} events while its disk failed, which its books do not show",
                queue.name
            );
        }
    }

    fn note_busy(&self, since_ms: Option<u64>) {
        (self.lanes.iter()).for_each(|lane| lane.queue.meter.busy_since(since_ms));
    }

    fn is_in_doubt(&self, log: usize) -> bool {
        self.group.logs()[log].is_in_doubt()
    }

    fn is_awake(&self, log: usize, now: u64) -> bool {
        self.lanes[log].rests_until(now).is_none()
    }

    fn work(&mut self, now: u64) -> Step {
        let awake = Vec::from_iter((0..self.lanes.len()).filter(|&log| self.is_awake(log, now)));
        let worked = self
            .commit_requests(now)
            .and_then(|worked| Ok(worked | self.compact(now)?));
        match &worked {
            Err(refusal) => self.lanes[refusal.log].fail(refusal, &*self.disk),
            // While one rests, another may only seem to be well, as its puts wait for that one.
            Ok(_) if awake.len() < self.lanes.len() => {}
            Ok(_) => {
                let (wall_ms, lanes) = (self.disk.wall_ms(), self.lanes.iter_mut());
                let sound = lanes
                    .zip(self.group.logs())
                    .filter(|(_, log)| !log.is_in_doubt());
                sound.for_each(|(lane, _)| lane.succeed(wall_ms));
            }
        }
        let tidy_at = awake
            .into_iter()
            .filter_map(|log| self.tidy(log, now))
            .min();
        if tidy_at.is_none() {
            wal::pool::trim();
        }
        if worked.unwrap_or(true) {
            return Step::Again;
        }
        let books = self
            .books
            .iter()
            .filter(|book| self.is_awake(book.log, now));
        let rests = self.lanes.iter().filter_map(|lane| lane.rests_until(now));
        let retry = (!self.puts.is_empty()).then_some(now + FULL_RETRY_MS);
        let times = books.map(|book| book.due_ms).chain(rests);
        Step::Wait(times.chain(retry).chain(tidy_at).min())
    }

    /// The next round: what waits, as far as the logs can take it.
    fn draft(&self, now: u64) -> Draft<'_> {
        let logs = self.group.logs().iter().zip(&self.lanes);
        let mut draft = Draft::new(logs.map(|(log, lane)| Gate::new(log, lane, now)).collect());
        draft.admit(&self.puts);
        for (log, lane) in self.lanes.iter().enumerate() {
            if lane.missed > 0 && self.is_awake(log, now) {
                draft.change(log, [Change::Skipped(lane.missed)]);
            }
        }
        let books = self
            .books
            .iter()
            .filter(|book| self.is_awake(book.log, now));
        // A put that waits may be waiting for the room that a settlement will make.
        let is_wanted = !self.puts.is_empty() || !draft.round.is_empty();
        if is_wanted || books.clone().any(|book| book.due_ms <= now) {
            books.for_each(|book| draft.change(book.log, book.changes.clone()));
        }
        draft
    }

    /// Makes one round of what waits, and tells whether there may be more to do at once.
    fn commit_requests(&mut self, now: u64) -> Result<bool, Refusal> {
        let Draft {
            round,
            admitted,
            full,
            missed,
            ..
        } = self.draft(now);
        if round.is_empty() && missed.is_empty() {
            return Ok(self.note_fullness(&full, &round, now));
        }
        let began = Instant::now();
        match self.group.commit(&round) {
            Ok(durable) => {
                self.measure(&round, began.elapsed());
                self.publish(admitted, &durable);
                self.answer_books(&round, &durable);
                self.note_fullness(&full, &round, now);
                for (log, events) in missed {
                    self.lanes[log].missed += events;
                }
                Ok(true)
            }
            Err(Refusal {
                log,
                error: wal::Error::Full { full, .. },
            }) if has_events(&round, log) && !self.is_in_doubt(log) => {
                self.lanes[log].refused = Some((full, now + FULL_RETRY_MS));
                Ok(true)
            }
            Err(refusal) => Err(refusal),
        }
    }

    fn measure(&mut self, round: &Round, took: Duration) {
        for (&log, entry) in round {
            self.lanes[log].committed(self.disk.wall_ms());
            let queue = &self.lanes[log].queue;
            let events = entry.appends.iter().map(wal::Payload::events).sum();
            queue.meter.add(Counter::EventPutSuccessCount, events);
            let sample = queue.sample(self.disk.ticks_ms());
            queue.gauge.lock().note(sample, took);
        }
    }

    /// Shows sinks the events of a round, and answers the puts that brought them.
    fn publish(&mut self, admitted: Vec<Option<Vec<bool>>>, durable: &Durable) {
        let mut next = BTreeMap::new();
        let mut done = Vec::new();
        for (put, taken) in std::mem::take(&mut self.puts).into_iter().zip(admitted) {
            match taken {
                Some(taken) => done.push((put, taken)),
                None => self.puts.push_back(put),
            }
        }
        for (put, taken) in &mut done {
            let (meter, events) = &put.received;
            meter.add(Counter::EventAcceptedCount, *events);
            meter.add(Counter::AppendBatchAcceptedCount, u64::from(*events > 0));

            for (share, _) in put.shares.drain(..).zip(taken).filter(|(_, taken)| **taken) {
                let next = next
                    .entry(share.log)
                    .or_insert_with(|| durable.first(share.log));
                let mut inner = self.lanes[share.log].queue.inner.lock();
                for frame in share.frames {
                    let (first, batch) = (*next, frame.batch);
                    *next += batch.len() as u64;
                    if frame.rejected.is_none() {
                        inner.publish(Framed { first, batch });
                    }
                }
            }
        }
        // A wake takes a while, and a sender may be waiting for its answer.
        done.into_iter()
            .for_each(|(put, _)| put.promise.keep(durable));
        next.keys()
            .for_each(|&log| self.lanes[log].queue.announce(|_| {}));
    }

    /// A round holds all the books that were waiting for its logs.
    fn answer_books(&mut self, round: &Round, durable: &Durable) {
        for book in self
            .books
            .extract_if(.., |book| round.contains_key(&book.log))
        {
            let lane = &mut self.lanes[book.log];
            // What was settled may have freed a segment.
            lane.refused = None;
            withdraw_written_off(&lane.queue, &book.changes);
            // A sink that sees the receipt must find the events too, and must be woken after both.
            lane.queue.release(&book.release);
            lane.queue.announce(|_| book.promise.keep(durable));
        }
    }

    /// Keeps track of which channels are full, and tells whether that made a request of our own.
    fn note_fullness(&mut self, full: &BTreeMap<usize, Fullness>, round: &Round, now: u64) -> bool {
        let waiting = self.books.len();
        for (log, lane) in self.lanes.iter_mut().enumerate() {
            let (full, took_events) = (full.get(&log).copied(), has_events(round, log));
            let change = lane.note_fullness(full, took_events, now, &*self.disk);
            self.books.extend(change.map(|change| BookRequest {
                log,
                changes: vec![change],
                release: Ranges::default(),
                due_ms: now,
                promise: promise(Signal::default()).0,
            }));
        }
        self.books.len() > waiting
    }

    /// Copies the few live events of a segment forward, so that it can be freed.
    fn compact(&mut self, now: u64) -> Result<bool, Refusal> {
        if self
            .compacted_ms
            .is_some_and(|last| now - last < COMPACTION_MS)
        {
            return Ok(false);
        }
        self.compacted_ms = Some(now);
        for (log, lane) in self.lanes.iter().enumerate() {
            let Some(entry) = self.group.logs()[log]
                .stragglers()
                .filter(|_| self.is_awake(log, now))
                .and_then(|live| moves(&lane.queue, live))
            else {
                continue;
            };
            let round = Round::from([(log, entry)]);
            match self.group.commit(&round) {
                Ok(_) => withdraw_written_off(&lane.queue, &round[&log].changes),
                Err(Refusal {
                    error: wal::Error::Full { .. },
                    ..
                }) => continue,
                Err(refusal) => return Err(refusal),
            }
            self.compacted_ms = None;
            return Ok(true);
        }
        Ok(false)
    }

    /// Gives the time at which to tidy `log` again. If it frees a segment, it is asked for room again.
    fn tidy(&mut self, log: usize, now: u64) -> Option<u64> {
        let segments = |lane: &Lane| lane.refused.map(|_| lane.queue.view.state().segments.len());
        let before = segments(&self.lanes[log]);
        let tidied = self.group.tidy(log);
        let (is_in_doubt, lane) = (self.is_in_doubt(log), &mut self.lanes[log]);
        if segments(lane) < before {
            lane.refused = None;
        }
        tidied.unwrap_or_else(|refusal| {
            match is_in_doubt && lane.rests_until(now).is_none() {
                true => lane.fail(&refusal, &*self.disk),
                false => lane.complain(&refusal, now),
            }
            Some(now + 4 * FULL_RETRY_MS)
        })
    }
}

fn has_events(round: &Round, log: usize) -> bool {
    round
        .get(&log)
        .is_some_and(|entry| !entry.appends.is_empty())
}

/// Copies of `live`. If they cannot be read now, a sink will say so.
fn moves(queue: &Queue, mut live: Ranges) -> Option<Entry> {
    let (events, damage) = Fetcher::new(&queue.view)
        .load(&mut live, 4 * FRAME_BYTES)
        .ok()?;
    damage
        .iter()
        .for_each(|damage| report_damage(queue, damage));
    let entry = Entry {
        moves: events
            .numbered()
            .map(|(first, batch)| (first, payload(batch)))
            .collect(),
        changes: damage.into_iter().map(Change::Damaged).collect(),
        ..Entry::default()
    };
    (entry.moves.len() + entry.changes.len() > 0).then_some(entry)
}

/// Keeps sinks from taking events that `changes` have written off.
fn withdraw_written_off(queue: &Queue, changes: &[Change]) {
    for change in changes {
        if let Change::Damaged(Damage { lost: events, .. })
        | Change::Reject { events, .. }
        | Change::SetAside { events, .. } = change
        {
            let mut gone = events.clone();
            gone.subtract(&queue.view.state().pending.among(events));
            queue.announce(|inner| inner.withdraw(&gone));
        }
    }
}
