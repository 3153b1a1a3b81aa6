//! Agents that send to agents, over Avro and Thrift. tests/interop has the same against Flume.

mod client;
mod crashes;
mod fleet;
mod outages;
mod tls;
mod wire;

use harness::{Agent, Config, Port, Readback, RolledFiles, Scratch, TailedFile};

const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");

/// An agent that takes calls and writes files.
struct Collector {
    agent: Agent,
    port: Port,
    output: RolledFiles,
    source: String,
    dir: Scratch,
}

/// An agent that tails a file.
struct Edge {
    agent: Agent,
    input: TailedFile,
    _dir: Scratch,
}

impl Collector {
    /// `more` has further properties for its source.
    fn new(kind: &str, more: &str) -> Collector {
        let (dir, port) = (Scratch::new(), Port::free());
        let collector = Collector {
            agent: Agent::new(BINARY, &dir, &""),
            output: RolledFiles::new(dir.join("out")),
            source: port.source(kind) + more,
            port,
            dir,
        };
        collector.configure("", true);
        collector
    }

    fn running(kind: &str, more: &str) -> Collector {
        let mut collector = Collector::new(kind, more);
        collector.agent.start_listening();
        collector
    }

    fn configure(&self, channel: &str, has_sink: bool) {
        let config = Config::new().source("r1", "c1", &self.source);
        let config = config.channel("c1", &format!("type = file\n{channel}"));
        self.agent.configure(&match has_sink {
            true => config.sink("k1", "c1", &self.output.properties()),
            false => config,
        });
    }

    fn accepted(&self) -> u64 {
        self.agent.books("c1").accepted_events
    }

    /// Stops it, and has it write all that it holds.
    fn finish(&mut self) {
        self.agent.terminate();
        self.agent.drain();
    }

    #[track_caller]
    fn assert_exact(&mut self, sent: u64) {
        self.finish();
        self.output.tally(sent).assert_exact();
    }
}

impl Edge {
    fn new(sink: &str) -> Edge {
        Edge::with(|config| config.sink("k1", "c1", sink))
    }

    fn with(add_sinks: impl FnOnce(Config) -> Config) -> Edge {
        let dir = Scratch::new();
        let input = TailedFile::create(dir.join("in/app.log"));
        let config = Config::new().source("r1", "c1", &input.properties());
        Edge {
            agent: Agent::new(
                BINARY,
                &dir,
                &add_sinks(config.channel("c1", "type = file")),
            ),
            input,
            _dir: dir,
        }
    }

    #[track_caller]
    fn wait_until_delivered(&mut self, events: u64) {
        self.agent.wait_until_delivered("c1", events);
    }

    #[track_caller]
    fn assert_delivered(&self, events: u64) {
        self.agent.inspect().channel("c1").assert_delivered(events);
    }
}
