//! The Kafka source: a member of a consumer group.
//!
//! Invariant: an offset is in the same commit as the events before it, and the group hears of it
//! only once that is durable. A partition is given up only when no put of it is under way.

mod assignment;
mod ledger;
mod member;
mod offsets;
mod reader;
mod records;
mod settings;
mod topics;

use std::time::{Duration, Instant};

use super::{Guarantee, Handover, Intake, Positions, Put, Saved, Source, SourceError};
use crate::kafka::{self, Client};
use member::Member;
use offsets::Reset;
use reader::Reader;
use records::Format;
pub use settings::{KAFKA, OF_CHANNEL, for_channel};
use topics::Topics;

/// The key of the name under which it is a member. With that it gets its partitions back at once
/// after a kill, where a stranger would wait for the dead member's session to end.
const MEMBER: &str = "member";
/// The key of its group and topics, by which it knows its state after it was renamed.
const SUBSCRIPTION: &str = "subscription";

const ROOM_POLL: Duration = Duration::from_millis(250);

struct Kafka {
    client: Client,
    group: String,
    /// `group.instance.id`.
    instance: Option<String>,
    topics: Topics,
    reset: Reset,
    format: Format,
    /// How often to look for new topics and partitions.
    survey_every: Duration,
    /// How long a full channel may keep it from attending to the group.
    stall_limit: Duration,
    /// Tells whether the agent's own events are all in the topic, if it writes to it.
    upstream: Option<Box<dyn Fn() -> bool + Send>>,
}

/// Why a membership has ended.
enum Ended {
    /// The source is stopped, or has drained.
    Done,
    /// It has to join anew.
    Outdated,
    /// Its channel is full, so others had better have its partitions.
    Stalled,
}

impl Source for Kafka {
    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        let is_former = |saved: &Saved| saved.get(SUBSCRIPTION) == Some(&self.subscription());
        intake.resume(is_former)?;
        if let Some(is_written) = self.upstream.as_ref().filter(|_| intake.draining()) {
            pause(intake, None, is_written);
        }
        while !intake.signal().is_stopped() {
            let instance = self.instance(intake)?;
            let member = Member::new(&self.client, &self.group, &instance, intake.signal())?;
            match Reader::new(self, intake, member).run()? {
                Ended::Done => break,
                Ended::Outdated => {}
                Ended::Stalled => self.await_room(intake),
            }
        }
        Ok(())
    }

    fn handover(&self) -> Option<&dyn Handover> {
        Some(self)
    }
}

/// A drain has committed its offsets to the group, which is where Flume looks.
impl Handover for Kafka {
    fn hand_back(&self, _: &Saved) -> Result<(String, Positions), String> {
        let note = format!("Flume goes on from the offsets of group {:?}", self.group);
        Ok((note, Positions::new()))
    }
}

impl Kafka {
    fn subscription(&self) -> Vec<u8> {
        format!("{}\n{}", self.group, self.topics.text).into()
    }

    fn instance(&self, intake: &Intake) -> Result<String, SourceError> {
        let mut saved = intake.saved();
        let known = saved
            .remove(MEMBER)
            .and_then(|it| String::from_utf8(it).ok());
        if let Some(instance) = self.instance.clone().or(known) {
            return Ok(instance);
        }
        let instance = format!("flume-wal-{}", kafka::random_name()?);
        store(intake, vec![(MEMBER.into(), Some(instance.clone().into()))])?;
        Ok(instance)
    }

    /// Returns once a channel has shrunk, or after a while, since room can also be made elsewhere.
    fn await_room(&self, intake: &Intake) {
        let (name, group) = (intake.name(), &self.group);
        tracing::info!("source {name:?} has left group {group:?} until its channel has room");
        let backlog = intake.backlog();
        pause(intake, Some(10 * self.stall_limit), &|| {
            intake.backlog() < backlog
        });
    }
}

/// Waits for `is_over`, but not past a stop or `limit`.
fn pause(intake: &Intake, limit: Option<Duration>, is_over: &dyn Fn() -> bool) {
    let began = Instant::now();
    let has_time = || limit.is_none_or(|limit| began.elapsed() < limit);
    while !is_over() && !intake.signal().is_stopped() && has_time() {
        intake.signal().wait(Some(ROOM_POLL));
    }
}

/// Changes the source's state, durably.
fn store(intake: &Intake, positions: super::Positions) -> Result<(), SourceError> {
    let batches = Vec::new();
    Ok(intake.put(Put { batches, positions })?.wait()?)
}
