//! The real binary on real ext4 file systems that lose power, fill up and fail. Needs root.

mod failed_syncs;
mod full_disk;
mod hop;
mod hung_sink;
mod loop_disk;
mod power_cuts;
mod remounts;
mod slow_syncs;

const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");
