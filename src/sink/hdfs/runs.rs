//! The numbers of one file's events, in a few bytes for each run of them.
//!
//! Where events alternate between files, each is a run of its own, and [`Ranges`](wal::Ranges)
//! would take more memory than the events do in the log.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use wal::Sequence;

use crate::avro::{Decoder, put_length};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Runs {
    /// For each run but the last: how far it starts from the end of the one before, and its length.
    packed: Vec<u8>,
    packed_end: Sequence,
    last: Range<Sequence>,
    count: usize,
}

impl Runs {
    pub fn push(&mut self, run: Range<Sequence>) {
        if self.count > 0 && run.start == self.last.end {
            self.last.end = run.end;
            return;
        }
        let before = std::mem::replace(&mut self.last, run);
        if self.count > 0 {
            // Events that were put back or claimed in vain come after later ones.
            let is_back = before.start < self.packed_end;
            let gap = before.start.abs_diff(self.packed_end) << 1 | u64::from(is_back);
            put_length(gap as usize, &mut self.packed);
            put_length((before.end - before.start) as usize, &mut self.packed);
            self.packed_end = before.end;
        }
        self.count += 1;
    }

    /// The number of runs.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<Sequence>> {
        let (mut decoder, mut end) = (Decoder::new(&self.packed), 0u64);
        let packed = std::iter::from_fn(move || {
            let (gap, len) = (decoder.length()? as u64, decoder.length()? as u64);
            let start = match gap & 1 {
                0 => end.checked_add(gap >> 1)?,
                _ => end.checked_sub(gap >> 1)?,
            };
            end = start.checked_add(len)?;
            Some(start..end)
        });
        packed.chain([self.last.clone()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_come_back_as_they_were_pushed_with_neighbours_joined() {
        let far = 1 << 50;
        let mut runs = Runs::default();
        for run in [0..2, 2..3, far..far + 300, 7..8, 9..10, 10..12] {
            runs.push(run);
        }
        assert_eq!(
            Vec::from_iter(runs.iter()),
            [0..3, far..far + 300, 7..8, 9..12]
        );
        assert_eq!(runs.count(), 4);
    }
}
