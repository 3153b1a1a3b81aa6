//! Events with their numbers, and how they are fetched from the log.

use std::ops::Range;

use wal::{Damage, Found, Harm, LogView, Ranges, Reader, Sequence};

use crate::event::Batch;

/// Batches from a channel, in order.
#[derive(Clone, Debug, Default)]
pub struct Events {
    pieces: Vec<(Sequence, Batch)>,
    numbers: Ranges,
    bytes: usize,
}

impl Events {
    /// The batches.
    pub fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.pieces.iter().map(|(_, batch)| batch)
    }

    /// The batches, each with the number of its first event. The others follow without a gap.
    pub fn numbered(&self) -> impl Iterator<Item = (Sequence, &Batch)> {
        self.pieces.iter().map(|(first, batch)| (*first, batch))
    }

    /// The numbers of all the events.
    pub fn numbers(&self) -> &Ranges {
        &self.numbers
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// About how much memory they take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds those of `wanted` that `frame` has, and tells which that were.
    pub(super) fn push(&mut self, frame: &Framed, wanted: Range<Sequence>) -> Range<Sequence> {
        let taken = wanted.start..wanted.end.min(frame.numbers().end);
        let index = |event| (event - frame.first) as usize;
        let piece = frame.batch.slice(index(taken.start)..index(taken.end));
        self.bytes += piece.bytes();
        self.pieces.push((taken.start, piece));
        self.numbers.insert(taken.clone());
        taken
    }
}

/// The events of one frame.
#[derive(Clone)]
pub(super) struct Framed {
    pub first: Sequence,
    pub batch: Batch,
}

impl Framed {
    pub fn numbers(&self) -> Range<Sequence> {
        self.first..self.first + self.batch.len() as u64
    }
}

/// Reads batches from a log.
pub struct Fetcher {
    reader: Reader,
    /// A sink may take one frame in many small bites.
    last: Option<Framed>,
}

/// What became of one event.
pub(super) enum Fetched<'a> {
    Frame(&'a Framed),
    Damaged(Damage),
    Gone,
}

impl Fetcher {
    /// A fetcher for the log of `view`.
    pub fn new(view: &LogView) -> Fetcher {
        Fetcher {
            reader: view.reader(),
            last: None,
        }
    }

    /// Fetches live events from the front of `wanted`, and removes them from it, until they take
    /// `max_bytes`. Also gives the damage that cost some of them.
    pub fn load(
        &mut self,
        wanted: &mut Ranges,
        max_bytes: usize,
    ) -> Result<(Events, Vec<Damage>), wal::Error> {
        let (mut events, mut damage) = (Events::default(), Vec::new());
        while let Some(range) = wanted.first().filter(|_| events.bytes() < max_bytes) {
            match self.fetch(range.start)? {
                Fetched::Frame(frame) => wanted.remove(events.push(frame, range)),
                Fetched::Damaged(mut found) => {
                    found.lost = wanted.among(&found.lost);
                    wanted.subtract(&found.lost);
                    damage.push(found);
                }
                Fetched::Gone => wanted.remove(range.start..range.start + 1),
            }
        }
        Ok((events, damage))
    }

    /// Lets go of memory and of the open segment.
    pub fn release(&mut self) {
        self.last = None;
        self.reader.release();
    }

    pub(super) fn fetch(&mut self, event: Sequence) -> Result<Fetched<'_>, wal::Error> {
        if let Some(frame) = self
            .last
            .take()
            .filter(|frame| frame.numbers().contains(&event))
        {
            return Ok(Fetched::Frame(self.last.insert(frame)));
        }
        Ok(match self.reader.read(event)? {
            Found::Frame {
                place,
                events,
                payload,
            } => {
                let frame = Batch::decode(&payload).map(|batch| Framed {
                    first: events.start,
                    batch,
                });
                match frame.filter(|frame| frame.numbers() == events) {
                    Some(frame) => Fetched::Frame(self.last.insert(frame)),
                    None => Fetched::Damaged(Damage {
                        place,
                        harm: Harm::Checksum,
                        lost: events.into(),
                    }),
                }
            }
            Found::Damaged(damage) => Fetched::Damaged(damage),
            Found::Gone => Fetched::Gone,
        })
    }
}
