//! Reads one block of a file, cuts it into events, and moves the position past them.

use std::io;

use memchr::memmem;
use wal::pool::Buffer;

use super::zeros::ZEROS;
use crate::event::Batch;
use crate::source::fingerprint::ReadAt;
use crate::source::input::{self, shown};
use crate::source::lines::{Block, Cut, End, Format};
use crate::source::tail::Engine;
use crate::source::tail::file::Content;
use crate::source::tail::state::Id;

/// What a file has at its position.
pub enum Next {
    Text(Block),
    /// NULs, up to this offset.
    Hole(u64),
}

impl Engine {
    pub(super) fn read_block(&mut self, id: Id, content: &mut Content) -> io::Result<()> {
        let entry = &mut self.table[id];
        let position = entry.record.position();
        let mut start_sample = entry.start_sample.take().map(|it| *it).unwrap_or_default();
        let must_sync = !entry.synced && content.most_after(position) > 0;
        // A sync can take long enough for a whole rotation.
        if position == 0 && must_sync && start_sample.position() == 0 {
            start_sample = content.start_sample()?;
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
        // Text that is written into reserved room may be newer than the sync.
        if cut.consumed > 0 && self.stops_before_zeros(id, content, &block) {
            input::sync(content.file())?;
        }
        // These follow the read, so that bytes from after a truncation are never taken.
        if position == 0 && !content.is_compressed() && !start_sample.still_fits(content)? {
            self.search_before_next_turn(id);
            return Ok(());
        }
        let before = self.table[id].record.read.last_window(content)?;
        let ended_early = content.is_compressed() && content.len_up_to(position)? < position;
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

    fn consume(&mut self, id: Id, before: &[u8], block: &Block, cut: Cut, caught_up: bool) {
        let entry = &self.table[id];
        let seen = entry.stamp;
        let caught_up = caught_up && self.schedule.slot(id).is_none();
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
}
