//! Which topics a source reads, and which of them there are.
//!
//! librdkafka is only ever given names: its regular expressions are not Java's, and it takes
//! minutes to notice a topic that was not there at first.

use std::collections::BTreeMap;

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use serde::Serialize;

use super::member::Member;
use crate::java_regex::WholeRegex;
use crate::kafka::{self, Trouble};

/// The topics that are there, by name.
pub type Layout = BTreeMap<String, Shape>;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Shape {
    /// See [`kafka::topic_ids`].
    pub id: u128,
    pub partitions: i32,
}

pub struct Topics {
    /// Differs for another choice.
    pub text: String,
    choice: Choice,
}

enum Choice {
    Listed(Vec<String>),
    Matching(Box<WholeRegex>),
}

/// What the cluster has of the topics.
#[derive(Default)]
pub struct Survey {
    pub layout: Layout,
    /// Those that cannot be read now.
    pub missing: BTreeMap<String, Code>,
}

impl Topics {
    pub fn listed(mut names: Vec<String>) -> Topics {
        names.sort();
        Topics {
            text: names.join(","),
            choice: Choice::Listed(names),
        }
    }

    pub fn matching(regex: WholeRegex, text: &str) -> Topics {
        Topics {
            text: format!("/{text}"),
            choice: Choice::Matching(Box::new(regex)),
        }
    }

    /// The choice whose [`text`](Self::text) this is.
    pub fn parse(text: &str) -> Option<Topics> {
        Some(match text.strip_prefix('/') {
            Some(regex) => Topics::matching(WholeRegex::new(regex).ok()?, regex),
            None => Topics::listed(text.split(',').map(str::to_owned).collect()),
        })
    }

    pub fn covers(&self, topic: &str) -> bool {
        match &self.choice {
            Choice::Listed(names) => names.iter().any(|name| name == topic),
            Choice::Matching(regex) => kafka::is_topic(topic) && regex.matches(topic.as_bytes()),
        }
    }

    /// Whether the two are known to share a topic.
    pub fn overlaps(&self, other: &Topics) -> bool {
        let lists_one_of = |own: &Topics, other: &Topics| matches!(&own.choice, Choice::Listed(names) if names.iter().any(|it| other.covers(it)));
        self.text == other.text || lists_one_of(self, other) || lists_one_of(other, self)
    }

    pub fn survey(&self, member: &Member) -> Result<Survey, Trouble> {
        let (client, mut found) = (member.native().client(), BTreeMap::new());
        let mut note = |name: &str, described| found.insert(name.to_owned(), described);
        match &self.choice {
            Choice::Listed(names) => {
                for name in names {
                    note(
                        name,
                        member.ask("answer", |wait| kafka::describe(client, name, wait))?,
                    );
                }
            }
            Choice::Matching(_) => {
                let metadata = member.ask("answer", |wait| client.fetch_metadata(None, wait))?;
                for topic in metadata.topics() {
                    if self.covers(topic.name()) {
                        note(topic.name(), kafka::partitions(topic));
                    }
                }
            }
        }
        let names = Vec::from_iter(found.keys().map(String::as_str));
        let (ids, mut survey) = (member.topic_ids(&names)?, Survey::default());
        for (name, described) in found {
            match (described, ids.get(&name)) {
                (Ok(it), Some(&id)) => {
                    _ = survey.layout.insert(
                        name,
                        Shape {
                            id,
                            partitions: it.count,
                        },
                    )
                }
                (Ok(_), None) => _ = survey.missing.insert(name, Code::LeaderNotAvailable),
                (Err(code), _) => _ = survey.missing.insert(name, code),
            }
        }
        Ok(survey)
    }
}

impl Survey {
    /// What is wrong with the first topic that is missing, and what to do.
    pub fn complaint(&self) -> Option<String> {
        let (name, &code) = self.missing.iter().next()?;
        Some(match code {
            Code::UnknownTopicOrPartition => format!("topic {name} is read once it exists"),
            Code::TopicAuthorizationFailed => {
                format!("it may not see topic {name}. Grant Read on it")
            }
            _ => format!("Kafka does not offer topic {name}: {code}"),
        })
    }

    /// Whether a topic is missing that may well have records.
    pub fn is_incomplete(&self) -> bool {
        (self.missing.values()).any(|&code| code != Code::UnknownTopicOrPartition)
    }
}
