//! Acts on what [`super::identity`] has found a file to be, and says what is left with no heir.

use std::io;

use super::content::Content;
use super::engine::Engine;
use super::identity::COPY_SLACK;
use super::names::{Lineage, unnumbered, unpacked};
use super::read::LINGER;
use super::record::{Cause, Id, Role};
use super::table::Entry;
use crate::source::fingerprint::{BEYOND_BANNERS, Fingerprint};
use crate::source::input::shown;
use crate::source::mishaps::Mishap;

const UNREAD_BYTES: Mishap = Mishap {
    what: "bytes deleted or truncated before they were read",
    why: "The log names their files",
};

impl Engine {
    pub(super) fn hold_as_copy(&mut self, id: Id, original: Id) {
        let (stamp, record) = (self.table[id].stamp, &self.table[id].record);
        if record.copy_of.is_none() && record.role == Role::Log {
            let [copy, original] = [id, original].map(|id| shown(&self.table[id].record.path));
            tracing::info!("{copy} is not read for as long as it is a copy of {original}");
        }
        let asked_again = stamp.size < BEYOND_BANNERS && Lineage::of(&record.path).may_be_sibling();
        self.table.edit(id, |record| {
            (record.copy_of, record.seen, record.caught_up) = (Some(original), stamp, !asked_again);
        });
        if asked_again && !self.table[id].nameless {
            self.rest(id, LINGER);
        }
        for copy in self.table.copies_of(id) {
            self.table.edit(copy, |it| it.copy_of = Some(original));
        }
    }

    pub(super) fn release_copy(&mut self, id: Id) {
        if self.table[id].record.copy_of.is_some() {
            self.table
                .edit(id, |it| (it.copy_of, it.caught_up) = (None, false));
            self.rank_by_age(self.table[id].family);
        }
    }

    pub(super) fn inherit(&mut self, id: Id, forebear: Id, packed: bool) {
        let (new, old) = (&self.table[id], self.table[forebear].record.clone());
        // A time from before its birth has been kept on purpose. Otherwise it is that of compressing,
        // or of moving a rotated file; but a short match may be a later generation's banner.
        let kept = new
            .record
            .inode
            .born
            .is_some_and(|born| new.stamp.modified < born);
        let moved = old.rotated && old.position() >= BEYOND_BANNERS;
        let written = old.written.unwrap_or(old.seen.modified);
        let written = (!kept && (packed || moved)).then_some(written);
        let truncated = old.gone.is_some_and(|it| it.cause == Cause::Truncated);
        let (path, position) = (shown(&new.record.path), old.position());
        if position > 0 && new.record.path != old.path {
            tracing::info!(
                "{path} carries on {}, from byte {position}",
                shown(&old.path)
            );
        } else if position > 0 && (truncated || position < BEYOND_BANNERS) {
            tracing::warn!(
                "{path} was replaced, and begins with the same {position} bytes, which are not \
                 sent again. If they are new, `flume-wal offsets --reset` has them read"
            );
        }
        // Now that this kind of name is known to be the log's, others like it are too.
        if new.record.path != old.path && unnumbered(&new.record.path).is_some() {
            self.survey.stir(&old.path);
        }
        if new.record.role == Role::Stray {
            self.table[id].group = self.table[forebear].group;
            self.table.edit(id, |it| it.origin = old.origin.clone());
        }
        self.table.edit(id, |record| {
            record.rotated = old.rotated || record.path != old.path;
            (record.read, record.in_long_line) = (old.read, old.in_long_line);
            (record.since, record.written) = (old.since, written);
            // With only a banner in common, the rest may be lines that were not skipped.
            let skipped = old.role == Role::Skipped && record.position() >= BEYOND_BANNERS;
            record.role = if skipped { Role::Skipped } else { Role::Log };
            (record.copy_of, record.caught_up) = (None, false);
        });
        for copy in self.table.copies_of(forebear) {
            self.table.edit(copy, |record| record.copy_of = Some(id));
        }
        self.report_well(&old.path);
        self.forget(forebear);
        self.wake(id);
        self.rank_by_age(self.table[id].family);
    }

    /// Marks all of `id` as read. Its original stays on record, for a longer copy.
    pub(super) fn pass_over(
        &mut self,
        id: Id,
        content: &mut Content,
        original: Id,
    ) -> io::Result<()> {
        let len = content.len_up_to(u64::MAX)?;
        let read = Fingerprint::at(content, len)?.unwrap_or_default();
        let seen = self.table[id].stamp;
        self.table.edit(id, |record| {
            (record.read, record.seen) = (read, seen);
            (record.role, record.copy_of) = (Role::Log, None);
            (record.rotated, record.caught_up) = (true, true);
        });
        // What is written after this copy is a later generation.
        self.table.edit(original, |record| {
            let latest = seen.modified.minus(COPY_SLACK);
            record.seen.modified = record.seen.modified.min(latest);
            record.caught_up |= record.seen.size <= record.position();
        });
        Ok(())
    }

    /// Says what was, or may have been, lost with a file, once it is clear that no copy takes over.
    pub(super) fn mourn(&mut self, id: Id) {
        let record = &self.table[id].record;
        let was_read = matches!(record.role, Role::Log | Role::Chosen) && record.copy_of.is_none();
        if record.caught_up || !was_read || !self.table.copies_of(id).is_empty() {
            return;
        }
        let (path, position) = (record.path.clone(), record.position());
        let remedy = "Keep rotated files for longer, beside the log";
        let unread = record.seen.size.saturating_sub(position);
        // With nothing read there is no telling an heir, which is then read as a new file.
        let later = if position == 0 {
            self.later_generations(id)
        } else {
            Vec::new()
        };
        let is_it_packed = |it: &&Entry| {
            unpacked(&it.record.path)
                .is_some_and(|plain| it.stamp.modified == record.seen.modified || *plain == *path)
        };
        let is_certain = later.is_empty();
        let outcome = match is_certain {
            true => "no copy was found",
            false => "it may or may not be among the rotated files that are read",
        };
        match unread {
            _ if later.iter().any(is_it_packed) => {}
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
                self.report(&path, text);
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
                && !Lineage::of(&it.record.path).may_be_live()
        };
        members.filter(is_later).collect()
    }
}
