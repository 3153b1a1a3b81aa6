//! The end of a file: whether more can come, and how long unfinished lines wait for it.

use std::time::Duration;

use crate::source::input;
use crate::source::lines::Block;
use crate::source::tail::Engine;
use crate::source::tail::file::{Content, FileStat, Naming};
use crate::source::tail::state::{Id, Wait};

/// How long a file that has been rotated away must be quiet to count as finished.
pub const LINGER: Duration = Duration::from_secs(5);

impl Engine {
    /// All of `id` has been read, except for what `block` has left unfinished.
    pub(super) fn at_end(&mut self, id: Id, content: &Content, block: &Block, finished: bool) {
        if self.schedule.slot(id).is_some() {
            return;
        }
        // A writer that has mapped reserved room fills it with no report, and may leave its time.
        let is_polled = self.stops_before_zeros(id, content, block);
        let entry = &mut self.table[id];
        let end = block.offset + block.bytes.len() as u64;
        let unfinished = end > entry.record.position();
        if let Some(damage) = content.damage() {
            let text =
                format!("is a damaged compressed file ({damage}); its first {end} bytes were read");
            self.problems.report(&entry.record.path, text);
        }
        if entry.nameless && finished {
            self.mark_vanished(id, self.cause_of_loss(id));
            return self.queue_search_for(id);
        }
        let mut wait = entry.nameless.then_some(Duration::from_millis(250));
        let has_lines = || self.options.format.line_ends(&block.bytes).next().is_some();
        if unfinished && self.options.format.joins_lines() && has_lines() {
            let timeout = self.options.join_timeout;
            let running = entry.held.filter(|it| self.now - it.since < timeout);
            let held = *entry.held.insert(running.unwrap_or(Wait {
                size: end,
                since: self.now,
            }));
            wait = wait.or(Some(timeout - (self.now - held.since)));
        }
        let record = &entry.record;
        let may_retire = record.rotated || record.origin != record.path;
        if is_polled || (unfinished && (may_retire || !Naming::of(&record.path).is_head())) {
            let quiet = self.now - entry.quiet_since;
            wait = wait.or(Some((quiet / 4).max(Duration::from_secs(1))));
        }
        if let Some(wait) = wait {
            self.rest(id, wait);
        }
    }

    /// The offset up to which lines have waited long enough for their continuation.
    pub(super) fn settled(&self, id: Id) -> u64 {
        let expired = |held: &Wait| self.now - held.since >= self.options.join_timeout;
        match self.draining {
            true => u64::MAX,
            false => self.table[id].held.filter(expired).map_or(0, |it| it.size),
        }
    }

    /// Whether nothing more will be written to `id`, so that a last line needs no LF.
    pub(super) fn is_finished(&self, id: Id, content: &Content) -> bool {
        let entry = &self.table[id];
        let quiet = self.now - entry.quiet_since;
        let waited = quiet >= LINGER || self.draining;
        let out_of_use = entry.nameless || (waited && self.is_retired(id, quiet));
        if !out_of_use {
            return false;
        }
        let finished = match input::has_writer(content.file()) {
            Some(true) => quiet >= self.options.idle_timeout.max(LINGER),
            Some(false) => true,
            None => quiet >= LINGER,
        };
        // The writer may have added its last bytes and closed since the size was taken.
        let unchanged = || {
            content
                .file()
                .metadata()
                .is_ok_and(|it| it.len() == entry.stamp.size)
        };
        finished && unchanged()
    }

    fn is_retired(&self, id: Id, quiet: Duration) -> bool {
        let entry = &self.table[id];
        let record = &entry.record;
        let led_elsewhere = || {
            let target = FileStat::of(&record.origin);
            target.is_ok_and(|it| it.is_none_or(|file| file.inode != record.inode))
        };
        if record.rotated || (record.origin != record.path && led_elsewhere()) {
            return true;
        }
        let naming = Naming::of(&record.path);
        let Some(log) = naming.log() else {
            return false;
        };
        let beside_its_log = self.table.named_at(log).is_some();
        let is_later = |other| self.table[other].stamp.modified > entry.stamp.modified;
        let succeeded = beside_its_log || self.table.members(entry.family).any(is_later);
        (beside_its_log && !naming.may_be_sibling())
            || (succeeded && quiet >= self.options.idle_timeout)
    }
}
