//! What `inspect --json` says.

use serde::Deserialize;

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
    pub dead_letters: u64,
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
        assert_eq!(self.books.accepted_events, held + gone, "{self:?}");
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
