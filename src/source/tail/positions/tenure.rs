//! Who has followed a pattern after whom. These values are part of the on-disk format.
//!
//! Each time a source takes a pattern up, it begins a tenure, and notes that it succeeds all
//! tenures that others have left. Two that follow a pattern side by side succeed neither.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use wal::codec;

use crate::source::Saved;

const TENURE_PREFIX: &str = "tenure/";

/// The key of the tokens of the tenures that a source succeeds.
pub const SUCCEEDS: &str = "succeeds";

/// One source's time with one pattern.
#[derive(Serialize, Deserialize)]
pub struct Tenure {
    /// That source's name. A renamed one has inherited the tenures of its former self.
    pub source: String,
    /// A random number.
    pub token: u64,
    /// Whether another source had the pattern for the same channels, so that this is no first run.
    pub is_handed_on: bool,
}

impl Tenure {
    pub fn key(pattern: &str) -> String {
        format!("{TENURE_PREFIX}{pattern}")
    }

    pub fn pattern_of(key: &str) -> Option<&str> {
        key.strip_prefix(TENURE_PREFIX)
    }

    pub fn of(saved: &Saved, pattern: &str) -> Option<Tenure> {
        codec::decode(saved.get(&Tenure::key(pattern))?)
    }
}

/// Those of all tenures in `saved`.
pub fn tokens(saved: &Saved) -> impl Iterator<Item = u64> {
    let from = saved.range(Tenure::key("")..);
    let tenures = from.take_while(|(key, _)| key.starts_with(TENURE_PREFIX));
    tenures.filter_map(|(_, value)| Some(codec::decode::<Tenure>(value)?.token))
}

pub fn succeeded(saved: &Saved) -> BTreeSet<u64> {
    let stored = saved.get(SUCCEEDS).and_then(|it| codec::decode(it));
    stored.unwrap_or_default()
}
