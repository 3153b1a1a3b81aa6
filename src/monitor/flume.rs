//! Flume's counters, under its names and with its text for each value.

use std::collections::BTreeMap;

use crate::channel::Counter::{self, *};
use crate::channel::Reading;
use crate::inspect::{ChannelReport, Report, Status};

const OF_KAFKA_SOURCE: &[Counter] = &[KafkaEventGetTimer, KafkaCommitTimer, KafkaEmptyCount];
const OF_KAFKA_SINK: &[Counter] = &[KafkaEventSendTimer, RollbackCount];
const OF_KAFKA_CHANNEL: &[Counter] = &[
    KafkaEventGetTimer,
    KafkaEventSendTimer,
    KafkaCommitTimer,
    RollbackCount,
];

/// One component.
pub struct Entry<'a> {
    /// `SOURCE`, `CHANNEL` or `SINK`.
    pub kind: &'static str,
    pub name: &'a str,
    pub values: BTreeMap<String, String>,
}

/// The components of `report` that are running.
pub fn entries(report: &Report) -> Vec<Entry<'_>> {
    let sources = report.sources.iter().filter_map(|own| {
        let counters = with_kafka(Counter::OF_SOURCE, &own.kind, OF_KAFKA_SOURCE);
        Some(Entry::new(
            "SOURCE",
            &own.name,
            own.reading.as_ref()?,
            counters,
        ))
    });
    let sinks = report.sinks.iter().filter_map(|own| {
        let counters = with_kafka(Counter::OF_SINK, &own.kind, OF_KAFKA_SINK);
        Some(Entry::new(
            "SINK",
            &own.name,
            own.reading.as_ref()?,
            counters,
        ))
    });
    sources
        .chain(report.channels.iter().filter_map(channel))
        .chain(sinks)
        .collect()
}

fn with_kafka(usual: &[Counter], kind: &str, of_kafka: &[Counter]) -> Vec<Counter> {
    let is_kafka = kind.to_ascii_lowercase().contains("kafka");
    [usual, if is_kafka { of_kafka } else { &[] }].concat()
}

fn channel(own: &ChannelReport) -> Option<Entry<'_>> {
    let vitals = own.vitals.as_ref()?;
    let counters = with_kafka(Counter::OF_CHANNEL, &own.kind, OF_KAFKA_CHANNEL);
    let mut entry = Entry::new("CHANNEL", &own.name, &vitals.reading, counters);
    let of_sinks = |counter| {
        vitals
            .sinks
            .values()
            .map(|sink| sink.reading.count(counter))
            .sum()
    };
    let (capacity, percent) = own
        .fill
        .as_ref()
        .map_or((0, 0.0), |fill| (fill.events, fill.percent));
    let is_unhealthy = own.status == Status::Damaged || vitals.reading.failure().is_some();
    let counts = [
        ("ChannelSize", own.backlog()),
        ("ChannelCapacity", capacity),
        (
            "EventPutAttemptCount",
            vitals.reading.count(EventPutSuccessCount),
        ),
        ("EventTakeAttemptCount", of_sinks(EventDrainAttemptCount)),
        ("EventTakeSuccessCount", of_sinks(EventDrainSuccessCount)),
        ("CheckpointBackupWriteErrorCount", 0),
        ("Closed", 0),
        ("Unhealthy", is_unhealthy.into()),
    ];
    counts
        .into_iter()
        .for_each(|(name, count)| entry.set(name, count));
    entry.set("ChannelFillPercentage", java_double(percent));
    entry.set("Open", true);
    Some(entry)
}

impl<'a> Entry<'a> {
    fn new(
        kind: &'static str,
        name: &'a str,
        reading: &Reading,
        counters: Vec<Counter>,
    ) -> Entry<'a> {
        let value = |counter: Counter| (format!("{counter:?}"), reading.count(counter).to_string());
        let mut entry = Entry {
            kind,
            name,
            values: counters.into_iter().map(value).collect(),
        };
        entry.set("Type", kind);
        entry.set("StartTime", reading.started_ms);
        entry.set("StopTime", 0);
        entry
    }

    fn set(&mut self, name: &str, value: impl ToString) {
        self.values.insert(name.to_owned(), value.to_string());
    }
}

/// A number from 0 to 100 as Java prints it.
fn java_double(value: f64) -> String {
    match format!("{value:e}").split_once('e') {
        Some((digits, exponent)) if value > 0.0 && value < 0.001 => {
            let point = if digits.contains('.') { "" } else { ".0" };
            format!("{digits}{point}E{exponent}")
        }
        _ => format!("{value:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_printed_as_in_java() {
        let printed = [0.0, 100.0, 12.5, 0.001, 0.0001, 0.00000025].map(java_double);
        assert_eq!(
            printed,
            ["0.0", "100.0", "12.5", "0.001", "1.0E-4", "2.5E-7"]
        );
    }
}
