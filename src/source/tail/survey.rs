//! Keeps each record pointed at its inode, wherever that is renamed, and finds new files.
//!
//! It goes by `stat` alone. Whether an inode still holds what was read from it, and whether a new
//! one is a copy, is for [`super::identity`] to say.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::engine::Engine;
use super::names::{Family, Lineage, head_of};
use super::record::{Cause, Gone, Id};
use super::table::Entry;
use crate::source::fingerprint::BEYOND_BANNERS;
use crate::source::input::{Inode, Stamp, WallTime, is_absent};

/// What has been observed and not yet acted on.
#[derive(Default)]
pub struct Survey {
    /// Records whose file was not at its path.
    pub displaced: BTreeSet<Id>,
    /// The families that show signs of rotation, by directory, each with the path of its head.
    pub stirred: BTreeMap<PathBuf, BTreeMap<Family, PathBuf>>,
    /// Unread files that may be the heirs of one that has just vanished.
    pub contested: BTreeSet<Id>,
    /// Unknown files that a pattern matches, by device and inode.
    pub newcomers: HashMap<(u64, u64), Newcomer>,
}

/// A regular file at a path.
pub struct Sighting {
    /// Where links lead.
    pub path: Arc<Path>,
    pub device: u64,
    pub inode: Inode,
    pub stamp: Stamp,
}

pub struct Newcomer {
    pub file: Sighting,
    pub origin: Arc<Path>,
    pub group: usize,
    pub stray: bool,
}

impl Survey {
    pub fn is_pending(&self) -> bool {
        self.displaced.len() + self.stirred.len() + self.contested.len() + self.newcomers.len() > 0
    }

    pub fn stir(&mut self, path: &Path) {
        let dir = path.parent().unwrap_or(path).to_owned();
        self.stirred
            .entry(dir)
            .or_default()
            .insert(Family::of(path), head_of(path));
    }
}

impl Sighting {
    pub fn of(path: &Path) -> io::Result<Option<Sighting>> {
        Ok(look(path)?.1)
    }
}

/// Where `path` leads if it is a link, and the regular file that is there.
fn look(path: &Path) -> io::Result<(Option<PathBuf>, Option<Sighting>)> {
    let mut target = None;
    for _ in 0..40 {
        let path = target.as_deref().unwrap_or(path);
        let metadata = match path.symlink_metadata() {
            Err(error) if is_absent(&error) => return Ok((target, None)),
            result => result?,
        };
        if !metadata.is_symlink() {
            let sighting = metadata.is_file().then(|| Sighting {
                path: path.into(),
                device: metadata.dev(),
                inode: Inode::of(&metadata),
                stamp: Stamp::of(&metadata),
            });
            return Ok((target, sighting));
        }
        let Ok(next) = path.read_link().map(|next| path.with_file_name(next)) else {
            continue;
        };
        let dir = next.parent().and_then(|dir| dir.canonicalize().ok());
        let tidy = dir.zip(next.file_name()).map(|(dir, name)| dir.join(name));
        target = Some(tidy.unwrap_or(next));
    }
    Ok((None, None))
}

impl Engine {
    /// Takes note of what is at `path`. Gives a file that is unknown and matches no pattern.
    pub(super) fn observe(&mut self, path: &Path) -> Option<Sighting> {
        let (target, file) = match look(path) {
            Ok(found) => found,
            Err(error) => {
                if self.options.group_of(path).is_some() {
                    self.report(path, format!("cannot be examined: {error}"));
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
            self.survey.displaced.extend(named);
        }
        let file = file?;
        if let Some(id) = holder {
            self.place(id, &file, path);
            return None;
        }
        let Some(group) = self.options.group_of(path) else {
            let key = (file.device, file.inode.number);
            let Some(earlier) = self.survey.newcomers.get_mut(&key) else {
                return Some(file);
            };
            if !Sighting::of(&earlier.file.path)
                .is_ok_and(|it| it.is_some_and(|it| it.inode == file.inode))
            {
                earlier.file = file;
            }
            return None;
        };
        let newcomer = Newcomer {
            origin: target.map_or(file.path.clone(), |_| path.into()),
            file,
            group,
            stray: false,
        };
        self.survey.newcomers.insert(newcomer.key(), newcomer);
        None
    }

    /// Acts on what has been observed.
    pub(super) fn settle(&mut self) {
        if !self.survey.is_pending() {
            return;
        }
        for id in self.survey.displaced.clone() {
            self.follow(id);
        }
        let newcomers = self.survey.newcomers.values();
        let paths = newcomers.map(|it| (it.file.path.clone(), it.origin != it.file.path));
        for (path, linked) in paths.collect::<Vec<_>>() {
            let has_family = self.table.members(Family::of(&path)).next().is_some();
            match has_family {
                true if linked => self.survey.stir(&path),
                true => self.stir_if_live(&path),
                false => {}
            }
        }
        let mut strangers = self.search_stirred_directories();
        if self.search_neighbouring_directories() {
            strangers.extend(self.search_stirred_directories());
        }
        // gzip gives its file the right time only just before it removes the plain one.
        let mut reordered = BTreeSet::new();
        for id in std::mem::take(&mut self.survey.displaced) {
            if self.table.contains(id) && self.table[id].is_named() && !self.is_in_place(id) {
                self.lose_name(id);
                reordered.insert(self.table[id].family);
            }
        }
        for file in strangers {
            self.consider_stranger(file);
        }
        reordered.extend(self.admit_newcomers());
        for family in reordered {
            self.rank_by_age(family);
        }
        // An heir may take its forebear's age, which must happen before a younger file is read.
        let mut contested = Vec::from_iter(std::mem::take(&mut self.survey.contested));
        contested.retain(|&id| self.table.contains(id));
        // A backup inherits only what the log itself, or its rotated copy, does not.
        contested.sort_by_cached_key(|&id| Lineage::of(&self.table[id].record.path).backup);
        for id in contested {
            self.identify_early(id);
        }
    }

    pub(super) fn stir_family_of(&mut self, id: Id) {
        let Entry { record, family, .. } = &self.table[id];
        let by_origin = *family != Family::of(&record.path);
        self.survey.stir(if by_origin {
            &record.origin
        } else {
            &record.path
        });
    }

    /// Has the family of `path` searched, if a program writes to that name.
    pub(super) fn stir_if_live(&mut self, path: &Path) {
        let lineage = Lineage::of(path);
        if lineage.is_head() || (lineage.may_be_live() && self.table.at(path).next().is_some()) {
            self.survey.stir(path);
        }
    }

    /// Gives copies of the vanished `id` a moment to turn up, before it is mourned.
    pub(super) fn await_heir(&mut self, id: Id) {
        match self.draining {
            true => self.undecided(id, Duration::from_millis(200)),
            false => self.rest(id, Duration::from_secs(1)),
        }
    }

    /// Takes note that the content of `id` is no more, and has its copies looked for.
    pub(super) fn bury(&mut self, id: Id, cause: Cause) {
        let at = WallTime::now();
        let entry = &self.table[id];
        // A log in use may have had lines that we never saw, unless we watched it to its end.
        let end_unseen = !(entry.nameless || entry.unlinked || entry.record.rotated)
            && entry.record.seen.size <= entry.record.position()
            && Lineage::of(&entry.record.path).may_be_live();
        self.table.edit(id, |record| {
            record.gone = Some(Gone { at, cause });
            record.caught_up =
                !end_unseen && (record.caught_up || record.seen.size <= record.position());
        });
        let entry = &mut self.table[id];
        (entry.nameless, entry.quiet_since) = (false, self.now);
        self.open.take(id);
        self.await_heir(id);
        let path = &self.table[id].record.path;
        let named_after = |&member: &Id| {
            let record = &self.table[member].record;
            record.position() == 0
                && Lineage::of(&record.path)
                    .stems
                    .iter()
                    .any(|it| **it == **path)
        };
        let heirs = self
            .table
            .members(self.table[id].family)
            .filter(named_after);
        self.survey
            .contested
            .extend(heirs.chain(self.table.copies_of(id)));
    }

    /// Whether the path of `id` still has its inode, or cannot be examined.
    pub(super) fn is_in_place(&self, id: Id) -> bool {
        let record = &self.table[id].record;
        match look(&record.path) {
            Ok((None, Some(file))) => file.inode == record.inode,
            Ok(_) => false,
            Err(_) => true,
        }
    }

    /// The record that has the inode of `file`, unless that was given other content since.
    pub(super) fn record_of(&self, file: &Sighting) -> Option<Id> {
        self.table.numbered(file.inode).find(|&id| {
            let entry = &self.table[id];
            let record = &entry.record;
            if record.inode != file.inode
                || record.gone.is_some_and(|it| it.cause == Cause::Truncated)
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
    fn place(&mut self, id: Id, file: &Sighting, by: &Path) {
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
        if entry.observe(file.stamp, self.now) || moved || returned {
            // An empty file gives no sign of having been filled, copied and truncated meanwhile.
            // Nor does one that held only a banner, which it gets again.
            let position = entry.record.position();
            let blind = position == 0 || (was_down && position < BEYOND_BANNERS);
            if blind && (has_shrunk || !entry.is_just_made(self.now)) {
                self.stir_if_live(&file.path);
            }
            self.wake(id);
        }
    }

    fn relocate(&mut self, id: Id, file: &Sighting, by: &Path) {
        let old = self.table[id].record.path.clone();
        let group = self.options.group_of(by);
        // `a.log.tmp` that becomes `a.log` goes into use, not out of it.
        let promoted = Lineage::of(&old).stems.iter().any(|it| **it == *file.path);
        self.table.edit(id, |record| {
            record.rotated = !promoted && (record.rotated || old != file.path);
            (record.path, record.gone) = (file.path.clone(), None);
            if group.is_some() {
                record.origin = by.into();
            }
        });
        let entry = &mut self.table[id];
        (entry.group, entry.nameless) = (group.unwrap_or(entry.group), false);
        self.watcher.watch(file.path.parent().unwrap_or(&file.path));
        self.survey.stir(&old);
        self.report_well(&old);
    }

    /// Looks for a displaced file where its link or its descriptor leads.
    fn follow(&mut self, id: Id) {
        if !self.table.contains(id) {
            return;
        }
        self.stir_family_of(id);
        let origin = self.table[id].record.origin.clone();
        self.observe(&origin);
        let descriptor = self.open.get(id).map(|content| content.file().as_raw_fd());
        let link = descriptor.map(|number| PathBuf::from(format!("/proc/self/fd/{number}")));
        if let Some(path) = link.and_then(|link| link.read_link().ok()) {
            self.observe(&path);
        }
    }

    fn lose_name(&mut self, id: Id) {
        if let Some(content) = self.open.get(id) {
            // No look at a path has told its last time, by which it is ranked.
            if let Ok(metadata) = content.file().metadata() {
                self.table[id].observe(Stamp::of(&metadata), self.now);
            }
            self.table[id].nameless = true;
            return self.wake(id);
        }
        self.bury(id, self.cause_of_loss(id));
    }

    pub(super) fn cause_of_loss(&self, id: Id) -> Cause {
        let entry = &self.table[id];
        // A replacement in one step exists beside the old file first, so it has another number.
        let successor = Sighting::of(&entry.record.path).ok().flatten();
        let reused = successor.is_some_and(|it| it.inode.number == entry.record.inode.number);
        match entry.unlinked || reused {
            true => Cause::Deleted,
            false => Cause::Missing,
        }
    }
}

impl Newcomer {
    pub fn key(&self) -> (u64, u64) {
        (self.file.device, self.file.inode.number)
    }
}
