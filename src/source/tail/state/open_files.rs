//! The descriptors that are kept between turns.
//!
//! An open file can be read to its end after it is deleted, so as many stay open as the process's
//! limit leaves room for.

use std::collections::{BTreeMap, HashMap};

use rustix::process::{Resource, getrlimit};

use super::record::Id;
use crate::source::tail::file::Content;

pub struct OpenFiles {
    files: HashMap<Id, (u64, Content)>,
    /// By when they were last used.
    order: BTreeMap<u64, Id>,
    uses: u64,
    limit: usize,
}

impl OpenFiles {
    /// Leaves most descriptors to other sources, the log and the sinks.
    pub fn new() -> OpenFiles {
        let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        OpenFiles {
            files: HashMap::new(),
            order: BTreeMap::new(),
            uses: 0,
            limit: (allowed / 8).clamp(4, 1024) as usize,
        }
    }

    pub fn get(&self, id: Id) -> Option<&Content> {
        self.files.get(&id).map(|(_, content)| content)
    }

    pub fn take(&mut self, id: Id) -> Option<Content> {
        let (used, content) = self.files.remove(&id)?;
        self.order.remove(&used);
        Some(content)
    }

    /// Keeps `content`. If that is one too many, closes the least recently used that `may_close`.
    pub fn keep(&mut self, id: Id, content: Content, may_close: impl Fn(Id, &Content) -> bool) {
        self.take(id);
        self.uses += 1;
        self.order.insert(self.uses, id);
        self.files.insert(id, (self.uses, content));
        if self.files.len() > self.limit {
            let spare = self.ids().find(|&id| may_close(id, &self.files[&id].1));
            spare.map(|id| self.take(id));
        }
    }

    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.files.len())
    }

    /// Least recently used first.
    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.order.values().copied()
    }
}
