//! An edge that tails a log and fans out to `file_roll` and over Avro, and its collector, which
//! has an hdfs sink on the local disk.

use std::fmt;

use harness::{Port, Proxy, Scratch, wait_until};

use crate::logs::Logs;
use crate::node::{Change, Flow, Node};
use crate::output::Output;
use crate::usage;

#[derive(Clone, Copy)]
pub enum Step {
    KillOrStart,
    Reload,
    /// Takes both output directories away, or gives them back.
    FlapDisks,
    /// Loses the collector's replies, or stops doing so.
    FlapNetwork,
    Rotate,
}

/// The agent that is killed, as an index of [`Hop::nodes`].
#[derive(Clone, Copy, Debug)]
pub enum Victim {
    Edge,
    Collector,
}

pub struct Hop {
    /// The edge and the collector.
    nodes: [Node; 2],
    outputs: [Output; 2],
    victim: Victim,
    logs: Logs,
    proxy: Proxy,
    disk_flaps: u64,
    network_flaps: u64,
    /// The lines that were written by the end of each of the last two rounds.
    due: [u64; 2],
    _port: Port,
    _dir: Scratch,
}

impl Hop {
    pub fn start(binary: &str, victim: Victim) -> Hop {
        let (dir, port) = (Scratch::new(), Port::free());
        let proxy = Proxy::to(port.address());
        let logs = Logs::start(&dir.join("logs"));
        let outputs = [
            Output::file_roll(dir.join("rolled")),
            Output::hdfs(dir.join("hdfs")),
        ];
        let edge = Flow {
            source: logs.properties(),
            sinks: vec![outputs[0].properties(), proxy.port.sink("avro")],
        };
        let collector = Flow {
            source: port.source("avro"),
            sinks: vec![outputs[1].properties()],
        };
        Hop {
            nodes: [("edge", edge), ("collector", collector)]
                .map(|(name, flow)| Node::start(binary, &dir.join(name), flow)),
            outputs,
            victim,
            logs,
            proxy,
            disk_flaps: 0,
            network_flaps: 0,
            due: [0; 2],
            _port: port,
            _dir: dir,
        }
    }

    pub fn take(&mut self, step: Step, rng: &mut fastrand::Rng) {
        match step {
            Step::KillOrStart => self.nodes[self.victim as usize].kill_or_start(),
            Step::Reload => {
                for node in &mut self.nodes {
                    node.change_or_restore(Change::any(rng));
                }
            }
            Step::FlapDisks => {
                let down = flip(&mut self.disk_flaps);
                self.outputs.iter().for_each(|output| output.set_down(down));
            }
            Step::FlapNetwork if flip(&mut self.network_flaps) => self.proxy.lose_replies(),
            Step::FlapNetwork => self.proxy.heal(),
            Step::Rotate => self.logs.rotate(rng),
        }
    }

    /// Waits for the lines of the round before last, so a loss is seen at once, and a slow
    /// machine gets fewer faults instead of a backlog.
    pub fn end_round(&mut self) {
        let due = self.due[0];
        self.due = [self.due[1], self.logs.written()];
        wait_until(&format!("all lines below {due} have arrived"), || {
            self.nodes.iter_mut().for_each(Node::assert_alive);
            self.outputs.iter_mut().for_each(Output::take_finished);
            self.outputs.iter().all(|output| output.arrived() >= due)
        });
        self.logs.delete_below(due);
        self.nodes.iter_mut().for_each(Node::sample);
    }

    pub fn finish(&mut self) {
        let written = self.logs.stop();
        for (node, output) in self.nodes.iter_mut().zip(&mut self.outputs) {
            node.finish(written);
            output.finish(written);
        }
        assert!(self.proxy.replies_lost() > 0, "the network never failed");
        for node in &self.nodes {
            usage::assert_flat(&node.samples, node.kills > 0);
        }
    }
}

/// Counts a change between up and down, and says whether it is to down.
fn flip(changes: &mut u64) -> bool {
    *changes += 1;
    *changes % 2 == 1
}

impl fmt::Display for Hop {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [edge, collector] = &self.nodes;
        writeln!(
            f,
            "{:?} killed: {} lines, {} kills, {} reloads, {} rotations, {} flaps",
            self.victim,
            self.logs.written(),
            edge.kills + collector.kills,
            edge.reloads + collector.reloads,
            self.logs.rotations,
            (self.disk_flaps + self.network_flaps) / 2,
        )?;
        usage::table(
            f,
            &[("edge", &edge.samples), ("collector", &collector.samples)],
        )
    }
}
