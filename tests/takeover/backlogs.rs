//! The backlogs that `tests/interop/flume-channel` has Flume leave, and what must come of them.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use harness::{Agent, Config, Dumped, files_under};

pub const VERSIONS: [&str; 2] = ["1.9.0", "1.11.0"];

/// Each readable one, and the events that Flume has not delivered.
pub const BACKLOGS: [(&str, Range<u64>); 3] = [
    ("stopped", 250..900),
    ("killed", 250..900),
    ("in-flight", 830..1550),
];

/// The properties of a channel of the type `kind` on the backlog in `dir`.
pub fn channel(kind: &str, dir: &Path) -> String {
    let dir = dir.display();
    format!("type = {kind}\ncheckpointDir = {dir}/checkpoint\ndataDirs = {dir}/data, {dir}/more")
}

/// An agent whose only flow ends in that channel, and adds nothing to it.
pub fn keeper(dir: &Path) -> Agent {
    let config = Config::new()
        .source("r1", "c1", "type = seq\ntotalEvents = 0")
        .channel("c1", &channel("file", dir));
    Agent::new(env!("CARGO_BIN_EXE_flume-wal"), &dir.join("agent"), &config)
}

pub fn events(numbers: Range<u64>) -> Vec<Dumped> {
    let event = |number| Dumped {
        headers: [("n".into(), format!("{number}")), ("日".into(), "".into())].into(),
        body: [format!("line {number}\n").as_bytes(), b"\xff"].concat(),
    };
    numbers.map(event).collect()
}

/// Takes over the backlog in `dir`, twice, and checks that no file of Flume's has changed.
pub fn assert_taken_over(dir: &Path, numbers: Range<u64>) {
    let with_content = |path: PathBuf| (fs::read(&path).unwrap(), path);
    let before = Vec::from_iter(files_under(dir).into_iter().map(with_content));
    let mut agent = keeper(dir);
    for _ in 0..2 {
        agent.drain();
        assert_eq!(agent.dump(), events(numbers.clone()), "{dir:?}");
    }
    assert!(
        !agent.log().contains("of Flume's events"),
        "{}",
        agent.log()
    );
    for (bytes, path) in before {
        assert!(fs::read(&path).unwrap() == bytes, "{path:?}");
    }
}
