//! What a commit can do besides adding events. The order of fields and variants is the format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Epoch, Place, Ranges};

/// One change to a log's [`State`](super::State).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// Sets or removes some of an owner's values.
    Update(Update),
    /// Replaces all of an owner's values with those that another log has.
    Adopt {
        /// Whose they are.
        owner: String,
        /// The values, with the epoch that they had there.
        owned: Owned,
    },
    /// A sink is about to make these events final.
    Claim(ClaimId, Claim),
    /// The events of a claim are delivered.
    Settle(ClaimId, Ranges),
    /// A claim is given up, and its events are to be delivered anew.
    Void {
        /// The claim.
        id: ClaimId,
        /// How many of its events may have arrived all the same.
        possible_repeats: u64,
    },
    /// Pending events become dead letters.
    Reject {
        /// The events.
        events: Ranges,
        /// Why they can never be delivered.
        reason: Rejection,
    },
    /// This many events were not offered to the log, because it was full and optional.
    Skipped(u64),
    /// Damage was found.
    Damaged(Damage),
    /// An operator has seen all damage so far.
    Acknowledge,
    /// A source that keeps its position here dropped this many events, which had no channel.
    Unrouted(u64),
    /// Dead letters are pending again.
    Requeue(Ranges),
    /// An operator destroys these dead letters.
    Purge(Ranges),
    /// These events leave, as the same round appends what becomes of them to this log or another.
    Move(Ranges),
    /// As `Reject`, but by an operator, so it is no sign that sinks work.
    SetAside {
        /// The events.
        events: Ranges,
        /// Why.
        reason: Rejection,
    },
}

/// Why events are dead letters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejection {
    /// For a person.
    pub reason: String,
    /// Set if they were rejected on their way in, and so are not yet fit for any sink.
    pub origin: Option<Origin>,
}

/// How far events had come on their way in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The name of their source.
    pub source: String,
    /// A mark for each of the source's steps that they have been through.
    pub passed: Vec<u32>,
}

impl<T: Into<String>> From<T> for Rejection {
    fn from(reason: T) -> Rejection {
        Rejection {
            reason: reason.into(),
            origin: None,
        }
    }
}

/// Changes to the values of one owner.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Update {
    /// Whose they are: a source, say.
    pub owner: String,
    /// Keys with their new values; `None` removes one.
    pub values: Vec<(String, Option<Vec<u8>>)>,
}

/// All values of one owner.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owned {
    /// The round that last changed them.
    pub epoch: Epoch,
    /// By key.
    #[serde(with = "super::packed")]
    pub values: BTreeMap<String, Vec<u8>>,
}

/// Tells the open claims of a log apart. A later claim has a greater id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClaimId(pub u64);

/// Events that may or may not have reached a destination, and how to find out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The sink's name.
    pub sink: String,
    /// What kind of sink it is; only one of that kind can read the token.
    pub kind: String,
    /// The events.
    pub events: Ranges,
    /// What the sink needs to finish the delivery, now or after a crash: the destination, too.
    pub token: Vec<u8>,
    /// When the claim was made, by the wall clock.
    pub at_ms: u64,
}

/// Committed bytes that are no longer what was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    /// Where it starts.
    pub place: Place,
    /// What is wrong there.
    pub harm: Harm,
    /// The undelivered events that it cost.
    pub lost: Ranges,
}

/// The kinds of damage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Harm {
    /// One or more frames fail their checksum.
    #[error("a checksum does not match")]
    Checksum,
    /// A segment's file is gone.
    #[error("the file is missing")]
    Missing,
    /// Commits cannot be replayed, so what they said of positions and deliveries is forgotten.
    #[error("whole commits are unreadable, so some events may be delivered again")]
    Commits,
    /// The device refuses blocks at the end of the log, which may or may not have held commits.
    #[error(
        "the end of the log cannot be read, so any events that were there are lost or are read again"
    )]
    Unreadable,
}

impl std::fmt::Display for Damage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Place { segment, offset } = self.place;
        write!(f, "{} at byte {offset}: {}", segment.file_name(), self.harm)?;
        match self.lost.iter().next().zip(self.lost.iter().last()) {
            Some((first, last)) => {
                let (count, first, last) = (self.lost.count(), first.start, last.end - 1);
                write!(
                    f,
                    "; {count} undelivered events are lost, from number {first} to {last}"
                )
            }
            None if matches!(self.harm, Harm::Commits | Harm::Unreadable) => Ok(()),
            None => write!(f, "; no undelivered event is lost"),
        }
    }
}
