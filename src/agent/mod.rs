//! Runs a configuration: starts it, reloads it, answers the operator, and stops in order.

mod amend;
mod checkpoints;
pub mod control;
mod discovery;
mod estate;
mod home;
mod opening;
mod outline;
mod running;
mod seek;
pub mod store;
pub mod systemd;
mod task;
mod watch;
mod wiring;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::channel::status::{self, Reporter};
use crate::channel::{Channel, Failure};
use crate::inspect::Probe;
use crate::inspect::remedy::Launch;
use crate::plan::Plan;
pub use amend::{Action, Amendment, Choice, Decision, Effect};
use control::{Asker, Request};
pub use discovery::discover;
pub use home::{Home, Homeless, Owner};
use running::Running;
pub use seek::Seek;
use watch::Watch;
pub use wiring::Wiring;

/// How long the process lives after a stop is asked for, whatever hangs.
const EXIT_DEADLINE: Duration = Duration::from_secs(8);

/// Where an agent's configuration comes from.
pub trait Loader {
    /// Its files.
    fn files(&self) -> Vec<PathBuf>;
    /// What they hold now.
    fn read(&self) -> Result<Vec<Vec<u8>>, Failure>;
    /// Checks what they held, and shows the findings.
    fn plan(&self, texts: &[Vec<u8>]) -> Result<(Plan, Owner), Failure>;
}

/// An agent that is about to run.
pub struct Agent<'a> {
    /// Reads its configuration again.
    pub loader: &'a dyn Loader,
    /// What the configuration's files held.
    pub texts: Vec<Vec<u8>>,
    /// Its store.
    pub home: Home,
    /// How it was started.
    pub launch: Launch,
    /// Where others can see how it is.
    pub probe: Arc<Probe>,
    /// Whether to ship what the sources hold now, and return once that is delivered.
    pub drain: bool,
    /// Whether to reload when the configuration changes.
    pub watch: bool,
}

impl Agent<'_> {
    /// Runs `plan`, which came of `texts`, until SIGTERM or SIGINT, or until it is drained.
    pub fn run(mut self, plan: Plan, owner: &Owner) -> Result<(), Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let result = runtime.block_on(self.live(plan, owner));
        runtime.shutdown_background();
        result
    }

    async fn live(&mut self, plan: Plan, owner: &Owner) -> Result<(), Failure> {
        self.home.check_owner(owner)?;
        self.home.check_user()?;

        let (alarm, mut broken) = mpsc::unbounded_channel();
        let mut running = Running::new(self.home.clone(), self.drain, alarm, self.probe.clone());
        let stop = stop_signal(running.grace.clone())?;
        tracing::info!(
            "agent {:?} starts, with its store in {:?}",
            plan.agent,
            self.home.root
        );
        let drain = self.drain;
        let mut result = tokio::select! {
            biased;
            Some(broken) = broken.recv() => return Err(broken.into()),
            () = stop => if drain { Err("stopped before everything was delivered".into()) } else { Ok(()) },
            served = self.serve(&mut running, plan, owner) => served,
        };
        systemd::notify(systemd::STOPPING);
        if result.is_ok() || !running.channels.is_empty() {
            result = result.and(running.stop().await);
        }
        broken
            .try_recv()
            .map_or(result, |broken| Err(broken.into()))
    }

    /// Starts the agent, and attends to it until it is drained.
    async fn serve(
        &mut self,
        running: &mut Running,
        plan: Plan,
        owner: &Owner,
    ) -> Result<(), Failure> {
        let mut hangup = signal(SignalKind::hangup())?;
        let name = plan.agent.clone();
        running.insist_on(plan).await?;
        self.sign(owner);
        let mut requests = control::listen(&self.home, self.probe.clone());
        systemd::notify(systemd::READY);
        let mut watch =
            (self.watch && !self.drain).then(|| Watch::new(self.loader.files(), &self.texts));
        loop {
            let changed = async {
                watch.as_mut()?.changed().await;
                Some(())
            };
            let asker = tokio::select! {
                () = running.drained(), if self.drain => return check_drained(&running.channels),
                _ = hangup.recv(), if !self.drain => None,
                Some(()) = changed => None,
                Some((request, asker)) = requests.recv() => match request {
                    Request::Reload if !self.drain => Some(asker),
                    request => {
                        self.attend(running, request, asker).await?;
                        continue;
                    }
                },
            };
            let texts = self.loader.read();
            if let Some((watch, texts)) = watch.as_mut().zip(texts.as_ref().ok()) {
                watch.saw(texts);
            }
            let outcome = self.reload(running, &name, texts).await?;
            if let Some(asker) = asker {
                asker.answer(outcome);
            }
        }
    }

    /// Does all but a reload, and fails only if the agent cannot go on.
    async fn attend(
        &self,
        running: &mut Running,
        request: Request,
        asker: Asker,
    ) -> Result<(), Failure> {
        // What restarts for a request forgets its problems, but a rejected file is rejected still.
        let rejection = running
            .channels
            .first()
            .and_then(|first| status::keep(&first.view().state(), status::RELOAD));
        match request {
            Request::Repair(repair) => {
                repair.submit(&running.channels, asker);
                return Ok(());
            }
            Request::Amend(amendment) if let Some(release) = running.release(&amendment) => {
                // The sink may be in a long call, and the agent must not wait with it.
                tokio::spawn(asker.await_answer(release));
                return Ok(());
            }
            Request::Seek(seek) if !self.drain => asker.answer(self.seek(running, &seek).await?),
            Request::Amend(amendment) if !self.drain => {
                let outcome = self.amend(running, amendment, &asker).await?;
                asker.answer(outcome);
            }
            _ => asker.answer(Err::<(), _>(
                "the agent is draining; wait until it has exited",
            )),
        }
        if let Some((first, rejection)) = running.channels.first().zip(rejection) {
            first.commit(vec![rejection]);
        }
        Ok(())
    }

    /// Gives why it cannot be done, and fails only if the agent cannot go on.
    async fn amend(
        &self,
        running: &mut Running,
        amendment: Amendment,
        asker: &Asker,
    ) -> Result<Result<Effect, Failure>, Failure> {
        let outcome = match running.amend_in_passing(&amendment).await {
            Some(outcome) => outcome,
            None => match self.loader.plan(&self.texts) {
                Ok((plan, _)) => {
                    let (plan, outcome) = running
                        .amend(amendment.clone(), plan, || !asker.has_left())
                        .await?;
                    running.insist_on(plan).await?;
                    outcome
                }
                Err(why) => Err(why),
            },
        };
        Ok(outcome.inspect(|effect| {
            tracing::warn!(
                "at an operator's request: {}",
                amendment.action.tell(*effect, false)
            )
        }))
    }

    /// Gives why the new configuration was rejected, and fails only if the old one cannot go on.
    async fn reload(
        &mut self,
        running: &mut Running,
        name: &str,
        texts: Result<Vec<Vec<u8>>, Failure>,
    ) -> Result<Result<(), String>, Failure> {
        let loaded = texts.and_then(|texts| Ok((self.loader.plan(&texts)?, texts)));
        let why = match loaded {
            Err(why) => why,
            Ok(((plan, _), _)) if plan.agent != name => {
                "the agent has another name; restart it for that".into()
            }
            Ok(((plan, _), _)) if let Err(why) = running.try_ports(&plan) => why,
            Ok(((plan, owner), texts)) => match running.apply(plan, None).await {
                Ok(kept) => {
                    let kept: Vec<_> = [kept.sources, kept.channels, kept.sinks]
                        .into_iter()
                        .flatten()
                        .collect();
                    tracing::info!(
                        "the configuration is reloaded; these went on running: {kept:?}"
                    );
                    self.texts = texts;
                    self.sign(&owner);
                    return Ok(Ok(()));
                }
                Err(why) => {
                    running.insist_on(self.loader.plan(&self.texts)?.0).await?;
                    why
                }
            },
        };
        let text =
            format!("the configuration was rejected, and the one before goes on running: {why}");
        if let Some(channel) = running.channels.first() {
            let mut reporter = Reporter::new(channel.view(), status::RELOAD.into());
            channel.commit(Vec::from_iter(reporter.fail(
                status::Fault::Other,
                &text,
                &**channel.disk(),
            )));
        }
        Ok(Err(text))
    }

    /// Gives why it cannot be done, and fails only if the agent cannot go on.
    async fn seek(
        &self,
        running: &mut Running,
        seek: &Seek,
    ) -> Result<Result<(), String>, Failure> {
        let plan = || self.loader.plan(&self.texts).map(|(plan, _)| plan);
        let outcome = match plan() {
            Ok(plan) => running.apply(plan, Some(seek)).await,
            Err(why) => return Ok(Err(why.to_string())),
        };
        if outcome.is_err() {
            running.insist_on(plan()?).await?;
        }
        Ok(outcome.map(drop).map_err(|why| why.to_string()))
    }

    fn sign(&self, owner: &Owner) {
        if let Err(error) = self.home.sign(owner, &self.launch) {
            tracing::warn!(
                "{error}; if the configuration file is moved, name this store with --data-dir"
            );
        }
    }
}

/// The sinks have ended, so what is still pending is in a channel that has none.
fn check_drained(channels: &[Channel]) -> Result<(), Failure> {
    channels
        .iter()
        .try_for_each(|channel| match channel.view().state().pending.count() {
            0 => Ok(()),
            events => Err(format!(
                "channel {:?} has no sink, and keeps {events} events; give it one to deliver them",
                channel.name()
            )
            .into()),
        })
}

/// Completes on SIGTERM or SIGINT. From then on the process has [`EXIT_DEADLINE`] and `grace` to live.
fn stop_signal(grace: Arc<Mutex<Duration>>) -> std::io::Result<impl Future<Output = ()>> {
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
        let left = EXIT_DEADLINE + *grace.lock();
        std::thread::spawn(move || {
            std::thread::sleep(left);
            std::process::exit(1);
        });
    })
}
