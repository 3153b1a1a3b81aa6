//! Decides which paths to look at: those that the watcher names, and from time to time all.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::source::tail::Engine;
use crate::source::tail::file::{Family, Naming, Walk};
use crate::source::tail::state::Id;
use crate::source::watch::Change;

impl Engine {
    /// Looks at every file, known or new.
    pub fn scan(&mut self, now: Instant) {
        self.now = now;
        self.scan += 1;
        self.links.clear();
        let found = self.walk(Path::new("/"));
        self.observe_known();
        for path in &found.files {
            let seen = |id| self.table[id].scan == self.scan;
            if !self.table.named_at(path).is_some_and(seen) {
                self.observe(path);
            }
        }
        if self.scan == 1 {
            // A crash may have come between a file's loss and the search for its copy, or the
            // verdict on that.
            let vanished: Vec<Id> = self.table.vanished().map(|(_, id)| id).collect();
            for id in vanished {
                self.queue_search_for(id);
                self.observed.to_identify.extend(self.table.copies_of(id));
                if !self.table[id].record.caught_up {
                    self.await_successor(id);
                }
            }
        }
        self.reconcile();
        self.start_new_groups();
        self.watcher.drop_unwanted();
        self.close_idle_files();
        self.account_for_deleted_files();
        self.prune();
    }

    /// Looks at the paths that the watcher names.
    pub fn notice(&mut self, now: Instant) {
        self.now = now;
        let changes = self.watcher.take();
        for (path, &change) in &changes.paths {
            if change == Change::Deleted
                && let Some(id) = self.table.named_at(path)
            {
                self.table[id].unlinked = true;
            }
        }
        if changes.overflowed {
            return self.scan(now);
        }
        for (path, change) in changes.paths {
            self.notice_path(&path, change);
        }
        self.reconcile();
    }

    /// How long to wait after a scan that took `cost`.
    pub fn pause_after_scan(&self, cost: Duration) -> Duration {
        let interval = match self.watcher.is_reliable() {
            true => self.options.scan_interval,
            false => self.options.poll_interval,
        };
        interval.max(self.watcher.pause_after_scan(cost))
    }

    fn notice_path(&mut self, path: &Path, change: Change) {
        for link in self.links.get(path).cloned().unwrap_or_default() {
            self.observe(&link);
        }
        let known = self.table.named_at(path).is_some();
        if change == Change::Written {
            if known || self.options.group_of(path).is_some() {
                self.observe(path);
            }
            return;
        }
        self.observe(path);
        let naming = Naming::of(path);
        if let Some(log) = naming.log().filter(|_| !known) {
            // If this is a copy, its original must be known as it is now.
            self.observe(log);
        }
        let in_use = self.options.group_of(path).is_some() || self.links.contains_key(path);
        if in_use && !known && self.table.members(Family::of(path)).next().is_some() {
            // A whole generation may have come and gone under this name.
            self.queue_search_if_live(path);
        }
        let mut groups = self.options.groups.iter();
        if groups.any(|group| group.pattern.leads_through(path)) && path.is_dir() {
            for path in self.walk(path).files {
                self.observe(&path);
            }
        }
    }

    fn walk(&mut self, from: &Path) -> Walk {
        let mut found = Walk::default();
        for group in &self.options.groups {
            if group.pattern.leads_through(from) {
                group.pattern.walk(from, &mut self.watcher, &mut found);
            }
        }
        self.problems.review(|path| {
            let failed = || found.failures.iter().any(|(dir, _)| dir == path);
            let vanished = || self.table.at(path).next().is_none() && !path.exists();
            path.starts_with(from) && !failed() && (path.read_dir().is_ok() || vanished())
        });
        for (dir, error) in &found.failures {
            let remedy = "Let the agent's user read and enter it";
            self.problems
                .report(dir, format!("cannot be listed: {error}. {remedy}"));
        }
        found
    }

    fn observe_known(&mut self) {
        let named = self.table.iter().filter(|(_, entry)| entry.is_named());
        let known: Vec<_> = named.map(|(id, it)| (id, it.record.path.clone())).collect();

        let mut dirs: HashSet<PathBuf> = HashSet::new();
        for (id, path) in known {
            if let Some(dir) = path.parent().filter(|dir| !dirs.contains(*dir)) {
                self.watcher.watch(dir);
                dirs.insert(dir.to_owned());
            }
            self.observe(&path);
            if self.scan == 1 && !self.table[id].record.caught_up {
                self.wake(id);
            }
        }
    }
}
