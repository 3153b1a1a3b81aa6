//! Flume's `ThriftSourceProtocol`. Controls travel in a field that Flume does not know, and skips.

use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TCompactInputProtocol, TCompactOutputProtocol,
    TFieldIdentifier, TInputProtocol, TListIdentifier, TMapIdentifier, TMessageIdentifier,
    TMessageType, TOutputProtocol, TStructIdentifier, TType,
};
use thrift::{ApplicationError, ApplicationErrorKind, Error, Result, TConfiguration};

use super::frame::framed;
use super::parcels::most_bytes;
use super::{Answer, Call, Control, Encoded, MALFORMED, Replier, Reply, Status};
use crate::config::{Property, choices};
use crate::event::{Batch, Event, Pile};

/// Which encoding both ends use.
pub const ENCODING: Property<Encoding> =
    Property::new("protocol", "`compact` or `binary`, as at the other end.").default("compact");

/// The longest frame that Thrift's Java library takes by default.
pub const JAVA_FRAME_BYTES: u64 = 16_384_000;

/// Our field, in arguments and in results. It goes first, so that it is found without decoding.
const CONTROL: i16 = 100;

/// Thrift's encodings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// `TCompactProtocol`.
    Compact,
    /// `TBinaryProtocol`.
    Binary,
}

choices! {
    Encoding { Compact: "compact", Binary: "binary" }
}

type Input<'a> = dyn TInputProtocol + 'a;
type Output<'a> = dyn TOutputProtocol + 'a;

impl Encoding {
    pub(super) fn call(self, serial: u32, control: Option<&[u8]>, batches: &[Batch]) -> Vec<u8> {
        let head = TMessageIdentifier::new("appendBatch", TMessageType::Call, serial as i32);
        self.message(&head, batches.iter().map(most_bytes).sum(), |out| {
            write_struct(out, |out| {
                write_control(out, control)?;
                begin_field(out, 1, TType::List)?;
                let count: usize = batches.iter().map(Batch::len).sum();
                out.write_list_begin(&TListIdentifier::new(TType::Struct, count as i32))?;
                (batches.iter().flat_map(Batch::events)).try_for_each(|it| write_event(out, it))
            })
        })
    }

    pub(super) fn reply(self, bytes: &[u8]) -> Option<(u32, Reply)> {
        let input = &mut *self.input(bytes)?;
        let head = input.read_message_begin().ok()?;
        let (mut status, mut answer) = (None, None);
        let is_reply = head.message_type == TMessageType::Reply;
        read_struct(input, |input, id, kind| {
            match (id, kind) {
                (0, TType::I32) if is_reply => {
                    status = [Status::Ok, Status::Failed]
                        .into_iter()
                        .nth(input.read_i32().ok()? as usize);
                }
                (1, TType::String) if !is_reply => status = Some(Status::Error(text(input)?)),
                (CONTROL, TType::String) => answer = Answer::decode(&input.read_bytes().ok()?),
                _ => input.skip(kind).ok()?,
            }
            Some(())
        })?;
        let status = status?;
        Some((head.sequence_number as u32, Reply { status, answer }))
    }

    pub(super) fn listen(self, bytes: &[u8]) -> Option<Call<'_>> {
        let input = &mut *self.input(bytes)?;
        let head = input.read_message_begin().ok()?;
        input.read_struct_begin().ok()?;
        let first = input.read_field_begin().ok()?;
        let control = match (first.id, first.field_type) {
            (Some(CONTROL), TType::String) => Some(Control::decode(&input.read_bytes().ok()?)),
            _ => None,
        };
        let (events, kind) = match &*head.name {
            "append" => (
                self.encoded(bytes, TType::Struct),
                ApplicationErrorKind::ProtocolError,
            ),
            "appendBatch" => (
                self.encoded(bytes, TType::List),
                ApplicationErrorKind::ProtocolError,
            ),
            // The reply repeats the name.
            name if name.len() > 1024 => return None,
            _ => (
                Encoded::unknown_method(),
                ApplicationErrorKind::UnknownMethod,
            ),
        };
        Some(Call {
            control,
            events: Some(events),
            serial: head.sequence_number as u32,
            replier: Box::new(move |reply| self.write_reply(head, kind, reply)),
        })
    }

    pub(super) fn replier(self, serial: u32) -> Replier {
        let head = TMessageIdentifier::new("appendBatch", TMessageType::Call, serial as i32);
        Box::new(move |reply| self.write_reply(head, ApplicationErrorKind::Unknown, reply))
    }

    /// The events of a call whose argument is of the type `wanted`.
    fn encoded(self, bytes: &[u8], wanted: TType) -> Encoded<'_> {
        let decode = move |pile: &mut Pile, max_memory| {
            let input = &mut *self.input(bytes)?;
            input.read_message_begin().ok()?;
            pile.expect_bytes(bytes.len());
            let mut found = None;
            read_struct(input, |input, id, kind| {
                let count = match kind {
                    _ if (id, kind) != (1, wanted) => return input.skip(kind).ok(),
                    TType::List => {
                        let list = input.read_list_begin().ok()?;
                        (list.element_type == TType::Struct).then_some(list.size)?
                    }
                    _ => 1,
                };
                found = Some(());
                (0..count).try_for_each(|_| {
                    read_event(input, pile)?;
                    (pile.memory() <= max_memory).then_some(())
                })
            })?;
            found
        };
        Encoded(Box::new(move |pile, most| {
            Ok(decode(pile, most).ok_or(MALFORMED)?)
        }))
    }

    fn write_reply(
        self,
        mut head: TMessageIdentifier,
        kind: ApplicationErrorKind,
        reply: &Reply,
    ) -> Vec<u8> {
        if let Status::Error(text) = &reply.status {
            head.message_type = TMessageType::Exception;
            let error = ApplicationError::new(kind, text);
            return self.message(&head, 0, |out| {
                Error::write_application_error_to_out_protocol(&error, out)
            });
        }
        head.message_type = TMessageType::Reply;
        self.message(&head, 0, |out| {
            write_struct(out, |out| {
                write_control(out, reply.answer.map(Answer::encode).as_deref())?;
                begin_field(out, 0, TType::I32)?;
                out.write_i32((reply.status == Status::Failed).into())
            })
        })
    }

    /// No length or count in it can make the library allocate more than the frame has.
    fn input(self, bytes: &[u8]) -> Option<Box<Input<'_>>> {
        let most = Some(bytes.len());
        let limits = (TConfiguration::builder()
            .max_message_size(None)
            .max_frame_size(None))
        .max_string_size(most)
        .max_container_size(most);
        let limits = limits.build().ok()?;
        Some(match self {
            Encoding::Compact => Box::new(TCompactInputProtocol::with_config(bytes, limits)),
            Encoding::Binary => Box::new(TBinaryInputProtocol::with_config(bytes, false, limits)),
        })
    }

    fn message(
        self,
        head: &TMessageIdentifier,
        capacity: usize,
        body: impl FnOnce(&mut Output) -> Result<()>,
    ) -> Vec<u8> {
        framed(&[], capacity, |frame| {
            let limits = TConfiguration::no_limits();
            let out: &mut Output = match self {
                Encoding::Compact => &mut TCompactOutputProtocol::with_config(frame, limits),
                Encoding::Binary => &mut TBinaryOutputProtocol::with_config(frame, true, limits),
            };
            let written = out.write_message_begin(head).and_then(|()| body(out));
            written.expect("memory takes every write");
        })
    }
}

/// The ends of fields, lists, maps and messages take no bytes in either encoding, so are left out.
fn write_struct(out: &mut Output, fields: impl FnOnce(&mut Output) -> Result<()>) -> Result<()> {
    out.write_struct_begin(&TStructIdentifier::new(""))?;
    fields(out)?;
    out.write_field_stop()?;
    out.write_struct_end()
}

fn begin_field(out: &mut Output, id: i16, field_type: TType) -> Result<()> {
    let (name, id) = (None, Some(id));
    out.write_field_begin(&TFieldIdentifier {
        name,
        field_type,
        id,
    })
}

fn write_control(out: &mut Output, control: Option<&[u8]>) -> Result<()> {
    control.map_or(Ok(()), |control| {
        begin_field(out, CONTROL, TType::String)?;
        out.write_bytes(control)
    })
}

fn write_event(out: &mut Output, event: Event) -> Result<()> {
    write_struct(out, |out| {
        begin_field(out, 1, TType::Map)?;
        let count = event.headers().count() as i32;
        out.write_map_begin(&TMapIdentifier::new(TType::String, TType::String, count))?;
        for (name, value) in event.headers() {
            out.write_string(name)?;
            out.write_string(value)?;
        }
        begin_field(out, 2, TType::String)?;
        out.write_bytes(event.body())
    })
}

/// Has `field` take, or skip, each field by its id and type.
fn read_struct(
    input: &mut Input,
    mut field: impl FnMut(&mut Input, i16, TType) -> Option<()>,
) -> Option<()> {
    input.read_struct_begin().ok()?;
    loop {
        match input.read_field_begin().ok()? {
            next if next.field_type == TType::Stop => return input.read_struct_end().ok(),
            next => field(input, next.id?, next.field_type)?,
        }
    }
}

fn read_event(input: &mut Input, pile: &mut Pile) -> Option<()> {
    let (mut headers, mut body) = (Vec::new(), None);
    read_struct(input, |input, id, kind| {
        match (id, kind) {
            (1, TType::Map) => {
                let map = input.read_map_begin().ok()?;
                let is_text = [map.key_type, map.value_type] == [Some(TType::String); 2];
                let count = usize::try_from(map.size).ok();
                let count =
                    count.filter(|&count| count == 0 || (is_text && count <= Pile::MAX_HEADERS))?;
                headers = (0..count)
                    .map(|_| Some((text(input)?, text(input)?)))
                    .collect::<Option<_>>()?;
            }
            (2, TType::String) => body = Some(input.read_bytes().ok()?),
            // Skipping these would lose what the client meant to send.
            (1 | 2, _) => return None,
            _ => input.skip(kind).ok()?,
        }
        Some(())
    })?;
    pile.add(&body?, &headers)
}

/// As in Java, bytes that are not UTF-8 become U+FFFD.
fn text(input: &mut Input) -> Option<String> {
    Some(String::from_utf8_lossy(&input.read_bytes().ok()?).into_owned())
}
