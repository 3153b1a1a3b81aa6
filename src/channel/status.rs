//! What a running agent writes into a log for `inspect`, so that it outlives the agent.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use wal::disk::Disk;
use wal::{Change, Epoch, Limits, LogView, State, Update, codec};

pub use super::Fault;
use super::SinkName;
use crate::retry::Throttle;
use crate::text::printable;

const RUN: &str = "run";
const PROBLEMS: &str = "problems";
const STAGED: &str = "staged";

/// The subject of a channel's own problem, which is that it is full.
pub const CHANNEL: &str = "channel";

/// The subject of the problem that a new configuration was rejected.
pub const RELOAD: &str = "reload";

/// The thing that a source has a problem with while one of its interceptors cannot run.
pub const INTERCEPTORS: &str = "its interceptors";

/// How long sinks must fail or hang, with events pending, for a channel to be stuck.
pub const STUCK_MS: u64 = 10_000;

/// The agent's last start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    /// By the wall clock.
    pub started_ms: u64,
    /// The short name of the channel's type.
    pub kind: String,
    /// The sources that feed it.
    pub sources: Vec<Feed>,
    /// The sinks that drain it.
    pub sinks: Vec<SinkName>,
    /// The agent's other channels, each with whether it has one of those sources too.
    pub neighbours: BTreeMap<String, bool>,
    /// The most events that may wait.
    pub capacity: Option<u64>,
    /// See [`Limits`].
    pub max_bytes: Option<u64>,
    /// See [`Limits`].
    pub min_free_bytes: Option<u64>,
    /// The most dead letters.
    pub dead_letter_capacity: u64,
}

/// A source, as one of its channels sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Feed {
    /// Its name.
    pub name: String,
    /// The short name of its type.
    pub kind: String,
    /// Whether it skips the channel when that is full.
    pub optional: bool,
}

/// Something that has been failing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    /// The first failure since the last success, by the wall clock.
    pub since_ms: u64,
    /// A time at which it still failed.
    pub seen_ms: u64,
    /// What fails and why.
    pub text: String,
    /// What kind of failure that is.
    pub fault: Fault,
}

impl Run {
    /// The limits of the channel's log.
    pub fn limits(&self) -> Limits {
        Limits {
            max_bytes: self.max_bytes,
            min_free_bytes: self.min_free_bytes,
            ..Limits::default()
        }
    }
}

impl Problem {
    pub(super) fn new(fault: Fault, text: &str, since_ms: u64, seen_ms: u64) -> Problem {
        Problem {
            since_ms,
            seen_ms,
            text: printable(text.as_bytes()),
            fault,
        }
    }
}

/// The subject of a sink's problem.
pub fn sink_subject(name: &str) -> String {
    format!("sink {name}")
}

/// The subject of a source's problem with `thing`. With an empty one, the source does not run.
pub fn source_subject(name: &str, thing: &str) -> String {
    format!("source {name} {thing}")
}

/// The last start that `state` knows of.
pub fn run(state: &State) -> Run {
    state
        .value(RUN, RUN)
        .and_then(codec::decode)
        .unwrap_or_default()
}

/// The round of that start, which tells the later of two.
pub fn run_epoch(state: &State) -> Option<Epoch> {
    Some(state.owners.get(RUN)?.epoch)
}

/// The problems that `state` knows of, by subject.
pub fn problems(state: &State) -> impl Iterator<Item = (&str, Problem)> {
    let values = state
        .owners
        .get(PROBLEMS)
        .into_iter()
        .flat_map(|owned| &owned.values);
    values.filter_map(|(subject, value)| Some((subject.as_str(), codec::decode(value)?)))
}

/// The change that records anew the problem which `state` has for `subject`.
pub fn keep(state: &State, subject: &str) -> Option<Change> {
    let stored = state.value(PROBLEMS, subject)?;
    Some(set(PROBLEMS, subject, Some(stored.to_vec())))
}

/// How many pending events the sinks have staged.
pub fn staged(state: &State) -> u64 {
    state
        .value(STAGED, STAGED)
        .and_then(codec::decode)
        .unwrap_or(0)
}

pub(super) fn set_staged(events: u64) -> Change {
    set(STAGED, STAGED, Some(codec::encode(&events)))
}

/// Notes a start. The problems of its sinks carry over, so that they keep their age, and so do
/// those of the `sources` that never stopped.
pub(super) fn start(
    state: &State,
    run: &Run,
    sources: &BTreeSet<String>,
    is_full: bool,
) -> Vec<Change> {
    let carries_over = |subject: &str| {
        run.sinks
            .iter()
            .any(|sink| sink_subject(&sink.name) == subject)
            || sources
                .iter()
                .any(|source| subject.starts_with(&source_subject(source, "")))
            || (subject == CHANNEL && is_full)
    };
    let stale = problems(state).filter(|(subject, _)| !carries_over(subject));
    let cleared = stale.map(|(subject, _)| set(PROBLEMS, subject, None));
    cleared
        .chain([set(RUN, RUN, Some(codec::encode(run)))])
        .collect()
}

pub(super) fn set(owner: &str, key: &str, value: Option<Vec<u8>>) -> Change {
    Change::Update(Update {
        owner: owner.to_owned(),
        values: vec![(key.to_owned(), value)],
    })
}

/// Logs one subject's failures at a limited rate, and gives the changes that record them.
pub struct Reporter {
    subject: String,
    current: Option<Problem>,
    throttle: Throttle,
    /// Whether the current problem was logged, so that its end should be.
    logged: bool,
}

impl Reporter {
    /// A reporter that carries on with the problem which the log has for `subject`, if any.
    pub fn new(view: &LogView, subject: String) -> Reporter {
        let stored = view
            .state()
            .value(PROBLEMS, &subject)
            .and_then(codec::decode);
        Reporter {
            current: stored.filter(|_| subject.starts_with(&sink_subject(""))),
            subject,
            throttle: Throttle::default(),
            logged: false,
        }
    }

    /// Notes a failure.
    pub fn fail(&mut self, fault: Fault, text: &str, disk: &dyn Disk) -> Option<Change> {
        let now_ms = disk.wall_ms();
        let since_ms = self.current.as_ref().map_or(now_ms, |known| known.since_ms);
        let problem = Problem::new(fault, text, since_ms, now_ms);
        let (text, log) = (&problem.text, self.throttle.allows(disk.ticks_ms()));
        if log {
            self.logged = true;
            match now_ms.saturating_sub(since_ms) / 1000 {
                0 => tracing::warn!("{text}"),
                seconds => tracing::warn!("{text} (for {seconds} s now)"),
            }
        }
        let is_old = |at_ms: u64| at_ms.saturating_sub(since_ms) >= STUCK_MS;
        // A text that holds a count is recorded each time.
        let is_news = |known: &Problem| {
            fault == Fault::Mishaps
                || is_old(now_ms) != is_old(known.seen_ms)
                || (log && known.text != *text)
        };
        self.current.as_ref().is_none_or(is_news).then(|| {
            let stored = codec::encode(self.current.insert(problem));
            set(PROBLEMS, &self.subject, Some(stored))
        })
    }

    /// Whether the last thing noted was a failure.
    pub fn is_failing(&self) -> bool {
        self.current.is_some()
    }

    /// Notes a success.
    pub fn clear(&mut self) -> Option<Change> {
        let problem = self.current.take()?;
        if std::mem::take(&mut self.logged) {
            tracing::info!("resolved: {}", problem.text);
        }
        Some(set(PROBLEMS, &self.subject, None))
    }
}
