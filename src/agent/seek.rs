//! Sets where a source reads a file, while that source's logs are open and nothing runs on them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use wal::Store;

use super::estate::Estate;
use crate::channel::Failure;
use crate::plan::Plan;

/// A new position in a file.
#[derive(Serialize, Deserialize)]
pub struct Seek {
    /// The source's name.
    pub source: String,
    /// The file's absolute path.
    pub path: Vec<u8>,
    /// In bytes.
    pub position: u64,
}

impl Seek {
    /// Commits it to all logs that hold the source's state, none of which may be in a group yet.
    pub(super) fn commit(&self, plan: &Plan, store: &mut Store) -> Result<(), Failure> {
        let source = plan
            .sources
            .iter()
            .find(|source| source.name == self.source);
        let source = source.ok_or_else(|| format!("the agent has no source {:?}", self.source))?;
        let (owner, all) = (source.owner(), store.newest_values(|_| true));
        let saved = all
            .get(&owner)
            .map(|owned| owned.values.clone())
            .unwrap_or_default();
        let is_orphan = |other: &String| {
            other.starts_with(&source.owner_prefix())
                && plan.sources.iter().all(|s| s.owner() != *other)
        };
        if saved.is_empty() && all.keys().any(is_orphan) {
            return Err("this source may be another one renamed; run it once, so that it takes over that one's positions".into());
        }
        let bequest = Estate::of(plan, store).bequest_for(source);
        if (source.source).will_take_over(&source.name, &saved, &bequest) {
            return Err("this source has files that another has read; run it once, so that it takes over their positions".into());
        }
        let path = Path::new(OsStr::from_bytes(&self.path));
        let values = source.source.set_offset(&saved, path, self.position)?;
        Ok(store.commit(source.round(values))?)
    }
}
