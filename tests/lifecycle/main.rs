//! A running agent through reloads, failovers, and what people do to its output.

mod output;
mod reload;
#[path = "../common/simulated.rs"]
mod simulated;
mod sink_groups;
mod staging;

const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");
