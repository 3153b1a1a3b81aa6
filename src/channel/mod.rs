//! The queue on top of a log. Every type of channel is this one.
//!
//! A source hands events to an [`Inlet`]. The [`Committer`] of its channels makes them durable, and
//! only then shows them to sinks. A [`Delivery`] takes them from there through a [`Sink`].

mod cache;
mod committer;
mod delivery;
mod events;
mod fault;
mod inlet;
mod lane;
mod meter;
mod queue;
mod receipt;

mod request;
mod roster;
mod round;
mod signal;
mod sink;
pub mod status;
mod succession;
mod types;
mod vitals;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use wal::disk::Disk;
use wal::{Change, Claim, ClaimId, Damage, LogView, Owned, Ranges};

pub use committer::Committer;
pub use delivery::Delivery;
use events::Fetched;
pub use events::{Events, Fetcher};
pub use fault::Fault;
pub use inlet::{Inlet, Routed, Target};
pub use meter::{Counter, Meter, Rates, Reading, SYNC_BOUNDS_US, Syncs};
use queue::Queue;
pub use receipt::Receipt;
use request::BookRequest;
pub use request::{Recall, payload};
pub use roster::{Order, Seat, Sharing};
pub use signal::{Signal, Stopped};
pub use sink::{Appetite, Failure, Guarantee, OpenClaim, Outcome, Progress, Sink, Stage};
pub use succession::SinkName;
pub use types::{COMMON, ChannelSettings, FlumeDirs, TYPES, read as read_settings};

pub use vitals::{ChannelVitals, SinkVitals};

/// The longest that a change which nobody waits for is held back, to share a sync.
const SOON_MS: u64 = 100;

/// What a writer or a delivery wants after a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Another step at once.
    Again,
    /// Another when it is woken, or at this time in [`Disk::ticks_ms`].
    Wait(Option<u64>),
    /// None.
    Done,
}

impl Step {
    /// Waits as asked, and tells whether to go on.
    fn rest(self, signal: &Signal, disk: &dyn Disk) -> bool {
        if let Step::Wait(until) = self {
            signal.wait(
                until.map(|until| Duration::from_millis(until.saturating_sub(disk.ticks_ms()))),
            );
        }
        self != Step::Done
    }
}

/// A handle on a channel.
#[derive(Clone)]
pub struct Channel {
    queue: Arc<Queue>,
    /// The index of its log in the group.
    log: usize,
    committer: Arc<Committer>,
}

impl Channel {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.queue.name
    }

    /// Its log.
    pub fn view(&self) -> &LogView {
        &self.queue.view
    }

    /// The local disk and the clocks.
    pub fn disk(&self) -> &Arc<dyn Disk> {
        &self.committer.disk
    }

    /// Has the sinks stop once everything is delivered.
    pub fn drain(&self) {
        self.queue.announce(|inner| inner.draining = true);
    }

    /// Commits `changes` to the books.
    pub fn commit(&self, changes: Vec<Change>) -> Receipt {
        self.book(changes, Ranges::default(), 0)
    }

    /// Commits `changes`, and then offers the sinks those of `freed` that are pending. No sink may
    /// have any of them, nor any event that the changes reject.
    pub fn amend(&self, changes: Vec<Change>, freed: Ranges) -> Receipt {
        self.book(changes, freed, 0)
    }

    /// Counts possible repeats that no claim stands for.
    pub fn count_repeats(&self, possible_repeats: u64) {
        let id = self.next_claim();
        self.commit(vec![Change::Void {
            id,
            possible_repeats,
        }]);
    }

    /// Commits `change` with the next round, or within 100 ms.
    pub fn commit_soon(&self, change: Change) -> Receipt {
        self.book(
            vec![change],
            Ranges::default(),
            self.disk().ticks_ms() + SOON_MS,
        )
    }

    fn book(&self, changes: Vec<Change>, release: Ranges, due_ms: u64) -> Receipt {
        let (promise, receipt) = receipt::promise(Signal::default());
        self.committer.book(BookRequest {
            log: self.log,
            changes,
            release,
            due_ms,
            promise,
        });
        receipt
    }

    fn owned(&self, owner: &str) -> Owned {
        self.view()
            .state()
            .owners
            .get(owner)
            .cloned()
            .unwrap_or_default()
    }

    fn has_ready(&self) -> bool {
        !self.queue.inner.lock().ready.is_empty()
    }

    /// Takes the oldest events that no sink has, from the cache or else from the log.
    fn take(&self, fetcher: &mut Fetcher, appetite: Appetite) -> Result<Events, wal::Error> {
        let mut events = Events::default();
        let left = |events: &Events| appetite.events.max(1) - events.numbers().count();
        while left(&events) > 0 && events.bytes() < appetite.bytes.max(1) {
            let inner = self.queue.inner.lock();
            let Some(first) = inner.ready.first().map(|range| range.start) else {
                break;
            };
            let cached = inner.cache.get(first).cloned();
            drop(inner);
            let fetched = match cached
                .as_ref()
                .map_or_else(|| fetcher.fetch(first), |f| Ok(Fetched::Frame(f)))
            {
                Err(_) if !events.is_empty() => break,
                fetched => {
                    fetched.inspect_err(|_| self.meter().add(Counter::EventTakeErrorCount, 1))?
                }
            };

            // Another sink may have taken it while we read.
            let mut inner = self.queue.inner.lock();
            let Some((ready, ())) = inner.ready.get(first) else {
                continue;
            };
            match fetched {
                Fetched::Frame(frame) => {
                    let wanted = first..ready.end.min(first.saturating_add(left(&events)));
                    inner.withdraw(&events.push(frame, wanted).into());
                }
                Fetched::Damaged(mut damage) => {
                    damage.lost = inner.ready.among(&damage.lost);
                    inner.withdraw(&damage.lost);
                    drop(inner);
                    report_damage(&self.queue, &damage);
                    self.book(vec![Change::Damaged(damage.clone())], damage.lost, 0);
                }
                Fetched::Gone => inner.withdraw(&(first..first + 1).into()),
            }
        }
        Ok(events)
    }

    fn next_claim(&self) -> ClaimId {
        let next = &mut self.queue.inner.lock().next_claim;
        std::mem::replace(next, ClaimId(next.0.wrapping_add(1)))
    }

    /// Gives up a claim. Its events are offered again once that is durable.
    fn void(&self, id: ClaimId, claim: &Claim, in_doubt: bool) -> Receipt {
        let possible_repeats = if in_doubt { claim.events.count() } else { 0 };
        if in_doubt {
            tracing::warn!(
                "channel {:?}: it cannot be known whether sink {:?} delivered {possible_repeats} events, \
                 so they are sent again and may be repeats",
                self.name(),
                claim.sink
            );
        }
        self.book(
            vec![Change::Void {
                id,
                possible_repeats,
            }],
            claim.events.clone(),
            0,
        )
    }

    /// Ends a claim that got part of the way. The rest is offered again once that is durable.
    fn end_claim(&self, id: ClaimId, claim: &Claim, progress: Progress) -> Receipt {
        let Progress {
            delivered,
            rejected,
            possible_repeats,
        } = progress;
        // A settlement of nothing would make a stuck channel look as if it moved.
        let settled = (!delivered.is_empty()).then_some(Change::Settle(id, delivered));
        let rejected = rejected.into_iter().map(|(events, reason)| Change::Reject {
            events,
            reason: reason.into(),
        });
        let void = Change::Void {
            id,
            possible_repeats,
        };
        let changes = settled.into_iter().chain(rejected).chain([void]);
        self.book(changes.collect(), claim.events.clone(), 0)
    }

    fn set_staged(&self, sink: &str, events: u64) {
        let mut inner = self.queue.inner.lock();
        if inner.staged.get(sink).copied().unwrap_or(0) != events {
            inner.staged.insert(sink.to_owned(), events);
            self.commit_soon(status::set_staged(inner.staged.values().sum()));
        }
    }

    /// Dead letters that have no room hold the channel up, rather than vanish.
    fn check_dead_letter_room(&self, more: u64) -> Result<(), Failure> {
        let (held, capacity) = (
            self.view().state().dead.count(),
            self.queue.settings.dead_letter_capacity,
        );
        if more > 0 && held >= capacity {
            return Err(Fault::DeadLetters.because(format!(
                "the channel holds {held} dead letters, and deadLetterCapacity is {capacity}"
            )));
        }
        Ok(())
    }
}

fn report_damage(queue: &Queue, damage: &Damage) {
    tracing::error!(
        "channel {:?} is damaged in {:?}: {damage}. The rest is delivered, and the segment is kept as {}",
        queue.name,
        queue.view.dir(),
        damage.place.segment.set_aside_name()
    );
}
