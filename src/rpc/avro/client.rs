//! Writes calls and reads replies.

use super::{
    FLUME_HASH, Hash, Match, OWN_HASH, OWN_TEXT, hash, metadata, optional, put_metadata,
    put_optional,
};
use crate::avro::{Decoder, put_bytes, put_events, put_length};
use crate::event::Batch;
use crate::rpc::frame::framed;
use crate::rpc::parcels::most_bytes;
use crate::rpc::{Answer, Control, Reply, Status};

/// What a server makes of a greeting.
pub enum Greeted {
    /// Calls may follow.
    Ready(Option<Answer>),
    /// It wants our protocol's text. This is its own hash.
    Stranger(Hash),
}

/// A handshake with the call that has no name and does nothing. A server whose hash is given gets
/// our protocol's text.
pub fn greeting(serial: u32, server: Option<Hash>) -> Vec<u8> {
    framed(&[serial, 1], 0, |out| {
        out.extend(server.map_or(FLUME_HASH, |_| OWN_HASH));
        put_optional(server.map(|_| OWN_TEXT.as_bytes()), out, put_bytes);
        out.extend(server.unwrap_or(FLUME_HASH));
        put_optional(Some(Some(&Control::Hello.encode()[..])), out, put_metadata);
        put_metadata(None, out);
        put_bytes(b"", out);
    })
}

pub fn greeted(bytes: &[u8]) -> Option<Greeted> {
    let mut decoder = Decoder::new(bytes);
    let outcome = *[Match::Both, Match::Client, Match::None].get(decoder.length()?)?;
    optional(&mut decoder, Decoder::bytes)?;
    let server = optional(&mut decoder, hash)?;
    let answer = optional(&mut decoder, metadata)?.flatten();
    Some(match outcome {
        Match::None => Greeted::Stranger(server?),
        _ => Greeted::Ready(answer.and_then(Answer::decode)),
    })
}

pub fn call(serial: u32, control: Option<&[u8]>, batches: &[Batch]) -> Vec<u8> {
    framed(&[serial, 1], batches.iter().map(most_bytes).sum(), |out| {
        put_metadata(control, out);
        put_bytes(b"appendBatch", out);
        let count = batches.iter().map(Batch::len).sum();
        if count > 0 {
            put_length(count, out);
            batches.iter().for_each(|batch| put_events(batch, out));
        }
        put_length(0, out);
    })
}

pub fn reply(bytes: &[u8]) -> Option<Reply> {
    let mut decoder = Decoder::new(bytes);
    let answer = metadata(&mut decoder)?.and_then(Answer::decode);
    let status = match (decoder.take(1)?, decoder.length()?) {
        ([0], 0) => Status::Ok,
        ([0], 1) => Status::Failed,
        ([1], 0) => Status::Error(String::from_utf8_lossy(decoder.bytes()?).into_owned()),
        _ => return None,
    };
    Some(Reply { status, answer })
}
