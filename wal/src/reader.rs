//! The reading end of a log: its state, and its events by number.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use crate::disk::{Disk, Open};
use crate::format::{Frame, Kind, Scanner};
use crate::{Damage, Error, FRAME_BYTES, Harm, Place, SegmentId, Sequence, State};

/// How far ahead of a reader the device is asked to work.
const PREFETCH_BYTES: u64 = 4 << 20;

/// Failed reads in a row after which a block counts as damaged. Callers wait between tries.
const READ_TRIES: u32 = 8;

/// A disk on which no commit is faster than this is a slow one, and has this stride.
const SLOW_COMMIT_MS: u64 = 8;
const SLOW_STRIDE: usize = 4;

/// A shared handle on a log.
#[derive(Clone)]
pub struct LogView {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) dir: PathBuf,
    state: Arc<Mutex<State>>,
    /// Whether every commit so far took [`SLOW_COMMIT_MS`], however small.
    is_slow: Arc<AtomicBool>,
}

/// Fetches live events. It keeps one segment open, and is fastest going forward.
pub struct Reader {
    view: LogView,
    open: Option<Indexed>,
    failures: u32,
}

/// What became of an event.
#[derive(Debug)]
pub enum Found {
    /// It is in this frame, with others that need not be live.
    Frame {
        /// Where the frame is.
        place: Place,
        /// The events in it.
        events: Range<Sequence>,
        /// What was appended.
        payload: Bytes,
    },
    /// It is lost. The state knows once this is committed as a [`Change`](crate::Change).
    Damaged(Damage),
    /// It is no longer live.
    Gone,
}

/// A segment with the frames of events that were passed so far, by their first event.
struct Indexed {
    id: SegmentId,
    scanner: Scanner,
    frames: BTreeMap<Sequence, Frame>,
    next_at: u64,
    /// The first place where a header should have been and was not.
    hole: Option<u64>,
}

impl LogView {
    pub(crate) fn new(disk: Arc<dyn Disk>, dir: PathBuf, state: State) -> LogView {
        let state = Arc::new(Mutex::new(state));
        LogView {
            disk,
            dir,
            state,
            is_slow: Arc::default(),
        }
    }

    /// How many times the usual bytes should be under way, in a commit or a claim. A slow sync takes
    /// its time whatever it covers, so it should cover more.
    pub fn stride(&self) -> usize {
        match self.is_slow.load(Ordering::Relaxed) {
            true => SLOW_STRIDE,
            false => 1,
        }
    }

    /// Notes how long a commit took to be written and synced.
    pub(crate) fn timed(&self, took_ms: u64, is_first: bool) {
        if is_first || took_ms < SLOW_COMMIT_MS {
            self.is_slow
                .store(took_ms >= SLOW_COMMIT_MS, Ordering::Relaxed);
        }
    }

    /// What is durable. The writer waits while this is held.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// The log's directory.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Asks for the start of the segment after `segment`.
    fn prefetch_after(&self, segment: SegmentId) {
        let next = self
            .state()
            .segments
            .range(segment..)
            .nth(1)
            .map(|(&id, _)| id);
        let open = |id: SegmentId| {
            self.disk
                .open(&self.dir.join(id.file_name()), Open::Read)
                .ok()
        };
        if let Some(file) = next.and_then(open) {
            let offsets = (0..PREFETCH_BYTES).step_by(FRAME_BYTES);
            offsets.for_each(|offset| file.prefetch(offset, FRAME_BYTES as u64));
        }
    }

    /// A new reader.
    pub fn reader(&self) -> Reader {
        Reader {
            view: self.clone(),
            open: None,
            failures: 0,
        }
    }
}

impl Reader {
    /// Finds the frame that holds `event`.
    pub fn read(&mut self, event: Sequence) -> Result<Found, Error> {
        while let Some((neighbours, home, end)) = self.home(event) {
            let found = self.read_from(home, end, event..neighbours.end);
            if matches!(found, Ok(Found::Frame { .. })) {
                self.failures = 0;
                return found;
            }
            // It may have been copied forward, and its segment used again, while we read.
            if self.home(event).is_some_and(|(_, still, _)| still == home) {
                if found.is_err() {
                    self.failures += 1;
                    self.release();
                }
                return found;
            }
        }
        Ok(Found::Gone)
    }

    /// Closes the open segment, so that deleting it frees its space.
    pub fn release(&mut self) {
        self.open = None;
    }

    fn home(&self, event: Sequence) -> Option<(Range<Sequence>, SegmentId, u64)> {
        let state = self.view.state();
        let (neighbours, &home) = state.homes.get(event)?;
        Some((
            neighbours,
            home,
            state.segments.get(&home).map_or(0, |segment| segment.end),
        ))
    }

    /// Reads the first of `wanted`, all of which should be in `segment` before offset `end`.
    fn read_from(
        &mut self,
        segment: SegmentId,
        end: u64,
        wanted: Range<Sequence>,
    ) -> Result<Found, Error> {
        let place = |offset| Place { segment, offset };
        let damaged = |offset, harm, lost: Range<Sequence>| {
            let (place, lost) = (place(offset), lost.into());
            Ok(Found::Damaged(Damage { place, harm, lost }))
        };
        let open = match self.open.take().filter(|open| open.id == segment) {
            Some(open) => open,
            None => match Indexed::open(&self.view, segment) {
                Err(error) if error.is_not_found() && self.log_is_present() => {
                    return damaged(0, Harm::Missing, wanted);
                }
                opened => opened?,
            },
        };
        let open = self.open.insert(open);
        open.scanner.limit = end;
        open.scanner.tolerant = self.failures >= READ_TRIES && open.scanner.is_readable_at_all();
        let Some(frame) = open.find(wanted.start)? else {
            let resumes = open
                .frames
                .range(wanted.clone())
                .next()
                .map(|(&first, _)| first);
            let offset = open.hole.unwrap_or(open.next_at);
            return damaged(
                offset,
                Harm::Checksum,
                wanted.start..resumes.unwrap_or(wanted.end),
            );
        };
        open.scanner.prefetch(&frame, PREFETCH_BYTES);
        if (frame.at..frame.next_at()).contains(&end.saturating_sub(PREFETCH_BYTES)) {
            self.view.prefetch_after(segment);
        }
        match open.scanner.payload(&frame)? {
            Some(payload) => Ok(Found::Frame {
                place: place(frame.at),
                events: frame.events,
                payload,
            }),
            None => damaged(frame.at, Harm::Checksum, frame.events),
        }
    }

    /// If the whole directory has gone, it may come back, and nothing is given up.
    fn log_is_present(&self) -> bool {
        let names = self.view.disk.list(&self.view.dir);
        names.is_ok_and(|names| names.iter().any(|name| SegmentId::parse(name).is_some()))
    }
}

impl Indexed {
    fn open(view: &LogView, id: SegmentId) -> Result<Indexed, Error> {
        Ok(Indexed {
            id,
            scanner: Scanner::open(&*view.disk, &view.dir, id, Open::Read)?,
            frames: BTreeMap::new(),
            next_at: crate::format::preamble::BYTES as u64,
            hole: None,
        })
    }

    fn find(&mut self, event: Sequence) -> Result<Option<Frame>, Error> {
        loop {
            let before = self.frames.range(..=event).next_back();
            if let Some((_, frame)) = before.filter(|(_, frame)| frame.events.contains(&event)) {
                return Ok(Some(frame.clone()));
            }
            let Some(frame) = self.scanner.next_frame(self.next_at)? else {
                return Ok(None);
            };
            if frame.at != self.next_at {
                self.hole.get_or_insert(self.next_at);
            }
            self.next_at = frame.next_at();
            if frame.kind == Kind::Events && !frame.events.is_empty() {
                self.frames.insert(frame.events.start, frame);
            }
        }
    }
}
