//! The threads of an agent: starts those that a plan needs, and stops those that it does not.

mod amending;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use wal::disk::{Disk, OsDisk};
use wal::{State, Store, Surveyed};

use super::checkpoints::{self, Checkpoint};
use super::opening::{FlumeLocks, Opening};
use super::outline::{Kept, Outline};
use super::task::{Alarm, Task};
use super::{Home, Seek, Wiring};
use crate::channel::{Channel, Delivery, Failure, Signal, status};
use crate::inspect::Probe;
use crate::plan::Plan;
use crate::takeover::FlumeChannel;
use crate::text::counted;

/// How long sources get to stop, and then sinks. Being cut short is as safe as being killed.
const SOURCES_DEADLINE: Duration = Duration::from_secs(2);
const SINKS_DEADLINE: Duration = Duration::from_secs(3);

pub struct Running {
    home: Home,
    draining: bool,
    alarm: Alarm,
    probe: Arc<Probe>,
    disk: Arc<dyn Disk>,
    store: Arc<Mutex<Option<Store>>>,
    flume_locks: FlumeLocks,
    /// False after a reload has failed halfway.
    store_is_current: bool,
    outline: Outline,
    pub channels: Vec<Channel>,
    /// The most that a sink has asked for beyond the usual time to stop.
    pub grace: Arc<Mutex<Duration>>,
    /// The sinks that have asked for any, and have not closed without a failure.
    unclosed: Arc<Mutex<BTreeSet<String>>>,
    sources: Vec<Part>,
    sinks: Vec<Part>,
    /// Each is named for one of its channels.
    writers: Vec<Part>,
    checkpointer: Vec<Part>,
}

/// A component's thread.
struct Part {
    name: String,
    task: Task,
    stop: Box<dyn Fn()>,
}

impl Running {
    /// An agent with nothing in it.
    pub fn new(home: Home, draining: bool, alarm: Alarm, probe: Arc<Probe>) -> Running {
        Running {
            home,
            draining,
            alarm,
            probe,
            disk: Arc::new(OsDisk),
            store: Arc::default(),
            flume_locks: Arc::default(),
            store_is_current: false,
            outline: Outline::default(),
            channels: Vec::new(),
            grace: Arc::default(),
            unclosed: Arc::default(),
            sources: Vec::new(),
            sinks: Vec::new(),
            writers: Vec::new(),
            checkpointer: Vec::new(),
        }
    }

    /// Fails if a source that `plan` brings or changes could not listen. Nothing has stopped yet, so
    /// the senders of the source that it replaces lose nothing.
    pub fn try_ports(&self, plan: &Plan) -> Result<(), Failure> {
        for source in plan.sources.iter().filter(|it| !self.outline.has(it)) {
            if let Some(endpoint) = source.source.endpoint() {
                let tried = endpoint.try_out(|port| self.outline.listens_on(port));
                tried.map_err(|why| format!("source {:?} {why}", source.name))?;
            }
        }
        Ok(())
    }

    /// Makes the agent run `plan`, after `seek`, and tells what went on running. After a failure
    /// only that runs.
    pub async fn apply(&mut self, plan: Plan, seek: Option<&Seek>) -> Result<Kept, Failure> {
        self.change_to(plan, seek, false).await
    }

    /// As [`apply`](Self::apply), with no other plan to fall back on: it waits for an absent log
    /// or for room, unless it is only to drain.
    pub async fn insist_on(&mut self, plan: Plan) -> Result<Kept, Failure> {
        self.change_to(plan, None, !self.draining).await
    }

    async fn change_to(
        &mut self,
        plan: Plan,
        seek: Option<&Seek>,
        patient: bool,
    ) -> Result<Kept, Failure> {
        let outline = Outline::of(&plan);
        if let Some(seek) = seek {
            self.outline.forget_channels_of(&seek.source);
        }
        let has_values = |owner: &str| {
            let values = |store: &Store| store.newest_values(|other| other == owner);
            self.store
                .lock()
                .as_ref()
                .is_some_and(|store| !values(store).is_empty())
        };
        let kept = self.outline.kept_in(&outline, &plan, has_values);
        let outline = outline.after(&self.outline, &kept);
        let same_logs = self.store_is_current
            && self.channels.len() == kept.channels.len()
            && plan.channels.len() == kept.channels.len();
        self.stop_all_but(&kept, same_logs, false).await;
        if !same_logs {
            self.store_is_current = false;
            let (opening, store) = (self.opening(&plan, patient), self.store.clone());
            tokio::task::spawn_blocking(move || opening.open(&mut store.lock())).await??;
        }
        if let Some((seek, store)) = seek.zip(self.store.lock().as_mut()) {
            seek.commit(&plan, store)?;
        }
        // What the sinks and sources that have stopped left in the books, their successors must see.
        // Other channels are not waited for, as the disk of one may be failing.
        let has_changed = |channel: &&Channel| {
            let run = status::run(&channel.view().state());
            run.sinks.iter().any(|it| !kept.sinks.contains(&it.name))
                || run
                    .sources
                    .iter()
                    .any(|it| !kept.sources.contains(&it.name))
        };
        for channel in self.channels.iter().filter(has_changed) {
            channel.commit(Vec::new()).await?;
        }
        self.start(plan, &kept);
        self.outline = outline;
        self.store_is_current = true;
        Ok(kept)
    }

    /// Returns once the sources have ended and all that they put is delivered.
    pub async fn drained(&self) {
        // The source of a later channel may wait for the sinks of an earlier one to end.
        for channel in &self.channels {
            let feeds = |source: &&Part| self.outline.feeds(&source.name, channel.name());
            for source in self.sources.iter().filter(feeds) {
                source.task.ended().await;
            }
            channel.drain();
        }
        for sink in &self.sinks {
            sink.task.ended().await;
        }
    }

    /// Stops everything. What is not delivered stays in its channel. It fails if a sink may have lost
    /// events that count as delivered.
    pub async fn stop(&mut self) -> Result<(), Failure> {
        self.probe.stops();
        let channels = self.channels.clone();
        self.stop_all_but(&Kept::default(), false, true).await;
        let sum = |of: fn(&State) -> u64| -> u64 {
            channels.iter().map(|it| of(&it.view().state())).sum()
        };
        let pending = counted(sum(|state| state.pending.count()), "event");
        match sum(|state| state.dead.count()) {
            0 => tracing::info!("stopped, with {pending} pending"),
            dead => tracing::info!(
                "stopped, with {pending} pending and {}",
                counted(dead, "dead letter")
            ),
        }
        match self.unclosed.lock().first() {
            Some(sink) => Err(format!(
                "sink {sink:?} did not stop as it should, so what it had buffered may be lost; see the log above"
            ).into()),
            None => Ok(()),
        }
    }

    /// Stops sources, then sinks, then logs. Only if we are `exiting` may one that hangs be left
    /// behind: otherwise it and its successor could both deliver a claim.
    async fn stop_all_but(&mut self, kept: &Kept, same_logs: bool, exiting: bool) {
        let probe = self.probe.clone();
        let deadline = |patience| Some((Instant::now() + patience, (!exiting).then_some(&*probe)));
        let grace = *self.grace.lock();
        self.outline.retain(kept);
        stop(
            &mut self.sources,
            |name| kept.sources.contains(name),
            deadline(SOURCES_DEADLINE),
        )
        .await;
        stop(
            &mut self.sinks,
            |name| kept.sinks.contains(name),
            deadline(SINKS_DEADLINE + grace),
        )
        .await;
        stop(&mut self.writers, |name| kept.channels.contains(name), None).await;
        self.channels
            .retain(|channel| kept.channels.contains(channel.name()));
        stop(&mut self.checkpointer, |_| same_logs, None).await;
    }

    /// The logs that are no longer configured.
    fn retired(&self) -> Vec<Surveyed> {
        let store = self.store.lock();
        store
            .iter()
            .flat_map(|store| store.retired.clone())
            .collect()
    }

    fn opening(&self, plan: &Plan, patient: bool) -> Opening {
        let checkpoint_dir = |channel| self.home.checkpoint_dir(&plan.agent, channel);
        Opening {
            disk: self.disk.clone(),
            probe: self.probe.clone(),
            home: self.home.clone(),
            logs: self.home.logs(plan),
            in_use: self
                .channels
                .iter()
                .map(|channel| channel.view().clone())
                .collect(),
            checkpoints: plan.channels.iter().map(checkpoint_dir).collect(),
            flume: FlumeChannel::all_of(plan),
            flume_locks: self.flume_locks.clone(),
            patient,
        }
    }

    fn start(&mut self, plan: Plan, kept: &Kept) {
        let store = self.store.clone();
        let mut store = store.lock();
        let store = store
            .as_mut()
            .expect("a plan has a channel, so the store was opened");
        let checkpoints = plan.channels.iter().map(|channel| {
            (
                self.home.checkpoint_dir(&plan.agent, channel),
                channel.settings.clone(),
            )
        });
        let checkpoints: Vec<_> = checkpoints.collect();
        let wiring = Wiring::beside(kept, &self.channels, plan, store, &self.disk, self.draining);
        self.channels = wiring.channels;
        let meters = wiring
            .sources
            .iter()
            .map(|(_, intake)| (intake.name().to_owned(), intake.meter().clone()));
        let sources = meters
            .zip(wiring.lags)
            .map(|((name, meter), lag)| (name, (meter, lag)));
        self.probe.runs(
            self.channels.clone(),
            store.retired.clone(),
            sources,
            |name| kept.sources.contains(name),
        );

        for (mut source, intake) in wiring.sources {
            let (name, signal) = (intake.name().to_owned(), intake.signal().clone());
            let part = self.spawn(
                "source",
                name,
                move || intake.drive(&mut *source),
                move || signal.stop(),
            );
            self.sources.push(part);
        }
        for committer in wiring.committers {
            let (name, handle) = (committer.name().to_owned(), committer.clone());
            let part = self.spawn("log", name, move || committer.run(), move || handle.stop());
            self.writers.push(part);
        }
        self.unclosed
            .lock()
            .retain(|name| kept.sinks.contains(name));
        for (name, delivery) in wiring.deliveries {
            self.start_sink(name, delivery);
        }
        if self.checkpointer.is_empty() {
            let checkpoint = |(channel, (dir, settings)): (&Channel, _)| {
                Checkpoint::new(channel, dir, &settings)
            };
            let checkpoints = self
                .channels
                .iter()
                .zip(checkpoints)
                .map(checkpoint)
                .collect();
            let signal = Signal::default();
            let handle = signal.clone();
            let part = self.spawn(
                "checkpoints",
                String::new(),
                move || checkpoints::keep(checkpoints, &signal),
                move || handle.stop(),
            );
            self.checkpointer.push(part);
        }
    }

    fn start_sink(&mut self, name: String, delivery: Delivery) {
        let grace = delivery.time_to_stop();
        if !grace.is_zero() {
            let mut longest = self.grace.lock();
            *longest = grace.max(*longest);
            self.unclosed.lock().insert(name.clone());
        }
        let (stopper, unclosed, own) = (delivery.stopper(), self.unclosed.clone(), name.clone());
        let work = move || match delivery.run() {
            Ok(()) => drop(unclosed.lock().remove(&own)),
            Err(why) => tracing::error!("sink {own:?} may have lost what it had buffered: {why}"),
        };
        let part = self.spawn("sink", name, work, stopper);
        self.sinks.push(part);
    }

    fn spawn(
        &self,
        kind: &str,
        name: String,
        work: impl FnOnce() + Send + 'static,
        stop: impl Fn() + 'static,
    ) -> Part {
        Part {
            task: Task::spawn(format!("{kind} {name}"), &self.alarm, work),
            name,
            stop: Box::new(stop),
        }
    }
}

/// Stops the parts that are not kept, and waits for them. At the deadline it names those that
/// hang: to the probe, if it comes with one, and else it gives them up. It can be cancelled and called again.
async fn stop(
    parts: &mut Vec<Part>,
    is_kept: impl Fn(&str) -> bool,
    deadline: Option<(Instant, Option<&Probe>)>,
) {
    let leaving = || parts.iter().filter(|part| !is_kept(&part.name));
    leaving().for_each(|part| (part.stop)());
    for Part { task, .. } in leaving() {
        if let Some((deadline, probe)) = deadline
            && timeout_at(deadline, task.ended()).await.is_err()
        {
            let Some(probe) = probe else {
                tracing::warn!(
                    "{:?} does not stop; the next start takes up what it was doing",
                    task.name
                );
                continue;
            };
            let text = format!(
                "{:?} does not stop yet, and the reload waits for it",
                task.name
            );
            tracing::warn!("{text}");
            probe.waits_for(text);
        }
        task.ended().await;
    }
    parts.retain(|part| is_kept(&part.name));
}
