//! A Java sink gets every event at least once, and no repeat goes uncounted.

use std::fs;

use harness::{KillLoop, PATIENCE, Port, Readback, TailedFile, scaled, wait_until, while_feeding};
use rustix::process::Signal;

use crate::interceptors::netcat;
use crate::site::{Site, intercepted, is_alive};

fn sink(more: &str) -> String {
    format!("type = demo.FileSink; path = DIR/out; {more}")
}

#[test]
fn a_sink_gets_headers_and_bodies_and_shares_its_jvm() {
    let port = Port::free();
    let source = port.source("netcat") + &intercepted("Router");
    let mut site = Site::new(&source, &sink("batchSize = 1; habit = headers"));
    site.agent.start();
    let _client = netcat(&mut site, &port, "hi\né\n");
    site.finish(2);
    assert_eq!(site.output.lines(), ["{type=hi} hi", "{type=other} é"]);
    assert!(site.agent.log().contains("java: k1 is stopped"));
    assert_eq!(site.jvms().len(), 1);
}

#[test]
fn a_sink_that_will_not_return_without_its_events_gets_them() {
    let mut site = Site::new("", &sink("batchSize = 7; habit = insistent"));
    site.agent.start();
    site.input.append(0..10);
    site.agent.wait_until("a batch is full", |agent| {
        agent.books("c1").delivered_events == 7
    });
    site.input.append(10..70_000);
    site.finish(70_000);
    site.output.tally(70_000).assert_exact();
    site.agent.inspect().channel("c1").assert_delivered(70_000);
}

#[test]
fn a_slow_sink_is_stopped_and_started_without_a_repeat() {
    let mut site = Site::new("", &sink("batchSize = 3; habit = slow"));
    site.input.append(0..5000);
    site.agent.start();
    site.finish(10);
    assert!(site.output.count() < 5000);
    site.configure("", &sink(""));
    site.agent.drain();
    site.output.tally(5000).assert_exact();
    site.agent.inspect().channel("c1").assert_delivered(5000);
}

#[test]
fn a_failing_sink_is_reported_and_keeps_its_events_however_it_fails() {
    for (habit, said) in [
        ("careless", "FileNotFoundException"),
        ("silent", "rolled its transaction back"),
    ] {
        let mut site = Site::new("", &sink(&format!("habit = {habit}")));
        fs::remove_dir(site.output.dir()).unwrap();
        site.input.append(0..1000);
        site.agent.start();
        site.agent.wait_until_told(said);
        fs::create_dir(site.output.dir()).unwrap();
        site.finish(1000);
        site.output.tally(1000).assert_exact();
    }
}

#[test]
fn kills_of_the_jvm_and_of_the_agent_lose_nothing_and_each_repeat_is_counted() {
    let mut site = Site::new("", &sink(""));
    let mut input = TailedFile::create(site.input.path());
    let sent = while_feeding(&mut input, || {
        let mut kills = KillLoop::new();
        for _ in 0..scaled(4) {
            kills.kill(1, &mut site.agent, |_| site.output.progress());
            wait_until("no JVM is left", || !site.jvms().into_iter().any(is_alive));
        }
        site.agent.start();
        (0..scaled(3)).for_each(|_| site.upset_jvm(Signal::KILL));
    });
    site.finish(sent);
    let faults = site.output.tally(sent).faults();
    let counted = site.agent.books("c1").possible_repeats;
    // A kill can cut a write short, and the next line is then glued to that.
    assert!(
        faults.lost <= faults.garbled && faults.duplicated <= counted,
        "{faults:?}, {counted}"
    );
}

/// Stops an agent whose sink has committed three events, which it takes nine seconds to send.
fn stop_while_hoarding(options: &[&str]) -> (Site, Option<i32>) {
    let mut site = Site::new("", &sink("habit = hoarding"));
    site.input.append(0..3);
    site.agent.start_with(options);
    site.agent.wait_until("it commits", |agent| {
        agent.books("c1").delivered_events == 3
    });
    site.agent.process().signal(Signal::TERM);
    let code = site.agent.wait_for_exit(PATIENCE).status.code();
    (site, code)
}

#[test]
fn a_stop_waits_for_a_sink_that_sends_only_then() {
    let (site, code) = stop_while_hoarding(&[]);
    assert_eq!(code, Some(0));
    site.output.tally(3).assert_exact();
}

#[test]
fn the_agent_exits_with_1_if_a_sink_overruns_its_stop() {
    let (site, code) = stop_while_hoarding(&["--java-timeout=4"]);
    assert_eq!(code, Some(1));
    assert!(site.agent.log().contains("error: sink \"k1\" did not stop"));
}

#[test]
fn what_a_sink_commits_once_it_is_interrupted_does_not_count() {
    let mut site = Site::new("", &sink("habit = heedless"));
    site.input.append(0..3);
    site.agent.start();
    site.agent.wait_until_logged("begins to write");
    site.signal_jvm(Signal::TERM);
    site.agent.wait_until_told("the JVM ended");
    site.agent.kill();
    site.configure("", &sink(""));
    site.agent.drain();
    site.output.tally(3).assert_exact();
}

#[test]
fn a_class_that_ends_the_jvm_does_so_to_the_others_only_once() {
    let mut site = Site::new("type = demo.Chorus", &sink("habit = fussy"));
    site.agent.start();
    wait_until("it has tried often", || site.jvms().len() >= 7);
    site.agent
        .wait_until_told("called System.exit at demo.FileSink.configure");
    site.agent.terminate();
    assert!((400..=800).contains(&site.agent.books("c1").accepted_events));
}

#[test]
fn an_event_that_a_sink_throws_on_is_quoted_in_the_log_alone_and_can_be_skipped() {
    let mut site = Site::new("", &sink("batchSize = 1; habit = numeric"));
    fs::write(site.input.path(), "1\nprivate\n2\n").unwrap();
    site.agent.start();
    site.agent
        .wait_until_told("threw java.lang.NumberFormatException at demo.FileSink");
    assert!(site.agent.log().contains("\"private\""));
    assert!(
        !site
            .agent
            .run("inspect", &["--json"])
            .stdout
            .contains("private")
    );
    assert_eq!(site.agent.run("skip", &[]).code, Some(0));
    site.finish(2);
    assert_eq!(site.output.lines(), ["1", "2"]);
}
