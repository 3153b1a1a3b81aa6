use std::fs;

use harness::{Agent, Flow, Setup};
use serde_json::Value;

use crate::delivered;

fn position_and_lag(agent: &Agent) -> (u64, u64) {
    let listing: Value = serde_json::from_str(&agent.run("offsets", &["--json"]).stdout).unwrap();
    let file = &listing["files"][0];
    (
        file["position"].as_u64().unwrap(),
        file["lag"].as_u64().unwrap(),
    )
}

#[test]
fn a_position_is_listed_and_can_be_set_whether_or_not_the_agent_runs() {
    let setup = Setup {
        channels: &["type = file", "type = memory"],
        ..Setup::default()
    };
    let mut flow = Flow::new(env!("CARGO_BIN_EXE_flume-wal"), setup);
    let path = flow.input.path().to_str().unwrap().to_owned();
    fs::write(&path, "a\nb\nc\n").unwrap();
    assert_eq!(position_and_lag(&flow.agent), (0, 6));
    let early = flow.agent.run("offsets", &["--reset", &path]);
    assert!(
        early.code == Some(1) && early.stderr.contains("there is no store"),
        "{early:?}"
    );
    flow.agent.drain();
    assert_eq!(position_and_lag(&flow.agent), (6, 0));

    assert_eq!(
        flow.agent
            .run("offsets", &["--set", &path, "--to", "4"])
            .code,
        Some(0)
    );
    assert_eq!(position_and_lag(&flow.agent), (4, 2));
    flow.agent.start();
    flow.wait_until_delivered(4);

    let refused = flow.agent.run("offsets", &["--set", &path, "--to", "7"]);
    assert!(
        refused.code == Some(1) && refused.stderr.contains("shorter"),
        "{refused:?}"
    );
    assert_eq!(flow.agent.run("offsets", &["--reset", &path]).code, Some(0));
    flow.wait_until_delivered(7);
    flow.agent.terminate();
    for output in &flow.outputs {
        assert_eq!(delivered(output.dir()), "a\nb\nc\nc\na\nb\nc\n");
    }
}
