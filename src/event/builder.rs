//! Makes a batch from events that come one at a time.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::{Batch, Values};

/// What a column costs in allocations before it holds a value.
const COLUMN_BYTES: usize = 256;

/// Collects bodies, which may hold any bytes, and their headers.
#[derive(Default)]
pub struct BatchBuilder {
    text: Vec<u8>,
    ends: Vec<u32>,
    columns: Vec<(String, Values)>,
    /// Where each name is in `columns`.
    places: BTreeMap<String, usize>,
    /// Where the next header is likely to be: events mostly give theirs in the same order.
    guess: usize,
    /// The bytes of all names and values in `columns`.
    header_bytes: usize,
}

impl BatchBuilder {
    /// Adds an event.
    pub fn push(&mut self, body: &[u8]) -> &mut Self {
        self.text.extend_from_slice(body);
        self.text.push(b'\n');
        let end = u32::try_from(self.text.len()).expect("a batch stays under 4 GiB");
        self.ends.push(end);
        self.guess = 0;
        self
    }

    /// Makes room for this many more bytes of bodies.
    pub fn reserve(&mut self, bytes: usize) {
        self.text.reserve(bytes);
    }

    /// Sets a header of the event that was added last, replacing any of that name.
    pub fn header(&mut self, name: &str, value: &str) -> &mut Self {
        let index = self.len().checked_sub(1).expect("an event was added");
        let is_guessed = (self.columns.get(self.guess)).is_some_and(|(known, _)| known == name);
        let place = if is_guessed {
            self.guess
        } else {
            self.place(name)
        };
        let values = &mut self.columns[place].1;
        values.resize(index);
        values.push(Some(value));
        self.guess = place + 1;
        self.header_bytes += value.len();
        self
    }

    fn place(&mut self, name: &str) -> usize {
        self.places.get(name).copied().unwrap_or_else(|| {
            self.places.insert(name.to_owned(), self.columns.len());
            self.columns.push((name.to_owned(), Values::default()));
            self.header_bytes += name.len();
            self.columns.len() - 1
        })
    }

    /// The number of different header names so far. Each costs memory for every event.
    pub fn columns(&self) -> usize {
        self.columns.len()
    }

    /// About how much memory the bodies and headers so far take.
    pub fn memory(&self) -> usize {
        let ends = size_of_val(&self.ends[..]);
        self.text.len() + ends + self.header_bytes + self.columns() * (COLUMN_BYTES + ends)
    }

    /// The number of events so far.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether no event was added.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The bytes of the bodies so far.
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// The batch.
    pub fn finish(mut self, ingested_ms: u64) -> Batch {
        if self.text.capacity() > 2 * self.text.len() {
            self.text.shrink_to_fit();
        }
        let len = self.len();
        let headers = self.columns.into_iter().map(|(name, mut values)| {
            values.resize(len);
            (name, values.into_column())
        });
        Batch {
            len,
            lines: memchr::memchr_iter(b'\n', &self.text).count() == len,
            text: self.text.into(),
            ends: OnceLock::from(Arc::from(self.ends)),
            headers: Arc::new(headers.collect()),
            ingested_ms,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_that_is_set_twice_has_the_later_value() {
        let mut builder = BatchBuilder::default();
        builder.push(b"").header("a", "1");
        builder.push(b"").header("a", "2").header("a", "3");
        let batch = builder.finish(0);
        let values = Vec::from_iter(batch.events().map(|event| event.header("a")));
        assert_eq!(values, [Some("1"), Some("3")]);
    }
}
