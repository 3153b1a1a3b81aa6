//! Gathers what all clients of a source send during one sync into one put.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::VecDeque;
use std::mem;

use tokio::sync::{Mutex, Notify, mpsc};

use crate::event::{BatchBuilder, Pile, now_ms};
use crate::source::{Intake, Positions, Put, Receipt};

/// With this much gathered, a put goes out without waiting for the one before it, and clients are
/// not read until it has.
const FULL_BYTES: usize = 768 << 10;

/// Stands for all events that were added before it was taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// Events on their way to the intake. Puts are numbered from 1, and commit in that order.
pub struct Outbox {
    waiting: RefCell<Waiting>,
    /// The number of the last put that is durable.
    durable: Cell<u64>,
    durable_events: Cell<u64>,
    /// Clients queue here for room, so that a fast one cannot take it all.
    turn: Mutex<()>,
    stirred: Notify,
    emptied: Notify,
    advanced: Notify,
}

#[derive(Default)]
struct Waiting {
    max_events: usize,
    /// The put that takes new events.
    pile: Pile,
    positions: Positions,
    /// Puts that take no more, and are not yet handed over.
    sealed: VecDeque<Put>,
    /// The number of the last put that was sealed.
    last: u64,
    sealed_events: u64,
}

/// Adds events that have just been read. It must be dropped before the next `await`.
pub struct Filling<'a> {
    waiting: RefMut<'a, Waiting>,
    /// The time of ingest.
    pub now_ms: u64,
}

impl Outbox {
    pub(super) fn new(max_events: usize) -> Outbox {
        Outbox {
            waiting: RefCell::new(Waiting {
                max_events,
                ..Waiting::default()
            }),
            durable: Cell::new(0),
            durable_events: Cell::new(0),
            turn: Mutex::new(()),
            stirred: Notify::new(),
            emptied: Notify::new(),
            advanced: Notify::new(),
        }
    }

    /// Whether one more read or request may be added. A full channel ends this.
    pub fn has_room(&self) -> bool {
        let waiting = self.waiting.borrow();
        waiting.sealed.is_empty() && waiting.pile.memory() < FULL_BYTES
    }

    /// Waits until there [is room](Self::has_room), which holds until the caller's next `await`.
    pub async fn room(&self) {
        let _turn = self.turn.lock().await;
        while !self.has_room() {
            self.emptied.notified().await;
        }
    }

    /// The way to add events.
    pub fn fill(&self) -> Filling<'_> {
        let (mut waiting, now_ms) = (self.waiting.borrow_mut(), now_ms());
        waiting.pile.set_time(now_ms);
        self.stirred.notify_one();
        Filling { waiting, now_ms }
    }

    /// A ticket for everything that was added so far.
    pub fn ticket(&self) -> Ticket {
        let waiting = self.waiting.borrow();
        Ticket(waiting.last + u64::from(!waiting.is_empty()))
    }

    /// Waits until all that `ticket` stands for is synced.
    pub async fn committed(&self, ticket: Ticket) {
        while self.durable.get() < ticket.0 {
            self.advanced.notified().await;
        }
    }

    pub(super) fn uncommitted_events(&self) -> u64 {
        let waiting = self.waiting.borrow();
        waiting.sealed_events + waiting.pile.len() as u64 - self.durable_events.get()
    }

    /// Hands the puts to `intake` and follows their commits, until the agent takes no more.
    pub(super) async fn forward(&self, intake: &Intake) {
        // The intake's budget bounds the receipts. They are followed apart from the handing over,
        // which a full channel holds up.
        let (sender, mut receipts) = mpsc::unbounded_channel::<(Receipt, usize)>();
        let hand_over = async {
            loop {
                let put = self.next_put().await;
                let events = put.batches.iter().map(|batch| batch.len()).sum();
                let _ = sender.send((intake.put_async(put).await, events));
            }
        };
        let follow = async {
            while let Some((receipt, events)) = receipts.recv().await
                && receipt.await.is_ok()
            {
                self.durable.update(|number| number + 1);
                self.durable_events.update(|all| all + events as u64);
                self.advanced.notify_waiters();
                self.stirred.notify_one();
            }
        };
        tokio::select! {
            () = hand_over => {}
            () = follow => {}
        }
    }

    async fn next_put(&self) -> Put {
        loop {
            if let Some(put) = self.waiting.borrow_mut().take(self.durable.get()) {
                self.emptied.notify_waiters();
                return put;
            }
            self.stirred.notified().await;
        }
    }
}

impl Waiting {
    fn is_empty(&self) -> bool {
        self.pile.is_empty() && self.positions.is_empty()
    }

    /// The next put, if one is due.
    fn take(&mut self, durable: u64) -> Option<Put> {
        if durable == self.last || self.pile.memory() >= FULL_BYTES {
            self.seal();
        }
        self.sealed.pop_front()
    }

    fn seal(&mut self) {
        if !self.is_empty() {
            self.last += 1;
            self.sealed_events += self.pile.len() as u64;
            self.sealed.push_back(Put {
                batches: mem::take(&mut self.pile).finish(),
                positions: mem::take(&mut self.positions),
            });
        }
    }
}

impl Filling<'_> {
    /// Adds an event. The caller may then give it up to `headers` headers.
    pub fn push(&mut self, body: &[u8], headers: usize) -> &mut BatchBuilder {
        self.make_way(1);
        self.waiting.pile.push(body, headers)
    }

    /// Adds events and changes to the source's state, which are committed all or none.
    pub fn append(&mut self, events: Pile, positions: Positions) {
        self.make_way(events.len());
        self.waiting.pile.append(events);
        self.waiting.positions.extend(positions);
    }

    fn make_way(&mut self, events: usize) {
        if self.waiting.pile.len() + events > self.waiting.max_events {
            self.waiting.seal();
            self.waiting.pile.set_time(self.now_ms);
        }
    }
}
