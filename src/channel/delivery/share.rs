//! How much of a channel one sink may hold.
//!
//! Claims in doubt must leave room for the events that the other sinks of its group could deliver.

use super::Delivery;
use crate::channel::Appetite;

impl Delivery {
    /// How much the sink may take now, if anything.
    pub(super) fn appetite(&self) -> Option<Appetite> {
        let mut appetite = self.sink.appetite(&**self.channel.disk());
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
