//! The commands, as a user types them.

mod check;
mod examples;
mod kafka;
mod layers;
mod offsets;
mod reference;
mod stores;

use std::path::Path;
use std::process::Command;

/// What a command gave.
#[derive(Debug)]
struct Said {
    code: i32,
    out: String,
    err: String,
}

/// Runs `flume-wal` in `dir`, which is also its home, with `arguments` cut at blanks.
fn run(dir: &Path, arguments: &str) -> Said {
    let mut command = Command::new(env!("CARGO_BIN_EXE_flume-wal"));
    command
        .env_remove("XDG_STATE_HOME")
        .env_remove("STATE_DIRECTORY")
        .env("HOME", dir);
    let output = command
        .current_dir(dir)
        .args(arguments.split_whitespace())
        .output()
        .unwrap();
    Said {
        code: output.status.code().unwrap(),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

/// Counts to five, into `out`.
const SEQ: &str = "a1.sources = r1
a1.channels = c1
a1.sinks = k1
a1.sources.r1.type = seq
a1.sources.r1.totalEvents = 5
a1.sources.r1.channels = c1
a1.channels.c1.type = file
a1.sinks.k1.type = file_roll
a1.sinks.k1.channel = c1
a1.sinks.k1.sink.directory = out
";

/// All that is in the files under `dir`.
fn delivered(dir: &Path) -> String {
    let mut files = harness::files_under(dir);
    files.sort();
    files
        .iter()
        .map(|file| std::fs::read_to_string(file).unwrap())
        .collect()
}
