//! Checks a JSON text and finds some of its fields, in one pass.

use crate::interceptor::json_scan::{Key, Scanner};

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
        let mut text = Scanner::new(body)?;
        let is_whole =
            text.is_nested() && self.value(&mut text, found).is_some() && text.rest().is_empty();
        if !is_whole {
            found.fill(None);
        }
        is_whole.then_some(())
    }

    fn value<'a>(&self, text: &mut Scanner<'a>, found: &mut [Option<&'a str>]) -> Option<()> {
        let value = if self.children.is_empty() || !text.is_nested() {
            text.value()?
        } else {
            text.nested(|key, text| match self.child(&key) {
                Some(child) => {
                    child.forget(found);
                    child.value(text, found)
                }
                None => text.value().map(drop),
            })?
        };
        self.slot
            .into_iter()
            .for_each(|slot| found[slot] = Some(value));
        Some(())
    }

    fn child(&self, key: &Key) -> Option<&Paths> {
        let child = self.children.iter().find(|(step, index, _)| match key {
            Key::Name(name) => name.as_deref() == Some(step),
            Key::Index(at) => *index == Some(*at),
        });
        child.map(|(.., paths)| paths)
    }

    fn forget(&self, found: &mut [Option<&str>]) {
        for (.., child) in &self.children {
            child.slot.into_iter().for_each(|slot| found[slot] = None);
            child.forget(found);
        }
    }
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
