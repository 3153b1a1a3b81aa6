//! How far each sender's session has come. That is stored in the same commit as its events.
//!
//! Every snapshot of the log holds all sessions, so their number is limited. A sender has its last
//! one forgotten when it opens the next; the rest belong to senders that never came back.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use wal::codec;

use crate::event::Pile;
use crate::rpc::SessionId;
use crate::source::net::{Outbox, Ticket, port_entry};
use crate::source::{Positions, Saved};

/// A sender that stays away for longer, with calls in doubt, sends them again and counts them.
const KEPT_MS: u64 = 90 * 24 * 3_600_000;
const MAX_SESSIONS: usize = 100_000;
const SWEEP_MS: u64 = 3_600_000;

/// Starts the name under which a session is stored.
const PREFIX: &str = "#";

pub struct Sessions {
    port: u16,
    all: BTreeMap<SessionId, Rc<Session>>,
    swept_ms: u64,
}

pub struct Session {
    id: SessionId,
    /// As far as it is durable.
    record: Cell<Record>,
    /// What follows that, in order.
    under_way: RefCell<VecDeque<(Record, Ticket)>>,
    /// Whether it takes batches. Only the connection that opened it can bring any.
    is_open: Cell<bool>,
}

/// What is stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Record {
    last: u64,
    at_ms: u64,
}

impl Sessions {
    pub fn new(port: u16, saved: Saved) -> Sessions {
        let read = |(name, value): (String, Vec<u8>)| {
            let id = u128::from_str_radix(name.strip_prefix(PREFIX)?, 16).ok()?;
            let id = SessionId(id.to_be_bytes());
            Some((id, Session::new(id, codec::decode(&value)?, false)))
        };
        Sessions {
            port,
            all: saved.into_iter().filter_map(read).collect(),
            swept_ms: 0,
        }
    }

    /// Starts a session, unless its id has been used. It counts once the outbox's ticket is stored.
    pub fn open(
        &mut self,
        id: SessionId,
        forget: Option<SessionId>,
        outbox: &Outbox,
    ) -> Option<Rc<Session>> {
        if self.all.contains_key(&id) {
            return None;
        }
        let mut filling = outbox.fill();
        let record = Record {
            last: 0,
            at_ms: filling.now_ms,
        };
        let mut changes = vec![
            port_entry(self.port),
            (key(id), Some(codec::encode(&record))),
        ];
        for old in self.dispensable(forget, filling.now_ms) {
            self.all.remove(&old);
            changes.push((key(old), None));
        }
        filling.append(Pile::default(), changes);
        Some(
            self.all
                .entry(id)
                .or_insert(Session::new(id, record, true))
                .clone(),
        )
    }

    pub fn get(&self, id: SessionId) -> Option<Rc<Session>> {
        self.all.get(&id).cloned()
    }

    fn dispensable(&mut self, forget: Option<SessionId>, now_ms: u64) -> Vec<SessionId> {
        // One that is in use may be that of the sender's twin, from the same image of a machine.
        let is_unused =
            |session: &&Rc<Session>| !session.is_open.get() || Rc::strong_count(session) == 1;
        let named = forget.and_then(|id| self.all.get(&id)).filter(is_unused);
        let mut ids = Vec::from_iter(named.map(|session| session.id));
        let is_full = self.all.len() >= MAX_SESSIONS;
        if is_full || now_ms.abs_diff(self.swept_ms) >= SWEEP_MS {
            self.swept_ms = now_ms;
            let unused = self.all.values().filter(is_unused);
            let mut by_age = Vec::from_iter(unused.map(|it| (it.latest().at_ms, it.id)));
            by_age.sort_unstable();
            let expired =
                by_age.partition_point(|(at_ms, _)| now_ms.saturating_sub(*at_ms) > KEPT_MS);
            let count = expired.max(usize::from(is_full) * MAX_SESSIONS / 10);
            ids.extend(by_age.iter().take(count).map(|(_, id)| id));
        }
        ids
    }
}

impl Session {
    fn new(id: SessionId, record: Record, is_open: bool) -> Rc<Session> {
        Rc::new(Session {
            id,
            record: Cell::new(record),
            under_way: RefCell::default(),
            is_open: Cell::new(is_open),
        })
    }

    /// Whether the batch `number` is the next, with no batch before it refused.
    pub fn expects(&self, number: u64) -> bool {
        self.catch_up();
        self.is_open.get() && Some(number) == self.latest().last.checked_add(1)
    }

    /// Adds the batch that it [expects](Self::expects) to the outbox, which must have room.
    pub fn append(&self, number: u64, events: Pile, outbox: &Outbox) -> Ticket {
        let mut filling = outbox.fill();
        let record = Record {
            last: number,
            at_ms: filling.now_ms,
        };
        let changes: Positions = vec![(key(self.id), Some(codec::encode(&record)))];
        filling.append(events, changes);
        drop(filling);
        self.under_way
            .borrow_mut()
            .push_back((record, outbox.ticket()));
        outbox.ticket()
    }

    /// Takes no more batches.
    pub fn end(&self) {
        self.is_open.set(false);
    }

    /// Ends it, and gives the last batch that is stored, once that can no longer change.
    pub async fn close(&self) -> u64 {
        self.end();
        let last = self
            .under_way
            .borrow()
            .back()
            .map(|(_, ticket)| ticket.clone());
        last.unwrap_or_default().is_stored().await;
        self.catch_up();
        self.record.get().last
    }

    fn latest(&self) -> Record {
        self.under_way
            .borrow()
            .back()
            .map_or(self.record.get(), |(record, _)| *record)
    }

    fn catch_up(&self) {
        let mut under_way = self.under_way.borrow_mut();
        while let Some((record, ticket)) = under_way.pop_front_if(|(_, it)| it.fate().is_some()) {
            match ticket.fate() {
                Some(true) => self.record.set(record),
                _ => self.end(),
            }
        }
    }
}

fn key(id: SessionId) -> String {
    format!("{PREFIX}{:032x}", u128::from_be_bytes(id.0))
}
