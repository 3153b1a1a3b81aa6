//! One membership, from joining the group to leaving it.

use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode as Code;

use wal::{FRAME_BYTES, codec};

use super::assignment::{Assignment, Sight};
use super::ledger::Ledger;
use super::member::{self, Member, Offsets, Partition, Rebalance};
use super::offsets::{self, Reset, Scope, Stored};
use super::records::{Harvest, NOT_AN_EVENT};
use super::topics::Layout;
use super::{Ended, Kafka, MEMBER, SUBSCRIPTION, store};
use crate::channel::Counter;
use crate::kafka::{Trouble, code, is_moving};
use crate::source::{Intake, Put, SourceError};

/// The key of the topics and partitions for which the group last assigned. A member that comes back
/// under its name causes no rebalance, and no longer watches for new partitions either.
const LAYOUT: &str = "layout";
/// The key of the cluster, group and topics whose ends were noted for [`Reset::Latest`].
const BEGUN: &str = "begun";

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
    layout: Layout,
    survey_at: Instant,
    unassigned_since: Instant,
    ledger: Ledger,
    /// It is there while the member has an assignment.
    assignment: Option<Assignment>,
}

/// What interrupts reading.
enum Break {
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
    pub fn new(source: &'a Kafka, intake: &'a Intake, member: Member) -> Reader<'a> {
        Reader {
            scope: Scope {
                cluster: String::new(),
                group: source.group.clone(),
            },
            source,
            intake,
            member,
            layout: Layout::new(),
            survey_at: Instant::now(),
            unassigned_since: Instant::now(),
            ledger: Ledger::default(),
            assignment: None,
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
                if self.member.leave() {
                    store(self.intake, vec![(LAYOUT.into(), None)])?;
                }
                Ok(ended)
            }
            Break::Failure(failure) => Err(failure),
            Break::Trouble(trouble) => {
                // Somebody else has our name, as a copy of this store would.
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
        self.layout = survey.layout;
        self.note_beginning()?;
        if !self.layout.is_empty() && !self.intake.saved().contains_key(LAYOUT) {
            store(
                self.intake,
                vec![(LAYOUT.into(), Some(codec::encode(&self.layout)))],
            )?;
        }
        if self.layout.is_empty() {
            self.assignment = Some(Assignment::default());
            return Ok(());
        }
        let names = Vec::from_iter(self.layout.keys().map(String::as_str));
        self.survey_at = Instant::now() + SURVEY_SOON;
        Ok(self
            .member
            .native()
            .subscribe(&names)
            .map_err(SourceError::from)?)
    }

    /// Stores what holds from the first run with these topics on.
    fn note_beginning(&self) -> Result<(), Break> {
        let (saved, subscription) = (self.intake.saved(), self.source.subscription());
        let begun = [self.scope.cluster.as_bytes(), b"\n", &subscription].concat();
        if saved.get(BEGUN) == Some(&begun) {
            return Ok(());
        }
        let mut positions = vec![
            (BEGUN.into(), Some(begun)),
            (SUBSCRIPTION.into(), Some(subscription)),
        ];
        if self.source.reset == Reset::Latest {
            let all = (self.layout.iter())
                .flat_map(|(topic, &count)| (0..count).map(|it| (topic.clone(), it)));
            let new = Vec::from_iter(all.filter(|it| self.scope.stored(&saved, it).is_none()));
            let ends = self.edges(self.member.native(), &new, Offset::End)?;
            positions.extend(
                ends.iter()
                    .map(|(it, &end)| self.scope.position(it, Stored::Start(end))),
            );
        }
        Ok(store(self.intake, positions)?)
    }

    /// The oldest offsets or the ends of `partitions`.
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

    fn step(&mut self) -> Result<(), Break> {
        if self.intake.signal().is_stopped() {
            return Err(Break::End(Ended::Done));
        }
        let has_more = !self.is_drained() && self.read()?;
        if let Some(answer) = self.ledger.tend(self.intake, &self.member) {
            self.tell_of_commit(answer);
        }
        match self.member.rebalance() {
            Some(Rebalance::Assign(partitions)) => self.take(&partitions),
            Some(Rebalance::Revoke) => {
                self.settle();
                Ok(self.member.read(None).map_err(SourceError::from)?)
            }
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

    fn is_drained(&self) -> bool {
        self.intake.draining() && (self.assignment.as_ref()).is_some_and(|it| it.ends.is_empty())
    }

    fn settle(&mut self) {
        (self.assignment, self.unassigned_since) = (None, Instant::now());
        std::mem::take(&mut self.ledger).settle(&self.member);
    }

    /// Puts the records that have come, and tells whether there may be more.
    fn read(&mut self) -> Result<bool, Break> {
        let (mut harvest, max_records) = (Harvest::default(), self.intake.max_events());
        let has_more = loop {
            if harvest.bytes >= FRAME_BYTES || harvest.records >= max_records {
                break true;
            }
            match (self.member.poll(), &mut self.assignment) {
                (None, _) => break false,
                (Some(Ok(record)), Some(assignment)) => match assignment.judge(&record) {
                    Sight::New => harvest.add(&record, &self.source.format),
                    Sight::Known(next) => self.ledger.advance(next),
                    Sight::Foreign(partition) => return Err(self.start_over(&partition)),
                },
                (Some(Ok(_)), None) => {}
                (Some(Err(error)), _) if is_passing(code(&error)) => {
                    self.survey_at = self.survey_at.min(Instant::now() + SURVEY_SOON);
                }
                (Some(Err(error)), _) => {
                    return Err(self.member.trouble("let it read", code(&error)).into());
                }
            }
        };
        match harvest.records {
            0 => self.skip_markers()?,
            _ => self.put(harvest)?,
        }
        Ok(has_more)
    }

    fn put(&mut self, harvest: Harvest) -> Result<(), Break> {
        let (mut put, mut rejected, mut next) = (Put::default(), Vec::new(), Offsets::new());
        for run in harvest.into_runs() {
            (put.positions).push(self.scope.position(&run.partition, Stored::Read(run.last)));
            next.insert(run.partition.clone(), run.last.offset + 1);
            let [events, undecodable] = self.source.format.finish(run, &self.scope.cluster);
            put.batches.extend(events);
            rejected.extend(
                undecodable
                    .into_iter()
                    .map(|batch| (batch, NOT_AN_EVENT.to_owned())),
            );
        }
        self.assignment.iter_mut().for_each(|it| it.reach(&next));
        match (self.ledger).put(self.intake, put, rejected, next, self.source.stall_limit) {
            true => Ok(()),
            false if self.intake.signal().is_stopped() => Err(Break::End(Ended::Done)),
            false => Err(Break::End(Ended::Stalled)),
        }
    }

    /// Moves past the offsets that have no record for us: those of the markers of transactions, and
    /// of aborted ones. Otherwise the group would seem to lag for ever.
    fn skip_markers(&mut self) -> Result<(), SourceError> {
        self.intake.meter().add(Counter::KafkaEmptyCount, 1);
        let is_calm = !self.ledger.has_puts() && self.member.rebalance().is_none();
        if let Some(assignment) = self.assignment.as_mut().filter(|_| is_calm) {
            let mut next = member::offsets(&self.member.native().position()?)?;
            next.retain(|it, next| {
                assignment
                    .unproven
                    .get(it)
                    .is_none_or(|last| *next > last.offset)
            });
            assignment.reach(&next);
            self.ledger.advance(next);
        }
        Ok(())
    }

    /// Forgets our offset in a partition that is no longer the one in which we had it.
    fn start_over(&self, partition: &Partition) -> Break {
        let (name, (topic, number)) = (self.intake.name(), partition);
        tracing::warn!(
            "source {name:?}: partition {number} of topic {topic} no longer has the record that was \
             read last, so it was made anew or cut. It is read from the group's offset, or whole"
        );
        let position = self.scope.position(partition, Stored::Start(0));
        store(self.intake, vec![position])
            .map_or_else(Break::Failure, |()| Break::End(Ended::Outdated))
    }

    /// Starts on the partitions that the group has assigned.
    fn take(&mut self, partitions: &[Partition]) -> Result<(), Break> {
        let saved = self.intake.saved();
        if saved.get(LAYOUT) != Some(&codec::encode(&self.layout)) {
            return Err(Break::End(Ended::Outdated));
        }
        let of_group = self.offsets_of_group(partitions)?;
        let start = |partition: &Partition| {
            let (own, of_group) = (
                self.scope.stored(&saved, partition),
                of_group.get(partition),
            );
            let start = offsets::start(own, of_group.copied(), self.source.reset).ok_or_else(|| {
                let (topic, number) = partition;
                format!("the group has no offset in partition {number} of topic {topic}, and auto.offset.reset is `none`")
            });
            Ok((partition.clone(), start?))
        };
        let starts = partitions
            .iter()
            .map(start)
            .collect::<Result<Vec<_>, SourceError>>()?;
        let (mut assignment, known) = Assignment::new(&starts);
        if self.intake.draining() {
            assignment.ends = self.ends(partitions)?;
            assignment.reach(&self.edges(self.member.native(), partitions, Offset::Beginning)?);
            assignment.reach(&known);
        }
        let started = member::list(starts.iter().map(|(it, start)| (it, start.first())))
            .and_then(|it| self.member.read(Some(&it)));
        started.map_err(SourceError::from)?;
        self.ledger.advance(known);
        self.assignment = Some(assignment);
        self.survey_at = self.survey_at.min(Instant::now() + SURVEY_SOON);
        Ok(())
    }

    fn offsets_of_group(&self, partitions: &[Partition]) -> Result<Offsets, Trouble> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        self.member.ask("tell the group's offsets", |wait| {
            let wanted = member::list(partitions.iter().map(|it| (it, Offset::Invalid)))?;
            member::offsets(&self.member.native().committed_offsets(wanted, wait)?)
        })
    }

    /// Where a drain ends.
    fn ends(&self, partitions: &[Partition]) -> Result<Offsets, Break> {
        if self.source.upstream.is_none() {
            return Ok(self.edges(self.member.native(), partitions, Offset::End)?);
        }
        // The agent's last transaction is committed, but the partitions may not know it yet.
        let mut config = self.source.client.config()?;
        let consumer: BaseConsumer = (config.set("isolation.level", "read_uncommitted").create())
            .map_err(SourceError::from)?;
        Ok(self.edges(&consumer, partitions, Offset::End)?)
    }

    /// Looks for new topics and partitions. If the brokers are gone, the source starts over from
    /// the addresses that it was given.
    fn survey(&mut self) -> Result<(), Break> {
        let survey = self.source.topics.survey(&self.member)?;
        self.survey_at = Instant::now() + SURVEY_SOON.min(self.source.survey_every);
        self.member.forget_troubles();
        self.intake.problem(OF_TOPICS, survey.complaint());
        if self.assignment.is_none() {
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
        if survey.layout != self.layout && !self.intake.draining() {
            return Err(Break::End(Ended::Outdated));
        }
        if survey.missing.is_empty() && !self.layout.is_empty() {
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
