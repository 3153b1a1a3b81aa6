//! The hdfs sink on the local disk. `tests/hdfs` has it on real servers.

mod configuration;
mod crashes;
#[path = "../common/hdfs.rs"]
mod flow;
mod formats;
mod names;
mod rolling;

use std::fs;
use std::io::Read;
use std::path::PathBuf;

use flow::{BINARY, NEVER_ROLLING, Place, sink_properties};
use harness::{Agent, Config, Http, Port, Scratch, files_under};
use serde_json::json;

#[derive(Default)]
struct Local(Scratch);

impl Local {
    fn path(&self, name: &str) -> PathBuf {
        self.0.join("out").join(name)
    }

    /// Each file's name with `N` for its number, and its text.
    fn contents(&self) -> Vec<String> {
        let number = regex::Regex::new(r"\.[0-9]{13}").unwrap();
        let shown = |name: String| {
            let shown = number.replace(&name, ".N").into_owned();
            format!("{shown}: {}", String::from_utf8_lossy(&self.read(&[name])))
        };
        self.files().into_iter().map(shown).collect()
    }
}

impl Place for Local {
    fn uri(&self) -> String {
        format!("file://{}/out", self.0.display())
    }

    fn files(&self) -> Vec<String> {
        let root = self.path("");
        let name = |path: PathBuf| {
            path.strip_prefix(&root)
                .unwrap()
                .to_str()
                .unwrap()
                .to_owned()
        };
        files_under(&root).into_iter().map(name).collect()
    }

    fn read(&self, names: &[String]) -> Vec<u8> {
        let mut lines = Vec::new();
        for name in names {
            let bytes = fs::read(self.path(name)).unwrap_or_default();
            match name.ends_with(".gz") {
                true => drop(
                    flate2::read::MultiGzDecoder::new(&*bytes)
                        .read_to_end(&mut lines)
                        .unwrap(),
                ),
                false => lines.extend(bytes),
            }
        }
        lines
    }

    fn put(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn remove(&self, names: &[String]) {
        names
            .iter()
            .for_each(|name| fs::remove_file(self.path(name)).unwrap());
    }
}

/// A running agent that is sent events with headers.
struct Posted {
    agent: Agent,
    port: Port,
    out: Local,
}

impl Posted {
    fn start(sink: &str) -> Posted {
        let (out, port) = (Local::default(), Port::free());
        let config = Config::new()
            .source("r1", "c1", &port.source("http"))
            .channel("c1", "type = file")
            .sink(
                "k1",
                "c1",
                &sink_properties(&out, &format!("{NEVER_ROLLING}{sink}")),
            );
        let mut agent = Agent::new(BINARY, &out.0, &config);
        agent.start();
        agent.wait_until("it listens", |_| port.connect().is_ok());
        Posted { agent, port, out }
    }

    /// Posts bodies, each with its value of `header`, which is left out if that is `-`.
    fn post(&self, header: &str, events: &[(&str, &str)]) {
        let event = |&(value, body): &(&str, &str)| match value {
            "-" => json!({"body": body}),
            _ => json!({"headers": {header: value}, "body": body}),
        };
        self.post_json(events.iter().map(event).collect());
    }

    fn post_json(&self, events: serde_json::Value) {
        let request = events.to_string();
        assert_eq!(
            Http::connect(&self.port)
                .unwrap()
                .post(&[], request.as_bytes())
                .unwrap(),
            200
        );
    }

    /// Stops it once its sink has dealt with all events, and tells how many are dead letters.
    fn stop(&mut self) -> u64 {
        self.agent.wait_until("all is staged", |agent| {
            let channel = agent.inspect().channel("c1");
            channel.pending_events == channel.staged_events
        });
        self.agent.terminate();
        let channel = self.agent.inspect().channel("c1");
        assert_eq!(channel.pending_events, 0);
        channel.dead_letters
    }
}
