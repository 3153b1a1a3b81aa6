//! Compares a new file with a living one: is it only a copy of that?

use std::io;

use super::trimmed::{COPY_PAUSE, kept_part};
use super::{REWRITE_TIME, Relation, Unread, Verdict};
use crate::source::fingerprint::BEYOND_BANNERS;
use crate::source::input::{WallTime, is_absent};
use crate::source::tail::Engine;
use crate::source::tail::file::{Naming, unpacked};
use crate::source::tail::read::LINGER;
use crate::source::tail::state::{Entry, Id};

impl Engine {
    pub(super) fn against_living(
        &mut self,
        file: &mut Unread,
        other: Id,
        relation: Relation,
    ) -> io::Result<Verdict> {
        if !self.could_be_copy(file, other, relation) {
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
        if file.naming.staged && relation == Relation::Derived && self.table[other].is_named() {
            return Ok(Verdict::Copy(other));
        }
        if file.start.fits(&mut original)? && file.content.is_start_of(&mut original)? {
            return Ok(match self.only_looks_alike(file, other, relation)? {
                true => Verdict::Own,
                false => Verdict::Copy(other),
            });
        }
        if file.naming.backup && relation == Relation::Derived && self.table[other].is_named() {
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
        if !original.is_compressed() && !read.still_fits(&mut original)? {
            return Ok(self.after_a_look_at(other));
        }
        let replaced = relation >= Relation::Derived
            && self.table[other].nameless
            && original.is_start_of(file.content)?
            && read.checks_out(file.content)?;
        Ok(if replaced {
            Verdict::Successor(other)
        } else {
            Verdict::Own
        })
    }

    /// Whether a short file that holds the start of `other` has those lines in its own right.
    fn only_looks_alike(
        &self,
        file: &mut Unread,
        other: Id,
        relation: Relation,
    ) -> io::Result<bool> {
        let (new, old) = (&self.table[file.id], &self.table[other]);
        let len = file.content.len_up_to(BEYOND_BANNERS)?;
        if len == BEYOND_BANNERS || relation != Relation::Derived || file.naming.backup {
            return Ok(false);
        }
        // No truncation has followed, as it would if this were a rotation.
        let sibling = file.naming.may_be_sibling() && self.now - new.quiet_since >= LINGER;
        // The log has been written to since, and yet is no longer.
        let copied = (new.stamp.modified).max(new.record.inode.born.unwrap_or_default());
        let refilled = old.stamp.size == len
            && old.stamp.modified > copied
            && Naming::of(&old.record.path).may_be_live();
        Ok(sibling || refilled)
    }

    fn could_be_copy(&self, file: &Unread, other: Id, relation: Relation) -> bool {
        let (new, old) = (&self.table[file.id].record, &self.table[other].record);
        if relation == Relation::SamePath {
            let is_new = self.table[other].unlinked || self.is_short_and_said_again(file, other);
            return !is_new || old.position() >= BEYOND_BANNERS;
        }
        if new.copy_of == Some(other) || (file.naming.backup && relation >= Relation::Family) {
            return true;
        }
        if relation == Relation::None
            || (relation == Relation::Family
                && file.content.is_compressed() == old.is_named_compressed())
        {
            return false;
        }
        // An earlier generation may equal the start of a later one, but a copy begins later. A
        // compressed file's time is that of the log's last line, which is before any other copy was
        // born.
        let is_log = Naming::of(&old.path).may_be_live();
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
        match relation {
            Relation::Derived => later != Some(false),
            Relation::Family if file.content.is_compressed() => later != Some(false),
            Relation::Family => later == Some(true) && unpacked(&old.path) == Some(&new.path),
            _ => false,
        }
    }

    fn after_a_look_at(&mut self, other: Id) -> Verdict {
        if self
            .schedule
            .slot(other)
            .is_none_or(|slot| slot.is_resting())
        {
            self.wake(other);
        }
        Verdict::Undecided
    }
}
