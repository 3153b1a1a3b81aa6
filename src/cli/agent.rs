//! `flume-wal agent`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use tracing::Level;

use super::java::JavaArguments;
use super::target::{Configuration, Loaded};
use super::{Verdict, complain, say};
use crate::agent::{Agent, Loader, Owner};
use crate::channel::Failure;
use crate::config::Severity;
use crate::inspect::Probe;
use crate::inspect::remedy::Place;
use crate::monitor::{self, Subject, flume_env};
use crate::plan::{Plan, Registry};

pub const DRY_RUN: &str = "the configuration has no error; nothing was started or stopped";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub configuration: Configuration,
    /// Ship what the sources hold now, wait until it is delivered, and exit
    #[arg(long)]
    drain: bool,
    /// Do not reload when the configuration changes; SIGHUP and `reload` still do
    #[arg(long)]
    no_reload_conf: bool,
    /// Check the configuration, and start nothing
    #[arg(short, long)]
    pub dryrun: bool,
    #[arg(short = 'z', long = "zkConnString", aliases = ["zkBasePath", "conf-provider"], short_alias = 'p')]
    #[arg(hide = true, value_parser = refuse_provider)]
    _provider: Option<String>,
    #[command(flatten)]
    pub java: JavaArguments,
    #[command(flatten)]
    _ignored: Ignored,
}

/// Options of `flume-ng agent` that have nothing to act on here.
#[derive(clap::Args)]
#[command(next_help_heading = "Accepted as by flume-ng, and ignored")]
struct Ignored {
    /// Seconds between looks at the configuration
    #[arg(short = 'i', long, value_name = "SECONDS")]
    poll_interval: Option<u64>,
    /// Where Flume keeps a copy of the configuration
    #[arg(short, long, value_name = "DIR")]
    backup_directory: Option<PathBuf>,
}

impl Arguments {
    /// What it takes to give these options again.
    fn options(&self) -> Vec<OsString> {
        let flags = [
            (self.drain, "--drain"),
            (self.no_reload_conf, "--no-reload-conf"),
        ];
        let flags = flags.into_iter().filter(|(is_set, _)| *is_set);
        self.java
            .words()
            .chain(flags.map(|(_, flag)| flag.into()))
            .collect()
    }
}

fn refuse_provider(_: &str) -> Result<String, &'static str> {
    Err("flume-wal reads its configuration from files only; save it as one, and name that with -f")
}

/// What an agent is started for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Run,
    /// To drain before a return to Flume.
    HandBack,
}

/// The configuration that the command line names.
struct Files<'a>(&'a Configuration, &'a Registry, Purpose);

impl Loader for Files<'_> {
    fn files(&self) -> Vec<PathBuf> {
        self.0.files.clone()
    }

    fn read(&self) -> Result<Vec<Vec<u8>>, Failure> {
        self.0.read()
    }

    fn plan(&self, texts: &[Vec<u8>]) -> Result<(Plan, Owner), Failure> {
        let Loaded {
            mut agent,
            findings,
        } = self.0.check(texts, self.1)?;
        if let (Some((plan, _)), Purpose::HandBack) = (&mut agent, self.2) {
            crate::takeover::trim_for_handback(plan);
        }
        findings
            .iter()
            .for_each(|finding| complain(format_args!("{finding}\n")));
        let first = findings
            .iter()
            .find(|finding| finding.severity == Severity::Error);
        let place = first.and_then(|finding| finding.origin.as_ref());
        let place = place
            .map(|at| format!(" at {}:{}", at.file, at.line))
            .unwrap_or_default();
        let message = first.map_or("", |finding| &finding.message);
        agent.ok_or_else(|| {
            format!("the configuration has errors, the first{place}: {message}").into()
        })
    }
}

pub fn run(arguments: &Arguments, registry: &Registry, purpose: Purpose) -> Verdict {
    let configuration = &arguments
        .configuration
        .with_conf_dir(arguments.java.conf.as_deref());
    let registry = &arguments.java.add_to(registry, configuration);
    let loader = Files(configuration, registry, purpose);
    let texts = loader.read()?;
    let (plan, owner) = loader.plan(&texts)?;
    if arguments.dryrun {
        return say(DRY_RUN).map(|()| true);
    }

    // As in `-Dflume.root.logger=WARN,console`.
    let system = configuration.system();
    let level = system
        .get("flume.root.logger")
        .and_then(|value| value.split(',').next()?.parse().ok());
    let _ = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level.unwrap_or(Level::INFO))
        .with_target(false)
        .log_internal_errors(false)
        .try_init();

    let (home, probe) = (configuration.home(&owner)?, Arc::new(Probe::default()));
    let launch = arguments
        .configuration
        .launch(&plan, &texts, arguments.options());
    let mut options = arguments
        .java
        .conf
        .as_deref()
        .map(flume_env::read)
        .unwrap_or_default();
    options.extend(system);
    let place = Place {
        root: home.root.clone(),
        launch: Some(launch.clone()),
        user: Some(launch.user),
        sudo: None,
    };
    monitor::start(
        &options,
        Subject {
            probe: probe.clone(),
            place,
        },
    );

    let agent = Agent {
        loader: &loader,
        texts,
        home,
        launch,
        probe,
        drain: arguments.drain || purpose == Purpose::HandBack,
        watch: !arguments.no_reload_conf,
    };
    agent.run(plan, &owner)?;
    Ok(true)
}
