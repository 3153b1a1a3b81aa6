//! flume-wal, with all its commands and built-in types, and three types of our own.

mod journal;
mod parcels;
mod size_limit;

use flume_wal::plan::Registry;

fn main() -> std::process::ExitCode {
    let mut registry = Registry::default();
    registry.sources.push(journal::JOURNAL);
    registry.interceptors.push(size_limit::SIZE_LIMIT);
    registry.sinks.push(parcels::PARCELS);
    flume_wal::cli::main(&registry)
}
