//! Sets of events, kept as ranges of their numbers.

use std::ops::Range;

use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

/// An event's number in its log. Numbers are dense, so that a loss can be counted.
pub type Sequence = u64;

/// A set of events.
pub type Ranges = Spans<()>;

/// A value for each of a set of events. Neighbours with equal values share one range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(Range<Sequence>, V)>", into = "Vec<(Range<Sequence>, V)>")]
pub struct Spans<V: Clone + Eq> {
    map: RangeMap<Sequence, V>,
    count: u64,
}

impl<V: Clone + Eq> Spans<V> {
    /// The number of events.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The number of ranges, which is what memory and a commit pay for.
    pub fn fragments(&self) -> usize {
        self.map.len()
    }

    /// Whether there are no events.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The ranges in order, with their values.
    pub fn spans(&self) -> impl Iterator<Item = (Range<Sequence>, &V)> {
        self.map.iter().map(|(range, value)| (range.clone(), value))
    }

    /// The ranges in order.
    pub fn iter(&self) -> impl Iterator<Item = Range<Sequence>> {
        self.spans().map(|(range, _)| range)
    }

    /// The lowest range.
    pub fn first(&self) -> Option<Range<Sequence>> {
        self.iter().next()
    }

    /// The range that holds `event`, with its value.
    pub fn get(&self, event: Sequence) -> Option<(Range<Sequence>, &V)> {
        let (range, value) = self.map.get_key_value(&event)?;
        Some((range.clone(), value))
    }

    /// The parts of the ranges that lie in `bounds`, with their values.
    pub fn within(&self, bounds: Range<Sequence>) -> impl Iterator<Item = (Range<Sequence>, &V)> {
        let Range { start, end } = bounds;
        let overlapping = self.map.overlapping(bounds);
        let clipped =
            overlapping.map(move |(r, value)| (r.start.max(start)..r.end.min(end), value));
        clipped.filter(|(range, _)| !range.is_empty())
    }

    /// Those of `events` that are also here.
    pub fn among(&self, events: &Ranges) -> Ranges {
        let shared = events.iter().flat_map(|range| self.within(range));
        shared.map(|(range, _)| range).collect()
    }

    /// Gives the events in `range` this value.
    pub fn set(&mut self, range: Range<Sequence>, value: V) {
        if !range.is_empty() {
            self.count += range.end - range.start - self.count_within(range.clone());
            self.map.insert(range, value);
        }
    }

    /// Removes the events in `range`.
    pub fn remove(&mut self, range: Range<Sequence>) {
        if !range.is_empty() {
            self.count -= self.count_within(range.clone());
            self.map.remove(range);
        }
    }

    /// Removes `events`.
    pub fn subtract(&mut self, events: &Ranges) {
        events.iter().for_each(|range| self.remove(range));
    }

    fn count_within(&self, bounds: Range<Sequence>) -> u64 {
        self.within(bounds).map(|(r, _)| r.end - r.start).sum()
    }
}

impl Ranges {
    /// The lowest `count` of them.
    pub fn lowest(&self, mut count: u64) -> Ranges {
        let clipped = self.iter().map_while(|range| {
            let taken = count.min(range.end - range.start);
            count -= taken;
            (taken > 0).then_some(range.start..range.start + taken)
        });
        clipped.collect()
    }

    /// Adds the events in `range`.
    pub fn insert(&mut self, range: Range<Sequence>) {
        self.set(range, ());
    }
}

impl<V: Clone + Eq> Default for Spans<V> {
    fn default() -> Self {
        Spans {
            map: RangeMap::new(),
            count: 0,
        }
    }
}

impl Extend<Range<Sequence>> for Ranges {
    fn extend<I: IntoIterator<Item = Range<Sequence>>>(&mut self, ranges: I) {
        ranges.into_iter().for_each(|range| self.insert(range));
    }
}

impl FromIterator<Range<Sequence>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<Sequence>>>(ranges: I) -> Ranges {
        let mut set = Ranges::default();
        set.extend(ranges);
        set
    }
}

impl From<Range<Sequence>> for Ranges {
    fn from(range: Range<Sequence>) -> Ranges {
        Ranges::from_iter([range])
    }
}

impl<V: Clone + Eq> From<Vec<(Range<Sequence>, V)>> for Spans<V> {
    fn from(list: Vec<(Range<Sequence>, V)>) -> Self {
        let mut spans = Spans::default();
        list.into_iter()
            .for_each(|(range, value)| spans.set(range, value));
        spans
    }
}

impl<V: Clone + Eq> From<Spans<V>> for Vec<(Range<Sequence>, V)> {
    fn from(spans: Spans<V>) -> Self {
        spans.map.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::codec;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn spans_behave_like_a_map_of_single_events(
            edits in prop::collection::vec((0..20u64, 0..20u64, prop::option::of(0..2u8)), 0..12),
        ) {
            let (mut spans, mut model) = (Spans::default(), BTreeMap::new());
            for (start, end, value) in edits {
                model.retain(|event, _| !(start..end).contains(event));
                match value {
                    Some(value) => {
                        spans.set(start..end, value);
                        model.extend((start..end).map(|event| (event, value)));
                    }
                    None => spans.remove(start..end),
                }
            }
            let spans: Spans<u8> = codec::decode(&codec::encode(&spans)).unwrap();
            let singly = spans.spans().flat_map(|(range, &value)| range.map(move |e| (e, value)));
            prop_assert_eq!(&singly.collect::<BTreeMap<_, _>>(), &model);
            prop_assert_eq!(spans.count(), model.len() as u64);
            prop_assert_eq!(spans.among(&(5..9).into()).count(), model.range(5..9).count() as u64);
        }
    }
}
