//! Follows files through rotation. TAILDIR runs on this, and so does an exec source's `tail -F`.
//!
//! | Where | Job |
//! |---|---|
//! | [`mod@run`] | The source's thread: scans, steps, and hands each put to the channel |
//! | [`engine`] | The state, and the round of turns. The next four folders are its methods |
//! | [`find`] | Which files there are, and where each has moved |
//! | [`identify`] | Whether a new file is a log of its own, a copy, or carries on another |
//! | [`read`] | A file's turn: one block of it becomes a batch |
//! | [`positions`] | Where reading starts, if not at byte 0 |
//! | [`state`] | The records, and their indices |
//! | [`mod@file`] | Patterns, names, and the text of a plain or compressed file |
//!
//! The way of a line: `Engine::notice` hears that its file has grown, and schedules that.
//! `Engine::step` gives the file a `turn`, which checks that it is still the same and calls
//! `read_block`. That syncs it, reads, and moves the position. The step returns the batch and the
//! changed record as one put.
//!
//! | Word | Means |
//! |---|---|
//! | record | What is committed about a file: its position, and samples of what was read |
//! | family | A log, and the files that are named after it: `app.log`, `app.log.1.gz` |
//! | head | The name in a family that a program writes to |
//! | rank | A file's place in its family, oldest first |
//! | displaced | Not at its path any more, and yet to be looked for |
//! | nameless | Not to be found, but still open, and so read to its end |
//! | vanished | Deleted or truncated. Its record stays for a while |
//! | successor | A new file that has the content of a vanished one, its predecessor, and inherits its position |
//! | copy | A file that has only the start of a living one. It is not read |
//! | tentative | Matched by no pattern, and read only if it turns out to be a successor |

mod engine;
mod file;
mod find;
mod identify;
mod positions;
mod read;
mod run;
mod state;

use std::path::Path;
use std::time::Duration;

use super::lines::Format;
use crate::event::Column;
pub use engine::Engine;
pub use file::Pattern;
pub use positions::{
    Adoption, HANDED_BACK, Import, Imported, Start, left_behind, offsets, scanned, set_offset,
};
pub use run::{Mirror, run};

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
