use std::fs;

use harness::{Agent, Config, KillLoop, Readback, RolledFiles, Scratch, TailedFile, Tally};

use crate::BINARY;

struct Group {
    agent: Agent,
    input: TailedFile,
    outputs: [RolledFiles; 2],
    sent: u64,
    dir: Scratch,
}

impl Group {
    fn new(processor: &str) -> Group {
        let dir = Scratch::new();
        let input = TailedFile::create(dir.join("in/app.log"));
        let outputs = ["k1", "k2"].map(|name| RolledFiles::new(dir.join(name)));
        let config = Config::new()
            .source("r1", "c1", &input.properties())
            .channel("c1", "type = file")
            .sink("k1", "c1", &outputs[0].properties())
            .sink("k2", "c1", &outputs[1].properties())
            .sink_group("g1", &format!("sinks = k1 k2\n{processor}"));
        let agent = Agent::new(BINARY, &dir, &config);
        Group {
            agent,
            input,
            outputs,
            sent: 0,
            dir,
        }
    }

    /// Sends one event, waits until it is in a file, and tells which sink wrote it.
    fn send(&mut self) -> usize {
        let counts = |outputs: &[RolledFiles; 2]| {
            outputs.each_ref().map(|output| {
                if output.dir().is_dir() {
                    output.count()
                } else {
                    0
                }
            })
        };
        let before = counts(&self.outputs);
        self.input.append(self.sent..self.sent + 1);
        self.sent += 1;
        self.agent
            .wait_until("it is delivered", |_| counts(&self.outputs) != before);
        usize::from(counts(&self.outputs)[1] > before[1])
    }

    fn assert_exact(&self) {
        let mut tally = Tally::new(self.sent);
        self.outputs
            .iter()
            .for_each(|output| output.add_to(&mut tally));
        tally.assert_exact();
        self.agent
            .inspect()
            .channel("c1")
            .assert_delivered(self.sent);
    }
}

const FAILOVER: &str =
    "processor.type = failover\nprocessor.priority.k2 = 9\nprocessor.maxpenalty = 100";

#[test]
fn failover_uses_the_highest_priority_that_works_and_goes_back() {
    let mut group = Group::new(FAILOVER);
    group.agent.start();
    assert_eq!([(); 5].map(|()| group.send()), [1; 5]);
    group.outputs[1].block();
    assert_eq!([(); 5].map(|()| group.send()), [0; 5]);
    group.outputs[1].unblock();
    harness::wait_until("the preferred sink delivers again", || group.send() == 1);
    // Its line shows before it is synced, and only then does the sink count as well again.
    group.agent.wait_until_logged("resolved: sink \"k2\"");
    assert_eq!([(); 5].map(|()| group.send()), [1; 5]);
    group.agent.terminate();
    group.assert_exact();
}

#[test]
fn load_balancing_takes_turns_and_passes_over_a_sink_that_is_down() {
    for selector in ["round_robin", "random"] {
        let mut group = Group::new(&format!(
            "processor.type = load_balance\nprocessor.selector = {selector}"
        ));
        group.agent.start();
        let to_second: usize = (0..60).map(|_| group.send()).sum();
        assert!(
            (10..=50).contains(&to_second),
            "{selector}: {to_second} of 60"
        );
        group.outputs[0].block();
        assert_eq!([(); 10].map(|()| group.send()), [1; 10]);
        group.agent.terminate();
        group.outputs[0].unblock();
        group.assert_exact();
    }
}

#[test]
fn a_group_delivers_exactly_once_through_kills() {
    for processor in [FAILOVER, "processor.type = load_balance"] {
        let mut group = Group::new(processor);
        let [first, second] = &group.outputs;
        group.sent = KillLoop::new().run(40, &mut group.agent, &mut group.input, &[first, second]);
        group.assert_exact();
    }
}

/// Leaves a claim of k2 open, and makes its file one that cannot be opened for now.
fn with_a_claim_in_doubt(processor: &str) -> (Group, impl Fn()) {
    let mut group = Group::new(processor);
    let is_open = |agent: &Agent| agent.inspect().channel("c1").claimed_events > 0;
    // A settlement waits 100 ms for company, so a prompt kill nearly always comes first.
    harness::wait_until("a kill leaves a claim open", || {
        group.agent.start();
        group.send();
        group.agent.kill();
        is_open(&group.agent)
    });
    let (file, aside) = (
        group.outputs[1].files().pop().unwrap(),
        group.dir.join("aside"),
    );
    fs::rename(&file, &aside).unwrap();
    fs::create_dir(&file).unwrap();
    (group, move || {
        fs::remove_dir(&file)
            .and_then(|()| fs::rename(&aside, &file))
            .unwrap()
    })
}

#[test]
fn a_claim_in_doubt_waits_for_its_own_sink_while_new_events_fail_over() {
    let (mut group, mend) = with_a_claim_in_doubt(FAILOVER);
    group.agent.start();
    assert_eq!([(); 3].map(|()| group.send()), [0; 3]);
    group
        .agent
        .wait_until("only the claim is pending", |agent| {
            agent.inspect().channel("c1").pending_events == 1
        });
    assert_eq!(group.outputs[0].count(), 3);
    group.agent.terminate();
    mend();
    group.agent.drain();
    group.assert_exact();
}

#[test]
fn a_claim_in_doubt_is_handed_over_and_counted_after_the_timeout() {
    let (mut group, _) =
        with_a_claim_in_doubt(&format!("{FAILOVER}\nprocessor.inDoubtTimeout = 200"));
    group.agent.drain();
    assert_eq!(group.outputs[0].count(), 1);
    assert_eq!(group.agent.books("c1").possible_repeats, 1);
}

#[test]
fn a_claim_does_not_hold_up_a_sink_that_was_sent_to_another_directory() {
    let (mut group, _) = with_a_claim_in_doubt(FAILOVER);
    let config = fs::read_to_string(group.agent.config_file()).unwrap();
    group
        .agent
        .configure(&config.replace("/k2\n", "/elsewhere\n"));
    group.agent.drain();
    assert_eq!(RolledFiles::new(group.dir.join("elsewhere")).count(), 1);
    assert_eq!(group.agent.books("c1").possible_repeats, 1);
}
