//! The records that were not acknowledged.

use std::collections::BTreeMap;

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{BorrowedMessage, Headers, Message};
use wal::{Ranges, Sequence};

use super::load;
use crate::channel::Progress;
use crate::kafka::Trouble;

/// By the numbers of their events.
pub type Failures = BTreeMap<Sequence, Failed>;

pub struct Failed {
    pub code: Code,
    pub topic: String,
    /// See [`load::size`].
    pub bytes: usize,
}

/// Some records of a claim have failed, or a request about them.
pub struct Setback {
    pub trouble: Trouble,
    pub failed: Failures,
}

impl Failed {
    pub fn of(code: Code, record: &BorrowedMessage) -> Failed {
        let headers = record.headers().into_iter().flat_map(Headers::iter);
        let headers = headers.map(|it| it.key.len() + it.value.map_or(0, <[u8]>::len));
        Failed {
            code,
            topic: record.topic().to_owned(),
            bytes: load::size(record.payload().unwrap_or_default(), record.key(), headers),
        }
    }

    /// Whether this only follows from the failure of another.
    pub fn is_consequence(&self) -> bool {
        matches!(
            self.code,
            Code::PurgeQueue | Code::PurgeInflight | Code::State | Code::InvalidDifferentRecord
        )
    }

    fn may_have_arrived(&self) -> bool {
        !matches!(
            self.code,
            Code::MessageSizeTooLarge
                | Code::MessageBatchTooLarge
                | Code::InvalidRecord
                | Code::InvalidDifferentRecord
                | Code::InvalidTimestamp
                | Code::TopicAuthorizationFailed
                | Code::NotEnoughReplicas
                | Code::PurgeQueue
        )
    }
}

impl Setback {
    /// How far `events` have come, if they were sent outside a transaction.
    pub fn progress(&self, events: &Ranges) -> Progress {
        let mut delivered = events.clone();
        (self.failed.keys()).for_each(|&number| delivered.remove(number..number + 1));
        Progress {
            delivered,
            rejected: Vec::new(),
            possible_repeats: self
                .failed
                .values()
                .filter(|it| it.may_have_arrived())
                .count() as u64,
        }
    }
}

impl From<Trouble> for Setback {
    fn from(trouble: Trouble) -> Setback {
        let failed = Failures::new();
        Setback { trouble, failed }
    }
}
