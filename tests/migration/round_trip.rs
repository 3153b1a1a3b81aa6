//! One configuration, run by Flume and by flume-wal in turn.

use std::fs;
use std::path::Path;

use harness::{
    Agent, Config, Peer, Port, Readback, RolledFiles, Scratch, Signal, TailedFile, event,
    wait_until,
};

use crate::BINARY;

const STEP: u64 = 1000;

/// Two flows into files: from a tailed file, and from a spool directory.
struct Host {
    agent: Agent,
    log: TailedFile,
    /// Flume is up once this listens.
    port: Port,
    sent: u64,
}

impl Host {
    fn feed(&mut self, spool: &Path) {
        let numbers = self.sent..self.sent + 2 * STEP;
        fs::write(spool.join(".new"), event::lines(numbers.clone())).unwrap();
        fs::rename(spool.join(".new"), spool.join(format!("{:09}", self.sent))).unwrap();
        self.sent = numbers.end;
        self.log.append(numbers);
    }

    /// Runs Flume until `condition` holds, and stops it.
    fn flume(&self, version: &str, what: &str, mut condition: impl FnMut(&Peer) -> bool) {
        let (port, file) = (self.port.to_string(), self.agent.config_file());
        let mut flume = Peer::up(&["flume", version, &port, file.to_str().unwrap()]);
        wait_until(what, || condition(&flume));
        let refused = self.agent.run("agent", &["--drain"]);
        let text = format!("Flume is running: process {}", flume.process.id());
        assert!(
            refused.code == Some(1) && refused.stderr.contains(&text),
            "{refused:?}"
        );
        flume.process.signal(Signal::TERM);
        flume.process.wait();
    }
}

fn there_and_back_and_there_again(version: &str) {
    let (dir, port) = (Scratch::new(), Port::free());
    let (log, spool) = (
        TailedFile::create(dir.join("in/app.log")),
        dir.join("spool"),
    );
    fs::create_dir(&spool).unwrap();
    let outputs = ["tailed", "spooled"].map(|name| RolledFiles::new(dir.join(name)));
    let mut config = Config::new()
        .source("r0", "c0", &(log.properties() + "maxBackoffSleep = 200"))
        .source(
            "r1",
            "c1",
            &format!("type = spooldir\nspoolDir = {}", spool.display()),
        )
        .source("r2", "c1", &port.source("netcat"));
    for (n, output) in outputs.iter().enumerate() {
        let (name, place) = (format!("c{n}"), dir.join(format!("c{n}")));
        let channel = crate::backlogs::channel("file", &place)
            + &format!("\ncapacity = {STEP}\ntransactionCapacity = 100\nkeep-alive = 1");
        let sink = output.properties() + "sink.rollInterval = 0";
        config = config
            .channel(&name, &channel)
            .sink(&format!("k{n}"), &name, &sink);
    }
    let agent = Agent::new(BINARY, &dir.join("agent"), &config);
    let mut host = Host {
        agent,
        log,
        port,
        sent: 0,
    };
    let has_all = |sent| outputs.iter().all(|it| it.tally(sent).faults().lost == 0);

    // With its sinks down, Flume fills its channels, and stops halfway through both inputs.
    host.feed(&spool);
    outputs.iter().for_each(RolledFiles::block);
    host.flume(version, "both channels are full", |flume| {
        let log = flume.log();
        log.contains("The channel is full, and") && log.contains("The channel is full or")
    });
    outputs.iter().for_each(RolledFiles::unblock);
    let preview = host.agent.run("check", &[]).stdout;
    assert_eq!(
        preview
            .matches(&format!("takes over {STEP} events"))
            .count(),
        2,
        "{preview}"
    );

    host.agent.start();
    host.feed(&spool);
    wait_until("flume-wal has delivered all", || has_all(host.sent));
    host.feed(&spool);
    let handed_back = host.agent.run("handback", &[]);
    assert_eq!(handed_back.code, Some(0), "{handed_back:?}");
    host.agent.wait_for_exit(harness::STOP_DEADLINE);

    host.feed(&spool);
    // A sink of Flume's writes before it commits, and what it has not committed we would repeat.
    host.flume(version, "Flume has delivered all", |_| {
        let preview = || host.agent.run("check", &[]).stdout;
        has_all(host.sent) && preview().matches("takes over 0 events").count() == 2
    });
    host.feed(&spool);
    host.agent.drain();
    for output in &outputs {
        output.tally(host.sent).assert_exact();
    }
}

#[test]
fn a_host_moves_from_flume_1_11_and_back_and_again() {
    there_and_back_and_there_again("1.11.0");
}

#[test]
fn a_host_moves_from_flume_1_9_and_back_and_again() {
    there_and_back_and_there_again("1.9.0");
}
