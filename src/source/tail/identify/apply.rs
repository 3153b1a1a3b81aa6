//! Acts on a [`Verdict`](super::Verdict).

use std::io;

use super::COPY_SLACK;
use crate::source::fingerprint::{BEYOND_BANNERS, Fingerprint};
use crate::source::input::shown;
use crate::source::tail::Engine;
use crate::source::tail::file::{Content, Naming, unnumbered};
use crate::source::tail::read::LINGER;
use crate::source::tail::state::{Cause, Id, Role};

impl Engine {
    pub(super) fn hold_as_copy(&mut self, id: Id, original: Id) {
        let (stamp, record) = (self.table[id].stamp, &self.table[id].record);
        if record.copy_of.is_none() && record.role == Role::Log {
            let [copy, original] = [id, original].map(|id| shown(&self.table[id].record.path));
            tracing::info!("{copy} is not read for as long as it is a copy of {original}");
        }
        let asked_again = stamp.size < BEYOND_BANNERS && Naming::of(&record.path).may_be_sibling();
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

    pub(super) fn inherit(&mut self, id: Id, predecessor: Id, compressed: bool) {
        let (new, old) = (&self.table[id], self.table[predecessor].record.clone());
        // A time from before its birth has been kept on purpose. Otherwise it is that of
        // compressing, or of moving a rotated file; but a short match may be a later generation's
        // banner.
        let kept = new
            .record
            .inode
            .born
            .is_some_and(|born| new.stamp.modified < born);
        let moved = old.rotated && old.position() >= BEYOND_BANNERS;
        let written = old.written.unwrap_or(old.seen.modified);
        let written = (!kept && (compressed || moved)).then_some(written);
        let truncated = old.vanished.is_some_and(|it| it.cause == Cause::Truncated);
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
            self.observed.queue_search(&old.path);
        }
        if new.record.role == Role::Tentative {
            self.table[id].group = self.table[predecessor].group;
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
        for copy in self.table.copies_of(predecessor) {
            self.table.edit(copy, |record| record.copy_of = Some(id));
        }
        self.problems.report_well(&old.path);
        self.forget(predecessor);
        self.wake(id);
        self.rank_by_age(self.table[id].family);
    }

    /// Marks all of `id` as read. Its original stays on record, for a longer copy.
    pub(super) fn skip_short_copy(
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
}
