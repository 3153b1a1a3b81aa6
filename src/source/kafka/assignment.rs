//! What a member knows of the partitions that it has.

use std::collections::BTreeMap;

use rdkafka::message::{BorrowedMessage, Message};

use super::member::{Offsets, Partition};
use super::offsets::{Last, Start};

#[derive(Default)]
pub struct Assignment {
    /// The partitions whose first record is to be the last that was read before.
    pub unproven: BTreeMap<Partition, Last>,
    /// To drain: the ends that are yet to be reached.
    pub ends: Offsets,
}

/// What a record is to us.
pub enum Sight {
    New,
    /// It is in the channel already, and this offset comes next.
    Known(Offsets),
    /// It shows that its partition is no longer the one that we read.
    Foreign(Partition),
}

impl Assignment {
    /// Also gives the offsets that are known to come next.
    pub fn new(starts: &[(Partition, Start)]) -> (Assignment, Offsets) {
        let (mut assignment, mut known) = (Assignment::default(), Offsets::new());
        for (partition, start) in starts {
            match *start {
                Start::At(next) => drop(known.insert(partition.clone(), next)),
                Start::After(last) => drop(assignment.unproven.insert(partition.clone(), last)),
                Start::Oldest => {}
            }
        }
        (assignment, known)
    }

    pub fn judge(&mut self, record: &BorrowedMessage) -> Sight {
        if self.unproven.is_empty() {
            return Sight::New;
        }
        let partition = (record.topic().to_owned(), record.partition());
        let seen = Last {
            offset: record.offset(),
            time_ms: record.timestamp().to_millis(),
        };
        match self.unproven.remove(&partition) {
            Some(last) if seen == last => {
                let next = Offsets::from([(partition, last.offset + 1)]);
                self.reach(&next);
                Sight::Known(next)
            }
            Some(last) if seen.offset <= last.offset => Sight::Foreign(partition),
            // Retention or compaction may have taken that record.
            _ => Sight::New,
        }
    }

    /// Notes that all before `next` is read.
    pub fn reach(&mut self, next: &Offsets) {
        (self.ends).retain(|partition, end| next.get(partition).is_none_or(|next| next < end));
    }
}
