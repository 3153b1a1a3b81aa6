//! Findings on one source.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Case, Cause, Finding, RISK_AT_INTAKE, Severity};
use crate::channel::Fault;
use crate::inspect::ends::SourceProblem;
use crate::inspect::{SourceReport, SourceState};
use crate::text::{printable, shell_word};

/// The files of a source that get a finding. Its `problems` have them all.
const NAMED_FILES: usize = 3;

pub(super) fn findings(case: Case, source: &SourceReport) -> Vec<Finding> {
    let (files, others): (Vec<_>, Vec<_>) =
        source.problems.iter().partition(|own| own.is_of_file());
    let named = files
        .iter()
        .take(NAMED_FILES)
        .map(|own| unreadable(case, own));
    let mut findings = Vec::from_iter(named);
    if let Some(last) = findings.last_mut().filter(|_| files.len() > NAMED_FILES) {
        let more = files.len() - NAMED_FILES;
        last.summary += &format!(" (--json names {more} more files)");
    }
    findings.extend(others.into_iter().map(|own| other(case, source, own)));
    findings.extend(blocked(case, source));
    findings
}

fn unreadable(case: Case, own: &SourceProblem) -> Finding {
    let risk = "What has not been read of it is lost if it is deleted, truncated or damaged. Else it is only late.";
    let finding = Finding::new(
        Cause::InputUnreadable,
        Severity::Warning,
        own.problem.text.clone(),
        risk,
    );
    let real = unescaped(&own.subject);
    let path = shell_word(&real);

    let file = real.metadata();
    let grant = match (&file, case.place.user) {
        (Err(error), _) if error.kind() == ErrorKind::NotFound => return finding,
        (Ok(file), Some(user)) if file.uid() == user => {
            (file.mode() & 0o400 == 0).then(|| format!("chmod u+rX {path}"))
        }
        (Ok(file), Some(user)) => {
            (file.mode() & 0o004 == 0).then(|| format!("setfacl -m u:{user}:rX {path}"))
        }
        _ => None,
    };
    match grant {
        Some(grant) => finding.remedy("If the agent's user may not read it, allow that", grant),
        None => finding.remedy(
            "See what it is, and who may reach it",
            format!("namei -l {path}"),
        ),
    }
}

/// The file that a source has named in [`printable`] form.
fn unescaped(shown: &str) -> PathBuf {
    let path = Path::new(shown);
    let is_it = |path: &PathBuf| printable(path.as_os_str().as_encoded_bytes()) == shown;
    let dir = path.parent().filter(|_| shown.contains('\\'));
    let entries = dir
        .and_then(|dir| dir.read_dir().ok())
        .into_iter()
        .flatten()
        .flatten();
    entries
        .map(|entry| entry.path())
        .find(is_it)
        .unwrap_or(path.into())
}

fn other(case: Case, source: &SourceReport, own: &SourceProblem) -> Finding {
    let text = own.problem.text.clone();
    if own.problem.fault == Fault::Mishaps {
        let risk = "The source goes on, but events that this concerns may not be stored.";
        return Finding::new(Cause::SourceMishaps, Severity::Note, text, risk);
    }
    let advice = format!(
        "Mend what the error names; or correct source {:?} in {}",
        source.name,
        case.place.file()
    );
    // A command that is started again, say, fails for a moment only.
    let severity = match own.stops_source() || case.is_old(own.problem.since_ms) {
        true => Severity::Warning,
        false => Severity::Note,
    };
    let finding = Finding::new(Cause::SourceFailing, severity, text, RISK_AT_INTAKE);
    case.edit(finding.of(&source.channels), advice)
}

fn blocked(case: Case, source: &SourceReport) -> Option<Finding> {
    let starved = Vec::from_iter(
        source
            .channels
            .iter()
            .filter(|own| !source.waits_for.contains(own)),
    );
    let (name, sibling) = (&source.name, source.waits_for.first()?);
    if starved.is_empty() || source.state != SourceState::Waiting {
        return None;
    }
    let sibling = case
        .report
        .channels
        .iter()
        .find(|own| own.name == *sibling)?;
    let why = sibling
        .disk_trouble_since_ms()
        .map_or("is full", |_| "cannot commit");
    let names = Vec::from_iter(starved.iter().map(|name| format!("{name:?}"))).join(" and ");
    let summary = format!(
        "source {name:?} waits for channel {:?}, which {why}, so channel {names} gets nothing either",
        sibling.name
    );
    let finding = Finding::new(
        Cause::BlockedBySibling,
        Severity::Warning,
        summary,
        RISK_AT_INTAKE,
    );
    let finding = finding
        .of(starved)
        .remedy(format!("Mend channel {:?}", sibling.name), None);
    let optional = format!(
        "Or, if that may miss events, name it in the source's `selector.optional` in {}",
        case.place.file()
    );
    Some(case.edit(finding, optional))
}
