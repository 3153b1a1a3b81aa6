//! The `hdfs` sink: files in buckets, on the local disk, HDFS or S3.
//!
//! Events stay staged, and so in the log, for as long as their file is open. A file is closed,
//! then claimed, then given its finished name. One that a crash or a failure catches before its
//! claim is removed, and its events are written anew; none is ever appended to again.

mod buckets;
mod claim;
mod file;
mod format;
mod fs;
mod hadoop_conf;
mod location;
mod names;
mod notes;
mod properties;
mod refusals;
mod routing;
mod runs;
mod store;
mod workers;

use std::collections::BTreeMap;

use wal::disk::Disk;
use wal::{Ranges, Sequence};

use super::{Appetite, Counter, Events, Failure, Guarantee, OpenClaim, Outcome, Sink, Stage};
use crate::retry::Throttle;
use crate::text::printable;
use buckets::{Buckets, Rolling};

use format::Format;
use fs::Volumes;
use location::Volume;
use names::{Layout, Numbers};
use notes::Leftovers;
use refusals::Refusals;
use routing::Router;
use store::Store;
use workers::CORES;

pub use properties::HDFS;

/// Buckets whose times are up within this of one another share a claim.
const EXPIRY_STEP_MS: u64 = 100;

/// The most files that one step creates.
const MAX_NEW_FILES: usize = 512;

/// The most runs of events that open files keep track of, at two or three bytes each.
const MAX_OPEN_RUNS: usize = 16 << 20;

/// A client holds on to the buffers of what it has not shown yet. With many files, that adds up.
const MAX_UNSHOWN_BYTES: usize = 64 << 20;

struct Hdfs {
    router: Router,
    layout: Layout,
    format: Format,
    rolling: Rolling,
    /// How long events are held so that more can share a write, a compressed block or a claim.
    hold_ms: u64,
    volumes: Volumes,
    numbers: Numbers,
    leftovers: Leftovers,
    refusals: Refusals,
    /// For the news of claimed files that were not finished.
    throttle: Throttle,
    /// Says where the files go. It is logged at the start.
    greeting: Option<String>,
    /// After a failure, files are closed once they are written up to this event again. Otherwise
    /// a lasting one would keep all before it from ever being finished.
    close_before: Option<Sequence>,
    open: Open,
}

/// All that a failure wipes out.
struct Open {
    buckets: Buckets,
    /// The events in all files.
    staged: Ranges,
    /// The first event of the latest step, and the bytes of the events that are not yet written.
    step_from: Option<Sequence>,
    held_bytes: usize,
    unshown_bytes: usize,
    /// Whether the notes have been read. Until then a tick is due, so nothing is staged.
    is_surveyed: bool,
    /// Whether anything has been written. Until then nothing is held, so that a sink which cannot
    /// write fails every time, and does not seem to recover.
    is_proven: bool,
    /// Whether the last events made more files than one step takes.
    is_sated: bool,
    /// Whether a directory has refused a file, and the next try must reach others to tell why.
    needs_full_step: bool,
    /// When to write and show what is held, and when a bucket's time is next up.
    show_ms: Option<u64>,
    expiry_ms: Option<u64>,
}

impl Open {
    fn new(rolling: Rolling, max_new_files: usize) -> Open {
        Open {
            buckets: Buckets::new(rolling, max_new_files),
            staged: Ranges::default(),
            step_from: None,
            held_bytes: 0,
            unshown_bytes: 0,
            is_surveyed: false,
            is_proven: false,
            is_sated: false,
            needs_full_step: false,
            show_ms: None,
            expiry_ms: None,
        }
    }
}

impl Sink for Hdfs {
    fn guarantee(&self) -> Guarantee {
        match self.layout.is_in_place() && !matches!(self.layout.volume, Volume::S3(_)) {
            true => Guarantee::Weaker(
                "has no in-use prefix or suffix, so a file that looks finished may be removed and written anew",
            ),
            false => Guarantee::ExactlyOnce,
        }
    }

    fn appetite(&self, _: &dyn Disk) -> Appetite {
        Appetite {
            bytes: if self.open.is_sated {
                1
            } else {
                self.step_bytes().saturating_sub(self.open.held_bytes)
            },
            // A claim must not wait: after a crash, its file passes for finished if it is missing.
            claims: 1,
            ..Appetite::default()
        }
    }

    fn stage(&mut self, events: Events, stage: &mut Stage) -> Result<(), Failure> {
        let (open, first) = (
            &mut self.open,
            events.numbers().first().map(|range| range.start),
        );
        open.step_from = open.step_from.filter(|_| open.held_bytes > 0).or(first);
        let until = self
            .close_before
            .filter(|&until| !open.staged.is_empty() || first < Some(until));
        let place = (&self.layout, &mut self.volumes);
        let taken = self
            .router
            .route(&events, until, &mut open.buckets, place, stage)?;
        open.staged.extend(taken.iter());
        open.held_bytes += events.bytes();
        open.is_sated = open.buckets.is_sated();
        open.show_ms
            .get_or_insert(stage.disk().ticks_ms() + self.hold_ms);

        let end = events.numbers().iter().last().map(|range| range.end);
        self.close_before = until.filter(|&until| end < Some(until));
        if until.is_some() && self.close_before.is_none() {
            return self.flush(stage);
        }
        if open.is_sated || !open.is_proven || self.holds_enough() {
            self.work(stage)?;
        }
        Ok(())
    }

    fn finish(&mut self, claim: &mut OpenClaim) -> Result<Outcome, Failure> {
        let (outcome, is_whole) = claim::finish(
            claim,
            &self.layout,
            &mut self.volumes,
            &mut self.leftovers,
            &mut self.throttle,
        )?;
        if !is_whole {
            // On S3 it is only now that we learn of another writer with the same names.
            let disk = claim.disk();
            self.numbers.skip(disk.random() % 10_000, disk.wall_ms());
        }
        Ok(outcome)
    }

    fn reset(&mut self) {
        // Ever smaller steps get past a server's limits, and up to an event that cannot be written.
        let max_new_files = match self.open.needs_full_step {
            true => MAX_NEW_FILES,
            false => (self.open.buckets.max_new_files / 8).max(1),
        };
        let failed = std::mem::replace(&mut self.open, Open::new(self.rolling, max_new_files));
        let reached = failed.step_from.filter(|_| !failed.staged.is_empty());
        self.close_before = reached.into_iter().chain(self.close_before).min();
        drop(failed);
        self.volumes.disconnect();
    }

    fn due_ms(&self) -> Option<u64> {
        let survey = (!self.open.is_surveyed).then_some(0);
        let times = [
            survey,
            self.open.show_ms,
            self.open.expiry_ms,
            self.leftovers.due_ms(),
        ];
        times.into_iter().flatten().min()
    }

    fn tick(&mut self, stage: &mut Stage) -> Result<(), Failure> {
        if let Some(greeting) = self.greeting.take() {
            tracing::info!("{}", printable(greeting.as_bytes()));
        }
        if !self.open.is_surveyed {
            let highest;
            (self.leftovers, highest) = Leftovers::survey(stage)?;
            self.numbers.highest = self.numbers.highest.max(highest);
            self.open.is_surveyed = true;
        }
        self.leftovers.sweep(&mut self.volumes, stage)?;
        self.open.buckets.expire(stage.disk().ticks_ms());
        self.work(stage)?;
        self.show(stage)
    }

    fn flush(&mut self, stage: &mut Stage) -> Result<(), Failure> {
        self.open.buckets.close_all();
        self.work(stage)
    }
}

impl Hdfs {
    /// The most that is written in one step: enough to give each core chunks to compress, and each
    /// file a write that is worth its cost.
    fn step_bytes(&self) -> usize {
        let cores = if self.format.is_plain() { 1 } else { *CORES };
        let for_files = (self.open.buckets.len() * (16 << 10)).min(32 << 20);
        (cores * (8 << 20)).min(128 << 20).max(for_files)
    }

    /// Whether holding more would gain nothing.
    fn holds_enough(&self) -> bool {
        let Open {
            buckets,
            held_bytes,
            ..
        } = &self.open;
        *held_bytes >= self.step_bytes()
            || (self.format.is_plain() && *held_bytes >= buckets.len() << 20)
    }

    /// Writes all that is held, and claims the files that are to be closed.
    fn work(&mut self, stage: &mut Stage) -> Result<(), Failure> {
        if self.open.buckets.new_files > 0 {
            self.create(stage)?;
        }
        if !self.open.staged.is_empty() {
            self.bound_fragments();
            self.write_and_close(stage)?;
        }
        let open = &mut self.open;
        open.unshown_bytes += std::mem::take(&mut open.held_bytes);

        // Buckets that expire one after another still share their claims.
        let soonest_ms = stage.disk().ticks_ms() + EXPIRY_STEP_MS;
        open.expiry_ms = open.buckets.due_ms().map(|due_ms| due_ms.max(soonest_ms));
        self.numbers.forget_unused();
        if open.unshown_bytes > MAX_UNSHOWN_BYTES {
            self.show(stage)?;
        }
        Ok(())
    }

    /// Where events alternate between files, claiming some of them leaves the books in shreds.
    /// All files together hold whole stretches of the log.
    fn bound_fragments(&mut self) {
        let Open {
            buckets, staged, ..
        } = &mut self.open;
        let closing: usize = buckets.closing.iter().map(|file| file.runs.count()).sum();
        let all: usize = buckets.files().map(|file| file.runs.count()).sum();
        if (closing > 0 && closing + staged.fragments() > claim::MAX_RUNS) || all > MAX_OPEN_RUNS {
            buckets.close_all();
        }
    }

    /// Creates the new files. The events of one that is barred are dead letters.
    fn create(&mut self, stage: &mut Stage) -> Result<(), Failure> {
        let store = Store::new(&self.layout, &self.format, &mut self.volumes, stage)?;
        let Open {
            buckets, staged, ..
        } = &mut self.open;
        let new = buckets.files().filter(|file| file.output.is_none());
        let mut new = Vec::from_iter(new);
        store.create(
            new.iter_mut().map(|file| &mut **file).collect(),
            &mut self.numbers,
            stage,
        )?;
        if let Err(failure) = self
            .refusals
            .judge(&new, &self.layout, stage.disk().ticks_ms())
        {
            self.open.needs_full_step = true;
            return Err(failure.into());
        }
        let barred = buckets.take_uncreated();
        let created = std::mem::take(&mut buckets.new_files) - barred.len();
        stage
            .meter()
            .add(Counter::ConnectionCreatedCount, created as u64);
        buckets.max_new_files = (buckets.max_new_files + created).min(MAX_NEW_FILES);
        let mut by_reason = BTreeMap::<String, Ranges>::new();
        for file in barred {
            let refusal = file.barred.expect("the others are created");
            by_reason
                .entry(refusal.reason(&self.layout))
                .or_default()
                .extend(file.runs.iter());
        }
        for (reason, events) in by_reason {
            staged.subtract(&events);
            stage.reject(events, reason);
        }
        Ok(())
    }

    fn write_and_close(&mut self, stage: &mut Stage) -> Result<(), Failure> {
        let store = Store::new(&self.layout, &self.format, &mut self.volumes, stage)?;
        let open = &mut self.open;
        let mut closing = std::mem::take(&mut open.buckets.closing);
        let (closes, staying) = (
            closing.len(),
            open.buckets.files().filter(|file| file.holds_events()),
        );
        let files = closing.iter_mut().chain(staying).collect();
        let sealed = store.write(files, closes)?;
        open.is_proven = true;
        if sealed.is_empty() {
            return Ok(());
        }
        let runs = Vec::from_iter(closing.into_iter().map(|file| file.runs));
        stage
            .meter()
            .add(Counter::ConnectionClosedCount, sealed.len() as u64);
        let events = match open.buckets.files().next() {
            Some(_) => runs.iter().flat_map(|runs| runs.iter()).collect(),
            None => open.staged.clone(),
        };
        open.staged.subtract(&events);
        stage.claim(events, claim::token(&self.layout.volume, sealed, runs));
        Ok(())
    }

    /// Lets those who look at open files see what has been written.
    fn show(&mut self, stage: &Stage) -> Result<(), Failure> {
        let open = &mut self.open;
        (open.show_ms, open.unshown_bytes) = (None, 0);
        let outputs = open.buckets.files().filter_map(|file| file.output.as_mut());
        let unshown = Vec::from_iter(outputs.filter(|output| !output.is_shown()));
        if !unshown.is_empty() {
            let store = Store::new(&self.layout, &self.format, &mut self.volumes, stage)?;
            let is_left = store.show(unshown)?;
            open.show_ms = is_left.then(|| stage.disk().ticks_ms() + self.hold_ms);
        }
        Ok(())
    }
}
