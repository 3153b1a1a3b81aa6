//! What the real binary does with a store that is damaged, full, shared or long neglected.

mod backlog;
mod damage;
mod lifecycle;
mod side_files;

use std::fs;
use std::path::{Path, PathBuf};

use harness::{Flow, Setup, files_under};

const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");

/// A tailed file, a file channel and a file_roll sink, on default settings.
fn flow() -> Flow {
    Flow::new(BINARY, Setup::default())
}

/// A flow that is running with its sink down and `events` in its channel.
fn flow_with_backlog(events: u64) -> Flow {
    let mut flow = flow();
    flow.input.append(0..events);
    flow.output().block();
    flow.agent.start();
    flow.wait_until_accepted(events);
    flow
}

fn log_dir(flow: &Flow) -> PathBuf {
    flow.agent.data_dir().join("channels/c1")
}

/// The segments of the channel's log, oldest first.
fn segments(flow: &Flow) -> Vec<PathBuf> {
    let mut files = files_under(&log_dir(flow));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "seg"));
    files
}

/// The size of the files under `dir`, in which an agent may be at work.
fn bytes_under(dir: &Path) -> u64 {
    files_under(dir)
        .iter()
        .flat_map(fs::metadata)
        .map(|file| file.len())
        .sum()
}
