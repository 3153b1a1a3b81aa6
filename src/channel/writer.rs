//! The one writer of a commit group: it turns waiting requests into rounds, and keeps the logs tidy.
//!
//! A round that fails is void, and its requests simply go into the next. So sources and sinks
//! never see a failure of the disk; they wait.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use wal::disk::Disk;
use wal::{Change, Damage, Durable, Entry, FRAME_BYTES, Full, Group, Ranges, Refusal, Round};

use super::events::{Fetcher, Framed};
use super::queue::Queue;
use super::receipt::promise;
use super::request::{BookRequest, PutRequest, payload};
use super::round::{Draft, Fullness, Gate};
use super::status::{self, Reporter};
use super::{Counter, Fault, Signal, Step, report_damage};
use crate::retry::{Backoff, Throttle};

/// How often a log that had no room is asked again. Another program frees space without telling us.
const FULL_RETRY_MS: u64 = 250;

/// A channel that turns events away for less than this is just busy.
const FULL_NOTICE_MS: u64 = 1000;

/// How often to look for events to copy forward.
const COMPACTION_MS: u64 = 500;

pub struct Writer {
    disk: Arc<dyn Disk>,
    group: Group,
    lanes: Vec<Lane>,
    puts: VecDeque<PutRequest>,
    books: Vec<BookRequest>,
    backoff: Backoff,
    throttle: Throttle,
    compacted_ms: Option<u64>,
}

/// What the writer keeps for each channel.
struct Lane {
    queue: Arc<Queue>,
    /// Why the log refused events, and when to try again.
    refused: Option<(Full, u64)>,
    /// Since when the channel has taken none of the events that it was offered.
    full_since: Option<u64>,
    reporter: Reporter,
}

impl Writer {
    pub fn new(disk: Arc<dyn Disk>, group: Group, queues: &[Arc<Queue>]) -> Writer {
        let lane = |queue: &Arc<Queue>| Lane {
            reporter: Reporter::new(&queue.view, status::CHANNEL.into()),
            queue: queue.clone(),
            refused: None,
            full_since: None,
        };
        Writer {
            disk,
            group,
            lanes: queues.iter().map(lane).collect(),
            puts: VecDeque::new(),
            books: Vec::new(),
            backoff: Backoff::default(),
            throttle: Throttle::default(),
            compacted_ms: None,
        }
    }

    pub fn receive(&mut self, puts: Vec<PutRequest>, books: Vec<BookRequest>, urged: bool) {
        // A round that failed may still come back after a crash, with the puts that wait here.
        if !self.group.logs().iter().any(wal::Log::is_in_doubt) {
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
        let now = self.disk.ticks_ms();
        if let Some(until) = self.backoff.waiting_until(now) {
            return Step::Wait(Some(until));
        }
        self.note_busy(Some(self.disk.wall_ms()));
        let step = self.work(now);
        self.note_busy(None);
        step
    }

    fn note_busy(&self, since_ms: Option<u64>) {
        (self.lanes.iter()).for_each(|lane| lane.queue.meter.busy_since(since_ms));
    }

    fn work(&mut self, now: u64) -> Step {
        let worked = self
            .commit_requests(now)
            .and_then(|worked| Ok(worked | self.compact(now)?));
        match worked {
            Ok(worked) => {
                let wall_ms = self.disk.wall_ms();
                (self.lanes.iter()).for_each(|lane| lane.queue.meter.succeed(wall_ms));
                let tidy_at = self.tidy(now);
                if worked {
                    return Step::Again;
                }
                let due = self.books.iter().map(|book| book.due_ms);
                let retry = (!self.puts.is_empty()).then_some(now + FULL_RETRY_MS);
                Step::Wait(due.chain(retry).chain(tidy_at).min())
            }
            Err(refusal) => {
                // The log cannot hold this news, so only the meter does.
                let (meter, fault) = (
                    &self.lanes[refusal.log].queue.meter,
                    Fault::of(&refusal.error),
                );
                meter.fail(fault, &refusal.to_string(), self.disk.wall_ms());
                meter.add(Counter::EventPutErrorCount, 1);
                self.complain(&refusal, now);
                self.tidy(now);
                Step::Wait(Some(self.backoff.fail(now)))
            }
        }
    }

    pub fn close(&mut self) {
        self.puts.clear();
        self.books.clear();
        if let Err(refusal) = self.group.close() {
            self.complain(&refusal, self.disk.ticks_ms());
        }
    }

    /// Makes one round of what waits, and tells whether there may be more to do at once.
    fn commit_requests(&mut self, now: u64) -> Result<bool, Refusal> {
        let logs = self.group.logs().iter().zip(&self.lanes);
        let gates = logs.map(|(log, lane)| {
            let refused = lane.refused.filter(|&(_, until)| now < until);
            Gate::new(log, &lane.queue, refused.map(|(full, _)| full))
        });
        let mut draft = Draft::new(gates.collect());
        draft.admit(&self.puts);
        // A put that waits may be waiting for the room that a settlement will make.
        if !self.puts.is_empty() || self.books.iter().any(|book| book.due_ms <= now) {
            self.books
                .iter()
                .for_each(|book| draft.change(book.log, book.changes.clone()));
        }
        let Draft {
            round,
            admitted,
            full,
            ..
        } = draft;
        if round.is_empty() {
            return Ok(self.note_fullness(&full, &round, now));
        }
        let began = Instant::now();
        match self.group.commit(&round) {
            Ok(durable) => {
                self.measure(&round, began.elapsed());
                self.backoff.reset();
                self.publish(admitted, &durable);
                self.answer_books(&durable);
                self.note_fullness(&full, &round, now);
                Ok(true)
            }
            Err(Refusal {
                log,
                error: wal::Error::Full { full, .. },
            }) if round
                .get(&log)
                .is_some_and(|entry| !entry.appends.is_empty())
                && !self.group.logs()[log].is_in_doubt() =>
            {
                self.lanes[log].refused = Some((full, now + FULL_RETRY_MS));
                Ok(true)
            }
            Err(refusal) => Err(refusal),
        }
    }

    fn measure(&self, round: &Round, took: Duration) {
        for (&log, entry) in round {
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
        next.keys()
            .for_each(|&log| self.lanes[log].queue.announce(|_| {}));
        done.into_iter()
            .for_each(|(put, _)| put.promise.keep(durable));
    }

    /// Any round holds all the books that were waiting.
    fn answer_books(&mut self, durable: &Durable) {
        for book in std::mem::take(&mut self.books) {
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
            let took_events = round
                .get(&log)
                .is_some_and(|entry| !entry.appends.is_empty());
            let full = full.get(&log);
            let cramped = matches!(full, Some(Fullness::Log(_)));
            if cramped != lane.queue.inner.lock().cramped {
                lane.queue.announce(|inner| inner.cramped = cramped);
            }
            let change = match full {
                _ if took_events => {
                    lane.full_since = None;
                    lane.reporter.clear()
                }
                Some(why) if now - *lane.full_since.get_or_insert(now) >= FULL_NOTICE_MS => {
                    let text = format!(
                        "channel {:?} is full: {why}. It takes events again once its sinks deliver or room is made",
                        lane.queue.name
                    );
                    lane.reporter.fail(why.fault(), &text, &*self.disk)
                }
                _ => None,
            };
            lane.queue.inner.lock().reported_full = lane.reporter.is_failing();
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

    /// Gives the time at which to tidy again. A log that frees a segment is asked for room again.
    fn tidy(&mut self, now: u64) -> Option<u64> {
        let segments = |lane: &Lane| lane.refused.map(|_| lane.queue.view.state().segments.len());
        let before: Vec<_> = self.lanes.iter().map(segments).collect();
        let tidied = self.group.tidy();
        for (lane, _) in self
            .lanes
            .iter_mut()
            .zip(before)
            .filter(|(lane, before)| segments(lane) < *before)
        {
            lane.refused = None;
        }
        match tidied {
            Ok(None) => {
                wal::pool::trim();
                None
            }
            Ok(at) => at,
            Err(refusal) => {
                self.complain(&refusal, now);
                Some(now + 4 * FULL_RETRY_MS)
            }
        }
    }

    fn complain(&mut self, refusal: &Refusal, now: u64) {
        if self.throttle.allows(now) {
            let name = &self.lanes[refusal.log].queue.name;
            tracing::error!(
                "channel {name:?} cannot commit: {refusal}. Nothing of it was acknowledged; \
                 it will be written afresh until the disk takes it"
            );
        }
    }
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
