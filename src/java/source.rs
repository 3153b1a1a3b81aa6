//! A Java source. Each of its commits returns once the events are synced, and those that its
//! threads make meanwhile share the next sync.

use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::link::{Class, Link};
use super::message::{Kind, Message};
use crate::event::{Pile, now_ms};
use crate::source::{Guarantee, Intake, Put, Signal, Source, SourceError, Stopped};

/// How often an idle source looks whether it is to stop.
const LOOK: Duration = Duration::from_millis(100);

/// After a stop: how long commits are still answered. The agent allows two seconds.
const LAST_ANSWERS: Duration = Duration::from_millis(1500);

/// The built-in sources whose like in Flume calls `processEvent`.
const EVENT_BY_EVENT: [&str; 5] = ["netcat", "netcatudp", "syslogtcp", "syslogudp", "seq"];

/// Whether a source's events come one by one or in lists. Flume calls another method of an
/// interceptor for each, and many classes mean only the one that their source leads to.
#[derive(Clone, Default)]
pub struct Manner(Arc<AtomicBool>);

impl Manner {
    /// Gives it that of a built-in source. A Java source sets it with each put.
    pub fn of_type(&self, source: &str) -> Manner {
        self.set(EVENT_BY_EVENT.contains(&source));
        self.clone()
    }

    pub(super) fn is_event_by_event(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    fn set(&self, is_event_by_event: bool) {
        self.0.store(is_event_by_event, Ordering::Relaxed);
    }
}

struct JavaSource {
    class: Class,
    manner: Manner,
}

/// One run of an instance.
struct Run<'a> {
    link: Link,
    intake: &'a Intake,
    /// The commits that are not yet answered, and their events.
    commits: u32,
    events: Pile,
    /// Set at a stop.
    deadline: Option<Instant>,
}

impl Class {
    /// The class as a source, which tells its interceptors its `manner`.
    pub fn source(self, manner: Manner) -> Box<dyn Source> {
        Box::new(JavaSource {
            class: self,
            manner,
        })
    }
}

impl Source for JavaSource {
    fn guarantee(&self) -> Guarantee {
        Guarantee::Weaker(
            "is a Java source, so at least once if it sends again what it has not seen committed",
        )
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        let mut run = Run {
            link: self.class.open(intake.draining().into())?,
            intake,
            commits: 0,
            events: Pile::default(),
            deadline: None,
        };
        intake.problem("", None);
        while run.goes_on() {
            let wait = if run.commits > 0 {
                Duration::ZERO
            } else {
                LOOK
            };
            let Some(message) = run.link.next_within(wait)? else {
                run.answer()?;
                continue;
            };
            match message.kind {
                Kind::Work => self.take(&message, &mut run)?,
                Kind::Mishap => {
                    let text = Some(&message.text).filter(|text| !text.is_empty());
                    intake.problem("", text.map(|it| self.class.says(it) + ". It keeps trying"));
                }
                Kind::Done => break,
                Kind::Close if run.deadline.is_some() => break,
                Kind::Close => return Err(run.link.outlive_jvm()),
                _ => return Err(self.class.says(&message.text).into()),
            }
        }
        Ok(run.answer()?)
    }
}

impl JavaSource {
    fn take(&self, commit: &Message, run: &mut Run) -> Result<(), SourceError> {
        let is_single = commit.number == 1;
        if is_single != self.manner.is_event_by_event() {
            run.answer()?;
            self.manner.set(is_single);
        }
        run.events.set_time(now_ms());
        commit.add_to(&mut run.events)?;
        run.commits += 1;
        Ok(())
    }
}

impl Run<'_> {
    fn goes_on(&mut self) -> bool {
        if self.deadline.is_none() && self.intake.signal().is_stopped() {
            self.link.send(&Message::new(Kind::Close, 0));
            self.deadline = Some(Instant::now() + LAST_ANSWERS);
        }
        self.deadline
            .is_none_or(|deadline| Instant::now() < deadline)
    }

    /// Answers the commits once their events are synced. It waits a little past a stop, since the
    /// source would take events for lost that are about to be stored.
    fn answer(&mut self) -> Result<(), Stopped> {
        if self.commits == 0 {
            return Ok(());
        }
        let put = Put {
            batches: mem::take(&mut self.events).finish(),
            positions: Vec::new(),
        };
        let mut stored = pin!(async { self.intake.put_async(put).await.await });
        let outcome = self
            .intake
            .signal()
            .block_on(&mut stored)
            .or_else(|Stopped| {
                let deadline = (self.deadline).unwrap_or_else(|| Instant::now() + LAST_ANSWERS);
                (Signal::default().block_until(Some(deadline), &mut stored)).ok_or(Stopped)
            });
        outcome??;
        self.link
            .send(&Message::new(Kind::Work, mem::take(&mut self.commits)));
        Ok(())
    }
}
