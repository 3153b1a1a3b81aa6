//! Where the next commit goes: the limits on a log's size, and the start of a new segment.

use super::spares::{RESERVE, Spare};
use super::{Active, Log};
use crate::disk::Open;
use crate::format::BLOCK_BYTES;
use crate::{Context, Error, Full, SegmentId};

/// A new or idle log is one such segment and its reserve.
const MIN_SEGMENT_BYTES: u64 = 256 << 10;
const MAX_SEGMENT_BYTES: u64 = 16 << 20;

/// A segment that fills faster than this is followed by a larger one, any other by a smaller.
const BUSY_MS: u64 = 2000;

/// How much a log may hold. A log with no pending event takes a commit whatever these say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// The size of all its files.
    pub max_bytes: Option<u64>,
    /// What must stay free on its volume. The default is the smaller of 500 MiB and 5%.
    pub min_free_bytes: Option<u64>,
    /// The size of its smallest segments. The default is 256 KiB.
    pub min_segment_bytes: Option<u64>,
}

impl Limits {
    /// What must stay free on a volume of `total_bytes`.
    pub fn min_free_on(self, total_bytes: u64) -> u64 {
        let default = (500 << 20).min(total_bytes / 20);
        self.min_free_bytes.unwrap_or(default)
    }

    pub(super) fn smallest_segment(self) -> u64 {
        self.min_segment_bytes.unwrap_or(MIN_SEGMENT_BYTES)
    }
}

/// What a commit is for, which decides what it may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// New events, which the limits hold back.
    Events,
    /// Copies of events, which will free more than they take, and events that cannot wait. They
    /// pass the limits, but must leave the reserve.
    Keeping,
    /// Claims, settlements and snapshots, which must go on when all else has stopped.
    Books,
}

impl Log {
    /// How many bytes of frames a commit should have at most, if its first is of `first_bytes`.
    pub fn room(&self, first_bytes: u64) -> u64 {
        let slack = self.snapshot_bytes + self.limits.smallest_segment() / 16;
        let left = self
            .active
            .as_ref()
            .map_or(0, Active::left)
            .saturating_sub(slack);
        if first_bytes <= left {
            left
        } else {
            self.next_segment_bytes().saturating_sub(slack)
        }
    }

    /// Makes sure that the active segment has room for a commit of `bytes`.
    pub(super) fn make_room(&mut self, bytes: u64, purpose: Purpose) -> Result<(), Error> {
        let made = self
            .try_make_room(bytes, purpose)
            .map_err(|error| match error {
                error if error.is_out_of_space() => self.full(Full::Disk),
                error => error,
            });
        self.cramped |= matches!(made, Err(Error::Full { .. }));
        made
    }

    fn try_make_room(&mut self, bytes: u64, purpose: Purpose) -> Result<(), Error> {
        if purpose != Purpose::Books {
            self.spares.fill_reserve()?;
        }
        let limited = purpose == Purpose::Events && !self.view.state().pending.is_empty();
        if limited {
            self.check_free_space(0)?;
        }
        if self
            .active
            .as_ref()
            .is_some_and(|active| active.left() >= bytes)
        {
            return Ok(());
        }
        let needed = bytes.max(self.spares.reserve_bytes);
        let spare = match purpose {
            Purpose::Books => self.find_for_books(bytes)?,
            Purpose::Keeping => self.find(needed, needed, false)?,
            Purpose::Events => {
                // Even an empty log passes its limits only once it has freed what it can.
                let limited = limited || self.awaits_snapshots();
                let spare = self.find(needed, needed.max(self.next_segment_bytes()), limited)?;
                (self.pace_bytes, self.rolled_ms) = (spare.bytes, self.view.disk.ticks_ms());
                spare
            }
        };
        self.roll(spare)
    }

    /// A file of about `wanted` bytes, or failing that, of at least `needed`.
    fn find(&mut self, needed: u64, wanted: u64, limited: bool) -> Result<Spare, Error> {
        if let Some(spare) = self
            .spares
            .take_surplus(needed.max(wanted / 2)..=wanted * 2)
        {
            return Ok(spare);
        }
        if let Ok(spare) = self
            .check_growth(wanted)
            .and_then(|()| self.spares.create(wanted))
        {
            return Ok(spare);
        }
        if let Some(spare) = self.spares.take_surplus(needed..=u64::MAX) {
            return Ok(spare);
        }
        self.spares.minimize();
        if limited {
            self.check_growth(needed)?;
        }
        self.spares.create(needed)
    }

    /// The books take little room, so they get a small file: at once, as the reserve is refilled
    /// before the next event.
    fn find_for_books(&mut self, bytes: u64) -> Result<Spare, Error> {
        let spare = self.spares.take_any(bytes).map(Ok);
        spare.unwrap_or_else(|| self.spares.create(bytes.max(self.spares.reserve_bytes)))
    }

    /// Makes `spare` the active segment. Until its first commit is durable, recovery ignores it.
    fn roll(&mut self, spare: Spare) -> Result<(), Error> {
        let (disk, dir) = (self.view.disk.clone(), self.view.dir.clone());
        self.last_number += 1;
        let id = SegmentId {
            number: self.last_number,
            identity: disk.random(),
        };
        let path = dir.join(id.file_name());
        if let Err(error) = disk.rename(&spare.path, &path).doing("rename", &spare.path) {
            if !error.is_not_found() {
                self.spares.put_back(spare);
            }
            return Err(error);
        }
        // A commit is only as durable as the name of its file.
        let named = disk.sync_dir(&dir).doing("sync", &dir);
        let opened = named.and_then(|()| disk.open(&path, Open::Write).doing("open", &path));
        let file = opened.inspect_err(|_| self.spares.recycle(path.clone()))?;

        self.abandon_active();
        self.active = Some(Active {
            id,
            file,
            path,
            bytes: spare.bytes,
            offset: 0,
            trickle: 0,
            primed: 0,
            previous: self.view.state().place,
        });
        Ok(())
    }

    /// Stops writing to the active segment.
    pub(super) fn abandon_active(&mut self) {
        if let Some(active) = self.active.take().filter(|active| active.offset == 0) {
            self.spares.recycle(active.path);
        }
    }

    fn next_segment_bytes(&self) -> u64 {
        let busy = self.view.disk.ticks_ms() - self.rolled_ms < BUSY_MS;
        let (last, stride) = (self.pace_bytes, self.view.stride() as u64);
        let by_pace = if busy { last * 4 * stride } else { last / 2 };
        // Small enough against the limits that draining frees space long before the log is empty.
        let largest = (MAX_SEGMENT_BYTES * stride)
            .min(self.limits.max_bytes.map_or(u64::MAX, |max| max / 8))
            .min(self.volume_bytes / 64);
        let bytes = by_pace.max(self.segment_file_bytes() / 32).min(largest);
        bytes
            .max(self.spares.reserve_bytes)
            .next_multiple_of(BLOCK_BYTES)
    }

    fn segment_file_bytes(&self) -> u64 {
        let state = self.view.state();
        let sizes = state.segments.values().map(|segment| segment.file_bytes);
        sizes.fold(0, u64::saturating_add)
    }

    /// Whether the limits allow a new file of `bytes`.
    fn check_growth(&self, bytes: u64) -> Result<(), Error> {
        // The books may use up the reserve, which is then filled again.
        let headroom = self.spares.reserve_bytes * RESERVE as u64;
        let size = self
            .segment_file_bytes()
            .saturating_add(self.spares.bytes() + headroom + bytes);
        match self.limits.max_bytes {
            Some(max) if size > max => Err(self.full(Full::Bytes(max))),
            _ => self.check_free_space(bytes),
        }
    }

    pub(super) fn check_free_space(&self, bytes: u64) -> Result<(), Error> {
        let dir = &self.view.dir;
        let space = self
            .view
            .disk
            .space(dir)
            .doing("measure the volume of", dir)?;
        let min = self.limits.min_free_on(space.total_bytes);
        if space.free_bytes.saturating_sub(bytes) < min {
            return Err(self.full(Full::FreeSpace(min)));
        }
        Ok(())
    }

    fn full(&self, full: Full) -> Error {
        let dir = self.view.dir.clone();
        Error::Full { dir, full }
    }
}
