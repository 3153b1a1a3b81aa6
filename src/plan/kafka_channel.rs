//! The Kafka channel, which is put together from other components.
//!
//! ```text
//! sources ─► log NAME ─► sink NAME.producer ─► topic ─► source NAME.consumer ─► log NAME.fetched ─► sinks
//! ```
//!
//! The first half is there even with no source, for what an earlier one has left.

use std::sync::Arc;

use super::{ChannelPlan, Plan, SinkPlan, SourcePlan};
use crate::channel::{self, ChannelSettings, SinkName};
use crate::config::{Component, Declaration, Invalid, Property, Settings};
use crate::interceptor::Chain;
use crate::kafka::{self, OLD_NAME, Role};
use crate::sink::{self, Sink};
use crate::source::{self, Source};
use crate::{declarations, selector};

const TOPIC: Property<String> = Property::new("kafka.topic", "The topic.").default("flume-channel");
const OLD_TOPIC: Property<String> = Property::new("topic", OLD_NAME);
const FLUME_FORMAT: Property<bool> = Property::new(
    "parseAsFlumeEvent",
    "Whether a value is the whole event in Avro. Otherwise it is the body, and only the header `key` gets through.",
)
.default("true");
const OLD_RESET: Property<bool> = Property::new(
    "readSmallestOffset",
    "Whether a new group starts with the oldest record, unless `kafka.consumer.auto.offset.reset` says.",
)
.default("true");

const OWN: [Declaration; 8] = [
    kafka::SERVERS.declaration,
    kafka::OLD_SERVERS.declaration,
    TOPIC.declaration,
    OLD_TOPIC.declaration,
    FLUME_FORMAT.declaration,
    OLD_RESET.declaration,
    Declaration::unused("kafka.pollTimeout", "No effect: nothing polls."),
    Declaration::unused("capacity", "No effect, as in Flume."),
];

pub const KAFKA: Component<ChannelSettings> = Component {
    name: "kafka",
    class: "org.apache.flume.channel.kafka.KafkaChannel",
    doc: "A [Kafka](kafka.md#the-channel) topic, with a log in front of it and another behind it.",
    properties: declarations![
        channel::COMMON,
        OWN,
        sink::kafka::OF_CHANNEL,
        source::kafka::OF_CHANNEL
    ],
    // The ends are built here only for their findings, which then come with all the others.
    build: |settings| ends(settings, true).and(channel::read_settings(settings, None)),
};

/// Gives each Kafka channel of `plan` its producer, and its consumer if it has sinks.
pub fn expand(mut plan: Plan, agent: &Settings) -> Result<Plan, Invalid> {
    let mut checked = Ok(());
    for index in 0..plan.channels.len() {
        if plan.channels[index].kind == KAFKA.name {
            let own = agent.under("channels").under(&plan.channels[index].name);
            checked = checked.and(expand_one(&mut plan, index, &own));
        }
    }
    checked.map(|()| plan)
}

/// The producer and the consumer.
type Ends = (Box<dyn Sink>, Box<dyn Source>);

/// The first log `is_fed` if it has a source.
fn ends(own: &Settings, is_fed: bool) -> Result<Ends, Invalid> {
    let strays = kafka::refuse_stray_security(own, &[Role::Producer, Role::Consumer]);
    let property = kafka::current(own, &TOPIC, &OLD_TOPIC);
    let topic = own.optional(property).unwrap_or_else(|| own.get(&TOPIC));
    let named = kafka::check_topic(own, property.declaration.name, &topic);
    let (is_flume_event, reads_all) = (own.get(&FLUME_FORMAT), own.get(&OLD_RESET));

    // In a drain, the producer is dropped once all events are in the topic.
    let alive = Arc::new(());
    let watch = Arc::downgrade(&alive);
    let is_written = Box::new(move || watch.strong_count() == 0);
    let producer = sink::kafka::for_channel(own, &topic, is_flume_event, is_fed, alive);
    let consumer = source::kafka::for_channel(own, &topic, is_flume_event, reads_all, is_written);
    strays.and(named)?;
    Ok((producer?, consumer?))
}

fn expand_one(plan: &mut Plan, front: usize, own: &Settings) -> Result<(), Invalid> {
    let is_fed = plan.sources.iter().any(|it| it.channels.contains(&front));
    let (producer, consumer) = ends(own, is_fed)?;
    let name = |part: &str| format!("{}.{part}", plan.channels[front].name);
    let [of_producer, of_consumer, of_back] = ["producer", "consumer", "fetched"].map(name);
    let is_taken = plan.sinks.iter().any(|it| it.who.name == of_producer)
        || plan.sources.iter().any(|it| it.name == of_consumer)
        || plan.channels.iter().any(|it| it.name == of_back);
    if is_taken {
        let message = format!(
            "this channel needs the names `{of_producer}`, `{of_consumer}` and `{of_back}`"
        );
        return Err(own.error("type", message, "rename the component that has one of them"));
    }
    if plan.sinks.iter().any(|sink| sink.channel == front) {
        let back = plan.channels.len();
        let sinks = plan.sinks.iter_mut().filter(|sink| sink.channel == front);
        sinks.for_each(|sink| sink.channel = back);
        plan.channels.push(ChannelPlan {
            name: of_back,
            kind: KAFKA.name,
            settings: plan.channels[front].settings.clone(),
        });
        plan.sources.push(SourcePlan {
            interceptors: Chain {
                source: of_consumer.clone(),
                links: Vec::new(),
            },
            name: of_consumer,
            twin: None,
            kind: KAFKA.name,
            source: consumer,

            selector: selector::sole_channel(),
            channels: vec![back],
            signature: own.signature(),
        });
    }
    plan.sinks.push(SinkPlan {
        who: SinkName {
            name: of_producer,
            kind: KAFKA.name.into(),
        },
        sink: producer,
        channel: front,
        signature: own.signature(),
    });
    Ok(())
}
