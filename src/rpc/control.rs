//! What two flume-wal agents say to each other beside the events. docs/format.md has the bytes.
//!
//! A *session* is the batches of one connection, numbered from 1. The receiver commits them in
//! order, each with its number, and takes none after one that it did not store. So one number tells
//! the fate of them all.

use serde::{Deserialize, Serialize};
use wal::codec;

/// Random, so that a copy or a restored backup of a sender cannot pass new events for old ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SessionId(pub [u8; 16]);

/// Goes with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    /// Asks for [`Answer::Hello`].
    Hello,
    /// Starts this connection's session. It is durable before the reply, so that later on a session
    /// which is not known is never mistaken for one that stored nothing.
    Open {
        /// The new one.
        session: SessionId,
        /// One about which the sender will never ask again.
        forget: Option<SessionId>,
    },
    /// The call's events are the batch with this number.
    Batch(u64),
    /// Ends a session for good, and asks for [`Answer::Closed`].
    Close(SessionId),
}

/// Goes with a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// The receiver is a flume-wal.
    Hello(Limits),
    /// The last batch that the session stored, 0 for none; or `None` if the session is not known.
    Closed(Option<u64>),
}

/// The most that one call should hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// A longer call is refused.
    pub bytes: u64,
    /// A call of more waits for an empty channel.
    pub events: u64,
}

impl SessionId {
    pub(super) fn random() -> Result<SessionId, getrandom::Error> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map(|()| SessionId(bytes))
    }
}

impl Control {
    pub(super) fn encode(self) -> Vec<u8> {
        codec::encode(&self)
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Control, String> {
        codec::decode(bytes).ok_or_else(|| "it is from a later flume-wal; upgrade this one".into())
    }
}

impl Answer {
    pub(super) fn encode(self) -> Vec<u8> {
        codec::encode(&self)
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Answer> {
        codec::decode(bytes)
    }
}
