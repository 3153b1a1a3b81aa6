use std::time::Duration;

use flume_wal::channel::status::STUCK_MS;
use harness::{Agent, Config, holds_within};

use crate::flow::{BINARY, BY_DIGIT, Flow, NEVER_ROLLING, Place, sink_properties};
use crate::{Local, Posted};

fn number(name: &str) -> u64 {
    name.rsplit('.').next().unwrap().parse().unwrap()
}

#[test]
fn a_file_is_closed_by_count_or_by_the_size_of_its_bodies_and_the_next_has_the_next_number() {
    let mut posted = Posted::start("hdfs.rollCount = 3\nhdfs.rollSize = 6");
    let bodies = ["a", "b", "c", "12345", "6", "", "1234567", "z"];
    posted.post("", &bodies.map(|body| ("-", body)));
    posted.stop();
    let expected = ["a\nb\nc\n", "12345\n6\n", "\n1234567\n", "z\n"];
    assert_eq!(
        posted.out.contents(),
        expected.map(|text| format!("FlumeData.N: {text}"))
    );
    let numbers = Vec::from_iter(posted.out.files().iter().map(|name| number(name)));
    assert_eq!(numbers, Vec::from_iter(numbers[0]..numbers[0] + 4));
}

#[test]
fn each_timer_closes_a_file_and_a_late_event_gets_a_new_one() {
    for timer in ["hdfs.rollInterval = 1", "hdfs.idleTimeout = 1"] {
        let mut posted = Posted::start(&format!("{timer}\nhdfs.path = ~/%s"));
        for (count, body) in [(1, "first"), (2, "late")] {
            posted.post("timestamp", &[("7000", body)]);
            posted.agent.wait_until("the file is closed", |_| {
                posted.out.finished().len() == count
            });
        }
        assert_eq!(
            posted.out.contents(),
            ["7/FlumeData.N: first\n", "7/FlumeData.N: late\n"]
        );
    }
}

#[test]
fn beyond_max_open_files_the_least_recently_used_is_closed() {
    let mut posted = Posted::start("hdfs.maxOpenFiles = 2\nhdfs.filePrefix = %{k}");
    posted.post(
        "k",
        &[("a", "1"), ("b", "2"), ("a", "3"), ("c", "4"), ("b", "5")],
    );
    let expected = ["a.N: 1\n3\n", "b.N: 2\n", "b.N.tmp: 5\n", "c.N.tmp: 4\n"];
    posted
        .agent
        .wait_until("two are closed", |_| posted.out.contents() == expected);
}

#[test]
fn flumes_defaults_give_thousands_of_files_in_order() {
    let out = Local::default();
    let mut flow = Flow::new(&out, "hdfs.fileType = DataStream");
    flow.send(20_000);
    flow.agent.drain();
    assert!(out.files().len() >= 2000);
    flow.assert_exact();
}

#[test]
fn a_file_that_never_rolls_shows_its_events_and_neither_fills_the_channel_nor_is_stuck() {
    let out = Local::default();
    let mut flow = Flow::with(&out, "", "capacity = 100", NEVER_ROLLING);
    flow.agent.start();
    for _ in 0..3 {
        flow.send(80);
        flow.wait_until_shown();
    }
    let is_stuck = |flow: &Flow| flow.agent.inspect().channel("c1").status == "stuck";
    assert!(!holds_within(Duration::from_millis(STUCK_MS + 500), || {
        std::thread::sleep(Duration::from_millis(200));
        is_stuck(&flow)
    }));
    for _ in 0..20 {
        flow.send(1);
        assert!(!is_stuck(&flow));
    }
    flow.wait_until_shown();
    flow.agent.terminate();
    assert_eq!(out.files().len(), 1);
    flow.assert_exact();
}

#[test]
fn a_filling_log_closes_a_file_early() {
    let out = Local::default();
    let mut flow = Flow::with(&out, "", "maxBytes = 8000000", NEVER_ROLLING);
    flow.send(300_000);
    flow.agent.drain();
    assert!((4..100).contains(&out.files().len()), "{:?}", out.files());
    flow.assert_exact();
}

/// The events are few and long, and the file is compressed, so only the log is large.
#[test]
fn a_log_that_only_its_capacity_limits_closes_a_file_at_a_gigabyte_and_a_half() {
    let out = Local::default();
    let sink = format!("{NEVER_ROLLING}hdfs.fileType = CompressedStream\nhdfs.codeC = lz4");
    let config = Config::new()
        .source(
            "r1",
            "c1",
            "type = org.apache.flume.source.StressSource\nsize = 1000000\nmaxTotalEvents = 1700",
        )
        .channel("c1", "type = file\ncapacity = 40")
        .sink("k1", "c1", &sink_properties(&out, &sink));
    let mut agent = Agent::new(BINARY, &out.0, &config);
    agent.start();
    agent.wait_until("a file is closed", |_| !out.finished().is_empty());
    agent.terminate();
    assert!(agent.books("c1").delivered_events > 1000);
}

#[test]
fn files_whose_events_alternate_are_closed_together_once_they_are_long() {
    let out = Local::default();
    let sink = format!("{NEVER_ROLLING}hdfs.path = ~/%{{digit}}\nhdfs.rollCount = 140000");
    // Of every ten events, five that are not neighbours go to one file, and one to each other.
    let source = BY_DIGIT.replace("([0-9])", "([13579])");
    let mut flow = Flow::with(&out, &source, "", &sink);
    flow.send(400_000);
    flow.agent.drain();
    let of_ones = out
        .files()
        .into_iter()
        .filter(|name| name.starts_with("1/"));
    assert_eq!(of_ones.count(), 2);
    flow.assert_exact();
}
