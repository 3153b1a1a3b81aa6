//! Stores that earlier releases wrote open whole, and one from a later release is left alone.
//!
//! `tests/format/v<N>` is never changed. A new format gets its own: run these tests once with
//! `WRITE_FIXTURE=1`. What takes a server or a rare moment is pinned beside its type, by the
//! unit tests that have `first_format` in their names.

mod hops;
mod names;
#[path = "../common/simulated.rs"]
mod simulated;
mod sinks;
mod site;
mod sources;
mod takeover;
mod write;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Once;

use flume_wal::channel::Step;
use flume_wal::plan::Registry;
use harness::{Agent, Scratch, contents};
use serde_json::{Value, json};
use wal::disk::sim::{Image, SimDisk};
use wal::disk::{Access, create_dirs, replace};
use wal::format::{VERSION, preamble};

const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

const CONFIG: &str = "a1.sources = r1\na1.channels = c1 c2\na1.sinks = k1\n\
    a1.sources.r1.type = seq\na1.sources.r1.totalEvents = 14\na1.sources.r1.channels = c1 c2\n\
    a1.channels.c1.type = file\na1.channels.c2.type = file\n\
    a1.sinks.k1.type = file_roll\na1.sinks.k1.channel = c1\na1.sinks.k1.sink.directory = /out\n";

/// The files of one part of a version's fixture, by their paths in it.
fn fixture(version: u32, part: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let dir = Path::new(ROOT).join(format!("tests/format/v{version}"));
    if version == VERSION && std::env::var_os("WRITE_FIXTURE").is_some() {
        static WRITE: Once = Once::new();
        WRITE.call_once(|| {
            if !dir.exists() {
                write::fixture(&dir.join("log"));
                sources::write(&dir);
                sinks::write(&dir);
                hops::write(&dir);
                takeover::write(&dir);
                names::write(&dir);
            }
        });
    }
    let files = contents(&dir.join(part));
    assert!(!files.is_empty(), "format {version} has no fixture {part}");
    files
}

fn unpack(files: &BTreeMap<PathBuf, Vec<u8>>, dir: &Path) {
    for (path, bytes) in files {
        put(&dir.join(path), bytes);
    }
}

fn put(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

/// An agent on a copy of the fixture, whose sink discards.
fn agent_on(files: &BTreeMap<PathBuf, Vec<u8>>, dir: &Path) -> Agent {
    unpack(files, dir);
    let config = CONFIG
        .replace("file_roll", "null")
        .replace("a1.sinks.k1.sink.directory = /out\n", "");
    Agent::new(BINARY, dir, &config).with_data_dir(dir.join("store"))
}

#[test]
fn every_format_opens_whole_in_the_binary() {
    for version in 1..=VERSION {
        let dir = Scratch::new();
        let mut agent = agent_on(&fixture(version, "log"), &dir);
        let dump = |agent: &Agent, options: &[&str]| -> Vec<Value> {
            let lines = agent.run("dump", &[options, &["--json"]].concat()).stdout;
            lines
                .lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect()
        };
        assert_eq!(agent.run("verify", &[]).code, Some(0));
        agent.drain();

        let copies = dump(&agent, &["--channel=c2"]);
        let bodies: Vec<_> = copies
            .iter()
            .map(|event| event["body"].as_str().unwrap_or("-"))
            .collect();
        assert_eq!(bodies.join(" "), "4 5 6 - 8 9 10 - 12 13");
        assert_eq!(copies[0]["headers"], json!({"same": "value"}));
        assert_eq!(copies[0]["ingested_ms"], 1_800_000_000_000u64);
        assert_eq!(
            (&copies[2]["headers"], &copies[3]["headers"]),
            (&json!({"k": "é"}), &json!({}))
        );
        assert_eq!(copies[3]["body_bytes"], json!(b"two\nlines\xff"));
        assert_eq!(dump(&agent, &["--channel=old"]).len(), 1);
        let unfinished = dump(&agent, &["--channel=old", "--dead-letters"]);
        assert_eq!(
            Vec::from_iter(unfinished.iter().map(|event| &event["number"])),
            [3]
        );
        let dead = dump(&agent, &["--channel=c1", "--dead-letters"]);
        assert_eq!(
            Vec::from_iter(dead.iter().map(|event| &event["reason"])),
            ["a reason"; 3]
        );

        let report: Value =
            serde_json::from_str(&agent.run("inspect", &["--json"]).stdout).unwrap();
        let keys = [
            "accepted_events",
            "delivered_events",
            "skipped_events",
            "unrouted_events",
            "possible_repeats",
            "lost_events",
        ];
        // The open claim of three events is handed over, as this agent's sink is of another type.
        assert_eq!(
            keys.map(|key| report["channels"][0][key].as_u64().unwrap()),
            [14, 11, 3, 6, 33, 0]
        );
    }
}

#[test]
fn an_open_claim_of_every_format_is_finished_without_a_repeat() {
    for version in 1..=VERSION {
        let disk = SimDisk::new(Image::default(), 2);
        for (path, bytes) in fixture(version, "log") {
            let path = Path::new("/").join(path);
            create_dirs(&disk, path.parent().unwrap(), Access::Private).unwrap();
            replace(&disk, &path, bytes).unwrap();
        }
        disk.advance(60_000);
        let mut wiring = simulated::wire(&disk, CONFIG, &Registry::default());
        assert_eq!(wiring.channels[0].view().state().claims.len(), 1);
        for _ in 0..5 {
            while wiring.deliveries[0].1.step() == Step::Again
                || wiring.committers[0].step() == Step::Again
            {}
        }
        assert!(wiring.channels[0].view().state().pending.is_empty());
        let image = disk.machine().image.clone();
        let files = image.children(Path::new("/out"));
        let output: Vec<_> = files
            .iter()
            .flat_map(|file| image.read(file).unwrap())
            .collect();
        assert_eq!(
            String::from_utf8(output).unwrap(),
            "0\n1\n2\n4\n5\n6\n8\n9\n10\n"
        );
    }
}

#[test]
fn a_later_format_is_refused_and_left_untouched() {
    for (suffix, magic) in [
        ("manifest", preamble::MANIFEST),
        (".seg", preamble::SEGMENT),
    ] {
        let mut files = fixture(VERSION, "log");
        for (_, bytes) in files
            .iter_mut()
            .filter(|(path, _)| path.to_str().unwrap().ends_with(suffix))
        {
            bytes[..preamble::BYTES].copy_from_slice(&preamble::encode(magic, VERSION + 1));
        }
        let dir = Scratch::new();
        let agent = agent_on(&files, &dir);
        let before = contents(&dir.join("store"));
        for command in ["agent", "inspect", "verify", "repair", "dump"] {
            let refused = agent.run(command, &[]);
            assert_eq!(refused.code, Some(1));
            assert!(
                refused
                    .stderr
                    .contains(&format!("has format version {}", VERSION + 1)),
                "{refused:?}"
            );
        }
        let mut after = contents(&dir.join("store"));
        after.retain(|path, _| !path.ends_with("lock"));
        assert!(after == before);
    }
}
