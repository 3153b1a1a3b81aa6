//! A program that ships one file to a directory, and the place where it does so.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use harness::{Config, Process, Readback, RolledFiles, files_under};
use tempfile::TempDir;

/// The agent to time: this build, unless `FLUME_WAL_BINARY` names another.
pub fn binary() -> String {
    std::env::var("FLUME_WAL_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_flume-wal").into())
}

/// A shipper whose output has not grown for this long is given up.
const STALL: Duration = Duration::from_secs(60);

pub struct Shipper {
    pub name: &'static str,
    pub program: PathBuf,
    /// Writes the configuration and gives the command line.
    pub prepare: fn(program: &Path, site: &Site) -> io::Result<Command>,
    /// The option that makes it exit once the input is delivered, if it has one.
    pub drain_option: Option<&'static str>,
    /// A very slow shipper gets only the start of the input.
    pub max_lines: u64,
}

impl Shipper {
    /// This agent, on its default settings.
    pub fn ours() -> Self {
        Self {
            name: "flume-wal",
            program: binary().into(),
            prepare: |program, site| site.agent(program, site.flume_config("", "", "")),
            drain_option: Some("--drain"),
            max_lines: u64::MAX,
        }
    }

    /// The command line, with all that it prints going to the site's log.
    pub fn command(&self, site: &Site) -> io::Result<Command> {
        let mut command = (self.prepare)(&self.program, site)?;
        let log = File::create(site.log_file())?;
        command.stdout(log.try_clone()?).stderr(log);
        Ok(command)
    }
}

/// The files of one run. They are removed when this is dropped.
pub struct Site {
    dir: TempDir,
    /// The file to tail. It does not exist at first.
    pub input: PathBuf,
    /// The directory for the queue and for positions.
    pub state: PathBuf,
    /// The directory for the output.
    pub output: PathBuf,
}

impl Site {
    pub fn new(parent: &Path) -> io::Result<Self> {
        let dir = TempDir::with_prefix_in("run-", parent)?;
        let [input, state, output] = ["in", "state", "out"].map(|name| dir.path().join(name));
        [&input, &state, &output]
            .into_iter()
            .try_for_each(fs::create_dir)?;
        Ok(Self {
            dir,
            input: input.join("access.log"),
            state,
            output,
        })
    }

    pub fn write_config(&self, text: impl ToString) -> io::Result<PathBuf> {
        let path = self.dir.path().join("shipper.conf");
        fs::write(&path, text.to_string())?;
        Ok(path)
    }

    /// The command line of this agent with `config`.
    pub fn agent(&self, program: &Path, config: Config) -> io::Result<Command> {
        let mut command = Command::new(program);
        command
            .args(["agent", "-n", "a1", "-f"])
            .arg(self.write_config(config)?);
        command.arg("--data-dir").arg(&self.state);
        Ok(command)
    }

    /// The properties of a source that follows the input, with `more`.
    pub fn taildir(&self, more: &str) -> String {
        let (input, state) = (self.input.display(), self.state.display());
        format!(
            "type = TAILDIR\nfilegroups = f1\nfilegroups.f1 = {input}\n\
             positionFile = {state}/position.json\n{more}"
        )
    }

    /// TAILDIR, a file channel and file_roll, each with the given properties added.
    pub fn flume_config(&self, source: &str, channel: &str, sink: &str) -> Config {
        Config::new()
            .source("r1", "c1", &self.taildir(source))
            .channel("c1", &format!("type = file\n{channel}"))
            .sink(
                "k1",
                "c1",
                &(RolledFiles::new(&self.output).properties() + sink),
            )
    }

    pub fn output_bytes(&self) -> u64 {
        RolledFiles::new(&self.output).progress()
    }

    /// Oldest first, which for names that end in a counter is shortest first.
    pub fn output_files(&self) -> Vec<PathBuf> {
        let mut files = files_under(&self.output);
        files.sort_by_key(|file| file.as_os_str().len());
        files
    }

    /// Waits until the output is as long as the input. `poll` bounds the error in timing that.
    pub fn wait_for_output(&self, process: &mut Process, poll: Duration) -> io::Result<()> {
        let wanted = fs::metadata(&self.input)?.len();
        let (mut seen, mut grew) = (0, Instant::now());
        loop {
            let exit = process.exit();
            match self.output_bytes() {
                bytes if bytes >= wanted => return Ok(()),
                bytes if bytes > seen => (seen, grew) = (bytes, Instant::now()),
                _ if exit.is_some() || grew.elapsed() > STALL => {
                    return Err(self.failure(&format!("stopped at byte {seen} of {wanted}")));
                }
                _ => {}
            }
            thread::sleep(poll);
        }
    }

    /// An error that says `what`, after showing the shipper's log.
    pub fn failure(&self, what: &str) -> io::Error {
        let log = fs::read(self.log_file()).unwrap_or_default();
        eprintln!(
            "{}",
            String::from_utf8_lossy(&log[log.len().saturating_sub(2000)..])
        );
        io::Error::other(format!("the shipper {what}"))
    }

    pub fn log_file(&self) -> PathBuf {
        self.dir.path().join("shipper.log")
    }
}
