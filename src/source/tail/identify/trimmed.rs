//! A log that is cut down to its last lines: finds where reading had got to in what is kept.
//!
//! A new log may begin or end as the one before it ended, with the same stack trace say. So the
//! kept lines must be more than any such trace, or be a page and compared whole with the former
//! file.

use std::io;
use std::time::Duration;

use memchr::{memchr, memmem};

use super::REWRITE_TIME;
use crate::source::fingerprint::{BEYOND_BANNERS, ReadAt, WINDOW};
use crate::source::input::shown;
use crate::source::tail::Engine;
use crate::source::tail::file::{CHUNK_BYTES, Content, Naming};
use crate::source::tail::state::{Cause, Entry, Id};

/// The most places in the former file at which the new one is compared with it.
const MAX_COMPARISONS: usize = 16;

/// How much the former file may have grown after its last lines were copied.
const MAX_GROWTH_BYTES: u64 = 1 << 20;

/// A copy under way pauses for less than this.
pub const COPY_PAUSE: Duration = Duration::from_millis(100);

/// The least that is taken for kept lines, and that a copy under way has written.
const PAGE_BYTES: u64 = 4096;

impl Engine {
    /// Moves the unread `id` past what it has kept of the file before it. Says whether to read it.
    pub(super) fn skip_kept_lines(&mut self, id: Id, content: &mut Content) -> io::Result<bool> {
        let size = content.most_after(0);
        let may_be_kept = !content.is_compressed() && size >= PAGE_BYTES;
        let Some(former) = may_be_kept.then(|| self.former_of(id)).flatten() else {
            return Ok(true);
        };
        let read = self.table[former].record.read.clone();
        // Its start would be gone if it had been cut down. This one repeats itself from run to run.
        if content.start_sample()?.agrees_with(&read) {
            return Ok(true);
        }
        let position = match self.table[former].record.vanished {
            None => self.compare_with_former(former, content)?,
            Some(_) if read.position() < BEYOND_BANNERS => return Ok(true),
            Some(_) => read.find_moved(content, size)?,
        };
        let (old, new) = (&self.table[former], &self.table[id]);
        let Some(position) = position else {
            let copying = old.record.vanished.is_some()
                && old.record.path == new.record.path
                && self.now - new.quiet_since < COPY_PAUSE
                && self.now - old.quiet_since < REWRITE_TIME;
            if copying {
                self.undecided(id, COPY_PAUSE / 4);
            }
            return Ok(!copying);
        };
        let path = shown(&new.record.path);
        tracing::info!("{path} has the last lines of its log, and is read from byte {position}");
        self.start_at(id, content, position)?;
        self.table
            .edit(former, |it| it.caught_up |= it.vanished.is_some());
        Ok(true)
    }

    /// The file that had the name of `id`, or of its log, and has vanished or become a backup.
    fn former_of(&self, id: Id) -> Option<Id> {
        let Entry { record, family, .. } = &self.table[id];
        let naming = Naming::of(&record.path);
        let is_former = |&other: &Id| {
            let old = &self.table[other];
            let is_backup = || {
                let own = Naming::of(&old.record.path);
                own.backup && own.stems.first().is_some_and(|it| **it == *record.path)
            };
            let had_name = || {
                old.record.path == record.path
                    || naming.log().is_some_and(|it| **it == *old.record.path)
            };
            match old.is_named() {
                _ if old.record.position() == 0 => false,
                true => old.record.rotated && is_backup(),
                false => had_name(),
            }
        };
        self.table.members(*family).filter(is_former).max()
    }

    /// Where to begin in `content`, by the very bytes of `former`.
    fn compare_with_former(
        &mut self,
        former: Id,
        content: &mut Content,
    ) -> io::Result<Option<u64>> {
        let old = &self.table[former];
        let is_rotation =
            old.nameless && (old.unlinked || !self.table.copies_of(former).is_empty());
        let Some(mut original) = self.reopen(former).ok().flatten().filter(|_| !is_rotation) else {
            return Ok(None);
        };
        let (read, end) = (old.record.position(), original.most_after(0));
        Ok(match kept_part(&mut original, content)? {
            Some(kept) if !old.nameless || kept.end <= read => Some(kept.end - kept.start),
            // The rest is read from the file that would outlast a crash.
            Some(kept) if kept.start < read && kept.end == end => {
                self.mark_vanished(former, Cause::Missing);
                Some(read - kept.start)
            }
            _ => None,
        })
    }
}

/// The part of `old`, from the start of a later line on, with which `new` begins.
pub fn kept_part(old: &mut Content, new: &mut Content) -> io::Result<Option<std::ops::Range<u64>>> {
    if old.is_compressed() || new.is_compressed() {
        return Ok(None);
    }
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
