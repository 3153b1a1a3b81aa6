//! Which topics a source reads, and which of them there are.
//!
//! librdkafka is only ever given names: its regular expressions are not Java's, and it takes
//! minutes to notice a topic that was not there at first.

use std::collections::BTreeMap;

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::member::Member;
use crate::java_regex::WholeRegex;
use crate::kafka::{self, Trouble};

/// The number of partitions of each topic.
pub type Layout = BTreeMap<String, i32>;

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

    pub fn survey(&self, member: &Member) -> Result<Survey, Trouble> {
        let (client, mut survey) = (member.native().client(), Survey::default());
        let mut note = |name: &str, found| match found {
            Ok(count) => drop(survey.layout.insert(name.to_owned(), count)),
            Err(code) => drop(survey.missing.insert(name.to_owned(), code)),
        };
        match &self.choice {
            Choice::Listed(names) => {
                for name in names {
                    note(
                        name,
                        member.ask("answer", |wait| kafka::describe(client, name, wait))?,
                    );
                }
            }
            Choice::Matching(regex) => {
                let metadata = member.ask("answer", |wait| client.fetch_metadata(None, wait))?;
                for topic in metadata.topics() {
                    if kafka::is_topic(topic.name()) && regex.matches(topic.name().as_bytes()) {
                        note(topic.name(), kafka::partitions(topic));
                    }
                }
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
