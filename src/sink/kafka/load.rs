//! From events to records: where each goes, and which can never go.
//!
//! Invariant: a topic or partition that an event chose and that is not there makes a dead letter.
//! One that the configuration chose is waited for.

use std::collections::HashMap;

use rdkafka::error::RDKafkaErrorCode as Code;
use wal::{Ranges, Sequence};

use super::producer::Producer;
use super::{Limits, Rejected, reject};
use crate::avro;
use crate::channel::{Events, Failure};
use crate::escapes::{Clock, Template};
use crate::event::{Batch, BatchBuilder, Column, Event, ORIGIN};
use crate::kafka::{self, KEY, KEY_HEX, TOPIC_RULE};

/// Leaves the choice of the partition to the key, or to chance.
pub const ANY_PARTITION: i32 = -1;

/// At most what Kafka adds to a record that is alone in its batch, and to each of its headers.
const RECORD_OVERHEAD: usize = 88;
const HEADER_OVERHEAD: usize = 10;

/// Decides where events go.
pub struct Router {
    pub topic: Template,
    pub topic_header: Option<String>,
    pub may_loop: bool,
    pub partition: Option<i32>,
    pub partition_header: Option<String>,
    pub shape: Shape,
}

/// What a record has of its event.
pub struct Shape {
    pub is_flume_event: bool,
    pub time_header: Option<String>,
    /// The names in the event and in the record.
    pub headers: Vec<(String, String)>,
}

/// The records of one claim.
#[derive(Default)]
pub struct Load {
    pub numbers: Ranges,
    pub topics: Vec<String>,
    pub parcels: Vec<Parcel>,
}

/// The records of one batch, whose bodies are their values.
pub struct Parcel {
    first: Sequence,
    batch: Batch,
    /// There is none for a dead letter.
    routes: Vec<Option<Route>>,
    keys: Option<Column>,
    hex_keys: Option<Column>,
    times: Option<Column>,
    headers: Vec<(String, Column)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Route {
    /// An index into [`Load::topics`].
    pub topic: usize,
    pub partition: i32,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub number: Sequence,
    pub route: Route,
    pub value: &'a [u8],
    parcel: &'a Parcel,
}

/// The topics of a load in the making.
#[derive(Default)]
struct Wanted {
    places: HashMap<String, usize>,
    topics: Vec<WantedTopic>,
}

struct WantedTopic {
    name: String,
    is_configured: bool,
    highest_partition: i32,
}

impl Router {
    /// Gives the records for `events`, and those events that can have none.
    pub fn load(
        &self,
        events: &Events,
        producer: &mut Producer,
        limits: &Limits,
    ) -> Result<(Load, Rejected), Failure> {
        let (mut wanted, mut rejected) = (Wanted::default(), Rejected::new());
        let mut parcels = Vec::new();
        for (first, batch) in events.numbered() {
            let routes = self.routes(first, batch, &producer.cluster, &mut wanted, &mut rejected);
            parcels.push(self.shape.parcel(first, batch, routes));
        }
        let asked = wanted.topics.iter();
        let found = producer.discover(&Vec::from_iter(
            asked.map(|it| (&*it.name, it.highest_partition)),
        ))?;
        for (topic, found) in wanted.topics.iter().zip(&found) {
            self.check(topic, *found, producer)?;
        }
        let topics = Vec::from_iter(wanted.topics.into_iter().map(|topic| topic.name));
        let largest = Vec::from_iter(topics.iter().map(|topic| limits.largest(topic)));
        for parcel in &mut parcels {
            let flaw = |record: Record| {
                let Route { topic, partition } = record.route;
                let name = &topics[topic];
                let why = match found[topic] {
                    Ok(count) if partition >= count => {
                        format!("topic {name} has no such partition as its header names")
                    }
                    Ok(_) if record.bytes() <= largest[topic] => return None,
                    Ok(_) => limits.explain(name, record.bytes()),
                    Err(code) => {
                        format!("its headers choose topic {name}, for which Kafka says {code}")
                    }
                };
                Some((record.number, why))
            };
            for (number, why) in Vec::from_iter(parcel.records().filter_map(flaw)) {
                parcel.routes[(number - parcel.first) as usize] = None;
                reject(&mut rejected, number, &why);
            }
        }
        let mut numbers = events.numbers().clone();
        rejected
            .values()
            .for_each(|events| numbers.subtract(events));
        let load = Load {
            numbers,
            topics,
            parcels,
        };
        Ok((load, rejected))
    }

    fn routes(
        &self,
        first: Sequence,
        batch: &Batch,
        cluster: &str,
        wanted: &mut Wanted,
        rejected: &mut Rejected,
    ) -> Vec<Option<Route>> {
        let column = |name: &Option<String>| batch.header(name.as_ref()?);
        let (chosen, partitions) = (column(&self.topic_header), column(&self.partition_header));
        let origins = batch.header(ORIGIN).filter(|_| !self.may_loop);
        let is_configured = !self.topic.uses_headers();
        let (mut routes, mut last) = (Vec::with_capacity(batch.len()), None);
        self.topic.expand(batch, &Clock::default(), |run, usual| {
            last = None;
            for index in run {
                let given = [chosen, origins, partitions].map(|column| column?.get(index));
                let route = match last {
                    Some((before, route)) if before == given => Ok(route),
                    _ => self.route(given, usual, is_configured, cluster, wanted),
                };
                last = route.as_ref().ok().map(|&route| (given, route));
                let number = first + index as u64;
                routes.push(route.map_err(|why| reject(rejected, number, &why)).ok());
            }
        });
        routes
    }

    /// The route of an event with these headers, whose topic is `usual` unless it chooses one.
    fn route(
        &self,
        [chosen, origin, partition]: [Option<&str>; 3],
        usual: Result<&str, &str>,
        is_configured: bool,
        cluster: &str,
        wanted: &mut Wanted,
    ) -> Result<Route, String> {
        let partition = match partition {
            Some(text) => (text.parse().ok().filter(|&number| number >= 0))
                .ok_or("the header for its partition is not the number of one")?,
            None => self.partition.unwrap_or(ANY_PARTITION),
        };
        let is_input = |topic: &str| origin.is_some_and(|it| kafka::is_among(it, cluster, topic));
        let (name, is_configured) = match chosen.filter(|topic| !is_input(topic)) {
            Some(name) => (name, self.topic.constant() == Some(name)),
            None => (usual?, is_configured),
        };
        if is_input(name) {
            return Err(format!(
                "it would go back to topic {name}, which it was read from; see allowTopicLoop"
            ));
        }
        if !is_configured && !kafka::is_topic(name) {
            return Err(format!(
                "its headers choose a topic whose name is not {TOPIC_RULE}"
            ));
        }
        let topic = wanted.place(name);
        let wanted = &mut wanted.topics[topic];
        wanted.is_configured |= is_configured;
        wanted.highest_partition = wanted.highest_partition.max(partition);
        Ok(Route { topic, partition })
    }

    /// Fails if the cluster lacks what the configuration names.
    fn check(
        &self,
        topic: &WantedTopic,
        found: Result<i32, Code>,
        producer: &Producer,
    ) -> Result<(), Failure> {
        let name = &topic.name;
        match (found, self.partition) {
            (Ok(count), Some(partition)) if topic.is_configured && partition >= count => Err(format!(
                "defaultPartitionId is {partition}, but the partitions of topic {name} end at {}",
                count - 1
            )
            .into()),
            (Ok(_), _) => Ok(()),
            (
                Err(Code::UnknownTopicOrPartition | Code::InvalidTopic | Code::TopicAuthorizationFailed),
                _,
            ) if !topic.is_configured => Ok(()),
            (Err(code), _) => {
                let trouble = producer.trouble(&format!("offer topic {name}"), code);
                Err(match code {
                    Code::TopicAuthorizationFailed => trouble.advise("Grant Write and Read on it"),
                    Code::UnknownTopicOrPartition => trouble.advise("Create it"),
                    _ => trouble,
                }
                .failure())
            }
        }
    }
}

impl Wanted {
    fn place(&mut self, name: &str) -> usize {
        self.places.get(name).copied().unwrap_or_else(|| {
            self.places.insert(name.to_owned(), self.topics.len());
            self.topics.push(WantedTopic {
                name: name.to_owned(),
                is_configured: false,
                highest_partition: ANY_PARTITION,
            });
            self.topics.len() - 1
        })
    }
}

impl Shape {
    fn parcel(&self, first: Sequence, batch: &Batch, routes: Vec<Option<Route>>) -> Parcel {
        let column = |name: &str| batch.header(name).cloned();
        let header = |(own, theirs): &(String, String)| Some((theirs.clone(), column(own)?));
        Parcel {
            first,
            batch: match self.is_flume_event {
                true => in_avro(batch),
                false => batch.clone(),
            },
            routes,
            keys: column(KEY),
            hex_keys: column(KEY_HEX),
            times: self.time_header.as_deref().and_then(column),
            headers: self.headers.iter().filter_map(header).collect(),
        }
    }
}

fn in_avro(batch: &Batch) -> Batch {
    let (mut values, mut value) = (BatchBuilder::default(), Vec::new());
    for event in batch.events() {
        value.clear();
        avro::put_event(event, &mut value);
        values.push(&value);
    }
    values.finish(batch.ingested_ms())
}

impl Load {
    /// The topics that have records.
    pub fn used_topics(&self) -> Vec<&str> {
        let routes = self
            .parcels
            .iter()
            .flat_map(|parcel| parcel.routes.iter().flatten());
        let mut is_used = vec![false; self.topics.len()];
        routes.for_each(|route| is_used[route.topic] = true);
        let used = self
            .topics
            .iter()
            .zip(is_used)
            .filter(|(_, is_used)| *is_used);
        used.map(|(topic, _)| topic.as_str()).collect()
    }
}

impl Parcel {
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let numbered = (self.first..).zip(self.batch.events().zip(&self.routes));
        numbered.filter_map(|(number, (event, route)): (_, (Event, &Option<Route>))| {
            Some(Record {
                number,
                route: (*route)?,
                value: event.body(),
                parcel: self,
            })
        })
    }

    /// Whether its records have nothing but a value and a [`Record::text_key`].
    pub fn is_plain(&self) -> bool {
        self.hex_keys.is_none() && self.times.is_none() && self.headers.is_empty()
    }
}

impl<'a> Record<'a> {
    fn cell(&self, column: Option<&'a Column>) -> Option<&'a str> {
        column?.get((self.number - self.parcel.first) as usize)
    }

    pub fn text_key(&self) -> Option<&'a [u8]> {
        self.cell(self.parcel.keys.as_ref()).map(str::as_bytes)
    }

    /// The key as a Kafka source read it, if it was not text and nobody has set another since.
    pub fn binary_key(&self) -> Option<Vec<u8>> {
        let key = hex::decode(self.cell(self.parcel.hex_keys.as_ref())?).ok()?;
        (String::from_utf8_lossy(&key).as_bytes() == self.text_key()?).then_some(key)
    }

    pub fn time_ms(&self) -> Option<i64> {
        let time = self.cell(self.parcel.times.as_ref())?.parse().ok();
        time.filter(|&time| time >= 0)
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let headers = self.parcel.headers.iter();
        headers.filter_map(|(name, column)| Some((name.as_str(), self.cell(Some(column))?)))
    }

    pub fn bytes(&self) -> usize {
        let headers = self.headers().map(|(name, value)| name.len() + value.len());
        size(self.value, self.text_key(), headers)
    }
}

/// At most the size of a record in a batch of its own, given the bytes of each of its headers.
pub fn size(value: &[u8], key: Option<&[u8]>, headers: impl Iterator<Item = usize>) -> usize {
    let headers: usize = headers.map(|bytes| bytes + HEADER_OVERHEAD).sum();
    RECORD_OVERHEAD + value.len() + key.map_or(0, <[u8]>::len) + headers
}
