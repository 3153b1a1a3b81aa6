//! The state of each channel, with a verdict.

use std::fmt;
use std::path::Path;

use serde::Serialize;
use wal::{LogView, Sequence, State, Surveyed};

use super::{Survey, remedy};
use crate::channel::Fetcher;
use crate::channel::status::{self, Problem, STUCK_MS};
use crate::event::now_ms;
use crate::text::printable;

/// What `inspect` says of a store.
#[derive(Serialize)]
pub struct Report {
    /// The store's directory.
    pub store: String,
    /// Whether an agent has it open.
    pub running: bool,
    /// Its channels, and those that are no longer configured but still hold events.
    pub channels: Vec<ChannelReport>,
}

/// What `inspect` says of a channel. The fields are described in `docs/operating.md`.
#[derive(Default, Serialize)]
#[expect(missing_docs, reason = "the manual describes them")]
pub struct ChannelReport {
    pub name: String,
    pub directory: String,
    pub status: Status,
    pub reason: String,
    pub accepted_events: u64,
    pub delivered_events: u64,
    pub pending_events: u64,
    pub dead_letters: u64,
    pub lost_events: u64,
    pub staged_events: u64,
    pub claimed_events: u64,
    pub possible_repeats: u64,
    pub skipped_events: u64,
    pub unrouted_events: u64,
    pub pending_bytes: u64,
    pub oldest_age_ms: Option<u64>,
    pub problems: Vec<Problem>,
    pub damage: Vec<String>,
}

/// The verdict on a channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The agent runs, and nothing is pending.
    #[default]
    Idle,
    /// Events are pending, and are being delivered.
    Flowing,
    /// No agent runs the channel.
    Stopped,
    /// Events are pending, and its sinks have failed or hung for ten seconds.
    Stuck,
    /// Its log is absent, or has damage that nobody has acknowledged.
    Damaged,
}

impl Report {
    /// Judges `survey`, which is of the store in `root`.
    pub fn new(root: &Path, survey: &Survey) -> Report {
        let holds_events = |view: &LogView| !view.state().homes.is_empty();
        let shown = survey
            .logs
            .iter()
            .filter(|log| !log.retired || log.view.as_ref().is_some_and(holds_events));
        Report {
            store: root.to_string_lossy().into_owned(),
            running: survey.running,
            channels: shown
                .map(|log| channel(root, log, survey.running))
                .collect(),
        }
    }

    /// Whether no channel needs an operator.
    pub fn is_good(&self) -> bool {
        let is_bad =
            |channel: &ChannelReport| matches!(channel.status, Status::Stuck | Status::Damaged);
        !self.channels.iter().any(is_bad)
    }
}

fn channel(root: &Path, log: &Surveyed, running: bool) -> ChannelReport {
    let (name, directory) = (log.name.clone(), log.dir.to_string_lossy().into_owned());
    let Some(view) = &log.view else {
        return ChannelReport {
            status: Status::Damaged,
            reason: format!("its log is absent. {}", remedy::absent(root, &name)),
            name,
            directory,
            ..ChannelReport::default()
        };
    };
    let first = view.state().pending.first().map(|range| range.start);
    let oldest_ms = first.and_then(|first| ingested_ms(view, first));
    let oldest_age_ms = oldest_ms.map(|oldest| now_ms().saturating_sub(oldest));
    let moved_on_ms = moved_on_ms(view);
    let state = view.state();
    let (status, reason) = verdict(root, log, &state, running, moved_on_ms);
    ChannelReport {
        name,
        directory,
        status,
        reason,
        accepted_events: state.next,
        delivered_events: state.counters.delivered,
        pending_events: state.pending.count(),
        dead_letters: state.dead.count(),
        lost_events: state.counters.lost,
        staged_events: if running { status::staged(&state) } else { 0 },
        claimed_events: state
            .claims
            .values()
            .map(|claim| state.pending.among(&claim.events).count())
            .sum(),
        possible_repeats: state.counters.possible_repeats,
        skipped_events: state.counters.skipped,
        unrouted_events: state.counters.unrouted,
        pending_bytes: state.segments.values().map(wal::Segment::live_bytes).sum(),
        oldest_age_ms,
        problems: status::problems(&state)
            .map(|(_, problem)| problem)
            .collect(),
        damage: state.damage.iter().map(ToString::to_string).collect(),
    }
}

/// When the channel last moved on. A sink that fills one file for hours settles nothing, so its
/// staging counts, and so does the coming of the first event that it has yet to take.
fn moved_on_ms(view: &LogView) -> u64 {
    let state = view.state();
    let (settled_ms, staged_ms) = (state.moved_on_ms, status::staged_ms(&state));
    let staged = status::staged(&state);
    let first_waiting = state.next - state.pending.count().saturating_sub(staged);
    drop(state);
    match staged {
        0 => settled_ms,
        _ => (settled_ms.max(staged_ms)).max(ingested_ms(view, first_waiting).unwrap_or(0)),
    }
}

fn ingested_ms(view: &LogView, event: Sequence) -> Option<u64> {
    let (events, _) = Fetcher::new(view)
        .load(&mut (event..event + 1).into(), 1)
        .ok()?;
    Some(events.batches().next()?.ingested_ms())
}

fn verdict(
    root: &Path,
    log: &Surveyed,
    state: &State,
    running: bool,
    moved_on_ms: u64,
) -> (Status, String) {
    let run = status::run(state);
    let is_of_sink = |subject: &str| {
        run.sinks
            .iter()
            .any(|sink| status::sink_subject(&sink.name) == subject)
    };
    let failing = status::problems(state).filter(|(subject, _)| is_of_sink(subject));
    let failing = failing
        .map(|(_, problem)| problem)
        .min_by_key(|problem| problem.since_ms);
    let waiting = state.pending.count().saturating_sub(status::staged(state));

    // A dead agent is judged as of its last word, and a sink that only hangs as of the last start.
    let failing_since = failing.as_ref().map(|problem| problem.since_ms);
    let until_ms = if running {
        now_ms()
    } else {
        failing.as_ref().map_or(0, |problem| problem.seen_ms)
    };
    let since_ms = moved_on_ms.max(failing_since.unwrap_or(run.started_ms));
    let stalled_ms = until_ms.saturating_sub(since_ms);
    let why = failing.map(|problem| problem.text);

    if let Some(damage) = state.damage.last() {
        (
            Status::Damaged,
            format!("{damage}. {}", remedy::damaged(root)),
        )
    } else if log.retired {
        let remedy = remedy::stranded(root, &log.name);
        (
            Status::Stopped,
            format!("the configuration no longer reaches its events. {remedy}"),
        )
    } else if waiting > 0 && stalled_ms >= STUCK_MS {
        let why = why.unwrap_or_else(|| match &run.sinks[..] {
            [] => "no sink drains it; give it one".into(),
            sinks => format!(
                "its sinks ({}) hang, or its log cannot commit; see the agent's log",
                Vec::from_iter(sinks.iter().map(|sink| &*sink.name)).join(", ")
            ),
        });
        (
            Status::Stuck,
            format!("nothing was delivered for {} s: {why}", stalled_ms / 1000),
        )
    } else if !running {
        let last = why
            .map(|why| format!("; its last error was: {why}"))
            .unwrap_or_default();
        (Status::Stopped, format!("the agent is not running{last}"))
    } else {
        let (status, all_is_well) = match state.pending.is_empty() {
            true => (Status::Idle, "everything is delivered"),
            false => (Status::Flowing, "events are being delivered"),
        };
        let of_sources = status::problems(state)
            .filter(|(subject, _)| status::is_whole_source(subject))
            .map(|(_, problem)| problem.text);
        let failures = why.into_iter().chain(of_sources);
        let reason = failures.reduce(|all, next| format!("{all}; {next}"));
        (status, reason.unwrap_or_else(|| all_is_well.into()))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let agent = if self.running {
            "running"
        } else {
            "not running"
        };
        writeln!(
            f,
            "store {}: the agent is {agent}",
            printable(self.store.as_bytes())
        )?;
        self.channels
            .iter()
            .try_for_each(|channel| write!(f, "\n{channel}"))
    }
}

impl fmt::Display for ChannelReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |text: &str| printable(text.as_bytes());
        let status = format!("{:?}", self.status).to_lowercase();
        writeln!(
            f,
            "channel {} is {status}: {}",
            show(&self.name),
            show(&self.reason)
        )?;
        writeln!(
            f,
            "  accepted {} = delivered {} + pending {} + dead letters {} + lost {}",
            self.accepted_events,
            self.delivered_events,
            self.pending_events,
            self.dead_letters,
            self.lost_events
        )?;
        if let Some(age_ms) = self.oldest_age_ms {
            let size = indicatif::HumanBytes(self.pending_bytes);
            writeln!(
                f,
                "  the backlog is {size}, and its oldest event is {} s old",
                age_ms / 1000
            )?;
        }
        let counts = [
            (
                self.claimed_events,
                "are claimed by a sink and not yet settled",
            ),
            (self.possible_repeats, "were sent again and may be repeats"),
            (
                self.skipped_events,
                "were skipped while this optional channel was full",
            ),
            (
                self.unrouted_events,
                "of its sources were dropped, as their selector gave them no channel",
            ),
        ];
        for (count, what) in counts.into_iter().filter(|(count, _)| *count > 0) {
            writeln!(f, "  {count} events {what}")?;
        }
        let notes = self
            .problems
            .iter()
            .map(|problem| &problem.text)
            .chain(&self.damage);
        notes
            .filter(|note| !self.reason.contains(*note))
            .try_for_each(|note| writeln!(f, "  {}", show(note)))
    }
}
