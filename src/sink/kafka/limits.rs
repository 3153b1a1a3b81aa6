//! What the brokers take, as far as their refusals have shown it.
//!
//! A broker refuses a whole batch for its size, and tells neither its limit nor who is at fault. So
//! batches are halved until they pass, or until the record at fault is alone in one.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::setback::{Failed, Failures};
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

    /// Gives those of the records in `failures` which can never go. With `None`, the failure has
    /// another cause; otherwise the next try will get further.
    pub fn learn(&mut self, failures: &Failures) -> Option<Rejected> {
        let (mut rejected, mut suspects) = (Rejected::new(), Vec::new());
        for (&number, failed) in failures {
            match failed.code {
                Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                    suspects.push((number, failed))
                }
                Code::InvalidRecord | Code::InvalidTimestamp => {
                    let why = format!(
                        "topic {} refuses it as invalid, as it would a time that is out of its \
                         range or, if it is compacted, a record with no key",
                        failed.topic
                    );
                    reject(&mut rejected, number, &why);
                }
                _ => {}
            }
        }
        let (is_sole, mut unclear_bytes) = (suspects.len() == 1, 0);
        for (number, Failed { topic, bytes, .. }) in suspects {
            if is_sole || *bytes >= self.batch_bytes {
                reject(&mut rejected, number, &self.explain(topic, *bytes));
                self.remember(topic, *bytes);
            } else {
                unclear_bytes += bytes;
            }
        }
        if unclear_bytes > 0 {
            self.batch_bytes = (self.batch_bytes.min(unclear_bytes) / 2).max(1);
        }
        (unclear_bytes > 0 || !rejected.is_empty()).then_some(rejected)
    }

    fn remember(&mut self, topic: &str, bytes: usize) {
        self.refused.retain(|_, (_, when)| when.elapsed() < MEMORY);
        if !self.is_compressed && bytes <= self.largest(topic) {
            self.refused
                .insert(topic.to_owned(), (bytes, Instant::now()));
        }
    }
}
