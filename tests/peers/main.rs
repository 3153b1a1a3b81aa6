//! Tests against real programs, with Apache Flume as the judge. `cargo test` leaves them out:
//!
//! ```sh
//! tests/peers/fetch-flume target/flume
//! FLUME_HOME=target/flume cargo test --test peers
//! ```

mod flume;
mod generators;
mod java;
mod monitoring;
mod network_clients;
mod network_sources;
mod routing;

const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");
