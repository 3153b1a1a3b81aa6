//! The part of a channel that lives in memory only: which pending events nobody has taken.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use wal::disk::Disk;
use wal::{ClaimId, LogView, Ranges, State};

use super::cache::Cache;
use super::delivery::Wish;
use super::events::Framed;
use super::meter::{Gauge, Meter, Sample};
use super::types::DEFAULT_MAX_BYTES;
use super::vitals::SinkMeter;
use super::{ChannelSettings, Signal};

/// Shared by a channel's writer and its sinks.
pub struct Queue {
    pub name: String,
    pub view: LogView,
    pub settings: ChannelSettings,
    pub inner: Mutex<Inner>,
    pub meter: Meter,
    pub gauge: Mutex<Gauge>,
    pub sink_meters: Mutex<BTreeMap<String, SinkMeter>>,
}

pub struct Inner {
    /// Durable, pending, and neither claimed nor in a sink's hands.
    pub ready: Ranges,
    pub cache: Cache,
    /// How many events each sink has staged and not yet claimed.
    pub staged: BTreeMap<String, u64>,
    pub next_claim: ClaimId,
    /// Whether the log has no room, so that sinks should not sit on what they have staged.
    pub cramped: bool,
    /// Whether the sources are done, so that sinks stop once all is delivered.
    pub draining: bool,
    /// Whether the writer has it in the books that the channel is full.
    pub reported_full: bool,
    pub sinks: Vec<Signal>,
    /// The sinks that an operator wants to give up their claims.
    pub wishes: BTreeMap<String, Wish>,
}

impl Queue {
    pub fn new(name: String, view: LogView, settings: ChannelSettings, disk: &dyn Disk) -> Queue {
        let state = view.state();
        let mut ready = state.pending.clone();
        state
            .claims
            .values()
            .for_each(|claim| ready.subtract(&claim.events));
        let next_claim = state
            .claims
            .keys()
            .last()
            .map_or(0, |id| id.0.saturating_add(1));
        let start = Sample {
            ticks_ms: disk.ticks_ms(),
            accepted: deliverable(&state),
            backlog: state.pending.count(),
        };
        drop(state);
        let inner = Inner {
            ready,
            cache: Cache::new(settings.cache_bytes, settings.cache_events),
            staged: BTreeMap::new(),
            next_claim: ClaimId(next_claim),
            cramped: false,
            draining: false,
            reported_full: false,
            sinks: Vec::new(),
            wishes: BTreeMap::new(),
        };
        Queue {
            name,
            view,
            settings,
            inner: Mutex::new(inner),
            meter: Meter::new(disk.wall_ms()),
            gauge: Mutex::new(Gauge::new(start)),
            sink_meters: Mutex::default(),
        }
    }

    /// The pending events that count against the channel's capacity.
    pub fn backlog(&self) -> u64 {
        let staged: u64 = self.inner.lock().staged.values().sum();
        self.view.state().pending.count().saturating_sub(staged)
    }

    pub fn sample(&self, ticks_ms: u64) -> Sample {
        let accepted = deliverable(&self.view.state());
        Sample {
            ticks_ms,
            accepted,
            backlog: self.backlog(),
        }
    }

    /// Whether undelivered events take so much of the log that staged ones should be claimed now,
    /// before a source has to wait or an optional channel to skip.
    pub fn is_filling(&self) -> bool {
        let state = self.view.state();
        let held = state.segments.values().filter(|segment| segment.live > 0);
        let held_bytes: u64 = held.map(|segment| segment.file_bytes).sum();
        // A log that only its capacity limits would otherwise grow with the file.
        held_bytes > self.settings.limits.max_bytes.unwrap_or(DEFAULT_MAX_BYTES) / 4 * 3
    }

    /// Changes something that sinks may be waiting for, and wakes them.
    pub fn announce(&self, change: impl FnOnce(&mut Inner)) {
        let mut inner = self.inner.lock();
        change(&mut inner);
        inner.sinks.iter().for_each(Signal::wake);
    }

    /// Offers those of `events` that are still pending to the sinks again.
    pub fn release(&self, events: &Ranges) {
        let pending = self.view.state().pending.among(events);
        if !pending.is_empty() {
            self.announce(|inner| inner.ready.extend(pending.iter()));
        }
    }
}

/// The accepted events less those that will not go to a sink, so that setting some aside is no traffic.
fn deliverable(state: &State) -> u64 {
    state
        .counters
        .delivered
        .saturating_add(state.pending.count())
}

impl Inner {
    /// Shows sinks a frame that has become durable.
    pub fn publish(&mut self, frame: Framed) {
        self.ready.insert(frame.numbers());
        if !self.sinks.is_empty() {
            self.cache.offer(frame);
        }
    }

    /// Takes `events` out of the sinks' reach.
    pub fn withdraw(&mut self, events: &Ranges) {
        self.ready.subtract(events);
        self.cache.forget_all_before(&self.ready);
    }
}
