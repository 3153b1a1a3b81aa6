//! Checks a JSON text and finds some of its fields, in one pass that builds nothing.
//!
//! Only the objects and arrays on the way to a wanted field are walked here. Every other value is
//! left to serde_json, and a field is the very text that the event has, so no digit of it changes.

use std::borrow::Cow;

use serde::de::IgnoredAny;

/// The paths of the wanted fields, as a tree.
#[derive(Default)]
pub struct Paths {
    /// The place of this very value among the results, if it is wanted.
    slot: Option<usize>,
    /// Each with its step, and with that as an index into an array.
    children: Vec<(String, Option<usize>, Paths)>,
}

impl Paths {
    /// The most steps in a path, which bounds the recursion.
    pub const MAX_STEPS: usize = 64;

    /// Wants the field at `steps`, and gives its place among the results: `next`, unless it has one.
    pub fn add(&mut self, steps: &[String], next: usize) -> usize {
        let Some((step, rest)) = steps.split_first() else {
            return *self.slot.get_or_insert(next);
        };
        let known = self.children.iter().position(|child| child.0 == *step);
        let at = known.unwrap_or_else(|| {
            let child = (step.clone(), step.parse().ok(), Paths::default());
            self.children.push(child);
            self.children.len() - 1
        });
        self.children[at].2.add(rest, next)
    }

    /// Gives each field's JSON text, or `None` for all unless `body` is one object or array. Of
    /// two members with one name the later counts.
    pub fn find<'a>(&self, body: &'a [u8], found: &mut [Option<&'a str>]) -> Option<()> {
        found.fill(None);
        let mut rest = skip_blanks(str::from_utf8(body).ok()?);
        let is_whole = rest.starts_with(['{', '['])
            && self.value(&mut rest, found).is_some()
            && skip_blanks(rest).is_empty();
        if !is_whole {
            found.fill(None);
        }
        is_whole.then_some(())
    }

    fn value<'a>(&self, rest: &mut &'a str, found: &mut [Option<&'a str>]) -> Option<()> {
        let start = skip_blanks(rest);
        if self.children.is_empty() {
            skip_value(rest)?;
        } else if eat(rest, b'{') {
            self.items(rest, b'}', found)?;
        } else if eat(rest, b'[') {
            self.items(rest, b']', found)?;
        } else {
            skip_value(rest)?;
        }
        if let Some(slot) = self.slot {
            found[slot] = Some(&start[..start.len() - rest.len()]);
        }
        Some(())
    }

    /// Takes the members of an object or the elements of an array, up to `close`.
    fn items<'a>(
        &self,
        rest: &mut &'a str,
        close: u8,
        found: &mut [Option<&'a str>],
    ) -> Option<()> {
        if eat(rest, close) {
            return Some(());
        }
        for index in 0.. {
            let mut children = self.children.iter();
            let child = if close == b'}' {
                let name = name(rest)?;
                children.find(|child| name.as_deref() == Some(&child.0))
            } else {
                children.find(|child| child.1 == Some(index))
            };
            match child {
                Some((.., child)) => {
                    child.forget(found);
                    child.value(rest, found)?;
                }
                None => skip_value(rest).map(drop)?,
            }
            if !eat(rest, b',') {
                break;
            }
        }
        eat(rest, close).then_some(())
    }

    fn forget(&self, found: &mut [Option<&str>]) {
        for (.., child) in &self.children {
            child.slot.into_iter().for_each(|slot| found[slot] = None);
            child.forget(found);
        }
    }
}

/// What a field's JSON text stands for: a string's content, nothing for `null`, and else the text
/// itself. It fails for a string with half a surrogate pair.
pub fn content(json: &str) -> Result<Option<Cow<'_, str>>, serde_json::Error> {
    Ok(
        match json.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
            Some(plain) if !plain.as_bytes().contains(&b'\\') => Some(plain.into()),
            Some(_) => Some(serde_json::from_str::<String>(json)?.into()),
            None => (json != "null").then_some(json.into()),
        },
    )
}

/// Takes a member's name and its colon. One that is no text is no wanted one.
fn name<'a>(rest: &mut &'a str) -> Option<Option<Cow<'a, str>>> {
    let name = skip_value(rest).filter(|name| name.starts_with('"'))?;
    eat(rest, b':').then(|| content(name).ok().flatten())
}

fn skip_value<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let start = skip_blanks(rest);
    let mut values = serde_json::Deserializer::from_str(start).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    let (value, after) = start.split_at_checked(values.byte_offset())?;
    *rest = after;
    Some(value)
}

fn eat(rest: &mut &str, byte: u8) -> bool {
    let after = skip_blanks(rest).strip_prefix(char::from(byte));
    after.inspect(|after| *rest = after).is_some()
}

fn skip_blanks(text: &str) -> &str {
    let blanks = text.bytes().take_while(|byte| b" \t\n\r".contains(byte));
    &text[blanks.count()..]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;

    const PIECES: [&str; 18] = [
        "{",
        "}",
        "[",
        "]",
        ",",
        " ",
        "\"a\":",
        "\"b\":",
        "\"\\u0061\":",
        "1",
        "-0.5",
        "null",
        "\"é\\n\"",
        "{\"a\":1}",
        "{\"a\":{\"b\":2},",
        "{\"b\":[3,",
        "\"a\":4}",
        "\"",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 20_000, ..Default::default() })]

        #[test]
        fn it_finds_what_a_whole_parse_finds(
            pieces in proptest::collection::vec(proptest::sample::select(&PIECES[..]), 0..5),
            end in "[]}]{0,2}",
        ) {
            let (text, pointers) = (pieces.concat() + &end, ["/a", "/a/b", "/b/1", "/0/a"]);
            let (mut paths, mut found) = (Paths::default(), [None; 4]);
            for (slot, pointer) in pointers.iter().enumerate() {
                paths.add(&Vec::from_iter(pointer.split('/').skip(1).map(str::to_owned)), slot);
            }
            let whole = serde_json::from_str::<Value>(&text).ok();
            let whole = whole.filter(|whole| whole.is_object() || whole.is_array());
            prop_assert_eq!(paths.find(text.as_bytes(), &mut found).is_some(), whole.is_some());
            for (pointer, field) in pointers.iter().zip(found) {
                let field = field.map(|json| serde_json::from_str::<Value>(json).unwrap());
                prop_assert_eq!(field.as_ref(), whole.as_ref().and_then(|it| it.pointer(pointer)));
            }
        }
    }
}
