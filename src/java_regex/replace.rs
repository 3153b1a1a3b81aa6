//! Java's `replaceAll`, except that bytes which are not UTF-8 stay as they are.

use std::ops::Range;

use super::{Groups, JavaRegex};

/// A pattern, and what replaces its matches.
#[derive(Clone, Debug)]
pub struct Replacement {
    regex: JavaRegex,
    /// Each is some text, and then perhaps a group.
    parts: Vec<(String, Option<usize>)>,
}

impl Replacement {
    /// Compiles `template`, in which `$1` and `${name}` are groups and a backslash escapes.
    pub fn new(regex: JavaRegex, template: &str) -> Result<Replacement, String> {
        let (mut parts, mut text) = (Vec::new(), String::new());
        let mut rest = template.chars();
        while let Some(c) = rest.next() {
            match c {
                '\\' => text.push(rest.next().ok_or("a backslash ends it")?),
                '$' => {
                    let (group, after) = group(&regex, rest.as_str())?;
                    parts.push((std::mem::take(&mut text), Some(group)));
                    rest = after.chars();
                }
                _ => text.push(c),
            }
        }
        parts.push((text, None));
        Ok(Replacement { regex, parts })
    }

    /// Scratch space for [`apply`](Self::apply).
    pub fn groups(&self) -> Groups {
        let used = self.parts.iter().filter_map(|(_, group)| *group);
        Groups::up_to(used.max().unwrap_or(0))
    }

    /// Tells whether `bytes` has a match, and if so makes `out` the text with all replaced.
    /// It is an error if that is longer than `max_bytes`.
    pub fn apply(
        &self,
        bytes: &[u8],
        groups: &mut Groups,
        out: &mut Vec<u8>,
        max_bytes: usize,
    ) -> Result<bool, String> {
        let search = self.regex.search(bytes);
        let original = Original::new(bytes, search.text());
        out.clear();
        let mut push = |bytes: &[u8]| {
            out.extend_from_slice(bytes);
            (out.len() <= max_bytes)
                .then_some(())
                .ok_or("the replaced text is too long")
        };
        let mut copied = None;
        search.for_each(groups, |found, groups| {
            push(original.at(copied.replace(found.end).unwrap_or(0)..found.start))?;
            for (literal, group) in &self.parts {
                push(literal.as_bytes())?;
                push(
                    original.at(group
                        .and_then(|group| groups.get(group))
                        .unwrap_or_default()),
                )?;
            }
            Ok(())
        })?;
        if let Some(copied) = copied {
            push(original.at(copied..search.text().len()))?;
        }
        Ok(copied.is_some())
    }
}

/// Reads what follows a `$`, and gives the group with the rest of the text.
fn group<'a>(regex: &JavaRegex, text: &'a str) -> Result<(usize, &'a str), String> {
    if let Some((name, rest)) = text.strip_prefix('{').and_then(|text| text.split_once('}')) {
        let number = regex
            .names
            .iter()
            .position(|known| known.as_deref() == Some(name));
        return Ok((
            number.ok_or("it names a group that the pattern lacks")?,
            rest,
        ));
    }
    // Digits count only while they name a group: with one group, `$12` is that and a `2`.
    let mut found = None;
    for (at, digit) in text.bytes().take_while(u8::is_ascii_digit).enumerate() {
        let number = found.map_or(0, |(number, _)| number * 10) + usize::from(digit - b'0');
        if number > regex.last_group() {
            break;
        }
        found = Some((number, &text[at + 1..]));
    }
    found.ok_or_else(|| "a `$` is followed by no group of the pattern".into())
}

/// Finds the bytes that a piece of the decoded text came from.
struct Original<'a> {
    bytes: &'a [u8],
    /// After each U+FFFD that stands for stray bytes: the offset in the text and in the bytes.
    shifts: Vec<(usize, usize)>,
}

impl<'a> Original<'a> {
    fn new(bytes: &'a [u8], text: &str) -> Self {
        let (mut shifts, mut at) = (Vec::new(), (0, 0));
        // Three stray bytes make a U+FFFD of their own size, and shift nothing.
        if text.len() != bytes.len() {
            for chunk in bytes
                .utf8_chunks()
                .filter(|chunk| !chunk.invalid().is_empty())
            {
                let valid = chunk.valid().len();
                at.0 += valid + char::REPLACEMENT_CHARACTER.len_utf8();
                at.1 += valid + chunk.invalid().len();
                shifts.push(at);
            }
        }
        Original { bytes, shifts }
    }

    fn at(&self, range: Range<usize>) -> &'a [u8] {
        let offset = |in_text: usize| {
            let passed = self.shifts.partition_point(|shift| shift.0 <= in_text);
            let (text, bytes) = passed
                .checked_sub(1)
                .map_or((0, 0), |last| self.shifts[last]);
            bytes + in_text - text
        };
        &self.bytes[offset(range.start)..offset(range.end)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replace(pattern: &str, template: &str, text: &[u8]) -> Result<Vec<u8>, String> {
        let replacement = Replacement::new(JavaRegex::new(pattern)?, template)?;
        let mut out = Vec::new();
        assert!(replacement.apply(text, &mut replacement.groups(), &mut out, 20)?);
        Ok(out)
    }

    #[test]
    fn replacements_follow_javas_rules() {
        for (pattern, template, text, expected) in [
            ("a*", "-", "baac", "-b--c-"),
            ("", "-", "é😀", "-é-😀-"),
            ("(a)|b", r"$12$1x\$\n", "ab", "a2ax$n2x$n"),
            (r"(?<n>\d)(?=x)", "<${n}$0>", "1x2", "<11>x2"),
            (r"^\s+|\r$", "", " a\r", "a"),
            ("$", "!", "a\r\n", "a!\r\n!"),
            ("(?m)^", ">", "a\r\nb\n", ">a\r\n>b\n"),
        ] {
            let replaced = replace(pattern, template, text.as_bytes()).unwrap();
            assert_eq!(replaced, expected.as_bytes(), "{pattern}");
        }
    }

    #[test]
    fn stray_bytes_are_matched_and_kept() {
        let replaced = replace("a(.)b", "$1", b"\xff\xe2\x82a\xfeb\xf0\x9f\x98!");
        assert_eq!(replaced.unwrap(), b"\xff\xe2\x82\xfe\xf0\x9f\x98!");
    }

    #[test]
    fn a_bad_template_or_an_overlong_result_is_an_error() {
        for template in ["$", "$$", "\\", "$2", "${1}", "${x}", "$0$0$0$0$0$0$0"] {
            assert!(replace("(a)", template, b"aaa").is_err(), "{template}");
        }
    }
}
