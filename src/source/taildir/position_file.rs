//! Keeps Flume's file of positions current while the source runs, and hands it what Flume has left.
//!
//! Invariant: it never says more than has been committed, so whoever resumes from it loses nothing.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::Taildir;
use crate::foreign_file::Draft;
use crate::source::input::{self, shown};
use crate::source::tail::{Engine, Import, Mirror};
use crate::source::{Intake, Receipt};

/// Writes are spaced by at least this many times what one takes.
const SPACING: u32 = 200;

/// How long the last write waits for the last put.
const LAST_PATIENCE: Duration = Duration::from_secs(1);

pub struct PositionFile<'a> {
    source: &'a Taildir,
    /// Unless it is shared, and so is not kept current.
    path: Option<&'a Path>,
    intake: &'a Intake,
    /// Whether the file should exist, as it has been written before.
    expected: bool,
    /// Whether that was in this run.
    has_written: bool,
    /// The latest put that the file does not reflect.
    unwritten: Option<Receipt>,
    /// The put after which a draft takes the file's place, and how writing that draft went.
    waiting: Option<(Receipt, io::Result<Draft>)>,
    next: Instant,
}

impl<'a> PositionFile<'a> {
    pub fn new(source: &'a Taildir, intake: &'a Intake) -> Self {
        let path = source
            .position_file
            .as_deref()
            .filter(|_| !source.is_shared);
        PositionFile {
            source,
            path,
            intake,
            expected: path.is_some_and(Path::exists),
            has_written: false,
            unwritten: None,
            waiting: None,
            next: Instant::now(),
        }
    }

    fn notice_deletion(&mut self) {
        if let Some(path) = self.path.filter(|path| self.expected && !path.exists()) {
            self.expected = false;
            tracing::warn!(
                "{} is missing, which changes nothing: positions are kept with the events. To \
                 read a file again, run `flume-wal offsets -f FILE --reset PATH`",
                shown(path)
            );
        }
    }

    /// With a memory channel, nothing else shows that Flume runs beside us.
    fn notice_flume(&self, path: &Path) {
        let last = input::open(path)
            .and_then(|file| input::read_bytes(&file, file.metadata()?.len().saturating_sub(1), 1));
        let text = (self.has_written && last.is_ok_and(|it| *it == *b"]")).then(|| {
            format!(
                "another program writes {}. If Flume is running, lines are shipped twice; stop it",
                shown(path)
            )
        });
        self.intake.problem("Flume", text);
    }

    fn publish(&mut self, path: &Path, draft: io::Result<Draft>) {
        self.notice_flume(path);
        let result = draft.and_then(|draft| draft.publish());
        (self.expected, self.has_written) = (result.is_ok(), result.is_ok());
        let text = |error| {
            let remedy = "Only other readers of it are affected; fix or remove `positionFile`";
            format!("cannot write {}: {error}. {remedy}", shown(path))
        };
        self.intake.problem("positionFile", result.err().map(text));
    }
}

impl Mirror for PositionFile<'_> {
    fn import(&mut self, resumes: bool) -> Result<Option<Import>, String> {
        if resumes {
            self.expected = true;
            self.notice_deletion();
        }
        match self.source.read_positions() {
            // A source with no positions of its own would send again all that Flume has sent.
            Err(why) if !resumes => Err(why),
            read => Ok(read.inspect_err(|why| tracing::warn!("{why}")).ok()),
        }
    }

    fn changed(&mut self, receipt: Receipt) {
        self.unwritten = self.path.map(|_| receipt);
    }

    fn look(&mut self, engine: &Engine, last: bool) -> Option<Instant> {
        let path = self.path?;
        let started = Instant::now();
        if last || (started >= self.next && self.waiting.is_none()) {
            self.notice_deletion();
            if let Some(receipt) = self.unwritten.take() {
                self.waiting = Some((receipt, self.source.draft(path, engine.exports())));
                self.next = started + self.source.write_interval.max(started.elapsed() * SPACING);
            }
        }
        let is_durable = |(receipt, _): &mut (Receipt, _)| {
            // After a stop, a receipt cannot be waited for, though its put is still committed.
            while last && !receipt.is_done() && started.elapsed() < LAST_PATIENCE {
                std::thread::sleep(Duration::from_millis(1));
            }
            receipt.is_done()
        };
        if let Some((_, drafted)) = self.waiting.take_if(is_durable) {
            self.publish(path, drafted);
        }
        match self.waiting {
            Some(_) => Some(started + Duration::from_millis(100)),
            None => self.unwritten.as_ref().map(|_| self.next),
        }
    }
}
