//! Findings on one sink.

use super::{Case, Cause, Finding, Severity};
use crate::channel::Fault;
use crate::inspect::show::count;
use crate::inspect::{AgentState, ChannelReport, SinkReport, SinkState};

pub(super) fn findings(case: Case, channel: &ChannelReport, sink: &SinkReport) -> Vec<Finding> {
    let Some(since_ms) = sink.trouble_since_ms else {
        return Vec::new();
    };
    let found = [
        trouble(case, channel, sink, since_ms),
        in_doubt(case, channel, sink, since_ms),
    ];
    found
        .into_iter()
        .flatten()
        .map(|finding| finding.of([&channel.name]))
        .collect()
}

fn trouble(
    case: Case,
    channel: &ChannelReport,
    sink: &SinkReport,
    since_ms: u64,
) -> Option<Finding> {
    let hangs = sink.state == SinkState::Hanging && case.report.state != AgentState::Hung;
    let failure = sink.failure().filter(|_| !hangs);
    let (cause, advice) = match failure.map_or(Fault::Silent, |failure| failure.fault) {
        Fault::DeadLetters => return None,
        Fault::Unreachable => (
            Cause::DestinationRefusing,
            "Its destination is down or turns it away. Bring that back",
        ),
        Fault::Silent => (
            Cause::DestinationHanging,
            "Its destination does not answer. Check that, and the way there",
        ),
        Fault::Denied => (
            Cause::DestinationDenying,
            "Its destination denies it access. Grant that there",
        ),
        Fault::NoSpace => (
            Cause::DestinationFull,
            "Its destination has no space left. Make room there",
        ),
        _ => (Cause::SinkFailing, "Mend what the error names"),
    };
    let (name, lasting) = (&sink.name, case.lasting(since_ms));
    let summary = match failure {
        Some(failure) => format!("{} ({lasting})", failure.text),
        None => format!("sink {name:?} hangs: it has waited for its destination {lasting}"),
    };
    let severity = match channel.pending_events {
        // Nothing makes it try again, so it may well be over.
        0 if failure.is_some_and(|failure| case.is_old(failure.seen_ms)) => Severity::Note,
        _ => case.severity(channel, since_ms),
    };
    let finding = Finding::new(cause, severity, summary, case.risk_of_waiting(channel))
        .remedy(format!("{advice}; the sink then goes on by itself"), None);
    let finding = case.edit(
        finding,
        format!("Or correct sink {name:?} in {}", case.place.file()),
    );
    Some(match cause {
        Cause::SinkFailing => skip_oldest(case, channel, finding),
        _ => finding,
    })
}

/// Adds the way past an event that a sink takes for a passing failure.
fn skip_oldest(case: Case, channel: &ChannelReport, finding: Finding) -> Finding {
    let Some(oldest) = channel.oldest_event.map(|number| number.to_string()) else {
        return finding;
    };
    let options = [
        ("channel", &*channel.name),
        ("events", &*oldest),
        ("release", ""),
    ];
    let skip = &options[..2 + usize::from(channel.detail.oldest_is_claimed)];
    finding
        .remedy(
            "See the event that is next",
            case.place.command("dump", &options[..2]),
        )
        .remedy(
            "If that event is to blame, make it a dead letter",
            case.place.command("skip", skip),
        )
}

fn in_doubt(
    case: Case,
    channel: &ChannelReport,
    sink: &SinkReport,
    since_ms: u64,
) -> Option<Finding> {
    // With no other sink a release would gain nothing.
    let has_standby = case
        .report
        .sinks_of(channel)
        .any(|other| other.trouble_since_ms.is_none());
    if sink.in_doubt_events == 0 || case.report.state == AgentState::Hung || !has_standby {
        return None;
    }
    let (name, events) = (&sink.name, count(sink.in_doubt_events));
    let summary = format!(
        "{events} events wait for sink {name:?}, which alone can tell whether it has delivered them"
    );
    let risk = "None: they are safe on disk. If they are released, they may arrive twice.";
    let release = case.place.command("release", &[("sink", name)]);
    let finding = Finding::new(
        Cause::ClaimInDoubt,
        case.severity(channel, since_ms),
        summary,
        risk,
    );
    Some(finding.remedy(
        "If it will not work again soon, hand them to the other sinks",
        release,
    ))
}
