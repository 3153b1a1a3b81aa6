//! A log that is cut down to its last lines: finds where reading had got to in what is kept.
//!
//! A new log may begin or end as the one before it ended, with the same stack trace say. So the kept
//! lines must be more than any such trace, or be a page and compared whole with the former file.

use std::io;
use std::time::Duration;

use memchr::{memchr, memmem};

use super::content::Content;
use super::engine::Engine;
use super::identity::REWRITE_TIME;
use super::packed::CHUNK_BYTES;
use super::record::{Cause, Id};
use crate::source::fingerprint::{BEYOND_BANNERS, ReadAt, WINDOW};
use crate::source::input::shown;

/// The most places in the former file at which the new one is compared with it.
const MAX_COMPARISONS: usize = 16;

/// How much the former file may have grown after its last lines were copied.
const MAX_GROWTH_BYTES: u64 = 1 << 20;

/// A copy under way pauses for less than this.
const COPY_PAUSE: Duration = Duration::from_millis(100);

/// The least that is taken for kept lines, and that a copy under way has written.
const PAGE_BYTES: u64 = 4096;

impl Engine {
    /// Moves the unread `id` past what it has kept of the file before it. Says whether to read it.
    pub(super) fn skip_kept_lines(&mut self, id: Id, content: &mut Content) -> io::Result<bool> {
        let (path, size) = (self.table[id].record.path.clone(), content.most_after(0));
        let was_read =
            |&id: &Id| !self.table[id].is_named() && self.table[id].record.position() > 0;
        let former = self.table.at(&path).find(was_read);
        let Some(former) = former.filter(|_| !content.is_packed() && size >= PAGE_BYTES) else {
            return Ok(true);
        };
        // Its start would be gone if it had been cut down. This one repeats itself from run to run.
        if content
            .glimpse()?
            .agrees_with(&self.table[former].record.read)
        {
            return Ok(true);
        }
        let (old, new) = (&self.table[former], &self.table[id]);
        let (read, mut takes_over) = (&old.record.read, false);
        let position = if old.nameless && !old.unlinked && self.table.copies_of(former).is_empty() {
            let Some(mut original) = self.reopen(former)? else {
                return Ok(true);
            };
            let end = original.most_after(0);
            let kept =
                kept_part(&mut original, content)?.filter(|kept| kept.start < read.position());
            takes_over = read.position() < end && kept.as_ref().is_some_and(|it| it.end == end);
            kept.filter(|kept| takes_over || kept.end <= read.position())
                .map(|kept| kept.end.min(read.position()) - kept.start)
        } else if read.position() < BEYOND_BANNERS {
            return Ok(true);
        } else {
            read.find_moved(content, size)?
        };
        let Some(position) = position else {
            let copying = !old.nameless
                && self.now - new.quiet_since < COPY_PAUSE
                && self.now - old.quiet_since < REWRITE_TIME;
            if copying {
                self.undecided(id, COPY_PAUSE / 4);
            }
            return Ok(!copying);
        };
        if self.start_at(id, content, position)? {
            let path = shown(&path);
            tracing::info!(
                "{path} was cut down to its last lines, and is read on from byte {position}"
            );
            if takes_over {
                self.bury(former, Cause::Missing);
            }
            self.table
                .edit(former, |it| it.caught_up |= it.gone.is_some());
        }
        Ok(true)
    }
}

/// The part of `old`, from the start of a later line on, with which `new` begins.
fn kept_part(old: &mut Content, new: &mut Content) -> io::Result<Option<std::ops::Range<u64>>> {
    let (old_len, new_len) = (old.most_after(0), new.most_after(0));
    let head = new.bytes_at(0, WINDOW)?;
    let first_line = &head[..memchr(b'\n', &head).map_or(head.len(), |at| at + 1)];
    let needle = [b"\n", first_line].concat();
    let from = old_len.saturating_sub(new_len + MAX_GROWTH_BYTES);
    let mut comparisons = 0;
    // From the end, so that in doubt the least is skipped.
    for offset in (from as usize..old_len as usize).step_by(CHUNK_BYTES).rev() {
        let chunk = old.bytes_at(offset as u64, CHUNK_BYTES + first_line.len())?;
        for at in memmem::rfind_iter(&chunk, &needle) {
            let start = (offset + at + 1) as u64;
            let len = new_len.min(old_len.saturating_sub(start));
            let is_certain = (start + len == old_len && len >= PAGE_BYTES) || len >= BEYOND_BANNERS;
            if is_certain && begins_with_part(new, old, start, len)? {
                return Ok(Some(start..start + len));
            }
            comparisons += 1;
            if comparisons == MAX_COMPARISONS {
                return Ok(None);
            }
        }
    }
    Ok(None)
}

/// Whether `new` begins with the `len` bytes that `old` has at `start`.
fn begins_with_part(
    new: &mut Content,
    old: &mut Content,
    start: u64,
    len: u64,
) -> io::Result<bool> {
    for offset in (0..len).step_by(CHUNK_BYTES) {
        let len = CHUNK_BYTES.min((len - offset) as usize);
        if new.bytes_at(offset, len)? != old.bytes_at(start + offset, len)? {
            return Ok(false);
        }
    }
    Ok(true)
}
