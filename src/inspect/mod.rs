//! Reads a store without changing it, whether its agent is running, dead or hung.
//!
//! A [`Survey`] has the books, and a [`Pulse`] what only a running agent knows. A [`Report`] is made
//! of the two, and ends in [`Finding`]s.

mod channel;
mod ends;
mod fill;
mod lag;
mod probe;
pub mod remedy;
mod report;
mod show;
mod verdict;
mod verify;

use std::path::Path;
use std::sync::Arc;

use wal::disk::{Disk, OsDisk};
use wal::{LogSpec, Surveyed};

use crate::channel::status;
pub use channel::{ChannelReport, Status};
pub use ends::{SinkReport, SinkState, SourceProblem, SourceReport, SourceState};
pub use fill::Fill;
pub use lag::{Behind, Files, Lag};
pub use probe::{Phase, Probe, Pulse};
pub use report::{AgentState, Presence, Report};
pub use verdict::{Cause, Finding, Remedy, Severity};
pub use verify::{Verified, verify};

/// Reads that may be needed for one that no commit of a running agent disturbs.
const TRIES: usize = 20;

/// A store as it was at one moment.
pub struct Survey {
    /// Whether an agent has it open.
    pub running: bool,
    /// Its logs.
    pub logs: Vec<Surveyed>,
}

impl Survey {
    /// The names of its logs, for a message.
    pub fn names(&self) -> String {
        Vec::from_iter(self.logs.iter().map(|log| &*log.name)).join(" ")
    }

    /// Reads the store in `root`, which should have the logs in `specs`.
    pub fn take(root: &Path, specs: &[LogSpec]) -> Result<Survey, wal::Error> {
        let disk: Arc<dyn Disk> = Arc::new(OsDisk);
        let mut tries = 0;
        loop {
            tries += 1;
            let running = wal::is_locked(&*disk, root);
            let logs = wal::survey(&disk, root, specs);
            // A commit that is being written, or a segment that is being freed, looks like damage.
            let is_calm = |logs: &Vec<Surveyed>| {
                logs.iter()
                    .all(|log| log.view.is_some() && !log.has_gaps && log.missing_events == 0)
            };
            if !running || tries == TRIES || logs.as_ref().is_ok_and(is_calm) {
                let mut logs = logs?;
                if !running {
                    retire_left_behind(&mut logs);
                }
                return Ok(Survey { running, logs });
            }
        }
    }
}

/// A command that was killed can leave a log listed as in use that the agent's last start did not have.
fn retire_left_behind(logs: &mut [Surveyed]) {
    let epoch = |log: &Surveyed| status::run_epoch(&log.view.as_ref()?.state());
    let last = logs
        .iter()
        .filter(|log| epoch(log).is_some())
        .max_by_key(|log| epoch(log));
    let Some((name, run)) =
        last.and_then(|log| Some((log.name.clone(), status::run(&log.view.as_ref()?.state()))))
    else {
        return;
    };
    for log in logs {
        log.retired |=
            epoch(log).is_some() && log.name != name && !run.neighbours.contains_key(&log.name);
    }
}
