//! How much of a channel one sink may hold, and how soon it takes more.
//!
//! Claims in doubt must leave room for the events that the other sinks of its group could deliver.

use super::Delivery;
use crate::channel::Appetite;

/// A sink that has taken all there was lets a trickle gather for this long, unless this many events
/// come first. Each claim costs two syncs, which would else hold up the source's own.
pub const GATHER_MS: u64 = 3;
const GATHERED_EVENTS: u64 = 512;

impl Delivery {
    /// Until when the events that are ready should wait for more.
    pub(super) fn gathers_until(&self, now: u64) -> Option<u64> {
        let until = self.gathers_until_ms.filter(|&until| now < until)?;
        let capacity = self.channel.queue.settings.capacity.unwrap_or(u64::MAX);
        let inner = self.channel.queue.inner.lock();
        let is_trickle = (1..GATHERED_EVENTS.min(capacity / 8)).contains(&inner.ready.count());
        (is_trickle && !inner.draining && !inner.cramped).then_some(until)
    }

    /// How much the sink may take now, if anything.
    pub(super) fn appetite(&self) -> Option<Appetite> {
        let mut appetite = self.sink.appetite(&**self.channel.disk());
        if appetite.bytes == Appetite::default().bytes {
            appetite.bytes *= self.channel.view().stride();
        }
        if let Some(share) = self.share() {
            let claimed = self.open.iter().map(|open| open.claim.events.count()).sum();
            let left = share.checked_sub(claimed).filter(|&left| left > 0)?;
            appetite.events = appetite.events.min(left);
        }
        (self.open.len() < appetite.claims.max(1)).then_some(appetite)
    }

    /// The most events that it may have claimed, if it is one of a group.
    fn share(&self) -> Option<u64> {
        let members = Some(self.seat.members() as u64).filter(|&members| members > 1)?;
        let settings = &self.channel.queue.settings;
        // Space is freed by whole segments, so claims hold more than their own bytes.
        let by_bytes = (settings.limits.max_bytes).map(|bytes| bytes / 2 / self.event_bytes.max(1));
        let capacity = settings.capacity.into_iter().chain(by_bytes).min()?;
        Some((capacity / (members + 1)).max(1))
    }
}
