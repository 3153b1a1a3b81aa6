//! What only a running channel can tell of itself and of its sinks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wal::State;

use super::Channel;
use super::meter::{Counter, Meter, Rates, Reading, Syncs};

/// A channel at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelVitals {
    /// The same for all channels that commit together.
    pub group: String,
    /// Of its writer.
    pub reading: Reading,
    /// Its traffic.
    pub rates: Rates,
    /// Its commits.
    pub syncs: Syncs,
    /// Its sinks, by name.
    pub sinks: BTreeMap<String, SinkVitals>,
}

/// A sink at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SinkVitals {
    /// Its meter.
    pub reading: Reading,
    /// The events that it has staged and not yet claimed.
    pub staged: u64,
}

/// A sink's meter, and what the books gave the sink when it started.
pub(super) struct SinkMeter {
    meter: Meter,
    delivered_before: u64,
}

impl Channel {
    /// Its own meter.
    pub fn meter(&self) -> &Meter {
        &self.queue.meter
    }

    /// Reads its meters. It waits for no disk and no sink.
    pub fn vitals(&self) -> ChannelVitals {
        let queue = &self.queue;
        let now = queue.sample(self.disk().ticks_ms());
        // Before the staged events, or one that is settled in between would be counted twice.
        let settled = self.view().state().settled.clone();
        let staged = queue.inner.lock().staged.clone();
        let sink = |(name, own): (&String, &SinkMeter)| {
            let staged = staged.get(name).copied().unwrap_or(0);
            let delivered = settled.get(name).map_or(0, |settled| settled.events);
            // Flume counts an event once it is in an open file, and alerts watch that count grow.
            let drained = delivered.saturating_sub(own.delivered_before) + staged;
            own.meter.raise(Counter::EventDrainSuccessCount, drained);
            let reading = own.meter.read();
            (name.clone(), SinkVitals { reading, staged })
        };
        let sinks = queue.sink_meters.lock().iter().map(sink).collect();
        let gauge = queue.gauge.lock();
        ChannelVitals {
            group: self.committer.name().to_owned(),
            reading: queue.meter.read(),
            rates: gauge.rates(now),
            syncs: gauge.syncs,
            sinks,
        }
    }

    /// A new meter for a sink that starts.
    pub(super) fn meter_sink(&self, name: &str) -> Meter {
        let delivered = |state: &State| state.settled.get(name).map_or(0, |own| own.events);
        let own = SinkMeter {
            meter: Meter::new(self.disk().wall_ms()),
            delivered_before: delivered(&self.view().state()),
        };
        let meter = own.meter.clone();
        self.queue.sink_meters.lock().insert(name.to_owned(), own);
        meter
    }
}
