//! Starting on a store that is taken, stopping under load, and going quiet.

use harness::{
    Agent, Config, Flow, PATIENCE, Readback, RolledFiles, Scratch, Setup, Signal, TailedFile,
    contents, while_feeding,
};

use crate::{BINARY, flow_with_backlog};

#[test]
fn a_few_events_do_not_wait_for_a_batch_to_fill() {
    let dir = Scratch::new();
    let mut input = TailedFile::create(dir.join("in/app.log"));
    let output = RolledFiles::new(dir.join("out"));
    let config = Config::new()
        .source("r1", "c1", &(input.properties() + "batchSize = 1000"))
        .channel("c1", "type = file")
        .sink(
            "k1",
            "c1",
            &(output.properties() + "sink.batchSize = 1000\nsink.rollInterval = 0"),
        );
    let mut agent = Agent::new(BINARY, &dir, &config);
    agent.start();
    for sent in [3, 6] {
        input.append(sent - 3..sent);
        agent.wait_until("they are delivered", |agent| {
            agent.books("c1").delivered_events == sent
        });
        output.tally(sent).assert_exact();
    }
}

#[test]
fn a_second_agent_is_refused_and_touches_nothing_until_the_first_is_dead() {
    let mut first = flow_with_backlog(1000);
    let config = std::fs::read_to_string(first.agent.config_file()).unwrap();
    let mut second = Agent::new(BINARY, &first.dir.join("second"), &config)
        .with_data_dir(first.agent.data_dir());
    // A stopped process keeps its lock, and its files hold still.
    first.agent.process().signal(Signal::STOP);
    harness::wait_until("it stands still", || !first.agent.process().is_busy());
    first.output().unblock();
    let before = contents(first.agent.data_dir());

    second.start();
    assert_eq!(second.wait_for_exit(PATIENCE).status.code(), Some(1));
    let log = second.log();
    assert!(
        log.contains("in use") && log.contains(first.agent.data_dir().to_str().unwrap()),
        "{log}"
    );
    assert!(contents(first.agent.data_dir()) == before);
    assert!(first.output().files().is_empty());

    first.agent.kill();
    second.drain();
    first.assert_exact(1000);
}

#[test]
fn sigterm_under_load_stops_in_time_and_loses_nothing() {
    let channels = &["type = file", "type = memory"];
    let mut flow = Flow::new(
        BINARY,
        Setup {
            channels,
            ..Setup::default()
        },
    );
    let (agent, output) = (&mut flow.agent, &flow.outputs[0]);
    let sent = while_feeding(&mut flow.input, || {
        for _ in 0..20 {
            let before = output.progress();
            agent.start();
            agent.wait_until("it delivers", |_| output.progress() > before + 100_000);
            agent.terminate();
            let channel = agent.inspect().channel("c1");
            channel.assert_balanced();
            assert_eq!(channel.books.delivered_events, output.count());
        }
    });
    agent.drain();
    flow.assert_exact(sent);
}

#[test]
fn sigterm_with_the_sink_down_leaves_the_events_queued() {
    let mut flow = flow_with_backlog(1000);
    flow.agent.terminate();
    let channel = flow.channel();
    assert_eq!(
        (channel.pending_events, channel.books.delivered_events),
        (1000, 0)
    );
    flow.output().unblock();
    flow.agent.drain();
    flow.assert_exact(1000);
}
