//! The `logger` sink: Flume's line for each event, on standard error.

use std::collections::VecDeque;
use std::io::Write;

use super::serializer::write_headers;
use super::{Appetite, Events, Failure, Guarantee, OpenClaim, Outcome, Sink, Stage};
use crate::config::{Component, Property};
use crate::event::Event;
use crate::text::printable;

const MAX_BYTES: Property<usize> =
    Property::new("maxBytesToLog", "How many bytes of each body are shown.").default("16");

pub const LOGGER: Component<Box<dyn Sink>> = Component {
    name: "logger",
    class: "org.apache.flume.sink.LoggerSink",
    doc: "Shows each event's headers and the start of its body on standard error, whatever the log level.",
    properties: &[MAX_BYTES.declaration],
    build: |settings| {
        Ok(Box::new(Logger {
            max_bytes: settings.get(&MAX_BYTES),
            staged: VecDeque::new(),
        }))
    },
};

const ROW_BYTES: usize = 16;

struct Logger {
    max_bytes: usize,
    staged: VecDeque<Events>,
}

impl Sink for Logger {
    fn guarantee(&self) -> Guarantee {
        Guarantee::Weaker("may show its last events again after a crash, and counts those")
    }

    fn appetite(&self, _: &dyn wal::disk::Disk) -> Appetite {
        Appetite {
            events: 16_384,
            bytes: wal::FRAME_BYTES,
            ..Appetite::default()
        }
    }

    fn stage(&mut self, events: Events, stage: &mut Stage) -> Result<(), Failure> {
        stage.claim(events.numbers().clone(), Vec::new());
        self.staged.push_back(events);
        Ok(())
    }

    fn finish(&mut self, _: &mut OpenClaim) -> Result<Outcome, Failure> {
        let Some(events) = self.staged.pop_front() else {
            return Ok(Outcome::Unknown);
        };
        let prefix = format!("{:.6}  INFO ", jiff::Timestamp::now());
        let mut lines = Vec::new();
        for event in events.batches().flat_map(|batch| batch.events()) {
            lines.extend_from_slice(prefix.as_bytes());
            describe(event, self.max_bytes, &mut lines);
        }
        std::io::stderr().write_all(&lines)?;
        Ok(Outcome::Done)
    }

    fn reset(&mut self) {
        self.staged.clear();
    }
}

fn describe(event: Event, max_bytes: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(b"Event: { headers:");
    let start = out.len();
    write_headers(event, out);
    if !out[start..].iter().all(|&byte| is_shown(byte)) {
        let headers = printable(&out.split_off(start));
        out.extend_from_slice(headers.as_bytes());
    }
    out.extend_from_slice(b" body:");
    let body = event.body();
    for (row, bytes) in body[..body.len().min(max_bytes)]
        .chunks(ROW_BYTES)
        .enumerate()
    {
        if row > 0 {
            out.extend_from_slice(format!("\n{:08X}", row * ROW_BYTES).as_bytes());
        }
        let mut cells = [b' '; 1 + 3 * ROW_BYTES];
        for (cell, byte) in cells[1..].chunks_mut(3).zip(bytes) {
            let digit = |value: u8| b"0123456789ABCDEF"[usize::from(value)];
            (cell[0], cell[1]) = (digit(byte >> 4), digit(byte & 15));
        }
        out.extend_from_slice(&cells);
        out.extend(
            bytes
                .iter()
                .map(|&byte| if is_shown(byte) { byte } else { b'.' }),
        );
    }
    out.extend_from_slice(b" }\n");
}

fn is_shown(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::BatchBuilder;

    #[test]
    fn events_are_shown_as_flume_shows_them_but_cannot_drive_the_terminal() {
        let mut builder = BatchBuilder::default();
        builder.push(b"hi\r").push(b"").push(b"0123456789abcdefXYZ");
        builder.header("b", "\x1b[2J").header("a", "é");
        let (batch, mut out) = (builder.finish(0), Vec::new());
        batch
            .events()
            .for_each(|event| describe(event, 17, &mut out));
        let expected = format!(
            "Event: {{ headers:{{}} body: 68 69 0D{:40}hi. }}\n\
             Event: {{ headers:{{}} body: }}\n\
             Event: {{ headers:{{a=é, b=\\u{{1b}}[2J}} body: \
             30 31 32 33 34 35 36 37 38 39 61 62 63 64 65 66 0123456789abcdef\n\
             00000010 58{:46}X }}\n",
            "", ""
        );
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
