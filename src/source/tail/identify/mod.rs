//! The one rule for a file's identity.
//!
//! A record stands for content. It stays with its inode for as long as that holds what was read.
//! Any other file is compared, before its first byte is read, with the records near it:
//!
//! - if it begins with what a vanished file began with, it is that file's *successor* and carries
//!   on;
//! - if it is named after a living file and holds nothing but that one's start, it is a *copy*,
//!   and waits until it differs or inherits;
//! - otherwise it is its *own* log.
//!
//! Equal bytes alone never make two files one, since logs share banners. Where they are few, the
//! successor must also be named after the vanished file and have had them by the time that it
//! vanished. In doubt a file is read, not skipped.

mod apply;
mod living;
mod predecessor;
mod trimmed;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use crate::source::fingerprint::Fingerprint;
use crate::source::tail::Engine;
use crate::source::tail::file::{Content, Family, Naming, unnumbered};
use crate::source::tail::state::{Entry, Id, Record, Role};

/// How much later than the last line of its original a copy may have been written.
pub const COPY_SLACK: Duration = Duration::from_secs(1);

/// How long a short file that is being written anew may take to get back to where it was.
pub const REWRITE_TIME: Duration = Duration::from_secs(1);

pub enum Verdict {
    Own,
    Copy(Id),
    Successor(Id),
    /// It ends before the place that its vanished original had been read to.
    ShortCopy(Id),
    /// It is to be asked again shortly.
    Undecided,
}

/// What the name of an unread file has to do with another's, from nothing to much.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Relation {
    None,
    Family,
    /// It is the other's name with something added, or the file is known for its copy.
    Derived,
    SamePath,
}

/// The file whose identity is in question.
pub struct Unread<'a> {
    pub id: Id,
    pub content: &'a mut Content,
    pub naming: Naming,
    /// Of its first few kilobytes, which rules out most others without decoding it again.
    pub start: Fingerprint,
}

impl Engine {
    /// Settles what `id`, of which nothing has been read, is. Says whether to read it now.
    pub(crate) fn identify(&mut self, id: Id, content: &mut Content) -> io::Result<bool> {
        let entry = &self.table[id];
        let alone = self.table.members(entry.family).nth(1).is_none()
            && self.table.vanished().next().is_none();
        let naming = Naming::of(&entry.record.path);
        if alone
            && naming.is_head()
            && entry.record.role == Role::Log
            && entry.record.copy_of.is_none()
        {
            return Ok(true);
        }
        let start = content.start_sample()?;
        let mut file = Unread {
            id,
            content,
            naming,
            start,
        };
        match self.judge(&mut file)? {
            Verdict::Undecided => self.undecided(id, Duration::from_millis(20)),
            Verdict::Own if self.table[id].record.role == Role::Tentative => self.forget(id),
            Verdict::Own => {
                self.release_copy(id);
                // Its header says nothing of the text, which may be there by the time of the read.
                let has_no_text = file.start.position() == 0 && file.content.damage().is_none();
                if has_no_text && file.content.is_compressed() {
                    return self.mark_caught_up(id).map(|()| false);
                }
                return self.skip_kept_lines(id, file.content);
            }
            Verdict::Copy(original) => self.hold_as_copy(id, original),
            Verdict::Successor(predecessor) => {
                self.inherit(id, predecessor, file.content.is_compressed())
            }
            Verdict::ShortCopy(original) => self.skip_short_copy(id, file.content, original)?,
        }
        Ok(false)
    }

    /// Settles the identity of a new file ahead of its turn.
    pub(crate) fn identify_early(&mut self, id: Id) {
        let is_open_question = |entry: &Entry| {
            let Record { role, .. } = entry.record;
            entry.is_named()
                && entry.record.position() == 0
                && matches!(role, Role::Log | Role::Tentative)
        };
        if !self.table.contains(id) || !is_open_question(&self.table[id]) {
            return;
        }
        self.table.independent.remove(&id);
        self.with_content(id, |engine, id, content| {
            engine.schedule.clear(id);
            if engine.identify(id, content)? {
                engine.wake(id);
            }
            Ok(())
        });
    }

    fn judge(&mut self, file: &mut Unread) -> io::Result<Verdict> {
        let (mut predecessors, mut weaker) = (Vec::new(), None);
        for (other, relation) in self.candidates(file) {
            let verdict = match self.table[other].record.vanished {
                _ if file.start.position() == 0 => return Ok(self.judge_empty(file, other)),
                None => self.against_living(file, other, relation)?,
                Some(vanished) => self.against_vanished(file, other, relation, vanished)?,
            };
            match verdict {
                Verdict::Own => {}
                Verdict::Successor(predecessor) => predecessors.push((predecessor, relation)),
                Verdict::ShortCopy(_) if file.naming.backup => return Ok(verdict),
                Verdict::ShortCopy(_) => weaker = weaker.or(Some(verdict)),
                Verdict::Copy(_)
                    if relation == Relation::Family
                        && !file.naming.backup
                        && self.table[other].is_named() =>
                {
                    // The relation may be weak only because a name on record is out of date.
                    if !self.is_in_place(other) {
                        self.observed.displaced.insert(other);
                        return Ok(Verdict::Undecided);
                    }
                    weaker = weaker.or(Some(verdict))
                }
                Verdict::Copy(_) | Verdict::Undecided => return Ok(verdict),
            }
        }
        let best = predecessors
            .into_iter()
            .max_by_key(|&(id, relation)| self.likeness(file, id, relation));
        let successor = best.map(|(predecessor, _)| Verdict::Successor(predecessor));
        Ok(successor.or(weaker).unwrap_or(Verdict::Own))
    }

    /// A tentative file that has yet to be filled must not be forgotten.
    fn judge_empty(&self, file: &Unread, other: Id) -> Verdict {
        match self.table[file.id].record.role {
            Role::Tentative if file.content.is_compressed() => Verdict::Copy(other),
            _ => Verdict::Own,
        }
    }

    /// The records that `file` could be a copy of: the living first, and the closest relation
    /// first.
    fn candidates(&self, file: &Unread) -> Vec<(Id, Relation)> {
        let table = &self.table;
        let entry = &table[file.id];
        let path = &entry.record.path;
        // logrotate's `olddir` keeps the name and changes the directory.
        let above = path.parent().and_then(|dir| dir.parent());
        let moved = file.naming.log().zip(above);
        let moved = moved.and_then(|(log, dir)| Some(dir.join(log.file_name()?)));
        let numbered = file
            .content
            .is_compressed()
            .then(|| unnumbered(path))
            .flatten();
        let named_after = file.naming.stems.iter().chain(&numbered);
        let ids: BTreeSet<Id> = (table.members(entry.family))
            .chain(table.older_files(entry.family, entry.record.rank).take(256))
            .chain(moved.iter().flat_map(|it| table.members(Family::of(it))))
            .chain(named_after.flat_map(|it| table.at(it).take(8)))
            .chain(table.vanished().rev().take(64).map(|(_, id)| id))
            .chain(entry.record.copy_of.filter(|&id| table.contains(id)))
            .collect();
        // logrotate's `renamecopy` copies from this name.
        let set_aside =
            (file.naming.rotated_from.as_ref()).map(|it| it.with_added_extension("tmp"));
        let relation = |id: Id| {
            let other = &table[id].record.path;
            let mut stems = file.naming.stems.iter().chain(&moved).chain(&set_aside);
            match () {
                _ if other == path => Relation::SamePath,
                _ if entry.record.copy_of == Some(id) => Relation::Derived,
                _ if stems.any(|stem| **stem == **other) => Relation::Derived,
                _ if table[id].record.vanished.is_some() && numbered.as_deref() == Some(other) => {
                    Relation::Derived
                }
                _ if table[id].family == entry.family => Relation::Family,
                _ => Relation::None,
            }
        };
        let eligible = |&id: &Id| {
            let other = &table[id].record;
            let orphaned = |of| !table.contains(of) || table[of].record.vanished.is_some();
            let is_backup = || Naming::of(&other.path).backup;
            // A copy may be a generation by now, if its unread original has been truncated. It
            // will then be read, so what is made from it must be compared with it.
            let may_be_its_archive = |of| {
                entry.record.is_named_compressed()
                    && !other.is_named_compressed()
                    && other.role != Role::Tentative
                    && of != file.id
            };
            let may_be_its_backup = || file.naming.backup && !is_backup();
            let stands_alone = |of| {
                other.vanished.is_none()
                    && (orphaned(of) || may_be_its_backup() || may_be_its_archive(of))
            };
            id != file.id
                && other.copy_of.is_none_or(stands_alone)
                && (file.naming.backup || other.position() > 0 || !is_backup())
                && (other.role != Role::Tentative || other.vanished.is_none())
        };
        let mut found: Vec<_> = ids
            .into_iter()
            .filter(eligible)
            .map(|id| (id, relation(id)))
            .collect();
        found.sort_by_key(|&(id, relation)| {
            (table[id].record.vanished.is_some(), Reverse(relation as u8))
        });
        found
    }
}
