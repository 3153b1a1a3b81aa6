//! A source's interceptors in a row. A dead letter remembers how far it came, so that it can go on
//! from there, and never gets past an interceptor that it has not been through.

use std::ops::Range;

use rayon::prelude::*;
use wal::{Origin, Rejection};

use super::Interceptor;
use crate::channel::Failure;
use crate::config::Settings;
use crate::event::Batch;

/// What one core takes of a large batch.
const PART_BYTES: usize = 240 << 10;

/// The interceptors of one source.
pub struct Chain {
    /// The source's name.
    pub source: String,
    /// In order.
    pub links: Vec<Link>,
}

/// One interceptor of a chain.
pub struct Link {
    /// The short name of its type.
    pub kind: &'static str,
    /// The interceptor.
    pub interceptor: Box<dyn Interceptor>,
    /// Stands for its settings, whatever it is called.
    mark: u32,
}

impl Link {
    /// An interceptor that was built of `settings`.
    pub fn new(kind: &'static str, interceptor: Box<dyn Interceptor>, settings: &Settings) -> Link {
        let entries = settings.entries().map(|(key, entry)| (key, &entry.value));
        Link {
            kind,
            interceptor,
            mark: crc32fast::hash(&wal::codec::encode(&Vec::from_iter(entries))),
        }
    }
}

/// A batch on its way through a chain.
pub struct Passage<'a> {
    chain: &'a Chain,
    /// The place at which events have come through.
    end: usize,
    /// Each with the place of its next interceptor. The last goes first.
    waiting: Vec<(usize, Batch)>,
    /// The events that have come through.
    pub passed: Vec<Batch>,
    /// The dead letters.
    pub dead: Vec<(Batch, Rejection)>,
}

impl Chain {
    /// Starts `batch` on its way. It leaves out the interceptors that the events have `passed`, as
    /// far as the chain still starts with just those.
    pub fn enter(&self, batch: Batch, passed: &[u32]) -> Passage<'_> {
        let done = self
            .marks()
            .zip(passed)
            .take_while(|(own, mark)| own == *mark);
        self.passage(done.count()..self.links.len(), batch)
    }

    fn passage(&self, places: Range<usize>, batch: Batch) -> Passage<'_> {
        Passage {
            chain: self,
            end: places.end,
            waiting: vec![(places.start, batch)],
            passed: Vec::new(),
            dead: Vec::new(),
        }
    }

    fn marks(&self) -> impl Iterator<Item = u32> {
        self.links.iter().map(|link| link.mark)
    }
}

impl Passage<'_> {
    /// Takes the events to the chain's end. After a failure another call goes on from the
    /// interceptor that failed, since the earlier ones may remember what they have seen.
    pub fn finish(&mut self) -> Result<(), Failure> {
        self.go(true)
    }

    fn go(&mut self, may_spread: bool) -> Result<(), Failure> {
        while let Some((place, batch)) = self.waiting.pop() {
            let ahead = self.chain.links[place..self.end].iter();
            let suited = ahead.take_while(|link| link.interceptor.suits_many_cores());
            let parts = (batch.text().len() / PART_BYTES).min(batch.len());
            match suited.count() {
                _ if place == self.end => self.passed.push(batch),
                links @ 1.. if may_spread && parts > 1 => {
                    self.spread(place..place + links, &batch, parts)?
                }
                _ => self.step(place, batch)?,
            }
        }
        Ok(())
    }

    /// Takes `batch` through one interceptor.
    fn step(&mut self, place: usize, batch: Batch) -> Result<(), Failure> {
        let mut rejected = Vec::new();
        let passed = (self.chain.links[place].interceptor).intercept(batch.clone(), &mut rejected);
        let passed = passed.inspect_err(|_| self.waiting.push((place, batch)))?;
        let later = passed.into_iter().rev().filter(|batch| !batch.is_empty());
        self.waiting.extend(later.map(|batch| (place + 1, batch)));
        self.dead
            .extend(rejected.into_iter().map(|(batch, reason)| {
                let origin = Some(Origin {
                    source: self.chain.source.clone(),
                    passed: self.chain.marks().take(place).collect(),
                });
                (batch, Rejection { reason, origin })
            }));
        Ok(())
    }

    /// Takes `batch` through the interceptors at `places`, as so many parts side by side.
    fn spread(&mut self, places: Range<usize>, batch: &Batch, parts: usize) -> Result<(), Failure> {
        let start = |part| batch.len() * part / parts;
        let part = |part| {
            self.chain
                .passage(places.clone(), batch.slice(start(part)..start(part + 1)))
        };
        let mut parts = Vec::from_iter((0..parts).map(part));
        let outcome = parts.par_iter_mut().try_for_each(|part| part.go(false));
        parts
            .iter_mut()
            .for_each(|part| self.dead.append(&mut part.dead));
        for part in parts.into_iter().rev() {
            self.waiting.extend(part.waiting);
            let passed = part.passed.into_iter().rev();
            self.waiting.extend(passed.map(|batch| (places.end, batch)));
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;
    use crate::interceptor::{Passed, Refusals, Rejected};

    const EVENTS: u64 = 200_000;

    /// Rejects the multiples of a number, and fails once in the middle.
    struct Sieve(u64, AtomicBool);

    fn numbers(batch: &Batch) -> impl Iterator<Item = u64> {
        (batch.events()).map(|event| str::from_utf8(event.body()).unwrap().parse().unwrap())
    }

    impl Interceptor for Sieve {
        fn suits_many_cores(&self) -> bool {
            true
        }

        fn intercept(&self, batch: Batch, rejected: &mut Rejected) -> Passed {
            let mut refusals = Refusals::default();
            for (index, number) in numbers(&batch).enumerate() {
                if number == EVENTS / 2 + 1 && !self.1.swap(true, Ordering::Relaxed) {
                    return Err("not now".into());
                } else if number % self.0 == 0 {
                    refusals.add(index, String::new());
                }
            }
            refusals.reject(&batch, rejected);
            Ok(vec![refusals.remove_from(batch)])
        }
    }

    #[test]
    fn parts_that_pass_side_by_side_keep_their_order_through_failures() {
        let link = |divisor| Link {
            kind: "sieve",
            interceptor: Box::new(Sieve(divisor, false.into())),
            mark: 0,
        };
        let chain = Chain {
            source: String::new(),
            links: vec![link(2), link(3)],
        };
        let text = String::from_iter((0..EVENTS).map(|number| format!("{number}\n")));
        let mut passage = chain.enter(Batch::from_lines(text.into(), 0), &[]);
        assert_eq!((0..3).filter(|_| passage.finish().is_err()).count(), 2);

        let (kept, dropped): (Vec<_>, Vec<_>) = (0..EVENTS).partition(|n| n % 2 != 0 && n % 3 != 0);
        assert!(passage.passed.len() > 1);
        assert!(Vec::from_iter(passage.passed.iter().flat_map(numbers)) == kept);
        let mut dead = Vec::from_iter(passage.dead.iter().flat_map(|(batch, _)| numbers(batch)));
        dead.sort();
        assert!(dead == dropped);
    }
}
