//! One agent of a hop: its kills, its reloads and its books.

use std::path::Path;
use std::time::Duration;

use harness::{Agent, Config, holds_within};

use crate::usage::{self, Sample};

/// How long a kill waits for a moment at which the agent is busy.
const AIM: Duration = Duration::from_millis(50);

/// The properties of a source, and of the sinks that it fans out to.
pub struct Flow {
    pub source: String,
    pub sinks: Vec<String>,
}

/// What one reload adds and the next takes away.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    /// Restarts the source.
    Interceptor,
    /// Restarts the sinks.
    SinkGroups,
    /// A channel with a sink, which restarts everything.
    Branch,
}

impl Change {
    pub fn any(rng: &mut fastrand::Rng) -> Change {
        [Self::Interceptor, Self::SinkGroups, Self::Branch][rng.usize(..3)]
    }
}

impl Flow {
    fn config(&self, change: Option<Change>) -> Config {
        let (mut source, mut sinks) = (self.source.clone(), self.sinks.clone());
        match change {
            Some(Change::Interceptor) => {
                source += "interceptors = i\ninterceptors.i.type = timestamp\n";
            }
            Some(Change::Branch) => sinks.push("type = null".into()),
            Some(Change::SinkGroups) | None => {}
        }
        let channels = Vec::from_iter((0..sinks.len()).map(|n| format!("c{n}")));
        let mut config = Config::new().source("r1", &channels.join(" "), &source);
        for (n, (channel, sink)) in channels.iter().zip(&sinks).enumerate() {
            let name = format!("k{n}");
            config = config
                .channel(channel, "type = file\ncheckpointInterval = 1000")
                .sink(&name, channel, sink);
            if change == Some(Change::SinkGroups) {
                let group = format!("sinks = {name}\nprocessor.type = failover");
                config = config.sink_group(&format!("g{n}"), &group);
            }
        }
        config
    }
}

pub struct Node {
    agent: Agent,
    flow: Flow,
    change: Option<Change>,
    running: bool,
    pub kills: u64,
    pub reloads: u64,
    /// One for each round.
    pub samples: Vec<Sample>,
}

impl Node {
    pub fn start(binary: &str, dir: &Path, flow: Flow) -> Node {
        let mut agent = Agent::new(binary, dir, &flow.config(None));
        agent.start();
        Node {
            agent,
            flow,
            change: None,
            running: true,
            kills: 0,
            reloads: 0,
            samples: Vec::new(),
        }
    }

    pub fn kill_or_start(&mut self) {
        if self.running {
            holds_within(AIM, || self.agent.process().is_busy());
            self.agent.kill();
            self.kills += 1;
        } else {
            self.agent.start();
        }
        self.running = !self.running;
    }

    /// Makes `change`, unless there is one to take back. A dead agent finds it when it starts.
    pub fn change_or_restore(&mut self, change: Change) {
        self.change = self.change.xor(Some(change));
        // An agent that is just starting must not find the file empty.
        let (file, config) = (self.agent.config_file(), self.flow.config(self.change));
        let draft = file.with_extension("new");
        std::fs::write(&draft, config.to_string()).unwrap();
        std::fs::rename(draft, file).unwrap();
        if self.running {
            self.reload();
            self.reloads += 1;
        }
    }

    /// An agent that is still starting does not answer.
    fn reload(&mut self) {
        self.agent.wait_until("it reloads", |agent| {
            agent.run("reload", &[]).code == Some(0)
        });
    }

    pub fn assert_alive(&mut self) {
        let exit = self.agent.process().exit();
        assert!(exit.is_none(), "an agent has ended: {exit:?}");
    }

    pub fn sample(&mut self) {
        // It changes nothing, but is answered only by an agent that has started.
        self.reload();
        for channel in self.agent.inspect().channels {
            channel.assert_balanced();
        }
        self.samples.push(usage::sample(&mut self.agent));
    }

    /// Stops it once it has delivered `lines`, which must be all that its books know of.
    pub fn finish(&mut self, lines: u64) {
        let channels = Vec::from_iter((0..self.flow.sinks.len()).map(|n| format!("c{n}")));
        for name in &channels {
            self.agent.wait_until_delivered(name, lines);
        }
        self.agent.terminate();
        let report = self.agent.inspect();
        for name in &channels {
            // A kill in an outage can leave a claim that counts as a possible repeat. Whether it
            // was one shows in the output.
            let channel = report.channel(name);
            channel.assert_balanced();
            let books = channel.books;
            assert_eq!([books.accepted_events, books.delivered_events], [lines; 2]);
        }
        assert!(!self.agent.log().contains("panicked"), "a thread panicked");
    }
}
