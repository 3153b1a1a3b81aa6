//! What sources and sinks ask a group's writer to commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::OwnedSemaphorePermit;
use wal::{Change, Payload, Ranges, Rejection, Update};

use super::receipt::Promise;
use super::{Meter, Signal};
use crate::event::Batch;

/// Events for some of a source's channels, with the position that they bring it to.
pub struct PutRequest {
    /// Which inlet it came through. Those of one inlet are committed in order.
    pub inlet: usize,
    pub shares: Vec<Share>,
    pub promise: Promise,
    /// That of its source.
    pub signal: Signal,
    pub recall: Recall,
    /// Its source's meter, and the events that the source read for it.
    pub received: (Meter, u64),
    /// Its part of the inlet's budget of bytes in flight.
    pub _budget: OwnedSemaphorePermit,
}

/// Lets a source take back its puts that are not yet written. Once the writer has dropped one, it
/// drops all later ones that have the same, so those that are stored come first.
#[derive(Clone, Default)]
pub struct Recall(Arc<AtomicBool>);

/// What a put has for one log.
pub struct Share {
    pub log: usize,
    /// Whether the events are skipped, rather than waited with, if the log is full.
    pub optional: bool,
    pub frames: Vec<Outgoing>,
    pub position: Option<Update>,
    /// Events of the put that go to no channel, and are counted here.
    pub unrouted: u64,
}

/// A batch on its way into a log.
#[derive(Clone)]
pub struct Outgoing {
    pub batch: Batch,
    pub payload: Payload,
    /// Why it goes straight to the dead letters.
    pub rejected: Option<Rejection>,
}

/// Changes to the books of one log. They go before any put that waits, and in order.
pub struct BookRequest {
    pub log: usize,
    pub changes: Vec<Change>,
    /// Events to offer to the sinks again once this is durable.
    pub release: Ranges,
    /// The latest time for the commit. Until then it waits to share another's sync.
    pub due_ms: u64,
    pub promise: Promise,
}

impl Recall {
    /// Asks for them back. Each receipt tells whether that was in time.
    pub fn set(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    /// Whether they are asked back. A put that is handed over from then on is never written.
    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

impl PutRequest {
    /// It, unless it is recalled, which its receipt is then told.
    pub fn unless_recalled(self) -> Option<PutRequest> {
        if self.recall.is_set() {
            self.promise.give_back();
            return None;
        }
        Some(self)
    }

    /// Whether its source has stopped and has no position from which to read these events again.
    pub fn is_last_chance(&self) -> bool {
        self.shares.iter().all(|share| share.position.is_none()) && self.signal.is_stopped()
    }
}

impl Share {
    pub fn events(&self) -> u64 {
        self.frames.iter().map(|frame| frame.payload.events()).sum()
    }

    pub fn dead_letters(&self) -> u64 {
        let rejected = self.frames.iter().filter(|frame| frame.rejected.is_some());
        rejected.map(|frame| frame.payload.events()).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.frames
            .iter()
            .map(|frame| frame.payload.frame_bytes())
            .sum()
    }
}

/// `batch` as a frame.
pub fn payload(batch: &Batch) -> Payload {
    Payload::new(batch.len() as u64, batch.encode())
}
