//! Makes a batch from events that come one at a time.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::{Batch, Values};

/// Collects bodies, which may hold any bytes, and their headers.
#[derive(Default)]
pub struct BatchBuilder {
    text: Vec<u8>,
    ends: Vec<u32>,
    headers: BTreeMap<String, Values>,
}

impl BatchBuilder {
    /// Adds an event.
    pub fn push(&mut self, body: &[u8]) -> &mut Self {
        self.text.extend_from_slice(body);
        self.text.push(b'\n');
        let end = u32::try_from(self.text.len()).expect("a batch stays under 4 GiB");
        self.ends.push(end);
        self
    }

    /// Sets a header of the event that was added last.
    pub fn header(&mut self, name: &str, value: &str) -> &mut Self {
        let index = self.len().checked_sub(1).expect("an event was added");
        let values = match self.headers.get_mut(name) {
            Some(values) => values,
            None => self.headers.entry(name.to_owned()).or_default(),
        };
        values.pad(index);
        values.push(Some(value));
        self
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
    pub fn finish(self, ingested_ms: u64) -> Batch {
        let len = self.len();
        let headers = self.headers.into_iter().map(|(name, mut values)| {
            values.pad(len);
            (name, values.into())
        });
        Batch {
            len,
            lines: memchr::memchr_iter(b'\n', &self.text).count() == len,
            text: self.text.into(),
            ends: OnceLock::from(std::sync::Arc::from(self.ends)),
            headers: headers.collect(),
            ingested_ms,
        }
    }
}
