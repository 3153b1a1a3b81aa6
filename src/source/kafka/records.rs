//! From records to events.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::{ptr, slice};

use rdkafka::bindings as native;
use rdkafka::message::{BorrowedMessage, Message};
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;

use super::member::Partition;
use crate::avro::{Decoder, EventReader};
use crate::event::{Batch, Column, ORIGIN, Pile, Values, now_ms};
use crate::kafka::{self, KEY, KEY_HEX};

pub const NOT_AN_EVENT: &str = "its record is not a Flume event in Avro";

/// What an event has of its record.
pub struct Format {
    pub is_flume_event: bool,
    /// Whether it gets `timestamp`, `partition` and `offset`.
    pub tells_place: bool,
    pub topic_header: Option<String>,
    /// The names in the event and in the record.
    pub headers: Vec<(String, CString)>,
}

/// The records of one put. Each partition has its own batches, so that most headers are stored once.
#[derive(Default)]
pub struct Harvest {
    runs: Vec<Run>,
    places: BTreeMap<Partition, usize>,
    /// The run of the last record, which the next is likely to share.
    current: usize,
    pub records: usize,
    pub bytes: usize,
}

/// The records of one partition.
pub struct Run {
    pub partition: Partition,
    /// The offset after its last record.
    pub next: i64,
    events: Pile,
    undecodable: Pile,
}

impl Harvest {
    pub fn add(&mut self, record: &BorrowedMessage, format: &Format) {
        let (topic, number) = (record.topic(), record.partition());
        let is_its = |run: &Run| run.partition.1 == number && run.partition.0 == topic;
        if !self.runs.get(self.current).is_some_and(is_its) {
            self.turn_to((topic.to_owned(), number));
        }
        let run = &mut self.runs[self.current];
        run.next = record.offset() + 1;
        self.bytes += format.add(record, run);
        self.records += 1;
    }

    fn turn_to(&mut self, partition: Partition) {
        self.current = *self
            .places
            .entry(partition.clone())
            .or_insert(self.runs.len());
        if self.current == self.runs.len() {
            let [events, undecodable] = [(); 2].map(|()| {
                let mut pile = Pile::default();
                pile.set_time(now_ms());
                pile
            });
            self.runs.push(Run {
                partition,
                next: 0,
                events,
                undecodable,
            });
        }
    }

    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.runs.iter().map(|run| run.partition.0.as_str())
    }

    pub fn into_runs(self) -> Vec<Run> {
        self.runs
    }
}

impl Format {
    /// Adds the event of `record` to `run`, and tells about how much memory that takes.
    fn add(&self, record: &BorrowedMessage, run: &mut Run) -> usize {
        let (value, mut reader) = (record.payload().unwrap_or_default(), EventReader::default());
        let mut decoder = Decoder::new(value);
        let decoded = match self.is_flume_event {
            true => reader
                .decode(&mut decoder)
                .filter(|_| decoder.rest.is_empty()),
            false => Some((value, &[][..])),
        };
        let (pile, (body, own)) = match decoded {
            Some(event) => (&mut run.events, event),
            None => (&mut run.undecodable, (value, &[][..])),
        };
        let before = pile.memory();
        // Of two headers with one name, the later counts.
        let event = pile.push(body, own.len() + self.headers.len() + 4);
        if self.tells_place {
            let mut digits = itoa::Buffer::new();
            let time_ms = record
                .timestamp()
                .to_millis()
                .unwrap_or_else(|| now_ms() as i64);
            event.header("timestamp", digits.format(time_ms));
            event.header("offset", digits.format(record.offset()));
        }
        for (name, value) in own {
            event.header(name, value);
        }
        for (name, theirs) in &self.headers {
            if let Some(value) = header(record, theirs) {
                event.header(name, &String::from_utf8_lossy(value));
            }
        }
        if let Some(key) = record.key() {
            let text = String::from_utf8_lossy(key);
            event.header(KEY, &text);
            if let Cow::Owned(_) = text {
                event.header(KEY_HEX, &hex::encode(key));
            }
        }
        pile.memory().saturating_sub(before)
    }

    /// The events of `run`, which is of `cluster`, and the records that are none.
    pub fn finish(&self, run: Run, cluster: &str) -> [Vec<Batch>; 2] {
        let (topic, number) = &run.partition;
        [run.events, run.undecodable].map(|pile| {
            let mut batches = pile.finish();
            for batch in &mut batches {
                if let Some(name) = &self.topic_header {
                    set_default(batch, name, topic);
                }
                if self.tells_place {
                    set_default(batch, "partition", &number.to_string());
                }
                change(batch, ORIGIN, |earlier| {
                    kafka::origins(earlier, cluster, topic)
                });
            }
            batches
        })
    }
}

/// Gives a header to the events that lack it.
fn set_default(batch: &mut Batch, name: &str, value: &str) {
    change(batch, name, |own| own.unwrap_or(value).to_owned());
}

/// Sets a header of each event to what `new` makes of its value so far.
fn change(batch: &mut Batch, name: &str, new: impl Fn(Option<&str>) -> String) {
    let column = match batch.header(name) {
        Some(own) => Values::from_iter((0..batch.len()).map(|at| Some(new(own.get(at))))).into(),
        None => Column::from(new(None).as_str()),
    };
    batch.set_header(name, column);
}

/// The last header of this name, unless it is null. The crate's own way panics on a record with any
/// header whose name is not UTF-8.
fn header<'a>(record: &'a BorrowedMessage, name: &CStr) -> Option<&'a [u8]> {
    let (mut headers, mut value, mut len) = (ptr::null_mut(), ptr::null(), 0);
    // SAFETY: the record owns its headers and their values, and outlives what is returned. Each
    // pointer is used only if the call that sets it has succeeded.
    unsafe {
        let is_found = native::rd_kafka_message_headers(record.ptr(), &mut headers) == NO_ERROR
            && native::rd_kafka_header_get_last(headers, name.as_ptr(), &mut value, &mut len)
                == NO_ERROR;
        (is_found && !value.is_null()).then(|| slice::from_raw_parts(value.cast(), len))
    }
}
