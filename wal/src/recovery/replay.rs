//! Reads one log back, from its newest segment to a snapshot, and replays it forward.

use std::path::Path;

use crate::disk::{Disk, Open};
use crate::format::{Frame, Kind, Record, Scanner};
use crate::{Damage, Epoch, Error, Harm, Place, SegmentId, State, codec};

/// How a log is read.
#[derive(Clone, Copy)]
pub struct Reading {
    /// Whether what we find must be durable, as it must if we are going to build on it.
    pub durably: bool,
    /// See [`Scanner::tolerant`].
    pub tolerant: bool,
}

/// A log as it was found.
pub struct Replayed {
    /// The sum of all commits that are known to be durable.
    pub state: State,
    /// The commit after those, which may be torn, or lacking from another log of its round.
    pub last: Option<Last>,
    /// What replay could not read.
    pub damage: Vec<Damage>,
}

/// The newest commit of a log.
pub struct Last {
    /// Its record.
    pub record: Record,
    /// Where it ends.
    pub end: Place,
    /// Whether all its events are intact.
    pub whole: bool,
    /// Whether it has an intact snapshot.
    pub has_snapshot: bool,
}

/// A commit of which at least one header is intact.
struct Commit {
    start: Place,
    end: Place,
    record: Option<Record>,
    /// Its snapshot and events.
    frames: Vec<Frame>,
    has_snapshot: bool,
}

/// Replays the log whose files are `segments`, in order. Gives `None` if it has no commit.
pub fn replay(
    disk: &dyn Disk,
    dir: &Path,
    segments: &[SegmentId],
    checkpoint: Option<State>,
    reading: Reading,
) -> Result<Option<Replayed>, Error> {
    let mut walk = Walk {
        checkpoint: checkpoint.filter(|state| fits(state, segments)),
        commits: Vec::new(),
        link: None,
        last_is_whole: false,
        unreadable: None,
    };
    let mut base = None;
    for &segment in segments.iter().rev() {
        if walk.has_reached_checkpoint(segment) {
            break;
        }
        if walk.link.is_none_or(|link| segment <= link.segment) {
            base = walk.visit(disk, dir, segment, reading)?;
        }
        let at_first_segment = walk.link.is_none() && walk.newest_record().is_some();
        if base.is_some() || at_first_segment {
            break;
        }
    }
    Ok(walk.forward(base))
}

/// A checkpoint is of this very log, and not of another or of a copy that went its own way, if it
/// knows the newest segment that is not later than itself.
fn fits(checkpoint: &State, segments: &[SegmentId]) -> bool {
    let number = checkpoint.place.map_or(0, |place| place.segment.number);
    let newest = segments.iter().rfind(|segment| segment.number <= number);
    newest.is_some_and(|segment| checkpoint.segments.contains_key(segment))
}

struct Walk {
    checkpoint: Option<State>,
    /// Newest first.
    commits: Vec<Commit>,
    /// Where the segment before the last one visited ends.
    link: Option<Place>,
    last_is_whole: bool,
    /// A block of the newest segment that the device refuses.
    unreadable: Option<Place>,
}

impl Walk {
    fn checkpoint_place(&self) -> Option<Place> {
        self.checkpoint.as_ref()?.place
    }

    fn has_reached_checkpoint(&self, next: SegmentId) -> bool {
        self.checkpoint_place()
            .is_some_and(|place| place.segment > next)
    }

    fn newest_record(&self) -> Option<&Record> {
        self.commits
            .iter()
            .find_map(|commit| commit.record.as_ref())
    }

    /// Takes a segment's commits back to its last intact snapshot, and gives that.
    fn visit(
        &mut self,
        disk: &dyn Disk,
        dir: &Path,
        segment: SegmentId,
        reading: Reading,
    ) -> Result<Option<State>, Error> {
        let is_newest = self.commits.is_empty();
        let settle = is_newest && reading.durably;
        let mut scanner = Scanner::open(
            disk,
            dir,
            segment,
            if settle { Open::Uncached } else { Open::Read },
        )?;
        scanner.tolerant = reading.tolerant;
        if settle {
            // The last commit may be in the page cache alone: unsynced if we were killed, or
            // there for good if its sync failed. So we sync, and believe only the device.
            scanner.make_durable()?;
        }
        if let Some(link) = self.link.filter(|link| link.segment == segment) {
            scanner.limit = scanner.limit.min(link.offset);
        }
        let from = self
            .checkpoint_place()
            .filter(|place| place.segment == segment);
        let commits = scan(&mut scanner, segment, from.map_or(0, |place| place.offset))?;

        if let (true, Some(last)) = (is_newest, commits.last()) {
            self.last_is_whole = last.is_whole(&mut scanner)?;
        }
        if let (true, Some(offset)) = (is_newest, scanner.unreadable) {
            self.unreadable = Some(Place { segment, offset });
        }

        let link = commits
            .iter()
            .find_map(|commit| Some(commit.record.as_ref()?.previous));
        if link.is_none() && commits.iter().all(|commit| commit.start.offset == 0) {
            // At most a torn first commit, which says nothing about the segment before.
            return Ok(None);
        }
        self.link = link.unwrap_or(self.link);
        for mut commit in commits.into_iter().rev() {
            let snapshot = commit.snapshot(&mut scanner)?;
            commit.has_snapshot = snapshot.is_some();
            commit.frames = Vec::new();
            self.commits.push(commit);
            if snapshot.is_some() {
                return Ok(snapshot);
            }
        }
        Ok(None)
    }

    fn forward(mut self, snapshot: Option<State>) -> Option<Replayed> {
        let log = self.newest_record().map(|record| record.log);
        let checkpoint = self.checkpoint.take();
        let checkpoint = checkpoint.filter(|state| log.is_none_or(|log| log == state.log));
        let mut replayed = Replayed::new(snapshot.or(checkpoint).or(log.map(State::new))?);
        replayed.damage.extend(self.unreadable.map(|place| Damage {
            place,
            harm: Harm::Unreadable,
            lost: Default::default(),
        }));
        // A commit is begun only when the one before it is durable, so only the newest is in doubt.
        while let Some(commit) = self.commits.pop() {
            let is_last = self.commits.is_empty();
            if commit.record.is_some() || is_last {
                replayed.bridge(&commit);
            }
            match commit.record {
                Some(record) if is_last => {
                    replayed.last = Some(Last {
                        record,
                        end: commit.end,
                        whole: self.last_is_whole,
                        has_snapshot: commit.has_snapshot,
                    });
                }
                Some(record) => replayed
                    .state
                    .apply(&record, commit.end, commit.has_snapshot),
                None => {}
            }
        }
        Some(replayed)
    }
}

impl Replayed {
    pub fn new(state: State) -> Replayed {
        Replayed {
            state,
            last: None,
            damage: Vec::new(),
        }
    }

    /// The epoch of its newest whole commit.
    pub fn reached(&self) -> Epoch {
        let whole = self.last.as_ref().filter(|last| last.whole);
        whole.map_or(self.state.epoch, |last| last.record.epoch)
    }

    /// Notes as damage any commits that are missing between the state and `next`.
    fn bridge(&mut self, next: &Commit) {
        let follows = match &next.record {
            Some(record) if next.start.offset == 0 => record.previous,
            _ => Some(next.start),
        };
        if follows == self.state.place {
            return;
        }
        let end = follows.unwrap_or(next.start);
        let same_segment = self
            .state
            .place
            .filter(|place| place.segment == end.segment);
        self.lose_commits(same_segment.unwrap_or(Place { offset: 0, ..end }));
        // Their events are owed all the same. A reader finds them there, or counts them as lost.
        let owed = self.state.next..next.record.as_ref().map_or(0, |r| r.appended.start);
        self.state.append(owed, end.segment);
        self.state.segments.entry(end.segment).or_default().end = end.offset;
        self.state.place = follows;
    }

    /// Notes that commits from `place` on are gone.
    pub fn lose_commits(&mut self, place: Place) {
        self.damage.push(Damage {
            place,
            harm: Harm::Commits,
            lost: Default::default(),
        });
    }
}

impl Commit {
    fn is_whole(&self, scanner: &mut Scanner) -> Result<bool, Error> {
        let mut intact = 0;
        for frame in self
            .frames
            .iter()
            .filter(|frame| frame.kind == Kind::Events)
        {
            intact += u64::from(scanner.is_intact(frame)?);
        }
        Ok(self
            .record
            .as_ref()
            .is_some_and(|record| record.frames == intact))
    }

    fn snapshot(&self, scanner: &mut Scanner) -> Result<Option<State>, Error> {
        let Some(frame) = self
            .frames
            .iter()
            .find(|frame| frame.kind == Kind::Snapshot)
        else {
            return Ok(None);
        };
        Ok(scanner
            .payload(frame)?
            .and_then(|bytes| codec::decode(&bytes)))
    }
}

/// The commits of a segment from offset `from`, in order.
fn scan(scanner: &mut Scanner, segment: SegmentId, mut from: u64) -> Result<Vec<Commit>, Error> {
    let place = |offset| Place { segment, offset };
    let mut commits: Vec<Commit> = Vec::new();
    while let Some(frame) = scanner.next_frame(from)? {
        from = frame.next_at();
        let start = place(frame.commit.start);
        let mut commit = commits
            .pop_if(|last| last.start == start)
            .unwrap_or(Commit {
                start,
                end: place(frame.commit_end()),
                record: None,
                frames: Vec::new(),
                has_snapshot: false,
            });
        if frame.kind != Kind::Record {
            commit.frames.push(frame);
        } else if commit.record.is_none() {
            commit.record = scanner
                .payload(&frame)?
                .and_then(|bytes| codec::decode(&bytes));
        }
        commits.push(commit);
    }
    Ok(commits)
}
