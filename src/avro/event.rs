//! Flume's event as an Avro record: a map of headers, then the body.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Decoder, Schema, put_bytes, put_map};
use crate::event::{Batch, Event, Pile};

/// One field of a writer's record.
#[derive(Clone)]
pub enum Field {
    /// The map of strings.
    Headers,
    /// The bytes.
    Body,
    /// One that Flume does not know, and skips.
    Other(Arc<Schema>),
}

/// A name and its value.
type Header<'a> = (Cow<'a, str>, Cow<'a, str>);

/// Reads events from one buffer.
pub struct EventReader<'a> {
    fields: &'a [Field],
    /// The last event's headers, encoded and decoded. The next event mostly has the same.
    encoded: &'a [u8],
    headers: Vec<Header<'a>>,
}

/// Writes one event.
pub fn put_event(event: Event, out: &mut Vec<u8>) {
    put_headers(event, out);
    put_bytes(event.body(), out);
}

/// Writes all events of `batch`, one after the other.
pub fn put_events(batch: &Batch, out: &mut Vec<u8>) {
    let Some(first) = batch.events().next().filter(|_| batch.is_uniform()) else {
        return batch.events().for_each(|event| put_event(event, out));
    };
    let mut headers = Vec::new();
    put_headers(first, &mut headers);
    for event in batch.events() {
        out.extend_from_slice(&headers);
        put_bytes(event.body(), out);
    }
}

fn put_headers(event: Event, out: &mut Vec<u8>) {
    put_map(event.headers().count(), event.headers(), out);
}

impl Field {
    /// Those of Flume's own record.
    pub const FLUME: &[Field] = &[Field::Headers, Field::Body];
}

impl Default for EventReader<'_> {
    fn default() -> Self {
        EventReader::new(Field::FLUME)
    }
}

impl<'a> EventReader<'a> {
    /// A reader of records with these fields.
    pub fn new(fields: &'a [Field]) -> Self {
        EventReader {
            fields,
            encoded: &[0],
            headers: Vec::new(),
        }
    }

    /// Adds the next event to `pile`. Gives `None`, and adds nothing, if it is malformed or beyond
    /// the limits of [`Pile::add`].
    pub fn read(&mut self, decoder: &mut Decoder<'a>, pile: &mut Pile) -> Option<()> {
        let (body, headers) = self.decode(decoder)?;
        pile.add(body, headers)
    }

    /// The body and the headers of the next event, unless it is malformed.
    pub fn decode(&mut self, decoder: &mut Decoder<'a>) -> Option<(&'a [u8], &[Header<'a>])> {
        let mut body = None;
        for field in self.fields {
            match field {
                Field::Headers => self.read_headers(decoder)?,
                Field::Body => body = Some(decoder.bytes()?),
                Field::Other(schema) => schema.record(decoder).map(drop)?,
            }
        }
        Some((body?, &self.headers))
    }

    /// As in Java, bytes that are not UTF-8 become U+FFFD.
    fn read_headers(&mut self, decoder: &mut Decoder<'a>) -> Option<()> {
        let start = decoder.rest;
        if start.starts_with(self.encoded) {
            return decoder.take(self.encoded.len()).map(drop);
        }
        let mut headers = std::mem::take(&mut self.headers);
        headers.clear();
        self.encoded = &[0];
        decoder.items(|decoder| {
            let mut text = || decoder.bytes().map(String::from_utf8_lossy);
            headers.push((text()?, text()?));
            (headers.len() <= Pile::MAX_HEADERS).then_some(())
        })?;
        (self.encoded, self.headers) = (&start[..start.len() - decoder.rest.len()], headers);
        Some(())
    }
}
