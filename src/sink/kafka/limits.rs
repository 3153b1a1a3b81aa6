//! What the brokers take, as far as their refusals have shown it.
//!
//! A broker refuses a whole batch for its size, and tells neither its limit nor who is at fault. So
//! batches are halved until they pass, or until the record at fault is alone in one.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use wal::Sequence;

use super::load::{Load, Record};
use super::{Rejected, reject};

/// A little less than what a broker takes by default.
const BATCH_BYTES: usize = 1_000_000;
const MAX_RECORD_BYTES: usize = 900_000_000;

/// A refusal is believed for this long, as somebody may raise the limit.
const MEMORY: Duration = Duration::from_secs(60);

pub struct Limits {
    /// `max.request.size`.
    pub record_bytes: usize,
    pub batch_bytes: usize,
    /// If so, the size of a record does not tell whether it fits.
    is_compressed: bool,
    /// By topic, the smallest record that was refused, and when.
    refused: HashMap<String, (usize, Instant)>,
}

impl Limits {
    pub fn new(record_bytes: usize, is_compressed: bool) -> Limits {
        Limits {
            record_bytes: record_bytes.min(MAX_RECORD_BYTES),
            batch_bytes: record_bytes.min(BATCH_BYTES),
            is_compressed,
            refused: HashMap::new(),
        }
    }

    /// The largest record that is worth sending to `topic`.
    pub fn largest(&self, topic: &str) -> usize {
        let refused = self.refused.get(topic);
        let refused = refused.filter(|(_, when)| when.elapsed() < MEMORY);
        refused.map_or(self.record_bytes, |(bytes, _)| bytes - 1)
    }

    /// Why a record of this size cannot go to `topic`.
    pub fn explain(&self, topic: &str, bytes: usize) -> String {
        match self.record_bytes {
            limit if bytes > limit => {
                format!("it is larger than kafka.producer.max.request.size, {limit} bytes")
            }
            _ => format!("it is larger than the max.message.bytes of topic {topic}"),
        }
    }

    /// Gives those of the records that `failed` which can never go. With `None`, the failure has
    /// another cause; otherwise the next try will get further.
    pub fn learn(&mut self, load: &Load, failed: &BTreeMap<Sequence, Code>) -> Option<Rejected> {
        let (mut rejected, mut suspects) = (Rejected::new(), Vec::new());
        for record in load.records() {
            let topic = &load.topics[record.route.topic];
            match failed.get(&record.number) {
                Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => {
                    suspects.push(record)
                }
                Some(Code::InvalidRecord | Code::InvalidTimestamp) => {
                    let why = format!(
                        "topic {topic} refuses it as invalid, as it would a time that is out of its \
                         range or, if it is compacted, a record with no key"
                    );
                    reject(&mut rejected, record.number, &why);
                }
                _ => {}
            }
        }
        let was_alone = |record: &Record| suspects.len() == 1 || record.bytes() >= self.batch_bytes;
        let (guilty, unclear): (Vec<Record>, Vec<_>) =
            suspects.iter().copied().partition(was_alone);
        for record in guilty {
            let topic = &load.topics[record.route.topic];
            reject(
                &mut rejected,
                record.number,
                &self.explain(topic, record.bytes()),
            );
            self.remember(topic, record.bytes());
        }
        if !unclear.is_empty() {
            let bytes: usize = unclear.iter().map(Record::bytes).sum();
            self.batch_bytes = (self.batch_bytes.min(bytes) / 2).max(1);
        }
        (!unclear.is_empty() || !rejected.is_empty()).then_some(rejected)
    }

    fn remember(&mut self, topic: &str, bytes: usize) {
        self.refused.retain(|_, (_, when)| when.elapsed() < MEMORY);
        if !self.is_compressed && bytes <= self.largest(topic) {
            self.refused
                .insert(topic.to_owned(), (bytes, Instant::now()));
        }
    }
}
