//! Which of the files that no pattern matches are read all the same.
//!
//! Only two kinds are: a generation of a followed log that came and went unseen, and the successor
//! of a vanished file. Anything else may be another program's, and must not leave the machine.

use std::path::Path;

use super::admit::NewFile;
use crate::source::fingerprint::BEYOND_BANNERS;
use crate::source::input::{WallTime, shown};
use crate::source::tail::Engine;
use crate::source::tail::file::{
    COMPRESSED_SUFFIXES, Content, Family, FileStat, Naming, unnumbered,
};
use crate::source::tail::identify::COPY_SLACK;
use crate::source::tail::state::{Entry, Id, Record, Role};

/// `shred` rounds a file's size up to this.
const BLOCK_BYTES: u64 = 4096;

impl Engine {
    /// Takes on a file that no pattern matches, if it is a missed generation or may be a copy.
    pub(super) fn consider_unmatched(&mut self, file: FileStat) {
        let missed = self.missed_generation(&file);
        let lately_vanished = self.table.vanished().rev().take(64).map(|(_, id)| id);
        let family = Family::of(unnumbered(&file.path).as_deref().unwrap_or(&file.path));
        let original = self
            .table
            .members(family)
            .chain(lately_vanished)
            .find(|&id| {
                let Entry { record, .. } = &self.table[id];
                let dir = record.path.parent().unwrap_or(&record.path);
                let late_enough = file.stamp.modified >= record.seen.modified.minus(COPY_SLACK);
                let sought = !self.table[id].is_named() && record.position() > 0;
                sought && file.path.starts_with(dir) && late_enough
            });
        let Some(relative) = missed.or(original).map(|id| &self.table[id]) else {
            return;
        };
        let new_file = NewFile {
            file,
            origin: relative.record.origin.clone(),
            group: relative.group,
            tentative: missed.is_none(),
        };
        let known = self.observed.new_files.entry(new_file.key());
        known.or_insert(new_file);
    }

    /// A record of the log that `file` was rotated from, if that was after the log was first seen.
    fn missed_generation(&mut self, file: &FileStat) -> Option<Id> {
        let naming = Naming::of(&file.path);
        let numbered = unnumbered(&file.path);
        let log = naming.rotated_from.as_ref().or(numbered.as_ref());
        let log = log.filter(|_| !naming.backup)?;
        let followed = self.options.group_of(log).is_some() || self.links.contains_key(log);
        let is_of_log = |record: &Record| {
            let own = Naming::of(&record.path);
            let same_stem = own.rotated_from.as_ref() == Some(log);
            let dated = naming.date.is_some() && own.date.is_some();
            record.origin.file_name() == log.file_name()
                || *record.path == **log
                || (same_stem && (followed || (dated && record.origin.is_symlink())))
        };
        let members = self.table.members(Family::of(log));
        let mut related = members.filter(|&id| self.table[id].record.role != Role::Tentative);
        let modified = file.stamp.modified;
        let relative = related.find(|&id| {
            let record = &self.table[id].record;
            let never_read = record.vanished.is_some() && record.position() == 0;
            (modified > record.since || (never_read && modified == record.seen.modified))
                && is_of_log(record)
        })?;
        drop(related);
        if numbered.is_some() && !self.rotates_to_numbers(log) {
            tracing::info!(
                "{} is taken for another log than {}. If it holds earlier lines of that one, let \
                 the pattern match it",
                shown(&file.path),
                shown(log)
            );
            return None;
        }
        let is_old = is_unpacked_from_before(file, self.table[relative].record.since)
            || self.was_altered_after_rotation(file, log);
        (!is_old).then_some(relative)
    }

    /// Whether a file of `log` is known to have got a name such as `app.1.log` or `app-1.log`.
    fn rotates_to_numbers(&self, log: &Path) -> bool {
        self.table.members(Family::of(log)).any(|id| {
            let record = &self.table[id].record;
            record.rotated && unnumbered(&record.path).is_some_and(|it| it == log)
        })
    }

    /// Whether `file` is what `sed -i` or `shred` has made of a rotated file that was read.
    fn was_altered_after_rotation(&mut self, file: &FileStat, log: &Path) -> bool {
        let was_read =
            |&id: &Id| !self.table[id].is_named() && self.table[id].record.position() > 0;
        let Some(former) = self.table.at(&file.path).find(was_read) else {
            return false;
        };
        let record = &self.table[former].record;
        let sizes = [
            record.seen.size,
            record.seen.size.next_multiple_of(BLOCK_BYTES),
        ];
        let is_noise = || Content::open(&file.path)?.is_noise();
        let overwritten = record.inode == file.inode
            && sizes.contains(&file.stamp.size)
            && is_noise().unwrap_or(false);
        let unrotated = self
            .table
            .named_at(log)
            .is_some_and(|id| self.is_as_read(id));
        if unrotated {
            // So that it is still left alone under its next name.
            let since = file.stamp.modified.min(WallTime::now());
            for id in self.table.members(Family::of(log)).collect::<Vec<_>>() {
                self.table.edit(id, |it| it.since = it.since.max(since));
            }
        }
        if unrotated || overwritten {
            let path = shown(&file.path);
            tracing::info!("{path} was changed after it was shipped, and is not read again");
        }
        unrotated || overwritten
    }

    /// Whether `id` has surely not been truncated since it was last read.
    fn is_as_read(&self, id: Id) -> bool {
        let Entry { record, stamp, .. } = &self.table[id];
        let fits = || match self.reopen(id) {
            Ok(Some(mut content)) => record.read.still_fits(&mut content).unwrap_or(false),
            _ => false,
        };
        let sure = *stamp == record.seen || record.position() >= BEYOND_BANNERS;
        record.position() > 0 && sure && fits()
    }
}

/// Whether `file` is being, or has been, unpacked from a file beside it that is older than `since`.
fn is_unpacked_from_before(file: &FileStat, since: WallTime) -> bool {
    COMPRESSED_SUFFIXES.iter().any(|suffix| {
        let archive = file.path.with_added_extension(&suffix[1..]);
        let holds_it = || Content::open(&file.path)?.is_start_of(&mut Content::open(&archive)?);
        let found = FileStat::of(&archive).ok().flatten();
        found.is_some_and(|it| it.stamp.modified <= since) && holds_it().unwrap_or(false)
    })
}
