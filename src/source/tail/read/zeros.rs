//! Runs of NULs: holes that are skipped, room that a writer has reserved, and text yet to arrive.

use std::io;
use std::time::Duration;

use memchr::memmem;

use super::block::Next;
use crate::source::fingerprint::Fingerprint;
use crate::source::input::{self, WallTime, shown};
use crate::source::lines::{Block, End, Format};
use crate::source::mishaps::Mishap;
use crate::source::tail::Engine;
use crate::source::tail::file::Content;
use crate::source::tail::state::{Id, Wait};

/// How long NULs are suspected of being text that has yet to arrive, as happens on NFS.
const ZEROS_TIME: Duration = Duration::from_secs(5);

/// The shortest run of NULs that is not taken for text.
pub const ZEROS: [u8; 4] = [0; 4];

const NUL_BYTES: Mishap = Mishap {
    what: "NUL bytes skipped",
    why: "A power cut leaves them, and so does truncating a file whose writer does not append",
};

impl Engine {
    /// NULs at the start of a line are a hole, and those at the end of the file are room that a
    /// writer has reserved. Any others are part of their line.
    pub(super) fn around_zeros(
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
        let certain = old || content.is_compressed() || (offset == 0 && content.begins_with_hole());
        let padding = block
            .bytes
            .iter()
            .rev()
            .take_while(|&&byte| byte == 0)
            .count();
        let text_len = block.bytes.len() - padding;
        let after_padding = match padding >= ZEROS.len() && !content.is_compressed() {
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

    /// Whether `block` ends before its file does, for the NULs that follow.
    pub(super) fn stops_before_zeros(&self, id: Id, content: &Content, block: &Block) -> bool {
        let end = block.offset + block.bytes.len() as u64;
        block.end != End::More && !content.is_compressed() && end < self.table[id].stamp.size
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

    pub(super) fn skip_hole(&mut self, id: Id, content: &mut Content, end: u64) -> io::Result<()> {
        let record = &self.table[id].record;
        let (start, path) = (record.position(), shown(&record.path));
        let Some(before) = record.read.last_window(content)? else {
            return self.content_changed(id, content);
        };
        let mut read = record.read.clone();
        if content.is_compressed() {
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
}
