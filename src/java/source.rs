//! A Java source. Each of its commits returns once the events are synced, and those that its
//! threads make meanwhile share the next sync.

use std::pin::pin;
use std::time::{Duration, Instant};

use super::link::{Class, Link};
use super::message::{Kind, Message};
use crate::event::{Pile, now_ms};
use crate::source::{Guarantee, Intake, Put, Signal, Source, SourceError, Stopped};

/// How often an idle source looks whether it is to stop.
const LOOK: Duration = Duration::from_millis(100);

/// After a stop: how long commits are still answered. The agent allows two seconds.
const LAST_ANSWERS: Duration = Duration::from_millis(1500);

struct JavaSource(Class);

/// The commits that have come and are not yet answered.
#[derive(Default)]
struct Commits {
    events: Pile,
    count: u32,
}

impl Class {
    /// The class as a source.
    pub fn source(self) -> Box<dyn Source> {
        Box::new(JavaSource(self))
    }
}

impl Source for JavaSource {
    fn guarantee(&self) -> Guarantee {
        Guarantee::Weaker(
            "is a Java source, so at least once if it sends again what it has not seen committed",
        )
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        let mut link = self.0.open(intake.draining().into())?;
        intake.problem("", None);
        let mut deadline = None;
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            if deadline.is_none() && intake.signal().is_stopped() {
                link.send(&Message::new(Kind::Close, 0));
                deadline = Some(Instant::now() + LAST_ANSWERS);
            }
            let mut commits = Commits::default();
            let has_ended = self.gather(&mut link, &mut commits, intake)?;
            if commits.count > 0 {
                store(commits.events, intake, deadline)?;
                link.send(&Message::new(Kind::Work, commits.count));
            }
            if has_ended {
                break;
            }
        }
        Ok(())
    }
}

impl JavaSource {
    /// Takes the messages that are there, and tells whether the source has come to its end.
    fn gather(
        &self,
        link: &mut Link,
        commits: &mut Commits,
        intake: &Intake,
    ) -> Result<bool, SourceError> {
        let mut wait = LOOK;
        while let Some(message) = link.next_within(std::mem::take(&mut wait))? {
            match message.kind {
                Kind::Work => {
                    commits.events.set_time(now_ms());
                    message.add_to(&mut commits.events)?;
                    commits.count += 1;
                }
                Kind::Mishap if message.text.is_empty() => intake.problem("", None),
                Kind::Mishap => {
                    let text = format!("{}. It keeps trying", self.0.says(&message.text));
                    intake.problem("", Some(text));
                }
                Kind::Done => return Ok(true),
                Kind::Close if intake.signal().is_stopped() => return Ok(true),
                Kind::Close => return Err("the JVM is exiting".into()),
                _ => return Err(self.0.says(&message.text).into()),
            }
        }
        Ok(false)
    }
}

/// Returns once `events` are synced. It waits a little past a stop, since the source would take
/// events for lost that are about to be stored.
fn store(events: Pile, intake: &Intake, deadline: Option<Instant>) -> Result<(), Stopped> {
    let put = Put {
        batches: events.finish(),
        positions: Vec::new(),
    };
    let mut stored = pin!(async { intake.put_async(put).await.await });
    intake.signal().block_on(&mut stored).or_else(|Stopped| {
        let deadline = deadline.unwrap_or_else(|| Instant::now() + LAST_ANSWERS);
        (Signal::default().block_until(Some(deadline), stored)).ok_or(Stopped)
    })?
}
