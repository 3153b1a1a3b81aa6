//! Runs a plan: opens the store, gives each part a thread, and stops them in order.

mod checkpoints;
pub mod control;
mod crew;
mod home;
mod opening;
mod wiring;

use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use wal::Store;
use wal::disk::{Disk, OsDisk};

use crate::channel::{Channel, Committer, Failure, Signal};
use crate::plan::Plan;
use checkpoints::Checkpoint;
use crew::{Broken, Crew};
pub use home::{Home, Homeless, Owner};
use opening::Opening;
pub use wiring::Wiring;

/// After a stop is asked for: how long sources get, how long sinks get, and when the process exits
/// whatever hangs. Being cut short is as safe as being killed.
const SOURCES_DEADLINE: Duration = Duration::from_secs(2);
const SINKS_DEADLINE: Duration = Duration::from_secs(5);
const EXIT_DEADLINE: Duration = Duration::from_secs(8);

/// Runs `plan` on the store in `home` until SIGTERM or SIGINT or, with `drain`, until what the
/// sources hold now is delivered.
pub fn run(plan: Plan, home: Home, owner: &Owner, drain: bool) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(live(plan, home, owner, drain));
    runtime.shutdown_background();
    result
}

async fn live(plan: Plan, home: Home, owner: &Owner, drain: bool) -> Result<(), Failure> {
    let mut stop = std::pin::pin!(stop_signal()?);
    let disk: Arc<dyn Disk> = Arc::new(OsDisk);
    let checkpoint_dir = |channel| home.checkpoint_dir(&plan.agent, channel);
    let opening = Opening {
        disk: disk.clone(),
        home: home.clone(),
        logs: home.logs(&plan),
        checkpoints: plan.channels.iter().map(checkpoint_dir).collect(),
        patient: !drain,
    };
    tracing::info!(
        "agent {:?} starts, with its store in {:?}",
        plan.agent,
        home.root
    );
    let interrupted = || {
        if drain {
            Err("stopped before everything was delivered".into())
        } else {
            Ok(())
        }
    };

    let (opened, store) = oneshot::channel();
    std::thread::Builder::new().spawn(move || opened.send(opening.open()).is_ok())?;
    let mut store = tokio::select! {
        store = store => store??,
        () = &mut stop => return interrupted(),
    };
    if let Err(error) = home.sign(owner) {
        tracing::warn!(
            "{error}; if the configuration file is moved, name this store with --data-dir"
        );
    }

    let mut running = Running::start(plan, &mut store, &disk, &home, drain);
    let result = tokio::select! {
        worked = running.work(drain) => Ok(worked?),
        () = &mut stop => interrupted(),
    };
    running.stop().await?;
    result
}

/// The threads of an agent.
struct Running {
    channels: Vec<Channel>,
    committers: Vec<Arc<Committer>>,
    source_signals: Vec<Signal>,
    checkpoint_signal: Signal,
    sources: Crew,
    sinks: Crew,
    writers: Crew,
    checkpointer: Crew,
}

impl Running {
    fn start(
        plan: Plan,
        store: &mut Store,
        disk: &Arc<dyn Disk>,
        home: &Home,
        drain: bool,
    ) -> Running {
        let checkpoints = plan
            .channels
            .iter()
            .zip(&store.views)
            .map(|(channel, view)| {
                Checkpoint::new(
                    view.clone(),
                    home.checkpoint_dir(&plan.agent, channel),
                    &channel.settings,
                )
            });
        let checkpoints = checkpoints.collect();
        let wiring = Wiring::new(plan, store, disk, drain);
        let mut running = Running {
            channels: wiring.channels,
            committers: wiring.committers,
            source_signals: wiring
                .sources
                .iter()
                .map(|(_, intake)| intake.signal().clone())
                .collect(),
            checkpoint_signal: Signal::default(),
            sources: Crew::new(),
            sinks: Crew::new(),
            writers: Crew::new(),
            checkpointer: Crew::new(),
        };
        for (mut source, intake) in wiring.sources {
            running
                .sources
                .spawn(format!("source {}", intake.name()), move || {
                    intake.drive(&mut *source)
                });
        }
        for committer in running.committers.clone() {
            running
                .writers
                .spawn("log writer".into(), move || committer.run());
        }
        for (name, delivery) in wiring.deliveries {
            running
                .sinks
                .spawn(format!("sink {name}"), move || delivery.run());
        }
        let signal = running.checkpoint_signal.clone();
        running.checkpointer.spawn("checkpoints".into(), move || {
            checkpoints::keep(checkpoints, &signal)
        });
        let served = control::serve(home.clone(), running.channels.clone());
        tokio::spawn(async {
            if let Err(error) = served.await {
                tracing::warn!(
                    "the control socket cannot be opened ({error}); to change the store, stop the agent first"
                );
            }
        });
        running
    }

    /// Returns when a drain is complete.
    async fn work(&mut self, drain: bool) -> Result<(), Broken> {
        let flow = async {
            tokio::select! {
                ended = self.sources.ended() => ended?,
                broken = self.sinks.broken() => return Err(broken),
            }
            if !drain {
                return Err(self.sinks.broken().await);
            }
            self.channels.iter().for_each(Channel::drain);
            self.sinks.ended().await
        };
        tokio::select! {
            flowed = flow => flowed,
            broken = self.writers.broken() => Err(broken),
        }
    }

    /// Stops sources, then sinks, then the logs. What is not delivered stays in its channel.
    async fn stop(mut self) -> Result<(), Broken> {
        let asked = Instant::now();
        self.source_signals.iter().for_each(Signal::stop);
        wait_for("a source", &mut self.sources, asked + SOURCES_DEADLINE).await?;
        self.channels.iter().for_each(Channel::stop);
        wait_for("a sink", &mut self.sinks, asked + SINKS_DEADLINE).await?;
        self.committers
            .iter()
            .for_each(|committer| committer.stop());
        self.writers.ended().await?;
        self.checkpoint_signal.stop();
        self.checkpointer.ended().await?;
        let pending: u64 = self
            .channels
            .iter()
            .map(|channel| channel.view().state().pending.count())
            .sum();
        tracing::info!("stopped, with {pending} events pending");
        Ok(())
    }
}

async fn wait_for(what: &str, crew: &mut Crew, deadline: Instant) -> Result<(), Broken> {
    timeout_at(deadline, crew.ended())
        .await
        .unwrap_or_else(|_| {
            tracing::warn!("{what} does not stop; the next start takes up what it was doing");
            Ok(())
        })
}

/// Completes on SIGTERM or SIGINT. From then on the process has [`EXIT_DEADLINE`] to live.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        // It does not log, as what hangs may be standard error.
        std::thread::spawn(|| {
            std::thread::sleep(EXIT_DEADLINE);
            std::process::exit(1);
        });
    })
}
