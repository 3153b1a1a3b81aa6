//! Reads one block of a file, and decides about what is left at its end.

use std::io;
use std::time::Duration;

use memchr::memmem;
use wal::pool::Buffer;

use super::content::Content;
use super::engine::Engine;
use super::names::Lineage;
use super::record::Id;
use super::survey::Sighting;
use super::table::Wait;
use crate::event::Batch;
use crate::source::fingerprint::{Fingerprint, ReadAt};
use crate::source::input::{self, WallTime, shown};
use crate::source::lines::{Block, Cut, End, Format};
use crate::source::mishaps::Mishap;

/// How long a file that has been rotated away must be quiet to count as finished.
pub const LINGER: Duration = Duration::from_secs(5);

/// How long NULs are suspected of being text that has yet to arrive, as happens on NFS.
const ZEROS_TIME: Duration = Duration::from_secs(5);

/// The shortest run of NULs that is not taken for text.
const ZEROS: [u8; 4] = [0; 4];

const NUL_BYTES: Mishap = Mishap {
    what: "NUL bytes skipped",
    why: "A power cut leaves them, and so does truncating a file whose writer does not append",
};

/// What a file has at its position.
enum Next {
    Text(Block),
    /// NULs, up to this offset.
    Hole(u64),
}

impl Engine {
    pub(super) fn read_block(&mut self, id: Id, content: &mut Content) -> io::Result<()> {
        let entry = &mut self.table[id];
        let position = entry.record.position();
        let mut glimpse = entry.glimpse.take().map(|it| *it).unwrap_or_default();
        let must_sync = !entry.synced && content.most_after(position) > 0;
        // A sync can take long enough for a whole rotation.
        if position == 0 && must_sync && glimpse.position() == 0 {
            glimpse = content.glimpse()?;
        }
        // Invariant: no committed position is beyond what a power cut leaves of the file. If it
        // were, the file would count as rewritten, and all of it would be sent again.
        if must_sync {
            input::sync(content.file())?;
            entry.synced = true;
        }
        let options = self.options.clone();
        let format = options.format.of_input(content.mark()?);
        let finished = self.is_finished(id, content);
        let (block, cut) = loop {
            let wanted = self.table[id].pace.wanted();
            let block = match self.fetch(id, content, &format, wanted, finished)? {
                Next::Text(block) => block,
                Next::Hole(end) => return self.skip_hole(id, content, end),
            };
            let cut = format.cut(&block, self.room).map_err(io::Error::other)?;
            if !self.table[id].pace.needs_more(&format, &block, &cut) {
                break (block, cut);
            }
        };
        // These follow the read, so that bytes from after a truncation are never taken.
        if position == 0 && !content.is_packed() && !glimpse.still_fits(content)? {
            self.search_before_next_turn(id);
            return Ok(());
        }
        let before = self.table[id].record.read.last_window(content)?;
        let ended_early = content.is_packed() && content.len_up_to(position)? < position;
        let Some(before) = before.or(ended_early.then(Vec::new)) else {
            return self.content_changed(id, content);
        };
        let (consumed, left) = (cut.consumed, block.bytes.len() - cut.consumed);
        let more = block.end == End::More || (consumed > 0 && left > 0);
        self.consume(id, &before, &block, cut, !more && left == 0);
        if more {
            self.wake(id);
        } else {
            self.at_end(id, content, &block, finished);
        }
        Ok(())
    }

    /// Reads up to `wanted` bytes at the position.
    fn fetch(
        &mut self,
        id: Id,
        content: &mut Content,
        format: &Format,
        wanted: usize,
        finished: bool,
    ) -> io::Result<Next> {
        let record = &self.table[id].record;
        let (offset, in_long_line) = (record.position(), record.in_long_line);
        let available = content.most_after(offset);
        let mut buffer = Buffer::new(available.min(wanted as u64) as usize);
        let len = content.read_at(offset, &mut buffer)?;
        let end = match () {
            _ if len == wanted && available > wanted as u64 => End::More,
            _ if finished || content.is_complete() => End::Final,
            _ => End::Open {
                settled: self.settled(id),
            },
        };
        let bytes = buffer.freeze(len);
        let block = Block {
            bytes,
            offset,
            in_long_line,
            end,
        };
        match memmem::find(&block.bytes, &ZEROS) {
            Some(at) => self.around_zeros(id, content, format, block, at),
            None => Ok(Next::Text(block)),
        }
    }

    /// NULs at the start of a line are a hole, and those at the end of the file are room that a
    /// writer has reserved. Any others are part of their line.
    fn around_zeros(
        &mut self,
        id: Id,
        content: &mut Content,
        format: &Format,
        mut block: Block,
        first: usize,
    ) -> io::Result<Next> {
        let offset = block.offset;
        let unit = format.newline().len();
        let old = WallTime::now().since(self.table[id].stamp.modified) > ZEROS_TIME;
        let certain = old || content.is_packed() || (offset == 0 && content.begins_with_hole());
        let padding = block
            .bytes
            .iter()
            .rev()
            .take_while(|&&byte| byte == 0)
            .count();
        let text_len = block.bytes.len() - padding;
        let after_padding = match padding >= ZEROS.len() && !content.is_packed() {
            true => content.next_data(offset + block.bytes.len() as u64)?,
            false => Some(offset + block.bytes.len() as u64),
        };
        let mut cut_at = |len: usize, end| {
            block.bytes.truncate(len.next_multiple_of(unit));
            block.end = end;
        };
        if after_padding.is_none() && first >= text_len {
            let settled = self.settled(id);
            cut_at(text_len, End::Open { settled });
            return Ok(Next::Text(block));
        }
        // Those that a power cut leaves will never be text.
        let left_over = offset + (first as u64) < self.table[id].size_at_start
            && input::is_local(content.file());
        if !certain && !left_over && !self.believes_zeros(id, offset + first as u64) {
            cut_at(first, End::Open { settled: 0 });
            return Ok(Next::Text(block));
        }
        if first == 0 {
            let within = block.bytes.iter().position(|&byte| byte != 0);
            let end = within.map(|at| offset + at as u64).or(after_padding);
            return Ok(Next::Hole(
                end.unwrap_or(offset) / unit as u64 * unit as u64,
            ));
        }
        let hole = memmem::find(&block.bytes, &[format.newline(), &ZEROS].concat());
        if let Some(at) = hole.filter(|&at| at % unit == 0 && at + unit < text_len.max(1) + padding)
        {
            block.bytes.truncate(at + unit);
            block.end = End::Final;
            self.wake(id);
        } else if after_padding.is_none() {
            block.bytes.truncate(text_len.next_multiple_of(unit));
            block.end = End::Open { settled: 0 };
        }
        Ok(Next::Text(block))
    }

    /// Whether NULs at `offset` have been there long enough. If not, `id` waits for that.
    pub(super) fn believes_zeros(&mut self, id: Id, offset: u64) -> bool {
        let entry = &mut self.table[id];
        let size = entry.stamp.size;
        let known = entry.zeros.filter(|wait| offset <= wait.size);
        let wait = *entry.zeros.insert(known.unwrap_or(Wait {
            size,
            since: self.now,
        }));
        let believed = self.now - wait.since >= ZEROS_TIME;
        if !believed {
            self.undecided(id, Duration::from_millis(100));
        }
        believed
    }

    fn skip_hole(&mut self, id: Id, content: &mut Content, end: u64) -> io::Result<()> {
        let record = &self.table[id].record;
        let (start, path) = (record.position(), shown(&record.path));
        let Some(before) = record.read.last_window(content)? else {
            return self.content_changed(id, content);
        };
        let mut read = record.read.clone();
        if content.is_packed() {
            read.advance(&before, &vec![0; (end - start) as usize]);
        } else if let Some(print) = Fingerprint::at(content, end)? {
            tracing::warn!(
                "{path}: skipped {} NUL bytes, from byte {start} on",
                end - start
            );
            read = print;
        }
        self.mishaps.count(NUL_BYTES, read.position() - start);
        self.table.edit(id, |record| record.read = read);
        self.wake(id);
        Ok(())
    }

    fn consume(&mut self, id: Id, before: &[u8], block: &Block, cut: Cut, caught_up: bool) {
        let entry = &self.table[id];
        let seen = entry.stamp;
        let caught_up = caught_up && self.agenda.slot(id).is_none();
        if cut.in_long_line && !block.in_long_line {
            let (format, path) = (&self.options.format, shown(&entry.record.path));
            format.note_long_line(&path, block.offset, &self.mishaps);
        }
        if cut.consumed == 0 && (seen, caught_up) == (entry.record.seen, entry.record.caught_up) {
            return;
        }

        self.table.edit(id, |record| {
            (record.seen, record.caught_up) = (seen, caught_up);
            if cut.consumed > 0 {
                record.read.advance(before, &block.bytes[..cut.consumed]);
                record.in_long_line = cut.in_long_line;
            }
        });
        if let Some(batch) = cut.batch {
            self.emit(self.with_headers(id, batch));
        }
    }

    fn with_headers(&self, id: Id, mut batch: Batch) -> Batch {
        let entry = &self.table[id];
        for (name, column) in &self.options.groups[entry.group].headers {
            batch.set_header(name, column.clone());
        }
        if let Some(name) = &self.options.file_header {
            batch.set_header(name, (*entry.record.origin.to_string_lossy()).into());
        }
        batch
    }

    /// All of `id` has been read, except for what `block` has left unfinished.
    fn at_end(&mut self, id: Id, content: &Content, block: &Block, finished: bool) {
        if self.agenda.slot(id).is_some() {
            return;
        }
        let entry = &mut self.table[id];
        let end = block.offset + block.bytes.len() as u64;
        let unfinished = end > entry.record.position();
        if let Some(damage) = content.damage() {
            let path = entry.record.path.clone();
            let text =
                format!("is a damaged compressed file ({damage}); its first {end} bytes were read");
            self.report(&path, text);
        }
        let entry = &mut self.table[id];
        if entry.nameless && finished {
            self.bury(id, self.cause_of_loss(id));
            return self.stir_family_of(id);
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
        if unfinished && (may_retire || !Lineage::of(&record.path).is_head()) {
            let quiet = self.now - entry.quiet_since;
            wait = wait.or(Some((quiet / 4).max(Duration::from_secs(1))));
        }
        if let Some(wait) = wait {
            self.rest(id, wait);
        }
    }

    /// The offset up to which lines have waited long enough for their continuation.
    fn settled(&self, id: Id) -> u64 {
        let expired = |held: &Wait| self.now - held.since >= self.options.join_timeout;
        match self.draining {
            true => u64::MAX,
            false => self.table[id].held.filter(expired).map_or(0, |it| it.size),
        }
    }

    /// Whether nothing more will be written to `id`, so that a last line needs no LF.
    fn is_finished(&self, id: Id, content: &Content) -> bool {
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
            let target = Sighting::of(&record.origin);
            target.is_ok_and(|it| it.is_none_or(|file| file.inode != record.inode))
        };
        if record.rotated || (record.origin != record.path && led_elsewhere()) {
            return true;
        }
        let lineage = Lineage::of(&record.path);
        let Some(log) = lineage.log() else {
            return false;
        };
        let beside_its_log = self.table.named_at(log).is_some();
        let is_later = |other| self.table[other].stamp.modified > entry.stamp.modified;
        let succeeded = beside_its_log || self.table.members(entry.family).any(is_later);
        (beside_its_log && !lineage.may_be_sibling())
            || (succeeded && quiet >= self.options.idle_timeout)
    }
}
