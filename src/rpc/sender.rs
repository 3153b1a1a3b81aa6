//! Sends parcels to one receiver, and finds out what became of them after a failure.
//!
//! A parcel is numbered, then released once its token is safe with the caller, then confirmed.
//! Another flume-wal has several in flight. Flume has one, as it may commit out of order.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use wal::Sequence;

use super::link::Link;
use super::parcels::{Parcel, pack};
use super::window::{SLOW, Window};
use super::{Answer, Control, Limits, Reply, SessionId, Status, Target};
use crate::channel::{Appetite, Failure, Fault, Outcome, Signal};
use crate::event::{Batch, ORIGIN, ORIGIN_IN_TRANSIT};
use crate::text::printable;

/// The most parcels in flight, however small.
const MAX_FLIGHTS: usize = 128;

/// Behind a balancer of connections, the receiver that knows a session is one of several.
const MAX_ASKS: usize = 32;

const MAX_ERROR_CHARS: usize = 300;

/// Names a parcel for good.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Token {
    session: SessionId,
    number: u64,
    /// Where it went, if that is a flume-wal, which can be asked.
    receiver: Option<SocketAddr>,
}

/// One end of a hop.
pub struct Sender {
    target: Arc<Target>,
    session: Option<Session>,
    /// What is known of the session that ended last.
    ended: Option<Ended>,
    window: Window,
    /// Whether the last receiver was a flume-wal.
    was_ours: Option<bool>,
    started: u64,
}

struct Session {
    id: SessionId,
    link: Link,
    since: Instant,
    confirmed: u64,
    /// The parcels after that, of which the first `released` may go, and the first `sent` have.
    flights: VecDeque<(Parcel, Instant)>,
    released: usize,
    sent: usize,
}

/// Parcels up to `stored` are there, and those after `sent` are not.
#[derive(Clone, Copy)]
struct Ended {
    id: SessionId,
    stored: u64,
    sent: u64,
    /// Whether it is known that nobody can tell of those between.
    is_forgotten: bool,
}

impl Sender {
    /// It connects when it is first needed.
    pub fn new(target: Target) -> Sender {
        Sender {
            target: Arc::new(target),
            session: None,
            ended: None,
            window: Window::default(),
            was_ours: None,
            started: 0,
        }
    }

    /// Its receiver.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// How many sessions it has started, and how many of them have ended.
    pub fn sessions(&self) -> (u64, u64) {
        (
            self.started,
            self.started - u64::from(self.session.is_some()),
        )
    }

    /// How much to hand it next.
    pub fn appetite(&self) -> Appetite {
        let one_call = Appetite {
            events: self.target.batch_size,
            claims: 1,
            ..Appetite::default()
        };
        let session = self
            .session
            .as_ref()
            .filter(|session| !self.is_old(session));
        let Some((session, limits)) = session.and_then(|it| Some((it, it.link.peer.limits?)))
        else {
            return one_call;
        };
        let in_flight: usize = session.flights.iter().map(|(parcel, _)| parcel.bytes).sum();
        // What goes to a receiver that may be gone waits for it, where another sink could send it.
        let is_late = (session.flights.front()).is_some_and(|(_, since)| since.elapsed() > SLOW);
        let bytes = self.window.bytes.saturating_sub(in_flight);
        Appetite {
            // Events come in whole frames, unless their number is limited.
            events: (limits.events.saturating_mul(16)).min(self.window.bytes as u64 / 64),
            bytes: bytes.min(4 * self.window.call_bytes()),
            claims: if bytes == 0 || is_late {
                1
            } else {
                MAX_FLIGHTS
            },
        }
    }

    fn is_old(&self, session: &Session) -> bool {
        (self.target.reset_interval).is_some_and(|interval| session.since.elapsed() >= interval)
    }

    /// Makes sure that there is a session, and gives the receiver's limits. Before one starts with
    /// a flume-wal, `replace` gets its id, and gives that of one which is no longer needed.
    pub fn connect(
        &mut self,
        replace: impl FnOnce(SessionId) -> Result<Option<SessionId>, Failure>,
    ) -> Result<Limits, Failure> {
        if let Some(mut session) = self.session.take() {
            let is_spent =
                session.flights.is_empty() && (session.link.has_reply() || self.is_old(&session));
            self.session = Some(session).filter(|_| !is_spent);
        }
        let limits = match &self.session {
            Some(session) => session.link.peer.limits,
            None => self.start(replace)?,
        };
        Ok(limits.unwrap_or(Limits {
            bytes: self.target.protocol.flume_call_bytes(),
            events: self.target.batch_size,
        }))
    }

    fn start(
        &mut self,
        replace: impl FnOnce(SessionId) -> Result<Option<SessionId>, Failure>,
    ) -> Result<Option<Limits>, Failure> {
        let (mut link, id) = (self.link(None)?, SessionId::random()?);
        let limits = link.peer.limits;
        if limits.is_some() {
            let (session, forget) = (id, replace(id)?);
            link.send(Some(Control::Open { session, forget }), &[]);
            self.check(link.reply())?;
        }
        if self.was_ours.replace(limits.is_some()) != Some(limits.is_some()) {
            let what = match limits {
                Some(_) => "is a flume-wal, so that hop is exactly-once",
                None => "cannot recognise a batch that it has had, so that hop is at-least-once",
            };
            tracing::info!("{} {what}", self.target);
        }
        self.started += 1;
        self.session = Some(Session {
            id,
            link,
            since: Instant::now(),
            confirmed: 0,
            flights: VecDeque::new(),
            released: 0,
            sent: 0,
        });
        Ok(limits)
    }

    fn link(&self, preferred: Option<SocketAddr>) -> Result<Link, Failure> {
        Link::open(&self.target, preferred).map_err(|error| self.broken(error))
    }

    /// Cuts events into parcels for a receiver with `limits`.
    pub fn pack<'a>(
        &self,
        batches: impl Iterator<Item = (Sequence, &'a Batch)>,
        mut limits: Limits,
    ) -> Vec<Parcel> {
        if self.was_ours != Some(true) {
            return pack(batches, limits);
        }
        limits.bytes = limits.bytes.min(self.window.call_bytes() as u64);
        let mut batches = Vec::from_iter(batches.map(|(first, batch)| (first, batch.clone())));
        for (_, batch) in &mut batches {
            batch.rename_header(ORIGIN, ORIGIN_IN_TRANSIT);
        }
        pack(batches.iter().map(|(first, batch)| (*first, batch)), limits)
    }

    /// Why the receiver, which has `limits`, can never take `parcel`, if that is so.
    pub fn refusal(&self, parcel: &Parcel, limits: Limits) -> Option<String> {
        let (target, most) = (&self.target, limits.bytes);
        Some(match self.was_ours == Some(true) {
            true if parcel.is_outsize => {
                format!("{target} takes an event of at most 16 MiB, with 65,536 headers of as much")
            }
            _ if !parcel.is_over(limits) => return None,
            true => format!("the event is over the `maxRequestBytes` of {target}, which is {most}"),
            false => format!("the event is over the {most} bytes that {target} takes in a call"),
        })
    }

    /// Gives `parcel` its place in the session that [`connect`](Self::connect) has made.
    pub fn number(&mut self, parcel: Parcel) -> Token {
        let session = self.session.as_mut().expect("it is connected");
        session.flights.push_back((parcel, Instant::now()));
        let peer = session.link.peer;
        Token {
            session: session.id,
            number: session.confirmed + session.flights.len() as u64,
            receiver: peer.limits.map(|_| peer.address),
        }
    }

    /// Lets the next numbered parcel go.
    pub fn release(&mut self) {
        if let Some(session) = &mut self.session {
            session.released += 1;
            session.send();
        }
    }

    /// Whether [`confirm`](Self::confirm) would wait. If so, `signal` is woken when that ends.
    pub fn is_waiting(&mut self, signal: &Signal) -> bool {
        self.session.as_mut().is_some_and(|session| {
            session.link.wake(signal);
            !session.link.has_reply()
        })
    }

    /// Waits until the oldest released parcel is stored. A failure ends the session.
    pub fn confirm(&mut self) -> Result<(), Failure> {
        let session = self.session.as_mut().ok_or("it is not connected")?;
        let reply = session.link.reply();
        match reply.as_ref().map(|reply| &reply.status) {
            Ok(Status::Ok) => {
                let (parcel, since) = session.flights.pop_front().expect("a reply has its call");
                self.window.answered(parcel.bytes, since.elapsed());
                session.confirmed += 1;
                (session.released, session.sent) = (session.released - 1, session.sent - 1);
                session.send();
                return Ok(());
            }
            // It is not stored, and no later one will be.
            Ok(_) => session.sent = 0,
            Err(_) => {}
        }
        self.window.failed();
        self.disconnect();
        self.check(reply).map(drop)
    }

    /// Ends the session. Its parcels are then for [`resolve`](Self::resolve).
    pub fn disconnect(&mut self) {
        if let Some(session) = self.session.take() {
            self.ended = Some(Ended {
                id: session.id,
                stored: session.confirmed,
                sent: session.confirmed + session.sent as u64,
                is_forgotten: false,
            });
        }
    }

    /// Whether the receiver has refused this parcel, or it was never sent, in the session that has
    /// just ended.
    pub fn is_unsent(&self, token: Token) -> bool {
        (self.ended).is_some_and(|ended| ended.id == token.session && token.number > ended.sent)
    }

    /// What became of a parcel whose session has ended, here or before a restart.
    pub fn resolve(&mut self, token: Token) -> Result<Outcome, Failure> {
        let mut ended = self
            .ended
            .filter(|it| it.id == token.session)
            .unwrap_or(Ended {
                id: token.session,
                stored: 0,
                sent: u64::MAX,
                is_forgotten: false,
            });
        let is_in_doubt = ended.stored < token.number && token.number <= ended.sent;
        if let Some(receiver) = token
            .receiver
            .filter(|_| is_in_doubt && !ended.is_forgotten)
        {
            match self.close(token.session, receiver)? {
                Some(last) => (ended.stored, ended.sent) = (last, last),
                None => ended.is_forgotten = true,
            }
            self.ended = Some(ended);
        }
        Ok(match token.number {
            number if number <= ended.stored => Outcome::Done,
            number if number > ended.sent => Outcome::NotDone,
            _ => Outcome::Unknown,
        })
    }

    /// Has the receiver end `session`, and tell its last batch, if it knows.
    fn close(&self, session: SessionId, receiver: SocketAddr) -> Result<Option<u64>, Failure> {
        let (mut unreached, began) = (None, Instant::now());
        for _ in (0..MAX_ASKS).take_while(|_| began.elapsed() < self.target.request_timeout) {
            let mut link = self.link(Some(receiver))?;
            if link.peer.limits.is_some() {
                link.send(Some(Control::Close(session)), &[]);
                if let Some(Answer::Closed(Some(last))) = self.check(link.reply())?.answer {
                    return Ok(Some(last));
                }
            }
            if link.peer.is_stand_in {
                unreached = Some(format!(
                    "{receiver}, which got the last batches, does not answer"
                ));
                break;
            }
        }
        unreached.map_or(Ok(None), |why| Err(self.blame(Fault::Unreachable, why)))
    }

    fn check(&self, reply: io::Result<Reply>) -> Result<Reply, Failure> {
        let reply = reply.map_err(|error| self.broken(error))?;
        let why = match &reply.status {
            Status::Ok => return Ok(reply),
            Status::Failed if self.was_ours == Some(false) => {
                "it answered FAILED: its channel is full, or its `transactionCapacity` is below `batch-size`".into()
            }
            Status::Failed => "its channel is full; run `flume-wal inspect` there".into(),
            Status::Error(text) => {
                let start: String = text.chars().take(MAX_ERROR_CHARS).collect();
                format!("it refused the call: {}", printable(start.as_bytes()))
            }
        };
        Err(self.blame(Fault::Unreachable, why))
    }

    fn broken(&self, error: io::Error) -> Failure {
        let fault = match error.kind() {
            io::ErrorKind::UnexpectedEof => Fault::Unreachable,
            _ => Fault::of(&error),
        };
        self.blame(fault, error)
    }

    fn blame(&self, fault: Fault, why: impl Display) -> Failure {
        fault.because(format!("{}: {why}", self.target))
    }
}

impl Session {
    fn send(&mut self) {
        let is_ours = self.link.peer.limits.is_some();
        while self.sent < self.released && (is_ours || self.sent == 0) {
            let batches = std::mem::take(&mut self.flights[self.sent].0.batches);
            self.sent += 1;
            let control = Control::Batch(self.confirmed + self.sent as u64);
            self.link.send(is_ours.then_some(control), &batches);
        }
    }
}
