//! A source's interceptors in a row. A dead letter remembers how far it came, so that it can go on
//! from there, and never gets past an interceptor that it has not been through.

use wal::{Origin, Rejection};

use super::Interceptor;
use crate::channel::Failure;
use crate::config::Settings;
use crate::event::Batch;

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
        Passage {
            chain: self,
            waiting: vec![(done.count(), batch)],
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
        while let Some((place, batch)) = self.waiting.pop() {
            let Some(link) = self.chain.links.get(place) else {
                self.passed.push(batch);
                continue;
            };
            let mut rejected = Vec::new();
            let passed = link.interceptor.intercept(batch.clone(), &mut rejected);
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
        }
        Ok(())
    }
}
