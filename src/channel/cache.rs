//! The front cache: committed batches, kept so that a sink that keeps up never reads the disk.

use std::collections::BTreeMap;

use wal::{Ranges, Sequence};

use super::events::Framed;

/// Over budget it forgets the newest, as sinks want the oldest first.
pub struct Cache {
    frames: BTreeMap<Sequence, Framed>,
    free_bytes: usize,
    free_events: usize,
}

impl Cache {
    pub fn new(bytes: usize, events: usize) -> Cache {
        Cache {
            frames: BTreeMap::new(),
            free_bytes: bytes,
            free_events: events,
        }
    }

    pub fn offer(&mut self, frame: Framed) {
        let (bytes, events) = (frame.batch.bytes(), frame.batch.len());
        if bytes <= self.free_bytes && events <= self.free_events {
            self.free_bytes -= bytes;
            self.free_events -= events;
            self.frames.insert(frame.first, frame);
        }
    }

    pub fn get(&self, event: Sequence) -> Option<&Framed> {
        let (_, frame) = self.frames.range(..=event).next_back()?;
        frame.numbers().contains(&event).then_some(frame)
    }

    /// Forgets the frames before the first of `ready`.
    pub fn forget_all_before(&mut self, ready: &Ranges) {
        let first = ready.first().map_or(Sequence::MAX, |range| range.start);
        while let Some(oldest) = self
            .frames
            .first_entry()
            .filter(|e| e.get().numbers().end <= first)
        {
            let batch = oldest.remove().batch;
            self.free_bytes += batch.bytes();
            self.free_events += batch.len();
        }
    }
}
