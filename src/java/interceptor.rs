//! A Java interceptor.
//!
//! An event becomes a dead letter only if the class throws on it alone, or takes the JVM down over
//! it (by a hang, `System.exit` or a lack of memory) after a first such end. Whatever else happens
//! to the JVM is "not now".

use parking_lot::Mutex;
use wal::FRAME_BYTES;

use super::link::{Class, Link};
use super::message::{Kind, Message};
use crate::avro::put_events;
use crate::channel::{Failure, Signal};
use crate::event::{Batch, Pile};
use crate::interceptor::{Interceptor, Passed, Refusals, Rejected};
use crate::text::printable;

/// Flume's sources that call `intercept(Event)`. Many classes mean only the method that theirs calls.
const EVENT_BY_EVENT: [&str; 6] = [
    "netcat",
    "netcatudp",
    "syslogtcp",
    "syslogudp",
    "seq",
    super::KIND,
];

/// How a class is called, in the order of the constants in `InterceptorHost.java`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Lists,
    /// For good, once a list has failed. The batch then goes to a new instance, and none goes to
    /// one instance twice: a class that drops what it has seen before would lose it.
    ListsOfOne,
    Events,
}

struct JavaInterceptor(Mutex<Instance>);

struct Instance {
    link: Option<Link>,
    class: Class,
    way: Way,
}

impl Class {
    /// The class, which is a builder, as an interceptor for a source of the type `source`.
    pub fn interceptor(self, source: &str) -> Box<dyn Interceptor> {
        let is_single = EVENT_BY_EVENT.contains(&source);
        Box::new(JavaInterceptor(Mutex::new(Instance {
            link: None,
            class: self,
            way: if is_single { Way::Events } else { Way::Lists },
        })))
    }
}

impl Interceptor for JavaInterceptor {
    fn start(&self, _: &Signal) -> Result<(), Failure> {
        self.0.lock().link().map(drop)
    }

    fn intercept(&self, batch: Batch, rejected: &mut Rejected) -> Passed {
        let (mut instance, mut passed) = (self.0.lock(), Pile::default());
        passed.set_time(batch.ingested_ms());
        for piece in batch.split(FRAME_BYTES) {
            (instance.pass(piece, &mut passed, rejected)).inspect_err(|_| instance.link = None)?;
        }
        Ok(passed.finish())
    }
}

impl Instance {
    fn link(&mut self) -> Result<&mut Link, Failure> {
        let link = self.link.take();
        let link = link.map_or_else(|| self.class.open(self.way as u32), Ok)?;
        Ok(self.link.insert(link))
    }

    fn pass(
        &mut self,
        mut batch: Batch,
        passed: &mut Pile,
        rejected: &mut Rejected,
    ) -> Result<(), Failure> {
        let mut was_fatal = false;
        loop {
            let (answer, refusals) = self.call(&batch)?;
            if answer.kind == Kind::Done {
                refusals.reject(&batch, rejected);
                return Ok(answer.add_to(passed)?);
            }
            self.link = None;
            let (why, at) = (self.class.says(&answer.text), answer.number as usize);
            if self.way == Way::Lists {
                self.way = Way::ListsOfOne;
            } else if answer.kind != Kind::Fatal || at >= batch.len() {
                return Err(why.into());
            } else if was_fatal {
                let mut culprit = Refusals::default();
                culprit.add(at, why.clone());
                culprit.reject(&batch, rejected);
                batch = culprit.remove_from(batch);
            }
            if answer.kind == Kind::Fatal {
                was_fatal = true;
                tracing::warn!("{}; the JVM is started again", printable(why.as_bytes()));
            }
        }
    }

    /// The message that ends the work on `batch`, and the events on which the class threw.
    fn call(&mut self, batch: &Batch) -> Result<(Message, Refusals), Failure> {
        let (mut work, mut refusals) = (Message::default(), Refusals::default());
        work.events.reserve(batch.bytes() + 4 * batch.len());
        put_events(batch, &mut work.events);
        self.link()?.send(&work);
        loop {
            let answer = self.link()?.next()?;
            if answer.kind != Kind::Mishap || answer.number as usize >= batch.len() {
                return Ok((answer, refusals));
            }
            refusals.add(answer.number as usize, self.class.says(&answer.text));
        }
    }
}
