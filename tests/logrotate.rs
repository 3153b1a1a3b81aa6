//! TAILDIR under Debian's real logrotate, in each of its modes, while the agent is being killed.

use std::fs;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;

use harness::{Agent, Config, Feed, KillLoop, RolledFiles, Scratch, TailedFile};

/// Calls to a feed between two rotations.
const PIECES_PER_FILE: u32 = 150;

/// A program that pauses while its log is rotated, so that copytruncate itself loses nothing.
struct Rotated {
    log: TailedFile,
    rules: PathBuf,
    pieces: u32,
}

impl Feed for Rotated {
    fn feed(&mut self, numbers: Range<u64>) -> io::Result<()> {
        self.log.feed(numbers)?;
        self.pieces += 1;
        if self.pieces.is_multiple_of(PIECES_PER_FILE) {
            self.log.flush()?;
            let mut logrotate = Command::new("logrotate");
            logrotate
                .args(["--force", "--state", "/dev/null"])
                .arg(&self.rules);
            assert!(
                logrotate
                    .status()
                    .expect("logrotate is installed")
                    .success()
            );
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.log.flush()
    }
}

fn is_exact_under(directives: &str) {
    for pattern in ["app.log", "app.log.*"] {
        let dir = Scratch::new();
        let log = TailedFile::create(dir.join("in/app.log"));
        let rules = dir.join("logrotate.conf");
        let text = format!(
            "{} {{\nrotate 900\ncompressoptions -1\n{directives}\n}}\n",
            log.path().display()
        );
        fs::write(&rules, text).unwrap();
        let output = RolledFiles::new(dir.join("out"));
        let source = format!(
            "type = TAILDIR\nfilegroups = f\nfilegroups.f = {0}/in/{pattern}\npositionFile = {0}/p",
            dir.display()
        );
        let config = Config::new()
            .source("r1", "c1", &source)
            .channel("c1", "type = file")
            .sink("k1", "c1", &output.properties());
        let mut agent = Agent::new(env!("CARGO_BIN_EXE_flume-wal"), &dir, &config);
        agent.drain();
        let mut feed = Rotated {
            log,
            rules,
            pieces: 0,
        };
        let sent = KillLoop::new().run(30, &mut agent, &mut feed, &[&output]);
        assert!(feed.pieces > 2 * PIECES_PER_FILE);
        harness::Readback::tally(&output, sent).assert_exact();
    }
}

#[test]
fn create_neither_loses_nor_repeats() {
    is_exact_under("create");
}

#[test]
fn copytruncate_neither_loses_nor_repeats() {
    is_exact_under("copytruncate");
}

#[test]
fn compress_neither_loses_nor_repeats() {
    is_exact_under("create\ncompress");
    is_exact_under("copytruncate\ncompress");
}

#[test]
fn delaycompress_neither_loses_nor_repeats() {
    is_exact_under("create\ncompress\ndelaycompress");
}

#[test]
#[cfg(feature = "codecs")]
fn zstd_neither_loses_nor_repeats() {
    is_exact_under("create\ncompress\ncompresscmd /usr/bin/zstd\ncompressext .zst");
}
