//! Reads one spooled file, as far as it is safe to.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use super::deserializer::{Reader, Rest};
use super::listing::Listed;
use super::progress::Stage;
use super::spool::Spool;
use crate::event::Batch;
use crate::source::Stopped;
use crate::source::input::{self, DeviceSyncs, Stamp, WallTime, is_absent, shown};
use crate::source::lines::Undecodable;

/// How long a file that was written in place must stay unchanged to count as complete.
const QUIET: Duration = Duration::from_secs(2);

/// The same for a file that has been seen to grow.
const QUIET_AFTER_GROWTH: Duration = Duration::from_secs(5);

#[derive(PartialEq)]
enum Readiness {
    /// Somebody has it open for writing, and need not write from the start to the end.
    Open,
    /// It was written a moment ago, and we cannot tell whether its writer is done.
    Unknown,
    /// It was written a moment ago and closed. Its writer may come back to add more.
    Fresh,
    Complete,
}

/// A file that was not ready when it was last looked at.
#[derive(Clone, Copy)]
pub struct Waiting {
    stamp: Stamp,
    since: Instant,
    grown: bool,
}

enum Failure {
    Stopped,
    Unreadable(io::Error),
}

impl Spool<'_> {
    pub(super) fn ship(&mut self, listed: &Listed, syncs: &mut DeviceSyncs) -> Result<(), Stopped> {
        let error = match self.read(listed, syncs) {
            Ok(()) => return Ok(()),
            Err(Failure::Stopped) => return Err(Stopped),
            Err(Failure::Unreadable(error)) if is_absent(&error) => return Ok(()),
            Err(Failure::Unreadable(error)) => error,
        };
        let remedy = match error.get_ref() {
            None => "It is tried again",
            Some(cause) if cause.is::<Undecodable>() => {
                "The lines before are shipped. Mend the file, or set `inputCharset` or `decodeErrorPolicy`"
            }
            Some(_) => "Mend or remove the file",
        };
        if error.raw_os_error().is_none() {
            self.stuck.insert(listed.name.clone(), listed.stamp);
            self.waiting.remove(&listed.name);
        }
        let path = self.source.dir.join(&listed.name);
        self.problems
            .report(&path, format!("cannot be read: {error}. {remedy}"));
        Ok(())
    }

    fn read(&mut self, listed: &Listed, syncs: &mut DeviceSyncs) -> Result<(), Failure> {
        let path = self.source.dir.join(&listed.name);
        let file = input::open(&path)?;
        let metadata = file.metadata()?;
        let stamp = Stamp::of(&metadata);
        let readiness = self.readiness(listed, &file, stamp);
        let complete = readiness == Readiness::Complete;
        let partly = readiness == Readiness::Fresh && self.source.deserializer.reads_ahead();
        if !metadata.is_file() || !(complete || partly) {
            return Ok(());
        }
        // Invariant: no committed position is beyond what a power cut leaves of the file.
        if stamp != listed.stamp || !syncs.cover(listed.device, &path) {
            input::sync(&file)?;
        }
        let mut progress = self.resume(&listed.name, &file, &metadata)?;
        if progress.stage == Stage::Read {
            return Ok(self.add(None, &progress)?);
        }
        if stamp.size == 0 && complete {
            self.problems
                .report_for_a_while(&path, "is empty, which gives one empty event".into());
        }
        let mut reader = self.source.deserializer.open(&file, stamp.size)?;
        loop {
            let (offset, in_long_line) = (progress.read.position(), progress.in_long_line);
            let rest = Rest {
                file: &file,
                offset,
                in_long_line,
                size: stamp.size,
                complete,
            };
            let (cut, bytes) = reader.next(&rest, self.room())?;
            // This follows the read, so that bytes of a file that was written anew are not taken.
            let before = progress.read.last_window(&mut &file)?;
            let at_end = offset + cut.consumed as u64 == stamp.size;
            let Some(before) = before.filter(|_| cut.consumed > 0 || (at_end && complete)) else {
                self.look_again();
                return Ok(());
            };
            if let (Reader::Lines(format, _), false, true) =
                (&reader, in_long_line, cut.in_long_line)
            {
                format.note_long_line(&shown(&path), offset, &self.mishaps);
            }
            progress.read.advance(&before, &bytes[..cut.consumed]);
            progress.in_long_line = cut.in_long_line;
            progress.stage = if at_end && complete {
                Stage::Read
            } else {
                Stage::Reading
            };
            let batch = cut.batch.filter(|_| cut.consumed > 0 || stamp.size == 0);
            self.add(
                batch.map(|batch| self.with_headers(listed, batch)),
                &progress,
            )?;
            if at_end {
                return Ok(());
            }
        }
    }

    fn readiness(&mut self, listed: &Listed, file: &File, stamp: Stamp) -> Readiness {
        let earlier = self.waiting.get(&listed.name).copied();
        let grown =
            earlier.is_some_and(|was| was.grown || (1..stamp.size).contains(&was.stamp.size));
        let since = earlier
            .filter(|was| was.stamp == stamp)
            .map_or_else(Instant::now, |was| was.since);
        let needed = if grown { QUIET_AFTER_GROWTH } else { QUIET };
        // On a share whose clock is ahead of ours, it is our own two looks that count.
        let quiet = WallTime::now().since(stamp.changed) >= needed || since.elapsed() >= needed;
        // A rename changes the ctime alone, and says that the writer is done. But so does a
        // chmod, so half a line at the end is given time all the same.
        let ends_whole = || {
            let last = input::read_bytes(file, stamp.size.saturating_sub(1), 1);
            !self.source.deserializer.reads_ahead() || last.is_ok_and(|it| *it == *b"\n")
        };
        let moved_in = || stamp.changed > stamp.modified && earlier.is_none() && ends_whole();
        let readiness = match input::has_writer(file) {
            Some(true) => Readiness::Open,
            _ if quiet => Readiness::Complete,
            Some(false) if self.intake.draining() || moved_in() => Readiness::Complete,
            Some(false) => Readiness::Fresh,
            None => Readiness::Unknown,
        };
        if readiness == Readiness::Complete {
            self.waiting.remove(&listed.name);
            return readiness;
        }
        let lingers = readiness == Readiness::Open && (earlier.is_some() || self.intake.draining());
        if grown || lingers {
            let remedy = "Write files elsewhere, or under an ignored name, and then move them in";
            self.problems.report(
                &self.source.dir.join(&listed.name),
                format!("is still being written, and is waited for. {remedy}"),
            );
        }
        self.expecting |= readiness == Readiness::Unknown;
        self.waiting.insert(
            listed.name.clone(),
            Waiting {
                stamp,
                since,
                grown,
            },
        );
        readiness
    }

    fn with_headers(&self, listed: &Listed, mut batch: Batch) -> Batch {
        if let Some(name) = &self.source.file_header {
            let path = self.source.dir.join(&listed.name);
            batch.set_header(name, (*path.to_string_lossy()).into());
        }
        if let Some(name) = &self.source.basename_header {
            let base = listed.name.file_name().unwrap_or_default();
            batch.set_header(name, (*base.to_string_lossy()).into());
        }
        batch
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Failure::Unreadable(error)
    }
}

impl From<Stopped> for Failure {
    fn from(_: Stopped) -> Self {
        Failure::Stopped
    }
}
