//! The limits on a source's connections and on the bytes that they buffer together.
//!
//! At a limit a client is not turned away: it waits, and one that only takes up the room is
//! dismissed. Without a limit in sight, a client may be as slow or as idle as it likes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;

use super::{Hub, LAST_READS, Mishap};
use crate::channel::Counter;
use crate::config::{Declaration, Property, Settings};

const MAX_CONNECTIONS: Property<NonZeroUsize> = Property::new(
    "maxConnections",
    "The most clients at a time. A further one waits while the longest idle is closed.",
)
.default("4096");
const MAX_BUFFERED_BYTES: Property<usize> = Property::new(
    "maxBufferedBytes",
    "What all clients' unfinished messages may take together, beyond 16 KiB each.",
)
.default("67108864");

/// The properties of [`Limits`].
pub const LIMITS: [Declaration; 2] = [MAX_CONNECTIONS.declaration, MAX_BUFFERED_BYTES.declaration];

/// What each client may buffer without asking, so that no other can delay a usual message.
const OWN_BYTES: usize = 16 << 10;

/// How long a client may keep us waiting while another needs its room.
const GRACE: Duration = Duration::from_secs(1);

/// How often one who waits looks whether somebody's grace has run out.
const RECHECK: Duration = Duration::from_millis(100);

const IDLE: Mishap = Mishap {
    what: "idle connections closed",
    why: "New clients needed their place; raise `maxConnections` or the limit on open files",
};
const SLOW: Mishap = Mishap {
    what: "slow connections closed",
    why: "Other clients needed the memory of their unfinished messages; raise `maxBufferedBytes`",
};

/// The connections of all sources.
static CONNECTIONS: AtomicUsize = AtomicUsize::new(0);

/// They may take half of the descriptors, so that the logs and the sinks never run out.
static DESCRIPTORS: LazyLock<usize> = LazyLock::new(|| crate::machine::descriptors() / 2);

/// What one source allows its clients.
#[derive(Clone, Copy)]
pub struct Limits {
    connections: usize,
    buffered_bytes: usize,
}

/// The seats of one source.
pub(super) struct Seats {
    limits: Limits,
    hub: Rc<Hub>,
    taken: RefCell<BTreeMap<u64, Rc<Occupant>>>,
    next_id: Cell<u64>,
    buffered_bytes: Cell<usize>,
    /// The one seat that may pass the limit on bytes. Without it, clients that each hold a part
    /// of a message could wait for one another for ever.
    overdrawn: Cell<Option<u64>>,
    /// Clients queue here for bytes.
    turn: Mutex<()>,
    freed: Notify,
}

#[derive(Default)]
struct Occupant {
    /// What it holds of the shared bytes.
    held_bytes: Cell<usize>,
    /// For each [`Way`]: since when the client has kept us waiting, and the task that waits.
    waits: RefCell<[Option<(Instant, Waker)>; 2]>,
    /// The earlier waits, since it began to hold shared bytes.
    waited: Cell<Duration>,
    dismissed: Cell<Option<Instant>>,
    /// Whether it may keep us waiting although it is dismissed.
    lingers: Cell<bool>,
}

/// The two directions of a connection.
#[derive(Clone, Copy)]
pub(super) enum Way {
    Read,
    Write,
}

/// One client's share of the limits, which is given back on drop.
pub struct Seat {
    id: u64,
    occupant: Rc<Occupant>,
    seats: Rc<Seats>,
}

impl Limits {
    /// Reads the properties in [`LIMITS`].
    pub fn read(settings: &Settings) -> Limits {
        Limits {
            connections: settings.get(&MAX_CONNECTIONS).get(),
            buffered_bytes: settings.get(&MAX_BUFFERED_BYTES),
        }
    }
}

impl Seats {
    pub fn new(limits: Limits, hub: Rc<Hub>) -> Rc<Seats> {
        Rc::new(Seats {
            limits,
            hub,
            taken: RefCell::default(),
            next_id: Cell::new(0),
            buffered_bytes: Cell::new(0),
            overdrawn: Cell::new(None),
            turn: Mutex::new(()),
            freed: Notify::new(),
        })
    }

    /// Waits for a free seat.
    pub async fn take(self: &Rc<Self>) -> Seat {
        while self.is_full() {
            self.dismiss_worst(IDLE, Occupant::waiting);
            let _ = timeout(RECHECK, self.freed.notified()).await;
        }
        let (id, occupant) = (self.next_id.get(), Rc::<Occupant>::default());
        self.next_id.set(id + 1);
        self.taken.borrow_mut().insert(id, occupant.clone());
        CONNECTIONS.fetch_add(1, Ordering::Relaxed);
        self.count();
        let seats = self.clone();
        Seat {
            id,
            occupant,
            seats,
        }
    }

    /// Dismisses all clients, and waits until they have left.
    pub async fn clear(&self) {
        self.taken.borrow().values().for_each(|one| one.dismiss());
        while !self.taken.borrow().is_empty() {
            self.freed.notified().await;
        }
    }

    fn count(&self) {
        let taken = self.taken.borrow().len() as u64;
        self.hub.meter.set(Counter::OpenConnectionCount, taken);
    }

    /// Other sources may use up the descriptors, but not shut this one out.
    fn is_full(&self) -> bool {
        let taken = self.taken.borrow().len();
        let has_descriptor = CONNECTIONS.load(Ordering::Relaxed) < *DESCRIPTORS;
        taken >= self.limits.connections || (taken > 0 && !has_descriptor)
    }

    /// Dismisses the client with the longest `delay`, if that is over the grace. One who was just
    /// dismissed is about to make room, so then nobody else is.
    fn dismiss_worst(&self, mishap: Mishap, delay: fn(&Occupant, Instant) -> Option<Duration>) {
        let (taken, now) = (self.taken.borrow(), Instant::now());
        let mut dismissals = taken.values().filter_map(|one| one.dismissed.get());
        if dismissals.any(|at| now - at < LAST_READS) {
            return;
        }
        let staying = taken.values().filter(|one| one.dismissed.get().is_none());
        let delays = staying.filter_map(|one| Some((delay(one, now)?, one)));
        if let Some((delay, worst)) = delays.max_by_key(|(delay, _)| *delay)
            && delay >= GRACE
        {
            worst.dismiss();
            self.hub.mishaps.count(mishap, 1);
        }
    }
}

impl Occupant {
    /// How long it has kept us waiting, if it does so now.
    fn waiting(&self, now: Instant) -> Option<Duration> {
        let waits = self.waits.borrow();
        waits.iter().flatten().map(|(since, _)| now - *since).max()
    }

    /// As [`waiting`](Self::waiting), over all the time that it has held shared bytes.
    fn hoarding(&self, now: Instant) -> Option<Duration> {
        let waiting = self.waiting(now).filter(|_| self.held_bytes.get() > 0)?;
        Some(waiting + self.waited.get())
    }

    fn dismiss(&self) {
        self.dismissed.update(|at| at.or(Some(Instant::now())));
        let waits = self.waits.borrow();
        waits
            .iter()
            .flatten()
            .for_each(|(_, task)| task.wake_by_ref());
    }
}

impl Seat {
    /// What the source's tasks share.
    pub fn hub(&self) -> &Hub {
        &self.seats.hub
    }

    /// Waits until the client may buffer `bytes`, in place of what it held before.
    pub async fn hold(&self, bytes: usize) {
        let shared_bytes = bytes.saturating_sub(OWN_BYTES);
        if self.try_hold(shared_bytes) {
            return;
        }
        let _turn = self.seats.turn.lock().await;
        while !self.try_hold(shared_bytes) {
            self.seats.dismiss_worst(SLOW, Occupant::hoarding);
            let _ = timeout(RECHECK, self.seats.freed.notified()).await;
        }
    }

    /// Runs `reading` for a moment, even after a dismissal. To close with unread bytes resets the
    /// connection, which can wipe out the last reply.
    pub async fn linger(&self, reading: impl Future) {
        self.occupant.lingers.set(true);
        let _ = timeout(LAST_READS, reading).await;
    }

    /// The most that [`hold`](Self::hold) would grant now within the limit.
    pub(super) fn reach(&self) -> usize {
        let free_bytes =
            (self.seats.limits.buffered_bytes).saturating_sub(self.seats.buffered_bytes.get());
        free_bytes.saturating_add(OWN_BYTES + self.occupant.held_bytes.get())
    }

    fn try_hold(&self, bytes: usize) -> bool {
        let (seats, held_bytes) = (&self.seats, self.occupant.held_bytes.get());
        let total_bytes = seats.buffered_bytes.get() - held_bytes + bytes;
        let overdrawn = seats.overdrawn.get();
        if bytes > held_bytes && total_bytes > seats.limits.buffered_bytes {
            if overdrawn.is_some_and(|id| id != self.id) {
                return false;
            }
            seats.overdrawn.set(Some(self.id));
        }
        if bytes < held_bytes {
            seats.overdrawn.set(overdrawn.filter(|&id| id != self.id));
            seats.freed.notify_waiters();
        }
        if bytes < held_bytes || held_bytes == 0 {
            self.occupant.waited.take();
        }
        seats.buffered_bytes.set(total_bytes);
        self.occupant.held_bytes.set(bytes);
        true
    }

    /// Runs one `poll` of the client's socket, and notes whether the client keeps us waiting.
    /// `None` ends a dismissed client: as soon as it would, and shortly even if it keeps sending.
    pub(super) fn watch<T>(
        &self,
        way: Way,
        context: &mut Context,
        poll: impl FnOnce(&mut Context) -> Poll<T>,
    ) -> Poll<Option<T>> {
        let dismissed = (self.occupant.dismissed.get()).filter(|_| !self.occupant.lingers.get());
        if matches!(way, Way::Read) && dismissed.is_some_and(|at| at.elapsed() > LAST_READS) {
            return Poll::Ready(None);
        }
        match poll(context) {
            Poll::Ready(output) => {
                self.end_wait(way);
                // A client that sends is not idle, even if it never reads its replies.
                if let Some((since, _)) = &mut self.occupant.waits.borrow_mut()[Way::Write as usize]
                {
                    *since = Instant::now();
                }
                Poll::Ready(Some(output))
            }
            // The scheduler's budget also makes a socket pending, whatever it holds.
            Poll::Pending if !tokio::task::coop::has_budget_remaining() => Poll::Pending,
            Poll::Pending if dismissed.is_some() => Poll::Ready(None),
            Poll::Pending => {
                let wait = &mut self.occupant.waits.borrow_mut()[way as usize];
                wait.get_or_insert_with(|| (Instant::now(), context.waker().clone()));
                Poll::Pending
            }
        }
    }

    /// Notes that we no longer wait for the client.
    pub(super) fn end_wait(&self, way: Way) {
        if let Some((since, _)) = self.occupant.waits.borrow_mut()[way as usize].take() {
            self.occupant.waited.update(|all| all + since.elapsed());
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.try_hold(0);
        self.seats.taken.borrow_mut().remove(&self.id);
        CONNECTIONS.fetch_sub(1, Ordering::Relaxed);
        self.seats.count();
        self.seats.freed.notify_waiters();
    }
}
