//! The Kafka sink. Each claim is one transaction.
//!
//! Invariant: a transaction is committed only once the brokers have acknowledged every event of its
//! claim, and it holds the claim's [marker](transactions). So the marker alone tells afterwards
//! whether all of the events are there or none.

mod limits;
mod load;
mod producer;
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
use crate::kafka::{self, Client};

use limits::Limits;
use load::{Load, Router};
use producer::Producer;
pub use settings::{KAFKA, OF_CHANNEL, for_channel};
use transactions::{Mark, Transactions};

/// A transaction has a fixed cost of some round trips, so one takes much of a backlog.
const CLAIM_BYTES: usize = 16 << 20;
const CLAIM_EVENTS: u64 = 100_000;

/// Claims shrink while they take longer than this, so that a slow link still ends each in time.
const CLAIM_TIME: Duration = Duration::from_secs(3);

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
    staged: Option<Load>,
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
        Appetite {
            events: self.window,
            bytes: CLAIM_BYTES,
            claims: 1,
        }
    }

    fn due_ms(&self) -> Option<u64> {
        self.due_ms
    }

    /// Connects ahead of the first event, which also aborts what a killed agent left open.
    fn tick(&mut self, stage: &mut Stage) -> Result<(), Failure> {
        self.session = Some(self.take_session(stage)?);
        Ok(())
    }

    fn stage(&mut self, events: Events, stage: &mut Stage) -> Result<(), Failure> {
        let mut session = self.take_session(stage)?;
        let (load, rejected) = (self.router).load(&events, &mut session.producer, &self.limits)?;
        if let Some(topic) = load.first_topic() {
            let token = match &mut session.transactions {
                Some(it) => Token::Transaction(it.mark(&session.producer, &self.client, topic)?),
                None => Token::AtLeastOnce,
            };
            stage.claim(load.numbers.clone(), codec::encode(&token));
            self.staged = Some(load);
        }

        for (reason, events) in rejected {
            stage.reject(events, reason);
        }
        self.session = Some(session);
        Ok(())
    }

    fn finish(&mut self, claim: &mut OpenClaim) -> Result<Outcome, Failure> {
        let mark = match codec::decode(claim.token()) {
            Some(Token::Transaction(mark)) => Some(mark),
            Some(Token::AtLeastOnce) | None => None,
        };
        let Some((load, mut session)) = self.staged.take().zip(self.session.take()) else {
            return mark.map_or(Ok(Outcome::Unknown), |mark| self.look_up(&mark));
        };
        let (began, events) = (Instant::now(), load.numbers.count());
        // It stays this small unless all goes well.
        let window = std::mem::replace(&mut self.window, events.div_ceil(4));
        match mark.as_ref().zip(session.transactions.as_mut()) {
            Some((mark, transactions)) => {
                let producer = &session.producer;
                if let Err(setback) = transactions.fill(producer, &load, mark) {
                    return self.give_up(claim, &load, setback, Progress::default());
                }
                // From here on only the marker can tell.
                transactions.commit(producer, mark).map_err(|trouble| {
                    self.was_fenced = trouble.code == Code::Fenced;
                    trouble.failure()
                })?;
            }
            None => {
                if let Err(setback) = session.producer.send(&load) {
                    let progress = setback.progress(&load);
                    return self.give_up(claim, &load, setback, progress);
                }
            }
        }
        claim.meter().add(
            Counter::KafkaEventSendTimer,
            began.elapsed().as_millis() as u64,
        );
        self.window = match began.elapsed() < CLAIM_TIME {
            true => CLAIM_EVENTS.min(2 * window),
            false => events.div_ceil(2),
        };
        self.session = Some(session);
        Ok(Outcome::Done)
    }

    fn reset(&mut self) {
        (self.session, self.staged) = (None, None);
    }
}

impl Kafka {
    /// The session so far, unless it is unfit for another claim, or else a new one.
    fn take_session(&mut self, stage: &Stage) -> Result<Session, Failure> {
        let session = match self.session.take().filter(|it| it.producer.is_fit()) {
            Some(session) => session,
            None => self.connect(self.transactional_id(stage)?)?,
        };
        self.was_fenced = false;
        self.due_ms = Some(stage.disk().ticks_ms() + LISTEN_MS);
        Ok(session)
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

    fn connect(&self, id: Option<String>) -> Result<Session, Failure> {
        let producer = self.producer(id.as_deref())?;
        let transactions = id.map(|id| Transactions::open(&producer, id)).transpose()?;
        Ok(Session {
            producer,
            transactions,
        })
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
        load: &Load,
        setback: producer::Setback,
        mut progress: Progress,
    ) -> Result<Outcome, Failure> {
        claim.meter().add(Counter::RollbackCount, 1);
        self.was_fenced = setback.trouble.code == Code::Fenced;
        let result = match self.limits.learn(load, &setback.failed) {
            None => Err(setback.trouble.failure()),
            Some(rejected) if rejected.is_empty() => Ok(()),
            Some(rejected) => claim.check_dead_letter_room().map(|()| {
                let by_reason = rejected.into_iter().map(|(why, events)| (events, why));
                progress.rejected = by_reason.collect();
            }),
        };
        claim.end_at(progress);
        result.map(|()| Outcome::NotDone)
    }
}

fn reject(rejected: &mut Rejected, event: Sequence, reason: &str) {
    let events = rejected.entry(reason.to_owned()).or_default();
    events.insert(event..event + 1);
}
