//! `flume-wal agent`.

use std::path::PathBuf;

use tracing::Level;

use super::target::{Configuration, Loaded};
use super::{Verdict, complain};
use crate::plan::Registry;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    configuration: Configuration,
    /// Ship what the sources hold now, wait until it is delivered, and exit
    #[arg(long)]
    drain: bool,
    /// Check the configuration, and start nothing
    #[arg(short, long)]
    dryrun: bool,
    #[arg(short = 'z', long = "zkConnString", aliases = ["zkBasePath", "conf-provider"], short_alias = 'p')]
    #[arg(hide = true, value_parser = refuse_provider)]
    _provider: Option<String>,
    #[command(flatten)]
    _java: JavaOptions,
}

/// Options of `flume-ng agent` that have nothing to act on here.
#[derive(clap::Args)]
#[command(next_help_heading = "Accepted as by flume-ng, and ignored")]
struct JavaOptions {
    /// Flume's directory of settings
    #[arg(short, long, value_name = "DIR")]
    conf: Option<PathBuf>,
    /// An option for the Java virtual machine
    #[arg(short = 'X', value_name = "OPTION")]
    jvm: Vec<String>,
    /// Where Java classes are
    #[arg(short = 'C', long, alias = "plugins-path", value_name = "PATH")]
    classpath: Vec<String>,
    /// Seconds between looks at the configuration
    #[arg(short = 'i', long, value_name = "SECONDS")]
    poll_interval: Option<u64>,
    /// Where Flume keeps a copy of the configuration
    #[arg(short, long, value_name = "DIR")]
    backup_directory: Option<PathBuf>,
    /// `-javaagent:...`, `-agentlib:...` and `-agentpath:...` read as `-j` or `-a` with a value
    #[arg(short = 'j', short_alias = 'a', hide = true)]
    java_agents: Vec<String>,
    /// Do not reload the configuration
    #[arg(long)]
    no_reload_conf: bool,
}

fn refuse_provider(_: &str) -> Result<String, &'static str> {
    Err("flume-wal reads its configuration from files only; save it as one, and name that with -f")
}

pub fn run(arguments: &Arguments, registry: &Registry) -> Verdict {
    let configuration = &arguments.configuration;
    let Loaded { agent, findings } = configuration.load(registry)?;
    findings
        .iter()
        .for_each(|finding| complain(format_args!("{finding}\n")));
    let (plan, owner) = agent.ok_or("the configuration has errors, so nothing was started")?;
    if arguments.dryrun {
        return Ok(true);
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

    crate::agent::run(plan, configuration.home(&owner)?, &owner, arguments.drain)?;
    Ok(true)
}
