//! The agents of these tests.

use std::ops::Range;
use std::process::Command;
use std::time::Duration;
use std::{io, thread};

use harness::{Agent, Config, Feed, Http, Port, RolledFiles, Scratch, TailedFile, wait_until};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");

pub fn sink(broker: &str, topic: &str, more: &str) -> String {
    format!(
        "type = org.apache.flume.sink.kafka.KafkaSink
         kafka.bootstrap.servers = {broker}\nkafka.topic = {topic}\n{more}"
    )
}

/// A source of one topic, in a group that has the topic's name.
pub fn source(broker: &str, topic: &str, more: &str) -> String {
    format!(
        "type = org.apache.flume.source.kafka.KafkaSource
         kafka.bootstrap.servers = {broker}\nkafka.topics = {topic}\nkafka.consumer.group.id = {topic}
         kafka.consumer.auto.offset.reset = earliest\nkafka.consumer.heartbeat.interval.ms = 200\n{more}"
    )
}

pub fn channel(broker: &str, topic: &str, more: &str) -> String {
    format!(
        "type = org.apache.flume.channel.kafka.KafkaChannel\nkafka.bootstrap.servers = {broker}
         kafka.topic = {topic}\nkafka.consumer.group.id = {topic}\n{more}"
    )
}

/// An agent with a tailed file, an HTTP port and an output directory at its disposal.
pub struct Site {
    pub agent: Agent,
    pub input: TailedFile,
    pub output: RolledFiles,
    pub port: Port,
    pub dir: Scratch,
}

/// The ends of a flow that are not Kafka's.
pub const FILE: &str = "file";
pub const HTTP: &str = "http";
pub const NONE: &str = "";

impl Site {
    /// `source` and `sink` are properties, or one of the constants.
    pub fn new(source: &str, sink: &str) -> Site {
        Site::with_channel(source, "type = file", sink)
    }

    pub fn with_channel(source: &str, channel: &str, sink: &str) -> Site {
        let dir = Scratch::new();
        let site = Site {
            agent: Agent::new(BINARY, &dir, &""),
            input: TailedFile::create(dir.join("in/app.log")),
            output: RolledFiles::new(dir.join("out")),
            port: Port::free(),
            dir,
        };
        site.configure(source, channel, sink);
        site
    }

    pub fn configure(&self, source: &str, channel: &str, sink: &str) {
        let config = Config::new().channel("c1", channel);
        let config = match source {
            NONE => config,
            FILE => config.source("r1", "c1", &self.input.properties()),
            HTTP => config.source("r1", "c1", &self.port.source("http")),
            source => config.source("r1", "c1", source),
        };
        self.agent.configure(&match sink {
            NONE => config,
            FILE => config.sink("k1", "c1", &self.output.properties()),
            sink => config.sink("k1", "c1", sink),
        });
    }

    pub fn copy_store_of(&self, other: &Site) {
        let mut copy = Command::new("cp");
        copy.arg("-a").arg(other.agent.data_dir()).arg(&*self.dir);
        harness::output_of(&mut copy);
    }

    /// Posts events, each written as its body and then `name=value` for each header.
    pub fn post<S: AsRef<str>>(&self, events: impl IntoIterator<Item = S>) {
        let event = |event: S| {
            let mut words = event.as_ref().split(' ');
            let body = words.next();
            let headers = words.filter_map(|word| word.split_once('='));
            let headers = serde_json::Map::from_iter(
                headers.map(|(name, value)| (name.into(), value.into())),
            );
            serde_json::json!({"body": body, "headers": headers})
        };
        let body = serde_json::to_vec(&Vec::from_iter(events.into_iter().map(event))).unwrap();
        wait_until("the source listens", || self.port.connect().is_ok());
        assert_eq!(
            Http::connect(&self.port).unwrap().post(&[], &body).unwrap(),
            200
        );
    }

    /// Waits until this many events of `c1` are delivered or dead.
    #[track_caller]
    pub fn wait_until_settled(&mut self, events: u64) {
        self.agent
            .wait_until(&format!("{events} events are settled"), |agent| {
                let channel = agent.try_inspect("c1");
                channel.is_some_and(|it| it.books.delivered_events + it.dead_letters >= events)
            });
    }

    #[track_caller]
    pub fn wait_until_accepted(&mut self, events: u64) {
        self.agent.wait_until_accepted("c1", events);
    }

    /// Waits until both the log and `inspect` have all of `words`.
    #[track_caller]
    pub fn wait_until_told(&mut self, words: &[&str]) {
        let has_all = |text: &str| words.iter().all(|word| text.contains(word));
        self.agent
            .wait_until(&format!("it says {words:?}"), |agent| {
                has_all(&agent.log()) && has_all(&agent.run("inspect", &["--json"]).stdout)
            });
    }

    /// Waits until `inspect` has `words`. The log tells of a further failure only now and then.
    #[track_caller]
    pub fn wait_for_reason(&mut self, words: &str) {
        let has_them = |agent: &Agent| agent.run("inspect", &["--json"]).stdout.contains(words);
        self.agent
            .wait_until(&format!("it says {words:?}"), has_them);
    }

    /// The start of each dead letter's body, with the reason.
    pub fn dead_letters(&self) -> Vec<(String, String)> {
        let dumped = self.agent.run("dump", &["--json", "--dead-letters"]).stdout;
        let letter = |line| {
            let letter: Value = serde_json::from_str(line).unwrap();
            let text = |name: &str| letter[name].as_str().unwrap().to_owned();
            (text("body").chars().take(12).collect(), text("reason"))
        };
        dumped.lines().map(letter).collect()
    }

    /// Panics unless the dead letters start like this and have these words in their reasons.
    #[track_caller]
    pub fn assert_dead_letters(&self, expected: &[(&str, &str)]) {
        let found = self.dead_letters();
        let fits = |((body, why), (start, words)): (&(String, String), &(&str, &str))| {
            body.starts_with(start) && why.contains(words)
        };
        assert!(
            found.len() == expected.len() && found.iter().zip(expected).all(fits),
            "{found:#?}"
        );
    }
}

/// A feed that a broker and an unoptimised agent can keep up with.
pub struct Slow<'a>(pub &'a mut dyn Feed);

impl Feed for Slow<'_> {
    fn feed(&mut self, numbers: Range<u64>) -> io::Result<()> {
        thread::sleep(Duration::from_millis(8));
        self.0.feed(numbers)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
