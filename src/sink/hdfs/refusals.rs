//! Tells a directory that is shut for good from a refusal that passes, or that is for all of them.
//!
//! Only the first makes dead letters. Any other fails the sink, so the events wait or fail over.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;

use super::file::File;
use super::names::Layout;

/// How long a directory must go on refusing files after another was seen to take one.
const PATIENCE_MS: u64 = 5000;

/// The most directories that are remembered.
const MAX_DIRECTORIES: usize = 10_000;

/// No file could be made in a directory that headers have chosen, and that is there.
#[derive(Clone)]
pub struct Refusal {
    pub chosen: String,
    pub kind: ErrorKind,
    /// The sink's failure, if the headers are not to blame.
    pub failure: String,
}

enum Standing {
    SuspectSince(u64),
    Shut,
}

/// The chosen directories that have refused a file, and have taken none since.
#[derive(Default)]
pub struct Refusals(BTreeMap<String, Standing>);

impl Refusal {
    /// The reason for dead letters.
    pub fn reason(&self, layout: &Layout) -> String {
        let (uri, kind) = (layout.volume.uri(&self.chosen), self.kind);
        format!("its headers choose {uri}, where no file can be made: {kind}")
    }
}

impl Refusals {
    /// Learns from `files`, which one step has tried to create. It fails unless the headers are to
    /// blame for each that is barred.
    pub fn judge(
        &mut self,
        files: &[&mut File],
        layout: &Layout,
        now_ms: u64,
    ) -> Result<(), String> {
        let barred = files.iter().flat_map(|file| &file.barred);
        // A file in a directory's place says nothing of the other directories.
        let denied = barred.filter(|it| it.kind == ErrorKind::PermissionDenied);
        let denied = BTreeMap::from_iter(denied.map(|it| (&*it.chosen, &it.failure)));
        if denied.is_empty() && self.0.is_empty() {
            return Ok(());
        }
        let outputs = files.iter().flat_map(|file| &file.output);
        let open = outputs.filter_map(|it| layout.chosen(it.name.directories()[0]));
        let open = BTreeSet::from_iter(open.filter(|it| !denied.contains_key(it)));
        for &chosen in &open {
            self.0.remove(chosen);
        }
        if self.0.len() > MAX_DIRECTORIES {
            self.0.clear();
        }
        for &chosen in denied.keys().filter(|_| !open.is_empty()) {
            let entry = self.0.entry(chosen.to_owned());
            let standing = entry.or_insert(Standing::SuspectSince(now_ms));
            if matches!(*standing, Standing::SuspectSince(then) if now_ms >= then + PATIENCE_MS) {
                *standing = Standing::Shut;
            }
        }
        let is_shut = |chosen: &str| matches!(self.0.get(chosen), Some(Standing::Shut));
        let in_doubt = denied.into_iter().find(|(chosen, _)| !is_shut(chosen));
        in_doubt.map_or(Ok(()), |(_, failure)| Err(failure.clone()))
    }
}
