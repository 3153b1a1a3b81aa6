//! What crosses the socket to the JVM: six big-endian 32-bit numbers, a text, and events as Avro
//! records. Both sides come of one build, so the format has no version.

use std::io::{self, Read, Write};

use crate::avro::{Decoder, EventReader};
use crate::event::Pile;

/// The most that the sidecar sends at once.
const MAX_BYTES: u32 = 256 << 20;

/// In the order of the constants in `Message.java`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// To the JVM: make a component. `text` is its role, class and name, the headers of the one
    /// event are its properties, and `number` is for the role to read.
    Open,
    /// To an interceptor: events, in the way `number`; with a `rest` of 1 it sends a beat before
    /// each. To a sink: a turn, before which it forgets its events if `number` is 1. From a source:
    /// a commit, with a `number` of 1 from `processEvent`. To it: `number` more are synced.
    #[default]
    Work,
    /// To the JVM: stop the component; with a `number` of 1, no answer will come any more. From
    /// it: the component has stopped; with a `number` of 1, by an exception.
    Close,
    /// The JVM is alive, or an interceptor is at the event `number`.
    Beat,
    /// The component is open, or its work is done. An interceptor's events come with it. A sink
    /// has committed `number` more, and has yet to take `rest`. A source is drained.
    Done,
    /// An interceptor cannot handle the event at `number`; with a `rest` of 1, for want of a class.
    /// A source's poll has failed or, with no `text`, works again.
    Mishap,
    /// The component did not open, or failed at its work. A sink has committed `number` more
    /// events, and had taken `rest` others. An interceptor gives what it made of its first `rest`.
    Failed,
    /// As `Failed`, and the JVM exits because of it. An interceptor was at the event `number`.
    Fatal,
}

#[derive(Debug, Default)]
pub struct Message {
    pub kind: Kind,
    pub number: u32,
    pub rest: u32,
    pub text: String,
    pub events: Vec<u8>,
}

impl Message {
    pub fn new(kind: Kind, number: u32) -> Message {
        Message {
            kind,
            number,
            ..Message::default()
        }
    }

    /// Writes it for the component `id`.
    pub fn write(&self, id: u32, out: &mut impl Write) -> io::Result<()> {
        let (text, events) = (self.text.len() as u32, self.events.len() as u32);
        let head = [id, self.kind as u32, self.number, self.rest, text, events];
        out.write_all(
            &[
                head.map(u32::to_be_bytes).as_flattened(),
                self.text.as_bytes(),
            ]
            .concat(),
        )?;
        out.write_all(&self.events)
    }

    /// The next message, and the component that it is from.
    pub fn read(input: &mut impl Read) -> io::Result<(u32, Message)> {
        use Kind::*;
        let mut head = [[0; 4]; 6];
        input.read_exact(head.as_flattened_mut())?;
        let [id, kind, number, rest, text, events] = head.map(u32::from_be_bytes);
        let kinds = [Open, Work, Close, Beat, Done, Mishap, Failed, Fatal];
        let kind = kinds.get(kind as usize);
        let kind = kind.filter(|_| text.max(events) <= MAX_BYTES);
        let mut take = |len: u32| {
            let mut bytes = vec![0; len as usize];
            input.read_exact(&mut bytes).map(|()| bytes)
        };
        let message = Message {
            kind: *kind.ok_or(io::ErrorKind::InvalidData)?,
            number,
            rest,
            text: String::from_utf8_lossy(&take(text)?).into_owned(),
            events: take(events)?,
        };
        Ok((id, message))
    }

    /// Adds its events to `pile`.
    pub fn add_to(&self, pile: &mut Pile) -> Result<(), &'static str> {
        let (mut decoder, mut reader) = (Decoder::new(&self.events), EventReader::default());
        while !decoder.rest.is_empty() {
            (reader.read(&mut decoder, pile)).ok_or("the JVM sent a malformed event")?;
        }
        Ok(())
    }
}
