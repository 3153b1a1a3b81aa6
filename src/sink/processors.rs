//! Flume's sink processors: the types of sink group.
//!
//! One is built from the settings of its group, so its properties start with `processor.`.

use crate::channel::{Order, Sharing};
use crate::config::{Component, Invalid, Property, Settings, Value};

/// The members of a group.
pub const SINKS: Property<Vec<String>> =
    Property::new("sinks", "The group's sinks, separated by blanks.");

const IN_DOUBT_TIMEOUT: Property<u64> = Property::new(
    "processor.inDoubtTimeout",
    "Milliseconds after which events that a failed sink may have delivered go to another sink, and \
     count as possible repeats. By default they wait for their own.",
);
const PRIORITY: Property<i64> = Property::new(
    "processor.priority.*",
    "A sink's priority; the highest is used. The default is -1, -2, ... in the order of `sinks`.",
);
const MAX_PENALTY: Property<u64> = Property::new(
    "processor.maxpenalty",
    "The longest rest of a failing sink, in milliseconds.",
)
.default("30000");
const SELECTOR: Property<Order> = Property::new(
    "processor.selector",
    "`round_robin` or `random`, among the sinks that are not busy.",
)
.default("round_robin");
const BACKOFF: Property<bool> = Property::new(
    "processor.backoff",
    "Whether a failing sink rests for longer than the usual 2 s.",
)
.default("false");
const MAX_TIME_OUT: Property<u64> = Property::new(
    "processor.selector.maxTimeOut",
    "The longest such rest, in milliseconds.",
)
.default("30000");

/// The built-in types.
pub const TYPES: &[Component<Sharing>] = &[
    Component {
        name: "default",
        class: "org.apache.flume.sink.DefaultSinkProcessor",
        doc: "A group of one sink, which is the same as none.",
        properties: &[],
        build: |settings| {
            if settings.require(&SINKS)?.len() > 1 {
                let message = "the `default` processor takes one sink";
                return Err(settings.error(
                    "processor.type",
                    message,
                    "write `failover` or `load_balance`",
                ));
            }
            Ok(sharing(settings, Order::RoundRobin, 0))
        },
    },
    Component {
        name: "failover",
        class: "org.apache.flume.sink.FailoverSinkProcessor",
        doc: "Sends new events to the working sink of the highest priority.",
        properties: &[
            PRIORITY.declaration,
            MAX_PENALTY.declaration,
            IN_DOUBT_TIMEOUT.declaration,
        ],
        build: failover,
    },
    Component {
        name: "load_balance",
        class: "org.apache.flume.sink.LoadBalancingSinkProcessor",
        doc: "Spreads batches over its sinks, which work side by side.",
        properties: &[
            SELECTOR.declaration,
            BACKOFF.declaration,
            MAX_TIME_OUT.declaration,
            IN_DOUBT_TIMEOUT.declaration,
        ],
        build: |settings| {
            let max_rest_ms = settings.get(&MAX_TIME_OUT) * u64::from(settings.get(&BACKOFF));
            Ok(sharing(settings, settings.get(&SELECTOR), max_rest_ms))
        },
    },
];

fn failover(settings: &Settings) -> Result<Sharing, Invalid> {
    let (sinks, mut given) = (settings.require(&SINKS)?, settings.each(&PRIORITY));
    let mut defaults = (1..).map(|n: i64| -n);
    let priority = |sink: &String| {
        given
            .remove(sink)
            .unwrap_or_else(|| Ok(defaults.next().unwrap_or(0)))
    };
    let priorities = sinks.iter().map(priority).collect::<Result<_, _>>()?;
    for name in given.keys() {
        let message = format!("`{name}` is not a sink of this group, so its priority is ignored");
        settings.warn(
            &format!("processor.priority.{name}"),
            message,
            "add it to `sinks`, or remove the line",
        );
    }
    Ok(sharing(
        settings,
        Order::Priority(priorities),
        settings.get(&MAX_PENALTY),
    ))
}

fn sharing(settings: &Settings, order: Order, max_rest_ms: u64) -> Sharing {
    Sharing {
        order,
        max_rest_ms,
        in_doubt_timeout_ms: settings.optional(&IN_DOUBT_TIMEOUT),
    }
}

impl Value for Order {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "round_robin" => Ok(Order::RoundRobin),
            "random" => Ok(Order::Random),
            _ => Err("round_robin or random".into()),
        }
    }
}
