//! Gathers what all clients of a source send during one sync into one put.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify, SetOnce, mpsc};

use crate::channel::Recall;
use crate::event::{BatchBuilder, Pile, now_ms};
use crate::source::{Intake, Positions, Put, Receipt};

/// With this much gathered, a put goes out without waiting for the one before it, and clients are
/// not read until it has.
const FULL_BYTES: usize = 768 << 10;

/// Tells the fate of the put that took the last events before it was made.
#[derive(Clone)]
pub struct Ticket(Rc<SetOnce<bool>>);

/// Events on their way to the intake. Puts commit in order.
pub struct Outbox {
    waiting: RefCell<Waiting>,
    ended_events: Cell<u64>,
    /// Clients queue here for room, so that a fast one cannot take it all.
    turn: Mutex<()>,
    stirred: Notify,
    emptied: Notify,
}

struct Waiting {
    max_events: usize,
    /// The put that takes new events.
    pile: Pile,
    positions: Positions,
    ticket: Ticket,
    /// Puts that take no more, and are not yet handed over.
    sealed: VecDeque<(Put, Ticket, Recall)>,
    last_sealed: Ticket,
    sealed_events: u64,
    /// What takes back all puts since the last recall.
    recall: Recall,
    last_recalled: Ticket,
}

/// Adds events that have just been read. It must be dropped before the next `await`.
pub struct Filling<'a> {
    waiting: RefMut<'a, Waiting>,
    /// The time of ingest.
    pub now_ms: u64,
}

/// One that stands for nothing, and so is stored.
impl Default for Ticket {
    fn default() -> Self {
        Ticket(Rc::new(SetOnce::new_with(Some(true))))
    }
}

impl Ticket {
    /// Waits until the events are synced, or [recalled](Outbox::recall), and tells which.
    pub async fn is_stored(&self) -> bool {
        *self.0.wait().await
    }

    /// The same, if it is known by now.
    pub fn fate(&self) -> Option<bool> {
        self.0.get().copied()
    }
}

impl Outbox {
    pub(super) fn new(max_events: usize) -> Outbox {
        Outbox {
            waiting: RefCell::new(Waiting {
                max_events,
                pile: Pile::default(),
                positions: Positions::new(),
                ticket: Ticket(Rc::default()),
                sealed: VecDeque::new(),
                last_sealed: Ticket::default(),
                sealed_events: 0,
                recall: Recall::default(),
                last_recalled: Ticket::default(),
            }),
            ended_events: Cell::new(0),
            turn: Mutex::new(()),
            stirred: Notify::new(),
            emptied: Notify::new(),
        }
    }

    /// Whether one more read or request may be added. A full channel ends this. So does a recall,
    /// until its outcome is known, so that nothing can overtake what it takes back.
    pub fn has_room(&self) -> bool {
        let waiting = self.waiting.borrow();
        waiting.sealed.is_empty()
            && waiting.pile.memory() < FULL_BYTES
            && waiting.last_recalled.fate().is_some()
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

    /// A ticket for what was added last. Without recalls, it stands for all before that too.
    pub fn ticket(&self) -> Ticket {
        let waiting = self.waiting.borrow();
        match waiting.is_empty() {
            true => waiting.last_sealed.clone(),
            false => waiting.ticket.clone(),
        }
    }

    /// Takes back all that is not yet written. Once one put is recalled, all after it are.
    pub(super) fn recall(&self) {
        let mut waiting = self.waiting.borrow_mut();
        waiting.seal();
        waiting.last_recalled = waiting.last_sealed.clone();
        mem::take(&mut waiting.recall).set();
        self.stirred.notify_one();
    }

    pub(super) fn uncommitted_events(&self) -> u64 {
        let waiting = self.waiting.borrow();
        waiting.sealed_events + waiting.pile.len() as u64 - self.ended_events.get()
    }

    /// Hands the puts to `intake` and follows their commits, until the agent takes no more. If one
    /// takes longer than `patience`, all are recalled.
    pub(super) async fn forward(&self, intake: &Intake, patience: Option<Duration>) {
        // The intake's budget bounds the receipts. They are followed apart from the handing over,
        // which a full channel holds up.
        let (sender, mut receipts) = mpsc::unbounded_channel::<(Receipt, Ticket, usize)>();
        let hand_over = async {
            loop {
                let (put, ticket, recall) = self.next_put().await;
                let events = put.batches.iter().map(|batch| batch.len()).sum();
                let receipt = self
                    .within(patience, intake.put_recallable(put, recall))
                    .await;
                let _ = sender.send((receipt, ticket, events));
            }
        };
        let follow = async {
            while let Some((mut receipt, ticket, events)) = receipts.recv().await {
                let is_stored = self.within(patience, &mut receipt).await.is_ok();
                if !is_stored && !receipt.was_recalled() {
                    break;
                }
                let _ = ticket.0.set(is_stored);
                self.ended_events.update(|all| all + events as u64);
                self.emptied.notify_waiters();
                self.stirred.notify_one();
            }
        };
        tokio::select! {
            () = hand_over => {}
            () = follow => {}
        }
    }

    /// Awaits `step`, and recalls all puts if it outlasts `patience`.
    async fn within<T>(&self, patience: Option<Duration>, step: impl Future<Output = T>) -> T {
        let mut step = std::pin::pin!(step);
        if let Some(patience) = patience {
            match tokio::time::timeout(patience, &mut step).await {
                Ok(done) => return done,
                Err(_) => self.recall(),
            }
        }
        step.await
    }

    async fn next_put(&self) -> (Put, Ticket, Recall) {
        loop {
            if let Some(put) = self.waiting.borrow_mut().take() {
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
    fn take(&mut self) -> Option<(Put, Ticket, Recall)> {
        if self.last_sealed.fate().is_some() || self.pile.memory() >= FULL_BYTES {
            self.seal();
        }
        self.sealed.pop_front()
    }

    fn seal(&mut self) {
        if !self.is_empty() {
            self.last_sealed = mem::replace(&mut self.ticket, Ticket(Rc::default()));
            self.sealed_events += self.pile.len() as u64;
            let put = Put {
                batches: mem::take(&mut self.pile).finish(),
                positions: mem::take(&mut self.positions),
            };
            (self.sealed).push_back((put, self.last_sealed.clone(), self.recall.clone()));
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
