//! Turns events into the bytes of a file.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::config::Value;
use crate::event::{Batch, Event};

/// Flume's serializers. The order of the variants is part of the format of claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Text,
    HeaderAndText,
}

/// The same events always give the same bytes, so that a claim can be finished again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Serializer {
    pub format: Format,
    pub append_newline: bool,
}

impl Value for Format {
    fn parse(text: &str) -> Result<Self, String> {
        let class = text.strip_prefix("org.apache.flume.serialization.");
        match (text.to_ascii_lowercase().as_str(), class) {
            ("text", _) | (_, Some("BodyTextEventSerializer$Builder")) => Ok(Format::Text),
            ("header_and_text", _) | (_, Some("HeaderAndBodyTextEventSerializer$Builder")) => {
                Ok(Format::HeaderAndText)
            }
            _ => Err("text or header_and_text".into()),
        }
    }
}

impl Serializer {
    pub fn serialize(self, batch: &Batch) -> Bytes {
        if self.format == Format::Text && self.append_newline {
            return batch.text().clone();
        }
        let mut out = Vec::with_capacity(batch.bytes());
        for event in batch.events() {
            if self.format == Format::HeaderAndText {
                write_headers(event, &mut out);
                out.push(b' ');
            }
            out.extend_from_slice(event.body());
            if self.append_newline {
                out.push(b'\n');
            }
        }
        out.into()
    }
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
