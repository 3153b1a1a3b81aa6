//! A running agent through reloads, failovers, and what people do to its output.

mod output;
mod reload;
mod sink_groups;
mod staging;

const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");
