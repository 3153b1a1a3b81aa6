//! What a log does between rounds: it frees segments, seals itself and shrinks.

use super::Log;
use crate::{Ranges, SegmentId};

/// After this long with no commit, an empty one follows, which proves that the last is durable.
const SEAL_MS: u64 = 1000;

/// After this long with no commit, the log gives back the space that it does not need.
const SHRINK_MS: u64 = 5000;

/// Spares beyond the reserve that a busy log keeps.
const KEPT_SPARES: usize = 3;

/// A segment whose live events fill less than this part of it has them copied forward.
const SPARSE: u64 = 8;

/// ... unless it was written this recently: a sink is probably about to take them.
const SPARSE_AGE_MS: u64 = 3000;

/// A commit that a log wants for its own sake.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chore {
    Seal,
    Snapshot,
}

impl Log {
    /// The live events of a segment that is mostly waste. Once they are committed as
    /// [`moves`](crate::Entry::moves), it can be freed.
    pub fn stragglers(&self) -> Option<Ranges> {
        let state = self.view.state();
        let now_ms = self.view.disk.wall_ms();
        let active = self.active.as_ref().map(|active| active.id);
        let (&id, _) = state.segments.iter().find(|&(&id, segment)| {
            let sparse = segment.live > 0 && segment.live_bytes() < segment.file_bytes / SPARSE;
            sparse && Some(id) != active && now_ms.abs_diff(segment.written_ms) >= SPARSE_AGE_MS
        })?;
        Some(state.events_in(id))
    }

    /// Frees what can be freed, and tells what commit would help.
    pub(crate) fn tidy(&mut self, closing: bool) -> Option<Chore> {
        let now = self.view.disk.ticks_ms();
        let idle_ms = if closing {
            u64::MAX
        } else {
            now - self.committed_ms
        };
        let shrinking = idle_ms >= SHRINK_MS && !self.shrunk;
        let oversized = self
            .active
            .as_ref()
            .is_some_and(|a| a.bytes > self.spares.reserve_bytes);
        if shrinking && oversized && self.spares.has_small_reserve() {
            self.abandon_active();
            return Some(Chore::Snapshot);
        }

        self.free_segments();
        if (shrinking || self.cramped || !self.spares.reserve_is_whole()) && self.awaits_snapshots()
        {
            return Some(Chore::Snapshot);
        }
        self.cramped = false;
        if shrinking {
            self.spares.minimize();
            self.pace_bytes = 0;
            self.shrunk = true;
        } else if !self.spares.is_minimal() {
            let wanted = now - self.rolled_ms < SHRINK_MS && self.check_free_space(0).is_ok();
            self.spares.trim(if wanted { KEPT_SPARES } else { 0 });
        }
        (self.in_doubt || (!self.sealed && idle_ms >= SEAL_MS)).then_some(Chore::Seal)
    }

    /// When [`tidy`](Self::tidy) next has work, if no commit comes.
    pub(crate) fn tidy_at(&self) -> Option<u64> {
        let after = if self.sealed { SHRINK_MS } else { SEAL_MS };
        (!self.shrunk).then_some(self.committed_ms + after)
    }

    /// Whether there is a segment that further snapshots would free.
    pub(super) fn awaits_snapshots(&self) -> bool {
        let state = self.view.state();
        let newest = state.place.map(|place| place.segment);
        state
            .segments
            .iter()
            .any(|(&id, s)| s.live == 0 && Some(id) != newest)
    }

    /// Frees the segments that nothing needs.
    pub(super) fn free_segments(&mut self) {
        let mut state = self.view.state();
        // Recovery can then start from either of the last two snapshots, and never read these.
        let needed_from = state.snapshots[0];
        let is_free = |id: &SegmentId| needed_from.is_some_and(|first| *id < first);
        let freed: Vec<_> = state
            .segments
            .extract_if(.., |id, s| s.live == 0 && is_free(id))
            .collect();
        drop(state);
        for (id, segment) in freed {
            self.dispose(id, segment.damaged);
        }
    }

    /// Takes a segment's file out of the log. A crash may bring it back, to be disposed of again.
    pub(super) fn dispose(&mut self, id: SegmentId, damaged: bool) {
        let path = self.view.dir.join(id.file_name());
        if damaged {
            let _ = self
                .view
                .disk
                .rename(&path, &self.view.dir.join(id.set_aside_name()));
        } else {
            self.spares.recycle(path);
        }
    }
}
