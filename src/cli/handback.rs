//! `flume-wal handback`. It can be cut short at any point, and run again.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::agent::{self, Arguments, Purpose};
use super::target::Target;
use super::{Verdict, complain, say};
use crate::agent::{Home, control, store};
use crate::channel::Failure;
use crate::inspect::Presence;
use crate::plan::Registry;
use crate::takeover::FlumeChannel;
use crate::text::printable;

/// An agent that is told to stop exits within 8 s.
const STOP_PATIENCE: Duration = Duration::from_secs(20);

pub fn run(mut arguments: Arguments, registry: &Registry) -> Verdict {
    arguments.configuration.make_absolute()?;
    let configuration = &arguments.configuration;
    let with_classes = arguments.java.add_to(registry, configuration);
    let load = || Ok::<_, Failure>(configuration.load(&with_classes)?.or_errors()?);
    let (mut plan, owner) = load()?;
    let home = configuration.home(&owner)?;
    home.check_user()?;
    // Relative paths in the configuration must mean what they did to the agent.
    if let Some(launch) = home.place(false).launch
        && std::env::current_dir().is_ok_and(|here| here != launch.directory)
        && std::env::set_current_dir(&launch.directory).is_ok()
    {
        plan = load()?.0;
    }
    let specs = home.logs(&plan);
    Target {
        specs,
        ..Target::at(home.clone())
    }
    .survey()?;
    (FlumeChannel::all_of(&plan).iter()).try_for_each(FlumeChannel::refuse_if_in_use)?;
    if arguments.dryrun {
        return say(agent::DRY_RUN).map(|()| true);
    }

    stop_agent(&home)?;
    agent::run(&arguments, registry, Purpose::HandBack)?;
    for note in store::hand_back(&home, &plan)? {
        say(printable(note.as_bytes()))?;
    }
    say("Flume can be started.").map(|()| true)
}

fn stop_agent(home: &Home) -> Result<(), Failure> {
    if !store::is_running(home) {
        return Ok(());
    }
    let remedy = "stop it, and run this again";
    let pid = match control::presence(home) {
        Presence::Answers(pid, _) | Presence::Mute(pid) => pid.and_then(Pid::from_raw),
        Presence::Gone | Presence::Unreached | Presence::Waiting => None,
    };
    let pid = pid.ok_or(format!("the agent is starting, or out of reach; {remedy}"))?;
    complain(format_args!("stopping the agent, process {pid}"));
    kill_process(pid, Signal::TERM)
        .map_err(|error| format!("cannot stop the agent: {error}; {remedy}"))?;
    let asked = Instant::now();
    while store::is_running(home) {
        if asked.elapsed() > STOP_PATIENCE {
            return Err(
                format!("the agent goes on running, or was started again; {remedy}").into(),
            );
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
