//! Declared character sets: where their lines end, and how their bytes become UTF-8.

use std::borrow::Cow;

use encoding_rs::{DecoderResult, EncoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::config::{Value, choices};

/// What one core decodes of a long text.
const PART_BYTES: usize = 128 << 10;

/// A character set, by Java's name for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Charset {
    /// ISO-8859-1, which `encoding_rs` would take for windows-1252.
    Latin1,
    /// `UTF-16`: big-endian unless a byte order mark says otherwise.
    Utf16,
    /// Any other.
    Named(&'static Encoding),
}

/// What becomes of bytes that are not valid in the declared character set.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum BadBytes {
    /// Reading stops before their line.
    Fail,
    /// They become U+FFFD.
    #[default]
    Replace,
    /// They are left out.
    Ignore,
}

impl Charset {
    /// UTF-8.
    pub const UTF_8: Charset = Charset::Named(UTF_8);

    /// The character set of an input that begins with `head`, of which two bytes count.
    pub fn of_input(self, head: &[u8]) -> Charset {
        match self {
            Charset::Utf16 if head.starts_with(b"\xff\xfe") => Charset::Named(UTF_16LE),
            Charset::Utf16 => Charset::Named(UTF_16BE),
            other => other,
        }
    }

    /// The bytes of LF.
    pub fn newline(self) -> &'static [u8] {
        match self {
            Charset::Named(encoding) if encoding == UTF_16LE => b"\n\0",
            Charset::Named(encoding) if encoding == UTF_16BE => b"\0\n",
            Charset::Utf16 => b"\0\n",
            _ => b"\n",
        }
    }

    /// `bytes` as UTF-8, or the offset of a bad byte under [`BadBytes::Fail`].
    pub fn decode(self, bytes: &[u8], bad: BadBytes) -> Result<Cow<'_, str>, usize> {
        let encoding = match self {
            Charset::Latin1 => return Ok(encoding_rs::mem::decode_latin1(bytes)),
            Charset::Utf16 => UTF_16BE,
            Charset::Named(encoding) => encoding,
        };
        if bad == BadBytes::Replace {
            return Ok(decode_in_parts(encoding, bytes));
        }
        if let Some(text) = encoding.decode_without_bom_handling_and_without_replacement(bytes) {
            return Ok(text);
        }
        let mut decoder = encoding.new_decoder_without_bom_handling();
        let mut text = String::new();
        let mut piece = "\0".repeat(1024);
        let mut at = 0;
        loop {
            let (result, read, written) =
                decoder.decode_to_str_without_replacement(&bytes[at..], &mut piece, true);
            text.push_str(&piece[..written]);
            at += read;
            match (result, bad) {
                (DecoderResult::InputEmpty, _) => return Ok(text.into()),
                (DecoderResult::OutputFull, _) | (_, BadBytes::Ignore) => {}

                (DecoderResult::Malformed(length, after), _) => {
                    return Err(at.saturating_sub(usize::from(length + after)));
                }
            }
        }
    }

    /// `text` in this character set. As in Java, what it lacks becomes `?`.
    pub fn encode(self, text: &str) -> Vec<u8> {
        let units = text.encode_utf16();
        match self {
            Charset::Latin1 => text.chars().map(|c| c.try_into().unwrap_or(b'?')).collect(),
            Charset::Utf16 => {
                let marked = [0xfeff].into_iter().chain(units);
                marked.flat_map(u16::to_be_bytes).collect()
            }
            Charset::Named(e) if e == UTF_16BE => units.flat_map(u16::to_be_bytes).collect(),
            Charset::Named(e) if e == UTF_16LE => units.flat_map(u16::to_le_bytes).collect(),
            Charset::Named(encoding) => encode_with(encoding, text),
        }
    }
}

/// Where ASCII stands for itself, an LF is no part of another character, so each side of it can be
/// decoded alone.
fn decode_in_parts<'a>(encoding: &'static Encoding, bytes: &'a [u8]) -> Cow<'a, str> {
    let is_worth_it = bytes.len() >= 2 * PART_BYTES
        && encoding != UTF_8
        && encoding.is_ascii_compatible()
        && !bytes.is_ascii();
    let newline = || memchr::memrchr(b'\n', &bytes[..bytes.len() / 2]);
    let Some(at) = is_worth_it.then(newline).flatten() else {
        return encoding.decode_without_bom_handling(bytes).0;
    };
    let (front, back) = bytes.split_at(at + 1);
    let (front, back) = rayon::join(
        || decode_in_parts(encoding, front),
        || decode_in_parts(encoding, back),
    );
    front + back
}

fn encode_with(encoding: &'static Encoding, mut text: &str) -> Vec<u8> {
    let mut encoder = encoding.new_encoder();
    let mut bytes = Vec::new();
    let mut piece = [0; 1024];
    loop {
        let (result, read, written) =
            encoder.encode_from_utf8_without_replacement(text, &mut piece, true);
        bytes.extend_from_slice(&piece[..written]);
        text = &text[read..];
        match result {
            EncoderResult::InputEmpty => return bytes,
            EncoderResult::OutputFull => {}
            EncoderResult::Unmappable(_) => bytes.push(b'?'),
        }
    }
}

impl Value for Charset {
    fn parse(text: &str) -> Result<Self, String> {
        let label = match text.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "iso88591" | "latin1" | "l1" => return Ok(Charset::Latin1),
            "utf16" => return Ok(Charset::Utf16),
            "usascii" | "ascii" => "utf-8",
            "cp936" | "ms936" => "gbk",
            "cp932" => "shift_jis",
            "cp949" | "ms949" => "euc-kr",
            "cp950" | "ms950" => "big5",
            _ => text,
        };
        let encoding = Encoding::for_label_no_replacement(label.as_bytes());
        let expected = "a character set such as UTF-8, UTF-16LE, ISO-8859-1 or GB18030";
        encoding.map(Charset::Named).ok_or(expected.into())
    }
}

choices! { BadBytes { Fail: "FAIL", Replace: "REPLACE", Ignore: "IGNORE" } }

#[cfg(test)]
mod tests {
    use encoding_rs::{BIG5, EUC_JP, GB18030, ISO_2022_JP, SHIFT_JIS};

    use super::*;

    #[test]
    fn any_bytes_give_the_same_text_in_parts_as_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        for encoding in [GB18030, BIG5, SHIFT_JIS, EUC_JP, ISO_2022_JP, UTF_16LE].repeat(4) {
            let bytes = Vec::from_iter((0..5 * PART_BYTES).map(|_| random.u8(..)));
            let whole = encoding.decode_without_bom_handling(&bytes).0;
            assert!(decode_in_parts(encoding, &bytes) == whole, "{encoding:?}");
        }
    }
}
