//! Prometheus's text format. Our own counters of events are the books, so they outlast a restart.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use super::flume;
use super::health::Health;
use crate::channel::{Counter, SYNC_BOUNDS_US};
use crate::inspect::{ChannelReport, Report, SinkReport, SourceReport, SourceState, Status};

/// A name, which ends in `_total` for a counter; its help; and its value for one component.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

#[rustfmt::skip]
const OF_CHANNEL: &[Metric<ChannelReport>] = &[
    ("accepted_events_total", "Events that were committed.", |own| number(own.accepted_events)),
    ("delivered_events_total", "Events that were delivered.", |own| number(own.delivered_events)),
    ("lost_events_total", "Events that damage destroyed.", |own| number(own.lost_events)),
    ("purged_events_total", "Dead letters that an operator destroyed.", |own| number(own.purged_events)),
    ("moved_events_total", "Events that an operator had accepted anew.", |own| number(own.moved_events)),
    ("possible_repeats_total", "Events sent again that may have arrived.", |own| number(own.possible_repeats)),
    ("skipped_events_total", "Events that an optional channel missed.", |own| number(own.skipped_events)),
    ("unrouted_events_total", "Events that a selector mapped nowhere.", |own| number(own.unrouted_events)),
    ("pending_events", "Events that are not yet delivered.", |own| number(own.pending_events)),
    ("staged_events", "Pending events that a sink has staged.", |own| number(own.staged_events)),
    ("pending_bytes", "About what the pending events take.", |own| number(own.pending_bytes)),
    ("dead_letters", "Events that were rejected and are kept.", |own| number(own.dead_letters)),
    ("oldest_event_age_seconds", "The age of the first pending event.", |own| seconds(own.oldest_age_ms.unwrap_or(0))),
    ("fill_ratio", "The part of the nearest limit that is used.", |own| Some(own.fill.as_ref()?.percent / 100.0)),
    ("stuck", "1 if its events have been held up for 10 s.", |own| flag(own.stuck_since_ms.is_some())),
    ("damaged", "1 if it has damage that is not yet repaired.", |own| flag(own.status == Status::Damaged)),
];

#[rustfmt::skip]
const OF_SINK: &[Metric<SinkReport>] = &[
    ("up", "0 if it fails or hangs.", |own| flag(own.trouble_since_ms.is_none())),
    ("delivered_events_total", "Events that it delivered.", |own| number(own.delivered_events)),
    ("failures_total", "Tries that failed.", |own| number(own.reading.as_ref()?.count(Counter::EventWriteFail))),
    ("in_doubt_events", "Events that it claimed before it failed.", |own| number(own.in_doubt_events)),
    ("last_success_timestamp_seconds", "When it last delivered or staged.", |own| seconds(own.last_success_ms?)),
];

#[rustfmt::skip]
const OF_SOURCE: &[Metric<SourceReport>] = &[
    ("up", "0 if it fails, or waits for a channel.", |own| flag(own.state == SourceState::Running)),
    ("accepted_events_total", "Events whose put is durable.", |own| number(own.reading.as_ref()?.count(Counter::EventAcceptedCount))),
    ("problems", "Files that it cannot read, and other problems.", |own| number(own.problems.len() as u64)),
    ("files", "Files that it follows.", |own| number(own.files.as_ref()?.count)),
    ("lag_bytes", "Bytes of those files that are in no channel yet.", |own| number(own.files.as_ref()?.lag_bytes)),
];

/// Flume's values that its own Prometheus reporter has as gauges, and those that it leaves out.
const FLUME_GAUGES: [&str; 4] = [
    "ChannelSize",
    "ChannelCapacity",
    "OpenConnectionCount",
    "Unhealthy",
];
const FLUME_OMITS: [&str; 6] = [
    "Type",
    "StartTime",
    "StopTime",
    "ChannelFillPercentage",
    "Closed",
    "Open",
];

/// Samples by family, since the format wants each family in one piece.
#[derive(Default)]
struct Families(BTreeMap<String, String>);

type Labels<'a> = &'a [(&'a str, &'a str)];

pub fn text(report: &Report) -> String {
    let mut all = Families::default();
    all.agent(report);
    // A stranded log may have the name of one in use. Its finding shows it.
    for own in report.channels.iter().filter(|own| own.configured) {
        all.component("channel", OF_CHANNEL, own, &[("channel", &own.name)]);
        all.syncs(own);
    }
    for own in &report.sinks {
        all.component(
            "sink",
            OF_SINK,
            own,
            &[("sink", &own.name), ("channel", &own.channel)],
        );
    }
    for own in &report.sources {
        all.component("source", OF_SOURCE, own, &[("source", &own.name)]);
    }
    flume::entries(report)
        .iter()
        .for_each(|entry| all.flume(entry));
    all.0.into_values().collect()
}

impl Families {
    fn agent(&mut self, report: &Report) {
        let agent = report.agent.as_deref().unwrap_or_default();
        let labels = [("agent", agent), ("version", env!("CARGO_PKG_VERSION"))];
        self.add("flume_wal_info", "Always 1.", &labels, 1);
        self.add(
            "flume_wal_ready",
            "1 if every source takes events.",
            &[],
            u8::from(Health::of(report).ready),
        );
        if let Some(started) = report.started_ms.and_then(seconds) {
            self.add(
                "flume_wal_start_time_seconds",
                "When the agent started.",
                &[],
                started,
            );
        }
        let mut counts = BTreeMap::new();
        for finding in &report.findings {
            *counts.entry((finding.cause, finding.severity)).or_insert(0) += 1;
        }
        for ((cause, severity), count) in counts {
            let words = serde_json::json!([cause, severity]);
            let word = |at: usize| words[at].as_str().unwrap_or_default();
            self.add(
                "flume_wal_findings",
                "What inspect finds.",
                &[("cause", word(0)), ("severity", word(1))],
                count,
            );
        }
    }

    fn component<T>(&mut self, noun: &str, metrics: &[Metric<T>], own: &T, labels: Labels) {
        for (name, help, value) in metrics {
            if let Some(value) = value(own) {
                self.add(&format!("flume_wal_{noun}_{name}"), help, labels, value);
            }
        }
    }

    fn syncs(&mut self, own: &ChannelReport) {
        const NAME: &str = "flume_wal_channel_sync_seconds";
        let Some(syncs) = own.vitals.as_ref().map(|vitals| vitals.syncs) else {
            return;
        };
        let (lines, channel) = (
            self.family(NAME, "histogram", "The time to write and sync a commit."),
            ("channel", &*own.name),
        );
        let bounds = SYNC_BOUNDS_US.map(|us| (us as f64 / 1e6).to_string());
        for (bound, within) in bounds
            .iter()
            .map(String::as_str)
            .zip(syncs.within)
            .chain([("+Inf", syncs.count)])
        {
            sample(
                lines,
                &format!("{NAME}_bucket"),
                &[channel, ("le", bound)],
                within,
            );
        }
        sample(
            lines,
            &format!("{NAME}_sum"),
            &[channel],
            syncs.total_us as f64 / 1e6,
        );
        sample(lines, &format!("{NAME}_count"), &[channel], syncs.count);
    }

    fn flume(&mut self, entry: &flume::Entry) {
        let values = entry
            .values
            .iter()
            .filter(|(name, _)| !FLUME_OMITS.contains(&name.as_str()));
        for (name, value) in values {
            let total = if FLUME_GAUGES.contains(&name.as_str()) {
                ""
            } else {
                "_total"
            };
            self.add(
                &format!("Flume_{name}{total}"),
                "As in Flume.",
                &[("component", entry.name)],
                value,
            );
        }
    }

    fn add(&mut self, name: &str, help: &str, labels: Labels, value: impl Display) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        sample(self.family(name, kind, help), name, labels, value);
    }

    fn family(&mut self, name: &str, kind: &str, help: &str) -> &mut String {
        let head = || format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        self.0.entry(name.to_owned()).or_insert_with(head)
    }
}

fn sample(lines: &mut String, name: &str, labels: Labels, value: impl Display) {
    let label = |(label, value): &(&str, &str)| {
        let value = value
            .replace('\\', r"\\")
            .replace('"', r#"\""#)
            .replace('\n', r"\n");
        format!("{label}=\"{value}\"")
    };
    let _ = match Vec::from_iter(labels.iter().map(label)).join(",") {
        none if none.is_empty() => writeln!(lines, "{name} {value}"),
        labels => writeln!(lines, "{name}{{{labels}}} {value}"),
    };
}

fn number(count: u64) -> Option<f64> {
    Some(count as f64)
}

fn seconds(ms: u64) -> Option<f64> {
    Some(ms as f64 / 1000.0)
}

fn flag(is_so: bool) -> Option<f64> {
    number(is_so.into())
}
