//! Turns events into the bytes of a file.

mod avro;
mod codec;

use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wal::disk::Disk;

use crate::config::{Declaration, Property, Settings, Value};
use crate::event::{Batch, Event};

pub use avro::Container;
pub use codec::Codec;

/// The same events always give the same bytes, so that a claim can be finished again. The order
/// of the variants is part of the format of claims.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Serializer {
    Text { append_newline: bool },
    HeaderAndText { append_newline: bool },
    AvroEvent(Container),
}

/// The properties that choose a serializer. Each type of sink has its own names for them.
pub struct Properties {
    format: Property<Format>,
    append_newline: Property<bool>,
    codec: Property<Codec>,
    block_bytes: Property<usize>,
}

enum Format {
    Text,
    HeaderAndText,
    AvroEvent,
}

impl Value for Format {
    fn parse(text: &str) -> Result<Self, String> {
        let class = text.strip_prefix("org.apache.flume.serialization.");
        match (text.to_ascii_lowercase().as_str(), class) {
            ("text", _) | (_, Some("BodyTextEventSerializer$Builder")) => Ok(Format::Text),
            ("header_and_text", _) | (_, Some("HeaderAndBodyTextEventSerializer$Builder")) => {
                Ok(Format::HeaderAndText)
            }
            ("avro_event", _) | (_, Some("FlumeEventAvroEventSerializer$Builder")) => {
                Ok(Format::AvroEvent)
            }
            _ => Err("text, header_and_text or avro_event".into()),
        }
    }
}

impl Properties {
    /// Takes a sink's names for `serializer`, `appendNewline`, `compressionCodec` and `syncIntervalBytes`.
    pub const fn named([format, append_newline, codec, block_bytes]: [&'static str; 4]) -> Self {
        Properties {
            format: Property::new(format, "`text`, `header_and_text` or `avro_event`.")
                .default("text"),
            append_newline: Property::new(
                append_newline,
                "Whether an LF follows each event of text.",
            )
            .default("true"),
            codec: Property::new(
                codec,
                "For `avro_event`: `null`, `deflate`, `snappy`, `bzip2`, `xz` or `zstandard`.",
            )
            .default("null"),
            block_bytes: Property::new(
                block_bytes,
                "For `avro_event`: a block ends at this size, and at each sync.",
            )
            .default("2048000"),
        }
    }

    pub const fn declarations(&self) -> [Declaration; 4] {
        [
            self.format.declaration,
            self.append_newline.declaration,
            self.codec.declaration,
            self.block_bytes.declaration,
        ]
    }

    pub fn read(&self, settings: &Settings) -> Serializer {
        let (append_newline, container) =
            (settings.get(&self.append_newline), self.container(settings));
        match settings.get(&self.format) {
            Format::Text => Serializer::Text { append_newline },
            Format::HeaderAndText => Serializer::HeaderAndText { append_newline },
            Format::AvroEvent => Serializer::AvroEvent(container),
        }
    }

    /// What the settings say of an Avro file.
    pub fn container(&self, settings: &Settings) -> Container {
        let (codec, block_bytes) = (settings.get(&self.codec), settings.get(&self.block_bytes));
        if !codec.is_built_in() {
            let message = format!("this flume-wal was built without `{}`", codec.name());
            settings.error(
                self.codec.declaration.name,
                message,
                "build it with the feature `codecs`",
            );
        }
        Container {
            codec,
            block_bytes,
            marker: [0; 16],
        }
    }
}

/// What sets the blocks of one file apart.
pub fn random_marker(disk: &dyn Disk) -> [u8; 16] {
    (u128::from(disk.random()) << 64 | u128::from(disk.random())).to_le_bytes()
}

impl Serializer {
    /// The serializer of a new file. It must serve for all of that file, after a crash too.
    pub fn for_new_file(self, disk: &dyn Disk) -> Serializer {
        match self {
            Serializer::AvroEvent(_) => self.with_marker(random_marker(disk)),
            text => text,
        }
    }

    /// The serializer of the file that has `marker`.
    pub fn with_marker(mut self, marker: [u8; 16]) -> Serializer {
        if let Serializer::AvroEvent(container) = &mut self {
            container.marker = marker;
        }
        self
    }

    /// What a file starts with, if anything.
    pub fn header(&self) -> Option<Vec<u8>> {
        match self {
            Serializer::AvroEvent(container) => Some(container.header()),
            _ => None,
        }
    }

    /// The bytes to append for `batches`.
    pub fn serialize<'a>(
        &self,
        batches: impl Iterator<Item = &'a Batch>,
    ) -> io::Result<Vec<Bytes>> {
        match self {
            Serializer::Text {
                append_newline: true,
            } => Ok(batches.map(|batch| batch.text().clone()).collect()),
            Serializer::AvroEvent(container) => container.blocks(batches.flat_map(Batch::events)),
            _ => Ok(batches
                .map(|batch| self.serialize_events(batch.events()))
                .collect::<io::Result<Vec<_>>>()?
                .concat()),
        }
    }

    /// The bytes to append for `events`.
    pub fn serialize_events<'a>(
        &self,
        events: impl Iterator<Item = Event<'a>>,
    ) -> io::Result<Vec<Bytes>> {
        match *self {
            Serializer::Text { append_newline } => Ok(vec![text(events, false, append_newline)]),
            Serializer::HeaderAndText { append_newline } => {
                Ok(vec![text(events, true, append_newline)])
            }
            Serializer::AvroEvent(container) => container.blocks(events),
        }
    }
}

fn text<'a>(
    events: impl Iterator<Item = Event<'a>>,
    with_headers: bool,
    append_newline: bool,
) -> Bytes {
    let mut out = Vec::new();
    for event in events {
        if with_headers {
            write_headers(event, &mut out);
            out.push(b' ');
        }
        out.extend_from_slice(event.body());
        if append_newline {
            out.push(b'\n');
        }
    }
    out.into()
}

/// Writes `{k=v, k2=v2}`, as Java prints a map.
pub fn write_headers(event: Event, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, (name, value)) in event.headers().enumerate() {
        for part in [if index == 0 { "" } else { ", " }, name, "=", value] {
            out.extend_from_slice(part.as_bytes());
        }
    }
    out.push(b'}');
}
