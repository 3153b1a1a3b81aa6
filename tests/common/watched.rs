//! An agent that is watched and mended as an operator would.
#![allow(dead_code, reason = "each suite uses a part")]

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs;
use std::os::unix::fs::FileExt;
use std::process::Command;

use harness::{Agent, Config, Finished, Http, Port, RolledFiles, Scratch, TailedFile, files_under};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");

pub struct Watched {
    pub agent: Agent,
    pub input: TailedFile,
    pub output: RolledFiles,
    /// For monitoring.
    pub port: Port,
    pub dir: Scratch,
}

impl Watched {
    /// Not yet started, with a tailed file that goes through `c1` to `output`.
    pub fn new() -> Watched {
        let dir = Scratch::new();
        // Every command that is printed must quote it.
        let home = dir.join("it's a home");
        let watched = Watched {
            agent: Agent::new(BINARY, &home, &""),
            input: TailedFile::create(dir.join("in/app.log")),
            output: RolledFiles::new(dir.join("out")),
            port: Port::free(),
            dir,
        };
        watched
            .agent
            .configure(&watched.flow("", &watched.output.properties()));
        watched
    }

    /// The tailed file as the source `r1` of `channels`.
    pub fn tail(&self, channels: &str) -> Config {
        Config::new().source("r1", channels, &self.input.properties())
    }

    /// The same into a file channel `c1` with these properties, and from there into the sink `k1`.
    pub fn flow(&self, channel: &str, sink: &str) -> Config {
        let channel = format!("type = file\n{channel}");
        self.tail("c1")
            .channel("c1", &channel)
            .sink("k1", "c1", sink)
    }

    /// Starts the agent with monitoring over HTTP. Only a command makes it reload.
    pub fn start(&mut self) {
        let port = format!("-Dflume.monitoring.port={}", self.port);
        let options = [
            "-Dflume.monitoring.type=http",
            "-Dflume.monitoring.bind=127.0.0.1",
            &port,
            "--no-reload-conf",
        ];
        self.agent.start_with(&options);
        self.wait_for("it runs", |report| report["state"] == "running");
    }

    pub fn start_on(&mut self, config: &impl Display) {
        self.agent.configure(config);
        self.start();
    }

    /// What `inspect --json` says, if anything.
    pub fn report(&self) -> Value {
        serde_json::from_str(&self.agent.run("inspect", &["--json"]).stdout).unwrap_or_default()
    }

    /// The first report of which `holds`.
    #[track_caller]
    pub fn wait_for(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut report = Value::Null;
        let held = harness::holds_within(harness::PATIENCE, || {
            report = self.report();
            holds(&report)
        });
        assert!(held, "waited in vain until {what}: {report:#}");
        report
    }

    /// Waits for a finding with this cause and this severity.
    #[track_caller]
    pub fn finding(&self, cause: &str, severity: &str) -> Value {
        let find = |report: &Value| {
            let mut findings = report["findings"].as_array()?.iter();
            findings
                .find(|own| own["cause"] == cause && own["severity"] == severity)
                .cloned()
        };
        find(&self.wait_for(cause, |report| find(report).is_some())).unwrap()
    }

    /// Waits until `events` are delivered from `channel`.
    #[track_caller]
    pub fn wait_until_delivered(&self, channel: &str, events: u64) {
        self.wait_for("they are delivered", |report| {
            named(report, "channels", channel)["delivered_events"] == events
        });
    }

    /// Waits until nothing needs an operator.
    #[track_caller]
    pub fn wait_until_well(&self) {
        let is_note = |finding: &Value| finding["severity"] == "note";
        self.wait_for("all is well", |report| {
            report["findings"]
                .as_array()
                .is_some_and(|all| all.iter().all(is_note))
        });
    }

    /// The command of `finding` that has `word` in it, as the text of `inspect` shows it too.
    #[track_caller]
    pub fn remedy(&self, finding: &Value, word: &str) -> String {
        let mut commands = finding["remedies"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|own| own["command"].as_str());
        let command = commands.find(|command| command.contains(word));
        let command = command.unwrap_or_else(|| panic!("no remedy has {word}: {finding:#}"));
        let text = self.agent.run("inspect", &[]).stdout;
        // The name of an export has the time in it.
        let lasting = command.split("dead-letters-").next().unwrap();
        assert!(text.contains(lasting), "{command} is not in:\n{text}");
        command.to_owned()
    }

    /// Pastes that command into a shell, and gives what it printed.
    #[track_caller]
    pub fn paste(&self, finding: &Value, word: &str) -> String {
        let finished = self.run("bash", &["-c", &self.remedy(finding, word)]);
        assert_eq!(finished.code, Some(0), "{finished:?}");
        finished.stdout
    }

    /// Runs a command of ours on the store's directory, and gives what it printed.
    #[track_caller]
    pub fn command(&self, verb: &str, options: &str) -> Finished {
        let store = self.agent.data_dir().to_str().unwrap();
        self.run(
            BINARY,
            &Vec::from_iter([verb, store].into_iter().chain(options.split_whitespace())),
        )
    }

    pub fn run(&self, program: &str, arguments: &[impl AsRef<OsStr>]) -> Finished {
        let output = Command::new(program)
            .args(arguments)
            .current_dir(&*self.dir)
            .output();
        let output = output.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
        Finished {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Changes a byte of `text` wherever the store has it.
    pub fn garble(&self, text: &[u8]) {
        for file in files_under(self.agent.data_dir()) {
            if let Some(at) = memchr::memmem::find(&fs::read(&file).unwrap(), text) {
                let file = fs::File::options().write(true).open(file).unwrap();
                file.write_all_at(b"!", at as u64).unwrap();
            }
        }
    }

    /// The status and the body of `path` on the monitoring port, once that is open.
    pub fn get(&self, path: &str) -> (u16, String) {
        request(&self.port, &format!("GET {path}"), &[])
    }
}

pub fn request(port: &Port, method_and_path: &str, headers: &[&str]) -> (u16, String) {
    harness::wait_until("the port is open", || port.connect().is_ok());
    let mut http = Http::connect(port).unwrap();
    http.send(method_and_path, headers, b"").unwrap();
    http.answer().unwrap()
}

/// The one of the `channels`, `sinks` or `sources` of `report` that has this name.
pub fn named<'a>(report: &'a Value, list: &str, name: &str) -> &'a Value {
    let mut all = report[list].as_array().into_iter().flatten();
    all.find(|own| own["name"] == name).unwrap_or(&Value::Null)
}
