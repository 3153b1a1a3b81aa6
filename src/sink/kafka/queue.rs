//! Hands records to librdkafka, and waits for them.
//!
//! Invariant: a record that is sent is acknowledged or among the failures once a flush returns.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use rdkafka::bindings as native;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _, PurgeConfig};
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;

use super::load::{ANY_PARTITION, Load, Record};
use super::producer::{LISTEN_STEP, Producer};
use super::setback::{Failed, Failures, Setback};
use crate::kafka::{Trouble, code};

/// Records that go to librdkafka in one call.
const RUN_RECORDS: usize = 1024;

/// How often to ask a full queue again, and after how many tries to flush batches that are not full.
const ROOM_STEP: Duration = Duration::from_millis(1);
const TRIES_TO_FLUSH: u32 = 8;

impl Producer {
    /// Queues the records of `load`. After a failure, the rest fail too.
    pub fn send(&self, load: &Load) {
        let mut run = Vec::with_capacity(RUN_RECORDS);
        for parcel in &load.parcels {
            for record in parcel.records() {
                let strays = |first: &Record| first.route != record.route;
                if run.len() == RUN_RECORDS || run.first().is_some_and(strays) {
                    self.send_run(load, &run, parcel.is_plain());
                    run.clear();
                }
                run.push(record);
            }
            self.send_run(load, &run, parcel.is_plain());
            run.clear();
        }
    }

    /// Queues records of one route, as the queue makes room for them.
    fn send_run(&self, load: &Load, mut run: &[Record], is_plain: bool) {
        let (mut tries, mut last_progress) = (0, Instant::now());
        while let Some(first) = run.first() {
            let topic = &load.topics[first.route.topic];
            let outcomes = match is_plain {
                _ if self.has_failed() => vec![Code::PurgeQueue; run.len()],
                true => self.offer_plain(topic, run),
                false => vec![self.offer(topic, first)],
            };
            let taken = outcomes
                .iter()
                .take_while(|&&code| code != Code::QueueFull)
                .count();
            for (record, code) in run.iter().zip(outcomes).take(taken) {
                if code != Code::NoError {
                    self.fail(topic, record, code);
                }
            }
            run = &run[taken..];
            if taken > 0 {
                (tries, last_progress) = (0, Instant::now());
                continue;
            }
            tries += 1;
            match tries % TRIES_TO_FLUSH {
                0 => _ = self.flush_for(ROOM_STEP),
                _ => thread::sleep(ROOM_STEP),
            }
            if self.has_waited_enough(last_progress) {
                self.native.purge(PurgeConfig::default().queue().inflight());
                self.listen();
            }
        }
    }

    fn offer(&self, topic: &str, record: &Record) -> Code {
        let add = |headers: Option<OwnedHeaders>, (key, value): (&str, &str)| {
            let value = Some(value);
            Some(headers.unwrap_or_default().insert(Header { key, value }))
        };
        let binary_key = record.binary_key();
        let sent = self.native.send(BaseRecord {
            topic,
            partition: Some(record.route.partition),
            payload: Some(record.value),
            key: binary_key.as_deref().or(record.text_key()),
            timestamp: record.time_ms(),
            headers: record.headers().fold(None, add),
            delivery_opaque: record.number as usize,
        });
        sent.map_or_else(|(error, _)| code(&error), |()| Code::NoError)
    }

    /// Offers plain records of one route in one call. That spares a search for the topic, and
    /// several locks and readings of the clock, for each. Once the queue is full, it is for the rest.
    fn offer_plain(&self, topic: &str, run: &[Record]) -> Vec<Code> {
        let partition = match run[0].route.partition {
            ANY_PARTITION if run.iter().all(|record| record.text_key().is_none()) => {
                self.any_partition(topic).unwrap_or(ANY_PARTITION)
            }
            partition => partition,
        };
        let message = |record: &Record| native::rd_kafka_message_t {
            err: NO_ERROR,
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
        let (topic, flags, count) = (
            self.handle(topic),
            native::RD_KAFKA_MSG_F_COPY,
            run.len() as i32,
        );
        // SAFETY: the topic is ours. Values and keys outlive the call, which copies them and writes
        // only to `err`.
        unsafe {
            native::rd_kafka_produce_batch(topic, partition, flags, messages.as_mut_ptr(), count)
        };
        messages.iter().map(|message| message.err.into()).collect()
    }

    fn fail(&self, topic: &str, record: &Record, code: Code) {
        let (topic, bytes) = (topic.to_owned(), record.bytes());
        let mut failed = self.native.context().failed.lock();
        failed.insert(record.number, Failed { code, topic, bytes });
    }

    /// Whether a record is known to have failed since the last flush.
    pub fn has_failed(&self) -> bool {
        !self.native.context().failed.lock().is_empty()
    }

    /// Waits for the fate of every record. Once the brokers are silent, those that are left fail.
    pub fn flush(&self) -> Result<(), Setback> {
        let (mut left, mut last_progress) = (i32::MAX, Instant::now());
        while !self.flush_for(LISTEN_STEP) {
            if self.native.in_flight_count() < left {
                (left, last_progress) = (self.native.in_flight_count(), Instant::now());
            }
            if self.has_waited_enough(last_progress) {
                self.native.purge(PurgeConfig::default().queue().inflight());
            } else if self.has_failed() {
                // What comes after a failure may never be sent, and should not overtake it.
                self.native.purge(PurgeConfig::default().queue());
            }
        }
        let failed = std::mem::take(&mut *self.native.context().failed.lock());
        let cause = failed.values().min_by_key(|failed| failed.is_consequence());
        match cause.map(|cause| self.refusal(&failed, cause.code)) {
            Some(trouble) => Err(Setback { trouble, failed }),
            None => Ok(()),
        }
    }

    /// Sends all that is queued, and tells whether it was through within `wait`. A record that has
    /// failed counts as queued until we have heard of that.
    fn flush_for(&self, wait: Duration) -> bool {
        // SAFETY: the client is valid. The crate's own `flush` would sleep 100 ms at a time.
        let outcome = unsafe {
            native::rd_kafka_flush(self.native.client().native_ptr(), wait.as_millis() as i32)
        };
        self.listen();
        outcome == NO_ERROR
    }

    /// Says that Kafka would not take the records that have `failed`.
    pub fn refusal(&self, failed: &Failures, code: Code) -> Trouble {
        let topics = BTreeSet::from_iter(failed.values().map(|it| it.topic.as_str()));
        let shown = Vec::from_iter(topics.iter().copied().take(5)).join(", ");
        let more = if topics.len() > 5 { " and others" } else { "" };
        let trouble = self.trouble(&format!("take events for topic {shown}{more}"), code);
        match trouble.code {
            Code::TopicAuthorizationFailed => trouble.advise("It needs Write there"),
            _ => trouble,
        }
    }
}
