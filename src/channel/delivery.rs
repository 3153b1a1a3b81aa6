//! Drives one sink through stage, claim, finish and settle.
//!
//! Invariant: a claim is durable before it is finished, and finished before it is settled. So after
//! a crash each event is either unclaimed, and has not been delivered, or in a claim whose sink can
//! find out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use wal::{Change, Claim, ClaimId, Ranges};

use super::roster::HUNG_MS;
use super::status::{self, Reporter};
use super::{
    Appetite, Channel, Counter, Failure, Fault, Fetcher, Meter, OpenClaim, Outcome, Receipt, Seat,
    Signal, Sink, Stage, Step,
};
use crate::retry::{Backoff, Throttle};
use crate::text::printable;

/// How long a sink that is stopped waits for replies. Its successor finishes what is left.
const LAST_REPLIES_MS: u64 = 3000;

/// Until some have been seen.
const USUAL_EVENT_BYTES: u64 = 1000;

/// A sink's name and type. A claim belongs to the sink that has both.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SinkName {
    /// As in the configuration.
    pub name: String,
    /// The short name of its type.
    pub kind: String,
}

/// A sink at work on a channel.
pub struct Delivery {
    who: SinkName,
    /// The owner of its notes.
    owner: String,
    sink: Box<dyn Sink>,
    channel: Channel,
    fetcher: Fetcher,
    seat: Seat,
    signal: Signal,
    stopping: Arc<AtomicBool>,
    /// Taken from the channel, and not yet claimed.
    staged: Ranges,
    /// Whether the sink has been asked to flush since it last staged.
    flushed: bool,
    open: VecDeque<Open>,
    /// The last settlement and the last voiding.
    settling: Option<Receipt>,
    voiding: Option<Receipt>,
    backoff: Backoff,
    reporter: Reporter,
    /// The usual size of the events that it took last.
    event_bytes: u64,
    /// When a stop no longer waits for replies.
    leaves_at_ms: Option<u64>,
    /// For the news of dead letters.
    throttle: Throttle,
    meter: Meter,
    /// Since when the sink has waited for the answer to its oldest claim, by the wall clock.
    awaits_since_ms: Option<u64>,
}

struct Open {
    id: ClaimId,
    claim: Claim,
    /// Tells when it is durable. There is none once that has been seen.
    receipt: Option<Receipt>,
    is_retry: bool,
}

impl SinkName {
    pub(super) fn owns(&self, claim: &Claim) -> bool {
        claim.sink == self.name && claim.kind == self.kind
    }
}

impl Delivery {
    /// Puts `sink` to work, beginning with the claims that it left open.
    pub fn new(channel: Channel, who: SinkName, sink: Box<dyn Sink>, seat: Seat) -> Delivery {
        let claims = channel.view().state().claims.clone();
        let own = claims.into_iter().filter(|(_, claim)| who.owns(claim));
        let open = own.map(|(id, claim)| Open {
            id,
            claim,
            receipt: None,
            is_retry: true,
        });
        let signal = seat.signal();
        channel.queue.inner.lock().sinks.push(signal.clone());
        seat.leave(channel.disk().ticks_ms());
        Delivery {
            owner: format!("sink {} {}", who.kind, who.name),
            open: open.collect(),
            meter: channel.meter_sink(&who.name),
            fetcher: Fetcher::new(channel.view()),
            reporter: Reporter::new(channel.view(), status::sink_subject(&who.name)),
            who,
            sink,
            channel,
            seat,
            signal,
            stopping: Arc::default(),
            staged: Ranges::default(),
            flushed: true,
            settling: None,
            voiding: None,
            awaits_since_ms: None,
            backoff: Backoff::default(),
            event_bytes: USUAL_EVENT_BYTES,
            leaves_at_ms: None,
            throttle: Throttle::default(),
        }
    }

    /// Gives what has the sink finish what it has begun, and stop.
    pub fn stopper(&self) -> impl Fn() + use<> {
        let (stopping, signal) = (self.stopping.clone(), self.signal.clone());
        move || {
            stopping.store(true, Ordering::Relaxed);
            signal.wake();
        }
    }

    /// See [`Sink::time_to_stop`].
    pub fn time_to_stop(&self) -> std::time::Duration {
        self.sink.time_to_stop()
    }

    /// Delivers until it is stopped, or the channel is drained.
    pub fn run(mut self) {
        while self.step().rest(&self.signal, &**self.channel.disk()) {}
    }

    /// Takes one step, and never waits for the log.
    pub fn step(&mut self) -> Step {
        let now = self.channel.disk().ticks_ms();
        let mut inner = self.channel.queue.inner.lock();
        let (draining, cramped) = (inner.draining, inner.cramped);
        let wish = inner.wishes.remove(&self.who.name);
        drop(inner);
        if let Some(wish) = wish.filter(|wish| !wish.is_closed()) {
            let _ = wish.send(self.release_claims_in_doubt());
        }
        let stopping = self.stopping.load(Ordering::Relaxed);
        if draining && self.channel.view().state().pending.is_empty() {
            return Step::Done;
        }
        if let Some(until) = self
            .backoff
            .waiting_until(now)
            .max(self.seat.rests_until(now).filter(|_| self.open.is_empty()))
        {
            return if stopping {
                Step::Done
            } else {
                Step::Wait(Some(until))
            };
        }
        let began_ms = self
            .awaits_since_ms
            .unwrap_or_else(|| self.channel.disk().wall_ms());
        self.meter.busy_since(Some(began_ms));
        let step = self.try_step(now, stopping, draining, draining || cramped);
        let step = step.unwrap_or_else(|failure| {
            self.fail(&failure);
            Step::Again
        });
        self.meter.busy_since(self.awaits_since_ms);
        step
    }

    fn try_step(
        &mut self,
        now: u64,
        stopping: bool,
        draining: bool,
        hurried: bool,
    ) -> Result<Step, Failure> {
        self.begin_durable_claims();
        let is_due = !stopping && self.sink.due_ms().is_some_and(|due| due <= now);
        if !stopping && !is_due && self.stage_more(draining)? {
            return Ok(Step::Again);
        }
        if let Some(first) = self.open.front() {
            if first.receipt.is_some() {
                return Ok(Step::Wait(None));
            }
            if !first.is_retry && self.sink.is_waiting(&self.signal) {
                self.awaits_since_ms
                    .get_or_insert(self.channel.disk().wall_ms());
                let until =
                    stopping.then(|| *self.leaves_at_ms.get_or_insert(now + LAST_REPLIES_MS));
                let is_over = until.is_some_and(|until| until <= now);
                return Ok(if is_over {
                    Step::Done
                } else {
                    Step::Wait(until)
                });
            }
            self.awaits_since_ms = None;
            self.finish_first()?;
            return Ok(Step::Again);
        }
        let is_hoarding = || !self.staged.is_empty() && self.channel.queue.is_filling();
        // A tick that is due has kept the sink from taking more, which would go into the same file.
        if !self.flushed && !is_due && (stopping || hurried || is_hoarding()) {
            self.flushed = true;
            self.call(|sink, stage| sink.flush(stage))?;
            return Ok(Step::Again);
        }
        if stopping {
            return Ok(Step::Done);
        }
        if (is_due || hurried) && (is_under_way(&self.settling) || is_under_way(&self.voiding)) {
            // A file that is rolled may be carried off, and with it the evidence for a claim.
            self.channel.committer.urge();
            return Ok(Step::Wait(None));
        }
        if is_due {
            self.call(|sink, stage| sink.tick(stage))?;
            if self.channel.view().state().pending.is_empty() {
                self.succeed();
            }
            return Ok(Step::Again);
        }
        self.fetcher.release();
        // Events that another sink is to take: it may hang, and then wakes nobody.
        let look_again = self.channel.has_ready().then_some(now + HUNG_MS / 10);
        Ok(Step::Wait(
            self.sink.due_ms().into_iter().chain(look_again).min(),
        ))
    }

    fn begin_durable_claims(&mut self) {
        for open in self.open.iter_mut().filter(|open| open.receipt.is_some()) {
            if is_under_way(&open.receipt) {
                break;
            }
            open.receipt = None;
            if !open.is_retry {
                self.sink.begin();
            }
        }
    }

    /// Stages more events if the sink can take any, and tells whether it did.
    fn stage_more(&mut self, draining: bool) -> Result<bool, Failure> {
        // The events of a void claim come back once that is durable, and go before later ones.
        if is_under_way(&self.voiding) || self.open.iter().any(|open| open.is_retry) {
            return Ok(false);
        }
        let now = self.channel.disk().ticks_ms();
        let appetite = self.channel.has_ready().then(|| self.appetite());
        if let Some(None) = appetite {
            self.seat.pass();
            return Ok(false);
        }
        let (true, Some(Some(appetite))) = (self.seat.is_next(draining, now), appetite) else {
            return Ok(false);
        };
        self.seat.leave(now);
        let events = self.channel.take(&mut self.fetcher, appetite)?;
        if !events.is_empty() {
            self.meter.count_batch(&events, appetite);
            self.event_bytes = events.bytes() as u64 / events.numbers().count();
            self.staged.extend(events.numbers().iter());
            self.flushed = false;
            self.seat.served(&**self.channel.disk());
            self.call(|sink, stage| sink.stage(events, stage))?;
            if self.open.is_empty() {
                self.succeed();
            }
        }
        Ok(true)
    }

    /// How much the sink may take now, if anything. Claims in doubt must leave room in the channel
    /// for the events that the other sinks of its group could deliver.
    fn appetite(&self) -> Option<Appetite> {
        let mut appetite = self.sink.appetite(&**self.channel.disk());
        if let members @ 2.. = self.seat.members() as u64 {
            let settings = &self.channel.queue.settings;
            // Space is freed by whole segments, so claims hold more than their own bytes.
            let by_bytes = settings
                .limits
                .max_bytes
                .map(|bytes| bytes / 2 / self.event_bytes.max(1));
            let capacity = settings.capacity.into_iter().chain(by_bytes).min();
            let share = (capacity.unwrap_or(u64::MAX) / (members + 1)).max(1);
            let claimed = self.open.iter().map(|open| open.claim.events.count()).sum();
            appetite.events = appetite
                .events
                .min(share.checked_sub(claimed).filter(|&left| left > 0)?);
        }
        (self.open.len() < appetite.claims.max(1)).then_some(appetite)
    }

    /// Calls the sink, and commits what it decided.
    fn call(
        &mut self,
        method: impl FnOnce(&mut dyn Sink, &mut Stage) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.seat.leave(self.channel.disk().ticks_ms());
        let mut stage = Stage {
            channel: &self.channel,
            owner: &self.owner,
            meter: &self.meter,
            claims: Vec::new(),
            rejected: Vec::new(),
            unwanted: Ranges::default(),
        };
        method(&mut *self.sink, &mut stage)?;
        let Stage {
            claims,
            rejected,
            unwanted,
            ..
        } = stage;
        self.channel
            .check_dead_letter_room(rejected.iter().map(|(events, _)| events.count()).sum())?;

        if !unwanted.is_empty() {
            self.unstage(&unwanted);
            self.channel.queue.release(&unwanted);
        }
        for (events, reason) in rejected {
            self.unstage(&events);
            self.tell_of_dead_letters(&reason);
            let reason = reason.into();
            self.channel.commit(vec![Change::Reject { events, reason }]);
        }
        for (events, token) in claims {
            self.unstage(&events);
            let id = self.channel.next_claim();
            let claim = Claim {
                sink: self.who.name.clone(),
                kind: self.who.kind.clone(),
                events,
                token,
                at_ms: self.channel.disk().wall_ms(),
            };
            self.open.push_back(Open {
                receipt: Some(self.channel.commit(vec![Change::Claim(id, claim.clone())])),
                id,
                claim,
                is_retry: false,
            });
        }
        self.channel.set_staged(&self.who.name, self.staged.count());
        Ok(())
    }

    fn tell_of_dead_letters(&mut self, reason: &str) {
        if self.throttle.allows(self.channel.disk().ticks_ms()) {
            let (sink, why) = (&self.who.name, printable(reason.as_bytes()));
            tracing::warn!("sink {sink:?}: some events become dead letters: {why}");
        }
    }

    fn unstage(&mut self, events: &Ranges) {
        let before = self.staged.count();
        self.staged.subtract(events);
        assert_eq!(
            before - self.staged.count(),
            events.count(),
            "a sink decides only on what it has staged"
        );
    }

    fn finish_first(&mut self) -> Result<(), Failure> {
        let Some(first) = self.open.front() else {
            return Ok(());
        };
        let mut claim = OpenClaim {
            channel: &self.channel,
            owner: &self.owner,
            fetcher: &mut self.fetcher,
            meter: &self.meter,
            events: &first.claim.events,
            token: &first.claim.token,
            is_retry: first.is_retry,
            progress: None,
        };
        self.seat.leave(self.channel.disk().ticks_ms());
        let outcome = self.sink.finish(&mut claim);
        if let Some(progress) = claim.progress {
            let reason = progress.rejected.first().map(|(_, reason)| reason.clone());
            self.voiding = Some(self.channel.end_claim(first.id, &first.claim, progress));
            self.open.pop_front();
            if let Some(reason) = reason {
                self.tell_of_dead_letters(&reason);
            }
            return outcome.map(|_| self.succeed());
        }
        let outcome = outcome?;
        if outcome == Outcome::Done {
            let settlement = Change::Settle(first.id, first.claim.events.clone());
            self.settling = Some(self.channel.commit_soon(settlement));
            self.succeed();
        } else {
            self.voiding = Some(self.channel.void(
                first.id,
                &first.claim,
                outcome == Outcome::Unknown,
            ));
            // A sink that voids every claim must not spin.
            if self.open.len() == 1 {
                self.backoff.fail(self.channel.disk().ticks_ms());
            }
            // The later claims may be void too, and their events must not be overtaken.
            self.open.iter_mut().for_each(|open| open.is_retry = true);
        }
        self.open.pop_front();
        Ok(())
    }

    /// Gives up the claims that have been in doubt for longer than the sink's group allows.
    fn hand_over_old_claims(&mut self) {
        let age_ms = |open: &Open| {
            self.channel
                .disk()
                .wall_ms()
                .saturating_sub(open.claim.at_ms)
        };
        let limit = self.seat.in_doubt_timeout_ms();
        if self
            .open
            .front()
            .zip(limit)
            .is_some_and(|(open, limit)| age_ms(open) >= limit)
        {
            self.hand_over();
        }
    }

    /// Tells how many events that were. The claims of a sink that works are not in doubt.
    fn release_claims_in_doubt(&mut self) -> u64 {
        let waited_ms = self.awaits_since_ms.map_or(0, |since| {
            self.channel.disk().wall_ms().saturating_sub(since)
        });
        if waited_ms >= HUNG_MS {
            self.fail(&Fault::Silent.because("its destination does not answer"));
        } else if self.open.front().is_some_and(|open| open.is_retry) {
            self.set_back();
        } else {
            return 0;
        }
        self.hand_over()
    }

    fn hand_over(&mut self) -> u64 {
        let mut events = 0;
        for open in self.open.drain(..) {
            events += open.claim.events.count();
            self.voiding = Some(self.channel.void(open.id, &open.claim, true));
        }
        events
    }

    fn succeed(&mut self) {
        self.backoff.reset();
        self.seat.succeeded();
        self.meter.succeed(self.channel.disk().wall_ms());
        if let Some(change) = self.reporter.clear() {
            self.channel.commit_soon(change);
        }
    }

    /// Has the sink forget what is under way, and rest.
    fn set_back(&mut self) {
        self.sink.reset();
        self.awaits_since_ms = None;
        self.fetcher.release();
        self.open.iter_mut().for_each(|open| open.is_retry = true);
        self.channel
            .queue
            .release(&std::mem::take(&mut self.staged));
        self.channel.set_staged(&self.who.name, 0);
        let now = self.channel.disk().ticks_ms();
        self.backoff.fail(now);
        self.seat.failed(now);
    }

    fn fail(&mut self, failure: &Failure) {
        // Until a retry has failed, the sink may well be able to tell.
        if self.open.front().is_some_and(|open| open.is_retry) {
            self.hand_over_old_claims();
        }
        self.set_back();
        let text = format!(
            "sink {:?} cannot deliver: {failure}. Its events stay in channel {:?}, and it keeps trying",
            self.who.name,
            self.channel.name()
        );
        let (fault, disk) = (Fault::of(&**failure), &**self.channel.disk());
        self.meter.fail(fault, &text, disk.wall_ms());
        self.meter.add(Counter::EventWriteFail, 1);
        let lost_touch = matches!(fault, Fault::Unreachable | Fault::Silent);
        self.meter
            .add(Counter::ConnectionFailedCount, lost_touch.into());
        if let Some(change) = self.reporter.fail(fault, &text, disk) {
            self.channel.commit_soon(change);
        }
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.seat.leave(self.channel.disk().ticks_ms());
        self.channel.queue.release(&self.staged);
        self.channel.set_staged(&self.who.name, 0);
        let mut inner = self.channel.queue.inner.lock();
        inner.sinks.retain(|signal| !signal.is(&self.signal));
        inner.wishes.remove(&self.who.name);
    }
}

fn is_under_way(receipt: &Option<Receipt>) -> bool {
    receipt.as_ref().is_some_and(|receipt| !receipt.is_done())
}
