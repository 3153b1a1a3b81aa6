//! Finds the events that Flume has accepted and not delivered, in the order of its queue.
//!
//! Its logs also hold many that are delivered. Memory grows with the backlog only, by a pointer
//! for each event.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashSet, VecDeque};
use std::path::Path;

use super::checkpoint::{Checkpoint, Transactions};
use super::logs::{Action, Found, Logs, Pointer, Record};
use crate::channel::Failure;

/// What Flume has yet to deliver.
pub struct Backlog {
    pub events: Vec<Pointer>,
    /// The transactions of takes that the checkpoint has open and that were never committed. Flume
    /// would put their events back whatever became of them since.
    pub open_takes: Transactions,
    /// No record has a later one.
    pub last_order: u64,
    /// Why this may not be exactly what Flume accepted.
    pub doubts: Vec<String>,
}

#[derive(Default)]
struct Replay {
    queue: VecDeque<Pointer>,
    /// Delivered events that have yet to reach the front of the queue, or to enter it.
    delivered: HashSet<Pointer>,
    puts: Transactions,
    takes: Transactions,
    open_takes: Transactions,
    doubts: Vec<String>,
    /// The first unreadable place in each log that has readable records after it.
    gaps: BTreeMap<u32, Pointer>,
}

/// Replays the logs from the checkpoint in `dir`, or from their start.
pub fn replay(logs: &mut Logs, dir: &Path) -> Result<Backlog, Failure> {
    let checkpoint = Checkpoint::read(dir)?;
    let mut last_order = checkpoint.as_ref().map_or(0, |it| it.order);
    // One that no log knows may be another channel's, and would hide this one's records.
    let is_known = |it: &Checkpoint| logs.by_id.values().any(|log| log.checkpoint.0 == it.order);
    let checkpoint = checkpoint.filter(is_known);
    let mut replay = Replay::default();
    let homes = BTreeSet::from_iter(logs.by_id.values().map(|log| log.path.parent()));
    if checkpoint.is_none() && homes.len() > 1 {
        replay.doubts.push(format!(
            "{dir:?} has no usable checkpoint, so events that Flume has delivered may be among them"
        ));
    }
    let checkpoint = checkpoint.unwrap_or_default();
    let (since, mut starts) = (checkpoint.order, Vec::new());
    for (&id, log) in &logs.by_id {
        let (order, length) = log.checkpoint;
        let offset = if order <= since { length } else { 0 };
        starts.push(Pointer { log: id, offset });
    }
    replay.start_from(checkpoint, logs)?;

    let (mut next, mut records) = (BinaryHeap::new(), BTreeMap::new());
    loop {
        for from in starts.drain(..) {
            if let Some((at, record)) = replay.next_record(logs, from)? {
                next.push(Reverse((record.order, at)));
                records.insert(at.log, record);
            }
        }
        let Some(Reverse((order, at))) = next.pop() else {
            return replay.finish(logs, last_order);
        };
        let record = records[&at.log];
        if order > since {
            replay.apply(at, record);
        }
        last_order = last_order.max(order);
        let offset = record.end;
        starts.push(Pointer { offset, ..at });
    }
}

impl Replay {
    /// Events that a sink was taking stay at the front of the queue until they are delivered.
    fn start_from(&mut self, checkpoint: Checkpoint, logs: &mut Logs) -> Result<(), Failure> {
        let mut taking = Vec::new();
        for &at in checkpoint.takes.values().flatten() {
            let found = logs.by_id.contains_key(&at.log).then(|| logs.read(at));
            taking.push(match found.transpose()? {
                Some(Found::Record(put)) => (put.order, at),
                _ => (0, at),
            });
        }
        taking.sort();
        taking.dedup();
        self.queue.extend(taking.into_iter().map(|(_, at)| at));
        self.queue.extend(checkpoint.queue);
        (self.puts, self.open_takes) = (checkpoint.puts, checkpoint.takes);
        Ok(())
    }

    /// The first record from `at` on. Flume gives up at damage; we go on after it.
    fn next_record(
        &mut self,
        logs: &mut Logs,
        mut at: Pointer,
    ) -> Result<Option<(Pointer, Record)>, Failure> {
        loop {
            let is_end = match logs.read(at)? {
                Found::Record(record) => return Ok(Some((at, record))),
                Found::Blanked(end) => {
                    at.offset = end;
                    continue;
                }
                Found::End => true,
                Found::Unreadable => logs.check(at.log).map(|()| false)?,
            };
            let Some(later) = logs.search(at)? else {
                self.doubts.extend((!is_end).then(|| {
                    let place = logs.place(at);
                    format!("nothing can be read from {place} on, as when a crash cuts a write")
                }));
                return Ok(None);
            };
            self.gaps.entry(at.log).or_insert(at);
            at = later;
        }
    }

    fn apply(&mut self, at: Pointer, record: Record) {
        let id = record.transaction;
        match record.action {
            Action::Put(..) => self.puts.entry(id).or_default().push(at),
            Action::Take(event) => self.takes.entry(id).or_default().push(event),
            Action::Rollback => drop((self.puts.remove(&id), self.takes.remove(&id))),
            Action::Commit => {
                self.queue.extend(self.puts.remove(&id).unwrap_or_default());
                let taken = [self.takes.remove(&id), self.open_takes.remove(&id)];
                self.delivered.extend(taken.into_iter().flatten().flatten());
                while (self.queue.pop_front_if(|it| self.delivered.remove(it))).is_some() {}
            }
        }
    }

    fn finish(mut self, logs: &mut Logs, last_order: u64) -> Result<Backlog, Failure> {
        for &at in self.gaps.values() {
            self.doubts.push(format!(
                "records are damaged from {}; their events are lost, or repeated if they were takes",
                logs.place(at)
            ));
        }
        // What was damaged may have been the commit of these.
        if !self.gaps.is_empty() {
            self.queue.extend(self.puts.into_values().flatten());
        }
        self.queue.retain(|at| !self.delivered.contains(at));
        let mut needed = BTreeSet::new();
        needed.extend(self.queue.iter().map(|at| at.log));
        needed.into_iter().try_for_each(|id| logs.check(id))?;
        Ok(Backlog {
            events: self.queue.into(),
            open_takes: self.open_takes,
            last_order,
            doubts: self.doubts,
        })
    }
}
