//! Warns of a batch size for which Flume would drop a source or a sink.

use super::Registry;
use super::registry::find;
use crate::config::{Component, Settings};

/// The types of channel that have a `transactionCapacity` in Flume, with its default.
const DEFAULTS: [(&str, u64); 3] = [
    ("memory", 100),
    ("file", 10_000),
    ("spillablememory", 10_000),
];

pub fn check(agent: &Settings, registry: &Registry) {
    check_section(agent, ("sources", "channels"), &registry.sources, registry);
    check_section(agent, ("sinks", "channel"), &registry.sinks, registry);
}

fn check_section<T>(
    agent: &Settings,
    (section, channels): (&str, &str),
    types: &[Component<T>],
    registry: &Registry,
) {
    let members = agent.under(section);
    for name in words(agent, section) {
        let own = members.under(name);
        let Some((key, size)) = batch_size(&own, types) else {
            continue;
        };
        for channel in words(&own, channels) {
            let capacity = capacity(agent, channel, registry);
            if let Some(capacity) = capacity.filter(|&capacity| size > capacity) {
                own.warn(
                    key,
                    format!(
                        "`{key}` is above the `transactionCapacity` of channel `{channel}`, which is \
                         {capacity}. That does no harm here, but Flume would not run `{name}`"
                    ),
                    "lower the one or raise the other, if the file is to work in Flume too",
                );
                break;
            }
        }
    }
}

fn words<'a>(settings: &Settings<'a>, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let text = settings.peek(key).unwrap_or_default();
    text.split_whitespace().take(super::components::MAX_LISTED)
}

fn batch_size<T>(own: &Settings, types: &[Component<T>]) -> Option<(&'static str, u64)> {
    let keys = find(types, own.peek("type")?)?.properties.iter();
    keys.map(|declaration| declaration.name)
        .filter(|key| key.to_lowercase().replace('-', "").ends_with("batchsize"))
        .find_map(|key| Some((key, own.peek(key)?.parse().ok()?)))
}

fn capacity(agent: &Settings, channel: &str, registry: &Registry) -> Option<u64> {
    let value = |key| agent.peek(&format!("channels.{channel}.{key}"));
    let kind = find(&registry.channels, value("type")?)?.name;
    let (_, default) = DEFAULTS.into_iter().find(|(name, _)| *name == kind)?;
    let given = value("transactionCapacity").and_then(|text| text.parse().ok());
    Some(given.unwrap_or(default))
}
