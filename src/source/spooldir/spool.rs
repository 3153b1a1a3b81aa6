//! The loop of a spooldir source: list the directory, read each file that is ready, finish it.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::listing::Listed;
use super::progress::{Ledger, Progress, Stage};
use super::ship::Waiting;
use super::{Ending, Spooldir};
use crate::event::Batch;
use crate::source::input::{DeviceSyncs, Inode, Stamp, WallTime, is_absent, is_mounted};
use crate::source::mishaps::Mishaps;
use crate::source::problems::FileProblems;
use crate::source::watch::{Change, Watcher};
use crate::source::{Intake, Put, Receipt, Saved, SourceError, Stopped};

/// The time between scans where changes are reported.
const SCAN_INTERVAL: Duration = Duration::from_secs(5);

/// How long the position in a half-read file is kept after the file was taken away.
const REMEMBERED: Duration = Duration::from_secs(24 * 60 * 60);

/// How long a drain waits for files that may still be being written.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);

pub struct Spool<'a> {
    pub(super) source: &'a Spooldir,
    pub(super) intake: &'a Intake,
    pub(super) ledger: Ledger,
    /// The files that cannot be read as they are.
    pub(super) stuck: HashMap<PathBuf, Stamp>,
    /// The half-read files whose names are gone.
    pub(super) strayed: Vec<Progress>,
    pub(super) mishaps: Mishaps,
    /// The files that were not ready.
    pub(super) waiting: HashMap<PathBuf, Waiting>,
    /// Whether one of them will be ready if it just stays as it is.
    pub(super) expecting: bool,
    watcher: Watcher,
    next_scan: Instant,
    /// What the next put holds.
    batches: Vec<Batch>,
    events: usize,
    bytes: usize,
    read: Vec<Progress>,
    /// The files that are to be finished once their put is durable.
    finishing: VecDeque<(Receipt, Vec<Progress>)>,
    last_finish: Instant,
    pub(super) problems: FileProblems,
}

pub fn run(source: &Spooldir, intake: &Intake) -> Result<(), SourceError> {
    let mut spool = Spool::new(source, intake)?;
    let started = Instant::now();
    while !intake.signal().is_stopped() {
        spool.pass()?;
        if intake.draining() && !(spool.expecting && started.elapsed() < DRAIN_PATIENCE) {
            break;
        }
        spool.wait();
    }
    Ok(())
}

impl<'a> Spool<'a> {
    fn new(source: &'a Spooldir, intake: &'a Intake) -> Result<Spool<'a>, SourceError> {
        let is_here = |progress: &Progress| progress.stamp_in(source).is_some();
        let is_former = |saved: &Saved| Ledger::load(saved).is_ok_and(|it| it.all().any(is_here));
        let saved = intake.resume(is_former)?;
        let changes = source.take_over(&saved)?;
        let mut ledger = Ledger::load(&intake.amend(saved, changes)?)?;
        ledger.adopt(source, intake);
        Ok(Spool {
            source,
            intake,
            ledger,
            stuck: HashMap::new(),
            strayed: Vec::new(),
            mishaps: Mishaps::default(),
            waiting: HashMap::new(),
            expecting: false,
            watcher: Watcher::of(intake),
            next_scan: Instant::now(),
            batches: Vec::new(),
            events: 0,
            bytes: 0,
            read: Vec::new(),
            finishing: VecDeque::new(),
            last_finish: Instant::now(),
            problems: FileProblems::default(),
        })
    }

    /// Ships and finishes all that is there.
    fn pass(&mut self) -> Result<(), Stopped> {
        let files = self.scan();
        let mut syncs = DeviceSyncs::for_files(files.len());
        self.expecting = false;
        for file in files {
            self.ship(&file, &mut syncs)?;
        }
        self.put()?;
        while let Some((receipt, files)) = self.finishing.pop_front() {
            receipt.wait()?;
            self.finish(files);
        }
        self.put()
    }

    /// The files to be read, in order.
    fn scan(&mut self) -> Vec<Listed> {
        let started = Instant::now();
        let listing = self.source.list(&mut self.watcher);
        if listing.failures.is_empty() {
            self.tidy_ledger(&listing.files);
        }
        let present = |name: &PathBuf| self.source.dir.join(name).is_file();
        self.stuck.retain(|name, _| present(name));
        self.waiting.retain(|name, _| present(name));
        self.problems
            .review(|path| !path.is_file() && listing.failures.is_empty());
        for (dir, error) in &listing.failures {
            let remedy = "Create it, and let the agent's user read it";
            self.problems
                .report(dir, format!("cannot be listed: {error}. {remedy}"));
        }
        let mut files = listing.files;
        files.retain(|it| self.stuck.get(&it.name) != Some(&it.stamp));
        files.retain(|it| !self.ledger.is_marked(self.source, it));
        files.sort_by_key(|it| self.ledger.get(&it.name).is_none());
        let reliable = self.watcher.is_reliable() && listing.failures.is_empty();
        let pause = self.watcher.pause_after_scan(started.elapsed());
        self.next_scan = started
            + pause.max(if reliable {
                SCAN_INTERVAL
            } else {
                self.source.poll_delay
            });
        files
    }

    /// Follows a half-read file that was renamed, and forgets the files that are gone.
    fn tidy_ledger(&mut self, files: &[Listed]) {
        let missing = |it: &&Progress| match self.source.dir.join(&it.name).metadata() {
            Ok(found) => Inode::of(&found) != it.inode,
            Err(error) => is_absent(&error),
        };
        let missing: Vec<_> = self.ledger.all().filter(missing).cloned().collect();
        self.strayed.clear();
        if missing.is_empty() {
            return;
        }
        let by_inode: HashMap<_, _> = files.iter().map(|it| (it.inode, it)).collect();
        let mounted = is_mounted(&self.source.dir);
        let mut moved = Vec::new();
        for progress in missing {
            let renamed = by_inode
                .get(&progress.inode)
                .filter(|_| progress.stage != Stage::Marked);
            let is_replaced = self.source.dir.join(&progress.name).exists();
            let keep = match progress.stage {
                _ if renamed.is_some() => false,
                // What has taken its name is compared with it.
                _ if is_replaced => true,
                _ if !mounted => true,
                Stage::Reading => WallTime::now().since(progress.seen.changed) < REMEMBERED,
                Stage::Read | Stage::Marked => false,
            };
            if keep {
                let has_strayed = progress.stage == Stage::Reading && !is_replaced;
                self.strayed.extend(has_strayed.then_some(progress));
                continue;
            }
            // Its mark would hide the next file of that name.
            if self.source.ending == Ending::Mark {
                let _ = std::fs::remove_file(self.source.mark_of(&progress.name));
            }
            self.ledger.remove(&progress.name);
            moved.extend(renamed.map(|file| Progress {
                name: file.name.as_path().into(),
                ..progress
            }));
        }
        // Last, as one may have taken the name of another.
        moved.into_iter().for_each(|it| self.ledger.set(it));
    }

    /// Waits until a scan is due.
    fn wait(&mut self) {
        if !self.waiting.is_empty() {
            self.look_again();
        }
        let signal = self.intake.signal();
        while !signal.is_stopped() {
            let changes = self.watcher.take();
            let deleted = |name: &Path| {
                changes.paths.get(&self.source.dir.join(name)) == Some(&Change::Deleted)
            };
            self.stuck.retain(|name, _| !deleted(name));
            let matters = |path: &Path| {
                let name = path.file_name().unwrap_or_default();
                !self.source.ignores(name.as_encoded_bytes()) && path.exists()
            };
            let changed = changes.paths.iter().filter(|(path, _)| matters(path));
            match changed.map(|(_, &change)| change).max() {
                _ if changes.overflowed => return,
                Some(Change::Written) => self.look_again(),
                Some(_) => return,
                None => {}
            }
            match self.next_scan.checked_duration_since(Instant::now()) {
                Some(span) => signal.wait(Some(span)),
                None => return,
            }
        }
    }

    pub(super) fn look_again(&mut self) {
        self.next_scan = self.next_scan.min(Instant::now() + self.source.poll_delay);
    }

    /// The events that the next put has room for.
    pub(super) fn room(&self) -> usize {
        self.intake.max_events().saturating_sub(self.events).max(1)
    }

    /// Adds events, and the progress that they bring, to the next put.
    pub(super) fn add(&mut self, batch: Option<Batch>, progress: &Progress) -> Result<(), Stopped> {
        self.ledger.set(progress.clone());
        self.read
            .extend((progress.stage == Stage::Read).then(|| progress.clone()));
        if let Some(batch) = batch {
            self.events += batch.len();
            self.bytes += batch.bytes();
            self.batches.push(batch);
        }
        if self.events >= self.intake.max_events() || self.bytes >= wal::FRAME_BYTES / 2 {
            self.put()?;
        }
        Ok(())
    }

    fn put(&mut self) -> Result<(), Stopped> {
        let (batches, positions) = (
            std::mem::take(&mut self.batches),
            self.ledger.take_changes(),
        );
        (self.events, self.bytes) = (0, 0);
        self.problems.pass_on(self.intake);
        if !positions.is_empty() {
            let receipt = self.intake.put(Put { batches, positions })?;
            if !self.read.is_empty() {
                self.finishing
                    .push_back((receipt, std::mem::take(&mut self.read)));
            }
        }
        self.mishaps.report(self.intake);
        self.finish_some();
        Ok(())
    }

    /// Finishes durable files in groups, since each group costs a sync of the directory.
    fn finish_some(&mut self) {
        let durable = self
            .finishing
            .iter()
            .take_while(|(receipt, _)| receipt.is_done());
        let (puts, files) = durable.fold((0, 0), |(puts, files), (_, it)| {
            (puts + 1, files + it.len())
        });
        if files >= 256 || (files > 0 && self.last_finish.elapsed() > Duration::from_millis(100)) {
            let files = self
                .finishing
                .drain(..puts)
                .flat_map(|(_, files)| files)
                .collect();
            self.finish(files);
            self.last_finish = Instant::now();
        }
    }
}
