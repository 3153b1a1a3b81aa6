//! The `stress` source.

use std::time::{Duration, Instant};

use harness::{Agent, Config, KillLoop, Readback, RolledFiles, Scratch};

use crate::BINARY;
use crate::crashes::KILLS;

fn config(properties: &str, output: &RolledFiles) -> Config {
    Config::new()
        .source("r1", "c1", &format!("type = stress\n{properties}"))
        .channel("c1", "type = file")
        .sink("k1", "c1", &output.properties())
}

#[test]
fn it_makes_its_number_of_events_no_faster_than_its_rate() {
    let dir = Scratch::new();
    let output = RolledFiles::new(dir.join("out"));
    let properties = "size = 3\nmaxSuccessfulEvents = 19\nbatchSize = 7\nmaxEventsPerSecond = 50";
    let began = Instant::now();
    Agent::new(BINARY, &dir, &config(properties, &output)).drain();
    assert!(began.elapsed() >= Duration::from_millis(400));
    let mut bodies = Vec::new();
    output.read(&mut |body| bodies.push(body.to_vec())).unwrap();
    assert_eq!(bodies, [[0x7f; 3]; 21]);
}

#[test]
fn kills_do_not_change_the_number_of_events() {
    let dir = Scratch::new();
    let output = RolledFiles::new(dir.join("out"));
    let endless = config("size = 9\nmaxEventsPerSecond = 1000000", &output);
    let mut agent = Agent::new(BINARY, &dir, &endless);
    KillLoop::new().kill(KILLS, &mut agent, |_| output.progress());

    let total = output.count() + 3_000_000;
    let limited = format!("size = 9\nmaxTotalEvents = {total}");
    agent.configure(&config(&limited, &output));
    agent.drain();
    assert_eq!(output.progress(), total * 10);
    agent.inspect().channel("c1").assert_delivered(total);
}
