//! Flume's JSON file of positions: a starting point, and afterwards only a mirror.
//!
//! Invariant: it never says more than has been committed, so whoever resumes from it loses nothing.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize, Serializer};

use crate::source::input::{is_absent, shown};
use crate::source::tail::{Bystander, Engine, Imported};
use crate::source::{Intake, Receipt};

/// Writes are spaced by at least this many times what one takes.
const SPACING: u32 = 200;

/// How long the last write waits for the last put.
const LAST_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Position {
    inode: u64,
    pos: u64,
    file: String,
}

pub struct PositionFile<'a> {
    /// Flume's default is shared by all of a user's sources, so only a configured one is written.
    path: Option<&'a Path>,
    interval: Duration,
    intake: &'a Intake,
    /// Whether the file should exist, as it has been written before.
    expected: bool,
    /// The latest put that the file does not reflect.
    unwritten: Option<Receipt>,
    /// The put after which a draft takes the file's place, and how writing that draft went.
    waiting: Option<(Receipt, io::Result<()>)>,
    next: Instant,
}

impl<'a> PositionFile<'a> {
    pub fn new(path: Option<&'a Path>, interval: Duration, intake: &'a Intake) -> Self {
        PositionFile {
            path,
            interval,
            intake,
            expected: path.is_some_and(Path::exists),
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

    fn publish(&mut self, path: &Path, drafted: io::Result<()>) {
        let result = drafted.and_then(|()| fs::rename(draft_of(path), path));
        self.expected = result.is_ok();
        let text = |error| {
            let remedy = "Only other readers of it are affected; fix or remove `positionFile`";
            format!("cannot write {}: {error}. {remedy}", shown(path))
        };
        self.intake.problem("positionFile", result.err().map(text));
    }
}

impl Bystander for PositionFile<'_> {
    fn import(&mut self) -> Vec<Imported> {
        let default = || Some(std::env::home_dir()?.join(".flume/taildir_position.json"));
        let Some(path) = self.path.map(PathBuf::from).or_else(default) else {
            return Vec::new();
        };
        match read(&path) {
            Ok(positions) if !positions.is_empty() => {
                tracing::info!("starting from the positions in {}", shown(&path));
                return positions;
            }
            Err(error) if !is_absent(&error) => {
                tracing::warn!("ignoring the positions in {}: {error}", shown(&path));
            }
            _ => {}
        }
        Vec::new()
    }

    fn resumed(&mut self) {
        self.expected = true;
        self.notice_deletion();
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
                self.waiting = Some((receipt, write_draft(path, engine)));
                self.next = started + self.interval.max(started.elapsed() * SPACING);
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

fn read(path: &Path) -> io::Result<Vec<Imported>> {
    let bytes = fs::read(path)?;
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let positions: Vec<Position> = serde_json::from_slice(&bytes)?;
    let imported = positions.into_iter().map(|it| Imported {
        path: it.file.into(),
        inode: it.inode,
        position: it.pos,
    });
    Ok(imported.collect())
}

fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("tmp")
}

fn write_draft(path: &Path, engine: &Engine) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let positions = engine.offsets().map(|it| Position {
        inode: it.inode,
        pos: it.position,
        file: it.path.to_string_lossy().into(),
    });
    let mut json = serde_json::Serializer::new(BufWriter::new(File::create(draft_of(path))?));
    json.collect_seq(positions)?;
    json.into_inner().flush()
}
