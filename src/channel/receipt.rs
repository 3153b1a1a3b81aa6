//! Tells whoever asked for a commit that it is durable.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use wal::Durable;

use super::{Signal, Stopped};

/// The outcome of a request to commit. Wait for it, or `await` it.
///
/// A request fails only when it is recalled or the agent stops first: after any other failure it is
/// written afresh.
pub struct Receipt {
    slot: Arc<Mutex<Slot>>,
    signal: Signal,
}

/// The writer's end of a [`Receipt`]. Dropping it reports that the agent stopped.
pub(super) struct Promise(Arc<Mutex<Slot>>);

#[derive(Default)]
struct Slot {
    outcome: Option<Result<(), Stopped>>,
    waker: Option<Waker>,
    is_recalled: bool,
}

/// A receipt whose blocking wait ends when `signal` is stopped.
pub(super) fn promise(signal: Signal) -> (Promise, Receipt) {
    let slot = Arc::new(Mutex::new(Slot::default()));
    (Promise(slot.clone()), Receipt { slot, signal })
}

impl Receipt {
    /// Whether the commit is durable.
    pub fn is_done(&self) -> bool {
        self.slot.lock().outcome == Some(Ok(()))
    }

    /// Whether it failed because it was [recalled](super::Recall), so that it is not stored and
    /// never will be.
    pub fn was_recalled(&self) -> bool {
        self.slot.lock().is_recalled
    }

    /// Waits until the commit is durable. After an error it may or may not become so.
    pub fn wait(self) -> Result<(), Stopped> {
        self.signal.clone().block_on(self)?
    }
}

impl Future for Receipt {
    type Output = Result<(), Stopped>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut slot = self.slot.lock();
        slot.waker = Some(context.waker().clone());
        slot.outcome.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Promise {
    pub fn give_back(self) {
        self.0.lock().is_recalled = true;
    }

    /// Nothing is acknowledged without proof that it is synced.
    pub fn keep(self, _proof: &Durable) {
        self.0.lock().outcome = Some(Ok(()));
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        let mut slot = self.0.lock();
        slot.outcome.get_or_insert(Err(Stopped));
        let waker = slot.waker.take();
        drop(slot);
        waker.into_iter().for_each(Waker::wake);
    }
}
