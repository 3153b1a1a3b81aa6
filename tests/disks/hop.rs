//! Cuts the power of one end of an Avro hop, while the other end runs on.

use std::path::Path;

use harness::{
    Agent, Config, KillLoop, PATIENCE, Port, Readback, RolledFiles, Scratch, Signal, TailedFile,
    scaled, while_feeding,
};

use crate::BINARY;
use crate::loop_disk::LoopDisk;

const EDGE: usize = 0;
const COLLECTOR: usize = 1;

#[test]
fn a_hop_is_exact_after_power_cuts_of_the_sender() {
    survive_cuts(EDGE);
}

#[test]
fn a_hop_is_exact_after_power_cuts_of_the_receiver() {
    survive_cuts(COLLECTOR);
}

/// Only the victim's store is on the disk, so no other sync can stand in for one of its own.
fn survive_cuts(victim: usize) {
    let (disk, dir, port) = (LoopDisk::new(scaled(1024)), Scratch::new(), Port::free());
    let mut input = TailedFile::create(dir.join("in/app.log"));
    let output = RolledFiles::new(dir.join("out"));
    let agent = |end: usize, source: String, sink: String| {
        let config = Config::new()
            .source("r1", "c1", &source)
            .channel("c1", "type = file")
            .sink("k1", "c1", &sink);
        let home = dir.join(end.to_string());
        let place: &Path = if end == victim { &disk } else { &home };
        Agent::new(BINARY, &home, &config).with_data_dir(place.join("data"))
    };
    let mut agents = [
        agent(EDGE, input.properties(), port.sink("avro")),
        agent(COLLECTOR, port.source("avro"), output.properties()),
    ];
    agents[1 - victim].start();

    let mut kills = KillLoop::new();
    let sent = while_feeding(&mut input, || {
        let agent = &mut agents[victim];
        for _ in 0..scaled(20) {
            kills.live(agent, &|agent| agent.books("c1").delivered_events);
            agent.process().signal(Signal::KILL);
            disk.cut_power();
            let exit = agent.wait_for_exit(PATIENCE);
            assert_eq!(exit.status.code(), None, "it ended by itself");
            disk.remount();
        }
    });
    agents[victim].start();
    for agent in &mut agents {
        agent.wait_until_delivered("c1", sent);
        agent.terminate();
        agent.inspect().channel("c1").assert_delivered(sent);
    }
    output.tally(sent).assert_exact();
}
