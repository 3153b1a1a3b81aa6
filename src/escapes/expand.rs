//! Expands a template for the events of a batch.

use std::fmt::Write;
use std::ops::Range;

use jiff::Timestamp;

use super::{Clock, Item, Template, clock};
use crate::event::{Batch, Column};

/// A template at work on one batch.
struct Expander<'a> {
    items: &'a [Item],
    clock: &'a Clock,
    /// For each item that is a header, its column.
    columns: Vec<Option<&'a Column>>,
    times: Option<&'a Column>,
    uses_time: bool,
    ingested: Timestamp,
    /// For each item that is a part of the rounded time, its text in the second `second`.
    dates: Vec<String>,
    second: Option<i64>,
}

impl Template {
    /// Calls `each` for every run of neighbouring events that get the same text, in order, with
    /// their places in `batch`. An error says why those events can never have one.
    ///
    /// A batch whose events share the headers concerned costs one expansion.
    pub fn expand(
        &self,
        batch: &Batch,
        clock: &Clock,
        mut each: impl FnMut(Range<usize>, Result<&str, &'static str>),
    ) {
        if batch.is_empty() {
            return;
        }
        let mut expander = Expander::new(self, batch, clock);
        let (mut text, mut next) = (String::new(), String::new());
        let (mut start, mut outcome) = (0, expander.write(0, &mut text));
        let varying = if expander.varies() { batch.len() } else { 0 };
        for index in 1..varying {
            let next_outcome = expander.write(index, &mut next);
            if next != text || next_outcome != outcome {
                each(start..index, outcome.map(|()| &*text));
                std::mem::swap(&mut text, &mut next);
                (start, outcome) = (index, next_outcome);
            }
        }
        each(start..batch.len(), outcome.map(|()| &*text));
    }
}

impl<'a> Expander<'a> {
    fn new(template: &'a Template, batch: &'a Batch, clock: &'a Clock) -> Self {
        let column = |item: &Item| match item {
            Item::Header(name) => batch.header(name),
            _ => None,
        };
        let uses_time = template.uses_time();
        Expander {
            items: &template.items,
            clock,
            columns: template.items.iter().map(column).collect(),
            times: clock.column(batch).filter(|_| uses_time),
            uses_time,
            ingested: Timestamp::from_millisecond(batch.ingested_ms() as i64).unwrap_or_default(),
            dates: Vec::new(),
            second: None,
        }
    }

    fn varies(&self) -> bool {
        let mut columns = self.columns.iter().chain([&self.times]);
        columns.any(|column| matches!(column, Some(Column::Each(_))))
    }

    /// Replaces `text` with that of the event at `index`.
    fn write(&mut self, index: usize, text: &mut String) -> Result<(), &'static str> {
        text.clear();
        let header = self.times.and_then(|times| times.get(index));
        let time = header.map_or(Ok(self.ingested), clock::time_of)?;
        if self.uses_time {
            self.turn_to(time);
        }
        for (at, item) in self.items.iter().enumerate() {
            match item {
                Item::Literal(literal) => text.push_str(literal),
                Item::Header(_) => {
                    let value = self.columns[at].and_then(|column| column.get(index));
                    push_component(value.unwrap_or_default(), text);
                }
                Item::Machine(lookup) => push_component(lookup(), text),
                Item::Date(_) | Item::Seconds => text.push_str(&self.dates[at]),
                Item::Millis => drop(write!(text, "{}", time.as_millisecond())),
            }
        }
        Ok(())
    }

    fn turn_to(&mut self, time: Timestamp) {
        let second = time.as_millisecond().div_euclid(1000);
        if self.second.replace(second) != Some(second) {
            let rounded = self.clock.rounded(time);
            let date = |item: &Item| match item {
                Item::Date(pattern) => pattern.format(&rounded),
                Item::Seconds => rounded.timestamp().as_second().to_string(),
                _ => String::new(),
            };
            self.dates = self.items.iter().map(date).collect();
        }
    }
}

/// Adds `value` as it is, but for what could lead a path elsewhere, which becomes `%2F` and so on.
/// Some servers take a backslash for a slash.
fn push_component(value: &str, text: &mut String) {
    let is_dots = value.bytes().all(|byte| byte == b'.');
    let mut rest = value;
    let is_harmful = |byte: u8| is_dots || matches!(byte, b'/' | b'\\') || byte.is_ascii_control();
    while let Some(at) = rest.bytes().position(is_harmful) {
        let _ = write!(text, "{}%{:02X}", &rest[..at], rest.as_bytes()[at]);
        rest = &rest[at + 1..];
    }
    text.push_str(rest);
}
