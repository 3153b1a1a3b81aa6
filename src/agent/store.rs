//! Changes a store: through its agent if one runs, and else by opening it.

use std::sync::Arc;

use wal::disk::OsDisk;
use wal::{Entry, LogSpec, Options, Round, Store, Surveyed};

use super::control::{Repair, Request, ask};
use super::{Amendment, Effect, Home, Seek};
use crate::channel::{Failure, status};
use crate::inspect::Survey;
use crate::plan::Plan;

/// Carries out `repairs` on the store of `survey`, which is in `home`.
pub fn repair(home: &Home, survey: &Survey, repairs: Vec<Repair>) -> Result<(), Failure> {
    if is_running(home) {
        let mut requests = repairs.into_iter().map(Request::Repair);
        return requests.try_for_each(|request| ask(home, &request));
    }
    let mut logs = in_use(survey);
    let configured = logs.len();
    let is_repaired =
        |log: &&Surveyed| log.retired && repairs.iter().any(|own| is_log(log, own.log));
    logs.extend(survey.logs.iter().filter(is_repaired).map(as_last_run));
    let options = Options {
        tolerant: true,
        ..Options::default()
    };
    let mut store = open(home, &logs, &options)?;
    for repair in repairs {
        let log = store
            .views
            .iter()
            .position(|view| view.state().log == repair.log);
        store.commit(Round::from([(
            log.ok_or(repair.unknown())?,
            Entry::of(repair.changes()),
        )]))?;
    }
    Ok(retire(store, &logs, configured)?)
}

/// Declares that the absent logs called `name` are gone for good, and tells how many there were.
pub fn forget(home: &Home, name: &str) -> Result<usize, Failure> {
    home.check_user()?;
    Ok(wal::forget(&(Arc::new(OsDisk) as _), &home.root, name)?)
}

/// Carries out `seek` for the agent of `plan`, whose store is in `home`.
pub fn seek(home: &Home, plan: &Plan, seek: Seek) -> Result<(), Failure> {
    if is_running(home) {
        return ask(home, &Request::Seek(seek));
    }
    seek.commit(
        plan,
        &mut open(home, &home.logs(plan), &Options::default())?,
    )
}

/// Carries out `amendment` on the store of `survey`, which is in `home`. With no agent running,
/// events that travel go by `plan`, or else to the channels that it last had.
pub fn amend(
    home: &Home,
    survey: &Survey,
    plan: Option<&Plan>,
    amendment: Amendment,
) -> Result<Effect, Failure> {
    if is_running(home) {
        return ask(home, &Request::Amend(amendment));
    }
    let mut logs = plan.map_or_else(|| in_use(survey), |plan| home.logs(plan));
    let configured = logs.len();
    let own = survey.logs.iter().find(|log| is_log(log, amendment.log));
    let own = own.filter(|own| logs.iter().all(|log| log.dir != own.dir));
    logs.extend(own.map(as_last_run));
    let mut store = open(home, &logs, &Options::default())?;
    let outcome = amendment.commit(&mut store, &logs, plan);
    // If this fails, the agent's next start does it.
    let _ = retire(store, &logs, configured);
    outcome
}

/// Leaves things so that Flume goes on from the drained store of `plan`, and says how.
pub fn hand_back(home: &Home, plan: &Plan) -> Result<Vec<String>, Failure> {
    crate::takeover::hand_back(
        plan,
        &mut open(home, &home.logs(plan), &Options::default())?,
    )
}

/// Opens a log as the agent last had it.
pub(super) fn as_last_run(log: &Surveyed) -> LogSpec {
    let run = log.view.as_ref().map(|view| status::run(&view.state()));
    LogSpec {
        name: log.name.clone(),
        dir: log.dir.clone(),
        limits: run.unwrap_or_default().limits(),
        owners: Vec::new(),
    }
}

/// Whether an agent, or another command, has the store in `home` open.
pub fn is_running(home: &Home) -> bool {
    wal::is_locked(&OsDisk, &home.root)
}

fn is_log(log: &Surveyed, id: wal::LogId) -> bool {
    log.view.as_ref().is_some_and(|view| view.state().log == id)
}

fn in_use(survey: &Survey) -> Vec<LogSpec> {
    survey
        .logs
        .iter()
        .filter(|log| !log.retired)
        .map(as_last_run)
        .collect()
}

fn open(home: &Home, logs: &[LogSpec], options: &Options) -> Result<Store, Failure> {
    home.check_user()?;
    Ok(Store::open(Arc::new(OsDisk), &home.root, logs, options)?)
}

/// Retires again those of `logs` that were opened beyond the first `configured`.
fn retire(mut store: Store, logs: &[LogSpec], configured: usize) -> Result<(), wal::Error> {
    match logs.len() > configured {
        true => store.reconfigure(&logs[..configured], &[], &Options::default()),
        false => Ok(()),
    }
}
