//! What a sink has to supply. [`Delivery`](super::Delivery) drives it through four steps:
//!
//! 1. **Stage** events somewhere that is not yet final.
//! 2. **Claim** them: the channel commits the sink's token for them.
//! 3. **Finish** the claim, in a way that is safe to repeat with the same token.
//! 4. **Settle**: the channel commits that they are delivered.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use wal::disk::Disk;
use wal::{Change, Ranges, Update};

use super::succession::hand_down_notes;
use super::{Channel, Events, Fetcher, Meter, Signal, status};

/// Why a source or a sink cannot go on now. It is logged, and the step is tried again, for ever.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// What one end of a flow can promise across a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guarantee {
    /// Nothing is lost or repeated there.
    ExactlyOnce,
    /// It falls short in the way that the text says, such as "repeats its last batch after a crash".
    Weaker(&'static str),
}

/// Takes events from a channel to a destination. Its methods run on one thread, and may block.
pub trait Sink: Send {
    /// What it can promise.
    fn guarantee(&self) -> Guarantee;

    /// Prepares `events` without making them visible for good, and claims those that are ready.
    /// The rest stay staged until a later call claims them.
    fn stage(&mut self, events: Events, stage: &mut Stage) -> Result<(), Failure>;

    /// Says that the next of the claims that it has made is durable. A sink whose destination
    /// answers late can set it going now, ahead of [`finish`](Self::finish).
    fn begin(&mut self) {}

    /// Whether finishing the oldest claim that was begun would only wait. If so, the sink wakes
    /// `signal` when that is over, and meanwhile gets more to stage.
    fn is_waiting(&mut self, _signal: &Signal) -> bool {
        false
    }

    /// Makes a claim final. Claims are finished in the order they were made, and before anything
    /// new is staged if they are [retries](OpenClaim::is_retry).
    fn finish(&mut self, claim: &mut OpenClaim) -> Result<Outcome, Failure>;

    /// Forgets all that is staged or under way. It follows every failure: staged events go back to
    /// the channel, and open claims come again as retries.
    fn reset(&mut self) {}

    /// How much to hand to [`stage`](Self::stage) next.
    fn appetite(&self, _disk: &dyn Disk) -> Appetite {
        Appetite::default()
    }

    /// Lets go of the destination, after all other calls. It fails if events that are settled may
    /// not have arrived after all.
    fn close(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    /// How much longer than other sinks it may take to stop. If a sink that asks for any does not
    /// [`close`](Self::close) within that time, or fails to, the agent exits with 1.
    fn time_to_stop(&self) -> Duration {
        Duration::ZERO
    }

    /// When to call [`tick`](Self::tick), in [`Disk::ticks_ms`].
    fn due_ms(&self) -> Option<u64> {
        None
    }

    /// Does timed work. All earlier claims are durably settled or void by then, so a file can be
    /// rolled.
    fn tick(&mut self, _stage: &mut Stage) -> Result<(), Failure> {
        Ok(())
    }

    /// Claims all that is staged, because the agent stops or the log is filling up.
    fn flush(&mut self, _stage: &mut Stage) -> Result<(), Failure> {
        Ok(())
    }
}

/// How much a sink takes at once.
#[derive(Clone, Copy, Debug)]
pub struct Appetite {
    /// Never more events than this.
    pub events: u64,
    /// No further frame once there are this many bytes. The default is no limit of the sink's own,
    /// and grows on a slow disk.
    pub bytes: usize,
    /// How many claims may be open. With two, one is being committed while the other is finished.
    pub claims: usize,
}

impl Default for Appetite {
    fn default() -> Self {
        Appetite {
            events: u64::MAX,
            bytes: 8 << 20,
            claims: 2,
        }
    }
}

/// How finishing a claim ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The events are at the destination, durably.
    Done,
    /// None of them is there or ever will be. They are staged again.
    NotDone,
    /// The evidence is gone for good. They are staged again, and counted as possible repeats.
    Unknown,
}

/// How far a sink came with a claim whose events it sends bit by bit. The others are staged again.
#[derive(Debug, Default)]
pub struct Progress {
    /// The events that are at the destination.
    pub delivered: Ranges,
    /// Those that it will never take, with the reason.
    pub rejected: Vec<(Ranges, String)>,
    /// How many of the others may have arrived all the same.
    pub possible_repeats: u64,
}

/// Collects what a sink decides while it stages. If the call fails, only its notes count.
pub struct Stage<'a> {
    pub(super) channel: &'a Channel,
    pub(super) owner: &'a str,
    pub(super) meter: &'a Meter,
    pub(super) claims: Vec<(Ranges, Vec<u8>)>,
    pub(super) rejected: Vec<(Ranges, String)>,
    pub(super) unwanted: Ranges,
}

impl Stage<'_> {
    /// Claims staged events. `token` must tell all that finishing needs, even after a restart with
    /// other settings or another name.
    pub fn claim(&mut self, events: Ranges, token: Vec<u8>) {
        self.claims.push((events, token));
    }

    /// Sends staged events that can never be delivered to the dead letters.
    pub fn reject(&mut self, events: Ranges, reason: impl Into<String>) {
        self.rejected.push((events, reason.into()));
    }

    /// Returns staged events to the channel, which offers them again before later ones.
    pub fn put_back(&mut self, events: &Ranges) {
        self.unwanted.extend(events.iter());
    }

    /// Stores a value, or removes it, and waits until that is durable: the name of a temporary
    /// file before it is created, say.
    pub fn note(&self, key: &str, value: Option<Vec<u8>>) -> Result<(), Failure> {
        self.note_all(vec![(key.to_owned(), value)])
    }

    /// As [`note`](Self::note), for any number of values in one commit. All that the sink decided
    /// in earlier calls is durable by then too.
    pub fn note_all(&self, values: Vec<(String, Option<Vec<u8>>)>) -> Result<(), Failure> {
        Ok(self
            .channel
            .commit(vec![update(self.owner, values)])
            .wait()?)
    }

    /// The sink's meter. Events, batches and failures are counted for it.
    pub fn meter(&self) -> &Meter {
        self.meter
    }

    /// Takes over the notes of the sinks of its type that have left the channel, but for keys that
    /// it has itself. Their claims are void by then.
    pub fn inherit_notes(&self) -> Result<(), Failure> {
        self.channel.commit(Vec::new()).wait()?;
        let state = self.channel.view().state();
        let sinks = status::run(&state).sinks;
        // An owner is `sink TYPE NAME`, and a name has no blank.
        let of_type = self.owner.trim_end_matches(|c| c != ' ');
        let has_left = |name: &str| !sinks.iter().any(|sink| sink.name == name);
        let owners = state.owners.keys();
        let left = owners.filter(|owner| owner.strip_prefix(of_type).is_some_and(has_left));
        let changes =
            Vec::from_iter(left.flat_map(|left| hand_down_notes(&state, left, self.owner)));
        drop(state);
        if !changes.is_empty() {
            self.channel.commit(changes).wait()?;
        }
        Ok(())
    }

    /// Counts events that are staged again and may have arrived all the same, for a sink that
    /// claims them only after they have. Like a note, it counts even if the call fails.
    pub fn count_repeats(&self, possible_repeats: u64) {
        self.channel.count_repeats(possible_repeats);
    }

    /// What this sink has stored.
    pub fn notes(&self) -> BTreeMap<String, Vec<u8>> {
        self.channel.owned(self.owner).values
    }

    /// The local disk and the clocks.
    pub fn disk(&self) -> &Arc<dyn Disk> {
        self.channel.disk()
    }
}

/// A claim that is durable and is to be finished.
pub struct OpenClaim<'a> {
    pub(super) channel: &'a Channel,
    pub(super) owner: &'a str,
    pub(super) fetcher: &'a mut Fetcher,
    pub(super) meter: &'a Meter,
    pub(super) events: &'a Ranges,
    pub(super) token: &'a [u8],
    pub(super) is_retry: bool,
    pub(super) progress: Option<Progress>,
}

impl<'a> OpenClaim<'a> {
    /// What the sink gave to [`Stage::claim`].
    pub fn token(&self) -> &'a [u8] {
        self.token
    }

    /// Whether a crash or a failure has come since it was staged, so that it may be partly done.
    pub fn is_retry(&self) -> bool {
        self.is_retry
    }

    /// Ends the claim at `progress`, whatever [`Sink::finish`] then gives, a failure too.
    pub fn end_at(&mut self, progress: Progress) {
        self.progress = Some(progress);
    }

    /// See [`Stage::meter`].
    pub fn meter(&self) -> &'a Meter {
        self.meter
    }

    /// See [`Stage::notes`].
    pub fn notes(&self) -> BTreeMap<String, Vec<u8>> {
        self.channel.owned(self.owner).values
    }

    /// See [`Stage::note_all`].
    pub fn note_all(&self, values: Vec<(String, Option<Vec<u8>>)>) -> Result<(), Failure> {
        Ok(self
            .channel
            .commit(vec![update(self.owner, values)])
            .wait()?)
    }

    /// Removes [notes](Stage::note), no later than the claim is settled. It does not wait.
    pub fn forget_notes(&self, keys: impl Iterator<Item = String>) {
        let removed = keys.map(|key| (key, None));
        self.channel
            .commit_soon(update(self.owner, removed.collect()));
    }

    /// Fails if the channel has no room for another dead letter.
    pub fn check_dead_letter_room(&self) -> Result<(), Failure> {
        self.channel.check_dead_letter_room(1)
    }

    /// Reads the claim's events from the log, less any that damage has cost.
    pub fn events(&mut self) -> Result<Events, Failure> {
        let mut wanted = self.channel.view().state().pending.among(self.events);
        let (events, damage) = self.fetcher.load(&mut wanted, usize::MAX)?;
        for damage in damage {
            super::report_damage(&self.channel.queue, &damage);
            self.channel.commit(vec![Change::Damaged(damage)]);
        }
        Ok(events)
    }

    /// The local disk and the clocks.
    pub fn disk(&self) -> &'a Arc<dyn Disk> {
        self.channel.disk()
    }
}

pub(super) fn update(owner: &str, values: Vec<(String, Option<Vec<u8>>)>) -> Change {
    let owner = owner.to_owned();
    Change::Update(Update { owner, values })
}
