//! A producer, and what it knows of the cluster's topics.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::bindings as native;
use rdkafka::client::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer as _, ProducerContext};
use wal::Sequence;

use super::Limits;
use super::setback::{Failed, Failures};
use crate::channel::Failure;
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

/// How long the partitions of a topic are believed.
const TOPIC_AGE: Duration = Duration::from_secs(60);

/// What may be on its way to the brokers.
const QUEUE_BYTES: usize = 6 << 20;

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
    pub failed: Mutex<Failures>,
}

struct Topic {
    handle: NonNull<native::rd_kafka_topic_t>,
    /// The last answer about its partitions.
    found: Option<Result<i32, Code>>,
    /// Those that had a leader, and when.
    led: Vec<i32>,
    asked: Instant,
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
        let queue_kib = QUEUE_BYTES.max(2 * limits.record_bytes) >> 10;
        config
            .set("acks", "all")
            .set("partitioner", "murmur2_random")
            .set("delivery.report.only.error", "true")
            // A record that has lingered makes librdkafka spin while its partition awaits an answer.
            // So batches go when they are full or are flushed.
            .set("linger.ms", "900")
            .set("queue.buffering.max.kbytes", queue_kib.to_string())
            // The sink has judged each record's size.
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

    /// Serves what librdkafka has to say.
    pub fn listen(&self) {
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
            let topic = self.topics.get(name);
            let known = topic.and_then(|topic| topic.found);
            let suffices = matches!(known, Some(Ok(count)) if partition < count)
                && topic.is_some_and(|topic| topic.asked.elapsed() < TOPIC_AGE);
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
                    led: Vec::new(),
                    asked: Instant::now(),
                },
            );
        }
        let described = (self.ask(LOOKUP_WAIT, |wait| kafka::describe(client, name, wait)))
            .map_err(|error| self.trouble("answer", code(&error)).failure())?;
        let found = described.as_ref().map(|it| it.count).map_err(|&code| code);
        if let Some(topic) = self.topics.get_mut(name) {
            (topic.found, topic.asked) = (Some(found), Instant::now());
            topic.led = described.map(|it| it.led).unwrap_or_default();
        }
        Ok(found)
    }

    /// The handle of a topic that was discovered.
    pub fn handle(&self, topic: &str) -> *mut native::rd_kafka_topic_t {
        self.topics[topic].handle.as_ptr()
    }

    /// A partition of a topic that was discovered, for records that can go to any that works.
    pub fn any_partition(&self, topic: &str) -> Option<i32> {
        fastrand::choice(&self.topics[topic].led).copied()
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
        if let Err((error, record)) = result {
            let failed = Failed::of(code(error), record);
            self.failed.lock().insert(event as Sequence, failed);
        }
    }
}
