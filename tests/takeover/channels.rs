//! The undelivered events of Flume's file channel.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use flume_wal::channel::FlumeDirs;
use flume_wal::takeover::FlumeChannel;
use harness::{
    Agent, Config, PATIENCE, Readback, RolledFiles, Scratch, TailedFile, event, files_under, rng,
};
use rustix::fs::{FlockOperation, fcntl_lock};

use crate::BINARY;
use crate::backlogs::{BACKLOGS, VERSIONS, assert_taken_over, channel, events, keeper};

/// A copy of what Flume `version` has left, and the folder of one backlog in it.
fn unpack(version: &str, name: &str) -> (Scratch, PathBuf) {
    let (dir, root) = (Scratch::new(), env!("CARGO_MANIFEST_DIR"));
    let archive = format!("{root}/tests/takeover/flume-{version}.tar.gz");
    let mut tar = Command::new("tar");
    let status = tar
        .args(["-xzf", &archive, name])
        .current_dir(&*dir)
        .status();
    assert!(status.unwrap().success());
    let own = dir.join(name);
    (dir, own)
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn find(bytes: &[u8], text: &[u8]) -> usize {
    bytes.windows(text.len()).position(|it| it == text).unwrap()
}

/// Where the put of the event `number` begins.
fn put_of(bytes: &[u8], number: u64) -> usize {
    let before = &bytes[..find(bytes, format!("line {number}\n").as_bytes())];
    let start = before.windows(4).rposition(|it| it == b"\x7f\0\0\0");
    start.unwrap()
}

/// Both `check` and a start fail with `text`, and nothing is taken.
#[track_caller]
fn assert_refused(agent: &mut Agent, text: &str) {
    let checked = agent.run("check", &[]);
    assert!(
        checked.code == Some(1) && checked.stdout.contains(text),
        "{checked:?}"
    );
    assert_start_fails(agent, text);
    assert_eq!(agent.books("c1").accepted_events, 0);
}

#[track_caller]
fn assert_start_fails(agent: &mut Agent, text: &str) {
    agent.start();
    assert_eq!(agent.wait_for_exit(PATIENCE).status.code(), Some(1));
    assert!(agent.log().contains(text), "{}", agent.log());
}

/// Writes `log-ID`, with no `.meta`, in which one transaction puts `bodies`.
fn write_log(dir: &Path, id: u64, bodies: impl Iterator<Item = Vec<u8>>) {
    fn sized(mut bytes: Vec<u8>) -> Vec<u8> {
        let (mut rest, mut length) = (bytes.len(), Vec::new());
        while rest >= 0x80 {
            length.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        length.push(rest as u8);
        bytes.splice(..0, length);
        bytes
    }
    fs::create_dir_all(dir.join("data")).unwrap();
    let mut out = BufWriter::new(File::create(dir.join(format!("data/log-{id}"))).unwrap());
    let field = |tag: u8, bytes| [&[tag], &sized(bytes)[..]].concat();
    let puts = bodies.map(|body| (1, field(0x0a, field(0x12, body))));
    for (order, (kind, message)) in (id << 48..).zip(puts.chain([(4, vec![0x0d, 1, 0, 0, 0])])) {
        let header = [&[0x17, 0x0d, kind, 0, 0, 0, 0x11], &[9; 8][..], &[0x19]].concat();
        let payload = [header, order.to_le_bytes().into(), sized(message), vec![0]].concat();
        let len = (payload.len() as u32).to_be_bytes();
        out.write_all(&[&[0x7f], &len[..], &payload].concat())
            .unwrap();
    }
}

#[test]
fn each_backlog_is_taken_over_in_order_and_once() {
    for version in VERSIONS {
        for (name, numbers) in BACKLOGS {
            assert_taken_over(&unpack(version, name).1, numbers);
        }
    }
}

#[test]
fn a_checkpoint_that_is_lost_or_half_written_changes_nothing() {
    let harms: [fn(&Path); 3] = [
        |dir| fs::remove_dir_all(dir).unwrap(),
        |dir| edit(&dir.join("checkpoint"), |bytes| bytes[39] = 1),
        |dir| edit(&dir.join("inflighttakes"), |bytes| bytes[20] ^= 1),
    ];
    for harm in harms {
        let (_scratch, dir) = unpack("1.11.0", "stopped");
        harm(&dir.join("checkpoint"));
        assert_taken_over(&dir, 250..900);
    }
}

#[test]
fn the_checkpoint_of_another_channel_hides_no_event() {
    let (_theirs, other) = unpack("1.11.0", "in-flight");
    let (_ours, dir) = unpack("1.11.0", "killed");
    fs::remove_dir_all(dir.join("checkpoint")).unwrap();
    fs::rename(other.join("checkpoint"), dir.join("checkpoint")).unwrap();
    assert_taken_over(&dir, 250..900);
}

#[test]
fn check_previews_the_takeover_and_changes_nothing() {
    let (_scratch, dir) = unpack("1.11.0", "in-flight");
    let mut agent = keeper(&dir);
    let before = files_under(&dir);
    let checked = agent.run("check", &[]);
    assert_eq!(checked.code, Some(0));
    assert!(
        checked.stdout.contains("channel c1: takes over 720 events"),
        "{checked:?}"
    );
    assert_eq!(files_under(&dir), before);
    agent.drain();
    assert!(!agent.run("check", &[]).stdout.contains("takes over"));
}

#[test]
fn flumes_default_directories_are_found_and_only_one_agent_gets_their_events() {
    let (scratch, dir) = unpack("1.9.0", "stopped");
    fs::create_dir(scratch.join(".flume")).unwrap();
    fs::rename(dir, scratch.join(".flume/file-channel")).unwrap();
    let config = Config::new()
        .source("r1", "c1", "type = seq\ntotalEvents = 0")
        .channel("c1", "type = spillablememory\noverflowCapacity = 10");
    for (store, numbers) in [("first", 250..900), ("second", 0..0)] {
        let mut agent = Agent::new(BINARY, &scratch, &config).with_data_dir(scratch.join(store));
        agent.drain();
        assert_eq!(agent.dump(), events(numbers));
    }
}

#[test]
fn a_running_flume_is_refused_and_check_says_so() {
    for locked in ["data", "checkpoint"] {
        let (_scratch, dir) = unpack("1.11.0", "stopped");
        let path = dir.join(locked).join("in_use.lock");
        // As Flume has it: open, and with no lock on it.
        let lock = File::create(&path).unwrap();

        let mut agent = keeper(&dir);
        let text = format!(
            "Flume is running: process {} has locked",
            std::process::id()
        );
        assert_start_fails(&mut agent, &text);
        assert_eq!(agent.dump(), []);
        let checked = agent.run("check", &[]);
        assert_eq!(checked.code, Some(0));
        assert!(checked.stdout.contains(&text) || locked == "checkpoint");
        drop(lock);
        fs::remove_file(&path).unwrap();
        agent.drain();
        assert!(!path.exists());
        assert_eq!(agent.dump(), events(250..900));
    }
}

#[test]
fn a_running_agent_keeps_flume_out_but_not_another_agent() {
    let (_scratch, dir) = unpack("1.11.0", "stopped");
    let mut agent = keeper(&dir);
    agent.start();
    agent.wait_until("it has started", |agent| {
        agent.log().contains("events pending")
    });
    let flumes = File::create(dir.join("data/in_use.lock")).unwrap();
    assert!(fcntl_lock(flumes, FlockOperation::NonBlockingLockExclusive).is_err());
    let config = Config::new()
        .source("r1", "c2", "type = seq\ntotalEvents = 0")
        .channel(
            "c2",
            &(channel("file", &dir) + "\nuseDualCheckpoints = true"),
        );
    Agent::new(BINARY, &dir.join("other"), &config).drain();
    assert!(!dir.join("checkpoint/flume-wal.a1.c2.checkpoint").exists());
}

#[test]
fn events_that_an_unseen_flume_has_added_to_an_older_log_are_found() {
    let dir = Scratch::new();
    let (mut agent, _input, output) = shipper(&dir, 0..100);
    agent.drain();
    write_log(&dir, 1, (0..200).map(event::body));
    agent.drain();
    output.tally(200).assert_exact();
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let (_scratch, dir) = unpack("1.11.0", "encrypted");
    assert_refused(&mut keeper(&dir), "data/log-1\" is encrypted");
    fs::remove_file(dir.join("data/log-1.meta")).unwrap();
    assert_refused(&mut keeper(&dir), "data/log-1\" has no `.meta` file");
    edit(&dir.join("data/log-1"), |bytes| {
        bytes[..4].copy_from_slice(&[0, 0, 0, 2])
    });
    assert_refused(
        &mut keeper(&dir),
        "data/log-1\" is in the format of Flume 1.2",
    );
}

#[test]
fn a_missing_directory_of_logs_is_refused_rather_than_lost() {
    let (_scratch, dir) = unpack("1.11.0", "in-flight");
    fs::rename(dir.join("more"), dir.join("unmounted")).unwrap();
    assert_refused(&mut keeper(&dir), "which no directory of `dataDirs` holds");
}

#[test]
fn events_that_two_channels_could_own_are_refused() {
    let (_scratch, dir) = unpack("1.11.0", "stopped");
    let config = Config::new()
        .source("r1", "c1 c2", "type = seq\ntotalEvents = 0")
        .channel("c1", &channel("file", &dir))
        .channel("c2", &channel("file", &dir));
    assert_refused(
        &mut Agent::new(BINARY, &dir, &config),
        "those of channel \"c2\"",
    );
}

#[test]
fn a_damaged_event_becomes_a_dead_letter_and_a_blanked_one_is_skipped() {
    let (_scratch, dir) = unpack("1.11.0", "stopped");
    edit(&dir.join("data/log-1"), |bytes| {
        let places = [
            find(bytes, b"line 897\n"),
            put_of(bytes, 898) + 5,
            put_of(bytes, 899),
        ];
        places.into_iter().for_each(|at| bytes[at] = 0);
    });
    let mut agent = keeper(&dir);
    agent.drain();
    assert_eq!(agent.dump(), events(250..897));
    assert_eq!(agent.inspect().channel("c1").dead_letters, 2);
    assert!(agent.log().contains("2 of Flume's events are damaged"));
}

#[test]
fn damage_in_a_log_costs_only_its_own_records() {
    let (_scratch, dir) = unpack("1.11.0", "killed");
    edit(&dir.join("data/log-1"), |bytes| {
        // The last put of a transaction, and its commit.
        let range = put_of(bytes, 499)..put_of(bytes, 500);
        bytes[range].fill(0x55);
    });
    let mut agent = keeper(&dir);
    agent.drain();
    let taken = agent.dump();
    let kept = events(250..499).into_iter().chain(events(500..900));
    assert!(kept.into_iter().all(|event| taken.contains(&event)));
    assert!(agent.log().contains("records are damaged from byte"));
}

#[test]
fn a_torn_last_record_was_never_acknowledged() {
    let (_scratch, dir) = unpack("1.11.0", "killed");
    edit(&dir.join("data/log-1"), |bytes| {
        let at = find(bytes, b"line 929\n");
        bytes[at..].fill(0x80);
    });
    let mut agent = keeper(&dir);
    agent.drain();
    assert_eq!(agent.dump(), events(250..900));
}

#[test]
fn no_mangled_file_makes_the_reader_panic() {
    let (_scratch, dir) = unpack("1.11.0", "in-flight");
    let flume = FlumeChannel::at(FlumeDirs {
        data: vec![dir.join("data"), dir.join("more")],
        checkpoint: dir.join("checkpoint"),
    });
    let mut files = files_under(&dir);
    files.retain(|path| !path.ends_with("in_use.lock"));
    for path in &files {
        edit(path, |bytes| {
            bytes.truncate(bytes.iter().rposition(|&it| it != 0x80).unwrap() + 1)
        });
    }
    let (mut rng, mut previews) = (rng(), std::collections::BTreeSet::new());
    for _ in 0..150 {
        let path = &files[rng.usize(..files.len())];
        let whole = fs::read(path).unwrap();
        edit(path, |bytes| match rng.u8(..4) {
            0 => bytes.truncate(rng.usize(..whole.len())),
            _ => (0..8).for_each(|_| bytes[rng.usize(..whole.len())] = rng.u8(..)),
        });
        previews.insert(flume.preview().map_err(|why| why.to_string()));
        fs::write(path, whole).unwrap();
    }
    assert!(previews.len() > 3, "{previews:?}");
}

/// An agent that ships a backlog of `numbers`, and then a tailed file.
fn shipper(dir: &Path, numbers: Range<u64>) -> (Agent, TailedFile, RolledFiles) {
    write_log(dir, 1, numbers.map(event::body));
    let (input, output) = (
        TailedFile::create(dir.join("in/app.log")),
        RolledFiles::new(dir.join("out")),
    );
    let config = Config::new()
        .source("r1", "c1", &input.properties())
        .channel("c1", &(channel("file", dir) + "\nmaxBytes = 4194304"))
        .sink("k1", "c1", &output.properties());
    (Agent::new(BINARY, dir, &config), input, output)
}

#[test]
fn kills_during_a_takeover_lose_and_repeat_nothing_and_newer_lines_come_after() {
    const EVENTS: u64 = 250_000;
    let dir = Scratch::new();
    let (mut agent, mut input, output) = shipper(&dir, 0..EVENTS);
    input.append(EVENTS..EVENTS + 100);
    let segments = || files_under(&dir.join("data/flume-wal.a1.c1.log"));
    let stored = || {
        segments()
            .iter()
            .flat_map(fs::metadata)
            .map(|it| it.len())
            .sum::<u64>()
    };
    let mut cut_short = 0;
    while agent.books("c1").accepted_events < EVENTS {
        let before = stored();
        agent.start();
        agent.wait_until("it has stored more", |_| {
            stored() > before + (12 << 20) || output.progress() > 0
        });
        agent.kill();
        cut_short += u64::from((1..EVENTS).contains(&agent.books("c1").accepted_events));
    }
    agent.drain();
    output.tally(EVENTS + 100).assert_exact();
    assert!(cut_short > 0 && dir.join("data/log-3").exists());
}

#[test]
fn a_receipt_that_a_crash_kept_from_being_written_repeats_nothing() {
    let dir = Scratch::new();
    let (mut agent, _input, output) = shipper(&dir, 0..100);
    agent.drain();
    fs::remove_file(dir.join("data/log-2")).unwrap();
    write_log(&dir, 2, (100..200).map(event::body));
    agent.drain();
    output.tally(200).assert_exact();
}

#[test]
fn an_event_that_no_channel_holds_is_refused_and_flume_keeps_only_what_was_not_taken() {
    let dir = Scratch::new();
    write_log(
        &dir,
        1,
        [9, 17, 0]
            .map(|mebibytes| vec![b'x'; mebibytes << 20])
            .into_iter(),
    );
    let mut agent = keeper(&dir);
    assert_start_fails(&mut agent, "log-1\" is over 16777216 bytes");
    assert_eq!(agent.books("c1").accepted_events, 1);
    assert!(
        agent
            .run("check", &[])
            .stdout
            .contains("takes over 2 events")
    );
}
