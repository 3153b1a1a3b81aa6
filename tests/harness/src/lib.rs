//! The crash-test suite that every source and sink passes.
//!
//! It knows an agent only by its command line, so it runs on any binary built on flume-wal. A
//! source takes part through a [`Feed`] and a sink through a [`Readback`]. Whatever goes wrong
//! is a panic that says what, and the agent's log is then shown.
//!
//! ```no_run
//! use flume_wal_harness::{Agent, Config, KillLoop, Readback, RolledFiles, Scratch, TailedFile};
//!
//! let dir = Scratch::new();
//! let mut input = TailedFile::create(dir.join("in/app.log"));
//! let output = RolledFiles::new(dir.join("out"));
//! let config = Config::new()
//!     .source("r1", "c1", &input.properties())
//!     .channel("c1", "type = file")
//!     .sink("k1", "c1", &output.properties());
//! let mut agent = Agent::new("target/debug/flume-wal", &dir, &config);
//!
//! let sent = KillLoop::new().run(200, &mut agent, &mut input, &[&output]);
//! output.tally(sent).assert_exact();
//! agent.inspect().channel("c1").assert_delivered(sent);
//! ```

mod agent;
mod config;
mod ends;
pub mod event;
mod flow;
mod kill_loop;
mod network;
mod peer;
mod process;
mod proxy;
mod report;
mod rolled_files;
mod scratch;
mod tailed_file;
mod tally;
mod wait;

pub use agent::{Agent, Finished, STOP_DEADLINE};
pub use config::Config;
pub use ends::{Feed, Readback, while_feeding};
pub use flow::{Flow, Setup};
pub use kill_loop::{KillLoop, Landed, rng, scaled};
pub use network::{Http, Port, json_events};
pub use peer::Peer;
pub use process::{Exit, Process, output_of};
pub use proxy::Proxy;
pub use report::{Books, Channel, Dumped, Report};
pub use rolled_files::RolledFiles;
pub use rustix::process::Signal;
pub use scratch::{Scratch, contents, files_under};
pub use tailed_file::TailedFile;
pub use tally::{Faults, Tally};
pub use wait::{PATIENCE, holds_within, wait_until};
