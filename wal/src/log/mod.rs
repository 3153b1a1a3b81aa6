//! Writes one log. A commit goes through `prepare`, `write`, a sync and `apply`; the
//! [`Group`](crate::Group) runs each step on all its logs before the next.
//!
//! Invariants:
//! - The state holds only what is durable.
//! - Nothing follows a commit in its segment unless that commit was synced, in this process. So
//!   any intact frame proves that all commits before its own were durable.

mod entry;
mod space;
mod spares;
mod upkeep;

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use crate::disk::File;
use crate::format::{Content, Kind, Record, laid_out_bytes, lay_out};
use crate::recovery::list;
use crate::{Change, Context, Epoch, Error, LogId, LogView, Place, SegmentId, Sequence, codec};

pub use entry::{Entry, Payload};
pub use space::Limits;
use space::Purpose;
use spares::Spares;
pub(crate) use upkeep::Chore;

/// Bytes between snapshots, as long as snapshots are small.
const SNAPSHOT_SPACING: u64 = 4 << 20;

/// After this many small commits in a row, this much is written ahead of the next.
const TRICKLE_COMMITS: u64 = 8;
const PRIMED_BYTES: u64 = 256 << 10;

/// The writing end of a log.
pub struct Log {
    view: LogView,
    limits: Limits,
    volume_bytes: u64,
    active: Option<Active>,
    spares: Spares,
    /// The number of the newest segment that ever had a file.
    last_number: u64,
    /// The size of the last snapshot.
    snapshot_bytes: u64,
    /// The size of the commits since, and of their records alone.
    since_snapshot: (u64, u64),
    /// Whether the disk may hold a commit that the state does not.
    in_doubt: bool,
    /// Whether a commit was refused for lack of room since the last tidying.
    cramped: bool,
    sealed: bool,
    shrunk: bool,
    committed_ms: u64,
    /// When events last needed a new segment, and how large that was.
    rolled_ms: u64,
    pace_bytes: u64,
}

/// The segment being written.
struct Active {
    id: SegmentId,
    file: Arc<dyn File>,
    path: PathBuf,
    bytes: u64,
    /// Where the next commit starts.
    offset: u64,
    previous: Option<Place>,
    /// The small commits in a row, and how far zeros were written ahead of them.
    trickle: u64,
    primed: u64,
}

/// A commit that is laid out for the active segment.
pub(crate) struct Prepared {
    record: Record,
    record_bytes: u64,
    parts: Vec<Bytes>,
    end: Place,
    has_snapshot: bool,
    is_empty: bool,
}

impl Active {
    fn left(&self) -> u64 {
        self.bytes.saturating_sub(self.offset)
    }

    /// Zeros to follow a commit of events that goes up to `end`, if more small ones are likely.
    /// The first write to an allocated block also changes the file system's own records, which
    /// doubles the time of a small sync; this has many commits share that cost.
    fn prime(&mut self, end: u64) -> Option<Bytes> {
        let is_small = end - self.offset <= PRIMED_BYTES / 16;
        self.trickle = if is_small { self.trickle + 1 } else { 0 };
        (self.trickle > TRICKLE_COMMITS && end > self.primed).then(|| {
            self.primed = self.bytes.clamp(end, end + PRIMED_BYTES);
            vec![0; (self.primed - end) as usize].into()
        })
    }
}

impl Log {
    /// Takes over a log that recovery has read, whose files are `segments`, and reopens it.
    pub(crate) fn open(
        view: LogView,
        limits: Limits,
        segments: &[SegmentId],
        changes: Vec<Change>,
    ) -> Result<Log, Error> {
        let (disk, dir) = (view.disk.clone(), view.dir.clone());
        let known: Vec<_> = view.state().segments.keys().copied().collect();
        let volume = disk.space(&dir).doing("measure the volume of", &dir)?;
        let mut log = Log {
            limits,
            volume_bytes: volume.total_bytes.max(volume.free_bytes),
            active: None,
            spares: Spares::new(disk.clone(), dir.clone(), limits.smallest_segment()),
            last_number: segments
                .iter()
                .chain(&known)
                .map(|id| id.number)
                .max()
                .unwrap_or(0),
            snapshot_bytes: 0,
            since_snapshot: (0, 0),
            in_doubt: true,
            cramped: false,
            sealed: false,
            shrunk: false,
            committed_ms: disk.ticks_ms(),
            rolled_ms: disk.ticks_ms(),
            pace_bytes: limits.smallest_segment(),
            view,
        };
        log.spares.adopt(&list(&*disk, &dir)?);
        // A file that the state does not know was freed, or never had a commit that stands. But if
        // commits were unreadable, we cannot be sure of that.
        let unsure = changes
            .iter()
            .any(|change| matches!(change, Change::Damaged(_)));
        for &id in segments
            .iter()
            .filter(|id| known.binary_search(id).is_err())
        {
            log.dispose(id, unsure);
        }
        log.free_segments();
        // It syncs twice: the directory, and the commit.
        let began_ms = disk.ticks_ms();
        log.reopen(changes)?;
        log.view.timed((disk.ticks_ms() - began_ms) / 2, true);
        let _ = log.spares.fill_reserve();
        Ok(log)
    }

    /// The reading end.
    pub fn view(&self) -> &LogView {
        &self.view
    }

    pub(crate) fn id(&self) -> LogId {
        self.view.state().log
    }

    /// Whether a commit has failed and is not yet void on disk.
    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// Gives up the commit that was being written. A failed sync is never tried again, as the
    /// second try can report success for pages that the first one dropped.
    pub(crate) fn doubt(&mut self) {
        self.in_doubt = true;
        self.abandon_active();
    }

    /// Starts a segment whose first commit says where the log validly ends, and so voids the rest.
    /// That commit has no epoch of its own, lest it pass for a round in doubt.
    pub(crate) fn reopen(&mut self, changes: Vec<Change>) -> Result<(), Error> {
        let epoch = self.view.state().epoch;
        let prepared = self.prepare(&Entry::of(changes), epoch, Vec::new(), true)?;
        let written = self.write(&prepared);
        let synced = written.and_then(|()| self.file().sync().doing("sync", &self.active().path));
        synced.inspect_err(|_| self.doubt())?;
        self.apply(prepared);
        self.in_doubt = false;
        Ok(())
    }

    /// Finds room for a commit and lays it out. If this fails, nothing was written.
    pub(crate) fn prepare(
        &mut self,
        entry: &Entry,
        epoch: Epoch,
        peers: Vec<LogId>,
        force_snapshot: bool,
    ) -> Result<Prepared, Error> {
        self.leave_deleted_segment();
        let mut record = self.record(entry, epoch, peers);
        let record_bytes = codec::encode(&record).len() + size_of::<Place>();
        let sizes = || {
            entry
                .payloads()
                .map(|payload| payload.len)
                .chain([record_bytes; 2])
        };
        let wanted = force_snapshot || self.snapshot_is_due(laid_out_bytes(sizes()));
        let snapshot = wanted.then(|| self.snapshot());
        let purpose = match entry.payloads().next() {
            None => Purpose::Books,
            Some(_) if entry.appends.is_empty() || entry.overdraws => Purpose::Keeping,
            Some(_) => Purpose::Events,
        };
        let bytes = laid_out_bytes(sizes().chain(snapshot.as_ref().map(|payload| payload.len)));
        self.make_room(bytes, purpose)?;

        let active = self.active();
        record.previous = active.previous;
        record.segment_bytes = active.bytes;
        let encoded = Payload::new(0, [codec::encode(&record).into()]);
        let contents = contents(&encoded, snapshot.as_ref(), entry, record.appended.start);
        let (mut parts, offset) = lay_out(active.id, active.offset, &contents);
        let segment = active.id;
        if purpose == Purpose::Events {
            parts.extend(self.active.as_mut().and_then(|active| active.prime(offset)));
        }
        Ok(Prepared {
            record,
            record_bytes: record_bytes as u64,
            parts,
            end: Place { segment, offset },
            has_snapshot: snapshot.is_some(),
            is_empty: entry.is_empty(),
        })
    }

    pub(crate) fn write(&self, prepared: &Prepared) -> Result<(), Error> {
        let active = self.active();
        active
            .file
            .write(active.offset, &prepared.parts)
            .doing("write", &active.path)
    }

    pub(crate) fn file(&self) -> &dyn File {
        &*self.active().file
    }

    pub(crate) fn path(&self) -> &std::path::Path {
        &self.active().path
    }

    /// Takes a commit that is durable into the state, and gives the number of its first new event.
    pub(crate) fn apply(&mut self, prepared: Prepared) -> Sequence {
        let Prepared { record, end, .. } = &prepared;
        self.view.state().apply(record, *end, prepared.has_snapshot);
        let active = self
            .active
            .as_mut()
            .expect("a prepared commit has a segment");
        let (all, records) = if prepared.has_snapshot {
            (0, 0)
        } else {
            self.since_snapshot
        };
        self.since_snapshot = (
            all + end.offset - active.offset,
            records + prepared.record_bytes,
        );
        active.offset = end.offset;
        self.sealed = prepared.is_empty;
        if !prepared.is_empty {
            self.committed_ms = self.view.disk.ticks_ms();
            self.shrunk = false;
        }
        record.appended.start
    }

    /// A sync of a file that somebody has deleted succeeds, and makes nothing durable. The snapshots
    /// may have gone with it, so one is due.
    fn leave_deleted_segment(&mut self) {
        let is_gone = |active: &mut Active| {
            let stat = self.view.disk.stat(&active.path);
            stat.is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
        };
        if self.active.take_if(is_gone).is_some() {
            self.since_snapshot.0 = 16 * self.snapshot_bytes;
        }
    }

    fn active(&self) -> &Active {
        self.active
            .as_ref()
            .expect("a prepared commit has a segment")
    }

    /// The record of a commit, but for what depends on its segment.
    fn record(&self, entry: &Entry, epoch: Epoch, peers: Vec<LogId>) -> Record {
        let state = self.view.state();
        let appended: u64 = entry.appends.iter().map(Payload::events).sum();
        let moved = entry
            .moves
            .iter()
            .map(|(first, payload)| *first..first + payload.events);
        Record {
            log: state.log,
            epoch,
            peers,
            previous: None,
            segment_bytes: 0,
            at_ms: self.view.disk.wall_ms(),
            appended: state.next..state.next + appended,
            moved: moved.collect(),
            frames: entry.payloads().count() as u64,
            event_bytes: entry.payloads().map(Payload::frame_bytes).sum(),
            changes: entry.changes.clone(),
        }
    }

    /// Snapshots take at most a sixteenth of the log, and start each segment while that allows.
    /// They also keep up with a growing state, whose size the reserve must match.
    fn snapshot_is_due(&self, commit_bytes: u64) -> bool {
        let (all, records) = self.since_snapshot;
        let starts_segment = self.active.as_ref().is_none_or(|a| a.left() < commit_bytes);
        let affordable = all >= 16 * self.snapshot_bytes;
        (affordable && (starts_segment || all >= SNAPSHOT_SPACING))
            || records >= self.snapshot_bytes.max(self.limits.smallest_segment() / 8)
    }

    fn snapshot(&mut self) -> Payload {
        let encoded = codec::encode(&*self.view.state());
        self.snapshot_bytes = encoded.len() as u64;
        self.spares.reserve_bytes = (3 * self.snapshot_bytes)
            .next_power_of_two()
            .max(self.limits.smallest_segment());
        Payload::new(0, [encoded.into()])
    }
}

/// The frames of a commit, in order.
fn contents<'a>(
    record: &'a Payload,
    snapshot: Option<&'a Payload>,
    entry: &'a Entry,
    mut next: Sequence,
) -> Vec<Content<'a>> {
    let content = |kind, first, payload| Content {
        kind,
        first,
        payload,
    };
    let mut contents = vec![content(Kind::Record, 0, record)];
    contents.extend(snapshot.map(|payload| content(Kind::Snapshot, 0, payload)));
    for payload in &entry.appends {
        contents.push(content(Kind::Events, next, payload));
        next += payload.events;
    }
    let moves = entry.moves.iter();
    contents.extend(moves.map(|(first, payload)| content(Kind::Events, *first, payload)));
    contents.push(content(Kind::Record, 0, record));
    contents
}
