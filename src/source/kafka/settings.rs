//! The properties of the source, and those of the channel that concern its consumer.

use std::ffi::CString;
use std::num::NonZeroU64;
use std::time::Duration;

use super::topics::Topics;
use super::{Format, Kafka, Reset, Upstream};
use crate::config::{Component, Declaration, Invalid, Property, Settings};
use crate::declarations;
use crate::event::{ORIGIN, now_ms};
use crate::java_regex::WholeRegex;
use crate::kafka::{self, Client, List, Name, OLD_NAME, Role};
use crate::source::Source;

const TOPICS: Property<List> = Property::new("kafka.topics", "The topics, separated by commas.");
const OLD_TOPIC: Property<List> = Property::new("topic", OLD_NAME);
const REGEX: Property<WholeRegex> = Property::new(
    "kafka.topics.regex",
    "Reads every topic whose whole name matches, in place of those.",
);
const GROUP: Property<Name> = Property::new(
    "kafka.consumer.group.id",
    "The consumer group. Its members share the partitions.",
)
.default("flume");
const OLD_GROUP: Property<Name> = Property::new("groupId", OLD_NAME);
const FLUME_FORMAT: Property<bool> = Property::new(
    "useFlumeEventFormat",
    "Whether a value is a whole event in Avro. One that is not becomes a dead letter.",
)
.default("false");
const SET_TOPIC: Property<bool> =
    Property::new("setTopicHeader", "Whether a header tells the topic.").default("true");
const TOPIC_HEADER: Property<String> =
    Property::new("topicHeader", "That header.").default("topic");
const HEADERS: Property<Name> = Property::new(
    "header.*",
    "Copies the record header of this name to the event's header `*`.",
);

const RESET: Property<Reset> = Property::new("auto.offset.reset", "");
const INSTANCE: Property<Name> = Property::new("group.instance.id", "");
const SURVEY: Property<NonZeroU64> = Property::new("metadata.max.age.ms", "").default("30000");
const POLL_LIMIT: Property<u64> = Property::new("max.poll.interval.ms", "");

/// A rebalance waits this long at most for a member whose channel is full.
const STALL_LIMIT: Duration = Duration::from_secs(30);

const SELF_SIZED: &str = "No effect: batches size themselves.";
const NO_POLLING: &str = "No effect: nothing polls.";

/// What a Kafka channel has in common with the source.
pub const OF_CHANNEL: [Declaration; 5] = *declarations![
    [GROUP.declaration, OLD_GROUP.declaration, kafka::OF_CONSUMER],
    kafka::OF_ZOOKEEPER
];

const OWN: [Declaration; 13] = [
    kafka::SERVERS.declaration,
    kafka::OLD_SERVERS.declaration,
    TOPICS.declaration,
    OLD_TOPIC.declaration,
    REGEX.declaration,
    FLUME_FORMAT.declaration,
    SET_TOPIC.declaration,
    TOPIC_HEADER.declaration,
    HEADERS.declaration,
    Declaration::unused("batchSize", SELF_SIZED),
    Declaration::unused("batchDurationMillis", SELF_SIZED),
    Declaration::unused("backoffSleepIncrement", NO_POLLING),
    Declaration::unused("maxBackoffSleep", NO_POLLING),
];

pub const KAFKA: Component<Box<dyn Source>> = Component {
    name: "kafka",
    class: "org.apache.flume.source.kafka.KafkaSource",
    doc: "Reads the committed records of [Kafka](kafka.md) topics, as a member of a consumer group.",
    properties: declarations![OWN, OF_CHANNEL],
    build,
};

fn build(settings: &Settings) -> Result<Box<dyn Source>, Invalid> {
    let strays = kafka::refuse_stray_security(settings, &[Role::Consumer]);
    let headers = settings.each(&HEADERS).into_iter();
    let format = Format {
        is_flume_event: settings.get(&FLUME_FORMAT),
        tells_place: true,
        topic_header: settings
            .get(&SET_TOPIC)
            .then(|| settings.get(&TOPIC_HEADER)),
        headers: headers
            .filter_map(|(own, theirs)| Some((own, CString::new(theirs.ok()?.0).ok()?)))
            .collect(),
    };
    let source = assemble(settings, topics(settings), format, Reset::Latest);
    strays.and(source).map(|source| Box::new(source) as _)
}

/// The source that brings a Kafka channel's events from `topic`. To drain, it first waits until
/// `is_written`. A group that has no offset starts with the oldest record if it `reads_all`.
pub fn for_channel(
    settings: &Settings,
    topic: &str,
    is_flume_event: bool,
    reads_all: bool,
    is_written: Box<dyn Fn() -> bool + Send>,
) -> Result<Box<dyn Source>, Invalid> {
    let format = Format {
        is_flume_event,
        tells_place: false,
        topic_header: None,
        headers: Vec::new(),
    };
    let topics = Ok(Topics::listed(vec![topic.to_owned()]));
    let reset = if reads_all {
        Reset::Earliest
    } else {
        Reset::Latest
    };
    Ok(Box::new(Kafka {
        upstream: Some(Upstream {
            is_written,
            since_ms: now_ms(),
        }),
        ..assemble(settings, topics, format, reset)?
    }))
}

fn topics(settings: &Settings) -> Result<Topics, Invalid> {
    if settings.has(&REGEX.declaration) {
        let regex = settings.require(&REGEX)?;
        let text = settings.require(&Property::<String>::new(REGEX.declaration.name, ""))?;
        return Ok(Topics::matching(regex, &text));
    }
    let property = kafka::current(settings, &TOPICS, &OLD_TOPIC);
    let List(names) = settings.require(property)?;
    let check = |name: &String| kafka::check_topic(settings, property.declaration.name, name);
    names.iter().try_for_each(check)?;
    Ok(Topics::listed(names))
}

fn assemble(
    settings: &Settings,
    topics: Result<Topics, Invalid>,
    mut format: Format,
    reset: Reset,
) -> Result<Kafka, Invalid> {
    let origin = CString::new(kafka::ORIGIN_ON_RECORD)
        .ok()
        .filter(|_| format.is_flume_event);
    format
        .headers
        .extend(origin.map(|theirs| (ORIGIN.into(), theirs)));
    let java = settings.under(Role::Consumer.prefix());
    let group = Declaration::unused("group.id", "");
    let own = [group, RESET.declaration, INSTANCE.declaration];
    let client = Client::read(settings, Role::Consumer, &own);
    if client.is_ok() {
        kafka::warn_of_migration(settings);
    }
    let poll_limit = java
        .optional(&POLL_LIMIT)
        .map_or(Duration::MAX, Duration::from_millis);
    let group = kafka::current(settings, &GROUP, &OLD_GROUP);
    Ok(Kafka {
        group: settings
            .optional(group)
            .unwrap_or_else(|| settings.get(&GROUP))
            .0,
        instance: java.optional(&INSTANCE).map(|name| name.0),
        reset: java.optional(&RESET).unwrap_or(reset),
        survey_every: Duration::from_millis(java.get(&SURVEY).get()),
        stall_limit: STALL_LIMIT.min(poll_limit / 2),
        upstream: None,
        format,
        topics: topics?,
        client: client?,
    })
}
