//! Findings on the agent as a whole.

use super::{Case, Cause, Finding, RISK_AT_INTAKE, Severity};
use crate::channel::status;
use crate::inspect::AgentState;
use crate::text::shell_word;

pub(super) fn findings(case: Case) -> Vec<Finding> {
    let channels = case.report.channels.iter().filter(|own| own.configured);
    let of_state = match case.report.state {
        AgentState::Stopped => Some(stopped(case)),
        AgentState::Hung => Some(hung(case)),
        _ => waiting(case),
    };
    let of_state = of_state.map(|finding| finding.of(channels.map(|own| &own.name)));
    of_state.into_iter().chain(rejected(case)).collect()
}

fn stopped(case: Case) -> Finding {
    let launch = case.place.launch.clone().unwrap_or_default();
    let is_drained = launch.options.contains(&"--drain".into())
        && (case.report.channels.iter()).all(|own| !own.configured || own.pending_events == 0);
    let (severity, summary) = match is_drained {
        true => (
            Severity::Note,
            "the agent ran with --drain, and has left nothing pending",
        ),
        false => (Severity::Warning, "the agent is not running"),
    };
    let finding = Finding::new(
        Cause::AgentStopped,
        severity,
        summary.into(),
        RISK_AT_INTAKE,
    );
    if let Some(unit) = launch.unit {
        return finding.remedy("Start it", format!("systemctl start {}", shell_word(unit)));
    }
    let defines = launch.withheld.iter().map(|name| format!("-D{name}=..."));
    let needs =
        Vec::from_iter(defines.chain(launch.variables.iter().map(|name| format!("${name}"))));
    let advice = match needs.join(" and ") {
        none if none.is_empty() => "Start it as you usually do, or by hand".into(),
        needs => format!("Start it as you usually do, or by hand, giving it {needs} again"),
    };
    finding.remedy(advice, case.place.start())
}

fn hung(case: Case) -> Finding {
    let severity = match case.report.is_good() {
        true => Severity::Warning,
        false => Severity::Critical,
    };
    let finding = |why: &str| {
        let summary = format!("the agent does not answer{why}");
        Finding::new(Cause::AgentHung, severity, summary, RISK_AT_INTAKE)
    };
    let pid = case.report.pid.filter(|&pid| pid > 0);
    match pid.filter(|&pid| is_suspended(pid)) {
        Some(pid) => finding(": its process is suspended").remedy("Let it go on", format!("kill -CONT {pid}")),
        None => finding("").remedy(
            "If the machine is not just overloaded, kill it, which loses nothing, and start it again",
            pid.map(|pid| format!("kill -KILL {pid}")),
        ),
    }
}

fn is_suspended(pid: i32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ")
        .is_some_and(|(_, fields)| fields.starts_with('T'))
}

fn waiting(case: Case) -> Option<Finding> {
    let summary = format!("the agent waits: {}", case.report.obstacle.as_ref()?);
    let finding = Finding::new(
        Cause::AgentWaiting,
        Severity::Warning,
        summary,
        RISK_AT_INTAKE,
    );
    Some(finding.remedy(
        "It goes on by itself once that is over. Killing it loses nothing",
        None,
    ))
}

fn rejected(case: Case) -> Option<Finding> {
    let mut channels = case.report.channels.iter();
    let problem = channels.find_map(|own| own.detail.problems.get(status::RELOAD))?;
    let (summary, risk) = match case.is_stopped() {
        true => (
            "the agent's last reload was rejected".into(),
            "The agent will not start from that file.",
        ),
        false => (
            problem.text.clone(),
            "None for now, but the agent will not start from that file.",
        ),
    };
    let finding = Finding::new(Cause::ReloadRejected, Severity::Warning, summary, risk)
        .remedy("See every error", case.place.configured("check", &[]));
    Some(case.edit(finding, format!("Mend {}", case.place.file())))
}
