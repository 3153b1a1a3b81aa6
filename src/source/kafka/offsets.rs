//! How offsets are kept, in the store and in the group.
//!
//! Invariant: an offset counts only for the cluster, the group and the topic id that it was read in.

use rdkafka::TopicPartitionList;
use rdkafka::error::KafkaResult;
use serde::{Deserialize, Serialize};
use wal::codec;

use super::member::{self, Offsets, Partition};
use super::topics::Layout;
use crate::source::Saved;

/// What the metadata of an offset in the group starts with, before the id of its topic.
const TAG: &str = "flume-wal topic ";

/// What is stored of one partition. The order of the variants is the format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Stored {
    /// Nothing was read, and this is the start unless the group knows better.
    Start(Place),
    /// All before this is in the channel.
    Read(Place),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Place {
    pub topic_id: u128,
    pub next: i64,
}

#[derive(Default)]
pub struct Scope {
    pub cluster: String,
    pub group: String,
    pub layout: Layout,
}

impl Stored {
    pub fn place(self) -> Place {
        let (Stored::Start(place) | Stored::Read(place)) = self;
        place
    }
}

impl Scope {
    fn key(&self, (topic, number): &Partition) -> String {
        format!("offset {} {topic} {number} {}", self.cluster, self.group)
    }

    fn id(&self, topic: &str) -> u128 {
        self.layout.get(topic).map_or(0, |shape| shape.id)
    }

    /// Whether `topic` is, as far as can be told, the one that had `id`.
    pub fn has_id(&self, topic: &str, id: u128) -> bool {
        id == 0 || [0, id].contains(&self.id(topic))
    }

    /// It may be of an earlier topic of that name.
    pub fn stored(&self, saved: &Saved, partition: &Partition) -> Option<Stored> {
        codec::decode(saved.get(&self.key(partition))?)
    }

    /// The change that stores `next` as this `kind` of offset.
    pub fn position(
        &self,
        partition: &Partition,
        kind: fn(Place) -> Stored,
        next: i64,
    ) -> (String, Option<Vec<u8>>) {
        let topic_id = self.id(&partition.0);
        (
            self.key(partition),
            Some(codec::encode(&kind(Place { topic_id, next }))),
        )
    }

    /// `offsets`, as they are committed to the group.
    pub fn for_group(&self, offsets: &Offsets) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for ((topic, number), &next) in offsets {
            let mut element = list.add_partition(topic, *number);
            element.set_offset(rdkafka::Offset::Offset(next))?;
            element.set_metadata(format!("{TAG}{:x}", self.id(topic)));
        }
        Ok(list)
    }

    /// The offsets of the group in `list`, but for those that were meant for an earlier topic.
    pub fn of_group(&self, list: &TopicPartitionList) -> KafkaResult<Offsets> {
        let mut offsets = member::offsets(list)?;
        for element in list.elements() {
            let id = element.metadata().strip_prefix(TAG);
            let id = id.and_then(|id| u128::from_str_radix(id, 16).ok());
            if id.is_some_and(|id| !self.has_id(element.topic(), id)) {
                offsets.remove(&(element.topic().to_owned(), element.partition()));
            }
        }
        Ok(offsets)
    }
}
