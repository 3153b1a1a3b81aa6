//! Gives up claims in doubt: after the group's timeout, or at an operator's wish.
//!
//! Each sink does it itself, between two of its steps: so no other sink need stop, and the one that
//! fails stays known as failing.

use tokio::sync::oneshot;

use super::{Delivery, Open};
use crate::channel::roster::HUNG_MS;
use crate::channel::{Channel, Failure, Fault, status};

/// Where a sink says how many events it has given up. It gives up none if nobody waits any more.
pub type Wish = oneshot::Sender<u64>;

impl Channel {
    /// Asks `sink`, or all, at once. The future tells how many events that was, once it is durable.
    /// There is none if the channel has no sink to ask.
    pub fn release(
        &self,
        sink: Option<&str>,
    ) -> Option<impl Future<Output = Result<u64, Failure>> + use<>> {
        let sinks = status::run(&self.view().state()).sinks;
        let mut answers = Vec::new();
        self.queue.announce(|inner| {
            for own in sinks
                .iter()
                .filter(|own| sink.is_none_or(|only| only == own.name))
            {
                let (wish, answer) = oneshot::channel();
                inner.wishes.insert(own.name.clone(), wish);
                answers.push(answer);
            }
        });
        let (channel, is_asked) = (self.clone(), !answers.is_empty());
        is_asked.then_some(async move {
            let mut events = 0;
            for answer in answers {
                events += answer
                    .await
                    .map_err(|_| "a sink has stopped meanwhile; run this again")?;
            }
            channel.commit(Vec::new()).await?;
            Ok(events)
        })
    }
}

impl Delivery {
    /// Gives up the claims that have been in doubt for longer than the sink's group allows.
    pub(super) fn hand_over_old_claims(&mut self) {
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
    pub(super) fn release_claims_in_doubt(&mut self) -> u64 {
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
}
