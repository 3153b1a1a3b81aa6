//! Reads `[{"headers": {...}, "body": "..."}]` as leniently as Flume's Gson does.
//!
//! Clients rely on that: quotes may be single or left out, comments may stand anywhere, `=` or `=>`
//! may stand for `:` and `;` for `,`. A number or a boolean counts as its text.

use std::borrow::Cow;

use super::Refusal;

/// The most headers of one event.
pub const MAX_HEADERS: usize = 1000;

/// How deep a member that is skipped may nest.
const MAX_DEPTH: usize = 128;

/// Room for a string with escapes, so that a log line is copied only once.
const USUAL_BYTES: usize = 256;

/// A header's name, and its value unless that is `null`.
pub type Header<'a> = (Cow<'a, str>, Option<Cow<'a, str>>);

type Text<'a> = Cow<'a, [u8]>;

/// Calls `each` with the body and the headers of every event in `text`, until either fails.
pub fn read(
    text: &[u8],
    mut each: impl FnMut(&[u8], &[Header]) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let mut reader = Reader { text, at: 0 };
    reader.eat("\u{feff}".as_bytes());
    if reader.peek().is_none() || reader.eat_null() {
        return Err(Refusal::failed(reader.expected("an array of events").1));
    }
    let mut headers = Vec::new();
    reader.list(b'[', b']', |reader| {
        if matches!(reader.peek(), Some(b',' | b';' | b']')) || reader.eat_null() {
            return Err(Refusal::failed(reader.expected("an event").1));
        }
        let body = reader.event(&mut headers)?;
        each(&body, &headers)
    })?;
    match reader.peek() {
        None => Ok(()),
        Some(_) => Err(reader.expected("nothing after the array")),
    }
}

struct Reader<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    /// Gives the body, and leaves the headers in `headers`.
    fn event(&mut self, headers: &mut Vec<Header<'a>>) -> Result<Text<'a>, Refusal> {
        let mut body = None;
        headers.clear();
        self.list(b'{', b'}', |reader| match &*reader.name()? {
            b"body" => reader.scalar().map(|text| body = text),
            b"headers" => reader.headers(headers),
            _ => reader.skip(0),
        })?;
        Ok(body.unwrap_or_default())
    }

    fn headers(&mut self, headers: &mut Vec<Header<'a>>) -> Result<(), Refusal> {
        headers.clear();
        if self.eat_null() {
            return Ok(());
        }
        self.list(b'{', b'}', |reader| {
            let name = lossy(reader.name()?);
            headers.push((name, reader.scalar()?.map(lossy)));
            match headers.len() > MAX_HEADERS {
                true => Err(Refusal::too_large("an event has too many headers".into())),
                false => Ok(()),
            }
        })?;
        headers.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        match headers.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            true => Err(self.expected("each header's name only once")),
            false => Ok(()),
        }
    }

    /// Reads an array or an object, with `item` for each of its elements or members.
    fn list(
        &mut self,
        open: u8,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        if !self.eat_mark(open) {
            return Err(self.expected(&format!("`{}`", char::from(open))));
        }
        if self.eat_mark(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            if self.eat_mark(close) {
                return Ok(());
            }
            if !self.eat_mark(b',') && !self.eat_mark(b';') {
                return Err(self.expected(&format!("`,` or `{}`", char::from(close))));
            }
        }
    }

    fn skip(&mut self, depth: usize) -> Result<(), Refusal> {
        match self.peek() {
            _ if depth > MAX_DEPTH => Err(self.expected("less nesting")),
            Some(b'{') => self.list(b'{', b'}', |reader| {
                reader.name().and_then(|_| reader.skip(depth + 1))
            }),
            Some(b'[') => self.list(b'[', b']', |reader| match reader.peek() {
                Some(b',' | b';' | b']') => Ok(()),
                _ => reader.skip(depth + 1),
            }),
            _ => self.string().map(drop),
        }
    }

    /// A member's name, with the colon after it.
    fn name(&mut self) -> Result<Text<'a>, Refusal> {
        let name = self.string()?;
        if self.eat_mark(b':') || self.eat(b"=>") || self.eat(b"=") {
            return Ok(name);
        }
        Err(self.expected("`:`"))
    }

    /// A value that is neither an array nor an object, unless it is `null`.
    fn scalar(&mut self) -> Result<Option<Text<'a>>, Refusal> {
        if matches!(self.peek(), Some(b'"' | b'\'')) {
            return self.string().map(Some);
        }
        if self.eat_null() {
            return Ok(None);
        }
        let word = self.string()?;
        let booleans = [&b"true"[..], b"false"].into_iter();
        let mut boolean = booleans.filter(|known| word.eq_ignore_ascii_case(known));
        Ok(Some(boolean.next().map_or(word, Cow::Borrowed)))
    }

    fn string(&mut self) -> Result<Text<'a>, Refusal> {
        if let Some(quote @ (b'"' | b'\'')) = self.peek() {
            self.at += 1;
            return self.quoted(quote);
        }
        let word = self.word();
        self.at += word.len();
        match word {
            [] => Err(self.expected("a string")),
            _ => Ok(word.into()),
        }
    }

    /// The text without quotes that comes next.
    fn word(&self) -> &'a [u8] {
        let rest = &self.text[self.at..];
        let ends = |byte: &u8| b"{}[]:,;=#/\\".contains(byte) || byte.is_ascii_whitespace();
        &rest[..rest.iter().position(ends).unwrap_or(rest.len())]
    }

    fn quoted(&mut self, quote: u8) -> Result<Text<'a>, Refusal> {
        let mut unescaped = Vec::new();
        loop {
            let rest = &self.text[self.at..];
            let Some(length) = memchr::memchr2(quote, b'\\', rest) else {
                return Err(self.expected("a closing quote"));
            };
            self.at += length + 1;
            if rest[length] == quote && unescaped.is_empty() {
                return Ok(rest[..length].into());
            }
            if unescaped.is_empty() {
                unescaped.reserve(USUAL_BYTES);
            }
            unescaped.extend_from_slice(&rest[..length]);
            if rest[length] == quote {
                return Ok(unescaped.into());
            }
            let escaped = self.escape().ok_or_else(|| self.expected("an escape"))?;
            unescaped.extend_from_slice(escaped.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }

    /// What follows a backslash. As in Java, half of a surrogate pair becomes `?`.
    fn escape(&mut self) -> Option<char> {
        let letter = *self.text.get(self.at)?;
        self.at += 1;
        Some(match letter {
            b'"' | b'\'' | b'\\' | b'/' | b'\n' => letter.into(),
            b'b' => '\x08',
            b'f' => '\x0c',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => {
                let first = unit(&self.text[self.at..])?;
                let second = self.text[self.at + 4..].strip_prefix(b"\\u").and_then(unit);
                let mut decoded = char::decode_utf16([first].into_iter().chain(second));
                let character = decoded.next()?.unwrap_or('?');
                self.at += if character.len_utf16() == 2 { 10 } else { 4 };
                character
            }
            _ => return None,
        })
    }

    /// The next byte that is neither white space nor in a comment.
    fn peek(&mut self) -> Option<u8> {
        loop {
            let rest = &self.text[self.at..];
            self.at += match rest {
                [b' ' | b'\t' | b'\r' | b'\n', ..] => 1,
                [b'#', ..] | [b'/', b'/', ..] => {
                    memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())
                }
                [b'/', b'*', comment @ ..] => match memchr::memmem::find(comment, b"*/") {
                    Some(length) => length + 4,
                    None => return Some(b'/'),
                },
                _ => return rest.first().copied(),
            };
        }
    }

    fn eat_mark(&mut self, mark: u8) -> bool {
        let is_next = self.peek() == Some(mark);
        self.at += usize::from(is_next);
        is_next
    }

    fn eat_null(&mut self) -> bool {
        let is_next =
            matches!(self.peek(), Some(b'n' | b'N')) && self.word().eq_ignore_ascii_case(b"null");
        self.at += if is_next { 4 } else { 0 };
        is_next
    }

    fn eat(&mut self, text: &[u8]) -> bool {
        let is_next = self.text[self.at..].starts_with(text);
        self.at += if is_next { text.len() } else { 0 };
        is_next
    }

    #[cold]
    fn expected(&self, what: &str) -> Refusal {
        Refusal::bad(format!(
            r#"expected {what} at byte {}; send [{{"headers": {{"name": "value"}}, "body": "text"}}]"#,
            self.at
        ))
    }
}

/// The four hexadecimal digits that start `text`.
fn unit(text: &[u8]) -> Option<u16> {
    let add = |sum, &digit| Some(sum << 4 | char::from(digit).to_digit(16)? as u16);
    text.get(..4)?.iter().try_fold(0, add)
}

fn lossy(text: Text) -> Cow<str> {
    match text {
        Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
        Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    /// The events as strict JSON, or the status of the refusal.
    fn events(text: &str) -> Result<Value, u16> {
        let mut events = Vec::new();
        let result = read(text.as_bytes(), |body, headers| {
            let headers = std::collections::BTreeMap::from_iter(headers.to_vec());
            events.push(json!({"body": str::from_utf8(body).unwrap(), "headers": headers}));
            Ok(())
        });
        result.map(|()| events.into()).map_err(|no| no.0.as_u16())
    }

    #[test]
    fn lenient_json_is_read() {
        let text = r#"/* a */ [{headers: {n = 12.50; 'b' => TRUE}, x: [1,,{}], # c
            body: '\ud83d\ude00\ud83d\''}, {"body": null}]"#;
        let first = json!({"headers": {"n": "12.50", "b": "true"}, "body": "😀?'"});
        assert_eq!(
            events(text),
            Ok(json!([first, {"headers": {}, "body": ""}]))
        );
    }

    #[test]
    fn deep_nesting_is_refused_without_using_up_the_stack() {
        assert_eq!(events(&format!("[{{x:{}", "[".repeat(100_000))), Err(400));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn strict_json_means_what_it_means_to_serde(
            sent in vec((any::<String>(), btree_map("(?s).{0,3}", "(?s).{0,3}", 0..3)), 0..4),
        ) {
            let event = |(body, headers)| json!({"body": body, "headers": headers});
            let sent = Value::from_iter(sent.into_iter().map(event));
            prop_assert_eq!(events(&format!("{sent:#}")), Ok(sent));
        }
    }
}
