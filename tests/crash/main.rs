//! Kills the real binary more than 1,000 times under load. Nothing may be lost, repeated,
//! garbled or reordered, and the books must balance.

mod channels;
mod components;
mod sink_down;

use harness::{Flow, Setup};

const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");

/// A tailed file that feeds channels with these properties, each with a file_roll sink.
fn flow(channels: &[&str]) -> Flow {
    Flow::new(
        BINARY,
        Setup {
            channels,
            ..Setup::default()
        },
    )
}
