//! A backlog costs disk space, up to its limit and only while it lasts, and nothing else.

use std::thread;
use std::time::Duration;

use harness::{Agent, Flow, Setup, files_under};

use crate::{BINARY, bytes_under, flow, flow_with_backlog, log_dir};

const MEMORY_LIMIT_BYTES: u64 = 56_000_000;

fn assert_memory_within_limit(agent: &mut Agent) {
    let peak = agent.process().peak_data_bytes();
    assert!(peak <= MEMORY_LIMIT_BYTES, "it has used {peak} bytes");
}

#[test]
fn memory_and_descriptors_do_not_grow_with_the_backlog() {
    // About 420 MB, in more segments than the agent may have descriptors.
    const EVENTS: u64 = 4_000_000;
    let mut flow = flow();
    flow.agent.wrap(&["prlimit", "--nofile=32"]);
    flow.output().block();
    flow.input.append(0..EVENTS);
    flow.agent.start();
    flow.wait_until_accepted(EVENTS);
    assert_memory_within_limit(&mut flow.agent);
    flow.agent.kill();

    flow.input.append(EVENTS..EVENTS + 10);
    flow.agent.start();
    flow.wait_until_accepted(EVENTS + 10);
    flow.output().unblock();
    flow.wait_until_delivered(EVENTS + 10);
    assert_memory_within_limit(&mut flow.agent);
    flow.finish(EVENTS + 10);
    assert!(!flow.agent.log().contains("Too many open files"));
}

#[test]
fn a_trickle_into_a_dead_sink_neither_grows_memory_nor_floods_the_log() {
    const WARM_UP: u64 = 1000;
    const EVENTS: u64 = 4000;
    let mut flow = flow_with_backlog(1);
    let trickle = |flow: &mut Flow, numbers: std::ops::Range<u64>| {
        for number in numbers.clone() {
            flow.input.append(number..number + 1);
            // Slow enough that most events are a commit of their own.
            thread::sleep(Duration::from_millis(1));
        }
        flow.wait_until_accepted(numbers.end);
        flow.agent.process().rss_bytes()
    };
    let early = trickle(&mut flow, 1..WARM_UP);
    let late = trickle(&mut flow, WARM_UP..EVENTS);
    assert!(
        late < early + 5_000_000,
        "it grew from {early} to {late} bytes"
    );

    let log = flow.agent.log();
    let out = flow.output().dir().display().to_string();
    assert!((1..=5).contains(&log.matches(&out).count()));
    assert!(log.lines().count() < 20);
    flow.output().unblock();
    flow.finish(EVENTS);
}

#[test]
fn disk_use_stays_under_the_limit_and_falls_back_after_each_drain() {
    const MAX_BYTES: u64 = 4 << 20;
    const FILL: u64 = 60_000;
    let channels: &[&str] = &[&format!("type = file\nmaxBytes = {MAX_BYTES}")];
    let mut flow = Flow::new(
        BINARY,
        Setup {
            channels,
            ..Setup::default()
        },
    );
    let log = log_dir(&flow);
    let assert_under_limit = || {
        // A file that is renamed meanwhile can be listed twice, so only a second look counts.
        let bytes = bytes_under(&log).min(bytes_under(&log));
        assert!(bytes <= MAX_BYTES, "the log has {bytes} bytes");
    };
    flow.output().block();
    flow.input.append(0..FILL);
    flow.agent.start();
    assert!(flow.wait_until_intake_pauses() < FILL);
    assert_under_limit();
    flow.output().unblock();

    // Each append is more than the channel holds.
    for round in 1..=100 {
        flow.agent.wait_until("it drains", |agent| {
            assert_under_limit();
            agent.books("c1").delivered_events == round * FILL
        });
        flow.input.append(round * FILL..(round + 1) * FILL);
    }
    flow.wait_until_delivered(101 * FILL);
    flow.agent.wait_until("the log shrinks", |_| {
        bytes_under(&log) < 2 << 20 && files_under(&log).len() < 10
    });
    flow.finish(101 * FILL);
}
