//! Flume's escapes in paths and topics: `%{header}`, `%Y` and the like, and `%[localhost]`.
//!
//! Invariant: a header's value stays within one component of a path, and is never `.` or `..`.

mod clock;
mod expand;
#[cfg(test)]
mod tests;

use crate::config::Value;
use crate::java_time::{DatePattern, Dialect};
use crate::machine;

pub use clock::{Clock, RoundUnit};

/// A text with escapes. It can be the type of a property.
#[derive(Clone, Debug, Default)]
pub struct Template {
    items: Vec<Item>,
}

#[derive(Clone, Debug)]
enum Item {
    Literal(String),
    Header(String),
    Machine(fn() -> &'static str),
    /// A part of the rounded time.
    Date(DatePattern),
    /// The rounded time, in seconds since 1970.
    Seconds,
    /// The time as it is, in milliseconds since 1970.
    Millis,
}

/// Each letter that stands for a part of the date, with its pattern in Java's terms.
const DATES: [(char, &str); 21] = [
    ('Y', "yyyy"),
    ('y', "yy"),
    ('m', "MM"),
    ('n', "M"),
    ('b', "MMM"),
    ('B', "MMMM"),
    ('d', "dd"),
    ('e', "d"),
    ('j', "DDD"),
    ('a', "EEE"),
    ('A', "EEEE"),
    ('D', "MM/dd/yy"),
    ('c', "EEE MMM d HH:mm:ss yyyy"),
    ('H', "HH"),
    ('k', "H"),
    ('I', "hh"),
    ('l', "h"),
    ('M', "mm"),
    ('S', "ss"),
    ('p', "a"),
    ('z', "Z"),
];

impl Value for Template {
    fn parse(text: &str) -> Result<Self, String> {
        let (mut template, mut rest) = (Template::default(), text);
        while let Some((before, after)) = rest.split_once('%') {
            template.push(Item::Literal(before.to_owned()));
            let (item, len) = escape(after)?;
            template.push(item);
            rest = &after[len..];
        }
        template.push(Item::Literal(rest.to_owned()));
        Ok(template)
    }
}

impl Template {
    /// The text, if it has no escape that can vary.
    pub fn constant(&self) -> Option<&str> {
        match &self.items[..] {
            [] => Some(""),
            [Item::Literal(text)] => Some(text),
            _ => None,
        }
    }

    /// Cuts it after the last `/` before the first escape. The first part is the same for all events.
    pub fn split_fixed_directory(mut self) -> (String, Template) {
        let Some(Item::Literal(start)) = self.items.first_mut() else {
            return (String::new(), self);
        };
        let len = start.rfind('/').map_or(0, |at| at + 1);
        let fixed = start.drain(..len).collect();
        (fixed, self)
    }

    /// Whether it needs an event's time.
    fn uses_time(&self) -> bool {
        let is_time = |item: &Item| matches!(item, Item::Date(_) | Item::Seconds | Item::Millis);
        self.items.iter().any(is_time)
    }

    /// Whether it needs any header but `timestamp`.
    pub fn uses_headers(&self) -> bool {
        (self.items.iter()).any(|item| matches!(item, Item::Header(_)))
    }

    /// How many slashes are written before the first header, if there is one.
    pub fn slashes_before_headers(&self) -> Option<usize> {
        let first = (self.items.iter()).position(|item| matches!(item, Item::Header(_)))?;
        let slashes = |item: &Item| match item {
            Item::Literal(text) => text.matches('/').count(),
            _ => 0,
        };
        Some(self.items[..first].iter().map(slashes).sum())
    }

    /// The stretches of it that are no escapes.
    pub fn literals(&self) -> impl Iterator<Item = &str> {
        self.items.iter().filter_map(|item| match item {
            Item::Literal(text) => Some(text.as_str()),
            _ => None,
        })
    }

    /// This template, then `separator`, then `other`.
    pub fn join(mut self, separator: &str, other: Template) -> Template {
        self.push(Item::Literal(separator.to_owned()));
        other.items.into_iter().for_each(|item| self.push(item));
        self
    }

    fn push(&mut self, item: Item) {
        match (self.items.last_mut(), item) {
            (_, Item::Literal(text)) if text.is_empty() => {}
            (Some(Item::Literal(last)), Item::Literal(text)) => last.push_str(&text),
            (_, item) => self.items.push(item),
        }
    }
}

/// What a `%` before `text` stands for, and how much of `text` belongs to it.
fn escape(text: &str) -> Result<(Item, usize), String> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if let Some(name) = enclosed(text, '{', '}', |c| is_word(c) || c == '.' || c == '-') {
        return Ok((Item::Header(name.to_owned()), name.len() + 2));
    }
    if let Some(name) = enclosed(text, '[', ']', is_word) {
        let lookup = match name.to_ascii_lowercase().as_str() {
            "localhost" => machine::name,
            "ip" => machine::address,
            "fqdn" => machine::canonical_name,
            _ => {
                return Err(format!(
                    "`%[localhost]`, `%[IP]` or `%[FQDN]` for `%[{name}]`"
                ));
            }
        };
        return Ok((Item::Machine(lookup), name.len() + 2));
    }
    let item = match text.chars().next() {
        Some('%') => Item::Literal("%".into()),
        Some('s') => Item::Seconds,
        Some('t') => Item::Millis,
        Some(letter) if is_word(letter) => match DATES.iter().find(|row| row.0 == letter) {
            Some((_, pattern)) => Item::Date(DatePattern::new(pattern, Dialect::Simple)?),
            None => Item::Literal(String::new()),
        },
        _ => return Ok((Item::Literal("%".into()), 0)),
    };
    Ok((item, 1))
}

/// The name between the brackets that `text` starts with.
fn enclosed(text: &str, open: char, close: char, fits: impl Fn(char) -> bool) -> Option<&str> {
    let inside = text.strip_prefix(open)?;
    let (name, after) = inside.split_at(inside.find(|c| !fits(c))?);
    (!name.is_empty() && after.starts_with(close)).then_some(name)
}
