//! Which channels get an event, also when one of them is full.

use harness::{Agent, Config, KillLoop, Readback, RolledFiles, Scratch};
use serde_json::json;

use crate::configuration::assert_findings;
use crate::{BINARY, SAMPLE, chain, counting, try_lines};

/// A `seq` source into `c1` and `c2`, each with its own files.
struct Fork {
    agent: Agent,
    outputs: [RolledFiles; 2],
    _dir: Scratch,
}

impl Fork {
    fn new(source: &str, second_channel: &str) -> Fork {
        let dir = Scratch::new();
        let outputs = ["out1", "out2"].map(|name| RolledFiles::new(dir.join(name)));
        let config = Config::new()
            .source("r1", "c1 c2", &format!("type = seq\n{source}"))
            .channel("c1", "type = file")
            .channel("c2", &format!("type = file\n{second_channel}"))
            .sink("k1", "c1", &outputs[0].properties())
            .sink("k2", "c2", &outputs[1].properties());
        Fork {
            agent: Agent::new(BINARY, &dir, &config),
            outputs,
            _dir: dir,
        }
    }

    #[track_caller]
    fn assert_holds(&self, output: usize, expected: impl Iterator<Item = u64>) {
        let expected = Vec::from_iter(expected.map(|number| number.to_string()));
        assert!(self.outputs[output].lines() == expected, "output {output}");
    }

    fn counter(&self, channel: usize, name: &str) -> u64 {
        let report = crate::json(self.agent.run("inspect", &["--json"]).stdout.as_bytes());
        report[0]["channels"][channel][name].as_u64().unwrap()
    }
}

fn by_last_digit(rules: &str) -> String {
    let extract =
        "type = regex_extractor; regex = (.)$; serializers = s; serializers.s.name = digit";
    let rules = rules.split("; ").map(|rule| format!("selector.{rule}\n"));
    chain(&[extract])
        + "selector.type = multiplexing\nselector.header = digit\n"
        + &String::from_iter(rules)
}

#[test]
fn multiplexing_keeps_each_channels_order_and_uses_the_default() {
    let rules = by_last_digit("mapping.1 = c1 c2; mapping.2 = c2; optional.3 = c2; default = c1");
    let mut fork = Fork::new(&(rules + "totalEvents = 1000"), "");
    fork.agent.drain();
    fork.assert_holds(0, (0..1000).filter(|n| n % 10 != 2));
    fork.assert_holds(1, (0..1000).filter(|n| (1..=3).contains(&(n % 10))));
}

#[test]
fn events_that_map_nowhere_are_logged_and_counted_exactly_across_kills() {
    let mut fork = Fork::new(
        &by_last_digit("mapping.1 = c1; mapping.2 = c2"),
        "capacity = 400",
    );
    let Fork { agent, outputs, .. } = &mut fork;
    KillLoop::new().kill(20, agent, |_| outputs[0].progress());
    agent.drain();
    let total = 10 * fork.outputs[0].count();
    fork.assert_holds(0, (1..total).step_by(10));
    fork.assert_holds(1, (2..total).step_by(10));
    assert_eq!(fork.counter(0, "unrouted_events"), total / 10 * 8);
    let told = fork
        .agent
        .log()
        .matches(r#""digit" is "0", which has no mapping"#)
        .count();
    assert!((1..=20).contains(&told), "{told}");
}

#[test]
fn load_balancing_gives_each_event_to_one_channel() {
    let source = "totalEvents = 1000\nselector.type = load_balancing\n";
    // The capacity makes for puts of three events.
    let mut fork = Fork::new(source, "capacity = 12");
    fork.agent.drain();
    fork.assert_holds(0, (0..1000).step_by(2));
    fork.assert_holds(1, (1..1000).step_by(2));

    let mut fork = Fork::new(&format!("{source}selector.policy = random"), "");
    fork.agent.drain();
    let shares = fork.outputs.each_ref().map(Readback::lines);
    assert!(shares.iter().all(|share| share.len() > 300));
    let mut all = Vec::from_iter(
        shares
            .concat()
            .iter()
            .map(|body| body.parse::<u64>().unwrap()),
    );
    all.sort();
    assert_eq!(all, Vec::from_iter(0..1000));
}

#[test]
fn a_full_channel_is_named_and_its_healthy_neighbour_gets_no_repeats() {
    let mut fork = Fork::new("totalEvents = 1000", "capacity = 100");
    fork.outputs[1].block();
    fork.agent.start();
    let is_named = |agent: &Agent| {
        agent
            .run("inspect", &[])
            .stdout
            .contains("channel \"c2\" is full")
    };
    fork.agent.wait_until("the blocker is named", is_named);
    fork.agent.wait_until("the rest is delivered", |agent| {
        agent.books("c1").delivered_events == 100
    });
    fork.assert_holds(0, 0..100);

    fork.outputs[1].unblock();
    fork.agent.terminate();
    fork.agent.drain();
    fork.assert_holds(0, 0..1000);
    fork.assert_holds(1, 0..1000);
}

#[test]
fn a_full_optional_channel_is_skipped_and_its_loss_counted() {
    let mut fork = Fork::new(
        "totalEvents = 1000\nselector.optional = c2",
        "capacity = 100",
    );
    fork.outputs[1].block();
    fork.agent.start();
    fork.agent.wait_until("all is delivered", |agent| {
        agent.books("c1").delivered_events == 1000
    });
    fork.agent.terminate();
    fork.assert_holds(0, 0..1000);
    assert_eq!(
        (
            fork.counter(1, "pending_events"),
            fork.counter(1, "skipped_events")
        ),
        (100, 900)
    );
}

#[test]
fn try_shows_the_channels_of_each_line() {
    let config = counting(
        &by_last_digit("mapping.1 = c1; optional.1 = c2"),
        "type = null",
    );
    let config = format!(
        "{}a1.sources.r1.channels = c1 c2",
        config.channel("c2", "type = file")
    );
    let events = crate::json(&try_lines(&config, &["--json"], b"1\n2").stdout);
    let routed = json!({
        "line": 1, "body": "1", "headers": {"digit": "1"},
        "fate": "routed", "channels": ["c1"], "optional_channels": ["c2"],
    });
    assert_eq!(
        (&events[0], &events[1]["fate"]),
        (&routed, &json!("dropped"))
    );
}

#[test]
fn the_example_sets_failures_apart_and_is_tried_as_the_manual_shows() {
    let (dir, example) = (
        Scratch::new(),
        include_str!("../../conf/route-by-status.conf"),
    );
    let config = example.replace("demo/", &format!("{}/", dir.display()));
    Agent::new(BINARY, &dir, &config).drain();
    let failures = SAMPLE.lines().filter(|line| !line.contains("/static/"));
    let failures = failures.filter(|line| line.contains("\" 404 ") || line.contains("\" 500 "));
    assert_eq!(
        RolledFiles::new(dir.join("failed")).count(),
        failures.count() as u64
    );

    let shown = try_lines(&example, &[], SAMPLE.lines().next().unwrap().as_bytes()).stdout;
    let shown = format!("status.conf\n{}```", String::from_utf8_lossy(&shown));
    assert!(
        include_str!("../../docs/routing.md").contains(&shown),
        "{shown}"
    );
}

#[test]
fn mistakes_in_a_selector_are_named() {
    assert_findings(
        1,
        "sources.r1.selector.type = multiplexing => would drop every event
         sources.r1.selector.type = multiplexing; sources.r1.selector.mapping.a.b = c9 => `c9` is not one of",
    );
    assert_findings(
        0,
        "sources.r1.selector.mapping.a = c1 => `selector.type = multiplexing`",
    );
}
