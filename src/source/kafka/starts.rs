//! Where reading a partition begins, and where a drain ends.

use std::collections::BTreeSet;

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use wal::codec;

use super::member::{self, Member, Offsets, Partition};
use super::offsets::{Commits, Scope, Stored};
use super::reader::Break;
use super::{Kafka, SINCE, store};
use crate::config::choices;
use crate::kafka::Trouble;
use crate::source::{Intake, SourceError};

/// What the keys of the subscription whose ends were noted for [`Reset::Latest`] start with.
const BEGUN: &str = "begun";

/// The subject of the news that records were gone before they were read.
const OF_GAPS: &str = "gaps";

/// Where to start if neither the group nor the source has an offset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reset {
    Earliest,
    /// At the end that a partition had when the source first had its topic. A later one is read whole.
    Latest,
    Refuse,
}

choices! {
    Reset { Earliest: "earliest", Latest: "latest", Refuse: "none" }
}

pub struct Starts<'a> {
    pub source: &'a Kafka,
    pub intake: &'a Intake,
    pub member: &'a Member,
    pub scope: &'a Scope,
}

impl Starts<'_> {
    /// Stores the starts of the topics that are new in the configuration.
    pub fn note_beginning(&self) -> Result<(), Break> {
        let (saved, key) = (
            self.intake.saved(),
            format!("{BEGUN} {}", self.scope.cluster),
        );
        let subscription = self.source.subscription();
        if saved.get(&key) == Some(&subscription) {
            return Ok(());
        }
        let former = saved.get(&key).and_then(|it| self.source.topics_of(it));
        let is_new = |topic: &str| {
            self.source.reset == Reset::Latest
                && !former.as_ref().is_some_and(|it| it.covers(topic))
        };
        let all = self.scope.partitions().filter(|(topic, _)| is_new(topic));
        let new = Vec::from_iter(all.filter(|it| self.scope.stored(&saved, it).is_none()));
        let mut starts = self.edges(self.member.native(), &new, Offset::End)?;
        // A channel's own events may be there already.
        if let Some(since_ms) = saved.get(SINCE).and_then(|it| codec::decode(it)) {
            starts.extend(self.edges(self.member.native(), &new, Offset::Offset(since_ms))?);
        }
        let starts = starts
            .iter()
            .map(|(it, &next)| self.scope.position(it, Stored::Start, next));
        Ok(store(
            self.intake,
            starts.chain([(key, Some(subscription))]).collect(),
        )?)
    }

    /// The next offsets in `partitions`. One that has none is read from its oldest record.
    pub fn find(
        &self,
        partitions: &[Partition],
        commits: &Commits,
        checks_range: bool,
    ) -> Result<Offsets, Break> {
        let (saved, mut next) = (self.intake.saved(), Offsets::new());
        for partition in partitions {
            let of_group = commits.get(partition).map(|committed| committed.next);
            next.extend(of_group.map(|offset| (partition.clone(), offset)));
            let (topic, number) = partition;
            let tell = |what: &str| {
                let name = self.intake.name();
                tracing::warn!("source {name:?}: in partition {number} of topic {topic}, {what}");
            };
            match (self.scope.stored(&saved, partition), of_group) {
                (Some(own), _) if !self.scope.has_id(topic, own.place().topic_id) => {
                    tell("its offset is void, as the topic was made anew");
                }
                (Some(Stored::Read(own)), of_group) => {
                    if of_group.is_none() {
                        tell(
                            "the group has no offset. It goes on from its own, so what other members have read since is repeated",
                        );
                    }
                    next.insert(partition.clone(), own.next.max(of_group.unwrap_or(0)));
                }
                (Some(Stored::Start(own)), None) => _ = next.insert(partition.clone(), own.next),
                (Some(Stored::Start(_)) | None, _) => {}
            }
            if !next.contains_key(partition) {
                self.may_reset(partition, "the group has no offset")?;
            }
        }
        if checks_range {
            self.bring_into_range(&mut next)?;
        }
        Ok(next)
    }

    /// Moves each offset that its partition does not have to the oldest. `latest` would skip more.
    fn bring_into_range(&self, next: &mut Offsets) -> Result<(), Break> {
        let partitions = Vec::from_iter(next.keys().cloned());
        let ends = self.true_ends(&partitions)?;
        for (partition, oldest) in
            self.edges(self.member.native(), &partitions, Offset::Beginning)?
        {
            let (what, repeats) = match (next[&partition], ends.get(&partition)) {
                (next, _) if next < oldest => {
                    let missed = oldest - next;
                    (
                        format!("{missed} offsets were deleted before they were read"),
                        0,
                    )
                }
                (next, Some(&end)) if next > end => {
                    (format!("there is no offset {next}"), end - oldest)
                }
                _ => continue,
            };
            self.may_reset(&partition, &what)?;
            self.intake.count_repeats(repeats.max(0) as u64);
            let (topic, number) = &partition;
            let text = format!(
                "in partition {number} of topic {topic}, {what}. It goes on from the oldest"
            );
            self.intake.recount(OF_GAPS, &text);
            store(
                self.intake,
                vec![self.scope.position(&partition, Stored::Read, oldest)],
            )?;
            next.insert(partition, oldest);
        }
        Ok(())
    }

    fn may_reset(&self, (topic, number): &Partition, why: &str) -> Result<(), SourceError> {
        match self.source.reset {
            Reset::Refuse => Err(format!(
                "in partition {number} of topic {topic}, {why}, and auto.offset.reset is `none`"
            )
            .into()),
            _ => Ok(()),
        }
    }

    /// What the group has of `partitions`, which may name one twice.
    pub fn of_group(&self, partitions: &[Partition]) -> Result<Commits, Trouble> {
        let partitions = BTreeSet::from_iter(partitions);
        if partitions.is_empty() {
            return Ok(Commits::new());
        }
        self.member.ask("tell the group's offsets", |wait| {
            let wanted = member::list(partitions.iter().map(|&it| (it, Offset::Invalid)))?;
            self.scope
                .of_group(&self.member.native().committed_offsets(wanted, wait)?)
        })
    }

    /// The ends of those of `partitions` that have records.
    pub fn ends_of_drain(&self, partitions: &[Partition]) -> Result<Offsets, Break> {
        let mut ends = match self.source.upstream {
            // The agent's last transaction is committed, but the partitions may not know it yet.
            Some(_) => self.true_ends(partitions)?,
            None => self.edges(self.member.native(), partitions, Offset::End)?,
        };
        let oldest = self.edges(self.member.native(), partitions, Offset::Beginning)?;
        ends.retain(|partition, end| oldest.get(partition).is_none_or(|oldest| oldest < end));
        Ok(ends)
    }

    /// The ends beyond any open transaction.
    fn true_ends(&self, partitions: &[Partition]) -> Result<Offsets, Break> {
        let mut config = self.source.client.config()?;
        let consumer = config.set("isolation.level", "read_uncommitted").create();
        let consumer: BaseConsumer = consumer.map_err(SourceError::from)?;
        Ok(self.edges(&consumer, partitions, Offset::End)?)
    }

    /// The oldest offsets of `partitions`, their ends, or the first at a time in milliseconds.
    fn edges<C: ConsumerContext>(
        &self,
        consumer: &BaseConsumer<C>,
        partitions: &[Partition],
        edge: Offset,
    ) -> Result<Offsets, Trouble> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        self.member.ask("tell the ends of the partitions", |wait| {
            let wanted = member::list(partitions.iter().map(|partition| (partition, edge)))?;
            member::offsets(&consumer.offsets_for_times(wanted, wait)?)
        })
    }
}
