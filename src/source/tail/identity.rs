//! The one rule for a file's identity.
//!
//! A record stands for content. It stays with its inode for as long as that holds what was read.
//! Any other file is compared, before its first byte is read, with the records near it:
//!
//! - if it begins with what a vanished file began with, it is that file's *heir* and carries on;
//! - if it is named after a living file and holds nothing but that one's start, it is a *copy*,
//!   and waits until it differs or inherits;
//! - otherwise it is its *own* log.
//!
//! Equal bytes alone never make two files one, since logs share banners. Where they are few, the
//! heir must also be named after the vanished file and have had them by the time that it vanished.
//! In doubt a file is read, not skipped.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use super::content::Content;
use super::engine::Engine;
use super::names::{Family, Lineage, unnumbered, unpacked};
use super::read::LINGER;
use super::record::{Id, Role};
use super::table::Entry;
use super::trimmed::{COPY_PAUSE, kept_part};
use crate::source::fingerprint::{BEYOND_BANNERS, Fingerprint};
use crate::source::input::{WallTime, is_absent};

/// How much later than the last line of its original a copy may have been written.
pub const COPY_SLACK: Duration = Duration::from_secs(1);

/// How long a short file that is being written anew may take to get back to where it was.
pub const REWRITE_TIME: Duration = Duration::from_secs(1);

pub enum Verdict {
    Own,
    Copy(Id),
    Heir(Id),
    /// It ends before the place that its vanished original had been read to.
    ShortCopy(Id),
    /// It is to be asked again shortly.
    Undecided,
}

/// What the name of an unread file has to do with another's, from nothing to much.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Tie {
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
    pub lineage: Lineage,
    /// Of its first few kilobytes, which rules out most others without decoding it again.
    pub start: Fingerprint,
}

impl Engine {
    /// Settles what `id`, of which nothing has been read, is. Says whether to read it now.
    pub(super) fn identify(&mut self, id: Id, content: &mut Content) -> io::Result<bool> {
        let entry = &self.table[id];
        let alone =
            self.table.members(entry.family).nth(1).is_none() && self.table.gone().next().is_none();
        let lineage = Lineage::of(&entry.record.path);
        if alone
            && lineage.is_head()
            && entry.record.role == Role::Log
            && entry.record.copy_of.is_none()
        {
            return Ok(true);
        }
        let start = content.glimpse()?;
        let mut file = Unread {
            id,
            content,
            lineage,
            start,
        };
        match self.judge(&mut file)? {
            Verdict::Undecided => self.undecided(id, Duration::from_millis(20)),
            Verdict::Own if self.table[id].record.role == Role::Stray => self.forget(id),
            Verdict::Own => {
                self.release_copy(id);
                return self.skip_kept_lines(id, file.content);
            }
            Verdict::Copy(original) => self.hold_as_copy(id, original),
            Verdict::Heir(forebear) => self.inherit(id, forebear, file.content.is_packed()),
            Verdict::ShortCopy(original) => self.pass_over(id, file.content, original)?,
        }
        Ok(false)
    }

    fn judge(&mut self, file: &mut Unread) -> io::Result<Verdict> {
        let (mut forebears, mut weaker) = (Vec::new(), None);
        for (other, tie) in self.candidates(file) {
            let verdict = match self.table[other].record.gone {
                _ if file.start.position() == 0 => return Ok(self.judge_empty(file, other)),
                None => self.against_living(file, other, tie)?,
                Some(gone) => self.against_vanished(file, other, tie, gone)?,
            };
            match verdict {
                Verdict::Own => {}
                Verdict::Heir(forebear) => forebears.push((forebear, tie)),
                Verdict::ShortCopy(_) if file.lineage.backup => return Ok(verdict),
                Verdict::ShortCopy(_) => weaker = weaker.or(Some(verdict)),
                Verdict::Copy(_)
                    if tie == Tie::Family
                        && !file.lineage.backup
                        && self.table[other].is_named() =>
                {
                    // The tie may be weak only because a name on record is out of date.
                    if !self.is_in_place(other) {
                        self.survey.displaced.insert(other);
                        return Ok(Verdict::Undecided);
                    }
                    weaker = weaker.or(Some(verdict))
                }
                Verdict::Copy(_) | Verdict::Undecided => return Ok(verdict),
            }
        }
        let best = forebears
            .into_iter()
            .max_by_key(|&(id, tie)| self.likeness(file, id, tie));
        let heir = best.map(|(forebear, _)| Verdict::Heir(forebear));
        Ok(heir.or(weaker).unwrap_or(Verdict::Own))
    }

    /// A stray that has yet to be filled must not be forgotten.
    fn judge_empty(&self, file: &Unread, other: Id) -> Verdict {
        match self.table[file.id].record.role {
            Role::Stray if file.content.is_packed() => Verdict::Copy(other),
            _ => Verdict::Own,
        }
    }

    /// The records that `file` could be a copy of: the living first, and the closest tie first.
    fn candidates(&self, file: &Unread) -> Vec<(Id, Tie)> {
        let table = &self.table;
        let entry = &table[file.id];
        let path = &entry.record.path;
        // logrotate's `olddir` keeps the name and changes the directory.
        let above = path.parent().and_then(|dir| dir.parent());
        let moved = file.lineage.log().zip(above);
        let moved = moved.and_then(|(log, dir)| Some(dir.join(log.file_name()?)));
        let numbered = file.content.is_packed().then(|| unnumbered(path)).flatten();
        let named_after = file.lineage.stems.iter().chain(&numbered);
        let ids: BTreeSet<Id> = (table.members(entry.family))
            .chain(moved.iter().flat_map(|it| table.members(Family::of(it))))
            .chain(named_after.flat_map(|it| table.at(it).take(8)))
            .chain(table.gone().rev().take(64).map(|(_, id)| id))
            .chain(entry.record.copy_of.filter(|&id| table.contains(id)))
            .collect();
        // logrotate's `renamecopy` copies from this name.
        let set_aside =
            (file.lineage.rotated_from.as_ref()).map(|it| it.with_added_extension("tmp"));
        let tie = |id: Id| {
            let other = &table[id].record.path;
            let mut stems = file.lineage.stems.iter().chain(&moved).chain(&set_aside);
            match () {
                _ if other == path => Tie::SamePath,
                _ if entry.record.copy_of == Some(id) => Tie::Derived,
                _ if stems.any(|stem| **stem == **other) => Tie::Derived,
                _ if table[id].record.gone.is_some() && numbered.as_deref() == Some(other) => {
                    Tie::Derived
                }
                _ if table[id].family == entry.family => Tie::Family,
                _ => Tie::None,
            }
        };
        let eligible = |&id: &Id| {
            let other = &table[id].record;
            let orphaned = |of| !table.contains(of) || table[of].record.gone.is_some();
            let is_backup = || Lineage::of(&other.path).backup;
            // A copy may be a generation by now, if its unread original has been truncated.
            let may_be_generation = || file.lineage.backup && !is_backup();
            let stands_alone = |of| other.gone.is_none() && (orphaned(of) || may_be_generation());
            id != file.id
                && other.copy_of.is_none_or(stands_alone)
                && (file.lineage.backup || other.position() > 0 || !is_backup())
                && (other.role != Role::Stray || other.gone.is_none())
        };
        let mut found: Vec<_> = ids
            .into_iter()
            .filter(eligible)
            .map(|id| (id, tie(id)))
            .collect();
        found.sort_by_key(|&(id, tie)| (table[id].record.gone.is_some(), Reverse(tie as u8)));
        found
    }

    fn against_living(&mut self, file: &mut Unread, other: Id, tie: Tie) -> io::Result<Verdict> {
        if !self.could_be_copy(file, other, tie) {
            return Ok(Verdict::Own);
        }
        let mut original = match self.reopen(other) {
            Ok(Some(original)) => original,
            Err(error) if !is_absent(&error) => return Ok(Verdict::Own),
            _ => return Ok(self.after_a_look_at(other)),
        };
        if self.is_short_and_rewritten(other, &original) {
            return Ok(self.after_a_look_at(other));
        }
        if file.lineage.staged && tie == Tie::Derived && self.table[other].is_named() {
            return Ok(Verdict::Copy(other));
        }
        if file.start.fits(&mut original)? && file.content.is_start_of(&mut original)? {
            return Ok(match self.only_looks_alike(file, other, tie)? {
                true => Verdict::Own,
                false => Verdict::Copy(other),
            });
        }
        if file.lineage.backup && tie == Tie::Derived && self.table[other].is_named() {
            // It may be on its way to take the place of the log, with that one's last lines.
            if kept_part(&mut original, file.content)?.is_some() {
                return Ok(Verdict::Copy(other));
            }
            let new = &self.table[file.id];
            let is_young = new
                .record
                .inode
                .born
                .is_some_and(|it| WallTime::now().since(it) < REWRITE_TIME);
            if is_young && self.now - new.quiet_since < COPY_PAUSE {
                return Ok(Verdict::Undecided);
            }
        }
        // This comes second, so that a truncation during the comparison is caught.
        let read = &self.table[other].record.read;
        if !original.is_packed() && !read.still_fits(&mut original)? {
            return Ok(self.after_a_look_at(other));
        }
        let replaced = tie >= Tie::Derived
            && self.table[other].nameless
            && original.is_start_of(file.content)?
            && read.checks_out(file.content)?;
        Ok(if replaced {
            Verdict::Heir(other)
        } else {
            Verdict::Own
        })
    }

    /// Whether a short file that holds the start of `other` has those lines in its own right.
    fn only_looks_alike(&self, file: &mut Unread, other: Id, tie: Tie) -> io::Result<bool> {
        let (new, old) = (&self.table[file.id], &self.table[other]);
        let len = file.content.len_up_to(BEYOND_BANNERS)?;
        if len == BEYOND_BANNERS || tie != Tie::Derived || file.lineage.backup {
            return Ok(false);
        }
        // No truncation has followed, as it would if this were a rotation.
        let sibling = file.lineage.may_be_sibling() && self.now - new.quiet_since >= LINGER;
        // The log has been written to since, and yet is no longer.
        let copied = (new.stamp.modified).max(new.record.inode.born.unwrap_or_default());
        let refilled = old.stamp.size == len
            && old.stamp.modified > copied
            && Lineage::of(&old.record.path).may_be_live();
        Ok(sibling || refilled)
    }

    fn could_be_copy(&self, file: &Unread, other: Id, tie: Tie) -> bool {
        let (new, old) = (&self.table[file.id].record, &self.table[other].record);
        if tie == Tie::SamePath {
            let is_new = self.table[other].unlinked || self.is_short_and_said_again(file, other);
            return !is_new || old.position() >= BEYOND_BANNERS;
        }
        if new.copy_of == Some(other) || (file.lineage.backup && tie >= Tie::Family) {
            return true;
        }
        if tie == Tie::None
            || (tie == Tie::Family && file.content.is_packed() == old.is_named_packed())
        {
            return false;
        }
        // An earlier generation may equal the start of a later one, but a copy begins later. A packed
        // file's time is that of the log's last line, which is before any other copy was born.
        let is_log = Lineage::of(&old.path).may_be_live();
        let began = |it: &Entry| {
            let born = it.record.inode.born?;
            Some(if is_log {
                born.min(it.stamp.modified)
            } else {
                born
            })
        };
        let beginnings = began(&self.table[file.id]).zip(began(&self.table[other]));
        let later = beginnings.map(|(new, old)| new >= old);
        match tie {
            Tie::Derived => later != Some(false),
            Tie::Family if file.content.is_packed() => later != Some(false),
            Tie::Family => later == Some(true) && unpacked(&old.path) == Some(&new.path),
            _ => false,
        }
    }

    fn after_a_look_at(&mut self, other: Id) -> Verdict {
        if self.agenda.slot(other).is_none_or(|slot| slot.is_resting()) {
            self.wake(other);
        }
        Verdict::Undecided
    }
}
