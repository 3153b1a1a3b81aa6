//! Where a source is in each partition, and where it starts when it is given one.

use rdkafka::Offset;
use serde::{Deserialize, Serialize};
use wal::codec;

use super::member::Partition;
use crate::config::choices;
use crate::source::Saved;

/// Where to start if neither the group nor the source has an offset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reset {
    Earliest,
    /// At the end that the partition had when the source first ran; one that came later is read whole.
    Latest,
    Refuse,
}

choices! {
    Reset { Earliest: "earliest", Latest: "latest", Refuse: "none" }
}

/// What is stored of one partition. The order of the variants is the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stored {
    /// Nothing was read, and this is the start unless the group knows better.
    Start(i64),
    Read(Last),
}

/// The last record that is in the channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Last {
    pub offset: i64,
    pub time_ms: Option<i64>,
}

/// How reading a partition begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    At(i64),
    /// After this record, which is read again to see that the topic is still the same one.
    After(Last),
    Oldest,
}

/// Offsets hold only for one cluster and one group.
pub struct Scope {
    pub cluster: String,
    pub group: String,
}

impl Start {
    /// The first offset to fetch.
    pub fn first(self) -> Offset {
        match self {
            Start::At(offset) | Start::After(Last { offset, .. }) => Offset::Offset(offset),
            Start::Oldest => Offset::Beginning,
        }
    }
}

impl Scope {
    fn key(&self, (topic, number): &Partition) -> String {
        format!("offset {} {topic} {number} {}", self.cluster, self.group)
    }

    pub fn stored(&self, saved: &Saved, partition: &Partition) -> Option<Stored> {
        codec::decode(saved.get(&self.key(partition))?)
    }

    /// The change that stores `stored`.
    pub fn position(&self, partition: &Partition, stored: Stored) -> (String, Option<Vec<u8>>) {
        (self.key(partition), Some(codec::encode(&stored)))
    }
}

/// The later of our own offset and the group's, or none if there is neither and `reset` refuses.
pub fn start(own: Option<Stored>, of_group: Option<i64>, reset: Reset) -> Option<Start> {
    Some(match (own, of_group) {
        (Some(Stored::Read(last)), next) if next <= Some(last.offset) => Start::After(last),
        (_, Some(next)) | (Some(Stored::Start(next)), None) => Start::At(next),
        _ if reset == Reset::Refuse => return None,
        _ => Start::Oldest,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_offset_wins_but_a_start_that_was_never_used_yields_to_the_group() {
        let last = Last {
            offset: 9,
            time_ms: None,
        };
        let (read, unused) = (Some(Stored::Read(last)), Some(Stored::Start(50)));
        for (own, of_group, expected) in [
            (read, None, Start::After(last)),
            (read, Some(9), Start::After(last)),
            (read, Some(10), Start::At(10)),
            (read, Some(20), Start::At(20)),
            (unused, Some(20), Start::At(20)),
            (unused, None, Start::At(50)),
            (None, None, Start::Oldest),
        ] {
            assert_eq!(start(own, of_group, Reset::Latest), Some(expected));
        }
        assert_eq!(start(None, None, Reset::Refuse), None);
    }
}
