//! A thread whose end can be awaited.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::{mpsc, watch};

/// A thread failed in a way that only a bug, or a lack of memory, explains.
#[derive(Debug, thiserror::Error)]
#[error("{0} has ended unexpectedly, so the agent stops; nothing that was acknowledged is lost")]
pub struct Broken(String);

/// Where threads report that they are broken.
pub type Alarm = mpsc::UnboundedSender<Broken>;

#[derive(Clone)]
pub struct Task {
    pub name: String,
    /// Its sender lives as long as the thread does.
    alive: watch::Receiver<()>,
}

impl Task {
    pub fn spawn(name: String, alarm: &Alarm, work: impl FnOnce() + Send + 'static) -> Task {
        let (sender, alive) = watch::channel(());
        let (runtime, own_alarm, broken) = (
            tokio::runtime::Handle::current(),
            alarm.clone(),
            Broken(name.clone()),
        );
        let builder = std::thread::Builder::new().name(name.replace('\0', ""));
        let spawned = builder.spawn(move || {
            let _for_sockets_and_timers = runtime.enter();
            if catch_unwind(AssertUnwindSafe(work)).is_err() {
                let _ = own_alarm.send(broken);
            }
            drop(sender);
        });
        if let Err(error) = spawned {
            let _ = alarm.send(Broken(format!("{name} ({error})")));
        }
        Task { name, alive }
    }

    /// If the thread is broken, the alarm has been sent by the time this returns.
    pub async fn ended(&self) {
        let _ = self.alive.clone().changed().await;
    }
}
