//! After a rotation, looks beyond the patterns: for the file that was rotated, for copies of it,
//! and for generations that came and went unseen. Then gives every new file its record.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use super::engine::Engine;
use super::names::{Family, Lineage, unnumbered};
use super::order::age;
use super::record::{Id, Record, Role};
use super::survey::{Newcomer, Sighting};
use super::table::Entry;
use crate::source::input::{Stamp, WallTime};

/// The most files that one search examines only because they might be rotated ones.
const MAX_EXAMINED: usize = 4096;

/// The most names that are listed in the directories beside a log's, to find where it went.
const MAX_LISTED: usize = 65_536;

impl Engine {
    /// Lists the stirred directories, and gives the files that are unknown and match no pattern.
    pub(super) fn search_stirred_directories(&mut self) -> Vec<Sighting> {
        let mut strangers = HashMap::new();
        for (dir, families) in std::mem::take(&mut self.survey.stirred) {
            // A listing can miss a file that is renamed while it is made.
            let stamp = || dir.metadata().ok().map(|metadata| Stamp::of(&metadata));
            for _ in 0..4 {
                let before = stamp();
                let found = self.search(&dir, &families).into_iter();
                strangers.extend(found.map(|file| ((file.device, file.inode), file)));
                if stamp() == before {
                    break;
                }
            }
            // What the search itself stirred in these families, it has seen to.
            if let Some(again) = self.survey.stirred.get_mut(&dir) {
                again.retain(|family, _| !families.contains_key(family));
            }
        }
        self.survey.stirred.retain(|_, rest| !rest.is_empty());
        strangers.into_values().collect()
    }

    fn search(&mut self, dir: &Path, families: &BTreeMap<Family, PathBuf>) -> Vec<Sighting> {
        // The heads come first, so that the listing has every file that is older than they are.
        let heads = families.values().filter_map(|head| self.observe(head));
        let mut strangers: Vec<_> = heads.collect();
        let (files, dirs) = list(dir);
        let (mut kin, mut others) = (Vec::new(), Vec::new());
        for path in files {
            let numbered = || families.get(&Family::of(&unnumbered(&path)?));
            let is_unknown = || self.table.named_at(&path).is_none();
            let head = families.get(&Family::of(&path));
            match head.or_else(|| is_unknown().then(numbered)?) {
                Some(head) => kin.extend((*head != path).then_some(path)),
                None => others.push(path),
            }
        }
        kin.sort_by_key(|path| self.table.named_at(path).is_some());
        kin.truncate(MAX_EXAMINED);
        strangers.extend(kin.iter().filter_map(|path| self.observe(path)));
        let has_loss = |&family| self.table.members(family).any(|id| self.is_sought(id));
        if families.keys().any(has_loss) {
            others.retain(|path| self.table.named_at(path).is_none());
            let below = dirs.iter().flat_map(|dir| list(dir).0);
            let paths = others.into_iter().chain(below).take(MAX_EXAMINED);
            strangers.extend(paths.filter_map(|path| self.observe(&path)));
        }
        strangers
    }

    fn is_sought(&self, id: Id) -> bool {
        !self.table[id].is_named() || (self.survey.displaced.contains(&id) && !self.is_in_place(id))
    }

    /// Looks for the inodes that left their directory while the agent was down in the directories
    /// beside it, which costs listings but no `stat`. Says whether it found one.
    pub(super) fn search_neighbouring_directories(&mut self) -> bool {
        let (mut lost, mut parents) = (HashMap::new(), BTreeSet::new());
        for &id in self
            .survey
            .displaced
            .iter()
            .filter(|&&id| self.table.contains(id))
        {
            let Entry { record, device, .. } = &self.table[id];
            if device.is_none() && !record.rotated && !self.is_in_place(id) {
                lost.insert(record.inode.number, id);
                parents.extend(record.path.ancestors().nth(2).map(Path::to_owned));
            }
        }
        let dirs = parents.iter().flat_map(|parent| list(parent).1);
        let entries =
            dirs.flat_map(|dir| dir.read_dir().into_iter().flatten().map_while(Result::ok));
        let mut found = false;
        for entry in entries.take(MAX_LISTED) {
            let Some(&id) = lost.get(&entry.ino()) else {
                continue;
            };
            self.observe(&entry.path());
            if self.is_in_place(id) {
                self.stir_family_of(id);
                found = true;
            }
        }
        found
    }

    /// Gives each new file a record, and gives the families that they joined.
    pub(super) fn admit_newcomers(&mut self) -> BTreeSet<Family> {
        let mut newcomers: Vec<_> = std::mem::take(&mut self.survey.newcomers)
            .into_values()
            .collect();
        newcomers.sort_by_cached_key(|Newcomer { file, .. }| {
            age(&file.path, file.inode, file.stamp, false)
        });
        let mut families = BTreeSet::new();
        for newcomer in newcomers {
            if self.record_of(&newcomer.file).is_some() {
                continue;
            }
            let id = self.admit(newcomer);
            let family = self.table[id].family;
            families.extend(self.table.members(family).nth(1).map(|_| family));
            if self
                .table
                .members(family)
                .any(|id| !self.table[id].is_named())
            {
                self.survey.contested.insert(id);
            }
        }
        families
    }

    fn admit(&mut self, newcomer: Newcomer) -> Id {
        let Newcomer { file, origin, .. } = newcomer;
        let id = Id(self.next_number());
        let mut record = Record::new(file.path, origin, file.inode, file.stamp);
        record.rank = id.0;
        record.role = if newcomer.stray {
            Role::Stray
        } else {
            Role::Log
        };
        let mut entry = Entry::new(record, newcomer.group, self.now);
        let members = self.table.members(entry.family).map(|id| &self.table[id]);
        // `10.0.0.1.log` says nothing of since when `10.0.0.2.log` is followed.
        let origin = entry.record.origin.as_os_str().as_encoded_bytes();
        let numbered = Lineage::of(&entry.record.origin).may_be_sibling();
        let same_log =
            |it: &Record| !numbered || it.origin.as_os_str().as_encoded_bytes().starts_with(origin);
        let followed = members.filter(|it| it.record.role != Role::Stray && same_log(&it.record));
        let since: Option<WallTime> = followed.map(|member| member.record.since).min();
        entry.record.since = since.unwrap_or(entry.record.since);
        let is_new_inode = self
            .table
            .numbered(file.inode)
            .all(|id| self.table[id].record.inode != file.inode);
        let came_while_down = self.scan == 1 && self.new_groups.is_empty();
        let is_new_log = is_new_inode && self.table.members(entry.family).next().is_none();
        entry.created = (is_new_log && !came_while_down).then_some(self.now);
        entry.size_at_start = if self.scan == 1 { file.stamp.size } else { 0 };
        (entry.device, entry.scan) = (Some(file.device), self.scan);
        self.table.insert(id, entry);
        // The record of an inode that was truncated must not be committed before the former one's end.
        self.table.independent.extend(is_new_inode.then_some(id));
        self.wake(id);
        id
    }
}

/// What `dir` holds: all that is not a directory, and the directories.
fn list(dir: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let (mut files, mut dirs) = (Vec::new(), Vec::new());
    for entry in dir.read_dir().into_iter().flatten().map_while(Result::ok) {
        match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            true => dirs.push(entry.path()),
            false => files.push(entry.path()),
        }
    }
    (files, dirs)
}
