//! What a running source, channel or sink has done since it started. None of it is stored.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::status::Problem;
use super::{Appetite, Events, Fault};

/// The time over which rates are averaged.
const WINDOW_MS: u64 = 10_000;

/// The upper bounds of the classes into which syncs are counted, in microseconds.
pub const SYNC_BOUNDS_US: [u64; 10] = [
    500, 1_000, 2_500, 5_000, 10_000, 25_000, 100_000, 250_000, 1_000_000, 10_000_000,
];

macro_rules! counters {
    ($($of:ident: [$($counter:ident),+],)+) => {
        /// Flume's counters, by its names. The channel keeps those of events, batches and failures; a
        /// component may add to the others.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[expect(missing_docs, reason = "docs/monitoring.md describes them")]
        pub enum Counter {
            $($($counter,)+)+
            // Which of these a Kafka component has depends on its kind.
            KafkaEventGetTimer,
            KafkaEventSendTimer,
            KafkaCommitTimer,
            KafkaEmptyCount,
            RollbackCount,
        }

        impl Counter {
            $(
                /// Those that every such component has.
                pub const $of: &[Counter] = &[$(Counter::$counter),+];
            )+
        }
    };
}

counters! {
    OF_SOURCE: [
        EventReceivedCount, EventAcceptedCount, AppendReceivedCount, AppendAcceptedCount,
        AppendBatchReceivedCount, AppendBatchAcceptedCount, OpenConnectionCount, EventReadFail,
        ChannelWriteFail, GenericProcessingFail
    ],
    OF_CHANNEL: [
        EventPutSuccessCount, EventPutErrorCount, EventTakeErrorCount, CheckpointWriteErrorCount
    ],
    OF_SINK: [
        EventDrainAttemptCount, EventDrainSuccessCount, BatchCompleteCount, BatchUnderflowCount,
        BatchEmptyCount, ConnectionCreatedCount, ConnectionClosedCount, ConnectionFailedCount,
        EventWriteFail, ChannelReadFail
    ],
}

/// A shared handle on one component's [`Reading`]. Use it once for a batch, not for each event.
#[derive(Clone, Default)]
pub struct Meter(Arc<Mutex<Reading>>);

/// What a meter shows. Times are by the wall clock.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    /// When the component started.
    pub started_ms: u64,
    /// The counters that are not 0.
    pub counts: BTreeMap<Counter, u64>,
    /// When it began the step that it is in.
    pub busy_since_ms: Option<u64>,
    /// When it began the first step that failed, if none has succeeded since.
    pub failing_since_ms: Option<u64>,
    /// Its last success.
    pub succeeded_ms: Option<u64>,
    /// Its last failure, even if that is over.
    pub last_error: Option<Problem>,
}

/// A channel's traffic of the last seconds, and the durations of its syncs. Its writer feeds it
/// after each commit, so an idle agent needs no timer for it.
pub(super) struct Gauge {
    /// The last of each second. The first is from before the window, or from the start.
    samples: VecDeque<Sample>,
    pub syncs: Syncs,
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub ticks_ms: u64,
    pub accepted: u64,
    pub backlog: u64,
}

/// Events a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    /// Those that were accepted, less those that became dead letters.
    pub incoming: f64,
    /// Those that left the backlog, which staging is enough for.
    pub outgoing: f64,
}

/// How long commits took to be written and synced.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Syncs {
    /// How many took at most each of [`SYNC_BOUNDS_US`].
    pub within: [u64; SYNC_BOUNDS_US.len()],
    /// How many there were.
    pub count: u64,
    /// Their sum.
    pub total_us: u64,
}

impl Meter {
    pub(super) fn new(now_ms: u64) -> Meter {
        let meter = Meter::default();
        meter.0.lock().started_ms = now_ms;
        meter
    }

    /// Adds to a counter.
    pub fn add(&self, counter: Counter, more: u64) {
        *self.0.lock().counts.entry(counter).or_default() += more;
    }

    /// Sets one that can fall, such as [`Counter::OpenConnectionCount`].
    pub fn set(&self, counter: Counter, value: u64) {
        self.0.lock().counts.insert(counter, value);
    }

    /// What it shows now.
    pub fn read(&self) -> Reading {
        self.0.lock().clone()
    }

    /// Counts `events`, which a sink with this `appetite` is about to stage.
    pub(super) fn count_batch(&self, events: &Events, appetite: Appetite) {
        let count = events.numbers().count();
        self.add(Counter::EventDrainAttemptCount, count);
        match count >= appetite.events || events.bytes() >= appetite.bytes {
            true => self.add(Counter::BatchCompleteCount, 1),
            false => self.add(Counter::BatchUnderflowCount, 1),
        }
    }

    /// Brings a counter up to `value`, and never down.
    pub(super) fn raise(&self, counter: Counter, value: u64) {
        let counts = &mut self.0.lock().counts;
        let count = counts.entry(counter).or_default();
        *count = value.max(*count);
    }

    /// Notes when a step began, or with `None` that it has ended.
    pub(super) fn busy_since(&self, at_ms: Option<u64>) {
        self.0.lock().busy_since_ms = at_ms;
    }

    pub(super) fn succeed(&self, now_ms: u64) {
        let mut reading = self.0.lock();
        (reading.succeeded_ms, reading.failing_since_ms) = (Some(now_ms), None);
    }

    pub(super) fn fail(&self, fault: Fault, text: &str, now_ms: u64) {
        let mut reading = self.0.lock();
        let began_ms = reading.busy_since_ms.unwrap_or(now_ms);
        let since_ms = *reading.failing_since_ms.get_or_insert(began_ms);
        reading.last_error = Some(Problem::new(fault, text, since_ms, now_ms));
    }
}

impl Reading {
    /// One counter.
    pub fn count(&self, counter: Counter) -> u64 {
        self.counts.get(&counter).copied().unwrap_or(0)
    }

    /// The last failure, unless a success has followed it.
    pub fn failure(&self) -> Option<&Problem> {
        self.failing_since_ms.and(self.last_error.as_ref())
    }
}

impl Gauge {
    pub fn new(start: Sample) -> Gauge {
        Gauge {
            samples: VecDeque::from([start]),
            syncs: Syncs::default(),
        }
    }

    pub fn note(&mut self, sample: Sample, took: Duration) {
        let same_second = |last: &mut Sample| last.ticks_ms / 1000 == sample.ticks_ms / 1000;
        if self.samples.len() > 1 {
            self.samples.pop_back_if(same_second);
        }
        self.samples.push_back(sample);
        while self.samples[1].ticks_ms + WINDOW_MS <= sample.ticks_ms {
            self.samples.pop_front();
        }
        let took_us = took.as_micros() as u64;
        for (within, bound) in self.syncs.within.iter_mut().zip(SYNC_BOUNDS_US) {
            *within += u64::from(took_us <= bound);
        }
        self.syncs.count += 1;
        self.syncs.total_us += took_us;
    }

    pub fn rates(&self, now: Sample) -> Rates {
        let is_before = |sample: &&Sample| sample.ticks_ms + WINDOW_MS <= now.ticks_ms;
        let then = self.samples.iter().rfind(is_before);
        let then = then.unwrap_or(&self.samples[0]);
        let span_ms = now.ticks_ms.saturating_sub(then.ticks_ms);
        let per_second = |events| events as f64 * 1000.0 / span_ms.clamp(1000, WINDOW_MS) as f64;
        let gone = |sample: &Sample| sample.accepted.saturating_sub(sample.backlog);
        Rates {
            incoming: per_second(now.accepted.saturating_sub(then.accepted)),
            outgoing: per_second(gone(&now).saturating_sub(gone(then))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_follow_the_last_ten_seconds_and_fall_to_zero_with_no_commit() {
        let at = |ticks_ms, accepted, backlog| Sample {
            ticks_ms,
            accepted,
            backlog,
        };
        let mut gauge = Gauge::new(at(0, 0, 0));
        for tenth in 1..=600 {
            gauge.note(at(tenth * 100 - 1, tenth * 10, tenth * 4), Duration::ZERO);
        }
        assert!(gauge.samples.len() <= 12);
        let rates = |incoming, outgoing| Rates { incoming, outgoing };
        assert_eq!(gauge.rates(at(60_000, 6000, 2400)), rates(100.0, 60.0));
        assert_eq!(gauge.rates(at(65_000, 6000, 2400)), rates(50.0, 30.0));
        assert_eq!(gauge.rates(at(99_000, 6000, 2400)), rates(0.0, 0.0));
    }
}
