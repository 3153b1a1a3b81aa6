//! The commonest flow under test, from a tailed file to rolled files.

use std::path::Path;
use std::time::Duration;

use crate::{
    Agent, Channel, Config, KillLoop, Readback, RolledFiles, Scratch, TailedFile, holds_within,
};

/// Intake has paused once it has stood still for this long.
const STANDSTILL: Duration = Duration::from_secs(1);

/// How a [`Flow`] differs from one file channel on default settings in a temporary directory.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    /// The properties of the channels `c1`, `c2` and so on. Each gets a sink of its own.
    pub channels: &'a [&'a str],
    /// More properties for each sink.
    pub sink: &'a str,
    pub input_disk: Option<&'a Path>,
    pub store_disk: Option<&'a Path>,
    pub output_disk: Option<&'a Path>,
}

impl Default for Setup<'_> {
    fn default() -> Self {
        Self {
            channels: &["type = file"],
            sink: "",
            input_disk: None,
            store_disk: None,
            output_disk: None,
        }
    }
}

/// An agent, not yet started, with its input and an output for each channel.
pub struct Flow {
    pub agent: Agent,
    pub input: TailedFile,
    pub outputs: Vec<RolledFiles>,
    pub dir: Scratch,
}

impl Flow {
    pub fn new(binary: &str, setup: Setup) -> Self {
        let dir = Scratch::new();
        let on = |disk: Option<&Path>, name: &str| disk.unwrap_or(&dir).join(name);
        let input = TailedFile::create(on(setup.input_disk, "in/app.log"));
        let names: Vec<_> = (1..=setup.channels.len())
            .map(|n| format!("c{n}"))
            .collect();
        let mut config = Config::new().source("r1", &names.join(" "), &input.properties());
        let mut outputs = Vec::new();
        for (n, (name, properties)) in (1..).zip(names.iter().zip(setup.channels)) {
            let output = RolledFiles::new(on(setup.output_disk, &format!("out{n}")));
            let sink = output.properties() + setup.sink;
            config = config
                .channel(name, properties)
                .sink(&format!("k{n}"), name, &sink);
            outputs.push(output);
        }
        let agent = Agent::new(binary, &dir, &config).with_data_dir(on(setup.store_disk, "data"));
        Self {
            agent,
            input,
            outputs,
            dir,
        }
    }

    /// The output of `c1`.
    pub fn output(&self) -> &RolledFiles {
        &self.outputs[0]
    }

    /// What `inspect` says of `c1`.
    #[track_caller]
    pub fn channel(&self) -> Channel {
        self.agent.inspect().channel("c1")
    }

    /// Runs the whole kill suite.
    pub fn survive_kills(&mut self, kills: u64) {
        let sinks: Vec<_> = self.outputs.iter().map(|output| output as _).collect();
        let sent = KillLoop::new().run(kills, &mut self.agent, &mut self.input, &sinks);
        self.assert_exact(sent);
    }

    #[track_caller]
    pub fn wait_until_accepted(&mut self, events: u64) {
        self.agent.wait_until_accepted("c1", events);
    }

    #[track_caller]
    pub fn wait_until_delivered(&mut self, events: u64) {
        for n in 1..=self.outputs.len() {
            self.agent.wait_until_delivered(&format!("c{n}"), events);
        }
    }

    /// Returns how many events were accepted.
    #[track_caller]
    pub fn wait_until_intake_pauses(&mut self) -> u64 {
        let mut last = 0;
        self.agent.wait_until("intake pauses", |agent| {
            let accepted = || agent.books("c1").accepted_events;
            last = accepted();
            last > 0 && !holds_within(STANDSTILL, || accepted() != last)
        });
        last
    }

    /// Lets the running agent deliver, stops it, and checks that the delivery was exact.
    #[track_caller]
    pub fn finish(&mut self, sent: u64) {
        self.wait_until_delivered(sent);
        self.agent.terminate();
        self.assert_exact(sent);
    }

    /// Panics unless each output holds exactly the events sent, and the books agree.
    #[track_caller]
    pub fn assert_exact(&self, sent: u64) {
        let report = self.agent.inspect();
        for (n, output) in (1..).zip(&self.outputs) {
            output.tally(sent).assert_exact();
            report.channel(&format!("c{n}")).assert_delivered(sent);
        }
    }
}
