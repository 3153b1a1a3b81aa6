//! Keeps each record pointed at its inode, wherever that is renamed, and finds new files.
//!
//! It goes by `stat` alone. Whether an inode still holds what was read from it is checked when it
//! is read, and whether a new one is a copy when it is identified.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use super::admit::NewFile;
use crate::source::fingerprint::BEYOND_BANNERS;
use crate::source::tail::Engine;
use crate::source::tail::file::{Family, FileStat, Naming, head_of, look};
use crate::source::tail::state::{Cause, Id};

/// What has been observed and not yet acted on.
#[derive(Default)]
pub struct Observed {
    /// Records whose file was not at its path.
    pub displaced: BTreeSet<Id>,
    /// The families that show signs of rotation, by directory, each with the path of its head.
    pub to_search: BTreeMap<PathBuf, BTreeMap<Family, PathBuf>>,
    /// Unread files that may be the successors of one that has just vanished.
    pub to_identify: BTreeSet<Id>,
    /// Unknown files that a pattern matches, by device and inode.
    pub new_files: HashMap<(u64, u64), NewFile>,
}

impl Observed {
    pub fn is_pending(&self) -> bool {
        self.displaced.len() + self.to_search.len() + self.to_identify.len() + self.new_files.len()
            > 0
    }

    pub fn queue_search(&mut self, path: &Path) {
        let dir = path.parent().unwrap_or(path).to_owned();
        self.to_search
            .entry(dir)
            .or_default()
            .insert(Family::of(path), head_of(path));
    }
}

impl Engine {
    /// Takes note of what is at `path`. Gives a file that is unknown and matches no pattern.
    pub(crate) fn observe(&mut self, path: &Path) -> Option<FileStat> {
        let (target, file) = match look(path) {
            Ok(found) => found,
            Err(error) => {
                if self.options.group_of(path).is_some() {
                    self.problems
                        .report(path, format!("cannot be examined: {error}"));
                }
                return None;
            }
        };
        if let Some(target) = &target {
            self.options.group_of(path)?;
            self.watcher.watch(target.parent()?);
            let links = self.links.entry(target.clone()).or_default();
            links.insert(path.to_owned());
        }
        let holder = file.as_ref().and_then(|file| self.record_of(file));
        for path in [Some(path), target.as_deref()].into_iter().flatten() {
            let others = self.table.at(path).filter(|&id| Some(id) != holder);
            let named = others.filter(|&id| self.table[id].is_named());
            self.observed.displaced.extend(named);
        }
        let file = file?;
        if let Some(id) = holder {
            self.update(id, &file, path);
            return None;
        }
        let Some(group) = self.options.group_of(path) else {
            let key = (file.device, file.inode.number);
            let Some(earlier) = self.observed.new_files.get_mut(&key) else {
                return Some(file);
            };
            if !FileStat::of(&earlier.file.path)
                .is_ok_and(|it| it.is_some_and(|it| it.inode == file.inode))
            {
                earlier.file = file;
            }
            return None;
        };
        let new_file = NewFile {
            origin: target.map_or(file.path.clone(), |_| path.into()),
            file,
            group,
            tentative: false,
        };
        self.observed.new_files.insert(new_file.key(), new_file);
        None
    }

    /// Acts on what has been observed.
    pub(crate) fn reconcile(&mut self) {
        if !self.observed.is_pending() {
            return;
        }
        for id in self.observed.displaced.clone() {
            self.follow(id);
        }
        let new_files = self.observed.new_files.values();
        let paths = new_files.map(|it| (it.file.path.clone(), it.origin != it.file.path));
        for (path, linked) in paths.collect::<Vec<_>>() {
            let has_family = self.table.members(Family::of(&path)).next().is_some();
            match has_family {
                true if linked => self.observed.queue_search(&path),
                true => self.queue_search_if_live(&path),
                false => {}
            }
        }
        let mut unmatched = self.search_queued_directories();
        if self.search_neighbouring_directories() {
            unmatched.extend(self.search_queued_directories());
        }
        // gzip gives its file the right time only just before it removes the plain one.
        let (mut reordered, mut listings) = (BTreeSet::new(), HashMap::new());
        for id in std::mem::take(&mut self.observed.displaced) {
            if self.table.contains(id)
                && self.table[id].is_named()
                && !self.is_in_place(id)
                && !self.is_only_renamed(id, &mut listings)
            {
                self.lose_name(id);
                reordered.insert(self.table[id].family);
            }
        }
        for file in unmatched {
            self.consider_unmatched(file);
        }
        reordered.extend(self.admit_new_files());
        for family in reordered {
            self.rank_by_age(family);
        }
        // A successor may take its predecessor's age, which must happen before a younger file is
        // read.
        let mut to_identify = Vec::from_iter(std::mem::take(&mut self.observed.to_identify));
        to_identify.retain(|&id| self.table.contains(id));
        // A backup inherits only what the log itself, or its rotated copy, does not.
        to_identify.sort_by_cached_key(|&id| Naming::of(&self.table[id].record.path).backup);
        for id in to_identify {
            self.identify_early(id);
        }
    }

    pub(crate) fn queue_search_for(&mut self, id: Id) {
        self.observed.queue_search(self.table[id].family_path());
    }

    /// Has the family of `path` searched, if a program writes to that name.
    pub(crate) fn queue_search_if_live(&mut self, path: &Path) {
        let naming = Naming::of(path);
        if naming.is_head() || (naming.may_be_live() && self.table.at(path).next().is_some()) {
            self.observed.queue_search(path);
        }
    }

    /// Whether the path of `id` still has its inode, or cannot be examined.
    pub(crate) fn is_in_place(&self, id: Id) -> bool {
        let record = &self.table[id].record;
        match look(&record.path) {
            Ok((None, Some(file))) => file.inode == record.inode,
            Ok(_) => false,
            Err(_) => true,
        }
    }

    /// The record that has the inode of `file`, unless that was given other content since.
    pub(super) fn record_of(&self, file: &FileStat) -> Option<Id> {
        self.table.numbered(file.inode).find(|&id| {
            let entry = &self.table[id];
            let record = &entry.record;
            if record.inode != file.inode
                || record
                    .vanished
                    .is_some_and(|it| it.cause == Cause::Truncated)
            {
                return false;
            }
            if record.path.as_os_str() == file.path.as_os_str() {
                return true;
            }
            // Without a birth time or any content to go by, only a name tells it from a reuse.
            let recognisable = record.inode.born.is_some()
                || record.position() > 0
                || entry.family == Family::of(&file.path);
            recognisable && (entry.device == Some(file.device) || !self.is_in_place(id))
        })
    }

    /// Takes note that `id` is `file`, which was reached through `by`.
    fn update(&mut self, id: Id, file: &FileStat, by: &Path) {
        let entry = &self.table[id];
        let elsewhere = entry.record.path.as_os_str() != file.path.as_os_str();
        let moved = elsewhere && !self.is_in_place(id);
        let (returned, was_down) = (!entry.is_named(), entry.device.is_none());
        if moved || returned {
            self.relocate(id, file, by);
        }
        let entry = &mut self.table[id];
        if entry.device.replace(file.device) != Some(file.device) && !moved {
            self.open.take(id);
        }
        (entry.scan, entry.unlinked) = (self.scan, false);
        if was_down {
            entry.size_at_start = file.stamp.size;
        }
        let has_shrunk = file.stamp.size < entry.stamp.size;
        let has_changed = entry.observe(file.stamp, self.now) || moved;
        if (has_changed && !entry.is_finished_archive()) || returned {
            // An empty file gives no sign of having been filled, copied and truncated meanwhile.
            // Nor does one that held only a banner, which it gets again.
            let position = entry.record.position();
            let blind = position == 0 || (was_down && position < BEYOND_BANNERS);
            if blind && (has_shrunk || !self.puts_off_search(id)) {
                self.queue_search_if_live(&file.path);
            }
            self.wake(id);
        }
    }

    fn relocate(&mut self, id: Id, file: &FileStat, by: &Path) {
        let old = self.table[id].record.path.clone();
        let group = self.options.group_of(by);
        // `a.log.tmp` that becomes `a.log` goes into use, not out of it.
        let promoted = Naming::of(&old).stems.iter().any(|it| **it == *file.path);
        self.table.edit(id, |record| {
            record.rotated = !promoted && (record.rotated || old != file.path);
            (record.path, record.vanished) = (file.path.clone(), None);
            if group.is_some() {
                record.origin = by.into();
            }
        });
        let entry = &mut self.table[id];
        (entry.group, entry.nameless) = (group.unwrap_or(entry.group), false);
        self.watcher.watch(file.path.parent().unwrap_or(&file.path));
        self.observed.queue_search(&old);
        self.problems.report_well(&old);
    }

    /// Looks for a displaced file where its link or its descriptor leads.
    fn follow(&mut self, id: Id) {
        if !self.table.contains(id) {
            return;
        }
        self.queue_search_for(id);
        let origin = self.table[id].record.origin.clone();
        self.observe(&origin);
        let descriptor = self.open.get(id).map(|content| content.file().as_raw_fd());
        let link = descriptor.map(|number| PathBuf::from(format!("/proc/self/fd/{number}")));
        if let Some(path) = link.and_then(|link| link.read_link().ok()) {
            self.observe(&path);
        }
    }
}
