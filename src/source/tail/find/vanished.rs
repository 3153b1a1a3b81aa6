//! The end of a record: its content vanishes, it waits for a successor, and then any loss is
//! reported and it is forgotten.

use std::time::Duration;

use crate::source::input::{self, Stamp, WallTime, shown};
use crate::source::mishaps::Mishap;
use crate::source::tail::Engine;
use crate::source::tail::file::{FileStat, Naming, unpacked};
use crate::source::tail::state::{Cause, Entry, Id, Role, Vanished};

/// How long the record of a vanished file is kept if its directory is missing or empty, as that
/// of an unmounted volume is.
const REMEMBERED_IF_UNMOUNTED: Duration = Duration::from_secs(24 * 60 * 60);

const UNREAD_BYTES: Mishap = Mishap {
    what: "bytes deleted or truncated before they were read",
    why: "The log names their files",
};

impl Engine {
    /// An open file is read to its end first.
    pub(super) fn lose_name(&mut self, id: Id) {
        if let Some(content) = self.open.get(id) {
            // No look at a path has told its last time, by which it is ranked.
            if let Ok(metadata) = content.file().metadata() {
                self.table[id].observe(Stamp::of(&metadata), self.now);
            }
            self.table[id].nameless = true;
            return self.wake(id);
        }
        self.mark_vanished(id, self.cause_of_loss(id));
    }

    pub(crate) fn cause_of_loss(&self, id: Id) -> Cause {
        let entry = &self.table[id];
        // A replacement in one step exists beside the old file first, so it has another number.
        let replacement = FileStat::of(&entry.record.path).ok().flatten();
        let old = entry.record.inode;
        // A kernel or a mount that begins to tell birth times makes no file a new one.
        let reused = replacement.is_some_and(|FileStat { inode, .. }| {
            inode.number == old.number && inode.born.is_some() == old.born.is_some()
        });
        match entry.unlinked || reused {
            true => Cause::Deleted,
            false => Cause::Missing,
        }
    }

    /// Takes note that the content of `id` is no more, and has its copies looked for.
    pub(crate) fn mark_vanished(&mut self, id: Id, cause: Cause) {
        let at = WallTime::now();
        let entry = &self.table[id];
        // A log in use may have had lines that we never saw, unless we watched it to its end.
        let end_unseen = !(entry.nameless || entry.unlinked || entry.record.rotated)
            && entry.record.seen.size <= entry.record.position()
            && Naming::of(&entry.record.path).may_be_live();
        self.table.edit(id, |record| {
            record.vanished = Some(Vanished { at, cause });
            record.caught_up =
                !end_unseen && (record.caught_up || record.seen.size <= record.position());
        });
        let entry = &mut self.table[id];
        (entry.nameless, entry.quiet_since) = (false, self.now);
        self.open.take(id);
        self.await_successor(id);
        self.observed.to_identify.extend(self.table.copies_of(id));
        // With nothing read, only a known copy can inherit. Asking every unread generation would
        // decode them all, at each rotation.
        let Entry { record, family, .. } = &self.table[id];
        let is_named_after = |&member: &Id| {
            let member = &self.table[member].record;
            member.position() == 0
                && Naming::of(&member.path)
                    .stems
                    .iter()
                    .any(|it| **it == *record.path)
        };
        if record.position() > 0 {
            let members = self.table.members(*family);
            self.observed
                .to_identify
                .extend(members.filter(is_named_after));
        }
    }

    /// Gives copies of the vanished `id` a moment to turn up, before its loss is reported.
    pub(super) fn await_successor(&mut self, id: Id) {
        match self.draining {
            true => self.undecided(id, Duration::from_millis(200)),
            false => self.rest(id, Duration::from_secs(1)),
        }
    }

    /// Says what was, or may have been, lost with a file, once it is clear that no copy takes over.
    pub(crate) fn report_loss(&mut self, id: Id) {
        let record = &self.table[id].record;
        let was_read = matches!(record.role, Role::Log | Role::Chosen) && record.copy_of.is_none();
        if record.caught_up || !was_read || !self.table.copies_of(id).is_empty() {
            return;
        }
        let (path, position) = (record.path.clone(), record.position());
        let remedy = "Keep rotated files for longer, beside the log";
        let unread = record.seen.size.saturating_sub(position);
        // With nothing read there is no telling a successor, which is then read as a new file.
        let later = if position == 0 {
            self.later_generations(id)
        } else {
            Vec::new()
        };
        let is_it_compressed = |it: &&Entry| {
            unpacked(&it.record.path)
                .is_some_and(|plain| it.stamp.modified == record.seen.modified || *plain == *path)
        };
        let is_certain = later.is_empty();
        let outcome = match is_certain {
            true => "no copy was found",
            false => "it may or may not be among the rotated files that are read",
        };
        match unread {
            _ if later.iter().any(is_it_compressed) => {}
            0 => tracing::warn!(
                "{} was deleted, moved or truncated after {position} bytes were read, and \
                 {outcome}. Any later lines may be lost. {remedy}",
                shown(&path)
            ),
            _ => {
                let text = format!(
                    "was deleted or truncated with {unread} bytes unread, from byte {position} on, \
                     and {outcome}. {remedy}"
                );
                self.problems.report(&path, text);
                if is_certain {
                    self.mishaps.count(UNREAD_BYTES, unread);
                }
            }
        }
        self.table.edit(id, |record| record.caught_up = true);
    }

    /// The rotated files that were written no earlier than `id` was last seen to be.
    fn later_generations(&self, id: Id) -> Vec<&Entry> {
        let entry = &self.table[id];
        let members = self.table.members(entry.family).map(|id| &self.table[id]);
        let is_later = |it: &&Entry| {
            it.is_named()
                && it.stamp.modified >= entry.record.seen.modified
                && !Naming::of(&it.record.path).may_be_live()
        };
        members.filter(is_later).collect()
    }

    /// Forgets the records that have waited long enough for a successor.
    pub(super) fn prune(&mut self) {
        let now = WallTime::now();
        let vanished = self.table.vanished();
        let old = vanished.take_while(|&(at, _)| now.since(at) > self.options.remembered);
        for (at, id) in old.collect::<Vec<_>>() {
            let dir = self.table[id].record.path.parent();
            let mounted = dir.is_some_and(input::is_mounted);
            let awaited = !mounted || !self.table.copies_of(id).is_empty();
            if !awaited || now.since(at) > REMEMBERED_IF_UNMOUNTED {
                self.forget(id);
            }
        }
    }
}
