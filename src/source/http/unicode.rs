//! The encodings other than UTF-8 that a JSON request may declare. Its bodies are stored in them.

use encoding_rs::UTF_16BE;

use crate::source::lines::Charset;

#[derive(Clone, Copy)]
pub enum Wide {
    Utf16,
    Utf32,
}

impl Wide {
    /// `bytes` as UTF-8. They are big-endian unless a byte order mark says otherwise.
    pub fn decode(self, bytes: &[u8]) -> String {
        let number = match self {
            Wide::Utf16 => return UTF_16BE.decode(bytes).0.into_owned(),
            Wide::Utf32 if bytes.starts_with(b"\xff\xfe\0\0") => u32::from_le_bytes,
            Wide::Utf32 => u32::from_be_bytes,
        };
        let character = |unit: &[u8]| char::from_u32(number(unit.try_into().ok()?));
        let characters = bytes.chunks(4).map(character);
        characters
            .map(|found| found.unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect()
    }

    /// `text` as Java encodes it.
    pub fn encode(self, text: &str) -> Vec<u8> {
        match self {
            _ if text.is_empty() => Vec::new(),
            Wide::Utf16 => Charset::Utf16.encode(text),
            Wide::Utf32 => text
                .chars()
                .flat_map(|c| u32::from(c).to_be_bytes())
                .collect(),
        }
    }
}
