//! Transactions, and the marker that tells afterwards whether one was committed.
//!
//! The marker is the metadata of an offset, in a group that has the transactional id as its name.
//! Each transaction replaces that of one of its topics with a random name, which its claim holds beside the one before.
//!
//! Invariant: there is a marker before any claim is made. So if there is none afterwards, it has
//! expired or was deleted, and says nothing.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer as _;
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::producer::{LISTEN_STEP, Producer};
use super::setback::Setback;
use crate::channel::{Failure, Outcome};
use crate::kafka::{self, Client, LOOKUP_WAIT, News, Trouble, code};

/// Beyond any real offset, so that no tool takes the group for a consumer that lags.
const MARKER_OFFSET: i64 = 1 << 62;

/// An abort only spares consumers a wait: the next producer with this id would do it too.
const ABORT_WAIT: Duration = Duration::from_secs(1);

const OR_GO_WITHOUT: &str = "Or set `exactlyOnce = false`, for at least once";

/// What a claim says of its transaction.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mark {
    cluster: String,
    /// The transactional id.
    pub id: String,
    /// The marker is with this topic's first partition.
    topic: String,
    before: String,
    after: String,
}

/// The transactions of one producer.
pub struct Transactions {
    id: String,
    /// It is there once a marker was read.
    group: Option<Arc<ConsumerGroupMetadata>>,
    /// The markers that are known, by topic.
    markers: HashMap<String, String>,
}

impl Mark {
    /// What became of the transaction. `producer` is a new one with its id.
    pub fn look_up(&self, producer: &Producer, client: &Client) -> Result<Outcome, Failure> {
        if producer.cluster != self.cluster {
            return Ok(Outcome::Unknown);
        }
        // This ends the transaction one way or the other, and voids any request that comes later.
        let mut transactions = Transactions::open(producer, self.id.clone())?;
        Ok(match transactions.read(client, &self.topic)? {
            value if value == self.after => Outcome::Done,
            value if value == self.before => Outcome::NotDone,
            _ => Outcome::Unknown,
        })
    }
}

impl Transactions {
    /// Fences every earlier producer with this id, and waits until its last transaction has ended.
    pub fn open(producer: &Producer, id: String) -> Result<Transactions, Failure> {
        let transactions = Transactions {
            id,
            group: None,
            markers: HashMap::new(),
        };
        let opened = producer.ask(LOOKUP_WAIT, |wait| producer.native.init_transactions(wait));
        if let Err(error) = opened {
            let trouble = producer.trouble("start transactions", code(&error));
            if !trouble.is_unexplained() && trouble.code != Code::CoordinatorNotAvailable {
                return Err(transactions.advise(trouble).failure());
            }
            let remedy = format!(
                "Its brokers answer, but name no coordinator for them. Unless the cluster is just \
                 starting, it cannot replicate its transaction log: set the brokers' \
                 transaction.state.log.replication.factor and transaction.state.log.min.isr to at \
                 most {}, the number of brokers. {OR_GO_WITHOUT}",
                producer.brokers
            );
            return Err(trouble.advise(remedy).failure());
        }
        producer.forget_troubles();
        Ok(transactions)
    }

    /// Begins a transaction for records of `topics`, and gives its mark. The marker goes with one of
    /// those, as any other may have been deleted.
    pub fn begin(
        &mut self,
        producer: &Producer,
        client: &Client,
        topics: &[&str],
    ) -> Result<Mark, Failure> {
        let known = topics
            .iter()
            .find_map(|&it| Some((it, self.markers.get(it)?.clone())));
        let (topic, before) = match known {
            Some(known) => known,
            None => (topics[0], self.read(client, topics[0])?),
        };
        let mark = Mark {
            cluster: producer.cluster.clone(),
            id: self.id.clone(),
            topic: topic.to_owned(),
            before,
            after: kafka::random_name()?,
        };
        (producer.native.begin_transaction()).map_err(|error| {
            producer
                .trouble("begin a transaction", code(&error))
                .failure()
        })?;
        if !mark.before.is_empty() {
            return Ok(mark);
        }
        (self.seal(producer, &mark)).map_err(|setback| setback.trouble.failure())?;
        self.commit(producer, &mark).map_err(Trouble::failure)?;
        match producer.is_fit() {
            true => self.begin(producer, client, topics),
            false => Err("Kafka has dropped a connection".into()),
        }
    }

    /// Waits for the records of the transaction, and adds its marker. After a setback it is never
    /// committed.
    pub fn seal(&self, producer: &Producer, mark: &Mark) -> Result<(), Setback> {
        let flushed = producer.flush().map_err(|setback| blame(producer, setback));
        let sealed = flushed.and_then(|()| {
            let trouble = |error| {
                producer.trouble(
                    &format!("store a marker with topic {}", mark.topic),
                    code(&error),
                )
            };
            Ok(self.send_marker(producer, mark).map_err(trouble)?)
        });
        sealed.map_err(|Setback { trouble, failed }| {
            let _ = producer.native.abort_transaction(ABORT_WAIT);
            let trouble = self.advise(trouble);
            Setback { trouble, failed }
        })
    }

    fn send_marker(&self, producer: &Producer, mark: &Mark) -> Result<(), KafkaError> {
        let group = self.group.clone().expect("a marker was read");
        let mut offsets = TopicPartitionList::new();
        let mut offset = offsets.add_partition(&mark.topic, 0);
        offset.set_offset(Offset::Offset(MARKER_OFFSET))?;
        offset.set_metadata(&mark.after);
        // The call outlasts its own limit for as long as no broker is there, so it has a thread. If
        // we leave that behind, its transaction is never committed.
        let (native, patience) = (producer.native.clone(), producer.patience);
        let (sender, outcome) = mpsc::channel();
        let send =
            move || sender.send(native.send_offsets_to_transaction(&offsets, &group, patience));
        let thread = thread::Builder::new()
            .name("kafka marker".into())
            .spawn(send);
        thread.map_err(|_| KafkaError::Global(Code::CriticalSystemResource))?;
        let began = Instant::now();
        loop {
            match outcome.recv_timeout(LISTEN_STEP) {
                Ok(sent) => return sent,
                Err(_) if producer.has_waited_enough(began) => {
                    return Err(KafkaError::Global(Code::OperationTimedOut));
                }
                Err(_) => {}
            }
        }
    }

    /// After a failure, the transaction may be committed all the same, now or later.
    pub fn commit(&mut self, producer: &Producer, mark: &Mark) -> Result<(), Trouble> {
        (producer.ask(producer.patience, |wait| {
            producer.native.commit_transaction(wait)
        }))
        .map_err(|error| producer.trouble("confirm a transaction", code(&error)))?;
        self.markers.insert(mark.topic.clone(), mark.after.clone());
        Ok(())
    }

    /// Reads the marker that goes with `topic`. It is empty if there is none.
    fn read(&mut self, client: &Client, topic: &str) -> Result<String, Failure> {
        let mut config = client.config()?;
        // The coordinator then withholds an offset until its transaction has ended.
        config.set("isolation.level", "read_committed");
        config
            .set("group.id", &self.id)
            .set("enable.auto.commit", "false");
        let consumer: BaseConsumer<News> = config.create_with_context(News::default())?;
        let news = consumer.context();
        let listen = || news.catch_up(|| drop(consumer.poll(Duration::ZERO)));
        let value = kafka::ask(news, LOOKUP_WAIT, listen, |wait| {
            let mut wanted = TopicPartitionList::new();
            wanted.add_partition(topic, 0);
            let offsets = consumer.committed_offsets(wanted, wait)?;
            let offset = &offsets.elements()[0];
            offset.error().map(|()| offset.metadata().to_owned())
        });
        let value = match value.map_err(|error| code(&error)) {
            Err(Code::UnknownTopicOrPartition) => Ok(String::new()),
            value => value.map_err(|code| {
                news.trouble(
                    &format!("tell the marker that goes with topic {topic}"),
                    code,
                )
            }),
        };
        let group = consumer
            .group_metadata()
            .ok_or("Kafka's client has no group")?;
        self.group = Some(Arc::new(group));
        kafka::close(consumer);
        let value = value.map_err(|trouble| match trouble.is_unexplained() {
            true => trouble.advise(format!(
                "If no consumer group works in this cluster, set the brokers' \
                 offsets.topic.replication.factor to at most their number. {OR_GO_WITHOUT}"
            )),
            false => self.advise(trouble),
        });
        value.map_err(Trouble::failure)
    }

    /// Adds what to grant or set, where that is known.
    fn advise(&self, trouble: Trouble) -> Trouble {
        let prefix = self.id.trim_end_matches(|c| c != '-');
        let remedy = match trouble.code {
            Code::TransactionalIdAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::TopicAuthorizationFailed
            | Code::ClusterAuthorizationFailed => format!(
                "Transactions need Write on the transactional ids and Read on the groups with the \
                 prefix `{prefix}`, and Write and Read on its topics: grant those"
            ),
            Code::UnsupportedFeature | Code::UnsupportedVersion | Code::UnsupportedForMessageFormat => {
                "Transactions need brokers and a message format of Kafka 0.11 or later: upgrade".into()
            }
            Code::InvalidTransactionTimeout => {
                "Lower kafka.producer.transaction.timeout.ms to the brokers' transaction.max.timeout.ms".into()
            }
            _ => return trouble,
        };
        trouble.advise(remedy).advise(OR_GO_WITHOUT)
    }
}

/// The records of a transaction that has failed as a whole are only said to be purged. The cause is
/// in the answer to the next call.
fn blame(producer: &Producer, mut setback: Setback) -> Setback {
    if matches!(setback.trouble.code, Code::PurgeQueue | Code::State)
        && let Err(KafkaError::Transaction(error)) = producer.native.begin_transaction()
        && error.txn_requires_abort()
    {
        setback.trouble = producer.refusal(&setback.failed, error.code());
    }
    setback
}

#[cfg(test)]
mod tests {
    use wal::codec;

    use crate::sink::kafka::{ID, Token};

    #[test]
    fn a_claim_keeps_its_first_format() {
        let stored = codec::encode(&(1u32, "cluster", "id", "topic", "before", "after"));
        let Some(Token::Transaction(it)) = codec::decode(&stored) else {
            panic!("it is no transaction");
        };
        assert_eq!(
            [it.cluster, it.id, it.topic, it.before, it.after],
            ["cluster", "id", "topic", "before", "after"]
        );
        assert!(matches!(codec::decode(&[0; 4]), Some(Token::AtLeastOnce)));
        assert_eq!(ID, "id");
    }
}
