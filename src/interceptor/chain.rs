//! A source's interceptors in a row. A dead letter remembers how far it came, so that it can go on
//! from there, and never gets past an interceptor that it has not been through.

use wal::{Origin, Rejection};

use super::Interceptor;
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

impl Chain {
    /// Gives the events that go on, and adds the others to `dead`. It leaves out the interceptors
    /// that the events have `passed`, as far as the chain still starts with just those.
    pub fn run(
        &self,
        mut batch: Batch,
        passed: &[u32],
        dead: &mut Vec<(Batch, Rejection)>,
    ) -> Batch {
        let marks = || self.links.iter().map(|link| link.mark);
        let done = marks().zip(passed).take_while(|(own, mark)| own == *mark);
        let mut rejected = Vec::new();
        for (place, link) in self.links.iter().enumerate().skip(done.count()) {
            batch = link.interceptor.intercept(batch, &mut rejected);
            dead.extend(rejected.drain(..).map(|(batch, reason)| {
                let origin = Some(Origin {
                    source: self.source.clone(),
                    passed: marks().take(place).collect(),
                });
                (batch, Rejection { reason, origin })
            }));
        }
        batch
    }
}
