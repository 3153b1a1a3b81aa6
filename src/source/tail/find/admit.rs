//! Gives each new file its record.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use crate::source::input::WallTime;
use crate::source::tail::Engine;
use crate::source::tail::file::{Family, FileStat, Naming};
use crate::source::tail::read::age;
use crate::source::tail::state::{Entry, Id, Record, Role};

/// A file that is to get a record.
pub struct NewFile {
    pub file: FileStat,
    pub origin: Arc<Path>,
    pub group: usize,
    pub tentative: bool,
}

impl NewFile {
    pub fn key(&self) -> (u64, u64) {
        (self.file.device, self.file.inode.number)
    }
}

impl Engine {
    /// Gives each new file a record, and gives the families that they joined.
    pub(super) fn admit_new_files(&mut self) -> BTreeSet<Family> {
        let mut new_files: Vec<_> = std::mem::take(&mut self.observed.new_files)
            .into_values()
            .collect();
        new_files.sort_by_cached_key(|NewFile { file, .. }| {
            age(&file.path, file.inode, file.stamp, false)
        });
        let mut families = BTreeSet::new();
        for new_file in new_files {
            if self.record_of(&new_file.file).is_some() {
                continue;
            }
            let id = self.admit(new_file);
            let family = self.table[id].family;
            families.extend(self.table.members(family).nth(1).map(|_| family));
            if self
                .table
                .members(family)
                .any(|id| !self.table[id].is_named())
            {
                self.observed.to_identify.insert(id);
            }
        }
        families
    }

    fn admit(&mut self, new_file: NewFile) -> Id {
        let NewFile { file, origin, .. } = new_file;
        let id = Id(self.next_number());
        let mut record = Record::new(file.path, origin, file.inode, file.stamp);
        record.rank = id.0;
        record.role = if new_file.tentative {
            Role::Tentative
        } else {
            Role::Log
        };
        let mut entry = Entry::new(record, new_file.group, self.now);
        let members = self.table.members(entry.family).map(|id| &self.table[id]);
        // `10.0.0.1.log` says nothing of since when `10.0.0.2.log` is followed.
        let origin = entry.record.origin.as_os_str().as_encoded_bytes();
        let numbered = Naming::of(&entry.record.origin).may_be_sibling();
        let same_log =
            |it: &Record| !numbered || it.origin.as_os_str().as_encoded_bytes().starts_with(origin);
        let followed =
            members.filter(|it| it.record.role != Role::Tentative && same_log(&it.record));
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
        // The record of an inode that was truncated must not be committed before the former one's
        // end.
        self.table.independent.extend(is_new_inode.then_some(id));
        self.wake(id);
        id
    }
}
