//! One membership, from joining the group to leaving it.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use wal::{FRAME_BYTES, codec};

use super::ledger::Ledger;
use super::member::{self, ERROR_BACKOFF, Member, Offsets, Partition, Rebalance};
use super::offsets::{Scope, Stored};
use super::records::{Harvest, NOT_AN_EVENT};
use super::starts::Starts;
use super::{Ended, Kafka, MEMBER, overlaps, store};
use crate::channel::Counter;
use crate::kafka::{Trouble, code, is_moving};
use crate::source::{Intake, Put, SourceError};

/// The key of the topics and partitions for which the group last assigned. A member that comes back
/// under its name causes no rebalance, and no longer watches for new partitions either.
const LAYOUT: &str = "layout";

/// The subjects of its problems, beside that of the source as a whole.
const OF_TOPICS: &str = "topics";
const OF_GROUP: &str = "group";

/// How soon the cluster is asked again while something is amiss.
const SURVEY_SOON: Duration = Duration::from_secs(2);
/// A rebalance that takes longer than this is reported.
const JOIN_WAIT: Duration = Duration::from_secs(10);
const CREATION_POLL: Duration = Duration::from_millis(100);

pub struct Reader<'a> {
    source: &'a Kafka,
    intake: &'a Intake,
    member: Member,
    scope: Scope,
    /// When each topic last had the id that `scope` has.
    confirmed: HashMap<String, Instant>,
    checks_range: bool,
    survey_at: Instant,
    unassigned_since: Instant,
    ledger: Ledger,
    /// They are there while the member has an assignment: the ends that a drain has yet to reach.
    ends: Option<Offsets>,
}

/// What interrupts reading.
pub enum Break {
    End(Ended),
    Failure(SourceError),
    Trouble(Trouble),
}

impl From<Trouble> for Break {
    fn from(trouble: Trouble) -> Break {
        Break::Trouble(trouble)
    }
}

impl From<SourceError> for Break {
    fn from(failure: SourceError) -> Break {
        Break::Failure(failure)
    }
}

impl<'a> Reader<'a> {
    pub fn new(
        source: &'a Kafka,
        intake: &'a Intake,
        member: Member,
        name: String,
        checks_range: bool,
    ) -> Reader<'a> {
        Reader {
            scope: Scope {
                group: source.group.clone(),
                reader: name,
                ..Scope::default()
            },
            source,
            intake,
            member,
            confirmed: HashMap::new(),
            checks_range,
            survey_at: Instant::now(),
            unassigned_since: Instant::now(),
            ledger: Ledger::default(),
            ends: None,
        }
    }

    /// After a failure it stays in the group, so that the next try costs no rebalance.
    pub fn run(mut self) -> Result<Ended, SourceError> {
        let mut going = self.join();
        let why = loop {
            match going {
                Ok(()) => going = self.step(),
                Err(why) => break why,
            }
        };
        self.settle();
        match why {
            Break::End(ended) => {
                // Its name is of no more use, and a copy of the store must not have it.
                if !matches!(ended, Ended::OutOfRange) && self.member.leave() {
                    store(
                        self.intake,
                        vec![(LAYOUT.into(), None), (MEMBER.into(), None)],
                    )?;
                }
                Ok(ended)
            }
            Break::Failure(failure) => Err(failure),
            Break::Trouble(trouble) => {
                if trouble.code == Code::FencedInstanceId {
                    store(self.intake, vec![(MEMBER.into(), None)])?;
                }
                Err(trouble.failure())
            }
        }
    }

    fn join(&mut self) -> Result<(), Break> {
        self.scope.cluster = self.member.connect()?;
        let began = Instant::now();
        let survey = loop {
            let survey = self.source.topics.survey(&self.member)?;
            // Asking for a topic may have begun to create it.
            if survey.missing.is_empty() || began.elapsed() > SURVEY_SOON / 2 {
                break survey;
            }
            self.intake.signal().wait(Some(CREATION_POLL));
        };
        if let Some(complaint) = survey
            .complaint()
            .filter(|_| survey.is_incomplete() && self.intake.draining())
        {
            return Err(Break::Failure(complaint.into()));
        }
        self.intake.problem(OF_TOPICS, survey.complaint());
        self.scope.layout = survey.layout;
        self.starts().note_beginning()?;
        if self.scope.layout.is_empty() {
            self.ends = Some(Offsets::new());
            return Ok(());
        }
        if !self.intake.saved().contains_key(LAYOUT) {
            store(
                self.intake,
                vec![(LAYOUT.into(), Some(codec::encode(&self.scope.layout)))],
            )?;
        }
        let names = Vec::from_iter(self.scope.layout.keys().map(String::as_str));
        self.survey_at = Instant::now() + SURVEY_SOON;
        Ok((self.member.native().subscribe(&names)).map_err(SourceError::from)?)
    }

    fn starts(&self) -> Starts<'_> {
        Starts {
            source: self.source,
            intake: self.intake,
            member: &self.member,
            scope: &self.scope,
        }
    }

    fn step(&mut self) -> Result<(), Break> {
        if self.intake.signal().is_stopped() {
            return Err(Break::End(Ended::Done));
        }
        let has_more = !self.is_drained() && self.read()?;
        if let Some(answer) = self.ledger.tend(self.intake, &self.member, &self.scope) {
            self.tell_of_commit(answer);
        }
        match self.member.rebalance() {
            Some(Rebalance::Assign(partitions)) => self.take(&partitions),
            Some(Rebalance::Revoke) => {
                self.settle();
                Ok(self.member.read(None).map_err(SourceError::from)?)
            }
            None if self.ledger.is_stalled(self.source.stall_limit) => Err(self.stalled()),
            None if self.survey_at <= Instant::now() => self.survey(),
            // A drain waits for its puts, however long a full channel takes.
            None if self.is_drained() && !self.ledger.has_puts() => Err(Break::End(Ended::Done)),
            None if has_more => Ok(()),
            None => {
                let until_survey = self.survey_at.saturating_duration_since(Instant::now());
                let wait = self.ledger.due().unwrap_or(self.source.stall_limit);
                self.intake.signal().wait(Some(wait.min(until_survey)));
                Ok(())
            }
        }
    }

    fn stalled(&self) -> Break {
        Break::End(Ended::Stalled(self.intake.backlog()))
    }

    fn is_drained(&self) -> bool {
        self.intake.draining() && self.ends.as_ref().is_some_and(Offsets::is_empty)
    }

    /// Notes that all before `next` is read.
    fn reach(&mut self, next: &Offsets) {
        let is_ahead = |partition: &Partition, end: &mut i64| {
            next.get(partition).is_none_or(|next| next < end)
        };
        self.ends.iter_mut().for_each(|ends| ends.retain(is_ahead));
    }

    fn settle(&mut self) {
        (self.ends, self.unassigned_since) = (None, Instant::now());
        std::mem::take(&mut self.ledger).settle(&self.member, &self.scope);
    }

    /// Puts the records that have come, and tells whether there may be more.
    fn read(&mut self) -> Result<bool, Break> {
        let (mut harvest, max_records) = (Harvest::default(), self.intake.max_events());
        let has_more = loop {
            if harvest.bytes >= FRAME_BYTES || harvest.records >= max_records {
                break true;
            }
            match self
                .member
                .poll()
                .map(|polled| polled.map_err(|error| code(&error)))
            {
                None => break false,
                Some(Ok(record)) => harvest.add(&record, &self.source.format),
                Some(Err(Code::AutoOffsetReset)) => return Err(Break::End(Ended::OutOfRange)),
                Some(Err(code)) if is_passing(code) => {
                    self.survey_at = self.survey_at.min(Instant::now() + SURVEY_SOON);
                }
                Some(Err(code)) => return Err(self.member.trouble("let it read", code).into()),
            }
        };
        match harvest.records {
            0 => self.skip_markers()?,
            _ => self.put(harvest)?,
        }
        Ok(has_more)
    }

    fn put(&mut self, harvest: Harvest) -> Result<(), Break> {
        self.confirm(harvest.topics())?;
        let (mut put, mut rejected, mut next) = (Put::default(), Vec::new(), Offsets::new());
        for run in harvest.into_runs() {
            (put.positions).push(self.scope.position(&run.partition, Stored::Read, run.next));
            next.insert(run.partition.clone(), run.next);
            let [events, undecodable] = self.source.format.finish(run, &self.scope.cluster);
            put.batches.extend(events);
            rejected.extend(
                undecodable
                    .into_iter()
                    .map(|batch| (batch, NOT_AN_EVENT.to_owned())),
            );
        }
        self.reach(&next);
        match (self.ledger).put(self.intake, put, rejected, next, self.source.stall_limit) {
            true => Ok(()),
            false if self.intake.signal().is_stopped() => Err(Break::End(Ended::Done)),
            false => Err(self.stalled()),
        }
    }

    /// Sees that `topics` were not made anew, in which librdkafka would go on at the old offsets.
    /// It fetches from the new one only after an error, so an answer holds for nearly that backoff.
    fn confirm<'t>(&mut self, topics: impl Iterator<Item = &'t str>) -> Result<(), Break> {
        let now = Instant::now();
        let is_fresh = |at: &Instant| now - *at < ERROR_BACKOFF * 4 / 5;
        let stale = topics.filter(|&topic| !self.confirmed.get(topic).is_some_and(is_fresh));
        let stale = Vec::from_iter(BTreeSet::from_iter(stale));
        let ids = self.member.topic_ids(&stale)?;
        for topic in stale {
            if ids
                .get(topic)
                .is_none_or(|&id| !self.scope.has_id(topic, id))
            {
                return Err(Break::End(Ended::Outdated));
            }
            self.confirmed.insert(topic.to_owned(), now);
        }
        Ok(())
    }

    /// Moves past the offsets that have no record for us: those of the markers of transactions, and
    /// of aborted ones. Otherwise the group would seem to lag for ever.
    fn skip_markers(&mut self) -> Result<(), SourceError> {
        self.intake.meter().add(Counter::KafkaEmptyCount, 1);
        let is_calm = !self.ledger.has_puts() && self.member.rebalance().is_none();
        if is_calm && self.ends.is_some() {
            let next = member::offsets(&self.member.native().position()?)?;
            self.reach(&next);
            self.ledger.advance(next);
        }
        Ok(())
    }

    /// Starts on the partitions that the group has assigned.
    fn take(&mut self, partitions: &[Partition]) -> Result<(), Break> {
        if self.intake.saved().get(LAYOUT) != Some(&codec::encode(&self.scope.layout)) {
            return Err(Break::End(Ended::Outdated));
        }
        self.confirmed.clear();
        self.confirm(partitions.iter().map(|(topic, _)| topic.as_str()))?;
        let of_interest = [partitions, &overlaps::ever_read(self.intake, &self.scope)].concat();
        let commits = self.starts().of_group(&of_interest)?;
        overlaps::count(self.intake, &self.scope, &commits)?;
        let next = self
            .starts()
            .find(partitions, &commits, self.checks_range)?;
        self.scope.began = overlaps::beginnings(&self.scope, &commits, &next);
        let ends = match self.intake.draining() {
            true => self.starts().ends_of_drain(partitions)?,
            false => Offsets::new(),
        };
        let first = |partition| {
            next.get(partition)
                .map_or(Offset::Beginning, |&it| Offset::Offset(it))
        };
        let list = member::list(
            partitions
                .iter()
                .map(|partition| (partition, first(partition))),
        );
        (list.and_then(|list| self.member.read(Some(&list)))).map_err(SourceError::from)?;
        self.ends = Some(ends);
        self.reach(&next);
        self.ledger.advance(next);
        self.survey_at = self.survey_at.min(Instant::now() + SURVEY_SOON);
        Ok(())
    }

    /// Looks for new topics and partitions. If the brokers are gone, the source starts over from
    /// the addresses that it was given.
    fn survey(&mut self) -> Result<(), Break> {
        let survey = self.source.topics.survey(&self.member)?;
        self.survey_at = Instant::now() + SURVEY_SOON.min(self.source.survey_every);
        self.member.forget_troubles();
        self.intake.problem(OF_TOPICS, survey.complaint());
        if self.ends.is_none() {
            let (group, waited) = (&self.source.group, self.unassigned_since.elapsed());
            if waited > JOIN_WAIT {
                self.intake.problem("", Some(format!(
                    "group {group} gives it no partitions yet. It waits for a member that has died \
                     or, if no group works in this cluster, for the brokers' \
                     offsets.topic.replication.factor to be at most their number"
                )));
            }
            return Ok(());
        }
        self.intake.problem("", None);
        if survey.layout != self.scope.layout && !self.intake.draining() {
            return Err(Break::End(Ended::Outdated));
        }
        if survey.missing.is_empty() && !self.scope.layout.is_empty() {
            self.survey_at = Instant::now() + self.source.survey_every;
        }
        Ok(())
    }

    fn tell_of_commit(&self, answer: Result<(), Code>) {
        // A rebalance that follows sets these right.
        let is_overtaken = |code: &Code| {
            matches!(
                code,
                Code::RebalanceInProgress
                    | Code::IllegalGeneration
                    | Code::UnknownMemberId
                    | Code::AssignmentLost
            )
        };
        let refusal = answer.err().filter(|code| !is_overtaken(code));
        let trouble = refusal.map(|code| self.member.trouble("take the group's offsets", code));
        self.intake
            .problem(OF_GROUP, trouble.map(|it| it.to_string()));
    }
}

/// Whether librdkafka gets over this by itself. After others it may have skipped records.
fn is_passing(code: Code) -> bool {
    matches!(
        code,
        Code::BrokerTransportFailure
            | Code::AllBrokersDown
            | Code::Resolve
            | Code::OperationTimedOut
            | Code::Authentication
            | Code::SSL
            | Code::PollExceeded
            | Code::UnknownTopicOrPartition
            | Code::UnknownTopic
            | Code::UnknownPartition
    ) || is_moving(code)
}
