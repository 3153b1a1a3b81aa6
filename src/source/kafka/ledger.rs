//! The puts that are under way, and the offsets that the group has yet to hear of.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::member::{Member, Offsets};
use super::offsets::Scope;
use crate::channel::{Counter, Recall};
use crate::event::Batch;
use crate::kafka::code;
use crate::source::{Intake, Put, Receipt, Signal};

/// The least time between two commits to the group.
const COMMIT_GAP: Duration = Duration::from_millis(100);
/// How often to look at puts that are under way.
const RECEIPT_POLL: Duration = Duration::from_millis(20);
/// How long puts get to be stored before they are recalled.
const SETTLE_WAIT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Ledger {
    /// Each with the offsets that come next after it.
    puts: VecDeque<(Receipt, Offsets)>,
    recall: Recall,
    /// Since when there are puts of which none has been stored.
    waiting_since: Option<Instant>,
    /// All before these is durable.
    durable: Offsets,
    /// Whether the group may not have all of those.
    is_dirty: bool,
    is_committing: bool,
    committed_at: Option<Instant>,
}

impl Ledger {
    /// Hands over a put, after which come `offsets`. Tells whether it was taken within `limit`.
    pub fn put(
        &mut self,
        intake: &Intake,
        put: Put,
        rejected: Vec<(Batch, String)>,
        offsets: Offsets,
        limit: Duration,
    ) -> bool {
        let handing = intake.put_with_rejected(put, rejected, self.recall.clone());
        let receipt = intake
            .signal()
            .block_until(Some(Instant::now() + limit), handing);
        receipt
            .map(|it| self.puts.push_back((it, offsets)))
            .is_some()
    }

    /// Whether the channel has taken no put for this long.
    pub fn is_stalled(&self, limit: Duration) -> bool {
        self.waiting_since
            .is_some_and(|since| since.elapsed() > limit)
    }

    pub fn has_puts(&self) -> bool {
        !self.puts.is_empty()
    }

    /// Notes that all before `offsets` is durable.
    pub fn advance(&mut self, offsets: Offsets) {
        for (partition, next) in offsets {
            self.is_dirty |= self.durable.insert(partition, next) != Some(next);
        }
    }

    /// Tells the group of what has become durable. Gives the answer to an earlier commit, if any.
    pub fn tend(
        &mut self,
        intake: &Intake,
        member: &Member,
        scope: &Scope,
    ) -> Option<Result<(), Code>> {
        while let Some((_, offsets)) = self.puts.pop_front_if(|(receipt, _)| receipt.is_done()) {
            self.advance(offsets);
            self.waiting_since = None;
        }
        self.waiting_since = self
            .has_puts()
            .then(|| self.waiting_since.unwrap_or_else(Instant::now));
        let answer = self.hear(intake, member);
        if self
            .committed_at
            .is_none_or(|at| at.elapsed() >= COMMIT_GAP)
        {
            return self.commit(member, scope).err().map(Err).or(answer);
        }
        answer
    }

    /// How soon [`tend`](Self::tend) has work that nothing will announce.
    pub fn due(&self) -> Option<Duration> {
        (self.has_puts() || (self.is_dirty && !self.is_committing)).then_some(RECEIPT_POLL)
    }

    /// Ends all puts, one way or the other, and tells the group. The partitions must be given up
    /// afterwards.
    pub fn settle(mut self, member: &Member, scope: &Scope) {
        // A stop must not end these waits, and the agent does not wait long for us.
        let (waiter, deadline) = (Signal::default(), Instant::now() + SETTLE_WAIT);
        for (mut receipt, offsets) in std::mem::take(&mut self.puts) {
            let outcome = waiter
                .block_until(Some(deadline), &mut receipt)
                .or_else(|| {
                    self.recall.set();
                    waiter.block_until(None, &mut receipt)
                });
            if outcome == Some(Ok(())) {
                self.advance(offsets);
            }
        }
        if !self.durable.is_empty() {
            // librdkafka gives the partitions up only once this is answered.
            let _ = scope
                .for_group(&self.durable)
                .and_then(|list| member.commit(&list));
        }
    }

    fn commit(&mut self, member: &Member, scope: &Scope) -> Result<(), Code> {
        if self.is_dirty && !self.is_committing {
            self.committed_at = Some(Instant::now());
            scope
                .for_group(&self.durable)
                .and_then(|list| member.commit(&list))
                .map_err(|error| code(&error))?;
            (self.is_dirty, self.is_committing) = (false, true);
        }
        Ok(())
    }

    fn hear(&mut self, intake: &Intake, member: &Member) -> Option<Result<(), Code>> {
        let answer = member.committed()?;
        let took = self.committed_at.map_or(0, |at| at.elapsed().as_millis());
        intake.meter().add(Counter::KafkaCommitTimer, took as u64);
        self.is_committing = false;
        self.is_dirty |= answer.is_err();
        Some(answer)
    }
}

impl Drop for Ledger {
    /// Whoever has the partitions next reads again what is not yet stored.
    fn drop(&mut self) {
        self.recall.set();
    }
}
