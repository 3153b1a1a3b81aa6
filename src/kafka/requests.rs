//! Requests that producers and consumers both make, each with a limit on its time.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rdkafka::bindings as native;
use rdkafka::client::{Client, ClientContext};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::MetadataTopic;

use super::news::is_silence;
use super::{News, code};

/// How long a request may take before we ask whether any broker is there at all.
const SHORT_WAIT: Duration = Duration::from_secs(2);
/// How long a request for metadata, a coordinator or an offset may take.
pub const LOOKUP_WAIT: Duration = Duration::from_secs(8);
const RETRY_GAP: Duration = Duration::from_millis(50);
const CLOSE_WAIT: Duration = Duration::from_millis(500);

/// Makes a request that may be repeated. It gets all of `patience` only if a broker is there.
pub fn ask<T>(
    news: &News,
    patience: Duration,
    serve: impl Fn(),
    request: impl Fn(Duration) -> KafkaResult<T>,
) -> KafkaResult<T> {
    let began = Instant::now();
    let mut wait = SHORT_WAIT.min(patience);
    loop {
        let error = match request(wait) {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        serve();
        wait = patience.saturating_sub(began.elapsed());
        match code(&error) {
            _ if wait < RETRY_GAP || news.is_hopeless() => return Err(error),
            code if is_moving(code) || is_silence(code) => std::thread::sleep(RETRY_GAP),
            _ => return Err(error),
        }
    }
}

/// Whether a coordinator is busy, is starting or is moving to another broker.
pub fn is_moving(code: Code) -> bool {
    matches!(
        code,
        Code::NotCoordinator
            | Code::CoordinatorNotAvailable
            | Code::CoordinatorLoadInProgress
            | Code::ConcurrentTransactions
    )
}

/// What a topic has.
pub struct Partitions {
    pub count: i32,
    /// Those that have a leader.
    pub led: Vec<i32>,
}

/// The partitions of a topic, or why they are not known.
pub fn partitions(topic: &MetadataTopic) -> Result<Partitions, Code> {
    let led = topic.partitions().iter().filter(|it| it.leader() >= 0);
    match (topic.error(), topic.partitions().len() as i32) {
        (Some(error), _) => Err(error.into()),
        (None, 0) => Err(Code::LeaderNotAvailable),
        (None, count) => Ok(Partitions {
            count,
            led: led.map(|it| it.id()).collect(),
        }),
    }
}

/// Asks for the [`partitions`] of one topic. The brokers may create it.
pub fn describe<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    wait: Duration,
) -> KafkaResult<Result<Partitions, Code>> {
    let metadata = client.fetch_metadata(Some(topic), wait)?;
    let described = metadata.topics().first();
    Ok(described.map_or(Err(Code::UnknownTopicOrPartition), partitions))
}

/// Asks for the ids of those of `topics`, which are distinct, that are there. A topic that is made
/// anew has another id; before Kafka 2.8 all have 0.
pub fn topic_ids<C: ClientContext>(
    client: &Client<C>,
    topics: &[&str],
    wait: Duration,
) -> KafkaResult<BTreeMap<String, u128>> {
    if topics.is_empty() {
        return Ok(BTreeMap::new());
    }
    let names = topics
        .iter()
        .map(|&name| CString::new(name))
        .collect::<Result<Vec<_>, _>>()?;
    let mut names = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
    let client = client.native_ptr();
    // SAFETY: the client is valid, and the request copies the names. The collection, the queue and
    // the event are ours, and are freed after their last use. A late answer goes with the queue.
    unsafe {
        let collection =
            native::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
        let queue = native::rd_kafka_queue_new(client);
        native::rd_kafka_DescribeTopics(client, collection, ptr::null(), queue);
        let event = native::rd_kafka_queue_poll(queue, wait.as_millis() as i32);
        let ids = match (!event.is_null()).then(|| native::rd_kafka_event_error(event).into()) {
            Some(Code::NoError) => Ok(read_ids(native::rd_kafka_event_DescribeTopics_result(
                event,
            ))),
            code => Err(KafkaError::MetadataFetch(
                code.unwrap_or(Code::OperationTimedOut),
            )),
        };
        native::rd_kafka_event_destroy(event);
        native::rd_kafka_queue_destroy(queue);
        native::rd_kafka_TopicCollection_destroy(collection);
        ids
    }
}

/// # Safety
/// `result` must be that of an event which is still there.
unsafe fn read_ids(
    result: *const native::rd_kafka_DescribeTopics_result_t,
) -> BTreeMap<String, u128> {
    let (mut ids, mut count) = (BTreeMap::new(), 0);
    // SAFETY: the event owns the `count` descriptions, and the name and the id of each.
    unsafe {
        let topics = native::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        for topic in (0..count).map(|at| *topics.add(at)) {
            if native::rd_kafka_TopicDescription_error(topic).is_null() {
                let name = CStr::from_ptr(native::rd_kafka_TopicDescription_name(topic));
                let id = native::rd_kafka_TopicDescription_topic_id(topic);
                let high = native::rd_kafka_Uuid_most_significant_bits(id) as u64;
                let low = native::rd_kafka_Uuid_least_significant_bits(id) as u64;
                ids.insert(
                    name.to_string_lossy().into_owned(),
                    u128::from(high) << 64 | u128::from(low),
                );
            }
        }
    }
    ids
}

/// Asks for the number of brokers, and for no topic but those that the client knows.
pub fn count_brokers<C: ClientContext>(client: &Client<C>, wait: Duration) -> KafkaResult<usize> {
    let mut metadata = ptr::null();
    let (client, wait_ms) = (client.native_ptr(), wait.as_millis() as i32);
    // SAFETY: the client is valid. On success `metadata` is ours, and is freed after its one use.
    unsafe {
        match native::rd_kafka_metadata(client, 0, ptr::null_mut(), &mut metadata, wait_ms).into() {
            Code::NoError => {
                let count = (*metadata).broker_cnt as usize;
                native::rd_kafka_metadata_destroy(metadata);
                Ok(count)
            }
            code => Err(KafkaError::MetadataFetch(code)),
        }
    }
}

/// The id of the cluster that has just answered. Brokers before 0.10.1 have none.
pub fn cluster_id<C: ClientContext>(client: &Client<C>) -> String {
    client.fetch_cluster_id(SHORT_WAIT).unwrap_or_default()
}

/// Closes `consumer`. That may wait for brokers that are gone, and is then left to its thread.
pub fn close<C: ConsumerContext + 'static>(consumer: BaseConsumer<C>) {
    let (alive, ended) = mpsc::channel::<()>();
    let thread = std::thread::Builder::new().name("kafka close".into());
    let _ = thread.spawn(move || {
        // Dropping it does the same, in steps of 100 ms.
        if consumer.close_queue().is_ok() {
            while !consumer.closed() {
                consumer.poll(Duration::from_millis(2));
            }
        }
        drop((consumer, alive));
    });
    let _ = ended.recv_timeout(CLOSE_WAIT);
}
