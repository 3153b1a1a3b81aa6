//! The configuration, interceptors, selectors, serializers and the http sink, on the real binary.

mod avro;
mod configuration;
mod fields;
#[cfg(feature = "http-sink")]
mod http;
mod interceptors;
#[cfg(feature = "script")]
mod script;
mod selectors;

use std::fs::{self, File};
use std::process::{Command, Output};

use harness::{Agent, Config, Scratch};

const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");
const SAMPLE: &str = include_str!("../../conf/sample/access.log");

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

/// Runs `try` on `input`, in UTC.
fn try_lines(config: &impl std::fmt::Display, options: &[&str], input: &[u8]) -> Output {
    let (agent, dir) = agent(config);
    fs::write(dir.join("input"), input).unwrap();
    let mut command = Command::new(BINARY);
    command
        .args(["try", "-f"])
        .arg(agent.config_file())
        .args(options);
    let input = File::open(dir.join("input")).unwrap();
    command.env("TZ", "UTC").stdin(input).output().unwrap()
}

/// Each JSON value in `text`.
fn json(text: &[u8]) -> Vec<serde_json::Value> {
    let values = serde_json::Deserializer::from_slice(text).into_iter();
    values.map(Result::unwrap).collect()
}

/// Properties of a source whose interceptors have the given ones, which `;` separates.
fn chain(interceptors: &[&str]) -> String {
    let names = Vec::from_iter((0..interceptors.len()).map(|n| format!("i{n}")));
    let mut text = format!("interceptors = {}\n", names.join(" "));
    for (name, properties) in names.iter().zip(interceptors) {
        let lines = properties.split(';').map(str::trim);
        text.extend(lines.map(|line| format!("interceptors.{name}.{line}\n")));
    }
    text
}
