//! A producer, and what it knows of the cluster's topics.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::bindings as native;
use rdkafka::client::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig,
};
use rdkafka::types::RDKafkaRespErr;
use wal::Sequence;

use super::Limits;
use super::load::{Load, Record, Route};
use crate::channel::{Failure, Progress};
use crate::kafka::{self, Client, LOOKUP_WAIT, News, Trouble, code};

/// How long a topic that was asked for may take to come into being.
const CREATION_WAIT: Duration = Duration::from_secs(5);
const CREATION_POLL: Duration = Duration::from_millis(20);

/// How often a producer that waits for acknowledgements looks for failures.
pub const LISTEN_STEP: Duration = Duration::from_millis(20);
/// How long it waits once no broker is left, as one may have several addresses.
const DOWN_WAIT: Duration = Duration::from_secs(2);

/// librdkafka never forgets a topic, so a producer that has seen this many is replaced.
const MAX_TOPICS: usize = 10_000;

/// Records that go to librdkafka in one call.
const RUN_RECORDS: usize = 1024;

pub struct Producer {
    /// They must go before `native` does.
    topics: HashMap<String, Topic>,
    pub native: Arc<BaseProducer<Context>>,
    /// The cluster's id.
    pub cluster: String,
    pub brokers: usize,
    /// How long the brokers may be silent.
    pub patience: Duration,
}

#[derive(Default)]
pub struct Context {
    news: News,
    /// The records that were not acknowledged, by the numbers of their events.
    failed: Mutex<BTreeMap<Sequence, Code>>,
}

/// Some records of a load have failed, or a request about them.
pub struct Setback {
    pub trouble: Trouble,
    pub failed: BTreeMap<Sequence, Code>,
}

struct Topic {
    handle: NonNull<native::rd_kafka_topic_t>,
    /// The last answer about its partitions.
    found: Option<Result<i32, Code>>,
}

// SAFETY: librdkafka lets any thread use a topic's handle.
unsafe impl Send for Topic {}

impl Drop for Topic {
    fn drop(&mut self) {
        // SAFETY: the handle is ours alone, and its producer is still there.
        unsafe { native::rd_kafka_topic_destroy(self.handle.as_ptr()) }
    }
}

impl Producer {
    /// Returns once a broker has answered.
    pub fn connect(
        client: &Client,
        transactional_id: Option<&str>,
        limits: &Limits,
        patience: Duration,
    ) -> Result<Producer, Failure> {
        let mut config = client.config()?;
        config
            .set("acks", "all")
            .set("partitioner", "murmur2_random")
            .set("delivery.report.only.error", "true")
            // The size of a claim bounds the queue, and the sink has judged each record's size.
            .set("queue.buffering.max.messages", "0")
            .set(
                "message.max.bytes",
                (limits.record_bytes + 1000).to_string(),
            )
            .set("batch.size", limits.batch_bytes.to_string());
        match transactional_id {
            Some(id) => config.set("transactional.id", id),
            // A second try could repeat events without our counting them.
            None => config.set("retries", "0"),
        };
        let mut producer = Producer {
            topics: HashMap::new(),
            native: Arc::new(config.create_with_context(Context::default())?),
            cluster: String::new(),
            brokers: 0,
            patience,
        };
        let client = producer.native.client();
        let brokers = producer.ask(LOOKUP_WAIT, |wait| kafka::count_brokers(client, wait));
        producer.brokers =
            brokers.map_err(|error| producer.trouble("answer", code(&error)).failure())?;
        producer.cluster = kafka::cluster_id(producer.native.client());
        producer.forget_troubles();
        Ok(producer)
    }

    fn news(&self) -> &News {
        &self.native.context().news
    }

    fn listen(&self) {
        self.news().catch_up(|| self.native.poll(Duration::ZERO));
    }

    /// Forgets the connections that failed on the way to one that works.
    pub fn forget_troubles(&self) {
        self.listen();
        self.news().clear();
    }

    /// Whether it may be used for another claim.
    ///
    /// After a lost connection, a copy of a request may still be on its way. A late commit would
    /// end the next transaction halfway; a new producer has a new epoch, which voids it.
    pub fn is_fit(&self) -> bool {
        self.listen();
        !self.news().is_disturbed() && self.topics.len() < MAX_TOPICS
    }

    /// See [`kafka::ask`].
    pub fn ask<T>(
        &self,
        patience: Duration,
        request: impl Fn(Duration) -> KafkaResult<T>,
    ) -> KafkaResult<T> {
        kafka::ask(self.news(), patience, || self.listen(), request)
    }

    /// Says that Kafka would not do `what`.
    pub fn trouble(&self, what: &str, code: Code) -> Trouble {
        self.listen();
        let fatal = self.native.client().fatal_error();
        (self.news()).trouble(what, fatal.map_or(code, |(code, _)| code))
    }

    /// Gives the number of partitions of each topic, or why it has none. Each comes with the highest
    /// partition that is wanted of it.
    pub fn discover(&mut self, wanted: &[(&str, i32)]) -> Result<Vec<Result<i32, Code>>, Failure> {
        let is_coming = |found| {
            matches!(
                found,
                Err(Code::UnknownTopicOrPartition | Code::LeaderNotAvailable)
            )
        };
        let mut coming = Vec::new();
        for &(name, partition) in wanted {
            let known = self.topics.get(name).and_then(|topic| topic.found);
            let suffices = matches!(known, Some(Ok(count)) if partition < count);
            if !suffices && is_coming(self.describe(name)?) && known.is_none() {
                coming.push(name);
            }
        }
        let mut last_arrival = Instant::now();
        while !coming.is_empty() && last_arrival.elapsed() < CREATION_WAIT {
            std::thread::sleep(CREATION_POLL.max(last_arrival.elapsed() / 4));
            for name in std::mem::take(&mut coming) {
                match is_coming(self.describe(name)?) {
                    true => coming.push(name),
                    false => last_arrival = Instant::now(),
                }
            }
        }
        let found = wanted.iter().flat_map(|(name, _)| self.topics[*name].found);
        Ok(found.collect())
    }

    fn describe(&mut self, name: &str) -> Result<Result<i32, Code>, Failure> {
        let client = self.native.client();
        // librdkafka keeps the answer only for a topic that has a handle.
        if !self.topics.contains_key(name) {
            let text = CString::new(name)?;
            // SAFETY: the client and the name are valid, and null stands for the default settings.
            let handle = unsafe {
                native::rd_kafka_topic_new(client.native_ptr(), text.as_ptr(), ptr::null_mut())
            };
            let handle = NonNull::new(handle).ok_or(format!("{name:?} cannot be a topic"))?;
            self.topics.insert(
                name.to_owned(),
                Topic {
                    handle,
                    found: None,
                },
            );
        }
        let found = (self.ask(LOOKUP_WAIT, |wait| kafka::describe(client, name, wait)))
            .map_err(|error| self.trouble("answer", code(&error)).failure())?;
        (self.topics.entry(name.to_owned())).and_modify(|topic| topic.found = Some(found));
        Ok(found)
    }

    /// Sends `load`, and returns once each record is acknowledged or has failed.
    pub fn send(&self, load: &Load) -> Result<(), Setback> {
        let mut run = Vec::with_capacity(RUN_RECORDS);
        for parcel in &load.parcels {
            if !parcel.is_plain() {
                (parcel.records()).for_each(|record| self.send_one(load, record));
                continue;
            }
            for record in parcel.records() {
                let strays = |first: &Record| first.route != record.route;
                if run.len() == RUN_RECORDS || run.first().is_some_and(strays) {
                    self.send_run(load, &mut run);
                }
                run.push(record);
            }
            self.send_run(load, &mut run);
        }
        self.flush();
        let failed = std::mem::take(&mut *self.native.context().failed.lock());
        // The others only follow from an earlier failure.
        let is_cause = |code: &&Code| {
            !matches!(
                code,
                Code::PurgeQueue | Code::PurgeInflight | Code::State | Code::InvalidDifferentRecord
            )
        };
        match failed.values().find(is_cause).or(failed.values().next()) {
            None => Ok(()),
            Some(&code) => Err(Setback {
                trouble: self.refusal(load, code),
                failed,
            }),
        }
    }

    /// Says that Kafka would not take `load`.
    pub fn refusal(&self, load: &Load, code: Code) -> Trouble {
        let shown = Vec::from_iter(load.topics.iter().take(5).map(String::as_str));
        let more = if load.topics.len() > shown.len() {
            " and others"
        } else {
            ""
        };
        let trouble = self.trouble(
            &format!("take events for topic {}{more}", shown.join(", ")),
            code,
        );
        match trouble.code {
            Code::TopicAuthorizationFailed => trouble.advise("It needs Write there"),
            _ => trouble,
        }
    }

    fn send_one(&self, load: &Load, record: Record) {
        let add = |headers: Option<OwnedHeaders>, (key, value): (&str, &str)| {
            let value = Some(value);
            Some(headers.unwrap_or_default().insert(Header { key, value }))
        };
        let binary_key = record.binary_key();
        let sent = self.native.send(BaseRecord {
            topic: &load.topics[record.route.topic],
            partition: Some(record.route.partition),
            payload: Some(record.value),
            key: binary_key.as_deref().or(record.text_key()),
            timestamp: record.time_ms(),
            headers: record.headers().fold(None, add),
            delivery_opaque: record.number as usize,
        });
        if let Err((error, _)) = sent {
            self.native.context().fail(record.number, code(&error));
        }
    }

    /// Sends and removes plain records of one route. That spares a search for the topic, and several
    /// locks and readings of the clock, for each.
    fn send_run(&self, load: &Load, run: &mut Vec<Record>) {
        let Some(Route { topic, partition }) = run.first().map(|record| record.route) else {
            return;
        };
        let message = |record: &Record| native::rd_kafka_message_t {
            err: RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR,
            rkt: ptr::null_mut(),
            partition,
            payload: record.value.as_ptr().cast_mut().cast(),
            len: record.value.len(),
            key: (record.text_key()).map_or(ptr::null_mut(), |key| key.as_ptr().cast_mut().cast()),
            key_len: record.text_key().map_or(0, <[u8]>::len),
            offset: 0,
            _private: ptr::without_provenance_mut(record.number as usize),
        };
        let mut messages = Vec::from_iter(run.iter().map(message));
        let topic = self.topics[&load.topics[topic]].handle.as_ptr();
        let (flags, count) = (native::RD_KAFKA_MSG_F_COPY, messages.len() as i32);
        // SAFETY: the topic is ours. Values and keys outlive the call, which copies them and writes
        // only to `err`.
        unsafe {
            native::rd_kafka_produce_batch(topic, partition, flags, messages.as_mut_ptr(), count)
        };
        for (record, message) in run.drain(..).zip(messages) {
            if message.err != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
                self.native
                    .context()
                    .fail(record.number, message.err.into());
            }
        }
    }

    /// Whether to give up on brokers that have been silent since then.
    pub fn has_waited_enough(&self, since: Instant) -> bool {
        self.listen();
        let patience = if self.news().is_hopeless() {
            DOWN_WAIT
        } else {
            self.patience
        };
        since.elapsed() > patience || self.native.client().fatal_error().is_some()
    }

    /// Waits for the fate of every record. Once the brokers are silent, those that are left fail.
    fn flush(&self) {
        let (mut left, mut last_progress) = (i32::MAX, Instant::now());
        loop {
            // SAFETY: the client is valid. The crate's own `flush` would sleep 100 ms at a time.
            let outcome = unsafe {
                native::rd_kafka_flush(
                    self.native.client().native_ptr(),
                    LISTEN_STEP.as_millis() as i32,
                )
            };
            self.listen();
            if outcome == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
                return;
            }
            if self.native.in_flight_count() < left {
                (left, last_progress) = (self.native.in_flight_count(), Instant::now());
            }
            if self.has_waited_enough(last_progress) {
                self.native.purge(PurgeConfig::default().queue().inflight());
            } else if !self.native.context().failed.lock().is_empty() {
                // What comes after a failure may never be sent, and should not overtake it.
                self.native.purge(PurgeConfig::default().queue());
            }
        }
    }
}

impl Setback {
    /// How far `load` has come, if it was sent outside a transaction.
    pub fn progress(&self, load: &Load) -> Progress {
        let mut delivered = load.numbers.clone();
        (self.failed.keys()).for_each(|&number| delivered.remove(number..number + 1));
        let was_refused = |code: &&Code| {
            matches!(
                code,
                Code::MessageSizeTooLarge
                    | Code::MessageBatchTooLarge
                    | Code::InvalidRecord
                    | Code::InvalidDifferentRecord
                    | Code::InvalidTimestamp
                    | Code::TopicAuthorizationFailed
                    | Code::NotEnoughReplicas
                    | Code::PurgeQueue
            )
        };
        Progress {
            delivered,
            rejected: Vec::new(),
            possible_repeats: self.failed.values().filter(|it| !was_refused(it)).count() as u64,
        }
    }
}

impl From<Trouble> for Setback {
    fn from(trouble: Trouble) -> Setback {
        let failed = BTreeMap::new();
        Setback { trouble, failed }
    }
}

impl Context {
    fn fail(&self, event: Sequence, code: Code) {
        self.failed.lock().insert(event, code);
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.news.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.news.error(error, reason);
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, event: usize) {
        self.news.tick();
        if let Err((error, _)) = result {
            self.fail(event as Sequence, code(error));
        }
    }
}
