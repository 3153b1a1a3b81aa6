//! The state of a tailing source, and the round of turns that moves it on.
//!
//! The engine never waits and never commits. It is told the time and gives out puts, each with
//! every record that changed along with its events, so a restart may follow any of them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Options;
use super::find::Observed;
use super::positions::{Imported, Tenure};
use super::state::{Entry, Id, OpenFiles, Record, Schedule, Slot, Table, group_key};
use crate::event::Batch;
use crate::source::input::{DeviceSyncs, WallTime};
use crate::source::mishaps::Mishaps;
use crate::source::problems::FileProblems;
use crate::source::watch::Watcher;
use crate::source::{Put, Saved};

const JUST_MADE: Duration = Duration::from_secs(1);

/// Follows the files of some [`Options`].
pub struct Engine {
    pub(crate) options: Arc<Options>,
    pub(crate) table: Table,
    pub(crate) schedule: Schedule,
    pub(crate) open: OpenFiles,
    pub(crate) watcher: Watcher,
    pub(crate) observed: Observed,
    /// The matching links, by their targets, which need not exist.
    pub(crate) links: HashMap<PathBuf, BTreeSet<PathBuf>>,
    pub(crate) now: Instant,
    pub(crate) draining: bool,
    /// The number of the current scan.
    pub(crate) scan: u32,
    /// The groups that have never run, until the first scan has given their files a start.
    pub(crate) new_groups: Vec<usize>,
    /// The groups that another source has followed, and the first id of this run. What was
    /// followed before has no start to be chosen.
    pub(crate) handed_on: Vec<usize>,
    pub(crate) first_new_id: Id,
    /// By inode number.
    pub(crate) imported: HashMap<u64, Imported>,
    /// When those positions were written.
    pub(crate) imported_at: Option<WallTime>,
    /// Whether it was last reported that deleted files are kept open.
    pub(crate) holds_deleted: bool,
    /// The files whose directories are searched before the next round, all in one listing.
    pub(crate) next_round: Vec<Arc<Path>>,
    /// The files that were too new for that, and when they join those. New logs come often and are
    /// seldom rotated at once, so all of one second share a listing.
    pub(crate) searched_later: Option<(Instant, BTreeSet<Arc<Path>>)>,
    /// The compressed files that have had a turn in this round, and still need their decoders.
    pub(crate) decoding_turns: usize,
    /// The events that the put being filled has room for.
    pub(crate) room: usize,
    pub(crate) mishaps: Mishaps,
    pub(crate) problems: FileProblems,
    /// Ids and ranks come from this counter.
    next_number: u64,
    put: Put,
    put_bytes: usize,
}

impl Engine {
    /// Carries on from `saved`. Nothing is known of the files until [`scan`](Self::scan).
    pub fn new(
        options: Arc<Options>,
        saved: &Saved,
        watcher: Watcher,
        now: Instant,
    ) -> Result<Engine, String> {
        let is_new = |&at: &usize| !saved.contains_key(&group_key(options.pattern(at).text()));
        let is_handed_on = |&at: &usize| {
            Tenure::of(saved, options.pattern(at).text()).is_some_and(|it| it.is_handed_on)
        };
        let mut engine = Engine {
            handed_on: (0..options.groups.len()).filter(is_handed_on).collect(),
            first_new_id: Id(0),
            new_groups: (0..options.groups.len()).filter(is_new).collect(),
            options,
            table: Table::default(),
            schedule: Schedule::default(),
            open: OpenFiles::new(),
            watcher,
            observed: Observed::default(),
            links: HashMap::new(),
            now,
            draining: false,
            scan: 0,
            imported: HashMap::new(),
            imported_at: None,
            holds_deleted: false,
            next_round: Vec::new(),
            searched_later: None,
            decoding_turns: 0,
            room: 0,
            mishaps: Mishaps::default(),
            next_number: 0,
            put: Put::default(),
            put_bytes: 0,
            problems: FileProblems::default(),
        };
        for (key, value) in saved {
            if let Some((id, record)) = Record::decode(key, value)? {
                engine.load(id, record);
            }
        }
        engine.first_new_id = Id(engine.next_number);
        Ok(engine)
    }

    /// From now on, nothing waits for lines that have yet to be written.
    pub fn drain(&mut self) {
        self.draining = true;
    }

    /// Reads about a frame of events, and at most about `max_events`. `None` if nothing changed.
    pub fn step(&mut self, now: Instant, max_events: usize) -> Option<Put> {
        (self.now, self.room, self.put_bytes) = (now, max_events, 0);
        if let Some(positions) = self.table.take_surplus() {
            let batches = Vec::new();
            return Some(Put { batches, positions });
        }
        while let Some((_, id)) = self.schedule.next_timer().filter(|&(at, _)| at <= now) {
            self.wake(id);
        }
        if let Some((_, paths)) = self
            .searched_later
            .take_if(|(at, _)| *at <= now || self.draining)
        {
            self.next_round.extend(paths);
        }
        // A cap on turns, so that stopping is prompt even when they bring no events.
        for _ in 0..1024 {
            self.reconcile();
            if self.room == 0 || self.put_bytes >= wal::FRAME_BYTES / 2 {
                break;
            }
            if !self.schedule.is_in_round() {
                self.begin_round();
            }
            if let Some(id) = self.schedule.next_turn() {
                self.turn(id);
            }
            if !self.schedule.is_in_round() {
                break;
            }
        }
        self.reconcile();
        Some(self.take_put()).filter(|put| !put.positions.is_empty())
    }

    pub(crate) fn take_put(&mut self) -> Put {
        let mut put = std::mem::take(&mut self.put);
        put.positions.append(&mut self.table.take_changes());
        put
    }

    /// When [`step`](Self::step) next has something to do, if no file changes.
    pub fn next_step(&self) -> Option<Instant> {
        let search_at = self.searched_later.as_ref().map(|(at, _)| *at);
        let is_searching = !self.next_round.is_empty() || (self.draining && search_at.is_some());
        if self.schedule.ready().len() > 0 || self.observed.is_pending() || is_searching {
            return Some(self.now);
        }
        let timer = self.schedule.next_timer().map(|(at, _)| at);
        timer.into_iter().chain(search_at).min()
    }

    /// Whether all that the files held when they were last observed has been given out.
    pub fn is_caught_up(&self) -> bool {
        self.next_step() != Some(self.now) && !self.schedule.has_undecided()
    }

    /// What has gone wrong, or right again, with which file since the last call.
    pub fn take_problems(&mut self) -> Vec<(String, Option<String>)> {
        self.problems.take_news()
    }

    fn load(&mut self, id: Id, record: Record) {
        self.next_number = self.next_number.max(id.0.max(record.rank) + 1);
        match self.options.group_of(&record.origin) {
            Some(group) => self.table.load(id, Entry::new(record, group, self.now)),
            // Its pattern may come back into the configuration.
            None if record.vanished.is_none() && record.path.exists() => {}
            None => self.table.remove(id),
        }
    }

    fn begin_round(&mut self) {
        self.decoding_turns = 0;
        for path in std::mem::take(&mut self.next_round) {
            self.observe(&path);
            self.queue_search_if_live(&path);
        }
        self.reconcile();
        self.schedule.begin_round();
        let unsynced = |&id: &Id| {
            let entry = &self.table[id];
            !entry.synced && entry.stamp.size > entry.record.position()
        };
        let ids: Vec<Id> = self.schedule.ready().filter(unsynced).collect();
        let mut syncs = DeviceSyncs::for_files(ids.len());
        for id in ids {
            let entry = &mut self.table[id];
            let path = &entry.record.path;
            entry.synced = entry.device.is_some_and(|it| syncs.cover(it, path));
        }
    }

    /// Whether `id` is so new that the search for its copies is put off, which this then sees to.
    pub(crate) fn puts_off_search(&mut self, id: Id) -> bool {
        let entry = &self.table[id];
        let is_new = entry.created.is_some_and(|at| self.now - at < JUST_MADE);
        if is_new {
            let later = || (self.now + JUST_MADE, BTreeSet::new());
            let (_, paths) = self.searched_later.get_or_insert_with(later);
            paths.insert(entry.record.path.clone());
        }
        is_new
    }

    pub(crate) fn next_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number - 1
    }

    /// Gives `id` a turn in this round or the next.
    pub(crate) fn wake(&mut self, id: Id) {
        self.schedule
            .set(id, Slot::Ready(self.table[id].record.rank));
    }

    pub(crate) fn rest(&mut self, id: Id, span: Duration) {
        self.schedule.set(id, Slot::Resting(self.now + span));
    }

    pub(crate) fn undecided(&mut self, id: Id, span: Duration) {
        self.schedule.set(id, Slot::Undecided(self.now + span));
    }

    pub(crate) fn forget(&mut self, id: Id) {
        self.schedule.clear(id);
        self.open.take(id);
        self.table.remove(id);
    }

    pub(crate) fn emit(&mut self, batch: Batch) {
        self.room = self.room.saturating_sub(batch.len());
        self.put_bytes += batch.bytes();
        self.put.batches.push(batch);
    }

    pub(crate) fn save(&mut self, key: String, value: Vec<u8>) {
        self.put.positions.push((key, Some(value)));
    }
}
