//! Decides which file each event goes into, and when a file is to be closed. It does no I/O.
//!
//! A **bucket** is all events with the same stem. It has at most one open file.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use wal::Sequence;
use wal::disk::Disk;

use super::file::{Capacity, File};
use super::format::RecordSchema;
use crate::event::Batch;
use crate::sink::serializer::random_marker;

/// When files are closed. A time of 0 is never.
#[derive(Clone, Copy)]
pub struct Rolling {
    pub capacity: Capacity,
    pub interval_ms: u64,
    pub idle_ms: u64,
    pub max_open: usize,
}

pub struct Buckets {
    rolling: Rolling,
    /// By stem, and for Avro records by schema too.
    by_key: HashMap<Arc<str>, Bucket>,
    /// Each key, under a use of its bucket that need not be the latest.
    by_use: BTreeMap<u64, Arc<str>>,
    uses: u64,
    /// Files that take no more events, oldest first.
    pub closing: Vec<File>,
    /// How many files are yet to be created.
    pub new_files: usize,
    /// How many there may be. Further events wait in the channel.
    pub max_new_files: usize,
}

/// It outlasts a file that is full, so that the next has the next number.
struct Bucket {
    stem: Arc<str>,
    file: Option<File>,
    opened_ms: u64,
    written_ms: u64,
    last_use: u64,
}

/// Neighbouring events of one bucket.
pub struct Run<'a> {
    pub stem: &'a str,
    pub schema: Option<&'a Arc<RecordSchema>>,
    pub batch: &'a Arc<Batch>,
    /// The number of the batch's first event.
    pub first: Sequence,
    pub places: Range<usize>,
}

impl Buckets {
    pub fn new(rolling: Rolling, max_new_files: usize) -> Buckets {
        Buckets {
            rolling,
            by_key: HashMap::new(),
            by_use: BTreeMap::new(),
            uses: 0,
            closing: Vec::new(),
            new_files: 0,
            max_new_files,
        }
    }

    /// Takes events from the front of `run`, until it [is sated](Self::is_sated).
    /// A stem that has no bucket yet must pass `check`.
    pub fn fill(
        &mut self,
        run: &mut Run,
        (disk, now_ms): (&dyn Disk, u64),
        check: impl FnOnce(&str) -> Result<(), &'static str>,
    ) -> Result<(), &'static str> {
        let with_schema = run
            .schema
            .map(|schema| format!("{}\0{}", run.stem, schema.id));
        let key = with_schema.as_deref().unwrap_or(run.stem);
        self.uses += 1;
        let bucket = match self.by_key.get_mut(key) {
            Some(bucket) => bucket,
            None => {
                check(run.stem)?;
                self.add(key, run.stem);
                self.by_key.get_mut(key).expect("it was added")
            }
        };
        (bucket.last_use, bucket.written_ms) = (self.uses, now_ms);
        while !run.places.is_empty() && self.new_files < self.max_new_files {
            let file = bucket.file.get_or_insert_with(|| {
                self.new_files += 1;
                bucket.opened_ms = now_ms;
                File::new(
                    bucket.stem.clone(),
                    run.schema.cloned(),
                    random_marker(disk),
                )
            });
            file.take(run.batch, run.first, &mut run.places, self.rolling.capacity);
            if file.is_full(self.rolling.capacity) {
                self.closing.extend(bucket.file.take());
            }
        }
        Ok(())
    }

    pub fn is_sated(&self) -> bool {
        self.new_files >= self.max_new_files
    }

    fn add(&mut self, key: &str, stem: &str) {
        if self.by_key.len() >= self.rolling.max_open {
            self.close_least_recently_used();
        }
        let key = Arc::<str>::from(key);
        let bucket = Bucket {
            stem: stem.into(),
            file: None,
            opened_ms: 0,
            written_ms: 0,
            last_use: self.uses,
        };
        self.by_use.insert(self.uses, key.clone());
        self.by_key.insert(key, bucket);
    }

    fn close_least_recently_used(&mut self) {
        while let Some((listed_use, key)) = self.by_use.pop_first() {
            let last_use = self.by_key[&key].last_use;
            if last_use == listed_use {
                let bucket = self.by_key.remove(&key);
                return self.closing.extend(bucket.and_then(|bucket| bucket.file));
            }
            self.by_use.insert(last_use, key);
        }
    }

    /// Closes the buckets whose time is up.
    pub fn expire(&mut self, now_ms: u64) {
        let rolling = self.rolling;
        self.close(|bucket| bucket.due_ms(rolling).is_some_and(|due| due <= now_ms));
    }

    pub fn close_all(&mut self) {
        self.close(|_| true);
    }

    fn close(&mut self, is_chosen: impl Fn(&Bucket) -> bool) {
        let closed = self.by_key.extract_if(|_, bucket| is_chosen(bucket));
        self.closing
            .extend(closed.filter_map(|(_, bucket)| bucket.file));
        if self.by_use.len() > self.by_key.len() {
            self.by_use.retain(|_, key| self.by_key.contains_key(key));
        }
    }

    /// When the time of the next bucket is up.
    pub fn due_ms(&self) -> Option<u64> {
        let buckets = self.by_key.values();
        buckets
            .filter_map(|bucket| bucket.due_ms(self.rolling))
            .min()
    }

    /// Takes out the files that were not created.
    pub fn take_uncreated(&mut self) -> Vec<File> {
        let is_uncreated = |file: &mut File| file.output.is_none();
        let open = self
            .by_key
            .values_mut()
            .filter_map(|bucket| bucket.file.take_if(is_uncreated));
        self.closing
            .extract_if(.., is_uncreated)
            .chain(open)
            .collect()
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    /// Those of one bucket come in order.
    pub fn files(&mut self) -> impl Iterator<Item = &mut File> {
        let open = self
            .by_key
            .values_mut()
            .filter_map(|bucket| bucket.file.as_mut());
        self.closing.iter_mut().chain(open)
    }
}

impl Bucket {
    fn due_ms(&self, rolling: Rolling) -> Option<u64> {
        let timers = [
            (self.opened_ms, rolling.interval_ms),
            (self.written_ms, rolling.idle_ms),
        ];
        let running = timers.into_iter().filter(|&(_, limit_ms)| limit_ms > 0);
        running
            .map(|(since_ms, limit_ms)| since_ms.saturating_add(limit_ms))
            .min()
    }
}
