//! Whether a spooled file is one that has been read before, and where to go on in it.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

use super::progress::{Progress, Stage};
use super::spool::Spool;
use crate::source::fingerprint::BEYOND_BANNERS;
use crate::source::input::{self, Inode, Stamp};

impl Spool<'_> {
    /// Where to go on in `file`: from the start, unless it still holds what was read of it.
    /// `metadata` is from before anything read it.
    pub(super) fn resume(
        &mut self,
        name: &Path,
        file: &File,
        metadata: &Metadata,
    ) -> io::Result<Progress> {
        let fresh = Progress::new(name, Inode::of(metadata), Stamp::of(metadata));
        let Some(known) = self.ledger.get(name).cloned() else {
            return self.take_over_strayed(file, fresh);
        };
        let is_all_read = known.read.position() == fresh.seen.size;
        // Sending much again takes more than a doubt.
        let is_sure = fresh.seen.size < BEYOND_BANNERS || input::is_unread(metadata);
        let is_rewritten = is_all_read
            && known.inode == fresh.inode
            && !input::is_touched(metadata)
            && is_sure
            && input::is_rewritten(file, known.seen, fresh.seen);
        let same = !is_rewritten && self.may_be_same(&known, &fresh) && known.is_start_of(file)?;
        let path = self.source.dir.join(name);
        let has_grown = fresh.seen.size > known.seen.size;
        let stage = match known.stage {
            Stage::Marked if !same => {
                let text = "has the name of an earlier file, and is shipped too";
                self.problems.report_for_a_while(&path, text.into());
                return Ok(fresh);
            }
            Stage::Reading if !same => {
                let text = "has taken the place of a half-read file, and is read from its start";
                self.problems.report_for_a_while(&path, text.into());
                return Ok(fresh);
            }
            Stage::Read if !same => return Ok(fresh),
            Stage::Marked if has_grown => {
                let text = format!(
                    "has grown since it was finished, and is read on from byte {}. If it is a new \
                     file, `flume-wal offsets --reset` has all of it read",
                    known.read.position()
                );
                self.problems.report_for_a_while(&path, text);
                Stage::Reading
            }
            // Its mark was removed, to have it read again.
            Stage::Marked if self.source.inode_of_mark(name).is_none() => return Ok(fresh),
            Stage::Marked | Stage::Read if !has_grown => Stage::Read,
            _ => Stage::Reading,
        };
        let progress = Progress {
            stage,
            ..known.moved_to(fresh)
        };
        // A touch must be on record now, as reading may have wiped out its sign.
        if is_all_read && stage == Stage::Reading && !known.is_current(progress.seen) {
            self.ledger.set(progress.clone());
        }
        Ok(progress)
    }

    /// Another inode is another file, whatever header they share, unless it shows itself a copy.
    fn may_be_same(&self, known: &Progress, found: &Progress) -> bool {
        let (size, position) = (found.seen.size, known.read.position());
        let is_copy = || match known.stage {
            _ if known.is_current(found.seen) => true,
            // It may also be the mended form of one that was stuck under this name until now.
            Stage::Reading => {
                (size == known.seen.size && position < size)
                    || position >= BEYOND_BANNERS
                    || self.stuck.contains_key(&*known.name)
            }
            Stage::Read => false,
            Stage::Marked => {
                size == known.seen.size && self.source.inode_of_mark(&known.name) != known.mark
            }
        };
        known.inode == found.inode || is_copy()
    }

    /// Finds the half-read file of which `file` is a copy under another name.
    fn take_over_strayed(&mut self, file: &File, fresh: Progress) -> io::Result<Progress> {
        for (index, known) in self.strayed.iter().enumerate() {
            let is_certain =
                known.is_current(fresh.seen) || known.read.position() >= BEYOND_BANNERS;
            if is_certain && known.is_start_of(file)? {
                let known = self.strayed.swap_remove(index);
                let progress = known.moved_to(fresh);
                self.ledger.remove(&known.name);
                self.ledger.set(progress.clone());
                return Ok(progress);
            }
        }
        Ok(fresh)
    }
}

impl Progress {
    fn is_start_of(&self, mut file: &File) -> io::Result<bool> {
        Ok(self.read.fits(&mut file)? && self.read.checks_out(&mut file)?)
    }

    /// This position, in the file that `found` describes.
    fn moved_to(&self, found: Progress) -> Progress {
        Progress {
            read: self.read.clone(),
            in_long_line: self.in_long_line,
            ..found
        }
    }
}
