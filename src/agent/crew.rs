//! Threads whose end can be awaited.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// A thread failed in a way that only a bug, or a lack of memory, explains.
#[derive(Debug, thiserror::Error)]
#[error("{0} has ended unexpectedly, so the agent stops; nothing that was acknowledged is lost")]
pub struct Broken(String);

type End = Result<(), Broken>;

/// Threads of one kind.
pub struct Crew {
    running: usize,
    ends: (UnboundedSender<End>, UnboundedReceiver<End>),
}

impl Crew {
    pub fn new() -> Crew {
        Crew {
            running: 0,
            ends: unbounded_channel(),
        }
    }

    pub fn spawn(&mut self, name: String, work: impl FnOnce() + Send + 'static) {
        let (end, runtime) = (self.ends.0.clone(), tokio::runtime::Handle::current());
        let builder = std::thread::Builder::new().name(name.replace('\0', ""));
        let broken = Broken(name.clone());
        let spawned = builder.spawn(move || {
            let _for_sockets_and_timers = runtime.enter();
            let _ = end.send(catch_unwind(AssertUnwindSafe(work)).map_err(|_| broken));
        });
        if let Err(error) = spawned {
            let _ = self.ends.0.send(Err(Broken(format!("{name} ({error})"))));
        }
        self.running += 1;
    }

    /// Waits until all have ended, or one is broken. It can be cancelled and called again.
    pub async fn ended(&mut self) -> Result<(), Broken> {
        while self.running > 0 {
            let end = self.ends.1.recv().await;
            self.running -= 1;
            end.unwrap_or(Ok(()))?;
        }
        Ok(())
    }

    /// Waits until one is broken.
    pub async fn broken(&mut self) -> Broken {
        match self.ended().await {
            Ok(()) => std::future::pending().await,
            Err(broken) => broken,
        }
    }
}
