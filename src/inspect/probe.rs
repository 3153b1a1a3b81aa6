//! What only a running agent knows: who hangs, how fast events move, and why a log cannot commit.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wal::Surveyed;

use super::{Files, Lag, Survey};
use crate::channel::{Channel, ChannelVitals, Meter, Reading};
use crate::event::now_ms;

/// How long a pulse waits for its sources' files to be looked at. Later it has their last figures.
const LAG_PATIENCE: Duration = Duration::from_millis(100);

/// An agent's parts, for other threads to look at. Nothing that hangs in the agent holds it up.
pub struct Probe {
    started_ms: u64,
    parts: Mutex<Parts>,
}

#[derive(Clone, Default)]
struct Parts {
    phase: Phase,
    obstacle: Option<String>,
    channels: Vec<Channel>,
    retired: Vec<Surveyed>,
    sources: BTreeMap<String, (Meter, Option<Lag>)>,
}

/// What an agent is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// It opens its store.
    #[default]
    Starting,
    /// It ships events, or tries to.
    Running,
    /// It stops.
    Stopping,
}

/// A running agent at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pulse {
    /// When the process started, by the wall clock.
    pub started_ms: u64,
    /// What it is doing.
    pub phase: Phase,
    /// What a start or a reload is waiting for, if it is.
    pub obstacle: Option<String>,
    /// By name.
    pub channels: BTreeMap<String, ChannelVitals>,
    /// The meters of its sources, by name.
    pub sources: BTreeMap<String, Reading>,
    /// The files of those that read any.
    pub files: BTreeMap<String, Files>,
}

impl Default for Probe {
    fn default() -> Self {
        Probe {
            started_ms: now_ms(),
            parts: Mutex::default(),
        }
    }
}

impl Probe {
    /// Notes what a start or a reload is waiting for.
    pub fn waits_for(&self, obstacle: String) {
        self.parts.lock().obstacle = Some(obstacle);
    }

    /// Notes that the agent now runs `channels`, and these new `sources` beside those that it `kept`.
    pub fn runs(
        &self,
        channels: Vec<Channel>,
        retired: Vec<Surveyed>,
        sources: impl Iterator<Item = (String, (Meter, Option<Lag>))>,
        kept: impl Fn(&str) -> bool,
    ) {
        let mut parts = self.parts.lock();
        parts.sources.retain(|name, _| kept(name));
        parts.sources.extend(sources);
        (parts.phase, parts.obstacle) = (Phase::Running, None);
        (parts.channels, parts.retired) = (channels, retired);
    }

    /// Notes that it stops.
    pub fn stops(&self) {
        self.parts.lock().phase = Phase::Stopping;
    }

    /// Reads all meters.
    pub fn pulse(&self) -> Pulse {
        let parts = self.parts.lock().clone();
        let sources = || parts.sources.iter();
        let lags = sources().filter_map(|(name, (_, lag))| Some((name, lag.as_ref()?)));
        let vitals = |channel: &Channel| (channel.name().to_owned(), channel.vitals());
        Pulse {
            files: Lag::measure_all(lags, Instant::now() + LAG_PATIENCE),
            started_ms: self.started_ms,
            phase: parts.phase,
            channels: parts.channels.iter().map(vitals).collect(),
            sources: sources()
                .map(|(name, (meter, _))| (name.clone(), meter.read()))
                .collect(),
            obstacle: parts.obstacle,
        }
    }

    /// The store as the agent has it in memory.
    pub fn survey(&self) -> Survey {
        let parts = self.parts.lock().clone();
        let log = |channel: &Channel| Surveyed::in_use(channel.name(), channel.view());
        let logs = parts.channels.iter().map(log);
        Survey {
            running: true,
            logs: logs.chain(parts.retired).collect(),
        }
    }
}
