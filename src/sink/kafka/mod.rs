//! The Kafka sink. Each claim is one transaction.
//!
//! Invariant: a transaction is committed only once the brokers have acknowledged every event of its
//! claim, and it holds the claim's [marker](transactions). So the marker alone tells afterwards
//! whether all of the events are there or none.

mod limits;
mod load;
mod producer;
mod queue;
mod setback;
mod settings;
mod transactions;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use serde::{Deserialize, Serialize};
use wal::disk::Disk;
use wal::{Ranges, Sequence, codec};

use super::{
    Appetite, Counter, Events, Failure, Guarantee, OpenClaim, Outcome, Progress, Sink, Stage,
};
use crate::kafka::{self, Client, Trouble};

use limits::Limits;
use load::{Load, Router};
use producer::Producer;
use setback::Setback;
pub use settings::{KAFKA, OF_CHANNEL, for_channel};
use transactions::{Mark, Transactions};

/// What is read from the log while the last piece is on its way to the brokers.
const PIECE_BYTES: usize = 1 << 20;
/// Without transactions nothing is sent before it is claimed, so a claim is one larger piece.
const PLAIN_PIECE_BYTES: usize = 16 << 20;
const PIECE_EVENTS: u64 = 100_000;

/// A transaction costs several round trips, so it takes in a backlog for this long.
const FILL_TIME: Duration = Duration::from_millis(500);
/// After a piece of this size it waits so long for another. After a smaller one it ends at once.
const BUSY_BYTES: usize = 256 << 10;
const LINGER_MS: u64 = 10;

/// Claims shrink while they take longer than this, so that a slow link still ends each in time.
const CLAIM_TIME: Duration = Duration::from_secs(3);
const CLAIM_EVENTS: u64 = 4_000_000;

/// How often an idle sink listens to its producer.
const LISTEN_MS: u64 = 30_000;

/// The note with the random part of the transactional id.
const ID: &str = "id";

/// Events that can never go, by reason.
type Rejected = BTreeMap<String, Ranges>;

/// The order of the variants is the stored format.
#[derive(Serialize, Deserialize)]
enum Token {
    AtLeastOnce,
    Transaction(Mark),
}

struct Kafka {
    client: Client,
    router: Router,
    limits: Limits,
    /// What the transactional id starts with, or none to go without transactions.
    id_prefix: Option<String>,
    patience: Duration,
    session: Option<Session>,
    work: Option<Work>,
    /// Whether somebody else has used our id, as a copy of this store would.
    was_fenced: bool,
    /// The most events in the next claim.
    window: u64,
    due_ms: Option<u64>,
    /// Lets the consumer of a Kafka channel see that this has ended.
    _alive: Arc<()>,
}

struct Session {
    producer: Producer,
    transactions: Option<Transactions>,
}

/// The events of the next claim, or of the one that is open.
struct Work {
    events: Ranges,
    began: Instant,
    way: Way,
}

enum Way {
    /// They are in this transaction, or on their way into it.
    Transaction(Mark),
    /// They are yet to be sent.
    Plain(Load),
}

impl Sink for Kafka {
    fn guarantee(&self) -> Guarantee {
        match self.id_prefix {
            Some(_) => Guarantee::ExactlyOnce,
            None => Guarantee::Weaker(
                "may send an event again after a crash or a lost answer, and counts those",
            ),
        }
    }

    fn appetite(&self, _: &dyn Disk) -> Appetite {
        let staged = self.work.as_ref().map_or(0, |work| work.events.count());
        Appetite {
            events: PIECE_EVENTS.min(self.window.saturating_sub(staged)),
            bytes: self
                .id_prefix
                .as_ref()
                .map_or(PLAIN_PIECE_BYTES, |_| PIECE_BYTES),
            claims: 1,
        }
    }

    fn due_ms(&self) -> Option<u64> {
        self.due_ms
    }

    /// An idle sink connects ahead of its events, which also aborts what a killed agent left open.
    fn tick(&mut self, stage: &mut Stage) -> Result<(), Failure> {
        if self.work.is_none() {
            self.session = Some(self.take_session(stage)?);
        }
        self.flush(stage)
    }

    fn flush(&mut self, stage: &mut Stage) -> Result<(), Failure> {
        if let Some(Work { events, way, .. }) = &self.work {
            let token = match way {
                Way::Transaction(mark) => Token::Transaction(mark.clone()),
                Way::Plain(_) => Token::AtLeastOnce,
            };
            stage.claim(events.clone(), codec::encode(&token));
        }
        self.due_ms = self.due_ms.and(Some(stage.disk().ticks_ms() + LISTEN_MS));
        Ok(())
    }

    fn stage(&mut self, events: Events, stage: &mut Stage) -> Result<(), Failure> {
        let mut session = self.take_session(stage)?;
        let may_go_on = match self
            .router
            .load(&events, &mut session.producer, &self.limits)
        {
            Ok((load, rejected)) => {
                rejected
                    .into_iter()
                    .for_each(|(why, events)| stage.reject(events, why));
                self.add(&mut session, load)? && events.bytes() >= BUSY_BYTES
            }
            // What is in the transaction need not wait for these.
            Err(_) if self.work.is_some() => {
                stage.put_back(events.numbers());
                false
            }
            Err(failure) => return Err(failure),
        };
        self.session = Some(session);
        self.due_ms = Some(stage.disk().ticks_ms() + LINGER_MS);
        if may_go_on { Ok(()) } else { self.flush(stage) }
    }

    fn finish(&mut self, claim: &mut OpenClaim) -> Result<Outcome, Failure> {
        let Some((work, mut session)) = self.work.take().zip(self.session.take()) else {
            return match codec::decode(claim.token()) {
                Some(Token::Transaction(mark)) => self.look_up(&mark),
                Some(Token::AtLeastOnce) | None => Ok(Outcome::Unknown),
            };
        };
        let (producer, events) = (&session.producer, work.events.count());
        // It stays this small unless all goes well.
        let window = std::mem::replace(&mut self.window, events.div_ceil(4));
        match (&work.way, &mut session.transactions) {
            (Way::Transaction(mark), Some(transactions)) => {
                if let Err(setback) = transactions.seal(producer, mark) {
                    return self.give_up(claim, setback, Progress::default());
                }
                // From here on only the marker can tell.
                (transactions.commit(producer, mark)).map_err(|trouble| self.fail(trouble))?;
            }
            (Way::Transaction(_), None) => unreachable!("the session has made the mark"),
            (Way::Plain(load), _) => {
                producer.send(load);
                if let Err(setback) = producer.flush() {
                    let progress = setback.progress(&work.events);
                    return self.give_up(claim, setback, progress);
                }
            }
        }
        let took = work.began.elapsed();
        claim
            .meter()
            .add(Counter::KafkaEventSendTimer, took.as_millis() as u64);
        self.window = match took < CLAIM_TIME {
            true => CLAIM_EVENTS.min(2 * window),
            false => events.div_ceil(2),
        };
        self.session = Some(session);
        Ok(Outcome::Done)
    }

    fn reset(&mut self) {
        (self.session, self.work) = (None, None);
    }
}

impl Kafka {
    /// Adds `load` to the next claim, and tells whether that could take more.
    fn add(&mut self, session: &mut Session, load: Load) -> Result<bool, Failure> {
        if load.numbers.is_empty() {
            return Ok(false);
        }
        let (producer, began) = (&session.producer, Instant::now());
        let Some(transactions) = &mut session.transactions else {
            let (events, way) = (load.numbers.clone(), Way::Plain(load));
            self.work = Some(Work { events, began, way });
            return Ok(false);
        };
        let work = match self.work.take() {
            Some(work) => work,
            None => Work {
                way: Way::Transaction(transactions.begin(
                    producer,
                    &self.client,
                    &load.used_topics(),
                )?),
                events: Ranges::default(),
                began: Instant::now(),
            },
        };
        let work = self.work.insert(work);
        work.events.extend(load.numbers.iter());
        producer.send(&load);
        let has_room = work.events.count() < self.window && work.began.elapsed() < FILL_TIME;
        Ok(has_room && !producer.has_failed())
    }

    /// The session so far, unless it is unfit for another claim, or else a new one.
    fn take_session(&mut self, stage: &Stage) -> Result<Session, Failure> {
        let is_kept = |session: &Session| self.work.is_some() || session.producer.is_fit();
        if let Some(session) = self.session.take().filter(is_kept) {
            return Ok(session);
        }
        let id = self.transactional_id(stage)?;
        self.was_fenced = false;
        let producer = self.producer(id.as_deref())?;
        let transactions = id.map(|id| Transactions::open(&producer, id)).transpose()?;
        Ok(Session {
            producer,
            transactions,
        })
    }

    fn transactional_id(&self, stage: &Stage) -> Result<Option<String>, Failure> {
        let Some(prefix) = &self.id_prefix else {
            return Ok(None);
        };
        let noted = stage.notes().remove(ID).filter(|_| !self.was_fenced);
        let random = match noted.and_then(|bytes| String::from_utf8(bytes).ok()) {
            Some(random) => random,
            None => {
                let random = kafka::random_name()?;
                stage.note(ID, Some(random.clone().into()))?;
                random
            }
        };
        Ok(Some(format!("{prefix}-{random}")))
    }

    fn producer(&self, id: Option<&str>) -> Result<Producer, Failure> {
        Producer::connect(&self.client, id, &self.limits, self.patience)
    }

    /// Finds out what became of a transaction that a crash or a failure has left in doubt.
    fn look_up(&self, mark: &Mark) -> Result<Outcome, Failure> {
        let outcome = mark.look_up(&self.producer(Some(&mark.id))?, &self.client);
        // Whoever turns transactions off may have done so because they no longer work.
        outcome.or_else(|failure| {
            self.id_prefix
                .is_none()
                .then_some(Outcome::Unknown)
                .ok_or(failure)
        })
    }

    /// Ends a claim that got no further than `progress`. The events that the brokers will never take
    /// become dead letters; if there are none and nothing was learnt, the sink has failed.
    fn give_up(
        &mut self,
        claim: &mut OpenClaim,
        setback: Setback,
        mut progress: Progress,
    ) -> Result<Outcome, Failure> {
        claim.meter().add(Counter::RollbackCount, 1);
        let result = match self.limits.learn(&setback.failed) {
            None => Err(self.fail(setback.trouble)),
            Some(rejected) if rejected.is_empty() => Ok(()),
            Some(rejected) => claim.check_dead_letter_room().map(|()| {
                let by_reason = rejected.into_iter().map(|(why, events)| (events, why));
                progress.rejected = by_reason.collect();
            }),
        };
        claim.end_at(progress);
        result.map(|()| Outcome::NotDone)
    }

    fn fail(&mut self, trouble: Trouble) -> Failure {
        self.was_fenced = trouble.code == Code::Fenced;
        let cause = "The transaction has timed out, or another agent runs on a copy of this store; \
                     the next has a new id";
        match self.was_fenced {
            true => trouble.advise(cause).failure(),
            false => trouble.failure(),
        }
    }
}

fn reject(rejected: &mut Rejected, event: Sequence, reason: &str) {
    let events = rejected.entry(reason.to_owned()).or_default();
    events.insert(event..event + 1);
}
