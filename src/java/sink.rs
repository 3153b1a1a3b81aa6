//! A Java sink, which works in turns; `SinkHost.java` has the other half.
//!
//! A Flume sink cannot be asked what it has delivered, and may hold a transaction open until more
//! events come. So events stay staged while it has them, and are claimed once it has committed
//! them, when nothing is left to finish. A note says how many it may have, so that the repeats of a
//! crash are counted.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use wal::disk::Disk;
use wal::{FRAME_BYTES, Ranges, Sequence, codec};

use super::link::{Class, Link};
use super::message::{Kind, Message};
use crate::avro::put_events;
use crate::retry::Throttle;
use crate::sink::{Appetite, Events, Failure, Guarantee, OpenClaim, Outcome, Sink, Stage};

/// The key of the note.
const IN_HAND: &str = "in hand";

/// How often a sink with nothing new gets a turn: while it holds events, and while it has none.
/// Some flush by the clock.
const HOLDING_MS: u64 = 20;
const IDLE_MS: u64 = 1000;

/// How long a sink may hold events before the log says so.
const QUIET_MS: u64 = 10_000;

struct JavaSink {
    link: Option<Link>,
    class: Class,
    /// The events that the JVM has and has not committed, in the order in which it got them.
    staged: VecDeque<Range<Sequence>>,
    /// How many of them the sink has yet to take.
    untaken: u64,
    /// What the note says, once that of an earlier life has been counted.
    noted: Option<u64>,
    /// A failure that waits until what was committed before it is claimed.
    failure: Option<Failure>,
    due_ms: u64,
    /// Since when it has held events in an open transaction, and the pace of saying so.
    holding_ms: Option<u64>,
    reminders: Throttle,
}

impl Class {
    /// The class as a sink.
    pub fn sink(self) -> Box<dyn Sink> {
        Box::new(JavaSink {
            link: None,
            class: self,
            staged: VecDeque::new(),
            untaken: 0,
            noted: None,
            failure: None,
            due_ms: 0,
            holding_ms: None,
            reminders: Throttle::default(),
        })
    }
}

impl Sink for JavaSink {
    fn guarantee(&self) -> Guarantee {
        Guarantee::Weaker(
            "is a Java sink, so at least once: it gets again what it was sending at a crash or a failure, and those are counted",
        )
    }

    fn appetite(&self, _: &dyn Disk) -> Appetite {
        Appetite {
            events: 65_536,
            bytes: FRAME_BYTES,
            // The note covers only what is staged, so no turn begins before a claim is durable.
            claims: 1,
        }
    }

    fn stage(&mut self, events: Events, stage: &mut Stage) -> Result<(), Failure> {
        self.turn(&events, stage)
    }

    fn close(&mut self) -> Result<(), Failure> {
        match self.link.take().is_none_or(|mut link| link.stop()) {
            true => Ok(()),
            false => Err(self.class.says("its `stop` threw or did not return").into()),
        }
    }

    /// Its `stop` may be what sends the last events that it has committed.
    fn time_to_stop(&self) -> Duration {
        self.class.java.options.patience
    }

    fn due_ms(&self) -> Option<u64> {
        Some(self.due_ms)
    }

    fn tick(&mut self, stage: &mut Stage) -> Result<(), Failure> {
        self.turn(&Events::default(), stage)
    }

    /// Between turns the sink does nothing, so it can repeat only what it holds.
    fn flush(&mut self, stage: &mut Stage) -> Result<(), Failure> {
        match self.noted {
            Some(_) => self.note(self.in_hand().saturating_sub(self.untaken), stage),
            None => Ok(()),
        }
    }

    fn finish(&mut self, _: &mut OpenClaim) -> Result<Outcome, Failure> {
        Ok(Outcome::Done)
    }

    fn reset(&mut self) {
        self.staged.clear();
        (self.untaken, self.failure) = (0, None);
    }
}

impl JavaSink {
    fn turn(&mut self, events: &Events, stage: &mut Stage) -> Result<(), Failure> {
        self.due_ms = stage.disk().ticks_ms() + IDLE_MS;
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        let mut work = Message::new(Kind::Work, self.staged.is_empty().into());
        for (first, batch) in events.numbered() {
            put_events(batch, &mut work.events);
            self.staged.push_back(first..first + batch.len() as u64);
        }
        let link = self.link.take();
        let link = link.map_or_else(|| self.class.open(0), Ok)?;
        self.link = Some(link);
        let (noted, in_hand) = (self.noted(stage), self.in_hand());
        if in_hand > noted || in_hand == 0 {
            self.note(in_hand, stage)?;
        }
        let answer = self.exchange(&work, stage)?;
        self.conclude(&answer, stage)
    }

    fn exchange(&mut self, work: &Message, stage: &Stage) -> Result<Message, Failure> {
        let mut link = self.link.take().expect("a turn opens it");
        link.send(work);
        let answer = link.next();
        let answer = answer.inspect_err(|_| self.doubt(self.in_hand(), stage))?;
        self.link = (answer.kind != Kind::Fatal).then_some(link);
        Ok(answer)
    }

    /// Claims what the sink has committed in its turn.
    fn conclude(&mut self, answer: &Message, stage: &mut Stage) -> Result<(), Failure> {
        let committed = self.unstage(answer.number.into());
        self.untaken = answer.rest.into();
        if answer.kind != Kind::Done {
            self.doubt(answer.rest.into(), stage);
            let failure = self.class.says(&answer.text).into();
            if committed.is_empty() {
                return Err(failure);
            }
            (self.failure, self.untaken) = (Some(failure), self.in_hand());
        }
        self.watch(!committed.is_empty(), stage.disk().ticks_ms());
        if !committed.is_empty() {
            stage.claim(committed, Vec::new());
        }
        // While a turn is due, nothing more is staged.
        self.due_ms = match self.staged.is_empty() {
            _ if self.untaken > 0 || self.failure.is_some() => 0,
            true => stage.disk().ticks_ms() + IDLE_MS,
            false => stage.disk().ticks_ms() + HOLDING_MS,
        };
        Ok(())
    }

    fn watch(&mut self, has_committed: bool, now_ms: u64) {
        let is_holding = !has_committed && !self.staged.is_empty();
        self.holding_ms = self.holding_ms.or(Some(now_ms)).filter(|_| is_holding);
        if self
            .holding_ms
            .is_some_and(|since| now_ms - since > QUIET_MS)
            && self.reminders.allows(now_ms)
        {
            let text = format!("it holds {} events in an open transaction", self.in_hand());
            tracing::warn!(
                "{}, and waits for more; so does --drain",
                self.class.says(&text)
            );
        }
    }

    fn in_hand(&self) -> u64 {
        self.staged.iter().map(|run| run.end - run.start).sum()
    }

    /// Takes the first `count` events from `staged`.
    fn unstage(&mut self, mut count: u64) -> Ranges {
        let mut taken = Ranges::default();
        while let Some(run) = self.staged.front_mut().filter(|_| count > 0) {
            let end = run.end.min(run.start + count);
            taken.insert(run.start..end);
            count -= end - run.start;
            run.start = end;
            self.staged.pop_front_if(|run| run.is_empty());
        }
        taken
    }

    fn doubt(&self, events: u64, stage: &Stage) {
        if events > 0 {
            stage.count_repeats(events);
        }
    }

    /// What the note says. The first look counts what an earlier life may have delivered.
    fn noted(&mut self, stage: &Stage) -> u64 {
        let noted = self.noted.unwrap_or_else(|| {
            let left = stage.notes().get(IN_HAND).and_then(|it| codec::decode(it));
            self.doubt(left.unwrap_or(0), stage);
            left.unwrap_or(0)
        });
        *self.noted.insert(noted)
    }

    fn note(&mut self, events: u64, stage: &Stage) -> Result<(), Failure> {
        if self.noted != Some(events) {
            stage.note(IN_HAND, (events > 0).then(|| codec::encode(&events)))?;
            self.noted = Some(events);
        }
        Ok(())
    }
}
