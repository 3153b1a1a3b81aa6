//! Kills while a sink cannot write, and while it catches up.

use harness::{Agent, KillLoop, Readback, scaled, while_feeding};

use crate::flow;

fn accepted(agent: &Agent) -> u64 {
    agent.try_inspect("c1").map_or(0, |channel| {
        channel.assert_balanced();
        channel.books.accepted_events
    })
}

#[test]
fn a_backlog_survives_kills_while_it_grows_and_while_it_drains() {
    let mut flow = flow(&["type = file"]);
    let (agent, output) = (&mut flow.agent, &flow.outputs[0]);
    let mut kills = KillLoop::new();
    let sent = while_feeding(&mut flow.input, || {
        output.block();
        kills.kill(scaled(60), agent, accepted);
        assert_eq!(agent.inspect().channel("c1").books.delivered_events, 0);
        output.unblock();
        kills.kill(scaled(40), agent, |_| output.progress());
    });
    agent.drain();
    flow.assert_exact(sent);
}

/// Each outage begins with a kill, and so mostly with a claim whose file is out of reach.
#[test]
fn one_side_of_a_fan_out_comes_and_goes_between_kills() {
    let mut flow = flow(&["type = file", "type = memory"]);
    let (agent, steady, flaky) = (&mut flow.agent, &flow.outputs[0], &flow.outputs[1]);
    let mut kills = KillLoop::new();
    let sent = while_feeding(&mut flow.input, || {
        for _ in 0..scaled(10) {
            kills.kill(5, agent, |_| flaky.progress());
            flaky.block();
            kills.kill(10, agent, |_| steady.progress());
            flaky.unblock();
        }
    });
    agent.drain();
    kills.assert_well_aimed();
    flow.assert_exact(sent);
}
