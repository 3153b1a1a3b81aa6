//! Runs an agent's binary as an operator would.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::{
    Books, Channel, Dumped, Exit, PATIENCE, Process, Report, Signal, holds_within, wait_until,
};

/// The agent promises to stop this soon after SIGTERM.
pub const STOP_DEADLINE: Duration = Duration::from_secs(10);
const LOG_LINES_SHOWN: usize = 40;

/// One agent, named `a1`, through any number of starts. It is killed when this is dropped, and
/// the end of its log is shown if the test is failing.
pub struct Agent {
    binary: PathBuf,
    wrapper: Vec<OsString>,
    dir: PathBuf,
    data_dir: PathBuf,
    process: Option<Process>,
}

/// A command that has run to its end.
#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Agent {
    /// Keeps the configuration, the agent's log and its data directory in `dir`. Starts nothing.
    pub fn new(binary: impl Into<PathBuf>, dir: &Path, config: &impl Display) -> Self {
        fs::create_dir_all(dir).expect("cannot create the agent's directory");
        let agent = Self {
            binary: binary.into(),
            wrapper: Vec::new(),
            dir: dir.to_owned(),
            data_dir: dir.join("data"),
            process: None,
        };
        agent.configure(config);
        agent
    }

    pub fn with_data_dir(mut self, data_dir: impl Into<PathBuf>) -> Self {
        self.data_dir = data_dir.into();
        self
    }

    /// Runs later starts and drains through a command such as `prlimit --nofile=64`.
    pub fn wrap(&mut self, words: &[&str]) {
        self.wrapper = words.iter().map(OsString::from).collect();
    }

    /// Replaces the configuration file.
    pub fn configure(&self, config: &impl Display) {
        fs::write(self.config_file(), config.to_string()).expect("cannot write the configuration");
    }

    pub fn config_file(&self) -> PathBuf {
        self.dir.join("agent.conf")
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// What all starts and drains so far wrote to stderr.
    pub fn log(&self) -> String {
        read_text(&self.log_file())
    }

    /// Starts the agent, and does not wait for it to be ready. It dies with the calling thread.
    pub fn start(&mut self) {
        self.start_with(&[]);
    }

    /// Starts the agent with more options.
    pub fn start_with(&mut self, options: &[&str]) {
        self.start_as("agent", options);
    }

    /// Starts a command that runs the agent, such as `handback`.
    pub fn start_as(&mut self, subcommand: &str, options: &[&str]) {
        assert!(self.process.is_none(), "the agent is already running");
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.log_file());
        let mut command = self.command(&self.wrapper, subcommand);
        command
            .args(options)
            .stderr(log.expect("cannot open the agent's log"));
        self.process = Some(spawn(&mut command));
    }

    /// Starts the agent, and waits until a source of it listens.
    #[track_caller]
    pub fn start_listening(&mut self) {
        let starts = |agent: &Self| agent.log().matches("listens on").count();
        let before = starts(self);
        self.start();
        self.wait_until("it listens", |agent| starts(agent) > before);
    }

    /// The running agent.
    #[track_caller]
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the agent is not running")
    }

    /// Waits for `condition`, and fails at once if the agent ends first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        wait_until(what, || {
            let exit = self.process().exit();
            assert!(exit.is_none(), "the agent ended before {what}: {exit:?}");
            condition(self)
        });
    }

    /// Waits until `channel` has accepted at least `events`.
    #[track_caller]
    pub fn wait_until_accepted(&mut self, channel: &str, events: u64) {
        let what = format!("{channel} has accepted {events} events");
        self.wait_until(&what, |it| it.books(channel).accepted_events >= events);
    }

    /// Waits until `channel` has delivered at least `events`.
    #[track_caller]
    pub fn wait_until_delivered(&mut self, channel: &str, events: u64) {
        let what = format!("{channel} has delivered {events} events");
        self.wait_until(&what, |it| it.books(channel).delivered_events >= events);
    }

    /// Waits until the log has `text`, from this start or an earlier one.
    #[track_caller]
    pub fn wait_until_logged(&mut self, text: &str) {
        self.wait_until(&format!("it logs {text:?}"), |it| it.log().contains(text));
    }

    /// Waits until both the log and `inspect` have `text`.
    #[track_caller]
    pub fn wait_until_told(&mut self, text: &str) {
        self.wait_until_logged(text);
        let shows = |it: &Self| it.run("inspect", &["--json"]).stdout.contains(text);
        self.wait_until(&format!("inspect shows {text:?}"), shows);
    }

    /// Sends SIGKILL. Panics if the agent had ended by itself.
    #[track_caller]
    pub fn kill(&mut self) -> Exit {
        let exit = self.process().kill();
        self.process = None;
        let killed = exit.status.signal() == Some(Signal::KILL.as_raw());
        assert!(killed, "the agent ended by itself, with {}", exit.status);
        exit
    }

    /// Sends SIGTERM. Panics unless the agent exits with 0 within its deadline.
    #[track_caller]
    pub fn terminate(&mut self) -> Exit {
        self.process().signal(Signal::TERM);
        succeeded(self.wait_for_exit(STOP_DEADLINE))
    }

    /// Runs the agent with `--drain`. Panics unless it exits with 0, or because a channel that has no
    /// sink keeps its events.
    #[track_caller]
    pub fn drain(&mut self) -> Exit {
        self.start_with(&["--drain"]);
        let exit = self.wait_for_exit(PATIENCE);
        let keeps =
            |last: &str| last.starts_with("error: ") && last.contains("has no sink, and keeps");
        if self.log().lines().last().is_some_and(keeps) {
            exit
        } else {
            succeeded(exit)
        }
    }

    /// Waits for the agent to end, in whatever way.
    #[track_caller]
    pub fn wait_for_exit(&mut self, limit: Duration) -> Exit {
        let exit = exit_within(limit, self.process());
        self.process = None;
        exit
    }

    /// Runs `inspect`, which works on a running agent and on a dead one.
    #[track_caller]
    pub fn inspect(&self) -> Report {
        let finished = self.run("inspect", &["--json"]);
        serde_json::from_str(&finished.stdout)
            .unwrap_or_else(|error| panic!("inspect gave no report ({error}): {finished:?}"))
    }

    /// Like [`Self::inspect`] for one channel, but `None` while the agent has not yet made it.
    pub fn try_inspect(&self, channel: &str) -> Option<Channel> {
        let report: Report = serde_json::from_str(&self.run("inspect", &["--json"]).stdout).ok()?;
        report
            .channels
            .into_iter()
            .find(|found| found.name == channel)
    }

    /// A channel's books, which are all zero until the agent has made it.
    pub fn books(&self, channel: &str) -> Books {
        self.try_inspect(channel)
            .map(|found| found.books)
            .unwrap_or_default()
    }

    /// The pending events of all channels, as `dump` shows them.
    #[track_caller]
    pub fn dump(&self) -> Vec<Dumped> {
        let finished = self.run("dump", &["--json"]);
        assert_eq!(finished.code, Some(0), "{}", finished.stderr);
        let event = |line| serde_json::from_str(line).expect("dump gave no event");
        finished.stdout.lines().map(event).collect()
    }

    /// Runs a command, such as `verify`, on this agent's configuration and data directory.
    #[track_caller]
    pub fn run(&self, subcommand: &str, options: &[&str]) -> Finished {
        let capture = || tempfile::NamedTempFile::new_in(&self.dir).expect("cannot capture output");
        let (stdout, stderr) = (capture(), capture());
        let mut command = self.command(&[], subcommand);
        command.args(options);
        command.stdout(stdout.reopen().expect("cannot capture output"));
        command.stderr(stderr.reopen().expect("cannot capture output"));
        Finished {
            code: exit_within(PATIENCE, &mut spawn(&mut command))
                .status
                .code(),
            stdout: read_text(stdout.path()),
            stderr: read_text(stderr.path()),
        }
    }

    fn command(&self, wrapper: &[OsString], subcommand: &str) -> Command {
        let mut words = wrapper
            .iter()
            .map(OsString::as_os_str)
            .chain([self.binary.as_os_str()]);
        let mut command = Command::new(words.next().expect("at least the binary"));
        command
            .args(words)
            .args([subcommand, "-n", "a1", "-f"])
            .arg(self.config_file());
        command.arg("--data-dir").arg(&self.data_dir);
        // Or a file channel would take over whatever the user's own Flume has left in ~/.flume.
        command.env("HOME", &self.dir);
        command
    }

    fn log_file(&self) -> PathBuf {
        self.dir.join("agent.stderr")
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.process = None;
        if thread::panicking() {
            let log = self.log();
            let skipped = log.lines().count().saturating_sub(LOG_LINES_SHOWN);
            eprintln!("the end of {}:", self.log_file().display());
            log.lines()
                .skip(skipped)
                .for_each(|line| eprintln!("  {line}"));
        }
    }
}

fn spawn(command: &mut Command) -> Process {
    Process::spawn(command).unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"))
}

#[track_caller]
fn exit_within(limit: Duration, process: &mut Process) -> Exit {
    let ended = holds_within(limit, || process.exit().is_some());
    assert!(ended, "the process did not end within {limit:?}");
    process.wait()
}

#[track_caller]
fn succeeded(exit: Exit) -> Exit {
    assert!(
        exit.status.success(),
        "the agent ended with {}",
        exit.status
    );
    exit
}

fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
