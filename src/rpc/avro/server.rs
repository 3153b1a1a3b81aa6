//! Reads calls and writes replies.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value;

use super::{
    FLUME_HASH, Hash, Match, OWN_HASH, OWN_TEXT, hash, metadata, optional, put_metadata,
    put_optional,
};
use crate::avro::{Decoder, EventReader, Field, Schema, put_bytes, put_length};
use crate::event::Pile;
use crate::rpc::frame::framed;
use crate::rpc::{Answer, Call, Control, Encoded, Frame, MALFORMED, Replier, Reply, Status};

/// Beyond this many, a client is asked for its text again.
const MAX_KNOWN: usize = 64;
/// Flume's own takes 1,334.
const MAX_TEXT_BYTES: usize = 64 << 10;

const INCOMPATIBLE: &str = "the client's protocol has no event record with a map of strings \
                            called `headers` and bytes called `body`";

/// The fields of a client's event record, unless they cannot be read as Flume's.
type Layout = Rc<Option<Vec<Field>>>;

/// The protocols that clients have told one source, by their hashes.
#[derive(Clone, Default)]
pub struct KnownClients(Rc<RefCell<HashMap<Hash, Layout>>>);

/// One connection.
pub struct Server {
    known: KnownClients,
    /// Once a handshake has succeeded.
    layout: Option<Layout>,
}

impl Server {
    pub fn new(known: KnownClients) -> Server {
        let layout = None;
        Server { known, layout }
    }

    pub fn call<'a>(&mut self, frame: &'a Frame) -> Option<Call<'a>> {
        let mut decoder = Decoder::new(&frame.bytes);
        let (outcome, mut control) = match self.layout {
            Some(_) => (None, None),
            None => (self.handshake(&mut decoder)).map(|(it, control)| (Some(it), control))?,
        };
        let mut events = None;
        if let Some(layout) = self.layout.clone() {
            control = metadata(&mut decoder)?.or(control);
            events = match decoder.bytes()? {
                b"" => None,
                b"append" => Some(encoded(decoder.rest, layout, false)),
                b"appendBatch" => Some(encoded(decoder.rest, layout, true)),
                _ => Some(Encoded::unknown_method()),
            };
        }
        let (serial, is_run) = (frame.serial, events.is_some());
        Some(Call {
            control: control.map(Control::decode),
            events,
            serial,
            replier: Box::new(move |reply| write(serial, outcome, is_run, reply)),
        })
    }

    fn handshake<'a>(&mut self, decoder: &mut Decoder<'a>) -> Option<(Match, Option<&'a [u8]>)> {
        let (client, text) = (hash(decoder)?, optional(decoder, Decoder::bytes)?);
        let (server, control) = (hash(decoder)?, optional(decoder, metadata)?.flatten());
        self.layout = self.known.layout(client, text);
        let outcome = match (&self.layout, server) {
            (None, _) => Match::None,
            (Some(_), FLUME_HASH | OWN_HASH) => Match::Both,
            (Some(_), _) => Match::Client,
        };
        Some((outcome, control))
    }
}

impl KnownClients {
    fn layout(&self, client: Hash, text: Option<&[u8]>) -> Option<Layout> {
        let mut known = self.0.borrow_mut();
        match (client, text) {
            (FLUME_HASH | OWN_HASH, _) => Some(Rc::new(Some(Field::FLUME.into()))),
            (_, None) => known.get(&client).cloned(),
            (_, Some(text)) => {
                if known.len() >= MAX_KNOWN {
                    known.clear();
                }
                let layout = Rc::new(fields(text));
                known.insert(client, layout.clone());
                Some(layout)
            }
        }
    }
}

/// The fields of the event record in a protocol's `text`.
fn fields(text: &[u8]) -> Option<Vec<Field>> {
    let text = Some(text).filter(|text| text.len() <= MAX_TEXT_BYTES)?;
    let protocol: Value = serde_json::from_slice(text).ok()?;
    let is_event = |it: &&Value| {
        it["name"]
            .as_str()
            .is_some_and(|it| it.ends_with("AvroFlumeEvent"))
    };
    let record = protocol["types"].as_array()?.iter().find(is_event)?;
    // A type is its name, or an object that has the name and remarks for a code generator.
    let is = |kind: &Value, name: &str| kind == name || kind["type"] == name;
    let field = |field: &Value| {
        let kind = &field["type"];
        match field["name"].as_str()? {
            "headers" => {
                (is(kind, "map") && is(&kind["values"], "string")).then_some(Field::Headers)
            }
            "body" => (is(kind, "bytes") || is(kind, "string")).then_some(Field::Body),
            _ => Schema::parse(kind.to_string().as_bytes()).map(|it| Field::Other(it.into())),
        }
    };
    let fields: Vec<_> = record["fields"]
        .as_array()?
        .iter()
        .map(field)
        .collect::<Option<_>>()?;
    let count = |wanted: fn(&&Field) -> bool| fields.iter().filter(wanted).count();
    let counts = (
        count(|it| matches!(it, Field::Headers)),
        count(|it| matches!(it, Field::Body)),
    );
    (counts == (1, 1)).then_some(fields)
}

fn encoded(bytes: &[u8], layout: Layout, is_array: bool) -> Encoded<'_> {
    Encoded(Box::new(move |pile: &mut Pile, max_memory| {
        let mut reader = EventReader::new(layout.as_deref().ok_or(INCOMPATIBLE)?);
        let mut decoder = Decoder::wary(bytes);
        pile.expect_bytes(bytes.len());
        let mut read = |decoder: &mut _| {
            reader.read(decoder, pile)?;
            (pile.memory() <= max_memory).then_some(())
        };
        let done = if is_array {
            decoder.items(read)
        } else {
            read(&mut decoder)
        };
        Ok(done.ok_or(MALFORMED)?)
    }))
}

pub fn replier(serial: u32) -> Replier {
    Box::new(move |reply| write(serial, None, true, reply))
}

/// A call that is not run, or has no name, gets only the end of its handshake.
fn write(serial: u32, handshake: Option<Match>, is_run: bool, reply: &Reply) -> Vec<u8> {
    let answer = reply.answer.map(Answer::encode);
    framed(&[serial, 1], 0, |out| {
        if let Some(outcome) = handshake {
            let tells = outcome != Match::Both;
            put_length(outcome as usize, out);
            put_optional(tells.then_some(OWN_TEXT.as_bytes()), out, put_bytes);
            put_optional(tells.then_some(OWN_HASH), out, |hash, out| out.extend(hash));
            put_optional(answer.as_deref().map(Some), out, put_metadata);
        }
        if is_run {
            put_metadata(answer.as_deref(), out);
            out.push(matches!(reply.status, Status::Error(_)).into());
            // A `Status`, or which of the errors: the one that is a string.
            put_length(usize::from(reply.status == Status::Failed), out);
            if let Status::Error(text) = &reply.status {
                put_bytes(text.as_bytes(), out);
            }
        }
    })
}
