//! `flume-wal skip`, `release`, `requeue`, `purge` and `move`.

use std::fmt;
use std::fs::File;
use std::io::BufWriter;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Args};
use serde::Serialize;
use wal::disk::{Disk, OsDisk};
use wal::{Context, LogView, State, Surveyed};

use super::choice::{ChoiceArguments, LetterArguments};
use super::java::JavaArguments;
use super::target::{StoreArguments, Target};
use super::{Verdict, complain, dump, report};
use crate::agent::{Action, Amendment, Choice, Effect, store};
use crate::channel::{Failure, status};
use crate::inspect::Survey;
use crate::plan::Registry;
use crate::text::printable;

/// How long a change may take before the operator is told that it goes on.
const QUIET_WAIT: Duration = Duration::from_secs(3);

#[derive(Args)]
struct Common {
    #[command(flatten)]
    store: StoreArguments,
    /// The channel [default: the only one]
    #[arg(long, value_name = "NAME")]
    channel: Option<String>,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Skip {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    choice: ChoiceArguments,
    /// All pending events [default: the oldest one]
    #[arg(long, conflicts_with_all = ["events", "limit"])]
    all: bool,
    /// Give up any claims that hold these events, although all of theirs may then arrive twice
    #[arg(long)]
    release: bool,
}

#[derive(Args)]
pub struct Release {
    #[command(flatten)]
    common: Common,
    /// Only the claims of this sink
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
}

#[derive(Args)]
pub struct Requeue {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    letters: LetterArguments,
    /// Send those that an interceptor rejected through this source, and not their own
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    #[command(flatten)]
    java: JavaArguments,
}

#[derive(Args)]
#[command(mut_arg("channel", |channel| channel.required(true).help("The channel")))]
#[command(group = ArgGroup::new("which").args(["all", "events", "limit", "reason", "export"]).multiple(true).required(true))]
pub struct Purge {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    letters: LetterArguments,
    /// All dead letters
    #[arg(long, conflicts_with_all = ["events", "limit", "reason"])]
    all: bool,
    /// First write them to this new file, as `dump --json` would, and sync it
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
}

#[derive(Args)]
#[command(mut_arg("channel", |channel| channel.required(true).help("The channel")))]
pub struct Move {
    #[command(flatten)]
    common: Common,
    /// The configured channel that gets the events
    #[arg(long, value_name = "NAME")]
    to: String,
    /// Give up any claims on the events, although those may then arrive twice
    #[arg(long)]
    release: bool,
    /// Move them although that channel had the same source, and so probably has copies of its own
    #[arg(long)]
    duplicate: bool,
}

/// The log that a command is about.
struct Subject<'a> {
    common: &'a Common,
    target: Target,
    survey: Survey,
    name: String,
    view: LogView,
}

#[derive(Serialize)]
struct Outcome {
    channel: String,
    dry_run: bool,
    #[serde(flatten)]
    effect: Effect,
    summary: String,
}

pub fn skip(arguments: &Skip, registry: &Registry) -> Verdict {
    let mut choice = arguments.choice.choice();
    if !arguments.all && choice.events.is_none() {
        choice.limit.get_or_insert(1);
    }
    let action = Action::Skip {
        choice,
        release: arguments.release,
    };
    arguments
        .common
        .subject(registry, |_| true)?
        .amend(action, registry)
}

pub fn release(arguments: &Release, registry: &Registry) -> Verdict {
    let has = |state: &State, name: &String| {
        status::run(state)
            .sinks
            .iter()
            .any(|sink| sink.name == *name)
            || state.claims.values().any(|claim| claim.sink == *name)
    };
    let has_sink = |state: &State| arguments.sink.as_ref().is_none_or(|name| has(state, name));
    let subject = arguments.common.subject(registry, has_sink)?;
    subject.amend(Action::Release(arguments.sink.clone()), registry)
}

pub fn requeue(arguments: &Requeue, registry: &Registry) -> Verdict {
    let action = Action::Requeue {
        choice: arguments.letters.choice(),
        source: arguments.source.clone(),
    };
    let with_java = arguments
        .java
        .add_to(registry, &arguments.common.store.configuration);
    arguments
        .common
        .subject(registry, |_| true)?
        .amend(action, &with_java)
}

pub fn purge(arguments: &Purge, registry: &Registry) -> Verdict {
    let subject = arguments.common.subject(registry, |_| true)?;
    let mut choice = arguments.letters.choice();
    if let Some(path) = arguments
        .export
        .as_ref()
        .filter(|_| !arguments.common.dry_run)
    {
        // Just those that are in the file, although more may come meanwhile.
        choice.events = Some(choice.of_dead(&subject.view.state()));
        subject.export(&choice, path)?;
    }
    subject.amend(Action::Purge(choice), registry)
}

pub fn move_to(arguments: &Move, registry: &Registry) -> Verdict {
    let mut subject = arguments.common.subject(registry, |_| true)?;
    // A channel whose `dataDirs` has changed has left a log of the same name behind.
    let holds_events = |view: &&LogView| !view.state().homes.is_empty();
    let namesakes = subject
        .survey
        .logs
        .iter()
        .filter(|log| log.retired && log.name == subject.name);
    if let Some(stranded) = namesakes.flat_map(|log| &log.view).find(holds_events) {
        subject.view = stranded.clone();
    }
    let is_configured = match (&subject.target.plan, subject.survey.running) {
        (Some(plan), false) => plan.channels.iter().any(|own| own.name == arguments.to),
        _ => subject
            .survey
            .logs
            .iter()
            .any(|log| !log.retired && log.name == arguments.to),
    };
    if !is_configured {
        return Err(format!("the agent has no channel {:?}", arguments.to).into());
    }
    subject.amend(
        Action::Move {
            to: arguments.to.clone(),
            release: arguments.release,
            duplicate: arguments.duplicate,
        },
        registry,
    )
}

impl Common {
    /// The channel that is named, or else the only one, among those that are `fitting`.
    fn subject(
        &self,
        registry: &Registry,
        fitting: impl Fn(&State) -> bool,
    ) -> Result<Subject<'_>, Failure> {
        let target = self.store.target(registry)?;
        let survey = target.survey()?;
        let is_meant = |log: &&Surveyed| {
            self.channel
                .as_ref()
                .map_or(!log.retired, |name| *name == log.name)
        };
        let fits = |log: &&Surveyed| log.view.as_ref().is_none_or(|view| fitting(&view.state()));
        let log = match Vec::from_iter(survey.logs.iter().filter(is_meant).filter(fits))[..] {
            [only] => only,
            [first, ..] if self.channel.is_some() => first,
            [] if survey.logs.iter().any(|log| is_meant(&log)) => {
                return Err("the agent has no such sink there".into());
            }
            _ => return Err(format!("give --channel one of: {}", survey.names()).into()),
        };
        let view = log.view.clone();
        Ok(Subject {
            view: view.ok_or_else(|| {
                format!(
                    "the log of channel {:?} is absent from {:?}",
                    log.name, log.dir
                )
            })?,
            name: log.name.clone(),
            common: self,
            target,
            survey,
        })
    }
}

impl Subject<'_> {
    fn amend(self, action: Action, registry: &Registry) -> Verdict {
        let state = self.view.state().clone();
        let amendment = Amendment {
            log: state.log,
            action,
        };
        let Common {
            dry_run,
            json,
            store: named,
            ..
        } = self.common;
        let effect = if *dry_run {
            amendment.decide(&state)?.effect
        } else {
            std::thread::spawn(|| {
                std::thread::sleep(QUIET_WAIT);
                complain(
                    "still at it: a sink must first end the call that it is in, and many events take time",
                );
            });
            let needs_plan = !self.survey.running && amendment.travels(&state);
            let plan = needs_plan
                .then(|| named.plan(registry))
                .flatten()
                .transpose()?;
            store::amend(
                &self.target.home,
                &self.survey,
                plan.as_ref(),
                amendment.clone(),
            )?
        };
        let summary = format!(
            "channel {:?}: {}",
            self.name,
            amendment.action.tell(effect, *dry_run)
        );
        report(
            *json,
            &Outcome {
                channel: self.name,
                dry_run: *dry_run,
                effect,
                summary,
            },
        )?;
        Ok(true)
    }

    /// Once this returns, a power cut leaves the file whole.
    fn export(&self, choice: &Choice, path: &Path) -> Result<(), Failure> {
        let path = &std::path::absolute(path)?;
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path);
        let file = file.doing("create", path)?;
        // Part of a file would pass for the whole, and be in the way of the next try.
        self.fill(file, choice, path)
            .inspect_err(|_| drop(std::fs::remove_file(path)))
    }

    fn fill(&self, file: File, choice: &Choice, path: &Path) -> Result<(), Failure> {
        let mut out = BufWriter::new(file);
        let letters = choice.of_dead(&self.view.state());
        let missed = dump::write(&mut out, &self.name, &self.view, letters, dump::Form::Json)?;
        if let Some(why) = missed.first() {
            return Err(format!(
                "not all dead letters can be read, so none was purged: {why}. Run `repair` first"
            )
            .into());
        }
        let file = out.into_inner().map_err(|error| error.into_error());
        file.and_then(|file| file.sync_all()).doing("write", path)?;
        let dir = path.parent().unwrap_or(path);
        Ok(OsDisk.sync_dir(dir).doing("sync", dir)?)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(self.summary.as_bytes()))
    }
}
