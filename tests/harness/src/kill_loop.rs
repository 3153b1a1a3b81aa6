//! Starts and kills an agent again and again, at seeded moments.
//!
//! `FLUME_WAL_SEED` sets the seed and `FLUME_WAL_SOAK` multiplies the length of every run. A seed
//! fixes the input and the choice of moments, but not how the kernel schedules the agent.

use std::time::{Duration, Instant};
use std::{env, thread};

use crate::{Agent, Feed, Readback, holds_within, while_feeding};

/// An agent that has begun to deliver lives on for up to this long.
const WORKING_LIFE: Duration = Duration::from_millis(20);
/// How long a kill waits for a moment at which the agent is busy.
const AIM: Duration = Duration::from_millis(20);

/// A generator with the run's seed.
pub fn rng() -> fastrand::Rng {
    fastrand::Rng::with_seed(seed())
}

/// `count`, or a multiple of it in a soak.
pub fn scaled(count: u64) -> u64 {
    count * setting("FLUME_WAL_SOAK")
}

fn seed() -> u64 {
    setting("FLUME_WAL_SEED")
}

fn setting(name: &str) -> u64 {
    let parse = |value: String| {
        value
            .parse()
            .unwrap_or_else(|_| panic!("{name} must be a number"))
    };
    env::var(name).map_or(1, parse)
}

/// Where the kills landed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Landed {
    /// Before the agent had delivered anything: in start-up and recovery.
    pub starting: u64,
    /// Later, with a thread running or waiting for the disk.
    pub busy: u64,
    pub idle: u64,
}

/// Kills an agent: about one time in three while it starts, and otherwise while it works.
pub struct KillLoop {
    rng: fastrand::Rng,
    /// From the last start to its first progress. Aiming by this suits a machine of any speed.
    start_up: Option<Duration>,
    landed: Landed,
}

impl KillLoop {
    pub fn new() -> Self {
        println!("FLUME_WAL_SEED={}", seed());
        Self {
            rng: rng(),
            start_up: None,
            landed: Landed::default(),
        }
    }

    /// The whole suite: feeds the source through `kills` kills, and then drains the agent.
    /// Returns how many events were sent, for the caller to tally.
    pub fn run(
        mut self,
        kills: u64,
        agent: &mut Agent,
        feed: &mut dyn Feed,
        sinks: &[&dyn Readback],
    ) -> u64 {
        let progress = |_: &Agent| sinks.iter().map(|sink| sink.progress()).sum();
        let sent = while_feeding(feed, || {
            self.kill(scaled(kills), agent, progress);
            self.start_working(agent, &progress);
        });
        agent.terminate();
        agent.drain();
        self.assert_well_aimed();
        sent
    }

    /// Starts and kills the agent `kills` times. `progress` must grow whenever the agent has
    /// been running for a while, and may never shrink.
    pub fn kill(&mut self, kills: u64, agent: &mut Agent, progress: impl Fn(&Agent) -> u64) {
        let mut reached = progress(agent);
        for _ in 0..kills {
            let busy = self.live(agent, &progress);
            agent.kill();
            let before = std::mem::replace(&mut reached, progress(agent));
            assert!(
                reached >= before,
                "progress fell from {before} to {reached}"
            );
            match (reached > before, busy) {
                (false, _) => self.landed.starting += 1,
                (true, true) => self.landed.busy += 1,
                (true, false) => self.landed.idle += 1,
            }
        }
    }

    /// Starts the agent and returns at the moment chosen for its death, for a caller who has
    /// another death in mind than SIGKILL. Says whether the agent is busy.
    pub fn live(&mut self, agent: &mut Agent, progress: &impl Fn(&Agent) -> u64) -> bool {
        let span = match self.start_up {
            Some(start_up) if self.rng.u8(..3) == 0 => {
                agent.start();
                start_up
            }
            _ => {
                self.start_working(agent, progress);
                WORKING_LIFE
            }
        };
        thread::sleep(span.mul_f64(self.rng.f64()));
        holds_within(AIM, || agent.process().is_busy())
    }

    fn start_working(&mut self, agent: &mut Agent, progress: &impl Fn(&Agent) -> u64) {
        let before = progress(agent);
        agent.start();
        let began = Instant::now();
        agent.wait_until("it makes progress", |agent| progress(agent) > before);
        self.start_up = Some(began.elapsed());
    }

    /// Panics if too few kills landed where they prove something.
    #[track_caller]
    pub fn assert_well_aimed(&self) {
        let Landed {
            starting,
            busy,
            idle,
        } = self.landed;
        let kills = starting + busy + idle;
        println!("{kills} kills: {:?}", self.landed);
        assert!(
            starting >= kills / 20 && busy >= kills / 3,
            "{:?}",
            self.landed
        );
    }
}

impl Default for KillLoop {
    fn default() -> Self {
        Self::new()
    }
}
