//! Avro RPC with Flume's `AvroSourceProtocol`.
//!
//! Until one has succeeded, each call starts with a handshake, in which either end names its
//! protocol by an MD5 hash. Controls travel in the metadata of calls and handshakes.

mod client;
mod server;

pub use client::{Greeted, call, greeted, greeting, reply};
pub use server::{KnownClients, Server, replier};

use crate::avro::{Decoder, put_length, put_map};

type Hash = [u8; 16];

/// The hash of the text that Flume's own classes hold, which has a licence in its `doc`.
const FLUME_HASH: Hash = 0x86aadae2c45474c0fe93ffd0f2350a65_u128.to_be_bytes();

/// The same protocol without that, for a peer that asks, and its hash.
const OWN_TEXT: &str = concat!(
    r#"{"protocol":"AvroSourceProtocol","namespace":"org.apache.flume.source.avro","types":["#,
    r#"{"type":"enum","name":"Status","symbols":["OK","FAILED","UNKNOWN"]},"#,
    r#"{"type":"record","name":"AvroFlumeEvent","fields":["#,
    r#"{"name":"headers","type":{"type":"map","values":"string"}},{"name":"body","type":"bytes"}]}],"#,
    r#""messages":{"append":{"request":[{"name":"event","type":"AvroFlumeEvent"}],"response":"Status"},"#,
    r#""appendBatch":{"request":[{"name":"events","type":{"type":"array","items":"AvroFlumeEvent"}}],"#,
    r#""response":"Status"}}}"#
);
const OWN_HASH: Hash = 0x30da54059df72d9584b867d5202e2069_u128.to_be_bytes();

const METADATA_KEY: &[u8] = b"flume-wal";

/// How a handshake ended, in the order of Avro's enum.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Match {
    /// Each end knows the other's protocol.
    Both,
    /// The server knows the client's, and tells its own.
    Client,
    /// The call was not run, and must come again with the client's text.
    None,
}

fn put_metadata(ours: Option<&[u8]>, out: &mut Vec<u8>) {
    let pairs = ours.map(|value| (METADATA_KEY, value));
    put_map(pairs.iter().len(), pairs.into_iter(), out);
}

/// Our entry in a map of metadata.
fn metadata<'a>(decoder: &mut Decoder<'a>) -> Option<Option<&'a [u8]>> {
    let mut ours = None;
    decoder.items(|decoder| {
        let (key, value) = (decoder.bytes()?, decoder.bytes()?);
        ours = ours.or((key == METADATA_KEY).then_some(value));
        Some(())
    })?;
    Some(ours)
}

/// Writes a union of null and another type.
fn put_optional<T>(value: Option<T>, out: &mut Vec<u8>, put: impl FnOnce(T, &mut Vec<u8>)) {
    put_length(value.iter().len(), out);
    if let Some(value) = value {
        put(value, out);
    }
}

fn optional<'a, T>(
    decoder: &mut Decoder<'a>,
    take: impl FnOnce(&mut Decoder<'a>) -> Option<T>,
) -> Option<Option<T>> {
    match decoder.length()? {
        0 => Some(None),
        1 => take(decoder).map(Some),
        _ => None,
    }
}

fn hash(decoder: &mut Decoder) -> Option<Hash> {
    decoder.take(size_of::<Hash>())?.try_into().ok()
}
