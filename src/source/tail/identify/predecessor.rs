//! Compares a new file with a vanished one: does it carry that on?

use std::io;
use std::time::Duration;

use super::{COPY_SLACK, REWRITE_TIME, Relation, Unread, Verdict};
use crate::source::fingerprint::{BEYOND_BANNERS, FIRST_MARK, Fingerprint};
use crate::source::input::{Inode, WallTime, has_writer};
use crate::source::tail::Engine;
use crate::source::tail::file::{COMPRESSED_SAMPLE, Naming, unpacked};
use crate::source::tail::read::LINGER;
use crate::source::tail::state::{Cause, Id, Role, Vanished};

impl Engine {
    pub(super) fn against_vanished(
        &self,
        file: &mut Unread,
        other: Id,
        relation: Relation,
        vanished: Vanished,
    ) -> io::Result<Verdict> {
        let (new, old) = (&self.table[file.id], &self.table[other].record);
        let known_copy = new.record.copy_of == Some(other);
        let is_compressed = file.content.is_compressed();
        let truncated = vanished.cause == Cause::Truncated;
        if !self.could_be_successor(file, other, relation, vanished)
            || !file.start.agrees_with(&old.read)
        {
            return Ok(Verdict::Own);
        }
        let wanted = old.position().min(if is_compressed {
            COMPRESSED_SAMPLE
        } else {
            u64::MAX
        });
        let len = file.content.len_up_to(wanted)?;
        // This is known only until the file is decoded from its start again.
        let unfinished =
            is_compressed && !file.content.is_complete() && file.content.damage().is_none();
        let print = Fingerprint::at(file.content, len)?;
        let Some(print) = print.filter(|print| print.agrees_with(&old.read)) else {
            return Ok(Verdict::Own);
        };
        if len == wanted {
            let fits = wanted < old.position()
                || (print.has_samples_of(&old.read) && old.read.checks_out(file.content)?);
            return Ok(if fits {
                Verdict::Successor(other)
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

        Ok(match relation {
            Relation::None => Verdict::Own,
            _ if unfinished => Verdict::Copy(other),
            Relation::SamePath if recognisable && self.awaits_rest(file, other, vanished) => {
                Verdict::Undecided
            }
            _ if file.naming.is_head() || relation == Relation::SamePath => Verdict::Own,
            _ if known_copy || (in_time && recognisable) => Verdict::ShortCopy(other),
            _ => Verdict::Own,
        })
    }

    /// Whether names and times allow that `file` carries on `other`, if their bytes agree.
    fn could_be_successor(
        &self,
        file: &Unread,
        other: Id,
        relation: Relation,
        vanished: Vanished,
    ) -> bool {
        let (new, old) = (&self.table[file.id], &self.table[other].record);
        let known_copy = new.record.copy_of == Some(other);
        let (is_compressed, born) = (file.content.is_compressed(), new.record.inode.born);
        let truncated = vanished.cause == Cause::Truncated;
        let coexisted = born.is_none_or(|born| born <= vanished.at);
        // With nothing read, there is nothing to inherit but a rank.
        if known_copy || old.position() == 0 {
            return known_copy;
        }
        let dates = file.naming.date.as_ref().zip(Naming::of(&old.path).date);
        if dates.is_some_and(|(new, old)| *new != old) && !self.has_time_of(file, other) {
            return false;
        }
        if old.position() >= BEYOND_BANNERS {
            return coexisted
                || relation >= Relation::Derived
                || (relation == Relation::Family && (is_compressed || truncated));
        }
        if self.has_time_of(file, other) {
            return true;
        }
        let in_time = coexisted && new.stamp.modified <= vanished.at;
        let just_compressed = is_compressed && !old.is_named_compressed();
        match relation {
            Relation::SamePath if truncated => {
                new.stamp.size != old.position() && self.may_be_rewriting(other, vanished)
            }
            Relation::SamePath => {
                vanished.cause != Cause::Deleted && !self.is_short_and_said_again(file, other)
            }
            Relation::Derived => just_compressed || in_time,

            Relation::Family if just_compressed => true,
            Relation::Family if in_time && unpacked(&old.path) == Some(&new.record.path) => {
                new.stamp.size == old.position()
            }
            Relation::Family if in_time && file.naming.backup => true,
            // It is not read otherwise, so nothing is lost if it only looks like a fresh copy.
            _ if new.record.role == Role::Tentative => {
                let fresh = born.is_none_or(|born| born >= old.seen.modified.minus(COPY_SLACK));
                in_time && fresh && (just_compressed || truncated)
            }
            Relation::Family => in_time && truncated && !file.naming.may_be_live(),
            Relation::None => false,
        }
    }

    /// Whether `file` is a later one of the size of `other`, whose few lines are then new, as they
    /// are when they are written in place. In a later directory, it has been restored instead.
    pub(super) fn is_short_and_said_again(&self, file: &Unread, other: Id) -> bool {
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

    fn may_be_rewriting(&self, id: Id, vanished: Vanished) -> bool {
        let quiet = self.now - self.table[id].quiet_since;
        quiet < REWRITE_TIME && WallTime::now().since(vanished.at) < REWRITE_TIME
    }

    /// Whether `file`, which has the path and the start of `other`, is given time to get the rest.
    /// If it does, and that is more than a banner, it is the same log however long it took.
    fn awaits_rest(&self, file: &Unread, other: Id, vanished: Vanished) -> bool {
        let (new, old) = (&self.table[file.id], &self.table[other]);
        if old.record.position() < BEYOND_BANNERS {
            return !self.draining && self.may_be_rewriting(other, vanished);
        }
        let is_open = || !self.draining && has_writer(file.content.file()) == Some(true);
        self.now - old.quiet_since < self.options.idle_timeout
            && (self.now - new.quiet_since < LINGER || is_open())
    }

    /// Orders the files that `file` could carry on. One that held only a banner is the start of
    /// every other, so the longest match wins, unless compression has kept another one's very time.
    pub(super) fn likeness(
        &self,
        file: &Unread,
        other: Id,
        relation: Relation,
    ) -> (bool, u64, u8, bool) {
        let old = &self.table[other];
        let matched = match old.nameless {
            true => old.stamp.size.max(old.record.position()),
            false => old.record.position(),
        };
        let is_nearest = file
            .naming
            .stems
            .first()
            .is_some_and(|it| **it == *old.record.path);
        (
            self.has_time_of(file, other),
            matched,
            relation as u8,
            is_nearest,
        )
    }

    /// Compressing and unpacking keep a file's time.
    fn has_time_of(&self, file: &Unread, other: Id) -> bool {
        let old = &self.table[other].record;
        (file.content.is_compressed() || old.is_named_compressed())
            && self.table[file.id].stamp.modified == old.seen.modified
    }
}
