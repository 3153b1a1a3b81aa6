//! The Kafka source: a member of a consumer group.
//!
//! Invariant: an offset is in the same commit as the events before it, and the group hears of it
//! only once that is durable. A partition is given up only when no put of it is under way.

mod ledger;
mod member;
mod offsets;
mod overlaps;
mod reader;
mod records;
mod settings;
mod starts;
mod topics;

use std::time::{Duration, Instant};

use wal::codec;

use super::{Guarantee, Handover, Intake, Positions, Put, Saved, Source, SourceError};
use crate::kafka::{self, Client};
use member::Member;
use reader::Reader;
use records::Format;
pub use settings::{KAFKA, OF_CHANNEL, for_channel};
use starts::Reset;
use topics::Topics;

/// The key of the name under which it is a member. With that it gets its partitions back at once
/// after a kill, where a stranger would wait for the dead member's session to end.
const MEMBER: &str = "member";
/// The key of the name in its commits. Unlike a member's, it stays when the source leaves the group.
const READER: &str = "reader";
/// The key of its group and topics, by which it knows its state after it was renamed.
const SUBSCRIPTION: &str = "subscription";
/// The key of the time at which a channel's consumer first had those.
const SINCE: &str = "since";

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
    upstream: Option<Upstream>,
}

/// The producer of a Kafka channel, as its consumer sees it.
struct Upstream {
    /// Tells whether it has ended, with all its events in the topic.
    is_written: Box<dyn Fn() -> bool + Send>,
    /// It has sent nothing before this.
    since_ms: u64,
}

/// Why a membership has ended.
enum Ended {
    /// The source is stopped, or has drained.
    Done,
    /// It has to join anew.
    Outdated,
    /// It has to join anew, and see which of its offsets the partitions no longer have.
    OutOfRange,
    /// Its channels, which held this many events, are full. Others had better have its partitions.
    Stalled(u64),
}

impl Source for Kafka {
    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        let is_former = |saved: &Saved| {
            let former = saved.get(SUBSCRIPTION).and_then(|it| self.topics_of(it));
            former.is_some_and(|former| former.overlaps(&self.topics))
        };
        if intake.resume(is_former)?.get(SUBSCRIPTION) != Some(&self.subscription()) {
            let since = self.upstream.as_ref().map(|it| codec::encode(&it.since_ms));
            store(
                intake,
                vec![
                    (SUBSCRIPTION.into(), Some(self.subscription())),
                    (SINCE.into(), since),
                ],
            )?;
        }
        if let Some(upstream) = self.upstream.as_ref().filter(|_| intake.draining()) {
            pause(intake, None, &upstream.is_written);
        }
        let (reader, mut checks_range) = (name(intake, READER)?, false);
        while !intake.signal().is_stopped() {
            let instance = (self.instance.clone()).map_or_else(|| name(intake, MEMBER), Ok)?;
            let member = Member::new(&self.client, &self.group, &instance, intake.signal())?;
            let ended = Reader::new(self, intake, member, reader.clone(), checks_range).run()?;
            checks_range = matches!(ended, Ended::OutOfRange);
            match ended {
                Ended::Done => break,
                Ended::Outdated => {}
                Ended::OutOfRange => pause(intake, Some(ROOM_POLL), &|| false),
                Ended::Stalled(backlog) => self.await_room(intake, backlog),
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

    /// The topics of a [`subscription`](Self::subscription), if its group is ours.
    fn topics_of(&self, subscription: &[u8]) -> Option<Topics> {
        let (group, topics) = str::from_utf8(subscription).ok()?.split_once('\n')?;
        Topics::parse(topics).filter(|_| group == self.group)
    }

    /// Returns once the channels hold less than `backlog`, or after a while, since room can also be
    /// made elsewhere.
    fn await_room(&self, intake: &Intake, backlog: u64) {
        let text = format!(
            "it has left group {} until its channel has room",
            self.group
        );
        intake.problem("", Some(text));
        pause(intake, Some(4 * self.stall_limit), &|| {
            intake.backlog() < backlog.max(1)
        });
    }
}

/// The random name under `key`, which is made up and stored if there is none.
fn name(intake: &Intake, key: &str) -> Result<String, SourceError> {
    let known = intake.saved().remove(key);
    if let Some(name) = known.and_then(|it| String::from_utf8(it).ok()) {
        return Ok(name);
    }
    let name = format!("flume-wal-{}", kafka::random_name()?);
    store(intake, vec![(key.into(), Some(name.clone().into()))])?;
    Ok(name)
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
fn store(intake: &Intake, positions: Positions) -> Result<(), SourceError> {
    let batches = Vec::new();
    // Unlike `put`, this hands it over after a stop too.
    let handing = intake.put_async(Put { batches, positions });
    Ok(intake.signal().block_on(handing)?.wait()?)
}
