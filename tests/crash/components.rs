//! The other sources and sinks, and other ways to run file_roll.

use std::path::Path;
use std::thread;
use std::time::Duration;

use harness::{
    Agent, Config, Flow, KillLoop, Readback, RolledFiles, Scratch, Setup, TailedFile, Tally,
    scaled, while_feeding,
};

use crate::BINARY;

#[test]
fn seq_never_repeats_or_skips_a_number() {
    let dir = Scratch::new();
    let output = RolledFiles::new(dir.join("out"));
    // The small capacity holds back a source that would write gigabytes.
    let config = |source: &str| {
        Config::new()
            .source("r1", "c1", &format!("type = seq\n{source}"))
            .channel(
                "c1",
                "type = file\ncapacity = 2000\ntransactionCapacity = 100",
            )
            .sink("k1", "c1", &output.properties())
    };
    let mut agent = Agent::new(BINARY, &dir, &config(""));
    let mut kills = KillLoop::new();
    kills.kill(scaled(60), &mut agent, |_| output.progress());
    kills.assert_well_aimed();

    let total = agent.inspect().channel("c1").books.accepted_events + 1000;
    agent.configure(&config(&format!("totalEvents = {total}")));
    agent.drain();
    let mut tally = Tally::numbered_by(total, |body| str::from_utf8(body).ok()?.parse().ok());
    output.add_to(&mut tally);
    tally.assert_exact();
    agent.inspect().channel("c1").assert_delivered(total);
}

#[test]
fn competing_sinks_deliver_each_event_once_between_them() {
    let dir = Scratch::new();
    let mut input = TailedFile::create(dir.join("in/app.log"));
    let [first, second] = ["k1", "k2"].map(|name| RolledFiles::new(dir.join(name)));
    let config = Config::new()
        .source("r1", "c1", &input.properties())
        .channel("c1", "type = file")
        .sink("k1", "c1", &first.properties())
        .sink("k2", "c1", &second.properties());
    let mut agent = Agent::new(BINARY, &dir, &config);

    let sent = KillLoop::new().run(100, &mut agent, &mut input, &[&first, &second]);
    let mut tally = first.tally(sent);
    second.add_to(&mut tally);
    tally.assert_exact();
    assert!(first.count() > 0 && second.count() > 0, "one sink did all");
    agent.inspect().channel("c1").assert_delivered(sent);
}

#[test]
fn a_kill_around_a_roll_loses_and_repeats_nothing() {
    let mut flow = Flow::new(
        BINARY,
        Setup {
            sink: "sink.rollInterval = 1",
            ..Setup::default()
        },
    );
    let (agent, output) = (&mut flow.agent, &flow.outputs[0]);
    let mut rng = harness::rng();
    let sent = while_feeding(&mut flow.input, || {
        for life in 0..scaled(6) {
            let before = output.files().len();
            agent.start();
            agent.wait_until("it opens a file", |_| output.files().len() > before);
            thread::sleep(Duration::from_micros(rng.u64(995_000..1_000_000)));
            // By turns as the roll falls due, and as soon as it has made its file.
            if life % 2 == 1 {
                agent.wait_until("it rolls", |_| output.files().len() > before + 1);
            }
            agent.kill();
        }
    });
    agent.drain();
    flow.assert_exact(sent);
}

/// Runs the suite on a sink whose progress only the books show. Returns how many events were sent.
fn kill_by_the_books(dir: &Path, sink: &str) -> (Agent, u64) {
    let mut input = TailedFile::create(dir.join("in/app.log"));
    let config = Config::new()
        .source("r1", "c1", &input.properties())
        .channel("c1", "type = file")
        .sink("k1", "c1", sink);
    let mut agent = Agent::new(BINARY, dir, &config);
    let sent = while_feeding(&mut input, || {
        KillLoop::new().kill(scaled(30), &mut agent, |agent| {
            agent.books("c1").delivered_events
        });
    });
    agent.drain();
    (agent, sent)
}

#[test]
fn the_null_sink_counts_each_event_once() {
    let dir = Scratch::new();
    let (agent, sent) = kill_by_the_books(&dir, "type = null");
    agent.inspect().channel("c1").assert_delivered(sent);
}

#[test]
fn the_logger_sink_loses_nothing_and_counts_what_it_may_repeat() {
    let dir = Scratch::new();
    let (agent, sent) = kill_by_the_books(&dir, "type = logger\nmaxBytesToLog = 10");
    let mut tally = Tally::numbered_by(sent, |digits| str::from_utf8(digits).ok()?.parse().ok());
    // A line ends in the start of the body, unless a kill cut it short.
    let log = agent.log();
    let shown = log
        .lines()
        .filter_map(|line| line.strip_suffix(" }")?.rsplit(' ').next());
    shown.for_each(|digits| tally.record(digits.as_bytes()));

    let (channel, faults) = (agent.inspect().channel("c1"), tally.faults());
    assert_eq!((faults.lost, faults.garbled), (0, 0), "{tally}");
    assert!(
        faults.duplicated <= channel.books.possible_repeats,
        "{tally}\n{channel:?}"
    );
    channel.assert_balanced();
    assert_eq!(channel.books.delivered_events, sent);
}
