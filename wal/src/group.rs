//! Commits that are all or nothing across several logs.
//!
//! A round has one epoch, names its logs in each of them, and is synced in all before the next
//! begins. So only a log's last commit can be in doubt, and recovery can tell from the logs alone
//! whether its round is whole. A round that failed is void once any of its logs says so, and so the
//! others go on without a log whose disk fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::disk::Disk;
use crate::log::{Chore, Prepared};
use crate::{Context, Entry, Epoch, Error, Log, Sequence};

/// Commits that tidying may make in one go. More are needed only if a snapshot fills a segment.
const MAX_CHORES: usize = 8;

/// What to commit, by the index of the log in its group.
pub type Round = BTreeMap<usize, Entry>;

/// Proof that a round is synced in all its logs. Only a [`Group`] can make one.
#[must_use]
#[derive(Debug)]
pub struct Durable {
    firsts: BTreeMap<usize, Sequence>,
}

/// Why a round was not committed. No later round will see any of it, so it can be tried again.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Refusal {
    /// The log that could not take its share.
    pub log: usize,
    /// Why.
    pub error: Error,
}

/// Logs with one writer.
pub struct Group {
    disk: Arc<dyn Disk>,
    logs: Vec<Log>,
    next_epoch: Arc<AtomicU64>,
}

impl Durable {
    /// The number of the first event that the round appended to a log that was part of it.
    pub fn first(&self, log: usize) -> Sequence {
        self.firsts[&log]
    }
}

impl Group {
    pub(crate) fn new(disk: Arc<dyn Disk>, logs: Vec<Log>, next_epoch: Arc<AtomicU64>) -> Group {
        Group {
            disk,
            logs,
            next_epoch,
        }
    }

    pub(crate) fn into_logs(self) -> Vec<Log> {
        self.logs
    }

    /// The logs.
    pub fn logs(&self) -> &[Log] {
        &self.logs
    }

    /// Commits `round`, at the cost of one sync for each of its logs.
    pub fn commit(&mut self, round: &Round) -> Result<Durable, Refusal> {
        self.run(round, false)
    }

    /// Frees the segments of one log, and seals and shrinks it if it is idle. Call it after commits,
    /// and again at the time that it gives, in [`Disk::ticks_ms`].
    pub fn tidy(&mut self, log: usize) -> Result<Option<u64>, Refusal> {
        self.do_chores(log, false)?;
        Ok(self.logs[log].tidy_at())
    }

    /// Seals and shrinks now all the logs that can be, and gives the first refusal.
    pub fn close(&mut self) -> Result<(), Refusal> {
        let closed = Vec::from_iter((0..self.logs.len()).map(|log| self.do_chores(log, true)));
        closed.into_iter().collect()
    }

    fn do_chores(&mut self, log: usize, closing: bool) -> Result<(), Refusal> {
        for _ in 0..MAX_CHORES {
            let Some(chore) = self.logs[log].tidy(closing) else {
                break;
            };
            let round = Round::from([(log, Entry::default())]);
            let _ = self.run(&round, chore == Chore::Snapshot)?;
        }
        Ok(())
    }

    fn run(&mut self, round: &Round, force_snapshot: bool) -> Result<Durable, Refusal> {
        self.void_failed_commits(round)?;
        let prepared = self.prepare(round, force_snapshot)?;
        let began_ms = self.disk.ticks_ms();
        if let Err(refusal) = self.write_and_sync(&prepared) {
            round.keys().for_each(|&index| self.logs[index].doubt());
            return Err(refusal);
        }
        let took_ms = self.disk.ticks_ms() - began_ms;
        round
            .keys()
            .for_each(|&index| self.logs[index].view().timed(took_ms, false));
        let apply = |(index, prepared): (usize, _)| (index, self.logs[index].apply(prepared));
        let firsts = prepared.into_iter().map(apply).collect();
        Ok(Durable { firsts })
    }

    /// This comes before anything of `round` is written, so a disk that still fails puts no other
    /// log in doubt.
    fn void_failed_commits(&mut self, round: &Round) -> Result<(), Refusal> {
        for &index in round.keys() {
            if self.logs[index].is_in_doubt() {
                self.logs[index]
                    .reopen(Vec::new())
                    .map_err(refusal(index))?;
            }
        }
        Ok(())
    }

    fn prepare(
        &mut self,
        round: &Round,
        force_snapshot: bool,
    ) -> Result<Vec<(usize, Prepared)>, Refusal> {
        let epoch = Epoch(self.next_epoch.fetch_add(1, Ordering::Relaxed));
        let ids: Vec<_> = round.keys().map(|&index| self.logs[index].id()).collect();
        let prepare = |(&index, entry): (&usize, _)| {
            let log = &mut self.logs[index];
            let peers = ids.iter().copied().filter(|&id| id != log.id()).collect();
            let prepared = log.prepare(entry, epoch, peers, force_snapshot);
            Ok((index, prepared.map_err(refusal(index))?))
        };
        round.iter().map(prepare).collect()
    }

    fn write_and_sync(&self, prepared: &[(usize, Prepared)]) -> Result<(), Refusal> {
        for (index, prepared) in prepared {
            self.logs[*index].write(prepared).map_err(refusal(*index))?;
        }
        let files: Vec<_> = prepared
            .iter()
            .map(|(index, _)| self.logs[*index].file())
            .collect();
        for ((index, _), synced) in prepared.iter().zip(self.disk.sync_all(&files)) {
            synced
                .doing("sync", self.logs[*index].path())
                .map_err(refusal(*index))?;
        }
        Ok(())
    }
}

fn refusal(log: usize) -> impl Fn(Error) -> Refusal {
    move |error| Refusal { log, error }
}
