//! The configuration, interceptors, selectors, serializers and the http sink, on the real binary.

mod configuration;

use harness::{Agent, Config, Scratch};

const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");

/// An agent that is not yet started, and its directory.
fn agent(config: &impl std::fmt::Display) -> (Agent, Scratch) {
    let dir = Scratch::new();
    (Agent::new(BINARY, &dir, config), dir)
}

/// A `seq` source with further properties, into `c1` and a sink with the given ones.
fn counting(source: &str, sink: &str) -> Config {
    Config::new()
        .source("r1", "c1", &format!("type = seq\n{source}"))
        .channel("c1", "type = memory")
        .sink("k1", "c1", sink)
}
