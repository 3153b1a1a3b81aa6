//! The batch, and a view of one event in it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use wal::pool::Buffer;

use super::{BatchBuilder, Column};

/// Events in order.
///
/// Invariant: in `text` every body is followed by one LF. So a block read from a log file is a
/// batch as it stands, and a batch is what a text sink writes.
#[derive(Clone, Debug)]
pub struct Batch {
    pub(super) text: Bytes,
    pub(super) len: usize,
    /// Whether it is known that no body holds an LF, so that `ends` follows from `text`.
    pub(super) lines: bool,
    /// The offset after each body's LF. For lines it is found only when somebody asks.
    pub(super) ends: OnceLock<Arc<[u32]>>,
    pub(super) headers: Arc<BTreeMap<String, Column>>,
    pub(super) ingested_ms: u64,
}

/// One event of a batch.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    batch: &'a Batch,
    index: usize,
}

impl Batch {
    /// One event for each line of `text`, without copying it.
    ///
    /// # Panics
    /// If `text` holds an unterminated line or reaches 4 GiB.
    pub fn from_lines(text: Bytes, ingested_ms: u64) -> Batch {
        assert!(text.last().is_none_or(|&last| last == b'\n'));
        assert!(u32::try_from(text.len()).is_ok());
        Batch {
            len: memchr::memchr_iter(b'\n', &text).count(),
            text,
            lines: true,
            ends: OnceLock::new(),
            headers: Arc::default(),
            ingested_ms,
        }
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no events.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// All bodies, each followed by an LF.
    pub fn text(&self) -> &Bytes {
        &self.text
    }

    /// When the source read these events, in milliseconds since 1970.
    pub fn ingested_ms(&self) -> u64 {
        self.ingested_ms
    }

    /// About how much memory the bodies and headers take.
    pub fn bytes(&self) -> usize {
        let headers = self.headers.iter();
        let header_bytes: usize = headers.map(|(name, of)| name.len() + of.bytes()).sum();
        self.text.len() + header_bytes + size_of::<Batch>()
    }

    /// The events, in order.
    pub fn events(&self) -> impl ExactSizeIterator<Item = Event<'_>> {
        self.events_in(0..self.len)
    }

    /// The events at `places`.
    pub fn events_in(&self, places: Range<usize>) -> impl ExactSizeIterator<Item = Event<'_>> {
        places.map(|index| Event { batch: self, index })
    }

    /// Where in [`text`](Self::text) the events at `places` are.
    pub fn span_of(&self, places: Range<usize>) -> Range<usize> {
        if places == (0..self.len) {
            return 0..self.text.len();
        }
        self.offset(places.start)..self.offset(places.end)
    }

    /// The column of the header `name`.
    pub fn header(&self, name: &str) -> Option<&Column> {
        self.headers.get(name)
    }

    /// How many names its headers have.
    pub fn header_names(&self) -> usize {
        self.headers.len()
    }

    /// Whether it is known that all events have the same headers.
    pub fn is_uniform(&self) -> bool {
        (self.headers.values()).all(|column| matches!(column, Column::Same(_)))
    }

    /// Sets a header on all events, replacing any of that name.
    ///
    /// # Panics
    /// If `column` has a value per event but not as many as there are events.
    pub fn set_header(&mut self, name: impl Into<String>, column: Column) {
        assert!(column.fits(self.len));
        Arc::make_mut(&mut self.headers).insert(name.into(), column);
    }

    /// Gives the header `from`, if there is one, the name `to`.
    pub fn rename_header(&mut self, from: &str, to: &str) {
        if let Some(column) = Arc::make_mut(&mut self.headers).remove(from) {
            self.set_header(to, column);
        }
    }

    /// Removes the headers whose names `keep` refuses.
    pub fn retain_headers(&mut self, mut keep: impl FnMut(&str) -> bool) {
        Arc::make_mut(&mut self.headers).retain(|name, _| keep(name));
    }

    /// The events in `range`, sharing this batch's buffer.
    pub fn slice(&self, range: Range<usize>) -> Batch {
        if range == (0..self.len) {
            return self.clone();
        }
        let start = self.offset(range.start);
        let ends = OnceLock::new();
        if !self.lines {
            let within = self.ends()[range.clone()].iter();
            ends.get_or_init(|| within.map(|end| end - start as u32).collect());
        }
        Batch {
            text: self.text.slice(start..self.offset(range.end)),
            len: range.len(),
            lines: self.lines,
            ends,
            headers: self.pick_headers(range),
            ingested_ms: self.ingested_ms,
        }
    }

    /// The events at `indices`, which ascend. They are copied unless they are all of them.
    pub fn select(&self, indices: &[usize]) -> Batch {
        if indices.len() == self.len {
            return self.clone();
        }
        let mut end = 0;
        let ends = indices.iter().map(|&index| {
            end += (self.offset(index + 1) - self.offset(index)) as u32;
            end
        });
        let ends: Arc<[u32]> = ends.collect();
        let (mut text, mut filled) = (Buffer::new(end as usize), 0);
        for run in indices.chunk_by(|a, b| a + 1 == *b) {
            let run = &self.text[self.offset(run[0])..self.offset(run[0] + run.len())];
            text[filled..][..run.len()].copy_from_slice(run);
            filled += run.len();
        }
        Batch {
            text: text.freeze(filled),
            len: indices.len(),
            lines: self.lines,
            ends: ends.into(),
            headers: self.pick_headers(indices.iter().copied()),
            ingested_ms: self.ingested_ms,
        }
    }

    /// These events with other bodies: those of `bodies`, in order.
    ///
    /// # Panics
    /// Unless there are as many bodies as events.
    pub fn with_bodies(self, bodies: BatchBuilder) -> Batch {
        assert_eq!(bodies.len(), self.len);
        Batch {
            headers: self.headers,
            ..bodies.finish(self.ingested_ms)
        }
    }

    /// Cuts the batch into pieces of at most `max_bytes` of bodies; a longer event stands alone.
    pub fn split(&self, max_bytes: usize) -> Vec<Batch> {
        if self.text.len() <= max_bytes {
            return vec![self.clone()];
        }
        let mut pieces = Vec::new();
        let mut first = 0;
        while first < self.len {
            let limit = self.offset(first) + max_bytes;
            let fitting = self.ends().partition_point(|&end| end as usize <= limit);
            let next = fitting.max(first + 1);
            pieces.push(self.slice(first..next));
            first = next;
        }
        pieces
    }

    fn pick_headers(
        &self,
        at: impl Iterator<Item = usize> + Clone,
    ) -> Arc<BTreeMap<String, Column>> {
        if self.is_uniform() {
            return self.headers.clone();
        }
        let pick = |(name, column): (&String, &Column)| (name.clone(), column.pick(at.clone()));
        Arc::new(self.headers.iter().map(pick).collect())
    }

    /// Where the event at `index` starts in `text`.
    fn offset(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |i| self.ends()[i] as usize)
    }

    pub(super) fn ends(&self) -> &Arc<[u32]> {
        self.ends.get_or_init(|| {
            let mut ends = Vec::with_capacity(self.len);
            ends.extend(memchr::memchr_iter(b'\n', &self.text).map(|at| at as u32 + 1));
            ends.into()
        })
    }
}

impl<'a> Event<'a> {
    /// The body.
    pub fn body(&self) -> &'a [u8] {
        let batch = self.batch;
        &batch.text[batch.offset(self.index)..batch.offset(self.index + 1) - 1]
    }

    /// The value of the header `name`.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.batch.header(name)?.get(self.index)
    }

    /// All headers but [`ORIGIN`](super::ORIGIN), ordered by name.
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let index = self.index;
        let headers = (self.batch.headers.iter()).filter(|(name, _)| *name != super::ORIGIN);
        headers.filter_map(move |(name, column)| Some((name.as_str(), column.get(index)?)))
    }
}
