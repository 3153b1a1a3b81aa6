//! One file's turn: is it still the same, is it its time, and then one block.

use std::io;

use crate::source::fingerprint::{BEYOND_BANNERS, ReadAt, WINDOW};
use crate::source::input::{self, Stamp, shown};
use crate::source::tail::Engine;
use crate::source::tail::file::Content;
use crate::source::tail::identify::REWRITE_TIME;
use crate::source::tail::state::{Cause, Entry, Id, Role};

/// The compressed files that are decoded at a time, each of which takes a few megabytes.
const DECODING_TURNS: usize = 4;

impl Engine {
    pub(crate) fn turn(&mut self, id: Id) {
        if self.table[id].record.vanished.is_some() {
            return self.report_loss(id);
        }
        let unread = self.table[id].record.position() == 0;
        if self.waits_for_older(id) || (unread && self.may_have_been_emptied(id)) {
            return;
        }
        self.with_content(id, Engine::advance);
        if unread && self.table.contains(id) {
            self.observed.to_identify.extend(self.table.copies_of(id));
        }
    }

    /// Until a file has been read from, nothing shows that it was copied and truncated. So before
    /// that its copies are compared again, and if it has changed, looked for. Says whether to wait.
    fn may_have_been_emptied(&mut self, id: Id) -> bool {
        let entry = &mut self.table[id];
        let settled = std::mem::take(&mut entry.searched)
            || entry.record.is_named_compressed()
            || self.puts_off_search(id);
        let mut changed = false;
        if !settled && let Ok(Some(mut content)) = self.reopen(id) {
            let entry = &mut self.table[id];
            entry.start_sample = content.start_sample().ok().map(Box::new);
            let metadata = content.file().metadata();
            changed = metadata.is_ok_and(|it| Stamp::of(&it) != entry.stamp);
        }
        for copy in self.table.copies_of(id) {
            self.identify_early(copy);
        }
        if changed && self.table.contains(id) {
            self.table[id].searched = true;
            self.search_before_next_turn(id);
        }
        changed || !self.table.contains(id)
    }

    pub(super) fn search_before_next_turn(&mut self, id: Id) {
        self.next_round.push(self.table[id].record.path.clone());
        self.wake(id);
    }

    fn advance(&mut self, id: Id, content: &mut Content) -> io::Result<()> {
        let Entry { record, stamp, .. } = &self.table[id];
        let position = record.position();
        let is_done = record.caught_up && position > 0 && stamp.has_content_of(record.seen);
        if is_done && content.is_compressed() {
            return self.mark_caught_up(id);
        } else if !content.still_holds(&record.read)? {
            return self.content_changed(id, content);
        } else if content.is_compressed() {
            // This spares decoding a successor. The trailer of a file that has grown speaks only of
            // its last stream.
            let may_be_successor = record.rotated && !record.caught_up && position > 1 << 20;
            let is_read = may_be_successor && content.declares_len(position)?;
            if is_read || record.role == Role::Skipped {
                return self.mark_caught_up(id);
            }
            self.decoding_turns += 1;
            if self.decoding_turns > DECODING_TURNS || !content.approach(position)? {
                self.wake(id);
                return Ok(());
            }
        } else if stamp.size == record.seen.size
            && stamp.modified != record.seen.modified
            && !record.read.checks_out(content)?
        {
            return self.content_changed(id, content);
        } else if record.role == Role::Skipped {
            return self.skip_unpacked(id, content);
        } else if self.is_short_and_rewritten(id, content) {
            // Another look, as its writer may be about to append.
            let quiet = self.now - self.table[id].quiet_since;
            if quiet < REWRITE_TIME && input::has_writer(content.file()) != Some(false) {
                self.undecided(id, REWRITE_TIME - quiet);
                return Ok(());
            }
            return self.content_changed(id, content);
        }
        if let Some(format) = content.unreadable_format(position == 0)? {
            return self.refuse(id, format);
        }
        if position == 0
            && self.table[id].record.role != Role::Chosen
            && !self.identify(id, content)?
        {
            if self.table.contains(id)
                && self.table[id].nameless
                && self.schedule.slot(id).is_none()
            {
                self.mark_vanished(id, Cause::Missing);
            }
            return Ok(());
        }
        self.look_at_older(id);
        if self.waits_for_older(id) {
            return Ok(());
        }
        self.problems.report_well(&self.table[id].record.path);
        self.read_block(id, content)?;
        self.decoding_turns -= usize::from(content.is_complete());
        Ok(())
    }

    /// Whether it was truncated unseen and has got the same bytes again, few enough to be new
    /// lines.
    pub(crate) fn is_short_and_rewritten(&self, id: Id, content: &Content) -> bool {
        let Entry { record, stamp, .. } = &self.table[id];
        (1..BEYOND_BANNERS).contains(&stamp.size)
            && !content.is_compressed()
            && !self.table[id].touched
            && record.caught_up
            && record.position() == stamp.size
            && input::is_rewritten(content.file(), record.seen, *stamp)
    }

    /// What a skipped file has been unpacked to is skipped too, but not what is added to that.
    fn skip_unpacked(&mut self, id: Id, content: &mut Content) -> io::Result<()> {
        self.start_at(id, content, self.table[id].stamp.size)?;
        self.table.edit(id, |record| record.role = Role::Log);
        self.mark_caught_up(id)
    }

    fn refuse(&mut self, id: Id, format: &str) -> io::Result<()> {
        let record = &self.table[id].record;
        if record.role == Role::Tentative {
            self.forget(id);
            return Ok(());
        }
        tracing::warn!(
            "{} is not read, as it is in {format} format. Compress with gzip, or leave the file \
             out of the pattern",
            shown(&record.path)
        );
        self.mark_caught_up(id)
    }

    /// Leaves `id` alone until it changes.
    pub(crate) fn mark_caught_up(&mut self, id: Id) -> io::Result<()> {
        let stamp = self.table[id].stamp;
        self.table
            .edit(id, |it| (it.seen, it.caught_up) = (stamp, true));
        if self.table[id].nameless {
            self.mark_vanished(id, Cause::Missing);
        }
        Ok(())
    }

    /// The file no longer holds what was read from it, so what it holds is a new file.
    pub(super) fn content_changed(&mut self, id: Id, content: &mut Content) -> io::Result<()> {
        let position = self.table[id].record.position();
        let mut zeroed = false;
        for end in [position, position.min(WINDOW as u64)] {
            let window = if content.is_compressed() {
                None
            } else {
                content.window(end)?
            };
            zeroed |= window.is_some_and(|window| window.iter().all(|&byte| byte == 0));
        }
        if zeroed && !content.begins_with_hole() && !self.believes_zeros(id, position) {
            return Ok(());
        }
        self.mark_vanished(id, Cause::Truncated);
        self.queue_search_for(id);
        let record = &self.table[id].record;
        for path in [record.origin.clone(), record.path.clone()] {
            self.observe(&path);
        }
        Ok(())
    }
}
