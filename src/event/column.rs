//! One header of all the events in a batch.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The values of one header.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Column {
    /// Every event has this value.
    Same(Arc<str>),
    /// Each event has its own value, or none.
    Each(Arc<Values>),
}

/// A value, or none, for each event. Collect one from an iterator, or [`push`](Self::push).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Values {
    text: String,
    /// Where each value ends in `text`, with [`ABSENT`] set for an event that has none.
    ends: Vec<u32>,
}

const ABSENT: u32 = 1 << 31;

impl Column {
    /// The value of the event at `index`.
    pub fn get(&self, index: usize) -> Option<&str> {
        match self {
            Column::Same(value) => Some(value),
            Column::Each(values) => values.get(index),
        }
    }

    pub(super) fn fits(&self, events: usize) -> bool {
        match self {
            Column::Same(_) => true,
            Column::Each(values) => values.ends.len() == events,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Column::Same(value) => value.len(),
            Column::Each(values) => values.text.len() + size_of_val(&values.ends[..]),
        }
    }

    pub(super) fn pick(&self, indices: impl Iterator<Item = usize>) -> Column {
        match self {
            Column::Same(_) => self.clone(),
            Column::Each(values) => Values::from_iter(indices.map(|at| values.get(at))).into(),
        }
    }
}

impl Values {
    /// Adds the next event's value.
    pub fn push(&mut self, value: Option<&str>) {
        self.text.push_str(value.unwrap_or_default());
        assert!(self.text.len() < ABSENT as usize);
        let flag = if value.is_some() { 0 } else { ABSENT };
        self.ends.push(self.text.len() as u32 | flag);
    }

    /// Covers exactly `events` events. Those that have not had their turn get no value.
    pub(super) fn resize(&mut self, events: usize) {
        if self.ends.len() != events {
            self.ends.resize(events, self.text.len() as u32 | ABSENT);
            let end = self.ends.last().map_or(0, |end| end & !ABSENT);
            self.text.truncate(end as usize);
        }
    }

    /// A value that all events have is stored once.
    pub(super) fn into_column(self) -> Column {
        let is_everywhere =
            |first: &&str| (1..self.ends.len()).all(|at| self.get(at) == Some(first));
        match self.get(0).filter(is_everywhere) {
            Some(value) => value.into(),
            None => self.into(),
        }
    }

    fn get(&self, index: usize) -> Option<&str> {
        let end = *self.ends.get(index).filter(|&end| end & ABSENT == 0)?;
        let start = index.checked_sub(1).map_or(0, |i| self.ends[i] & !ABSENT);
        self.text.get(start as usize..end as usize)
    }
}

impl<S: AsRef<str>> FromIterator<Option<S>> for Values {
    fn from_iter<I: IntoIterator<Item = Option<S>>>(iter: I) -> Values {
        let mut values = Values::default();
        for value in iter {
            values.push(value.as_ref().map(S::as_ref));
        }
        values
    }
}

impl From<Values> for Column {
    fn from(values: Values) -> Column {
        Column::Each(Arc::new(values))
    }
}

impl From<&str> for Column {
    fn from(value: &str) -> Column {
        Column::Same(value.into())
    }
}
