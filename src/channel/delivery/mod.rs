//! Drives one sink through stage, claim, finish and settle.
//!
//! Invariant: a claim is durable before it is finished, and finished before it is settled. So after
//! a crash each event is either unclaimed, and has not been delivered, or in a claim whose sink can
//! find out.

mod doubt;
mod setback;
mod share;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use wal::{Change, Claim, ClaimId, Ranges};

use super::roster::HUNG_MS;
use super::status::{self, Reporter};
use super::{
    Channel, Failure, Fetcher, Meter, OpenClaim, Outcome, Receipt, Seat, Signal, Sink, SinkName,
    Stage, Step,
};
use crate::retry::{Backoff, Throttle};
use crate::text::printable;
pub(super) use doubt::Wish;

/// How long a sink that is stopped waits for replies. Its successor finishes what is left.
const LAST_REPLIES_MS: u64 = 3000;

/// Until some have been seen.
const USUAL_EVENT_BYTES: u64 = 1000;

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
    /// Until this is done, the books may not have what the sink inherits.
    starting: Option<Receipt>,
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
    /// After it has taken all there was, and that was little.
    gathers_until_ms: Option<u64>,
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

impl Delivery {
    /// Puts `sink` to work, once the [start](Channel::start) of `channel` is durable.
    pub fn new(channel: Channel, who: SinkName, sink: Box<dyn Sink>, seat: Seat) -> Delivery {
        let signal = seat.signal();
        channel.queue.inner.lock().sinks.push(signal.clone());
        seat.leave(channel.disk().ticks_ms());
        Delivery {
            owner: who.owner(),
            starting: Some(channel.commit(Vec::new())),
            open: VecDeque::new(),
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
            gathers_until_ms: None,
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

    /// Delivers until it is stopped or the channel is drained, and then [closes](Sink::close) the sink.
    pub fn run(mut self) -> Result<(), Failure> {
        while self.step().rest(&self.signal, &**self.channel.disk()) {}
        self.sink.close()
    }

    /// Takes one step, and never waits for the log.
    pub fn step(&mut self) -> Step {
        let stopping = self.stopping.load(Ordering::Relaxed);
        let wait = |until| {
            if stopping {
                Step::Done
            } else {
                Step::Wait(until)
            }
        };
        if is_under_way(&self.starting) {
            return wait(None);
        }
        if self.starting.take().is_some() {
            self.take_up_open_claims();
        }
        let now = self.channel.disk().ticks_ms();
        let mut inner = self.channel.queue.inner.lock();
        let (draining, cramped) = (inner.draining, inner.cramped);
        let wish = inner.wishes.remove(&self.who.name);
        drop(inner);
        if let Some(wish) = wish.filter(|wish| !wish.is_closed()) {
            let _ = wish.send(self.release_claims_in_doubt());
        }
        if draining && self.channel.view().state().pending.is_empty() {
            return Step::Done;
        }
        if let Some(until) = self
            .backoff
            .waiting_until(now)
            .max(self.seat.rests_until(now).filter(|_| self.open.is_empty()))
        {
            return wait(Some(until));
        }
        let began_ms = self
            .awaits_since_ms
            .unwrap_or_else(|| self.channel.disk().wall_ms());
        self.meter.busy_since(Some(began_ms));
        let gathers_until = self.gathers_until(now);
        let may_take = !stopping && gathers_until.is_none();
        let step = match self.try_step(now, may_take, stopping, draining, draining || cramped) {
            Ok(Step::Wait(until)) => Step::Wait(until.into_iter().chain(gathers_until).min()),
            Ok(step) => step,
            Err(failure) => {
                self.fail(&failure);
                Step::Again
            }
        };
        self.meter.busy_since(self.awaits_since_ms);
        step
    }

    fn take_up_open_claims(&mut self) {
        let claims = self.channel.view().state().claims.clone();
        let own = claims.into_iter().filter(|(_, claim)| self.who.owns(claim));
        self.open.extend(own.map(|(id, claim)| Open {
            id,
            claim,
            receipt: None,
            is_retry: true,
        }));
    }

    fn try_step(
        &mut self,
        now: u64,
        may_take: bool,
        stopping: bool,
        draining: bool,
        hurried: bool,
    ) -> Result<Step, Failure> {
        self.begin_durable_claims();
        let is_due = !stopping && self.sink.due_ms().is_some_and(|due| due <= now);
        if may_take && !is_due && self.stage_more(draining)? {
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
            let is_last = events.bytes() < wal::FRAME_BYTES / 16 && !self.channel.has_ready();
            self.gathers_until_ms = is_last.then_some(now + share::GATHER_MS);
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
