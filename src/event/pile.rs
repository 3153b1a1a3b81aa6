//! Collects events that come one at a time into batches of a good size and shape.

use std::mem;

use wal::FRAME_BYTES;

use super::{Batch, BatchBuilder, MAX_EVENT_BYTES};

/// Events share a batch, and so its time of ingest, only if they came within this time.
const SAME_TIME_MS: u64 = 100;

/// A pile of less than this is copied into another, since a batch of its own would be a frame.
const SMALL_BYTES: usize = 32 << 10;

/// A batch has a cell for each event under each header name. It may have this many for each cell
/// that is filled, beyond the first few; else events with names of their own cost quadratic memory.
const CELLS_PER_VALUE: usize = 8;
const FIRST_CELLS: usize = 1024;

/// Events in order.
#[derive(Default)]
pub struct Pile {
    closed: Vec<Batch>,
    closed_events: usize,
    closed_memory: usize,
    open: BatchBuilder,
    /// The events and header values in `open`.
    open_values: usize,
    ingested_ms: u64,
    /// About how many bytes of bodies are still to come.
    expected_bytes: usize,
}

impl Pile {
    /// The most headers that [`add`](Self::add) takes with one event.
    pub const MAX_HEADERS: usize = 1 << 16;

    /// Gives the time of ingest of the events that follow.
    pub fn set_time(&mut self, now_ms: u64) {
        if self.open.is_empty() || now_ms.abs_diff(self.ingested_ms) > SAME_TIME_MS {
            self.close();
            self.ingested_ms = now_ms;
        }
    }

    /// Says about how many bytes of bodies follow, so that they are not moved as their buffer grows.
    pub fn expect_bytes(&mut self, bytes: usize) {
        self.expected_bytes = bytes;
    }

    /// Adds an event. The caller may then give it up to `headers` headers.
    pub fn push(&mut self, body: &[u8], headers: usize) -> &mut BatchBuilder {
        let cells = (self.open.columns() + headers) * self.open.len();
        let is_sparse = cells > FIRST_CELLS + CELLS_PER_VALUE * (self.open_values + headers);
        if is_sparse || self.open.memory() + body.len() >= FRAME_BYTES {
            self.close();
        }
        if self.open.is_empty() && !is_sparse {
            self.open.reserve(self.expected_bytes.min(FRAME_BYTES));
        }
        self.expected_bytes = self.expected_bytes.saturating_sub(body.len() + 1);
        self.open_values += 1 + headers;
        self.open.push(body)
    }

    /// Whether an event is within what a peer may send: not too many headers, and neither they nor
    /// its body over [`MAX_EVENT_BYTES`].
    pub fn takes<'a>(body: &[u8], headers: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
        let add = |(count, bytes), (name, value): (&str, &str)| {
            (count + 1, bytes + name.len() + value.len())
        };
        let (count, bytes) = headers.fold((0, 0), add);
        count <= Self::MAX_HEADERS && bytes.max(body.len()) <= MAX_EVENT_BYTES
    }

    /// Adds an event from a peer, if a pile [takes](Self::takes) it.
    pub fn add<S: AsRef<str>>(&mut self, body: &[u8], headers: &[(S, S)]) -> Option<()> {
        let pairs = || {
            headers
                .iter()
                .map(|(name, value)| (name.as_ref(), value.as_ref()))
        };
        if !Pile::takes(body, pairs()) {
            return None;
        }
        let event = self.push(body, headers.len());
        for (name, value) in pairs() {
            event.header(name, value);
        }
        Some(())
    }

    /// Adds the events of `other`.
    pub fn append(&mut self, other: Pile) {
        if other.memory() >= SMALL_BYTES {
            self.close();
            self.closed_events += other.len();
            self.closed_memory += other.memory();
            return self.closed.extend(other.finish());
        }
        for event in other.finish().iter().flat_map(Batch::events) {
            let builder = self.push(event.body(), event.headers().count());
            for (name, value) in event.headers() {
                builder.header(name, value);
            }
        }
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.closed_events + self.open.len()
    }

    /// Whether there are no events.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// About how much memory the events take.
    pub fn memory(&self) -> usize {
        self.closed_memory + self.open.memory()
    }

    /// The batches.
    pub fn finish(mut self) -> Vec<Batch> {
        self.close();
        self.closed
    }

    fn close(&mut self) {
        if !self.open.is_empty() {
            let builder = mem::take(&mut self.open);
            self.open_values = 0;
            self.closed_events += builder.len();
            self.closed_memory += builder.memory() + size_of::<Batch>();
            self.closed.push(builder.finish(self.ingested_ms));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_with_header_names_of_their_own_take_linear_memory() {
        let mut pile = Pile::default();
        for number in 0..20_000 {
            pile.push(b"", 1).header(&number.to_string(), "");
        }
        let bytes: usize = pile.finish().iter().map(Batch::bytes).sum();
        assert!(bytes < 20_000 * 400, "{bytes}");
    }

    #[test]
    fn small_piles_share_a_batch_unless_they_come_far_apart() {
        let mut pile = Pile::default();
        for now_ms in [1000, 1001, 5000] {
            let mut small = Pile::default();
            small.push(b"body", 1).header("name", "value");
            pile.set_time(now_ms);
            pile.append(small);
        }
        let shape = |batch: &Batch| (batch.len(), batch.ingested_ms());
        assert_eq!(
            Vec::from_iter(pile.finish().iter().map(shape)),
            [(2, 1000), (1, 5000)]
        );
    }
}
