//! The `Idempotency-Key`s that were seen. Each is stored in the same commit as its events.
//!
//! Every snapshot of the log holds all of them, so their number and their length are limited.

use std::collections::{BTreeMap, HashMap};
use std::num::{NonZeroU64, NonZeroUsize};
use std::rc::Rc;

use hyper::StatusCode;
use hyper::http::request::Parts;
use serde::{Deserialize, Serialize};
use wal::codec;

use super::Refusal;
use crate::config::{Declaration, Property, Settings};
use crate::source::net::{Mishap, Mishaps, is_of_port, port_entry};
use crate::source::{Positions, Saved};

const SECONDS: Property<NonZeroU64> = Property::new(
    "idempotency.seconds",
    "How long an `Idempotency-Key` is remembered.",
)
.default("86400");
const MAX_KEYS: Property<NonZeroUsize> = Property::new(
    "idempotency.maxKeys",
    "The most keys that are remembered; beyond that the oldest are forgotten. At most 500000.",
)
.default("50000");

pub const PROPERTIES: [Declaration; 2] = [SECONDS.declaration, MAX_KEYS.declaration];

/// Starts the name under which a key is stored, so that no client can name another of our values.
const PREFIX: &str = "#";

const MAX_KEY_BYTES: usize = 255;

/// This many of the longest keys still make a snapshot that can be read back.
const MOST_KEYS: usize = 500_000;

/// A client may well retry for this long, so forgetting a younger key is worth a warning.
const RETRY_MS: u64 = 60_000;

const FORGOTTEN: Mishap = Mishap {
    what: "idempotency keys forgotten within a minute",
    why: "A late retry would be stored twice; raise `idempotency.maxKeys`, or send larger requests",
};

#[derive(Clone, Copy)]
pub struct Retention {
    ms: u64,
    keys: usize,
}

/// A request's key.
pub struct Key {
    text: Rc<str>,
    /// Of the query and the body, to tell a retry from another request with the same key.
    checksum: u32,
}

/// What is stored under a key.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Seen {
    /// Counts the keys in the order they came, whatever the clock does.
    number: u64,
    at_ms: u64,
    checksum: u32,
}

/// The keys that are stored, or on their way.
pub struct Keys {
    retention: Retention,
    seen: HashMap<Rc<str>, Seen>,
    by_number: BTreeMap<u64, Rc<str>>,
    /// The port, until it is stored.
    new_port: Option<u16>,
}

impl Retention {
    pub fn read(settings: &Settings) -> Retention {
        let keys = settings.get(&MAX_KEYS).get();
        if keys > MOST_KEYS {
            let (key, remedy) = (
                MAX_KEYS.declaration.name,
                format!("write {MOST_KEYS} or less"),
            );
            settings.error(key, "so many keys cannot be stored", remedy);
        }
        Retention {
            ms: settings.get(&SECONDS).get().saturating_mul(1000),
            keys,
        }
    }

    fn covers(self, seen: &Seen, now_ms: u64) -> bool {
        now_ms.saturating_sub(seen.at_ms) < self.ms
    }
}

impl Key {
    pub fn of(head: &Parts, body: &[u8]) -> Result<Option<Key>, Refusal> {
        let Some(value) = head.headers.get("idempotency-key") else {
            return Ok(None);
        };
        let fits = |text: &&str| (1..=MAX_KEY_BYTES).contains(&text.len());
        let text = value.to_str().ok().filter(fits).ok_or_else(|| {
            Refusal::bad(format!(
                "an Idempotency-Key has from 1 to {MAX_KEY_BYTES} ASCII characters"
            ))
        })?;
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(head.uri.query().unwrap_or_default().as_bytes());
        checksum.update(body);
        Ok(Some(Key {
            text: text.into(),
            checksum: checksum.finalize(),
        }))
    }
}

impl Keys {
    pub fn new(retention: Retention, port: u16, saved: Saved) -> Keys {
        let new_port = (!is_of_port(&saved, port)).then_some(port);
        let read = |(name, value): (String, Vec<u8>)| {
            Some((name.strip_prefix(PREFIX)?.into(), codec::decode(&value)?))
        };
        let seen: HashMap<Rc<str>, Seen> = saved.into_iter().filter_map(read).collect();
        let by_number = seen.iter().map(|(text, seen)| (seen.number, text.clone()));
        Keys {
            retention,
            by_number: by_number.collect(),
            seen,
            new_port,
        }
    }

    /// Whether this very request was taken before.
    pub fn has_seen(&self, key: Option<&Key>, now_ms: u64) -> Result<bool, Refusal> {
        let found = key.and_then(|key| Some((key, self.seen.get(&key.text)?)));
        match found.filter(|(_, seen)| self.retention.covers(seen, now_ms)) {
            None => Ok(false),
            Some((key, seen)) if key.checksum == seen.checksum => Ok(true),
            // A 200 would lose this request's events.
            Some(_) => Err(Refusal(
                StatusCode::UNPROCESSABLE_ENTITY,
                "this Idempotency-Key was used for a different request; use a new one".into(),
            )),
        }
    }

    /// Notes `key` and forgets old ones. Gives the changes to commit with the request's events.
    pub fn remember(&mut self, key: Option<Key>, now_ms: u64, mishaps: &Mishaps) -> Positions {
        let mut changes = Positions::new();
        if let Some(Key { text, checksum }) = key {
            let seen = Seen {
                number: self.by_number.last_key_value().map_or(0, |(n, _)| n + 1),
                at_ms: now_ms,
                checksum,
            };
            changes.extend(self.new_port.take().map(port_entry));
            changes.push((format!("{PREFIX}{text}"), Some(codec::encode(&seen))));
            self.by_number.insert(seen.number, text.clone());
            if let Some(expired) = self.seen.insert(text, seen) {
                self.by_number.remove(&expired.number);
            }
        }
        while let Some(oldest) = self.by_number.first_entry() {
            let seen = self.seen[oldest.get()];
            let is_current = self.retention.covers(&seen, now_ms);
            if is_current && self.seen.len() <= self.retention.keys {
                break;
            }
            let is_young = is_current && now_ms.saturating_sub(seen.at_ms) < RETRY_MS;
            mishaps.count(FORGOTTEN, is_young.into());
            let text = oldest.remove();
            self.seen.remove(&text);
            changes.push((format!("{PREFIX}{text}"), None));
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RETENTION: Retention = Retention { ms: 1000, keys: 2 };

    fn key(text: &str) -> Key {
        Key {
            text: text.into(),
            checksum: 0,
        }
    }

    /// Remembers each key at its time, with a restart after each, and gives what is stored.
    fn stored_after(requests: &[(&str, u64)]) -> Saved {
        let mut saved = Saved::new();
        for &(text, now_ms) in requests {
            let mut keys = Keys::new(RETENTION, 80, saved.clone());
            assert!(!keys.has_seen(Some(&key(text)), now_ms).unwrap());
            for (text, value) in keys.remember(Some(key(text)), now_ms, &Mishaps::default()) {
                match value {
                    Some(value) => saved.insert(text, value),
                    None => saved.remove(&text),
                };
            }
        }
        saved
    }

    #[test]
    fn the_oldest_key_makes_room_even_if_the_clock_goes_back() {
        let saved = stored_after(&[("c", 500), ("b", 400), ("a", 300)]);
        assert_eq!(Vec::from_iter(saved.keys()), ["#a", "#b", "port"]);
    }

    #[test]
    fn a_key_expires_and_can_then_be_used_again() {
        let saved = stored_after(&[("a", 0), ("b", 1), ("a", 1001)]);
        assert_eq!(Vec::from_iter(saved.keys()), ["#a", "port"]);
        let keys = Keys::new(RETENTION, 80, saved);
        assert!(keys.has_seen(Some(&key("a")), 2000).unwrap());
        assert!(!keys.has_seen(Some(&key("a")), 2001).unwrap());
    }
}
