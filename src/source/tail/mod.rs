//! Follows files through rotation. TAILDIR runs on this, and so does an exec source's `tail -F`.
//!
//! [`scan`] picks the paths to look at, [`survey`] and [`search`] keep each record with its inode,
//! [`identity`] says what a new file is, [`order`] which is next, and
//! [`turn`] and [`read`] take its lines.

mod agenda;
mod content;
mod deleted;
mod engine;
mod forebears;
mod heirs;
mod identity;
mod import;
mod names;
mod offsets;
mod open_files;
mod order;
mod packed;
mod pattern;
mod read;
mod record;
mod run;
mod scan;
mod search;
mod start;
mod strangers;
mod survey;
mod table;
mod trimmed;
mod turn;

use std::path::Path;
use std::time::Duration;

use super::lines::Format;
use crate::event::Column;
pub use engine::Engine;
pub use import::{HANDED_BACK, Import, Imported};
pub use offsets::{offsets, set_offset, surveyed};
pub use pattern::Pattern;
pub use run::{Bystander, run};
pub use start::Start;

/// What to follow, and how.
#[derive(Debug)]
pub struct Options {
    /// A file that several match belongs to the first.
    pub groups: Vec<Group>,
    /// How bytes become events.
    pub format: Format,
    /// The header that takes a file's path.
    pub file_header: Option<String>,
    /// Where to begin in the files that a group finds when it first runs.
    pub start: Start,
    /// How long a quiet file stays open.
    pub idle_timeout: Duration,
    /// How long lines wait for their continuation.
    pub join_timeout: Duration,
    /// The time between scans where changes are not reported.
    pub poll_interval: Duration,
    /// The time between scans where they are.
    pub scan_interval: Duration,
    /// The most unread bytes that deleted files may hold on to.
    pub max_deleted_bytes: u64,
    /// How long the record of a vanished file waits for a copy to turn up.
    pub remembered: Duration,
}

/// Files, and the headers of their events.
#[derive(Debug)]
pub struct Group {
    /// Which files.
    pub pattern: Pattern,
    /// By name.
    pub headers: Vec<(String, Column)>,
}

impl Options {
    /// Follows `patterns`, and passes on every line as it is.
    pub fn new(patterns: impl IntoIterator<Item = Pattern>) -> Options {
        let group = |pattern| Group {
            pattern,
            headers: Vec::new(),
        };
        Options {
            groups: patterns.into_iter().map(group).collect(),
            format: Format::default(),
            file_header: None,
            start: Start::AfterBytes(0),
            idle_timeout: Duration::from_secs(120),
            join_timeout: Duration::from_secs(3),
            poll_interval: Duration::from_secs(1),
            scan_interval: Duration::from_secs(5),
            max_deleted_bytes: u64::MAX,
            remembered: Duration::from_secs(5 * 60),
        }
    }

    fn pattern(&self, group: usize) -> &Pattern {
        &self.groups[group].pattern
    }

    pub(super) fn group_of(&self, path: &Path) -> Option<usize> {
        self.groups.iter().position(|it| it.pattern.matches(path))
    }
}
