//! Requests that producers and consumers both make, each with a limit on its time.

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

/// The number of partitions of a topic, or why that is not known.
pub fn partitions(topic: &MetadataTopic) -> Result<i32, Code> {
    match (topic.error(), topic.partitions().len() as i32) {
        (Some(error), _) => Err(error.into()),
        (None, 0) => Err(Code::LeaderNotAvailable),
        (None, count) => Ok(count),
    }
}

/// Asks for the [`partitions`] of one topic. The brokers may create it.
pub fn describe<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    wait: Duration,
) -> KafkaResult<Result<i32, Code>> {
    let metadata = client.fetch_metadata(Some(topic), wait)?;
    let described = metadata.topics().first();
    Ok(described.map_or(Err(Code::UnknownTopicOrPartition), partitions))
}

/// Asks for the number of brokers, and for no topic but those that the client knows.
pub fn count_brokers<C: ClientContext>(client: &Client<C>, wait: Duration) -> KafkaResult<usize> {
    let mut metadata = std::ptr::null();
    let (client, wait_ms) = (client.native_ptr(), wait.as_millis() as i32);
    // SAFETY: the client is valid. On success `metadata` is ours, and is freed after its one use.
    unsafe {
        match native::rd_kafka_metadata(client, 0, std::ptr::null_mut(), &mut metadata, wait_ms)
            .into()
        {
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
