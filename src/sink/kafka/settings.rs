//! The properties of the sink, and those of the channel that concern its producer.

use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use super::load::{Router, Shape};
use super::{CLAIM_EVENTS, Kafka, Limits};
use crate::config::{Component, Declaration, Invalid, Property, Settings, Value};
use crate::declarations;
use crate::escapes::Template;
use crate::event::ORIGIN;
use crate::kafka::{self, Client, Name, OLD_NAME, Role};
use crate::sink::Sink;

const TOPIC: Property<String> = Property::new(
    "kafka.topic",
    "The topic. It may have the escapes of the `hdfs` sink.",
)
.default("default-flume-topic");
const OLD_TOPIC: Property<String> = Property::new("topic", OLD_NAME);
const OVERRIDE: Property<bool> = Property::new(
    "allowTopicOverride",
    "Whether an event's header and the escapes may choose the topic.",
)
.default("true");
const TOPIC_HEADER: Property<String> =
    Property::new("topicHeader", "That header.").default("topic");
const LOOP: Property<bool> = Property::new(
    "allowTopicLoop",
    "Whether an event may go to the very topic that a Kafka source read it from.",
)
.default("false");
const PARTITION: Property<u64> = Property::new(
    "defaultPartitionId",
    "A fixed partition. Without one, the header `key` chooses it as in Java.",
);
const PARTITION_HEADER: Property<String> = Property::new(
    "partitionIdHeader",
    "A header with the number of a partition, which wins over those.",
);
const EXACTLY_ONCE: Property<bool> = Property::new(
    "exactlyOnce",
    "Whether to write in transactions. Without them an event can repeat after a failure.",
)
.default("true");
const FLUME_FORMAT: Property<bool> = Property::new(
    "useFlumeEventFormat",
    "Whether a value is the whole event in Avro, and not the body alone.",
)
.default("false");
const TIME_HEADER: Property<String> = Property::new(
    "timestampHeader",
    "A header with the record's time in milliseconds. A bad one is ignored.",
);
const HEADERS: Property<Name> = Property::new(
    "header.*",
    "Copies the event's header `*` to the record header of this name.",
);
const OLD_ACKS: Property<String> =
    Property::new("requiredAcks", "No effect: `acks` is always `all`.");

const ACKS: Property<String> = Property::new("acks", "");
const ID_PREFIX: Property<Name> = Property::new("transactional.id", "").default("flume-wal");
const MAX_BYTES: Property<NonZeroUsize> = Property::new("max.request.size", "").default("1048576");
const PATIENCE: Property<NonZeroU64> = Property::new("request.timeout.ms", "").default("30000");
const COMPRESSION: Property<String> = Property::new("compression.type", "").default("none");

const SELF_SIZED: &str = "No effect: batches size themselves.";
const NO_CLASSES: &str = "No effect: bodies and keys go as they are.";

/// What a Kafka channel has in common with the sink.
pub const OF_CHANNEL: [Declaration; 5] = [
    EXACTLY_ONCE.declaration,
    LOOP.declaration,
    PARTITION.declaration,
    PARTITION_HEADER.declaration,
    kafka::OF_PRODUCER,
];

const OWN: [Declaration; 14] = [
    kafka::SERVERS.declaration,
    kafka::OLD_SERVERS.declaration,
    TOPIC.declaration,
    OLD_TOPIC.declaration,
    OVERRIDE.declaration,
    TOPIC_HEADER.declaration,
    FLUME_FORMAT.declaration,
    TIME_HEADER.declaration,
    HEADERS.declaration,
    OLD_ACKS.declaration,
    Declaration::unused("flumeBatchSize", SELF_SIZED),
    Declaration::unused("batchSize", SELF_SIZED),
    Declaration::unused("serializer.class", NO_CLASSES),
    Declaration::unused("key.serializer.class", NO_CLASSES),
];

pub const KAFKA: Component<Box<dyn Sink>> = Component {
    name: "kafka",
    class: "org.apache.flume.sink.kafka.KafkaSink",
    doc: "Writes to [Kafka](kafka.md), exactly once as consumers with `read_committed` see it.",
    properties: declarations![OWN, OF_CHANNEL],
    build,
};

fn build(settings: &Settings) -> Result<Box<dyn Sink>, Invalid> {
    let strays = kafka::refuse_stray_security(settings, &[Role::Producer]);
    let may_override = settings.get(&OVERRIDE);
    let headers = settings.each(&HEADERS).into_iter();
    let shape = Shape {
        is_flume_event: settings.get(&FLUME_FORMAT),
        time_header: settings.optional(&TIME_HEADER),
        headers: headers
            .filter_map(|(own, theirs)| Some((own, theirs.ok()?.0)))
            .collect(),
    };
    let topic = topic(settings, may_override);
    let topic_header = may_override.then(|| settings.get(&TOPIC_HEADER));
    let router = router(
        settings,
        topic.clone().unwrap_or_default(),
        topic_header,
        shape,
    );
    let sink = assemble(settings, router);
    strays.and(topic).and(sink).map(|sink| Box::new(sink) as _)
}

/// The sink that takes a Kafka channel's events to `topic`. Unless it `is_fed`, it asks nothing of
/// the cluster while it has no events. It keeps `alive` for as long as it runs.
pub fn for_channel(
    settings: &Settings,
    topic: &str,
    is_flume_event: bool,
    is_fed: bool,
    alive: Arc<()>,
) -> Result<Box<dyn Sink>, Invalid> {
    let shape = Shape {
        is_flume_event,
        time_header: None,
        headers: Vec::new(),
    };
    let topic = Template::parse(topic).unwrap_or_default();
    Ok(Box::new(Kafka {
        due_ms: is_fed.then_some(0),
        _alive: alive,
        ..assemble(settings, router(settings, topic, None, shape))?
    }))
}

fn topic(settings: &Settings, has_escapes: bool) -> Result<Template, Invalid> {
    let property = kafka::current(settings, &TOPIC, &OLD_TOPIC);
    let key = property.declaration.name;
    let text = settings
        .optional(property)
        .unwrap_or_else(|| settings.get(&TOPIC));
    let refuse = |what| {
        settings.error(
            key,
            format!("`{key}` has a bad value"),
            format!("write {what}"),
        )
    };
    let topic = Template::parse(&text).map_err(refuse)?;
    if !has_escapes || topic.constant().is_some() {
        kafka::check_topic(settings, key, &text)?;
    }
    Ok(topic)
}

fn router(
    settings: &Settings,
    topic: Template,
    header: Option<String>,
    mut shape: Shape,
) -> Router {
    if shape.is_flume_event {
        (shape.headers).push((ORIGIN.into(), kafka::ORIGIN_ON_RECORD.into()));
    }
    let partition = settings.optional(&PARTITION);
    Router {
        topic,
        topic_header: header,
        may_loop: settings.get(&LOOP),
        partition: partition.map(|number| number.try_into().unwrap_or(i32::MAX)),
        partition_header: settings.optional(&PARTITION_HEADER),
        shape,
    }
}

fn assemble(settings: &Settings, router: Router) -> Result<Kafka, Invalid> {
    let java = settings.under(Role::Producer.prefix());
    let own = [
        ACKS.declaration,
        ID_PREFIX.declaration,
        MAX_BYTES.declaration,
    ];
    let client = Client::read(settings, Role::Producer, &own);
    match java.has(&ACKS.declaration) {
        true => tell_of_acks(&java, &ACKS),
        false => tell_of_acks(settings, &OLD_ACKS),
    }
    let is_compressed = !java.get(&COMPRESSION).eq_ignore_ascii_case("none");
    Ok(Kafka {
        router,
        limits: Limits::new(java.get(&MAX_BYTES).get(), is_compressed),
        id_prefix: settings.get(&EXACTLY_ONCE).then(|| java.get(&ID_PREFIX).0),
        patience: Duration::from_millis(java.get(&PATIENCE).get()),
        client: client?,
        session: None,
        work: None,
        was_fenced: false,
        window: CLAIM_EVENTS,
        due_ms: Some(0),
        _alive: Arc::default(),
    })
}

fn tell_of_acks(settings: &Settings, acks: &Property<String>) {
    let is_lower = |value: &String| value != "-1" && !value.eq_ignore_ascii_case("all");
    if settings.optional(acks).as_ref().is_some_and(is_lower) {
        let key = acks.declaration.name;
        settings.warn(
            key,
            format!("`{key}` is raised to `all`: with less, events are lost when a broker fails"),
            "write `all`, or remove the line",
        );
    }
}
