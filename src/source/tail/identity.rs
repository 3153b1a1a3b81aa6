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

use super::content::{Content, PACKED_SAMPLE};
use super::engine::Engine;
use super::names::{Family, Lineage, unnumbered, unpacked};
use super::read::LINGER;
use super::record::{Cause, Gone, Id, Role};
use super::table::Entry;
use super::trimmed::{COPY_PAUSE, kept_part};
use crate::source::fingerprint::{BEYOND_BANNERS, FIRST_MARK, Fingerprint};
use crate::source::input::{Inode, WallTime, has_writer, is_absent};

/// How much later than the last line of its original a copy may have been written.
pub const COPY_SLACK: Duration = Duration::from_secs(1);

/// How long a short file that is being written anew may take to get back to where it was.
pub const REWRITE_TIME: Duration = Duration::from_secs(1);

enum Verdict {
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
enum Tie {
    None,
    Family,
    /// It is the other's name with something added, or the file is known for its copy.
    Derived,
    SamePath,
}

/// The file whose identity is in question.
struct Unread<'a> {
    id: Id,
    content: &'a mut Content,
    lineage: Lineage,
    /// Of its first few kilobytes, which rules out most others without decoding it again.
    start: Fingerprint,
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

    /// Orders the files that `file` could carry on. One that held only a banner is the start of
    /// every other, so the longest match wins, unless compression has kept another one's very time.
    fn likeness(&self, file: &Unread, other: Id, tie: Tie) -> (bool, u64, u8, bool) {
        let old = &self.table[other];
        let matched = match old.nameless {
            true => old.stamp.size.max(old.record.position()),
            false => old.record.position(),
        };
        let is_nearest = file
            .lineage
            .stems
            .first()
            .is_some_and(|it| **it == *old.record.path);
        (
            self.has_time_of(file, other),
            matched,
            tie as u8,
            is_nearest,
        )
    }

    /// Compressing and unpacking keep a file's time.
    fn has_time_of(&self, file: &Unread, other: Id) -> bool {
        let old = &self.table[other].record;
        (file.content.is_packed() || old.is_named_packed())
            && self.table[file.id].stamp.modified == old.seen.modified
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

    fn against_vanished(
        &self,
        file: &mut Unread,
        other: Id,
        tie: Tie,
        gone: Gone,
    ) -> io::Result<Verdict> {
        let (new, old) = (&self.table[file.id], &self.table[other].record);
        let known_copy = new.record.copy_of == Some(other);
        let is_packed = file.content.is_packed();
        let truncated = gone.cause == Cause::Truncated;
        if !self.could_be_heir(file, other, tie, gone) || !file.start.agrees_with(&old.read) {
            return Ok(Verdict::Own);
        }
        let wanted = old
            .position()
            .min(if is_packed { PACKED_SAMPLE } else { u64::MAX });
        let len = file.content.len_up_to(wanted)?;
        // This is known only until the file is decoded from its start again.
        let unfinished =
            is_packed && !file.content.is_complete() && file.content.damage().is_none();
        let print = Fingerprint::at(file.content, len)?;
        let Some(print) = print.filter(|print| print.agrees_with(&old.read)) else {
            return Ok(Verdict::Own);
        };
        if len == wanted {
            let fits = wanted < old.position()
                || (print.has_samples_of(&old.read) && old.read.checks_out(file.content)?);
            return Ok(if fits {
                Verdict::Heir(other)
            } else {
                Verdict::Own
            });
        }
        // We may have read lines that were written between the copy and the truncation. Only the
        // marks vouch for such a copy, so its time must too: it ended before those lines.
        let slack = if truncated {
            COPY_SLACK
        } else {
            Duration::ZERO
        };
        let in_time = new.stamp.modified.minus(slack) <= old.seen.modified;
        let recognisable = len >= FIRST_MARK;

        Ok(match tie {
            Tie::None => Verdict::Own,
            _ if unfinished => Verdict::Copy(other),
            Tie::SamePath if recognisable && self.awaits_rest(file, other, gone) => {
                Verdict::Undecided
            }
            _ if file.lineage.is_head() || tie == Tie::SamePath => Verdict::Own,
            _ if known_copy || (in_time && recognisable) => Verdict::ShortCopy(other),
            _ => Verdict::Own,
        })
    }

    /// Whether names and times allow that `file` carries on `other`, if their bytes agree.
    fn could_be_heir(&self, file: &Unread, other: Id, tie: Tie, gone: Gone) -> bool {
        let (new, old) = (&self.table[file.id], &self.table[other].record);
        let known_copy = new.record.copy_of == Some(other);
        let (is_packed, born) = (file.content.is_packed(), new.record.inode.born);
        let truncated = gone.cause == Cause::Truncated;
        let coexisted = born.is_none_or(|born| born <= gone.at);
        // With nothing read, there is nothing to inherit but a rank.
        if known_copy || old.position() == 0 {
            return known_copy;
        }
        let dates = file.lineage.date.as_ref().zip(Lineage::of(&old.path).date);
        if dates.is_some_and(|(new, old)| *new != old) && !self.has_time_of(file, other) {
            return false;
        }
        if old.position() >= BEYOND_BANNERS {
            return coexisted
                || tie >= Tie::Derived
                || (tie == Tie::Family && (is_packed || truncated));
        }
        if self.has_time_of(file, other) {
            return true;
        }
        let in_time = coexisted && new.stamp.modified <= gone.at;
        let just_packed = is_packed && !old.is_named_packed();
        match tie {
            Tie::SamePath if truncated => {
                new.stamp.size != old.position() && self.may_be_rewriting(other, gone)
            }
            Tie::SamePath => {
                gone.cause != Cause::Deleted && !self.is_short_and_said_again(file, other)
            }
            Tie::Derived => just_packed || in_time,

            Tie::Family if just_packed => true,
            Tie::Family if in_time && unpacked(&old.path) == Some(&new.record.path) => {
                new.stamp.size == old.position()
            }
            Tie::Family if in_time && file.lineage.backup => true,
            // It is not read otherwise, so nothing is lost if it only looks like a fresh copy.
            _ if new.record.role == Role::Stray => {
                let fresh = born.is_none_or(|born| born >= old.seen.modified.minus(COPY_SLACK));
                in_time && fresh && (just_packed || truncated)
            }
            Tie::Family => in_time && truncated && !file.lineage.may_be_live(),
            Tie::None => false,
        }
    }

    /// Whether `file` is a later one of the size of `other`, whose few lines are then new, as they
    /// are when they are written in place. In a later directory, it has been restored instead.
    fn is_short_and_said_again(&self, file: &Unread, other: Id) -> bool {
        let (new, old) = (&self.table[file.id], &self.table[other].record);
        let is_restored = || {
            let dir = new.record.path.parent().and_then(|dir| dir.metadata().ok());
            dir.is_some_and(|it| Inode::of(&it).born > Some(old.seen.changed))
        };
        new.stamp.size == old.position()
            && new.stamp.size < BEYOND_BANNERS
            && new.stamp.modified > old.seen.modified
            && !is_restored()
    }

    fn may_be_rewriting(&self, id: Id, gone: Gone) -> bool {
        let quiet = self.now - self.table[id].quiet_since;
        quiet < REWRITE_TIME && WallTime::now().since(gone.at) < REWRITE_TIME
    }

    /// Whether `file`, which has the path and the start of `other`, is given time to get the rest.
    /// If it does, and that is more than a banner, it is the same log however long it took.
    fn awaits_rest(&self, file: &Unread, other: Id, gone: Gone) -> bool {
        let (new, old) = (&self.table[file.id], &self.table[other]);
        if old.record.position() < BEYOND_BANNERS {
            return !self.draining && self.may_be_rewriting(other, gone);
        }
        let is_open = || !self.draining && has_writer(file.content.file()) == Some(true);
        self.now - old.quiet_since < self.options.idle_timeout
            && (self.now - new.quiet_since < LINGER || is_open())
    }
}
