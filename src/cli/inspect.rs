//! `flume-wal inspect`.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use wal::disk::{Disk, OsDisk};

use super::target::{StoreArguments, Target};
use super::{Verdict, complain_of, report, say};
use crate::agent::{control, discover};
use crate::channel::Failure;
use crate::inspect::{Files, Lag, Presence, Report, Survey};
use crate::plan::{Registry, SourcePlan};
use crate::text::printable_json;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// How long the files of a stopped agent's sources are waited for. `offsets` waits for any number.
const LAG_PATIENCE: Duration = Duration::from_millis(150);

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
#[command(mut_group("store", |store| store.required(false)))]
pub struct Arguments {
    #[command(flatten)]
    store: StoreArguments,
    /// Report every second, until interrupted
    #[arg(long)]
    watch: bool,
    /// Print JSON: an object for each agent, and with --watch a line for each
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments, registry: &Registry) -> Verdict {
    loop {
        let (reports, failures) = look(arguments, registry);
        if arguments.watch && !arguments.json && std::io::stdout().is_terminal() {
            say(CLEAR_SCREEN)?;
        }
        for (place, found) in reports.iter().enumerate() {
            match (arguments.json, arguments.watch) {
                (true, true) => say(printable_json(serde_json::to_string(found)?))?,
                (false, watch) if place > 0 || watch => say(format_args!("\n{found}"))?,
                (json, _) => report(json, found)?,
            }
        }
        failures.iter().for_each(complain_of);
        if !arguments.watch {
            return Ok(failures.is_empty() && reports.iter().all(Report::is_good));
        }
        std::thread::sleep(WATCH_INTERVAL);
    }
}

/// The worst comes last, where a terminal still shows it.
fn look(arguments: &Arguments, registry: &Registry) -> (Vec<Report>, Vec<Failure>) {
    let mut targets = match arguments.store.is_named() {
        true => vec![arguments.store.target(registry)],
        false => discover().into_iter().map(Target::at).map(Ok).collect(),
    };
    if targets.is_empty() {
        targets.push(Err(
            "no agent of this user is running, and none has a store in a usual place; \
            name its configuration with -f, or its store's directory"
                .into(),
        ));
    }
    let (mut reports, mut failures) = (Vec::new(), Vec::new());
    for target in targets {
        match target.and_then(examine) {
            Ok(report) => reports.push(report),
            Err(failure) => failures.push(failure),
        }
    }
    reports.sort_by_key(|report| (!report.is_good(), report.running));
    (reports, failures)
}

fn examine(target: Target) -> Result<Report, Failure> {
    let survey = target.survey()?;
    let (presence, files) = match (survey.running, target.plan) {
        _ if OsDisk.is_locked(&target.home.waiting_sign()) => (Presence::Waiting, BTreeMap::new()),
        (true, _) => (control::presence(&target.home), BTreeMap::new()),
        (false, plan) => (
            Presence::Gone,
            files(&survey, plan.into_iter().flat_map(|plan| plan.sources)),
        ),
    };
    Ok(Report::new(
        &target.home.place(survey.running),
        &survey,
        &presence,
        &files,
    ))
}

/// How far the `sources` of a stopped agent have come.
fn files(survey: &Survey, sources: impl Iterator<Item = SourcePlan>) -> BTreeMap<String, Files> {
    let lag = |source: SourcePlan| {
        let (owner, views) = (source.owner(), survey.logs.iter().flat_map(|log| &log.view));
        let keeper =
            views.max_by_key(|view| view.state().owners.get(&owner).map(|own| own.epoch))?;
        Some((source.name, Lag::new(source.twin?, owner, keeper.clone())))
    };
    let lags = BTreeMap::from_iter(sources.filter_map(lag));
    Lag::measure_all(lags.iter(), Instant::now() + LAG_PATIENCE)
}
