//! Findings on one channel: its log, its limits and its dead letters.

use indicatif::HumanBytes;

use super::{Case, Cause, Finding, RISK_AT_INTAKE, Severity};
use crate::channel::Fault;
use crate::channel::status::STUCK_MS;
use crate::inspect::show::{count, rate, span};
use crate::inspect::{ChannelReport, Status};
use crate::text::{counted, path_component, shell_word};

/// A sink that takes no more than this many times what comes is not catching up.
const CATCHING_UP: f64 = 1.1;

pub(super) fn findings(case: Case, channel: &ChannelReport) -> Vec<Finding> {
    let verdicts: &[fn(Case, &ChannelReport) -> Option<Finding>] = match channel {
        _ if channel.detail.is_absent => &[absent],
        _ if !channel.configured => &[damage, stranded],
        _ => &[damage, failing_disk, no_sink, slow, full, dead_letters],
    };
    let found = verdicts.iter().filter_map(|verdict| verdict(case, channel));
    found.map(|finding| finding.of([&channel.name])).collect()
}

fn absent(case: Case, channel: &ChannelReport) -> Option<Finding> {
    let ChannelReport {
        name, directory, ..
    } = channel;
    let summary = format!("the log of channel {name:?} is absent from {directory:?}");
    let (risk, if_gone) = match channel.detail.was_open {
        true => (
            "If it was deleted, its events are lost but for what the agent has in memory. So let that deliver before you stop it.",
            "If it is gone for good, stop the agent, and then give up its events",
        ),
        false => (
            "Its events are safe if it comes back. Until then the agent does not start.",
            "If it is gone for good, give up its events and its sources' positions, so that files may be read again",
        ),
    };
    let forget = case.place.command("repair", &[("forget", name)]);
    let finding = Finding::new(Cause::LogAbsent, Severity::Critical, summary, risk);
    Some(
        finding
            .remedy("Mount its volume, or put the directory back", None)
            .remedy(if_gone, forget),
    )
}

fn damage(case: Case, channel: &ChannelReport) -> Option<Finding> {
    let (name, last) = (&channel.name, channel.damage.last()?);
    let summary = match channel.damage.len() {
        1 => format!("channel {name:?} is damaged: {last}"),
        places => format!("channel {name:?} is damaged in {places} places, the last {last}"),
    };
    let lost = count(channel.lost_events);
    let risk = format!("Events lost in all: {lost} so far. The others are delivered as usual.");
    let advice = "Check the disk. Then look for more damage, and clear this report";
    let finding = Finding::new(Cause::Damage, Severity::Critical, summary, risk);
    Some(finding.remedy(advice, case.place.command("repair", &[])))
}

fn stranded(case: Case, channel: &ChannelReport) -> Option<Finding> {
    let (name, held) = (
        &channel.name,
        count(channel.pending_events + channel.dead_letters),
    );
    let summary = format!("the configuration no longer reaches {held} events of channel {name:?}");
    let risk = match channel.claimed_events {
        0 => "None: they are kept. But nothing delivers them.".into(),
        claimed => format!(
            "They are kept, but only their own sink can tell whether it has delivered {} of them. Moved, those may arrive twice.",
            count(claimed)
        ),
    };
    let own = [("channel", &**name), ("release", "")];
    let own = &own[..1 + usize::from(channel.claimed_events > 0)];
    let command = |verb, more: &[_]| case.place.command(verb, &[own, more].concat());
    let mut finding = Finding::new(Cause::Stranded, Severity::Warning, summary, risk).remedy(
        "Put the channel back, with its sinks and no source, until it has drained",
        None,
    );
    if let Some(ChannelReport { name: to, .. }) = heir(case, channel) {
        finding = finding.remedy(
            format!("Or, if it has become channel {to:?}, move them there"),
            command("move", &[("to", to)]),
        );
    }
    // With a namesake, the name would mean that one.
    if case
        .report
        .channels
        .iter()
        .all(|other| !other.configured || other.name != *name)
    {
        let purge = case
            .place
            .command("purge", &[own[0], ("export", &export_file(case, channel))]);
        finding = finding.remedy(
            "Or, if no sink needs them, move them to a file",
            format!("{} && {purge}", command("skip", &[("all", "")])),
        );
    }
    Some(finding)
}

/// The channel that `stranded` has become: the only new one with its name, its sinks or its sources.
/// One that ran beside it has its own copies of its events, or is not meant to have them.
fn heir<'a>(case: Case<'a>, stranded: &ChannelReport) -> Option<&'a ChannelReport> {
    let old = &stranded.detail.run;
    let likenesses: [&dyn Fn(&ChannelReport) -> bool; 3] = [
        &|new| new.name == stranded.name,
        &|new| {
            new.detail
                .run
                .sinks
                .iter()
                .any(|sink| old.sinks.contains(sink))
        },
        &|new| {
            (new.detail.run.sources.iter())
                .any(|feed| old.sources.iter().any(|own| own.name == feed.name))
        },
    ];
    let new = (case.report.channels.iter())
        .filter(|new| new.configured && !old.neighbours.contains_key(&new.name));
    likenesses.into_iter().find_map(|is_like| {
        match Vec::from_iter(new.clone().filter(|new| is_like(new)))[..] {
            [only] => Some(only),
            _ => None,
        }
    })
}

fn export_file(case: Case, channel: &ChannelReport) -> String {
    format!(
        "dead-letters-{}-{}.jsonl",
        path_component(&channel.name),
        case.report.at_ms / 1000
    )
}

fn failing_disk(case: Case, channel: &ChannelReport) -> Option<Finding> {
    let (name, since_ms) = (&channel.name, channel.disk_trouble_since_ms()?);
    let failure = channel.detail.disk_failure.as_ref();
    let why = failure.map_or("a write or a sync does not return", |failure| &failure.text);
    let summary = format!(
        "channel {name:?} cannot commit, {}: {why}",
        case.lasting(since_ms)
    );
    let finding = |cause| {
        Finding::new(
            cause,
            case.severity(channel, since_ms),
            summary,
            RISK_AT_INTAKE,
        )
    };
    Some(match failure.map(|failure| failure.fault) {
        Some(Fault::NoSpace) => make_room(channel, finding(Cause::DiskFull)),
        _ => finding(Cause::DiskFailing).remedy(
            "Mend its disk or its directory; the agent then goes on by itself. See the kernel's log, and",
            format!("df -h {0}; ls -ld {0}", shell_word(&channel.directory)),
        ),
    })
}

fn no_sink(case: Case, channel: &ChannelReport) -> Option<Finding> {
    if !channel.detail.run.sinks.is_empty() || channel.pending_events == 0 {
        return None;
    }
    let severity = match channel.status {
        Status::Stuck => Severity::Critical,
        _ => Severity::Warning,
    };
    let (name, file) = (&channel.name, case.place.file());
    let summary = format!("no sink drains channel {name:?}");
    let finding = Finding::new(
        Cause::NoSink,
        severity,
        summary,
        case.risk_of_waiting(channel),
    );
    Some(case.edit(finding, format!("Give it a sink in {file}")))
}

fn slow(case: Case, channel: &ChannelReport) -> Option<Finding> {
    let (incoming, outgoing) = (channel.in_per_second?, channel.out_per_second?);
    let in_doubt = case
        .report
        .sinks_of(channel)
        .map(|sink| sink.in_doubt_events)
        .sum();
    let waiting = channel.backlog().saturating_sub(in_doubt);
    let is_long = |ms: f64| ms >= STUCK_MS as f64;
    let is_behind =
        is_long(waiting as f64 * 1000.0 / outgoing) && is_long(channel.oldest_age_ms? as f64);
    let stays_behind = outgoing < incoming * CATCHING_UP || channel.detail.full.is_some();
    let works = case
        .report
        .sinks_of(channel)
        .any(|sink| sink.trouble_since_ms.is_none());
    if !(works && outgoing > 0.0 && is_behind && stays_behind) {
        return None;
    }
    let summary = format!(
        "the sinks of channel {:?} are slower than its sources: {} events a second come, {} go, and the oldest has waited {}",
        channel.name,
        rate(incoming),
        rate(outgoing),
        span(channel.oldest_age_ms?)
    );
    let advice = format!(
        "Speed up the destination; or in {} give the channel more sinks or larger batches",
        case.place.file()
    );
    let finding = Finding::new(
        Cause::SinkSlow,
        Severity::Warning,
        summary,
        case.risk_of_waiting(channel),
    );
    Some(case.edit(finding, advice))
}

fn full(case: Case, channel: &ChannelReport) -> Option<Finding> {
    let problem = channel
        .detail
        .full
        .as_ref()
        .filter(|_| !case.is_stopped())?;
    let fill = channel
        .fill
        .as_ref()
        .filter(|_| problem.fault != Fault::DeadLetters)?;
    let risk = match channel.detail.run.sources.iter().all(|feed| feed.optional) {
        true => format!(
            "It is optional, so it misses new events: {} so far.",
            count(channel.skipped_events)
        ),
        false => RISK_AT_INTAKE.into(),
    };
    let finding = |cause| Finding::new(cause, Severity::Warning, problem.text.clone(), risk);
    let set = |value| case.set(channel, fill.limit, value);
    Some(match (problem.fault, fill.free_bytes) {
        (Fault::MinFree, Some(free)) => make_room(channel, finding(Cause::DiskFull)).remedy(
            format!(
                "Or let the log have most of the {} that are free",
                HumanBytes(free)
            ),
            set((free / 4).next_power_of_two()),
        ),
        (Fault::MinFree | Fault::NoSpace, _) => make_room(channel, finding(Cause::DiskFull)),
        _ => finding(Cause::ChannelFull).remedy(
            format!(
                "To gain time until its sinks catch up, double its {}",
                fill.limit
            ),
            set(fill.value.saturating_mul(2).min(i64::MAX as u64)),
        ),
    })
}

fn make_room(channel: &ChannelReport, finding: Finding) -> Finding {
    finding.remedy(
        "Free space on its volume, but never by deleting the store's files; the agent then goes on by itself",
        format!("df -h {}", shell_word(&channel.directory)),
    )
}

fn dead_letters(case: Case, channel: &ChannelReport) -> Option<Finding> {
    let (name, detail) = (&channel.name, &channel.detail);
    let failures = case
        .report
        .sinks_of(channel)
        .filter_map(|sink| sink.failure());
    let hold_up = (failures.chain(&detail.full))
        .filter(|_| channel.dead_letters >= detail.run.dead_letter_capacity)
        .find(|problem| problem.fault == Fault::DeadLetters);
    let held = count(channel.dead_letters);
    let own = [("channel", &**name)];
    let finding = match hold_up {
        Some(problem) => {
            let summary = format!(
                "channel {name:?} is held up, as its {held} dead letters leave no room for another"
            );
            let severity = case
                .severity(channel, problem.since_ms)
                .min(Severity::Warning);
            let file = export_file(case, channel);
            Finding::new(
                Cause::DeadLettersFull,
                severity,
                summary,
                case.risk_of_waiting(channel),
            )
            .remedy(
                "Make room by moving them to a file",
                case.place.command("purge", &[own[0], ("export", &file)]),
            )
        }
        None => {
            let first = detail.first_reason.as_ref()?;
            let letters = counted(channel.dead_letters, "dead letter");
            let summary = format!("channel {name:?} keeps {letters}; of the first: {first}");
            let risk = "None: they are kept until you requeue or purge them.";
            Finding::new(Cause::DeadLetters, Severity::Note, summary, risk)
        }
    };
    let requeue = match detail.needs_interceptors && case.is_stopped() {
        true => case.place.configured("requeue", &own),
        false => Some(case.place.command("requeue", &own)),
    };
    Some(
        finding
            .remedy(
                "See why they were rejected",
                case.place.command("dump", &[own[0], ("reasons", "")]),
            )
            .remedy("Once that is mended, send them again", requeue),
    )
}
