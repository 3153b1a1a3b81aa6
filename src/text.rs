//! Makes users' text safe to show.

use std::ffi::OsStr;
use std::fmt::Write;

/// `bytes` as one line that cannot drive a terminal: control characters, the marks that reorder
/// text and bytes that are not UTF-8 become escapes.
pub fn printable(bytes: &[u8]) -> String {
    let mut shown = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if drives_terminal(c) {
                shown.extend(c.escape_default());
            } else {
                shown.push(c);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(shown, "\\x{byte:02x}");
        }
    }
    shown
}

/// The same JSON, with the escapes that a terminal needs and JSON does not demand.
pub fn printable_json(json: String) -> String {
    let is_left = |c: char| c >= '\x7f' && drives_terminal(c);
    if !json.contains(is_left) {
        return json;
    }
    let escape = |c: char| {
        if is_left(c) {
            format!("\\u{:04x}", c as u32)
        } else {
            c.into()
        }
    };
    json.chars().map(escape).collect()
}

fn drives_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `word` as one argument of a shell command, which is itself [`printable`].
pub fn shell_word(word: impl AsRef<OsStr>) -> String {
    let bytes = word.as_ref().as_encoded_bytes();
    let (shown, plain) = (printable(bytes), |c: char| {
        c.is_ascii_alphanumeric() || "/._-+=:,@".contains(c)
    });
    if shown.as_bytes() != bytes {
        let escape = |&byte: &u8| match plain(byte.into()) {
            true => char::from(byte).to_string(),
            false => format!("\\x{byte:02x}"),
        };
        format!("$'{}'", String::from_iter(bytes.iter().map(escape)))
    } else if !shown.is_empty() && shown.chars().all(plain) {
        shown
    } else {
        format!("'{}'", shown.replace('\'', r"'\''"))
    }
}

/// `name` as one harmless component of a path. Different names give different components.
pub fn path_component(name: &str) -> String {
    let mut component = String::with_capacity(name.len());
    for c in name.chars() {
        if matches!(c, '/' | '%' | '.') || c.is_ascii_control() {
            let _ = write!(component, "%{:02X}", c as u32);
        } else {
            component.push(c);
        }
    }
    component
}

/// `count` and `noun`, which takes an `s` unless there is one.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_stray_bytes_become_escapes() {
        let shown = printable(b"\x1b[2J\xc3\xa9\n\xff\xc2\x9b");
        assert_eq!(shown, r"\u{1b}[2Jé\n\xff\u{9b}");
    }

    #[test]
    fn a_name_cannot_leave_its_directory() {
        assert_eq!(path_component("../%é"), "%2E%2E%2F%25é");
    }

    #[test]
    fn a_shell_word_stays_one_word() {
        assert_eq!(shell_word("/var/a.conf"), "/var/a.conf");
        assert_eq!(shell_word("a\n'"), r"$'a\x0a\x27'");
        assert_eq!(shell_word("a b'; $x"), r"'a b'\''; $x'");
    }
}
