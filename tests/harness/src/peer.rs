//! A real server, started by `tests/interop/up`.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::{Process, Scratch, holds_within};

/// The first start installs it.
const INSTALL_AND_START: Duration = Duration::from_secs(600);
const LOG_LINES_SHOWN: usize = 60;

/// It ends when this is dropped, or the thread that started it ends.
pub struct Peer {
    /// The first line that it printed.
    pub address: String,
    pub process: Process,
    args: Vec<String>,
    dir: Scratch,
}

impl Peer {
    /// Runs `up` with `args`, and waits until the peer is ready.
    pub fn up(args: &[&str]) -> Peer {
        let args: Vec<_> = args.iter().map(|arg| arg.to_string()).collect();
        let dir = Scratch::new();
        let (process, address) = start(&args, &dir);
        Peer {
            address,
            process,
            args,
            dir,
        }
    }

    /// As [`up`](Self::up), for a peer that tests share. It lasts as long as this process.
    pub fn up_for_good(args: &[&str]) -> &'static Peer {
        let args: Vec<_> = args.iter().map(|arg| arg.to_string()).collect();
        let (sender, started) = mpsc::channel();
        thread::spawn(move || {
            let peer = Box::leak(Box::new(Peer::up(&Vec::from_iter(
                args.iter().map(String::as_str),
            ))));
            // Nothing drops it, so its folder goes once our end of this pipe is closed.
            let mut sweeper = Command::new("sh");
            sweeper
                .args(["-c", "cat; sleep 1; rm -rf \"$0\""])
                .arg(&*peer.dir);
            sweeper
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            let _sweeper = sweeper.process_group(0).spawn();
            let _ = sender.send(&*peer);
            loop {
                thread::park();
            }
        });
        started.recv().expect("the peer did not start")
    }

    /// Kills it, and starts it again on the same data.
    pub fn restart(&mut self) {
        self.process.kill();
        (self.process, self.address) = start(&self.args, &self.dir);
    }

    /// Where it keeps its data.
    pub fn data(&self) -> PathBuf {
        self.dir.join("data")
    }

    /// What it has written to its standard error since its last start.
    pub fn log(&self) -> String {
        text(&self.dir.join("stderr"))
    }
}

fn start(args: &[String], dir: &Path) -> (Process, String) {
    let create = |name| File::create(dir.join(name)).expect("cannot keep a peer's output");
    fs::create_dir_all(dir.join("data")).expect("cannot make a peer's folder");
    let mut process = Process::spawn(
        Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../interop/up"))
            .args(args)
            .env("PEER_DATA", dir.join("data"))
            .stdout(create("stdout"))
            .stderr(create("stderr")),
    )
    .expect("cannot run tests/interop/up");
    let address = || Some(text(&dir.join("stdout")).split_once('\n')?.0.to_owned());
    holds_within(INSTALL_AND_START, || {
        thread::sleep(Duration::from_millis(50));
        address().is_some() || process.exit().is_some()
    });
    let address = address()
        .unwrap_or_else(|| panic!("{args:?} did not start:\n{}", text(&dir.join("stderr"))));
    (process, address)
}

fn text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

impl Drop for Peer {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let last = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            println!("--- {:?}\n{}", self.args, last.join("\n"));
        }
    }
}
