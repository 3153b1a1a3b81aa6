//! A report as text: a table each of channels, sinks and sources, the books, and the verdict.
//! Every piece goes through [`printable`], since names, paths and errors are not ours.

use std::collections::BTreeSet;
use std::fmt::{self, Debug, Formatter};

use indicatif::{HumanBytes, HumanCount};

use super::verdict::{Finding, Severity};
use super::{AgentState, ChannelReport, Report, SinkReport, SourceReport};
use crate::text::printable;

/// Figures of files that are older than this are shown with their age.
const STALE_MS: u64 = 60_000;

/// The headings of each table. Those that start with `>` are aligned to the right.
const CHANNELS: &str = "CHANNEL,STATUS,>PENDING,>STAGED,>SIZE,>OLDEST,FILL,>IN/S,>OUT/S,OUTLOOK";
const SINKS: &str = "SINK,TYPE,CHANNEL,STATE,>DELIVERED,LAST SUCCESS,LAST ERROR,>IN DOUBT";
const SOURCES: &str = "SOURCE,TYPE,CHANNELS,STATE,>FILES,>LAG,>PROBLEMS";

impl fmt::Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        line(f, self.headline())?;
        table(f, CHANNELS, self.channels.iter().map(channel))?;
        table(f, SINKS, self.sinks.iter().map(|own| self.sink(own)))?;
        table(f, SOURCES, self.sources.iter().map(|own| self.source(own)))?;
        writeln!(f)?;
        let present = self.channels.iter().filter(|own| !own.detail.is_absent);
        present.flat_map(books).try_for_each(|text| line(f, text))?;
        if self.troubles().next().is_none() {
            writeln!(f, "\nOK: nothing is stuck, and no event is at risk.")?;
        }
        let mut said = BTreeSet::new();
        (self.findings.iter()).try_for_each(|own| finding(f, own, &mut said))
    }
}

impl Report {
    fn ago(&self, at_ms: u64) -> String {
        format!("{} ago", span(self.at_ms.saturating_sub(at_ms)))
    }

    fn headline(&self) -> String {
        let agent =
            (self.agent.as_ref()).map_or("The agent".into(), |name| format!("Agent {name}"));
        let state = match self.state {
            AgentState::Stopped => "not running".into(),
            AgentState::Starting if !self.is_waiting() => {
                "starting, or a command has its store open".into()
            }
            state => word(state),
        };
        let pid = self
            .pid
            .map(|pid| format!(", pid {pid}"))
            .unwrap_or_default();
        let up = self
            .started_ms
            .map(|at_ms| format!(", started {}", self.ago(at_ms)));
        format!(
            "{agent} is {state}{pid}{}. Store: {}",
            up.unwrap_or_default(),
            self.store
        )
    }

    fn sink(&self, sink: &SinkReport) -> Vec<String> {
        let error = sink.last_error.as_ref().map(|error| match sink.failure() {
            Some(_) => format!("since {}", self.ago(error.since_ms)),
            None => format!("over, {}", self.ago(error.seen_ms)),
        });
        vec![
            sink.name.clone(),
            sink.kind.clone(),
            sink.channel.clone(),
            word(sink.state),
            count(sink.delivered_events),
            or_dash(sink.last_success_ms.map(|at_ms| self.ago(at_ms))),
            or_dash(error),
            count(sink.in_doubt_events),
        ]
    }

    fn source(&self, source: &SourceReport) -> Vec<String> {
        let files = source.files.as_ref();
        let lag = files.map(|files| match self.at_ms.saturating_sub(files.at_ms) {
            ..STALE_MS => HumanBytes(files.lag_bytes).to_string(),
            _ => format!("{} {}", HumanBytes(files.lag_bytes), self.ago(files.at_ms)),
        });
        vec![
            source.name.clone(),
            source.kind.clone(),
            source.channels.join(" "),
            word(source.state),
            or_dash(files.map(|files| count(files.count))),
            or_dash(lag),
            source.problems.len().to_string(),
        ]
    }
}

fn channel(channel: &ChannelReport) -> Vec<String> {
    let fill = channel.fill.as_ref().filter(|_| channel.configured);
    let outlook = match (channel.full_in_ms, channel.drained_in_ms) {
        _ if channel.is_closed() => Some("takes nothing".into()),
        (Some(in_ms), _) => Some(format!("full in {}", span(in_ms))),
        (_, in_ms) => in_ms.map(|in_ms| format!("drained in {}", span(in_ms))),
    };
    vec![
        channel.name.clone(),
        word(channel.status),
        count(channel.pending_events),
        count(channel.staged_events),
        HumanBytes(channel.pending_bytes).to_string(),
        or_dash(channel.oldest_age_ms.map(span)),
        or_dash(fill.map(|fill| format!("{}% {}", fill.percent.floor(), fill.limit))),
        or_dash(channel.in_per_second.map(rate)),
        or_dash(channel.out_per_second.map(rate)),
        or_dash(outlook),
    ]
}

fn books(channel: &ChannelReport) -> Vec<String> {
    let mut balance = format!(
        "{}: accepted {} = delivered {} + pending {} + dead letters {} + lost {}",
        channel.name,
        channel.accepted_events,
        channel.delivered_events,
        channel.pending_events,
        channel.dead_letters,
        channel.lost_events
    );
    let is_any = |(events, _): &(u64, &str)| *events > 0;
    let removed = [
        (channel.purged_events, "purged"),
        (channel.moved_events, "moved"),
    ];
    balance.extend(
        removed
            .into_iter()
            .filter(is_any)
            .map(|(events, how)| format!(" + {how} {events}")),
    );
    let others = [
        (
            channel.possible_repeats,
            "were sent again and may be repeats",
        ),
        (
            channel.skipped_events,
            "were skipped while this optional channel was full or failing",
        ),
        (
            channel.unrouted_events,
            "of its sources were dropped, as their selector gave them no channel",
        ),
    ];
    let others = others
        .into_iter()
        .filter(is_any)
        .map(|(events, what)| format!("  {events} events {what}"));
    [balance].into_iter().chain(others).collect()
}

/// A risk that was `said` already is not said again, so that several findings fit on a screen.
fn finding<'a>(
    f: &mut Formatter,
    finding: &'a Finding,
    said: &mut BTreeSet<&'a str>,
) -> fmt::Result {
    writeln!(f)?;
    line(
        f,
        format!(
            "{}: {}",
            word(finding.severity).to_uppercase(),
            finding.summary
        ),
    )?;
    if finding.severity != Severity::Note {
        let risk = if said.insert(&finding.risk) {
            &finding.risk
        } else {
            "As above."
        };
        line(f, format!("  Risk: {risk}"))?;
    }
    for remedy in &finding.remedies {
        let end = if remedy.command.is_some() { ':' } else { '.' };
        line(f, format!("  {}{end}", remedy.advice))?;
        (remedy.command.iter()).try_for_each(|command| line(f, format!("    {command}")))?;
    }
    Ok(())
}

fn table(
    f: &mut Formatter,
    headings: &str,
    rows: impl Iterator<Item = Vec<String>>,
) -> fmt::Result {
    let titles = headings
        .split(',')
        .map(|heading| heading.trim_start_matches('>').to_owned());
    let shown = rows.map(|row| Vec::from_iter(row.iter().map(|cell| printable(cell.as_bytes()))));
    let rows = Vec::from_iter([titles.collect()].into_iter().chain(shown));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths = Vec::from_iter((0..rows[0].len()).filter_map(width));
    if rows.len() > 1 {
        writeln!(f)?;
    }
    for row in rows.iter().filter(|_| rows.len() > 1) {
        let cells = row.iter().zip(&widths).zip(headings.split(','));
        let cells = cells.map(|((cell, &width), heading)| match heading.starts_with('>') {
            true => format!("{cell:>width$}  "),
            false => format!("{cell:<width$}  "),
        });
        writeln!(f, "{}", String::from_iter(cells).trim_end())?;
    }
    Ok(())
}

fn line(f: &mut Formatter, text: String) -> fmt::Result {
    writeln!(f, "{}", printable(text.as_bytes()))
}

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".into())
}

/// A variant whose name is one word.
fn word(variant: impl Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

pub(super) fn count(events: u64) -> String {
    HumanCount(events).to_string()
}

pub(super) fn rate(per_second: f64) -> String {
    match per_second > 0.0 && per_second < 10.0 {
        true => format!("{per_second:.1}"),
        false => count(per_second.round() as u64),
    }
}

/// A duration, in the largest unit of which it has two.
pub(super) fn span(ms: u64) -> String {
    let units = [
        (31_557_600_000, "years"),
        (86_400_000, "days"),
        (3_600_000, "h"),
        (60_000, "min"),
    ];
    let (unit_ms, unit) =
        (units.into_iter().find(|(unit_ms, _)| ms >= 2 * unit_ms)).unwrap_or((1000, "s"));
    format!("{} {unit}", ms / unit_ms)
}
