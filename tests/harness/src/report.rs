//! What `inspect --json` and `dump --json` say.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

#[derive(Debug, Deserialize)]
pub struct Report {
    pub channels: Vec<Channel>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Channel {
    pub name: String,
    pub pending_events: u64,
    /// Some of the pending events.
    pub staged_events: u64,
    pub claimed_events: u64,
    pub dead_letters: u64,
    pub purged_events: u64,
    pub moved_events: u64,
    pub status: String,
    pub reason: Option<String>,
    #[serde(flatten)]
    pub books: Books,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
pub struct Books {
    pub accepted_events: u64,
    pub delivered_events: u64,
    pub lost_events: u64,
    pub possible_repeats: u64,
}

/// An event that `dump --json` shows.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct Dumped {
    pub headers: BTreeMap<String, String>,
    #[serde(alias = "body_bytes", deserialize_with = "text_or_bytes")]
    pub body: Vec<u8>,
}

fn text_or_bytes<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    match Value::deserialize(from)? {
        Value::String(text) => Ok(text.into()),
        bytes => Vec::deserialize(bytes).map_err(D::Error::custom),
    }
}

/// The headers in the order of their names and then the body, as in `{a=1, b=2} body`.
impl fmt::Display for Dumped {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let pair = |(name, value)| format!("{name}={value}");
        let headers = Vec::from_iter(self.headers.iter().map(pair)).join(", ");
        write!(f, "{{{headers}}} {}", String::from_utf8_lossy(&self.body))
    }
}

impl Report {
    #[track_caller]
    pub fn channel(&self, name: &str) -> Channel {
        let found = self.channels.iter().find(|channel| channel.name == name);
        found
            .unwrap_or_else(|| panic!("no channel {name} in {self:?}"))
            .clone()
    }
}

impl Channel {
    /// Panics unless every accepted event is accounted for.
    #[track_caller]
    pub fn assert_balanced(&self) {
        let held = self.pending_events + self.dead_letters;
        let gone = self.books.delivered_events + self.books.lost_events;
        assert_eq!(
            self.books.accepted_events,
            held + gone + self.purged_events + self.moved_events,
            "{self:?}"
        );
    }

    /// Panics unless the books show `events` accepted and delivered, and nothing else.
    #[track_caller]
    pub fn assert_delivered(&self, events: u64) {
        self.assert_balanced();
        let exact = Books {
            accepted_events: events,
            delivered_events: events,
            ..Books::default()
        };
        assert_eq!(self.books, exact, "{self:?}");
    }
}
