//! What is said of a channel: its books, how full it is, and whether it is stuck.
#![expect(missing_docs, reason = "the manual describes them")]

use std::collections::BTreeMap;

use serde::Serialize;
use wal::{LogView, Ranges, State, Surveyed};

use super::report::Moment;
use super::{AgentState, Fill, SinkReport};
use crate::channel::status::{self, Problem, Run, STUCK_MS};
use crate::channel::{ChannelVitals, Fault, Fetcher};

#[derive(Default, Serialize)]
pub struct ChannelReport {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub directory: String,
    pub configured: bool,
    pub status: Status,
    pub reason: String,
    pub accepted_events: u64,
    pub delivered_events: u64,
    pub pending_events: u64,
    pub dead_letters: u64,
    pub lost_events: u64,
    pub purged_events: u64,
    pub moved_events: u64,
    pub staged_events: u64,
    pub claimed_events: u64,
    pub possible_repeats: u64,
    pub skipped_events: u64,
    pub unrouted_events: u64,
    pub pending_bytes: u64,
    pub oldest_event: Option<u64>,
    pub oldest_age_ms: Option<u64>,
    pub fill: Option<Fill>,
    pub in_per_second: Option<f64>,
    pub out_per_second: Option<f64>,
    pub full_in_ms: Option<u64>,
    pub drained_in_ms: Option<u64>,
    pub stuck_since_ms: Option<u64>,
    pub problems: Vec<Problem>,
    pub damage: Vec<String>,
    #[serde(skip)]
    pub vitals: Option<ChannelVitals>,
    #[serde(skip)]
    pub(super) detail: Detail,
}

/// What a verdict needs beyond that.
#[derive(Default)]
pub(super) struct Detail {
    pub is_absent: bool,
    /// Whether it went while the agent was running.
    pub was_open: bool,
    pub run: Run,
    /// By subject.
    pub problems: BTreeMap<String, Problem>,
    /// Why it takes no events.
    pub full: Option<Problem>,
    /// Why its log cannot commit.
    pub disk_failure: Option<Problem>,
    /// Since when a commit of its group has been under way, if that is too long.
    pub disk_hangs_since_ms: Option<u64>,
    pub moved_on_ms: u64,
    /// What its sinks had staged, even if the agent is dead now.
    pub last_staged: u64,
    pub oldest_is_claimed: bool,
    /// The reason of its first dead letter.
    pub first_reason: Option<String>,
    /// Whether any dead letter has yet to pass its source's interceptors.
    pub needs_interceptors: bool,
}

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
    /// Its events have been held up for ten seconds.
    Stuck,
    /// Its log is absent, or has damage that nobody has acknowledged.
    Damaged,
}

impl ChannelReport {
    /// The channel of `log`, as yet with no status, and its sinks.
    pub(super) fn new(log: &Surveyed, moment: Moment) -> (ChannelReport, Vec<SinkReport>) {
        let named = ChannelReport {
            name: log.name.clone(),
            directory: log.dir.to_string_lossy().into_owned(),
            configured: !log.retired,
            ..ChannelReport::default()
        };
        let Some(view) = &log.view else {
            let detail = Detail {
                is_absent: true,
                was_open: moment.pulse.is_some(),
                ..Detail::default()
            };
            return (ChannelReport { detail, ..named }, Vec::new());
        };
        let pulse = moment.pulse.filter(|_| !log.retired);
        let vitals = pulse
            .and_then(|pulse| pulse.channels.get(&log.name))
            .cloned();
        // A running writer waits while the state is held, so no disk is touched meanwhile.
        let state = view.state();
        let mut report = ChannelReport { vitals, ..named }.with_books(&state, moment);
        let sinks = SinkReport::all(&report, &state, moment);
        let (used_bytes, event_bytes) = Fill::weigh(&state);
        drop(state);
        if let events @ 1.. = log.missing_events {
            report.damage.push(format!(
                "a segment's file is gone, with {events} undelivered events"
            ));
        }
        let ingested_ms = report
            .oldest_event
            .and_then(|first| ingested_ms(view, first));
        report.oldest_age_ms = ingested_ms.map(|at_ms| moment.now_ms.saturating_sub(at_ms));
        report.fill = Fill::of(&report, view.dir(), used_bytes, event_bytes);
        report.look_ahead();
        (report, sinks)
    }

    /// The pending events that no sink has staged. They are what counts against its capacity.
    pub fn backlog(&self) -> u64 {
        self.pending_events.saturating_sub(self.staged_events)
    }

    /// Whether it turns events away, for lack of room or because its disk fails.
    pub fn is_closed(&self) -> bool {
        self.detail.full.is_some() || self.disk_trouble_since_ms().is_some()
    }

    fn with_books(self, state: &State, moment: Moment) -> ChannelReport {
        let (counters, detail) = (state.counters, Detail::of(&self, state, moment));
        let claims = state.claims.values();
        let staged_events = match (&self.vitals, moment.state) {
            (Some(vitals), _) => vitals.sinks.values().map(|sink| sink.staged).sum(),
            (None, AgentState::Hung) if self.configured => detail.last_staged,
            (None, _) => 0,
        };
        ChannelReport {
            kind: detail.run.kind.clone(),
            accepted_events: state.next,
            delivered_events: counters.delivered,
            pending_events: state.pending.count(),
            dead_letters: state.dead.count(),
            lost_events: counters.lost,
            purged_events: counters.purged,
            moved_events: counters.moved,
            staged_events: staged_events.min(state.pending.count()),
            claimed_events: claims
                .map(|claim| state.pending.among(&claim.events).count())
                .sum(),
            possible_repeats: counters.possible_repeats,
            skipped_events: counters.skipped,
            unrouted_events: counters.unrouted,
            pending_bytes: pending_bytes(state),
            oldest_event: state.pending.first().map(|range| range.start),
            problems: detail
                .problems
                .values()
                .chain(&detail.disk_failure)
                .cloned()
                .collect(),
            damage: state.damage.iter().map(ToString::to_string).collect(),
            detail,
            ..self
        }
    }

    /// When it will be full or empty, if events keep coming and going as they do.
    fn look_ahead(&mut self) {
        let Some(rates) = self.vitals.as_ref().map(|vitals| vitals.rates) else {
            return;
        };
        (self.in_per_second, self.out_per_second) = (Some(rates.incoming), Some(rates.outgoing));
        let (growth, backlog) = (rates.incoming - rates.outgoing, self.backlog());
        let time_for = |events: u64| (events as f64 * 1000.0 / growth.abs()) as u64;
        // What a sink takes within a second is on its way, and no trend.
        if backlog as f64 <= rates.outgoing || self.oldest_age_ms < Some(1000) || self.is_closed() {
            return;
        }
        let room = self
            .fill
            .as_ref()
            .map(|fill| fill.events.saturating_sub(backlog));
        self.full_in_ms = room.filter(|_| growth > 0.0).map(time_for);
        self.drained_in_ms = (growth < 0.0).then(|| time_for(backlog));
    }

    /// Gives each of `channels` its status.
    pub(super) fn judge_all(channels: &mut [ChannelReport], sinks: &[SinkReport], moment: Moment) {
        for channel in channels {
            let sinks = Vec::from_iter(sinks.iter().filter(|sink| sink.channel == channel.name));
            let stuck_since_ms = channel
                .disk_trouble_since_ms()
                .filter(|&since_ms| moment.now_ms.saturating_sub(since_ms) >= STUCK_MS)
                .or_else(|| channel.stalled_since_ms(&sinks, moment))
                .filter(|_| channel.configured);

            channel.stuck_since_ms = stuck_since_ms;
            channel.status = match () {
                _ if channel.detail.is_absent || !channel.damage.is_empty() => Status::Damaged,
                _ if stuck_since_ms.is_some() => Status::Stuck,
                _ if moment.state == AgentState::Stopped || !channel.configured => Status::Stopped,
                _ if channel.pending_events == 0 => Status::Idle,
                _ => Status::Flowing,
            };
        }
    }

    pub(super) fn disk_trouble_since_ms(&self) -> Option<u64> {
        let failure = self.detail.disk_failure.as_ref();
        failure
            .map(|failure| failure.since_ms)
            .or(self.detail.disk_hangs_since_ms)
    }

    /// Since when events have waited for sinks that fail, hang or are missing, if that is long.
    fn stalled_since_ms(&self, sinks: &[&SinkReport], moment: Moment) -> Option<u64> {
        let troubled = || sinks.iter().filter(|sink| sink.trouble_since_ms.is_some());
        let first = troubled().filter_map(|sink| sink.trouble_since_ms).min();
        let (pending, started_ms) = (self.pending_events, self.detail.run.started_ms);
        let (waiting, since_ms, until_ms) = match moment.state {
            // A dead agent is judged as of its last word.
            AgentState::Stopped => {
                let last_word = troubled()
                    .filter_map(|sink| Some(sink.failure()?.seen_ms))
                    .max();
                (
                    pending.saturating_sub(self.detail.last_staged),
                    first?,
                    last_word?,
                )
            }
            AgentState::Hung => (pending, started_ms, moment.now_ms),
            _ if sinks.is_empty() => (pending, started_ms, moment.now_ms),
            _ if troubled().count() == sinks.len() => (pending, first?, moment.now_ms),
            // A sink that works takes all but what the others hold, however long it keeps a file open.
            _ => {
                let held = troubled().map(|sink| sink.claimed_events + sink.staged_events);
                (held.sum(), first?, moment.now_ms)
            }
        };
        let since_ms = since_ms.max(self.detail.moved_on_ms);
        (waiting > 0 && until_ms.saturating_sub(since_ms) >= STUCK_MS).then_some(since_ms)
    }
}

impl Detail {
    fn of(channel: &ChannelReport, state: &State, moment: Moment) -> Detail {
        // Nobody clears the problems of a log that is no longer configured.
        let problems = status::problems(state).filter(|_| channel.configured);
        let problems =
            BTreeMap::from_iter(problems.map(|(subject, own)| (subject.to_owned(), own)));
        let reading = channel.vitals.as_ref().map(|vitals| &vitals.reading);
        let oldest = state.pending.lowest(1);
        let rejections = || state.dead.spans().map(|(_, rejection)| rejection);
        // An optional channel learns that it has room only with the next event that it is offered.
        let is_still = |full: &&Problem| match full.fault {
            Fault::Capacity => !state.pending.is_empty(),
            Fault::MaxBytes => !state.homes.is_empty(),
            _ => true,
        };
        Detail {
            is_absent: false,
            was_open: false,
            run: status::run(state),
            full: problems.get(status::CHANNEL).filter(is_still).cloned(),
            disk_failure: reading.and_then(|reading| reading.failure()).cloned(),
            disk_hangs_since_ms: reading.and_then(|reading| moment.hangs_since_ms(reading)),
            moved_on_ms: state.moved_on_ms,
            last_staged: status::staged(state),
            oldest_is_claimed: (state.claims.values())
                .any(|claim| !claim.events.among(&oldest).is_empty()),
            first_reason: rejections().next().map(|first| first.reason.clone()),
            needs_interceptors: rejections().any(|rejection| rejection.origin.is_some()),
            problems,
        }
    }
}

/// About how much the pending events take.
fn pending_bytes(state: &State) -> u64 {
    let live = state.segments.values().map(wal::Segment::live_bytes);
    let live = u128::from(live.fold(0, u64::saturating_add));
    (live * u128::from(state.pending.count()) / u128::from(state.homes.count().max(1))) as u64
}

fn ingested_ms(view: &LogView, event: u64) -> Option<u64> {
    let mut wanted = Ranges::from(event..event + 1);
    let (events, _) = Fetcher::new(view).load(&mut wanted, 1).ok()?;
    Some(events.batches().next()?.ingested_ms())
}
