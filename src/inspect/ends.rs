//! What is said of sinks and of sources.
#![expect(missing_docs, reason = "the manual describes them")]

use std::collections::BTreeMap;

use serde::Serialize;
use wal::State;

use super::report::Moment;
use super::{AgentState, ChannelReport, Files};
use crate::channel::status::{self, Feed, Problem, STUCK_MS};
use crate::channel::{Fault, Reading, SinkName};

#[derive(Serialize)]
pub struct SinkReport {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub channel: String,
    pub state: SinkState,
    pub delivered_events: u64,
    pub staged_events: u64,
    pub claimed_events: u64,
    pub in_doubt_events: u64,
    pub last_success_ms: Option<u64>,
    pub last_error: Option<Problem>,
    pub trouble_since_ms: Option<u64>,
    #[serde(skip)]
    pub reading: Option<Reading>,
    #[serde(skip)]
    is_failing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SinkState {
    Idle,
    Delivering,
    Failing,
    Hanging,
    Stopped,
}

#[derive(Serialize)]
pub struct SourceReport {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub channels: Vec<String>,
    pub state: SourceState,
    pub waits_for: Vec<String>,
    pub files: Option<Files>,
    pub problems: Vec<SourceProblem>,
    #[serde(skip)]
    pub reading: Option<Reading>,
}

#[derive(Serialize)]
pub struct SourceProblem {
    /// A file, say. It is empty for the source as a whole.
    pub subject: String,
    #[serde(flatten)]
    pub problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SourceState {
    Running,
    Waiting,
    Failing,
    Stopped,
}

impl Moment<'_> {
    /// When the step began that the component of `reading` is in, if that is too long ago.
    pub(super) fn hangs_since_ms(self, reading: &Reading) -> Option<u64> {
        reading
            .busy_since_ms
            .filter(|&since_ms| self.is_old(since_ms))
    }

    fn is_old(self, since_ms: u64) -> bool {
        self.now_ms.saturating_sub(since_ms) >= STUCK_MS
    }
}

impl SinkReport {
    /// The sinks of `channel`, whose log has `state`.
    pub(super) fn all(channel: &ChannelReport, state: &State, moment: Moment) -> Vec<SinkReport> {
        let sinks = channel
            .detail
            .run
            .sinks
            .iter()
            .filter(|_| channel.configured);
        sinks
            .map(|who| SinkReport::new(who, channel, state, moment))
            .collect()
    }

    /// Its last error, unless a success has followed it.
    pub fn failure(&self) -> Option<&Problem> {
        self.last_error.as_ref().filter(|_| self.is_failing)
    }

    fn new(who: &SinkName, channel: &ChannelReport, state: &State, moment: Moment) -> SinkReport {
        let vitals = channel
            .vitals
            .as_ref()
            .and_then(|own| own.sinks.get(&who.name));
        let reading = vitals.map(|vitals| &vitals.reading);
        let stored = channel
            .detail
            .problems
            .get(&status::sink_subject(&who.name));
        let (last_error, is_failing) = last_error(stored, reading, channel.pending_events > 0);
        let failing_since_ms = last_error
            .as_ref()
            .filter(|_| is_failing)
            .map(|last| last.since_ms);
        let hangs_since_ms = reading.and_then(|reading| moment.hangs_since_ms(reading));
        let trouble_since_ms = failing_since_ms.into_iter().chain(hangs_since_ms).min();

        let settled = state.settled.get(&who.name);
        let succeeded_ms = reading.and_then(|reading| reading.succeeded_ms);
        let staged_events = vitals.map_or(0, |vitals| vitals.staged);
        let last_success_ms =
            (settled.map(|settled| settled.at_ms)).max(succeeded_ms.filter(|_| staged_events > 0));
        let claims = state.claims.values().filter(|claim| claim.sink == who.name);
        let claimed_events = claims
            .map(|claim| state.pending.among(&claim.events).count())
            .sum();
        let is_recent = |at_ms| !moment.is_old(at_ms);
        let is_busy = claimed_events + staged_events > 0 || last_success_ms.is_some_and(is_recent);
        let state = match moment.state {
            AgentState::Stopped | AgentState::Starting => SinkState::Stopped,
            _ if hangs_since_ms.is_some() || moment.state == AgentState::Hung => SinkState::Hanging,
            _ if is_failing => SinkState::Failing,
            _ if is_busy => SinkState::Delivering,
            _ => SinkState::Idle,
        };
        SinkReport {
            name: who.name.clone(),
            kind: who.kind.clone(),
            channel: channel.name.clone(),
            state,
            delivered_events: settled.map_or(0, |settled| settled.events),
            staged_events,
            claimed_events,
            in_doubt_events: if state == SinkState::Delivering {
                0
            } else {
                claimed_events
            },
            last_success_ms,
            last_error,
            trouble_since_ms,
            reading: reading.cloned(),
            is_failing,
        }
    }
}

/// A sink's last error, and whether it still holds. The log has one from before the start, and the
/// meter the very newest.
fn last_error(
    stored: Option<&Problem>,
    reading: Option<&Reading>,
    has_work: bool,
) -> (Option<Problem>, bool) {
    let Some(reading) = reading else {
        return (stored.cloned(), stored.is_some());
    };
    let Some(newest) = reading.failure() else {
        let is_untried = stored.is_some() && reading.succeeded_ms.is_none();
        return (
            reading.last_error.as_ref().or(stored).cloned(),
            is_untried && has_work,
        );
    };
    let since_ms = stored
        .map_or(u64::MAX, |stored| stored.since_ms)
        .min(newest.since_ms);
    (
        Some(Problem {
            since_ms,
            ..newest.clone()
        }),
        true,
    )
}

impl SourceProblem {
    pub(super) fn is_of_file(&self) -> bool {
        self.subject.contains('/') && self.problem.fault != Fault::Mishaps
    }

    /// Whether it is neither a file's nor a count.
    fn is_of_source(&self) -> bool {
        !self.is_of_file() && self.problem.fault != Fault::Mishaps
    }

    pub(super) fn stops_source(&self) -> bool {
        ["", status::INTERCEPTORS].contains(&&*self.subject)
    }
}

impl SourceReport {
    /// Whether events can come in through it, whatever else is wrong with it.
    pub fn takes_events(&self) -> bool {
        self.waits_for.is_empty() && !self.problems.iter().any(SourceProblem::stops_source)
    }

    /// The sources that feed `channels`.
    pub(super) fn all(
        channels: &[ChannelReport],
        files: &BTreeMap<String, Files>,
        moment: Moment,
    ) -> Vec<SourceReport> {
        let mut fed: BTreeMap<&str, Vec<(&ChannelReport, &Feed)>> = BTreeMap::new();
        for channel in channels.iter().filter(|channel| channel.configured) {
            for feed in &channel.detail.run.sources {
                fed.entry(&feed.name).or_default().push((channel, feed));
            }
        }
        let source = |own: Vec<_>| SourceReport::new(&own, files, moment);
        fed.into_values().map(source).collect()
    }

    fn new(
        own: &[(&ChannelReport, &Feed)],
        files: &BTreeMap<String, Files>,
        moment: Moment,
    ) -> SourceReport {
        let Feed { name, kind, .. } = own[0].1;
        let prefix = status::source_subject(name, "");
        let problems = own.iter().flat_map(|(channel, _)| &channel.detail.problems);
        let problems = problems.filter_map(|(subject, problem)| {
            let (subject, problem) = (subject.strip_prefix(&prefix)?.to_owned(), problem.clone());
            Some(SourceProblem { subject, problem })
        });
        // A sync that hangs holds up the writer of all of them.
        let obstacles = own.iter().filter(|(channel, feed)| {
            (!feed.optional && channel.is_closed()) || channel.detail.disk_hangs_since_ms.is_some()
        });
        let mut waits_for = Vec::from_iter(obstacles.map(|(channel, _)| channel.name.clone()));
        waits_for.sort();
        let mut report = SourceReport {
            name: name.clone(),
            kind: kind.clone(),
            channels: own
                .iter()
                .map(|(channel, _)| channel.name.clone())
                .collect(),
            state: SourceState::Running,
            waits_for,
            files: files.get(name).cloned(),
            problems: problems.collect(),
            reading: moment
                .pulse
                .and_then(|pulse| pulse.sources.get(name))
                .cloned(),
        };
        let is_down = |own: &SourceProblem| {
            own.stops_source() || (own.is_of_source() && moment.is_old(own.problem.since_ms))
        };
        report.state = match moment.state {
            AgentState::Stopped | AgentState::Starting | AgentState::Hung => SourceState::Stopped,
            _ if report.problems.iter().any(is_down) => SourceState::Failing,
            _ if report.waits_for.is_empty() => SourceState::Running,
            _ => SourceState::Waiting,
        };
        report
    }
}
