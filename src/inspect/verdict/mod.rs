//! From a report's facts to findings: what is wrong, what is at risk, and what to type.
//!
//! Each cause is one function in a file below. They only read.

mod agent;
mod channel;
mod sink;
mod source;

use serde::Serialize;

use super::remedy::Place;
use super::show::{count, span};
use super::{AgentState, ChannelReport, Report, Status};
use crate::channel::status::STUCK_MS;

/// One thing that an operator should know.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// What kind of thing.
    pub cause: Cause,
    /// How grave.
    pub severity: Severity,
    /// The channels that it affects.
    pub channels: Vec<String>,
    /// What is wrong.
    pub summary: String,
    /// Whether events are at risk.
    pub risk: String,
    /// What can be done, the best first.
    pub remedies: Vec<Remedy>,
}

/// One thing to do.
#[derive(Clone, Debug, Serialize)]
pub struct Remedy {
    /// In words.
    pub advice: String,
    /// For a shell.
    pub command: Option<String>,
}

/// What a finding is about. A cause comes before its consequences.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "docs/runbook.md describes them")]
pub enum Cause {
    LogAbsent,
    Damage,
    AgentHung,
    ReloadRejected,
    AgentStopped,
    AgentWaiting,
    DiskFailing,
    DeadLettersFull,
    NoSink,
    DestinationRefusing,
    DestinationHanging,
    DestinationDenying,
    DestinationFull,
    SinkFailing,
    ClaimInDoubt,
    SinkSlow,
    DiskFull,
    ChannelFull,
    BlockedBySibling,
    SourceFailing,
    InputUnreadable,
    Stranded,
    DeadLetters,
    SourceMishaps,
}

/// How grave a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A channel is stuck or damaged by it.
    Critical,
    /// It needs an operator.
    Warning,
    /// It is young, or does no harm.
    Note,
}

/// What every verdict is made from.
#[derive(Clone, Copy)]
struct Case<'a> {
    report: &'a Report,
    place: &'a Place,
}

/// All findings, the gravest first.
pub(super) fn findings(report: &Report, place: &Place) -> Vec<Finding> {
    let case = Case { report, place };
    let mut findings = agent::findings(case);
    for own in &report.channels {
        findings.extend(channel::findings(case, own));
        findings.extend(
            report
                .sinks_of(own)
                .flat_map(|sink| sink::findings(case, own, sink)),
        );
    }
    findings.extend(
        report
            .sources
            .iter()
            .flat_map(|own| source::findings(case, own)),
    );
    findings.sort_by_key(|finding| (finding.severity, finding.cause));
    findings
}

impl Finding {
    fn new(cause: Cause, severity: Severity, summary: String, risk: impl Into<String>) -> Finding {
        Finding {
            cause,
            severity,
            channels: Vec::new(),
            summary,
            risk: risk.into(),
            remedies: Vec::new(),
        }
    }

    fn of<'a>(mut self, channels: impl IntoIterator<Item = &'a String>) -> Finding {
        self.channels.extend(channels.into_iter().cloned());
        self
    }

    fn remedy(mut self, advice: impl Into<String>, command: impl Into<Option<String>>) -> Finding {
        let (advice, command) = (advice.into(), command.into());
        self.remedies.push(Remedy { advice, command });
        self
    }
}

impl Case<'_> {
    fn is_stopped(self) -> bool {
        self.report.state == AgentState::Stopped
    }

    fn is_old(self, since_ms: u64) -> bool {
        self.report.at_ms.saturating_sub(since_ms) >= STUCK_MS
    }

    /// As in "for 4 min", or for a dead agent "since 4 min ago".
    fn lasting(self, since_ms: u64) -> String {
        let span = span(self.report.at_ms.saturating_sub(since_ms));
        match self.is_stopped() {
            true => format!("from {span} ago until the agent ended"),
            false => format!("for {span}"),
        }
    }

    /// How grave a trouble of `channel` is that began at `since_ms`.
    fn severity(self, channel: &ChannelReport, since_ms: u64) -> Severity {
        match channel.status {
            _ if !self.is_old(since_ms) => Severity::Note,
            Status::Stuck => Severity::Critical,
            _ => Severity::Warning,
        }
    }

    /// Adds to `finding` an `edit` of the configuration, and how the agent takes that up.
    fn edit(self, finding: Finding, edit: String) -> Finding {
        match self.is_stopped() {
            true => finding.remedy(format!("{edit} before you start the agent"), None),
            false => finding.remedy(
                format!("{edit}, and then"),
                self.place.command("reload", &[]),
            ),
        }
    }

    /// Sets a property of `channel`, and has a running agent take it up.
    fn set(self, channel: &ChannelReport, key: &str, value: u64) -> Option<String> {
        // The log behind a Kafka channel's topic has the settings of the one in front.
        let front = channel
            .name
            .strip_suffix(".fetched")
            .filter(|_| channel.kind == "kafka");
        let edit = self.place.set(front.unwrap_or(&channel.name), key, value)?;
        Some(match self.is_stopped() {
            true => edit,
            false => format!("{edit} && {}", self.place.command("reload", &[])),
        })
    }

    /// What it costs that `channel` delivers nothing, or too little.
    fn risk_of_waiting(self, channel: &ChannelReport) -> String {
        let safe = match channel.pending_events {
            0 => "Nothing is pending".to_owned(),
            events => format!(
                "None so far: what is pending ({}) is safe on disk",
                count(events)
            ),
        };
        match channel.full_in_ms {
            _ if channel.is_closed() => format!("{safe}, but no more is taken."),
            Some(in_ms) => format!("{safe}. The channel is full in {}.", span(in_ms)),
            None => format!("{safe}."),
        }
    }
}

/// What it costs that no source takes events.
const RISK_AT_INTAKE: &str = "Stored events are safe. New ones are lost if they come by UDP, if \
    their sender gives up, or if their file is deleted unread.";
