//! A Java interceptor.
//!
//! An event becomes a dead letter only if the class throws on it alone, or twice takes the JVM down
//! over it. Whatever else happens to the JVM is "not now".
//!
//! Invariant: no JVM gets an event twice. A class that drops what it has seen before, and keeps
//! that in a static field, would lose it.

use parking_lot::Mutex;
use wal::FRAME_BYTES;

use super::link::{Class, Link};
use super::message::{Kind, Message};
use super::source::Manner;
use crate::avro::put_events;
use crate::channel::{Failure, Signal};
use crate::event::{Batch, Pile};
use crate::interceptor::{Interceptor, Passed, Refusals, Rejected};
use crate::text::printable;

/// Once the JVM has died this often in a row during a call, an event may be the cause.
const SUSPICIOUS_DEATHS: u32 = 2;

/// How a class is called, in the order of the constants in `InterceptorHost.java`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Lists,
    ListsOfOne,
    Events,
}

struct JavaInterceptor(Mutex<Instance>);

struct Instance {
    link: Option<Link>,
    class: Class,
    manner: Manner,
    /// A class that has failed on a list would cost a JVM each time, so it gets no more of them.
    has_failed: bool,
    /// Whether it has ever come through an event.
    has_worked: bool,
    deaths: u32,
}

/// What is known of the event that ended the last JVM.
#[derive(Clone, Copy)]
enum Suspect {
    None,
    InList,
    At(usize),
}

impl Class {
    /// The class, which is a builder, as an interceptor for a source that has this `manner`.
    pub fn interceptor(self, manner: Manner) -> Box<dyn Interceptor> {
        Box::new(JavaInterceptor(Mutex::new(Instance {
            link: None,
            class: self,
            manner,
            has_failed: false,
            has_worked: false,
            deaths: 0,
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
            instance.pass(piece, &mut passed, rejected)?;
        }
        Ok(passed.finish())
    }
}

impl Instance {
    fn link(&mut self) -> Result<&mut Link, Failure> {
        let link = self.link.take().map_or_else(|| self.class.open(0), Ok)?;
        Ok(self.link.insert(link))
    }

    fn way(&self) -> Way {
        match self.has_failed || self.deaths >= SUSPICIOUS_DEATHS {
            _ if self.manner.is_event_by_event() => Way::Events,
            true => Way::ListsOfOne,
            false => Way::Lists,
        }
    }

    fn pass(
        &mut self,
        mut batch: Batch,
        passed: &mut Pile,
        rejected: &mut Rejected,
    ) -> Result<(), Failure> {
        let mut suspect = Suspect::None;
        loop {
            let way = self.way();
            let (answer, refusals) = self.call(&batch, way)?;
            if answer.kind == Kind::Done {
                refusals.reject(&batch, rejected);
                return Ok(answer.add_to(passed)?);
            }
            self.link = None;
            self.class.leave_jvm();
            let (why, at) = (self.class.says(&answer.text), answer.number as usize);
            self.has_failed |= way == Way::Lists;
            suspect = match (way, answer.kind, suspect) {
                (Way::Lists, Kind::Fatal, _) => Suspect::InList,
                (Way::Lists, ..) => {
                    answer.add_to(passed)?;
                    batch = batch.slice(batch.len().min(answer.rest as usize)..batch.len());
                    Suspect::None
                }
                (_, kind, _) if kind != Kind::Fatal || at >= batch.len() => return Err(why.into()),
                (.., Suspect::None) => Suspect::At(at),
                (.., Suspect::At(other)) if other != at => return Err(why.into()),
                _ => {
                    let mut culprit = Refusals::default();
                    culprit.add(at, why.clone());
                    culprit.reject(&batch, rejected);
                    batch = culprit.remove_from(batch);
                    Suspect::None
                }
            };
            let why = printable(why.as_bytes());
            tracing::warn!("{why}; it goes on in a new JVM of its own, one event at a time");
        }
    }

    /// The message that ends the work on `batch`, and the events on which the class threw.
    fn call(&mut self, batch: &Batch, way: Way) -> Result<(Message, Refusals), Failure> {
        let mut work = Message::new(Kind::Work, way as u32);
        work.rest = (self.deaths >= SUSPICIOUS_DEATHS).into();
        work.events.reserve(batch.bytes() + 4 * batch.len());
        put_events(batch, &mut work.events);
        self.link()?.send(&work);
        let (mut refusals, mut position, mut mishaps) = (Refusals::default(), None, 0);
        let mut unlinked = None;
        let answer = loop {
            match self.link()?.next() {
                Ok(trace) if trace.kind == Kind::Beat => position = Some(trace.number),
                Ok(mishap)
                    if mishap.kind == Kind::Mishap && (mishap.number as usize) < batch.len() =>
                {
                    refusals.add(mishap.number as usize, self.class.says(&mishap.text));
                    mishaps += 1;
                    unlinked = Some(mishap).filter(|it| it.rest == 1).or(unlinked);
                }
                Ok(answer) => break answer,
                Err(death) => return Ok((self.after(death, position)?, refusals)),
            }
        };
        if answer.kind == Kind::Done {
            self.deaths = 0;
            self.has_worked |= mishaps < batch.len();
        }
        // A class that has never worked for want of another is short of a jar.
        let unlinked = unlinked.filter(|_| answer.kind == Kind::Done && !self.has_worked);
        Ok((unlinked.unwrap_or(answer), refusals))
    }

    /// The JVM has died without a word, which counts against the event that it was known to be at.
    fn after(&mut self, death: Failure, position: Option<u32>) -> Result<Message, Failure> {
        (self.link, self.deaths) = (None, self.deaths.saturating_add(1));
        if self.deaths == SUSPICIOUS_DEATHS {
            self.class.leave_jvm();
        }
        let Some(position) = position else {
            return Err(death);
        };
        let mut fatal = Message::new(Kind::Fatal, position);
        fatal.text = death.to_string();
        Ok(fatal)
    }
}
