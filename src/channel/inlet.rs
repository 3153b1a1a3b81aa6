//! A source's way into its channels.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Semaphore;
use wal::{FRAME_BYTES, Owned, Rejection, Update};

use super::receipt::promise;
use super::request::{Outgoing, PutRequest, Share, payload};
use super::{Channel, Counter, Meter, Recall, Receipt, Signal};
use crate::event::Batch;

/// What a source may have handed over that is not yet durable: enough to fill the next round
/// while one is being synced. On a slow disk, it is this times the [stride](wal::LogView::stride).
const BUDGET_BYTES: usize = 8 << 20;

/// What a put costs of the budget beyond its events.
const PUT_OVERHEAD_BYTES: usize = 512;

/// Unlike events, positions are copied on their way into the log, each into allocations of its own.
const POSITION_COPIES: usize = 6;

/// A batch, and where it goes.
pub struct Routed {
    /// The events.
    pub batch: Batch,
    /// Their channels. With none, they are counted and dropped.
    pub targets: Vec<Target>,
    /// Why they go straight to those channels' dead letters, or why they have no channel.
    pub rejected: Option<Rejection>,
}

/// One of a source's channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    /// Its index among the source's channels.
    pub channel: usize,
    /// Whether it is skipped when it is full, rather than waited for.
    pub optional: bool,
}

/// Commits to several channels of one group at once. Puts become durable in the order they came.
pub struct Inlet {
    id: usize,
    owner: String,
    channels: Vec<Channel>,
    /// The channels whose logs hold the source's state. Every change to it goes to them all.
    keepers: Vec<usize>,
    budget: Arc<Semaphore>,
    signal: Signal,
    meter: Meter,
}

impl Inlet {
    /// An inlet into `channels` for the source that stores its state as `owner` in those with the
    /// indices `keepers`, whose logs must have been opened for that owner.
    ///
    /// # Panics
    /// Unless there is a keeper, and all channels are of one group.
    pub fn new(
        owner: String,
        channels: Vec<Channel>,
        keepers: Vec<usize>,
        signal: Signal,
    ) -> Inlet {
        let committer = &channels[keepers[0]].committer;
        assert!(
            channels
                .iter()
                .all(|channel| Arc::ptr_eq(&channel.committer, committer))
        );
        let (id, budget) = committer.inlet(&owner, BUDGET_BYTES);
        Inlet {
            meter: Meter::new(committer.disk.wall_ms()),
            id,
            owner,
            channels,
            keepers,
            budget,
            signal,
        }
    }

    /// The channel that holds the source's state, or the first of several.
    pub fn keeper(&self) -> &Channel {
        &self.channels[self.keepers[0]]
    }

    /// The index of that channel.
    pub fn keeper_index(&self) -> usize {
        self.keepers[0]
    }

    /// Ends the blocking waits for this inlet's receipts when it is stopped.
    pub fn signal(&self) -> &Signal {
        &self.signal
    }

    /// The source's meter.
    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    /// The source's state, as far as it is durable.
    pub fn saved(&self) -> Owned {
        self.keeper().owned(&self.owner)
    }

    /// Whose state that is.
    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// The most events that one put should hold, so that no channel is taken past its capacity
    /// and a small one still has several puts under way.
    pub fn max_events(&self) -> usize {
        let capacities = self
            .channels
            .iter()
            .filter_map(|channel| channel.queue.settings.capacity);
        capacities
            .min()
            .map_or(usize::MAX, |capacity| (capacity as usize / 4).max(1))
    }

    /// The events that wait in its channels.
    pub fn backlog(&self) -> u64 {
        (self
            .channels
            .iter()
            .map(|channel| channel.view().state().pending.count()))
        .sum()
    }

    /// Hands over events and the changes to the source's state, to be committed as one. It waits
    /// only while too much is in flight, which is how a full channel slows its source.
    /// The source `received` this many events for it, before any was dropped.
    pub async fn put(
        &self,
        received: u64,
        routed: Vec<Routed>,
        positions: Vec<(String, Option<Vec<u8>>)>,
        recall: Recall,
    ) -> Receipt {
        self.meter.add(Counter::EventReceivedCount, received);
        self.meter
            .add(Counter::AppendBatchReceivedCount, received.min(1));
        let batch_bytes: usize = routed.iter().map(|routed| routed.batch.bytes()).sum();
        let position_bytes = positions
            .iter()
            .map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len))
            .map(|bytes| bytes * POSITION_COPIES);
        let bytes = PUT_OVERHEAD_BYTES + batch_bytes + position_bytes.sum::<usize>();
        let stride = self
            .channels
            .iter()
            .map(|channel| channel.view().stride())
            .max();
        let cost = (bytes / stride.unwrap_or(1)).min(BUDGET_BYTES);
        let shares = self.shares(routed, positions);
        let budget = self.budget.clone().acquire_many_owned(cost as u32).await;
        let (promise, receipt) = promise(self.signal.clone());
        self.keeper().committer.put(PutRequest {
            inlet: self.id,
            shares,
            promise,
            signal: self.signal.clone(),
            recall,
            received: (self.meter.clone(), received),
            _budget: budget.expect("the budget is never closed"),
        });
        receipt
    }

    /// Waits until no put is in flight.
    pub async fn flush(&self) {
        let _ = self.budget.acquire_many(BUDGET_BYTES as u32).await;
    }

    /// Checksums each batch once, however many channels get it.
    fn shares(&self, routed: Vec<Routed>, values: Vec<(String, Option<Vec<u8>>)>) -> Vec<Share> {
        let mut frames: BTreeMap<Target, Vec<Outgoing>> = BTreeMap::new();
        let mut unrouted = 0;
        for routed in routed.iter().filter(|routed| !routed.batch.is_empty()) {
            if routed.targets.is_empty() {
                unrouted += routed.batch.len() as u64;
                continue;
            }
            for batch in routed.batch.split(FRAME_BYTES) {
                let frame = Outgoing {
                    payload: payload(&batch),
                    batch,
                    rejected: routed.rejected.clone(),
                };
                for &target in &routed.targets {
                    frames.entry(target).or_default().push(frame.clone());
                }
            }
        }
        let share = |target: Target, frames, position| Share {
            log: self.channels[target.channel].log,
            optional: target.optional,
            frames,
            position,
            unrouted: 0,
        };
        let mut shares: Vec<_> = frames
            .into_iter()
            .map(|(to, frames)| share(to, frames, None))
            .collect();
        // A put of nothing at all still needs a round, to be answered in its turn.
        if !values.is_empty() || shares.is_empty() {
            let owner = self.owner.clone();
            let position = Update { owner, values };
            shares.extend(self.keepers.iter().map(|&channel| {
                share(
                    Target {
                        channel,
                        optional: false,
                    },
                    Vec::new(),
                    Some(position.clone()),
                )
            }));
        }
        if unrouted > 0 {
            let keeper = Target {
                channel: self.keeper_index(),
                optional: false,
            };
            shares.push(Share {
                unrouted,
                ..share(keeper, Vec::new(), None)
            });
        }
        shares
    }
}
