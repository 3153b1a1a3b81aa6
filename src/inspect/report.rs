//! All that is said of one agent. `inspect`, the status page and the metrics show this same report.
//! The fields are described in `docs/operating.md`.
#![expect(missing_docs, reason = "the manual describes them")]

use std::collections::BTreeMap;

use serde::Serialize;
use wal::LogView;

use super::remedy::Place;
use super::verdict::{self, Finding, Severity};
use super::{ChannelReport, Files, Phase, Pulse, SinkReport, SourceReport, Status, Survey};
use crate::event::now_ms;

/// What became of a question to a store's agent.
pub enum Presence {
    /// There is none.
    Gone,
    /// Somebody has the store open, and no socket: an agent that starts, or another command.
    Unreached,
    /// An agent waits until it can open the store.
    Waiting,
    /// The process with this id does not answer.
    Mute(Option<i32>),
    /// It has answered.
    Answers(Option<i32>, Pulse),
}

#[derive(Serialize)]
pub struct Report {
    pub store: String,
    pub agent: Option<String>,
    pub running: bool,
    pub state: AgentState,
    pub pid: Option<i32>,
    pub started_ms: Option<u64>,
    pub at_ms: u64,
    /// Also those that are no longer configured but still hold events.
    pub channels: Vec<ChannelReport>,
    pub sinks: Vec<SinkReport>,
    pub sources: Vec<SourceReport>,
    /// The gravest first.
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub(super) obstacle: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentState {
    Starting,
    Running,
    Stopping,
    Hung,
    Stopped,
}

/// When, and of what kind of agent, a report is made.
#[derive(Clone, Copy)]
pub(super) struct Moment<'a> {
    pub now_ms: u64,
    pub state: AgentState,
    pub pulse: Option<&'a Pulse>,
}

impl Report {
    /// Judges `survey`, which is of the store in `place`. Without a pulse, the sources have `files`.
    pub fn new(
        place: &Place,
        survey: &Survey,
        presence: &Presence,
        files: &BTreeMap<String, Files>,
    ) -> Report {
        let (state, pid, pulse) = match presence {
            Presence::Gone => (AgentState::Stopped, None, None),
            Presence::Unreached | Presence::Waiting => (AgentState::Starting, None, None),
            Presence::Mute(pid) => (AgentState::Hung, *pid, None),
            Presence::Answers(pid, pulse) => (pulse.phase.into(), *pid, Some(pulse)),
        };
        let now_ms = now_ms();
        let moment = Moment {
            now_ms,
            state,
            pulse,
        };
        let holds_events = |view: &LogView| !view.state().homes.is_empty();
        let shown = (survey.logs.iter())
            .filter(|log| !log.retired || log.view.as_ref().is_some_and(holds_events));
        let (mut channels, sinks): (Vec<_>, Vec<_>) =
            shown.map(|log| ChannelReport::new(log, moment)).unzip();
        let sinks = Vec::from_iter(sinks.into_iter().flatten());
        ChannelReport::judge_all(&mut channels, &sinks, moment);
        let files = pulse.map_or(files, |pulse| &pulse.files);
        let mut report = Report {
            store: place.root.to_string_lossy().into_owned(),
            agent: place.launch.as_ref().map(|launch| launch.agent.clone()),
            running: survey.running,
            state,
            pid,
            started_ms: pulse.map(|pulse| pulse.started_ms),
            at_ms: now_ms,
            sources: SourceReport::all(&channels, files, moment),
            channels,
            sinks,
            findings: Vec::new(),
            obstacle: match presence {
                Presence::Waiting => {
                    Some("it cannot open its store yet, and its log says why".into())
                }
                _ => pulse.and_then(|pulse| pulse.obstacle.clone()),
            },
        };
        report.findings = verdict::findings(&report, place);
        for index in 0..report.channels.len() {
            report.channels[index].reason = report.reason(&report.channels[index]);
        }
        report
    }

    /// Whether no channel is stuck or damaged.
    pub fn is_good(&self) -> bool {
        let is_bad = |own: &ChannelReport| matches!(own.status, Status::Stuck | Status::Damaged);
        !self.channels.iter().any(is_bad)
    }

    /// Whether a start or a reload is held up.
    pub fn is_waiting(&self) -> bool {
        self.obstacle.is_some()
    }

    /// The findings that need an operator.
    pub fn troubles(&self) -> impl Iterator<Item = &Finding> {
        (self.findings.iter()).filter(|finding| finding.severity != Severity::Note)
    }

    pub fn sinks_of<'a>(
        &'a self,
        channel: &'a ChannelReport,
    ) -> impl Iterator<Item = &'a SinkReport> + Clone {
        (self.sinks.iter()).filter(|sink| channel.configured && sink.channel == channel.name)
    }

    fn reason(&self, channel: &ChannelReport) -> String {
        let is_own = |finding: &&Finding| finding.channels.contains(&channel.name);
        let troubles = self.troubles().filter(is_own);
        let troubles = Vec::from_iter(troubles.map(|finding| &*finding.summary));
        let failure = self.sinks_of(channel).find_map(|sink| sink.failure());
        match (&troubles[..], failure, channel.status) {
            ([_, ..], _, _) => troubles.join("; "),
            (_, Some(failure), _) => failure.text.clone(),
            (_, _, Status::Idle) => "everything is delivered".into(),
            _ => "events are being delivered".into(),
        }
    }
}

impl From<Phase> for AgentState {
    fn from(phase: Phase) -> AgentState {
        match phase {
            Phase::Starting => AgentState::Starting,
            Phase::Running => AgentState::Running,
            Phase::Stopping => AgentState::Stopping,
        }
    }
}
