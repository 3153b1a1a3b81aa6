//! The `multiplexing` selector.

use std::collections::{BTreeMap, BTreeSet};

use super::{CHANNELS, Routed, Selector, Target};
use crate::config::{Component, Invalid, Property, Settings};
use crate::event::{Batch, Column};

const HEADER: Property<String> =
    Property::new("selector.header", "The header whose value decides.")
        .default("flume.selector.header");
const MAPPING: Property<Vec<String>> = Property::new(
    "selector.mapping.*",
    "The channels of events with exactly this value.",
);
const OPTIONAL: Property<Vec<String>> = Property::new(
    "selector.optional.*",
    "Further channels for this value, which are skipped while they are full, or their disk fails.",
);
const DEFAULT: Property<Vec<String>> = Property::new(
    "selector.default",
    "The channels of events that have no mapping. Without it they are dropped, counted and logged.",
);

pub const MULTIPLEXING: Component<Box<dyn Selector>> = Component {
    name: "multiplexing",
    class: "org.apache.flume.channel.MultiplexingChannelSelector",
    doc: "Chooses each event's channels by the value of a header.",
    properties: &[
        HEADER.declaration,
        MAPPING.declaration,
        OPTIONAL.declaration,
        DEFAULT.declaration,
    ],
    build,
};

/// How much of a value that has no channel goes into the log.
const SHOWN_CHARS: usize = 60;

struct Multiplexing {
    header: String,
    by_value: BTreeMap<String, Vec<Target>>,
    default: Vec<Target>,
    channels: usize,
}

fn build(settings: &Settings) -> Result<Box<dyn Selector>, Invalid> {
    let channels = settings.require(&CHANNELS)?;
    let resolve = |key: &str, names: Vec<String>, optional| {
        let target = |name: String| match channels.iter().position(|known| *known == name) {
            Some(channel) => Ok(Target { channel, optional }),
            None => Err(settings.error(
                key,
                format!("`{name}` is not one of this source's channels"),
                "add it to the source's `channels`, or remove it here",
            )),
        };
        names.into_iter().map(target).collect::<Result<Vec<_>, _>>()
    };
    let resolve_each = |property: &Property<Vec<String>>, optional| {
        let each = settings.each(property).into_iter().map(|(value, names)| {
            let key = property.declaration.name.replace('*', &value);
            Ok((value, resolve(&key, names?, optional)?))
        });
        // All are tried first, so that every mistake is found.
        Vec::from_iter(each)
            .into_iter()
            .collect::<Result<BTreeMap<_, _>, Invalid>>()
    };
    let default = settings.optional(&DEFAULT).unwrap_or_default();
    let default = resolve(DEFAULT.declaration.name, default, false);
    let (required, optional) = (resolve_each(&MAPPING, false), resolve_each(&OPTIONAL, true));
    let (default, mut by_value) = (default?, required?);
    for (value, mut further) in optional? {
        let targets = by_value.entry(value).or_insert_with(|| default.clone());
        further.retain(|target| targets.iter().all(|known| known.channel != target.channel));
        targets.extend(further);
    }
    if default.is_empty() && by_value.is_empty() {
        let message = "this selector has no mapping and no default, so it would drop every event";
        let remedy = "add `selector.mapping.VALUE` or `selector.default`";
        return Err(settings.error("selector.type", message, remedy));
    }
    Ok(Box::new(Multiplexing {
        header: settings.get(&HEADER),
        by_value,
        default,
        channels: channels.len(),
    }))
}

impl Selector for Multiplexing {
    fn route(&self, batch: Batch, routed: &mut Vec<Routed>) {
        let column = batch.header(&self.header);
        let value = |index| column.and_then(|column| column.get(index));
        let Some(Column::Each(_)) = column else {
            let targets = self.targets(value(0)).to_vec();
            let rejected = targets
                .is_empty()
                .then(|| self.why_nowhere(value(0)).into());
            return routed.push(Routed {
                batch,
                targets,
                rejected,
            });
        };
        // Events are gathered by channel, not by value, so that each channel gets them in order.
        // The batch waits for a channel that any of its events requires, so all may go along.
        let mut chosen = vec![(Vec::new(), true); self.channels];
        let mut nowhere = Vec::new();
        for index in 0..batch.len() {
            let targets = self.targets(value(index));
            nowhere.extend(targets.is_empty().then_some(index));
            for target in targets {
                let (indices, optional) = &mut chosen[target.channel];
                indices.push(index);
                *optional &= target.optional;
            }
        }
        let mut selections: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (channel, (indices, optional)) in chosen.into_iter().enumerate() {
            selections
                .entry(indices)
                .or_default()
                .push(Target { channel, optional });
        }
        selections.remove(&Vec::new());
        routed.extend(selections.into_iter().map(|(indices, targets)| Routed {
            batch: batch.select(&indices),
            targets,
            rejected: None,
        }));
        routed.extend(nowhere.first().map(|&first| Routed {
            batch: batch.select(&nowhere),
            targets: Vec::new(),
            rejected: Some(self.why_nowhere(value(first)).into()),
        }));
    }

    fn is_always_optional(&self, channel: usize) -> bool {
        let targets = self.by_value.values().flatten().chain(&self.default);
        let kinds = targets
            .filter(|to| to.channel == channel)
            .map(|to| to.optional);
        BTreeSet::from_iter(kinds) == [true].into()
    }
}

impl Multiplexing {
    fn targets(&self, value: Option<&str>) -> &[Target] {
        let mapped = value.and_then(|value| self.by_value.get(value));
        mapped.unwrap_or(&self.default)
    }

    fn why_nowhere(&self, value: Option<&str>) -> String {
        let case = match value.map(|value| String::from_iter(value.chars().take(SHOWN_CHARS))) {
            Some(value) => format!("is {value:?}, which has no mapping"),
            None => "is missing".into(),
        };
        format!(
            "the header {:?} {case}, and there is no selector.default",
            self.header
        )
    }
}
