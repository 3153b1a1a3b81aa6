//! What follows when a sink fails, and when it works again.

use super::Delivery;
use crate::channel::{Counter, Failure, Fault};

impl Delivery {
    pub(super) fn succeed(&mut self) {
        self.backoff.reset();
        self.seat.succeeded();
        self.meter.succeed(self.channel.disk().wall_ms());
        if let Some(change) = self.reporter.clear() {
            self.channel.commit_soon(change);
        }
    }

    /// Has the sink forget what is under way, and rest.
    pub(super) fn set_back(&mut self) {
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

    pub(super) fn fail(&mut self, failure: &Failure) {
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
