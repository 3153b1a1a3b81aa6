//! Finds the events that a format cannot hold, and the schema of each Avro record.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use wal::disk::Disk;

use crate::avro::{Decoder, Schema};

use crate::event::{Batch, Column, Event};
use crate::sink::Failure;
use crate::sink::hdfs::fs::Volumes;

const URL_HEADER: &str = "flume.avro.schema.url";
const LITERAL_HEADER: &str = "flume.avro.schema.literal";

const MAX_SCHEMA_BYTES: usize = 1 << 20;
/// Senders choose how many different schemas there are.
const MAX_CACHED: usize = 64;

/// The schema of events that may go into a file, if they need one, or why they may not.
pub type Verdict = Result<Option<Arc<RecordSchema>>, &'static str>;

pub enum Admission {
    All,
    /// A `timestamp` header must be a number.
    Timed,
    /// A body must be one record of its schema.
    Records(Schemas),
}

pub struct RecordSchema {
    pub json: String,
    /// Tells it from other texts.
    pub id: u64,
    parsed: Schema,
}

pub struct Schemas {
    /// For events that name none.
    url: Option<Arc<str>>,
    /// By URL, or by their own text.
    cache: HashMap<String, Arc<RecordSchema>>,
    ids: RandomState,
}

impl Admission {
    /// The verdicts on the events of `batch`, by runs of neighbours.
    pub fn judge(
        &mut self,
        batch: &Batch,
        volumes: &mut Volumes,
        disk: &Arc<dyn Disk>,
    ) -> Result<Vec<(Range<usize>, Verdict)>, Failure> {
        let timed = |header: Option<&str>| match header.map(str::parse::<i64>) {
            Some(Err(_)) => Err(
                "its `timestamp` header is not a number, which a SequenceFile needs for its key",
            ),
            _ => Ok(None),
        };
        match (self, batch.header("timestamp")) {
            (Admission::Records(schemas), _) => runs(
                batch
                    .events()
                    .map(|event| schemas.judge(event, volumes, disk)),
            ),
            (Admission::Timed, Some(times @ Column::Each(_))) => {
                runs((0..batch.len()).map(|place| Ok(timed(times.get(place)))))
            }
            (Admission::Timed, Some(same)) => Ok(vec![(0..batch.len(), timed(same.get(0)))]),
            _ => Ok(vec![(0..batch.len(), Ok(None))]),
        }
    }
}

fn runs(
    verdicts: impl Iterator<Item = Result<Verdict, Failure>>,
) -> Result<Vec<(Range<usize>, Verdict)>, Failure> {
    let id = |verdict: &Verdict| verdict.clone().map(|schema| schema.map(|schema| schema.id));
    let mut runs: Vec<(Range<usize>, Verdict)> = Vec::new();
    for (place, verdict) in verdicts.enumerate() {
        let verdict = verdict?;
        match runs.last_mut() {
            Some((run, last)) if id(last) == id(&verdict) => run.end += 1,
            _ => runs.push((place..place + 1, verdict)),
        }
    }
    Ok(runs)
}

impl Schemas {
    pub fn new(url: Option<String>) -> Schemas {
        Schemas {
            url: url.map(Arc::from),
            cache: HashMap::new(),
            ids: RandomState::new(),
        }
    }

    fn judge(
        &mut self,
        event: Event,
        volumes: &mut Volumes,
        disk: &Arc<dyn Disk>,
    ) -> Result<Verdict, Failure> {
        let own = self.url.clone();
        let schema = match (
            event.header(URL_HEADER),
            event.header(LITERAL_HEADER),
            own.as_deref(),
        ) {
            (Some(url), _, own) if Some(url) != own => self.at_senders_url(url, volumes, disk)?,
            (None, Some(json), _) => self
                .cached(json, || Ok(json.into()))?
                .ok_or("its header `flume.avro.schema.literal` is no Avro schema"),
            (.., Some(url)) => {
                let schema = self.cached(url, || volumes.fetch(url, MAX_SCHEMA_BYTES, disk));
                let schema = schema
                    .map_err(|error| format!("cannot read `serializer.schemaURL`: {error}"))?;
                Ok(schema.ok_or("`serializer.schemaURL` leads to no Avro schema")?)
            }
            _ => Err("it names no Avro schema, and the sink has no `serializer.schemaURL`"),
        };
        Ok(schema.and_then(|schema| {
            let mut decoder = Decoder::new(event.body());
            match schema.parsed.record(&mut decoder) {
                Some(_) if decoder.rest.is_empty() => Ok(Some(schema)),
                _ => Err("its body is not one record of its Avro schema"),
            }
        }))
    }

    /// A sender cannot have the agent call a host of its choice, or read just any file.
    fn at_senders_url(
        &mut self,
        url: &str,
        volumes: &mut Volumes,
        disk: &Arc<dyn Disk>,
    ) -> Result<Result<Arc<RecordSchema>, &'static str>, Failure> {
        const UNREADABLE: &str = "its header `flume.avro.schema.url` leads to no Avro schema";
        let is_allowed = || url.ends_with(".avsc") && volumes.is_near(url);
        if !self.cache.contains_key(url) && !is_allowed() {
            return Ok(Err(
                "its header `flume.avro.schema.url` is neither `serializer.schemaURL` nor an .avsc file on the local disk or the sink's file system",
            ));
        }
        use ErrorKind::{
            InvalidFilename, InvalidInput, IsADirectory, NotADirectory, NotFound, PermissionDenied,
        };
        match self.cached(url, || volumes.fetch(url, MAX_SCHEMA_BYTES, disk)) {
            Ok(schema) => Ok(schema.ok_or(UNREADABLE)),
            Err(error) => match error.kind() {
                InvalidFilename | InvalidInput | IsADirectory | NotADirectory | NotFound
                | PermissionDenied => Ok(Err(UNREADABLE)),
                _ => {
                    Err(format!("cannot read the Avro schema that an event names: {error}").into())
                }
            },
        }
    }

    /// The schema whose text `read` gives, unless it is none.
    fn cached(
        &mut self,
        key: &str,
        read: impl FnOnce() -> io::Result<Vec<u8>>,
    ) -> io::Result<Option<Arc<RecordSchema>>> {
        if let Some(schema) = self.cache.get(key) {
            return Ok(Some(schema.clone()));
        }
        let json = String::from_utf8(read()?)
            .ok()
            .filter(|json| json.len() <= MAX_SCHEMA_BYTES);
        let schema = json.and_then(|json| {
            Some(Arc::new(RecordSchema {
                parsed: Schema::parse(json.as_bytes())?,
                id: self.ids.hash_one(&json),
                json,
            }))
        });
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        self.cache
            .extend(schema.clone().map(|schema| (key.to_owned(), schema)));
        Ok(schema)
    }
}
