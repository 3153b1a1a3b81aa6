//! A consumer in a group. It leaves each rebalance to the caller's loop, and never waits for long.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::bindings as native;
use rdkafka::client::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};

use crate::channel::{Failure, Signal};
use crate::kafka::{self, Client, LOOKUP_WAIT, News, Trouble, code};

/// How long a partition is not fetched after an error, such as that its topic is gone.
pub const ERROR_BACKOFF: Duration = Duration::from_millis(500);

const LEAVE_WAIT: Duration = Duration::from_secs(1);
const POLL_STEP: Duration = Duration::from_millis(5);

/// A topic's name and the number of one of its partitions.
pub type Partition = (String, i32);
pub type Offsets = BTreeMap<Partition, i64>;

pub struct Member {
    /// It is there until the member is dropped.
    consumer: Option<BaseConsumer<Context>>,
    pub group: String,
}

#[derive(Default)]
pub struct Context {
    news: News,
    /// librdkafka waits until this is answered.
    rebalance: Mutex<Option<Rebalance>>,
    /// The answer to the last commit.
    committed: Mutex<Option<Result<(), Code>>>,
    is_leaving: AtomicBool,
}

#[derive(Clone)]
pub enum Rebalance {
    Assign(Vec<Partition>),
    /// All partitions.
    Revoke,
}

impl Member {
    /// A consumer that has not joined yet. It wakes `signal` when it has something to be polled.
    pub fn new(
        client: &Client,
        group: &str,
        instance: &str,
        signal: &Signal,
    ) -> Result<Member, Failure> {
        let mut config = client.config()?;
        // Java allows less than a session, and librdkafka does not.
        let millis = |name, default| {
            config
                .get(name)
                .and_then(|it| it.parse().ok())
                .unwrap_or(default)
        };
        let poll_limit_ms = u32::max(
            millis("max.poll.interval.ms", 300_000),
            millis("session.timeout.ms", 45_000),
        );
        config
            .set("max.poll.interval.ms", poll_limit_ms.to_string())
            .set("group.id", group)
            .set("group.instance.id", instance)
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("auto.offset.reset", "error")
            .set(
                "fetch.error.backoff.ms",
                ERROR_BACKOFF.as_millis().to_string(),
            )
            .set("queued.max.messages.kbytes", "16384")
            .set("fetch.queue.backoff.ms", "5");
        let mut consumer: BaseConsumer<Context> = config.create_with_context(Context::default())?;
        let signal = signal.clone();
        consumer.set_nonempty_callback(move || signal.wake());
        Ok(Member {
            consumer: Some(consumer),
            group: group.to_owned(),
        })
    }

    pub fn native(&self) -> &BaseConsumer<Context> {
        self.consumer.as_ref().expect("it is not being dropped")
    }

    fn context(&self) -> &Context {
        self.native().context()
    }

    /// Makes a request for Kafka to do `what`. Records may be waiting, so it does not poll, and the
    /// cause of a silence may be known only to the next.
    pub fn ask<T>(
        &self,
        what: &str,
        request: impl Fn(Duration) -> KafkaResult<T>,
    ) -> Result<T, Trouble> {
        kafka::ask(&self.context().news, LOOKUP_WAIT, || {}, request)
            .map_err(|error| self.trouble(what, code(&error)))
    }

    /// Makes the first request, and gives the cluster's id.
    pub fn connect(&self) -> Result<String, Trouble> {
        let (news, consumer) = (&self.context().news, self.native());
        let listen = || news.catch_up(|| drop(consumer.poll(Duration::ZERO)));
        kafka::ask(news, LOOKUP_WAIT, listen, |wait| {
            kafka::count_brokers(consumer.client(), wait)
        })
        .map_err(|error| self.trouble("answer", code(&error)))?;
        Ok(kafka::cluster_id(consumer.client()))
    }

    /// See [`kafka::topic_ids`].
    pub fn topic_ids(&self, topics: &[&str]) -> Result<BTreeMap<String, u128>, Trouble> {
        self.ask("answer", |wait| {
            kafka::topic_ids(self.native().client(), topics, wait)
        })
    }

    /// Says that Kafka would not do `what`.
    pub fn trouble(&self, what: &str, code: Code) -> Trouble {
        let fatal = self.native().client().fatal_error();
        let trouble = (self.context().news).trouble(what, fatal.map_or(code, |(code, _)| code));
        match trouble.code {
            Code::GroupAuthorizationFailed => {
                trouble.advise(format!("Grant Read on the group {}", self.group))
            }
            Code::TopicAuthorizationFailed => trouble.advise("Grant Read on each topic"),
            Code::FencedInstanceId => trouble.advise(
                "Another agent runs on a copy of this store, or with the same group.instance.id",
            ),
            _ => trouble,
        }
    }

    /// Forgets the troubles so far, since the cluster has answered.
    pub fn forget_troubles(&self) {
        self.context().news.clear();
    }

    /// The next record or error. With `None`, nothing is left or a rebalance is to be answered.
    pub fn poll(&self) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        let news = &self.context().news;
        loop {
            let served = news.count();
            match self.native().poll(Duration::ZERO) {
                None if news.count() != served && self.rebalance().is_none() => {}
                polled => return polled,
            }
        }
    }

    /// What the group asks for.
    pub fn rebalance(&self) -> Option<Rebalance> {
        self.context().rebalance.lock().clone()
    }

    /// Answers a rebalance: reads these partitions from there on, and no others.
    pub fn read(&self, starts: Option<&TopicPartitionList>) -> KafkaResult<()> {
        *self.context().rebalance.lock() = None;
        starts.map_or_else(
            || self.native().unassign(),
            |starts| self.native().assign(starts),
        )
    }

    /// Begins to tell the group of the offsets in `list`. After some poll, [`committed`](Self::committed) has the answer.
    pub fn commit(&self, list: &TopicPartitionList) -> KafkaResult<()> {
        let client = self.native().client().native_ptr();
        // SAFETY: the client and the list are valid, and the list is copied. The queue's handle is
        // ours to free. The crate's own `commit` either waits without a limit or drops the answer.
        let outcome = unsafe {
            let queue = native::rd_kafka_queue_get_consumer(client);
            let outcome =
                native::rd_kafka_commit_queue(client, list.ptr(), queue, None, ptr::null_mut());
            native::rd_kafka_queue_destroy(queue);
            outcome
        };
        match outcome.into() {
            Code::NoError => Ok(()),
            code => Err(KafkaError::ConsumerCommit(code)),
        }
    }

    /// Takes the answer to a commit.
    pub fn committed(&self) -> Option<Result<(), Code>> {
        self.context().committed.lock().take()
    }

    /// Hands its partitions to the other members now, and tells whether it had joined and has left.
    /// One that is only dropped keeps them until its session ends.
    pub fn leave(&self) -> bool {
        let had_joined = self.has_joined();
        self.stop_deferring();
        self.native().unsubscribe();
        let began = Instant::now();
        while self.has_joined() && began.elapsed() < LEAVE_WAIT {
            self.native().poll(POLL_STEP);
        }
        had_joined && !self.has_joined()
    }

    fn has_joined(&self) -> bool {
        let client = self.native().client().native_ptr();
        // SAFETY: the client is valid. The name is null or ours, and is freed after its one use.
        unsafe {
            let name = native::rd_kafka_memberid(client);
            let has_joined = !name.is_null() && !CStr::from_ptr(name).is_empty();
            native::rd_kafka_mem_free(client, name.cast());
            has_joined
        }
    }

    fn stop_deferring(&self) {
        self.context().is_leaving.store(true, SeqCst);
        let waiting = self.context().rebalance.lock().take();
        if let Some(rebalance) = waiting {
            rebalance.decline(self.native());
        }
    }
}

impl Rebalance {
    /// Answers so that nothing is read. librdkafka goes on only after the right kind of answer.
    fn decline(&self, consumer: &BaseConsumer<Context>) {
        let _ = match self {
            Rebalance::Assign(_) => consumer.assign(&TopicPartitionList::new()),
            Rebalance::Revoke => consumer.unassign(),
        };
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.stop_deferring();
        self.consumer.take().into_iter().for_each(kafka::close);
    }
}

pub fn list<'a>(
    offsets: impl Iterator<Item = (&'a Partition, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, number), offset) in offsets {
        list.add_partition(topic, *number).set_offset(offset)?;
    }
    Ok(list)
}

/// The offsets in `list`, of the partitions that have one.
pub fn offsets(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert((element.topic().to_owned(), element.partition()), offset);
        }
    }
    Ok(offsets)
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.news.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.news.error(error, reason);
    }
}

impl ConsumerContext for Context {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        self.news.tick();
        let elements = list.elements();
        let partitions = elements
            .iter()
            .map(|it| (it.topic().to_owned(), it.partition()));
        let rebalance = match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => {
                Rebalance::Assign(partitions.collect())
            }
            _ => Rebalance::Revoke,
        };
        match self.is_leaving.load(SeqCst) {
            true => rebalance.decline(consumer),
            false => *self.rebalance.lock() = Some(rebalance),
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, list: &TopicPartitionList) {
        self.news.tick();
        let result = result.and_then(|()| offsets(list));
        *self.committed.lock() = Some(result.map(drop).map_err(|error| code(&error)));
    }
}
