//! What a tailed file's bytes become, across pauses and restarts.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use flume_wal::config::Value;
use flume_wal::event::MAX_EVENT_BYTES;
use flume_wal::java_regex::JavaRegex;
use flume_wal::source::lines::{Charset, Container, Multiline, PIECE_HEADER};
use harness::{Agent, Config, Scratch};

use crate::follower::Logs;
use crate::site::{Site, gzip};

#[test]
fn half_a_line_waits_for_its_end_however_long_that_takes() {
    let logs = Logs::new();
    logs.append("app.log", "ha");
    let mut follower = logs.follow("app.log");
    follower.idle(300);
    follower.crash(0);
    follower.idle(30);
    logs.append("app.log", "lf\n");
    follower.catch_up();
    assert_eq!(follower.bodies(), ["half"]);
}

#[test]
fn a_last_line_without_newline_ships_once_its_file_is_rotated_and_closed() {
    let logs = Logs::new();
    let mut writer = File::create(logs.path("app.log")).unwrap();
    writer.write_all(b"la").unwrap();
    let mut follower = logs.follow("app.log");
    logs.rename("app.log", "app.log.1");
    follower.idle(30);
    writer.write_all(b"st").unwrap();
    drop(writer);
    follower.idle(10);
    follower.crash(0);
    follower.idle(10);
    assert_eq!(follower.bodies(), ["last"]);
}

#[test]
fn a_declared_charset_decodes_after_a_restart_in_the_middle_of_a_character() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        "\u{feff}中\r\n文\n".encode_utf16().flat_map(unit).collect()
    };
    for (name, bytes) in [
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        ("UTF-16", utf16(u16::to_le_bytes)),
        ("GBK", b"\xd6\xd0\r\n\xce\xc4\n".into()),
    ] {
        let logs = Logs::new();
        let mut follower =
            logs.follow_with("a", |it| it.format.charset = Charset::parse(name).ok());
        for byte in bytes {
            logs.append("a", [byte]);
            follower.catch_up();
            follower.crash(0);
        }
        assert_eq!(follower.bodies(), ["中", "文"], "{name}");
    }
}

#[test]
fn the_pieces_of_a_long_line_are_marked_and_know_their_offsets() {
    let logs = Logs::new();
    logs.append("a", format!("a\n{}", "x".repeat(40)));
    let mut follower = logs.follow_with("a", |options| {
        (options.format.max_line_bytes, options.format.offset_header) = (16, true);
    });
    follower.crash(0);
    logs.append("a", "\nb\n");
    follower.catch_up();
    assert_eq!(
        follower.headers(PIECE_HEADER),
        ["-", "first", "middle", "last", "-"]
    );
    assert_eq!(follower.headers("byteoffset"), ["0", "2", "18", "34", "43"]);
}

#[test]
fn a_line_of_a_gigabyte_passes_in_bounded_memory_and_is_counted() {
    const MEMORY_BYTES: u64 = 256 << 20;
    let count = "lines too long to stay whole: 1.";

    // A gzip file of many members is a cheap way to such a line, and truncating a cheap way out.
    let mut site = Site::taildir("a", "longLines = truncate");
    let line = gzip(&[b'x'; 1 << 20]).repeat(1024);
    site.append("a", [gzip(b"before\n"), line, gzip(b"\nafter\n")].concat());
    let peak = site.agent.drain().peak_rss_bytes;
    assert!(peak < MEMORY_BYTES, "{peak}");
    let lengths = Vec::from_iter(site.lines().iter().map(String::len));
    assert_eq!(lengths, [6, MAX_EVENT_BYTES, 5]);
    assert!(
        site.agent
            .log()
            .contains("the line at byte 7 is longer than")
    );
    assert!(
        site.agent
            .run("inspect", &["--json"])
            .stdout
            .contains(count)
    );

    let script = "echo before; head -c 1G /dev/zero; echo; echo after";
    let source = format!("type = exec\nshell = /bin/sh -c\ncommand = {script}");
    let config = Config::new()
        .source("r1", "c1", &source)
        .channel("c1", "type = file")
        .sink("k1", "c1", "type = null");
    let dir = Scratch::new();
    let mut agent = Agent::new(env!("CARGO_BIN_EXE_flume-wal"), &dir, &config);
    let peak = agent.drain().peak_rss_bytes;
    assert!(peak < MEMORY_BYTES, "{peak}");
    let pieces = (1 << 30) / MAX_EVENT_BYTES as u64;
    assert_eq!(agent.books("c1").delivered_events, pieces + 2);
    assert!(agent.log().contains(count));
}

#[test]
fn the_hole_that_a_truncation_leaves_under_its_writer_is_skipped() {
    for hole in [6, 5000, 5 << 30] {
        let logs = Logs::new();
        logs.append("a", "first\n");
        let mut follower = logs.follow("a");
        let file = File::create(logs.path("a")).unwrap();
        file.write_all_at(b"next\n", hole).unwrap();
        follower.catch_up();
        follower.crash(0);
        follower.catch_up();
        assert_eq!(follower.bodies(), ["first", "next"], "{hole}");
    }
}

#[test]
fn zeros_that_turn_into_text_are_never_shipped_or_taken_for_a_truncation() {
    let logs = Logs::new();
    logs.append("a", "one\n");
    let mut follower = logs.follow("a");
    let file = File::options().write(true).open(logs.path("a")).unwrap();
    for (offset, text) in [(4, "two and\n"), (0, "one\ntwo and\n")] {
        file.write_all_at(&vec![0; text.len()], offset).unwrap();
        logs.append("a", "more\n");
        follower.scan();
        follower.step(usize::MAX);
        file.write_all_at(text.as_bytes(), offset).unwrap();
        follower.catch_up();
    }
    assert_eq!(follower.bodies(), ["one", "two and", "more", "more"]);
}

#[test]
fn room_that_a_writer_reserves_is_read_as_it_fills() {
    let logs = Logs::new();
    let file = File::create(logs.path("a")).unwrap();
    file.set_len(40 << 20).unwrap();
    let mut follower = logs.follow("a");
    for (offset, text) in [(0, "a\nb"), (3, "c\n"), (5, "d\0\0\0\0e\n")] {
        file.write_all_at(text.as_bytes(), offset).unwrap();
        follower.catch_up();
    }
    assert_eq!(follower.bodies(), ["a", "bc", "d\0\0\0\0e"]);
}

#[test]
fn a_stack_trace_is_one_event_across_a_crash_and_the_last_ships_after_a_timeout() {
    let logs = Logs::new();
    logs.append("a", "one\n at 1\ntwo\n at 1\n");
    let mut follower = logs.follow_with("a", |options| {
        let pattern = JavaRegex::new(r"^\s").unwrap();
        let rule = Multiline {
            pattern,
            negate: false,
            joins_next: false,
            max_lines: 100,
        };
        options.format.multiline = Some(rule);
    });
    follower.crash(0);
    for line in [" at 2\n", " at 3\n", " at 4\n"] {
        follower.idle(2);
        logs.append("a", line);
    }
    follower.catch_up();
    assert_eq!(follower.bodies(), ["one\n at 1"]);
    follower.idle(7);
    assert_eq!(follower.bodies()[1..], ["two\n at 1\n at 2\n at 3\n at 4"]);
}

#[test]
fn a_fragment_that_is_never_completed_ships_while_the_other_stream_goes_on() {
    let logs = Logs::new();
    let long = "x".repeat(16 << 10);
    logs.append(
        "a",
        format!("1 stdout P {long}\n2 stderr F e\n3 stdout F y\n4 stdout P orphan\n"),
    );
    let mut follower = logs.follow_with("a", |it| it.format.container = Some(Container::Cri));
    follower.crash(0);
    for _ in 0..7 {
        logs.append("a", "5 stderr F e\n");
        follower.idle(1);
    }
    assert_eq!(follower.bodies()[..4], [&(long + "y"), "e", "orphan", "e"]);
    assert_eq!(
        follower.headers("stream")[..3],
        ["stdout", "stderr", "stdout"]
    );
    assert_eq!(follower.headers("time")[..3], ["1", "2", "4"]);
}

#[test]
fn text_that_fills_reserved_room_is_read_although_nothing_reports_it() {
    let logs = Logs::new();
    logs.append("a", [&b"a\n"[..], &[0; 100]].concat());
    let mut follower = logs.follow("a");
    let writer = std::fs::File::options().write(true).open(logs.path("a"));
    std::os::unix::fs::FileExt::write_all_at(&writer.unwrap(), b"b\n", 2).unwrap();
    follower.let_pass(Duration::from_secs(1));
    (0..2).for_each(|_| follower.step(usize::MAX));
    assert_eq!(follower.bodies(), ["a", "b"]);
}
