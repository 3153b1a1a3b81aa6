//! The command line. Exit status: 0 good, 1 a problem found, 2 bad usage.

mod agent;
mod amend;
mod avro_client;
mod check;
mod choice;
mod dump;
mod handback;
mod inspect;
mod java;
mod manual;
mod offsets;
mod reload;
mod repair;
mod target;
mod try_lines;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use serde::Serialize;

use crate::channel::Failure;
use crate::plan::Registry;
use crate::text::{printable, printable_json};

/// Ships logs by an Apache Flume configuration, exactly once.
#[derive(Parser)]
#[command(
    name = "flume-wal",
    version,
    after_help = "Exit status: 0 good, 1 a problem found, 2 bad usage."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run an agent until SIGTERM or SIGINT
    #[command(alias = "node", args_override_self = true)]
    Agent(agent::Arguments),
    /// Check a configuration, and show its flows and what each guarantees
    Check(check::Arguments),
    /// Run lines from stdin through a source's interceptors and selector, and show the result
    Try(try_lines::Arguments),
    /// Show what is wrong, whether events are at risk and what to do; with no store, of all your agents
    Inspect(inspect::Arguments),
    /// Have the running agent read its configuration again
    Reload(reload::Arguments),
    /// List how far each file has been read, or have one read from another place
    Offsets(offsets::Arguments),
    /// Check every checksum of a store
    Verify(repair::VerifyArguments),
    /// Write off a store's damage, or a log that is gone
    Repair(repair::RepairArguments),
    /// Print a channel's pending events or dead letters
    Dump(dump::Arguments),
    /// Send lines to an avro source
    AvroClient(avro_client::Arguments),
    /// Make dead letters of pending events that hold a channel up
    Skip(amend::Skip),
    /// Give up claims in doubt, so that any sink may deliver their events, perhaps a second time
    Release(amend::Release),
    /// Send dead letters on their way again
    Requeue(amend::Requeue),
    /// Destroy dead letters
    Purge(amend::Purge),
    /// Move all of a channel's events into another, as after renaming it
    Move(amend::Move),
    /// Stop the agent, deliver all, and leave things so that Flume goes on from there
    #[command(args_override_self = true)]
    #[command(mut_arg("drain", |it| it.hide(true)), mut_arg("no_reload_conf", |it| it.hide(true)))]
    Handback(agent::Arguments),
    /// Write the manual pages
    Man(manual::Man),
    /// Print a shell's completions
    Completions(manual::Completions),
    /// Print the version
    Version,
}

/// Whether a command found all to be well.
type Verdict = Result<bool, Failure>;

/// Runs the process's command line, with the types in `registry`.
pub fn main(registry: &Registry) -> ExitCode {
    crate::machine::share_heaps();
    crate::source::run_guard_if_asked();
    let mut command = Arguments::parse().command;
    if let Command::Agent(agent::Arguments {
        configuration,
        java,
        ..
    })
    | Command::Handback(agent::Arguments {
        configuration,
        java,
        ..
    })
    | Command::Check(check::Arguments {
        configuration,
        java,
        ..
    }) = &mut command
    {
        configuration.adopt_home(java.conf.as_deref());
    }
    let verdict = match command {
        Command::Agent(arguments) => agent::run(&arguments, registry, agent::Purpose::Run),
        Command::Check(arguments) => check::run(&arguments, registry),
        Command::Try(arguments) => try_lines::run(&arguments, registry),
        Command::Inspect(arguments) => inspect::run(&arguments, registry),
        Command::Reload(arguments) => reload::run(&arguments, registry),
        Command::Offsets(arguments) => offsets::run(&arguments, registry),
        Command::Verify(arguments) => repair::verify(&arguments, registry),
        Command::Repair(arguments) => repair::repair(&arguments, registry),
        Command::Dump(arguments) => dump::run(&arguments, registry),
        Command::AvroClient(arguments) => avro_client::run(&arguments),
        Command::Skip(arguments) => amend::skip(&arguments, registry),
        Command::Release(arguments) => amend::release(&arguments, registry),
        Command::Requeue(arguments) => amend::requeue(&arguments, registry),
        Command::Purge(arguments) => amend::purge(&arguments, registry),
        Command::Move(arguments) => amend::move_to(&arguments, registry),
        Command::Handback(arguments) => handback::run(arguments, registry),
        Command::Man(arguments) => manual::man(&arguments),
        Command::Completions(arguments) => manual::completions(&arguments),
        Command::Version => {
            say(format_args!("flume-wal {}", env!("CARGO_PKG_VERSION"))).map(|()| true)
        }
    };
    let is_closed_pipe = |error: &Failure| {
        error
            .downcast_ref()
            .is_some_and(|e: &std::io::Error| e.kind() == ErrorKind::BrokenPipe)
    };
    match verdict {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            complain_of(&error);
            ExitCode::FAILURE
        }
    }
}

/// Prints a line, without the panic of `println!` on a closed pipe.
fn say(text: impl std::fmt::Display) -> Result<(), Failure> {
    Ok(writeln!(
        std::io::stdout(),
        "{}",
        text.to_string().trim_end()
    )?)
}

fn complain(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

fn complain_of(error: &Failure) {
    complain(format_args!(
        "error: {}",
        printable(error.to_string().as_bytes())
    ));
}

/// Prints a report for a program or for a person.
fn report(json: bool, report: &(impl Serialize + std::fmt::Display)) -> Result<(), Failure> {
    if json {
        say(printable_json(serde_json::to_string_pretty(report)?))
    } else {
        say(report)
    }
}
