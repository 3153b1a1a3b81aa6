//! The syntax of `java.util.Properties`, with line numbers.

use std::sync::Arc;

use super::{Findings, Origin};

/// One assignment, trimmed as Flume trims it.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The whole key, agent name included.
    pub key: String,
    /// The value, with escapes resolved.
    pub value: String,
    /// Where it starts.
    pub origin: Origin,
    /// Whether the text was UTF-8, as it must be if it is used.
    pub utf8: bool,
    /// The first character of the value that lost a backslash which escapes nothing.
    pub lost_backslash: Option<char>,
    /// The value as the file has it, if references in it were replaced.
    pub written: Option<String>,
    /// The first reference in the value that stands for nothing.
    pub unresolved: Option<String>,
    /// Whether another value refers to this key.
    pub is_variable: bool,
}

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

/// Parts of a line that mark its value as one that is never shown.
const SECRET_WORDS: [&str; 14] = [
    "passw",
    "secret",
    "token",
    "jaas",
    "credential",
    "access.key",
    "apikey",
    "api-key",
    "api_key",
    "auth",
    "bearer",
    // A webhook's secret is its path.
    "endpoint",
    "http://",
    "https://",
];

impl Entry {
    /// Whether the value must stay out of every message.
    pub fn is_secret(&self) -> bool {
        self.written.is_some() || holds_secret(&self.key, &self.value)
    }

    /// Gives the entry the value that its references make. What they bring in may be a secret.
    pub fn substitute(&mut self, value: String) {
        if value != self.value {
            let before = std::mem::replace(&mut self.value, trim(&value));
            self.written.get_or_insert(before);
        }
    }

    /// `message` without what it quotes, between backticks, of text that a reference brought in.
    pub(super) fn redact(&self, message: String) -> String {
        let Some(written) = &self.written else {
            return message;
        };
        let message = message.replace(&format!("`{}`", self.value), &format!("`{written}`"));
        let is_brought_in = |part: &str| {
            self.value.contains(part) && !written.contains(part) && !self.key.contains(part)
        };
        let parts = message.split('`').enumerate();
        let shown = parts.map(|(at, part)| {
            if at % 2 == 1 && is_brought_in(part) {
                "(hidden)"
            } else {
                part
            }
        });
        shown.collect::<Vec<_>>().join("`")
    }
}

fn holds_secret(key: &str, value: &str) -> bool {
    let line = format!("{key}={value}").to_lowercase().replace('\\', "");
    let url_with_login = line.contains("://") && line.contains('@');
    url_with_login || SECRET_WORDS.iter().any(|word| line.contains(word))
}

/// Reads the assignments of the file called `file`, in order.
pub fn parse(file: &str, bytes: &[u8], findings: &Findings) -> Vec<Entry> {
    let file: Arc<str> = file.into();
    let text = String::from_utf8_lossy(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes));
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        findings.error(None, format!("{file} is UTF-16"), "save it as UTF-8");
        return Vec::new();
    }
    let text = text.replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']);
    let mut lines = (1..).zip(lines.map(|line| line.trim_start_matches(BLANKS)));
    let mut entries = Vec::new();
    while let Some((number, first)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut logical = String::new();
        let mut line = first;
        while continues(line) {
            logical.push_str(&line[..line.len() - 1]);
            line = lines.next().map_or("", |(_, next)| next);
        }
        logical.push_str(line);
        entries.extend(entry(&file, number, first, &logical, findings));
    }
    entries
}

fn continues(line: &str) -> bool {
    line.bytes().rev().take_while(|&b| b == b'\\').count() % 2 == 1
}

fn entry(
    file: &Arc<str>,
    line: usize,
    first_line: &str,
    logical: &str,
    findings: &Findings,
) -> Option<Entry> {
    let (raw_key, raw_value) = split(logical);
    let quote = if holds_secret(raw_key, raw_value) {
        format!("{raw_key} = (hidden)")
    } else {
        first_line.chars().take(300).collect()
    };
    let origin = Origin {
        file: file.clone(),
        line,
        quote,
    };
    let Some(((key, _), (value, lost_backslash))) = unescape(raw_key).zip(unescape(raw_value))
    else {
        findings.error(
            Some(&origin),
            r"`\u` must be followed by the four hex digits of a character",
            r"write `\\` for a backslash",
        );
        return None;
    };
    Some(Entry {
        key: trim(&key),
        value: trim(&value),
        origin,
        utf8: !logical.contains(char::REPLACEMENT_CHARACTER),
        lost_backslash,
        written: None,
        unresolved: None,
        is_variable: false,
    })
}

fn trim(text: &str) -> String {
    text.trim_matches(|c| c <= ' ').to_owned()
}

/// Cuts a line at the first `=`, `:` or blank that is not escaped.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c| {
        let ends = !escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    let rest = rest.strip_prefix(['=', ':']).unwrap_or(rest);
    (key, rest.trim_start_matches(BLANKS))
}

/// Resolves escapes, and tells the first that meant nothing. Gives `None` for a malformed `\u`.
fn unescape(raw: &str) -> Option<(String, Option<char>)> {
    let mut units = Vec::with_capacity(raw.len());
    let mut lost = None;
    let mut chars = raw.chars();
    while let Some(c) = chars.next() {
        let resolved = match (c == '\\').then(|| chars.next()).flatten() {
            None => c,
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            Some('u') => {
                let digit = |unit: u32, _| Some(unit << 4 | chars.next()?.to_digit(16)?);
                units.push((0..4).try_fold(0, digit)? as u16);
                continue;
            }
            Some(escaped @ ('\\' | '=' | ':' | ' ' | '#' | '!')) => escaped,
            Some(other) => {
                lost.get_or_insert(other);
                other
            }
        };
        units.extend_from_slice(resolved.encode_utf16(&mut [0; 2]));
    }
    Some((String::from_utf16(&units).ok()?, lost))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Vec<(String, String, usize)> {
        let findings = Findings::default();
        let entries = parse("a.conf", bytes, &findings);
        assert_eq!(findings.into_sorted(), []);
        let plain = |entry: Entry| (entry.key, entry.value, entry.origin.line);
        entries.into_iter().map(plain).collect()
    }

    #[test]
    fn keys_and_values_split_as_in_java() {
        for (line, key, value) in [
            ("a b c", "a", "b c"),
            ("q==x", "q", "=x"),
            ("hdfs://h:9/x", "hdfs", "//h:9/x"),
            ("\t k \t= \"v\" #note  ", "k", "\"v\" #note"),
            (r"a\=b\ c:d", "a=b c", "d"),
            (r"k=a\tb\\\.\u00e9\ud83d\ude00é", "k", "a\tb\\.é😀é"),
            ("k", "k", ""),
            ("k=v\\", "k", "v"),
        ] {
            assert_eq!(read(line.as_bytes()), [(key.into(), value.into(), 1)]);
        }
    }

    #[test]
    fn lines_continue_but_comments_do_not() {
        let text = b"\xef\xbb\xbf# \xb1\x5c\r\na=1\\\r\n  #2\\\\\rb=3\\ \n!c\n\nd=4";
        let expected = [("a", "1#2\\", 2), ("b", "3", 4), ("d", "4", 7)];
        assert_eq!(
            read(text),
            expected.map(|(k, v, n)| (k.into(), v.into(), n))
        );
    }

    #[test]
    fn a_malformed_escape_is_an_error_on_its_line() {
        let findings = Findings::default();
        parse("a.conf", b"a=1\nb=C:\\users", &findings);
        assert!(findings.check().is_err());
        assert_eq!(findings.into_sorted()[0].origin.as_ref().unwrap().line, 2);
    }

    #[test]
    fn secrets_are_not_quoted() {
        let text = b"a.keystore-Password = hunter2\nb = https://me:hunter2@host/";
        let entries = parse("a.conf", text, &Findings::default());
        assert!(entries.iter().all(|e| !e.origin.quote.contains("hunter2")));
    }
}
