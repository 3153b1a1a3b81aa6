//! The `flume-wal` command.

use flume_wal::plan::Registry;

fn main() -> std::process::ExitCode {
    flume_wal::cli::main(&Registry::default())
}
