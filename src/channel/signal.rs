//! Wakes a component's thread, or tells it to stop.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::Notify;

/// The agent is stopping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the agent is stopping")]
pub struct Stopped;

/// A thread waits on it, and anybody wakes it. A wake that comes before the wait is not lost.
#[derive(Clone, Default)]
pub struct Signal(Arc<Shared>);

#[derive(Default)]
struct Shared {
    flags: Mutex<Flags>,
    changed: Condvar,
    stopping: Notify,
}

#[derive(Default)]
struct Flags {
    woken: bool,
    stopped: bool,
    /// Counts the wakes of futures, which must not use up a wake that is meant for `wait`.
    polls: u64,
}

impl Signal {
    /// Ends the current or the next [`wait`](Self::wait).
    pub fn wake(&self) {
        self.0.change(|flags| flags.woken = true);
    }

    /// Whether both are handles on the same signal.
    pub(super) fn is(&self, other: &Signal) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Ends this wait and all later ones.
    pub fn stop(&self) {
        self.0.change(|flags| flags.stopped = true);
        self.0.stopping.notify_waiters();
    }

    /// Completes once [`stop`](Self::stop) was called.
    pub async fn stopped(&self) {
        // It is made before the check, so that a stop in between reaches it.
        let stopping = self.0.stopping.notified();
        if !self.is_stopped() {
            stopping.await;
        }
    }

    /// Whether [`stop`](Self::stop) was called.
    pub fn is_stopped(&self) -> bool {
        self.0.flags.lock().stopped
    }

    /// Waits until woken or stopped, or for `timeout`.
    pub fn wait(&self, timeout: Option<Duration>) {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        self.0.wait_while(deadline, |flags| !flags.woken).woken = false;
    }

    /// Runs `future` on this thread until it is done, or would have to wait after a stop.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> Result<T, Stopped> {
        self.block_until(None, future).ok_or(Stopped)
    }

    /// As [`block_on`](Self::block_on), but it also gives up at `deadline`.
    pub fn block_until<T>(
        &self,
        deadline: Option<Instant>,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let waker = Waker::from(self.0.clone());
        let mut future = pin!(future);
        loop {
            let seen = self.0.flags.lock().polls;
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(output);
            }
            let flags = self.0.wait_while(deadline, |flags| flags.polls == seen);
            if flags.polls == seen {
                return None;
            }
        }
    }
}

impl Shared {
    /// Waits while `is_idle`, but not past a stop or `deadline`.
    fn wait_while(
        &self,
        deadline: Option<Instant>,
        is_idle: impl Fn(&Flags) -> bool,
    ) -> MutexGuard<'_, Flags> {
        let mut flags = self.flags.lock();
        let idle = |flags: &mut Flags| is_idle(flags) && !flags.stopped;
        match deadline {
            Some(deadline) => drop(self.changed.wait_while_until(&mut flags, idle, deadline)),
            None => self.changed.wait_while(&mut flags, idle),
        }
        flags
    }

    fn change(&self, change: impl FnOnce(&mut Flags)) {
        change(&mut self.flags.lock());
        self.changed.notify_all();
    }
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.change(|flags| flags.polls += 1);
    }
}
