//! Takes a JSON text apart without building anything.
//!
//! Only the brackets and commas that a caller steps into are read here. Every other value is left
//! to serde_json, and comes back as the very text that it is, so no digit of it changes.

use std::borrow::Cow;

use serde::de::IgnoredAny;

/// The text that is still to be read. Each method gives `None` where that is not JSON.
pub struct Scanner<'a>(&'a str);

/// Where a value is in its object or array.
pub enum Key<'a> {
    /// `None` for a name that is not valid Unicode.
    Name(Option<Cow<'a, str>>),
    Index(usize),
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        str::from_utf8(bytes).ok().map(Scanner)
    }

    /// What is left, from the next thing that is not blank.
    pub fn rest(&mut self) -> &'a str {
        let blanks = self.0.bytes().take_while(|byte| b" \t\n\r".contains(byte));
        self.0 = &self.0[blanks.count()..];
        self.0
    }

    /// Whether an object or an array comes next.
    pub fn is_nested(&mut self) -> bool {
        self.rest().starts_with(['{', '['])
    }

    /// Takes the next value, and gives its text.
    pub fn value(&mut self) -> Option<&'a str> {
        let mut values = serde_json::Deserializer::from_str(self.rest()).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let value;
        (value, self.0) = self.0.split_at_checked(values.byte_offset())?;
        Some(value)
    }

    /// Takes the object or array that comes next, and gives its text. `each` takes each value in it.
    pub fn nested(
        &mut self,
        mut each: impl FnMut(Key<'a>, &mut Self) -> Option<()>,
    ) -> Option<&'a str> {
        let (start, is_object) = (self.rest(), self.eat('{'));
        let close = if is_object { '}' } else { ']' };
        (is_object || self.eat('[')).then_some(())?;
        let mut index = 0;
        while !self.eat(close) {
            (index == 0 || self.eat(',')).then_some(())?;
            let key = if is_object {
                self.name()?
            } else {
                Key::Index(index)
            };
            each(key, self)?;
            index += 1;
        }
        Some(&start[..start.len() - self.0.len()])
    }

    fn name(&mut self) -> Option<Key<'a>> {
        let name = self.value().filter(|name| name.starts_with('"'))?;
        self.eat(':')
            .then(|| Key::Name(content(name).ok().flatten()))
    }

    fn eat(&mut self, mark: char) -> bool {
        let after = self.rest().strip_prefix(mark);
        after.inspect(|after| self.0 = after).is_some()
    }
}

/// What a value's text stands for: a string's content, nothing for `null`, and else the text
/// itself. It fails for a string with half a surrogate pair.
pub fn content(json: &str) -> Result<Option<Cow<'_, str>>, serde_json::Error> {
    let inside = json.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    Ok(match inside {
        Some(plain) if !plain.as_bytes().contains(&b'\\') => Some(plain.into()),
        Some(_) => Some(serde_json::from_str::<String>(json)?.into()),
        None => (json != "null").then_some(json.into()),
    })
}
