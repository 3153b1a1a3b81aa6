//! How offsets are kept, in the store and in the group.
//!
//! Invariant: an offset counts only for the cluster, the group and the topic id that it was read in.

use std::collections::BTreeMap;

use rdkafka::TopicPartitionList;
use rdkafka::error::KafkaResult;
use serde::{Deserialize, Serialize};
use wal::codec;

use super::member::{self, Offsets, Partition};
use super::topics::Layout;
use crate::source::Saved;

/// What the metadata of an offset in the group starts with. `ID from OFFSET by READER` follows.
const TAG: &str = "flume-wal topic ";

/// What keys start with: that of a partition's offset, and that of the offset before which none of
/// our records is read again without having been counted.
const OFFSET: &str = "offset";
const ACCOUNTED: &str = "accounted";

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

/// What the group has of one partition.
pub struct Committed {
    pub next: i64,
    /// There is none unless a flume-wal has committed it.
    pub stint: Option<Stint>,
}

pub type Commits = BTreeMap<Partition, Committed>;

/// Who has been reading a partition, and from which offset on.
pub struct Stint {
    pub reader: String,
    pub from: i64,
}

#[derive(Default)]
pub struct Scope {
    pub cluster: String,
    pub group: String,
    pub layout: Layout,
    /// Our name in a [`Stint`], and where ours began. Without an offset, that is the oldest record.
    pub reader: String,
    pub began: Offsets,
}

impl Stored {
    pub fn place(self) -> Place {
        let (Stored::Start(place) | Stored::Read(place)) = self;
        place
    }
}

impl Scope {
    fn key(&self, kind: &str, (topic, number): &Partition) -> String {
        format!("{kind} {} {topic} {number} {}", self.cluster, self.group)
    }

    fn id(&self, topic: &str) -> u128 {
        self.layout.get(topic).map_or(0, |shape| shape.id)
    }

    /// Those of all its topics.
    pub fn partitions(&self) -> impl Iterator<Item = Partition> {
        let topics = self.layout.iter();
        topics.flat_map(|(topic, shape)| (0..shape.partitions).map(|it| (topic.clone(), it)))
    }

    /// Whether `topic` is, as far as can be told, the one that had `id`.
    pub fn has_id(&self, topic: &str, id: u128) -> bool {
        id == 0 || [0, id].contains(&self.id(topic))
    }

    /// It may be of an earlier topic of that name.
    pub fn stored(&self, saved: &Saved, partition: &Partition) -> Option<Stored> {
        codec::decode(saved.get(&self.key(OFFSET, partition))?)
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
            self.key(OFFSET, partition),
            Some(codec::encode(&kind(Place { topic_id, next }))),
        )
    }

    /// See [`ACCOUNTED`].
    pub fn accounted(&self, saved: &Saved, partition: &Partition) -> i64 {
        let value = saved.get(&self.key(ACCOUNTED, partition));
        let place = value.and_then(|value| codec::decode::<Place>(value));
        let place = place.filter(|place| self.has_id(&partition.0, place.topic_id));
        place.map_or(0, |place| place.next)
    }

    /// The change that makes `next` what [`accounted`](Self::accounted) gives.
    pub fn account(&self, partition: &Partition, next: i64) -> (String, Option<Vec<u8>>) {
        let topic_id = self.id(&partition.0);
        let value = codec::encode(&Place { topic_id, next });
        (self.key(ACCOUNTED, partition), Some(value))
    }

    /// `offsets`, as they are committed to the group.
    pub fn for_group(&self, offsets: &Offsets) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition @ (topic, number), &next) in offsets {
            let (id, from) = (self.id(topic), self.began.get(partition).unwrap_or(&0));
            let mut element = list.add_partition(topic, *number);
            element.set_offset(rdkafka::Offset::Offset(next))?;
            element.set_metadata(format!("{TAG}{id:x} from {from} by {}", self.reader));
        }
        Ok(list)
    }

    /// The offsets of the group in `list`, but for those that were meant for an earlier topic.
    pub fn of_group(&self, list: &TopicPartitionList) -> KafkaResult<Commits> {
        let (offsets, mut commits) = (member::offsets(list)?, Commits::new());
        for element in list.elements() {
            let partition = (element.topic().to_owned(), element.partition());
            let (id, stint) = read_metadata(element.metadata()).unzip();
            if let Some(&next) = offsets.get(&partition)
                && id.is_none_or(|id| self.has_id(&partition.0, id))
            {
                commits.insert(partition, Committed { next, stint });
            }
        }
        Ok(commits)
    }
}

/// The id of the topic, and the stint.
fn read_metadata(text: &str) -> Option<(u128, Stint)> {
    let (id, rest) = text.strip_prefix(TAG)?.split_once(" from ")?;
    let (from, reader) = rest.split_once(" by ")?;
    let (from, reader) = (from.parse().ok()?, reader.to_owned());
    Some((u128::from_str_radix(id, 16).ok()?, Stint { reader, from }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::kafka::topics::Shape;
    use crate::source::kafka::{MEMBER, READER, SINCE, SUBSCRIPTION};

    #[test]
    fn offsets_keep_their_first_format() {
        let shape = Shape {
            id: 0xab,
            partitions: 4,
        };
        let scope = Scope {
            cluster: "c".into(),
            group: "g".into(),
            layout: [("t".into(), shape)].into(),
            reader: "r".into(),
            began: [(("t".into(), 3), 5)].into(),
        };
        let partition = ("t".to_owned(), 3);
        for (variant, kind) in (0u32..).zip([Stored::Start, Stored::Read]) {
            let value = codec::encode(&(variant, 0xab_u128, 7i64));
            assert_eq!(
                scope.position(&partition, kind, 7),
                ("offset c t 3 g".into(), Some(value))
            );
        }
        let accounted = Some(codec::encode(&(0xab_u128, 7i64)));
        assert_eq!(
            scope.account(&partition, 7),
            ("accounted c t 3 g".into(), accounted)
        );
        let committed = scope.for_group(&[(partition, 7)].into()).unwrap();
        assert_eq!(
            committed.elements()[0].metadata(),
            "flume-wal topic ab from 5 by r"
        );
        assert_eq!(
            codec::encode(&scope.layout),
            codec::encode(&vec![("t", 0xab_u128, 4i32)])
        );
        assert_eq!(
            [MEMBER, READER, SUBSCRIPTION, SINCE],
            ["member", "reader", "subscription", "since"]
        );
    }
}
