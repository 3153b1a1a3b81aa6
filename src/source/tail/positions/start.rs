//! Where reading begins in the files that are there when a group runs for the first time.
//!
//! Every later file is read from its first byte, also one that came while the agent was down.

use std::io;

use crate::source::fingerprint::{BEYOND_BANNERS, Fingerprint, ReadAt};
use crate::source::input;
use crate::source::lines::Format;
use crate::source::tail::Engine;
use crate::source::tail::file::{CHUNK_BYTES, Content};
use crate::source::tail::state::{Entry, Id, Role, group_key};

/// A place in a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    /// After this many bytes.
    AfterBytes(u64),
    /// After this many lines.
    AfterLines(u64),
    /// This many bytes before the end.
    LastBytes(u64),
    /// This many lines before the end. A line that is half written is never cut.
    LastLines(u64),
}

impl Engine {
    /// Commits the starting places together with the marks that say that they were chosen.
    pub(crate) fn start_new_groups(&mut self) {
        self.find_rotated_imports();
        let groups = std::mem::take(&mut self.new_groups);
        for &group in &groups {
            self.save(group_key(self.options.pattern(group).text()), Vec::new());
        }
        let from_scratch = self.options.start == Start::AfterBytes(0) && self.imported.is_empty();
        if groups.is_empty() || from_scratch {
            return self.imported.clear();
        }
        let fresh = self.table.iter().filter(|(_, entry)| {
            groups.contains(&entry.group) && entry.record.position() == 0 && entry.is_named()
        });
        let start = |(id, entry): (Id, &Entry)| match self.was_followed(id, entry) {
            true => (id, Start::AfterBytes(0)),
            false => (id, self.options.start),
        };
        for (id, start) in fresh.map(start).collect::<Vec<_>>() {
            if let Err(error) = self.start_file(id, start) {
                let path = self.table[id].record.path.clone();
                self.problems.report_unreadable(&path, &error);
            }
        }
        self.imported.clear();
    }

    /// Whether another pattern or source has followed it, or the log that it continues.
    fn was_followed(&self, id: Id, entry: &Entry) -> bool {
        let mut members = self.table.members(entry.family);
        let is_later_generation = entry.stamp.modified > entry.record.since
            && members.any(|id| self.table[id].record.position() > 0);
        id < self.first_new_id || self.handed_on.contains(&entry.group) || is_later_generation
    }

    fn start_file(&mut self, id: Id, start: Start) -> io::Result<()> {
        let Some(mut content) = self.reopen(id)? else {
            return Ok(());
        };
        let entry = &self.table[id];
        let size = content.most_after(0);
        let start = match self.imported_position(&entry.record) {
            Some(position) if position <= size => Start::AfterBytes(position),
            Some(_) => Start::AfterBytes(0),
            None => start,
        };
        if start == Start::AfterBytes(0) {
            return Ok(());
        }
        let position = if content.is_compressed() {
            // Its start is enough to know it again, should it be unpacked.
            let len = content.len_up_to(BEYOND_BANNERS)?;
            if !content.is_complete() {
                self.table.edit(id, |record| record.role = Role::Skipped);
            }
            len
        } else {
            let format = self.options.format.of_input(content.mark()?);
            start.find(&mut content, size, &format)?
        };
        self.start_at(id, &mut content, position).map(drop)
    }

    /// Has `id` read from `position` on, unless `content` is shorter.
    pub(crate) fn start_at(
        &mut self,
        id: Id,
        content: &mut Content,
        position: u64,
    ) -> io::Result<bool> {
        let Some(read) = Fingerprint::at(content, position)? else {
            return Ok(false);
        };
        // As when reading, no position may be beyond what a power cut leaves of the file.
        input::sync(content.file())?;
        self.table
            .edit(id, |it| (it.read, it.in_long_line) = (read, false));
        Ok(true)
    }
}

impl Start {
    fn find(self, content: &mut Content, size: u64, format: &Format) -> io::Result<u64> {
        let chunks = 0..size.div_ceil(CHUNK_BYTES as u64);
        let mut line_ends = |chunk: u64| {
            let offset = chunk * CHUNK_BYTES as u64;
            let bytes = content.bytes_at(offset, CHUNK_BYTES.min((size - offset) as usize))?;
            let ends = format.line_ends(&bytes).map(|end| offset + end as u64);
            io::Result::Ok(ends.collect::<Vec<_>>())
        };
        match self {
            Start::AfterBytes(bytes) => Ok(bytes.min(size)),
            Start::LastBytes(bytes) => Ok(size.saturating_sub(bytes)),
            Start::AfterLines(0) => Ok(0),
            Start::AfterLines(mut lines) => {
                for chunk in chunks {
                    let ends = line_ends(chunk)?;
                    match ends.get(lines as usize - 1) {
                        Some(&end) => return Ok(end),
                        None => lines -= ends.len() as u64,
                    }
                }
                Ok(size)
            }
            Start::LastLines(mut lines) => {
                for (index, chunk) in chunks.rev().enumerate() {
                    let ends = line_ends(chunk)?;
                    if index == 0 && ends.last() != Some(&size) {
                        lines = lines.saturating_sub(1);
                    }
                    match ends.iter().rev().nth(lines as usize) {
                        Some(&end) => return Ok(end),
                        None => lines -= ends.len() as u64,
                    }
                }
                Ok(0)
            }
        }
    }
}
