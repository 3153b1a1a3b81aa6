//! Runs Apache Flume, the judge of what a configuration means.

use std::fmt::Display;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use harness::{Process, Signal, wait_until};

/// A running Flume agent named `a1`. It is killed when this is dropped, and its log is shown if
/// the test is failing.
pub struct Flume {
    process: Process,
    log: PathBuf,
}

impl Flume {
    /// Keeps the configuration and the log in `dir`. It does not wait for the agent to be ready.
    pub fn start(dir: &Path, config: &impl Display) -> Flume {
        Flume::start_with(dir, config, &[])
    }

    /// The same, with more options for the JVM.
    pub fn start_with(dir: &Path, config: &impl Display, options: &[String]) -> Flume {
        let home = env::var_os("FLUME_HOME")
            .expect("set FLUME_HOME to the DIR of `tests/peers/fetch-flume DIR`");
        let (conf, log) = (dir.join("flume.conf"), dir.join("flume.log"));
        fs::create_dir_all(dir).expect("cannot create Flume's directory");
        fs::write(&conf, config.to_string()).expect("cannot write Flume's configuration");
        let output = File::create(&log).expect("cannot create Flume's log");
        let mut command = Command::new("java");
        command
            .args(["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"])
            .arg("-Dfile.encoding=UTF-8")
            .args(options)
            // Flume keeps file channels and positions under the user's home by default.
            .arg(format!("-Duser.home={}", dir.display()))
            .arg("-cp")
            .arg(Path::new(&home).join("lib/*"))
            .arg("org.apache.flume.node.Application")
            .args(["--no-reload-conf", "-n", "a1", "-f"])
            .arg(conf)
            .stdout(output.try_clone().expect("cannot share Flume's log"))
            .stderr(output);
        let process = Process::spawn(&mut command).expect("cannot run java");
        Flume { process, log }
    }

    /// Waits for `condition`, and fails at once if Flume ends first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        wait_until(what, || {
            let exit = self.process.exit();
            assert!(exit.is_none(), "Flume ended before {what}: {exit:?}");
            condition()
        });
    }

    /// Stops Flume in good order, so that its sinks close their files.
    pub fn terminate(mut self) {
        self.process.signal(Signal::TERM);
        wait_until("Flume ends", || self.process.exit().is_some());
    }
}

impl Drop for Flume {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = fs::read(&self.log).unwrap_or_default();
            eprintln!("{}:", self.log.display());
            eprintln!("{}", String::from_utf8_lossy(&log));
        }
    }
}
