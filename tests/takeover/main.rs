//! Moving a host from Flume and back, on files that Flume has written. `tests/migration` makes
//! those, and does the same with Flume itself running.

mod backlogs;
mod channels;
mod command_line;
mod positions;

const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");
