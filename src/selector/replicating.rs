//! The `replicating` selector.

use super::{CHANNELS, Routed, Selector, Target};
use crate::config::{Component, Invalid, Property, Settings};
use crate::event::Batch;

const OPTIONAL: Property<Vec<String>> = Property::new(
    "selector.optional",
    "Channels that are skipped while they are full, or their disk fails. The events that they miss are counted.",
);

pub const REPLICATING: Component<Box<dyn Selector>> = Component {
    name: "replicating",
    class: "org.apache.flume.channel.ReplicatingChannelSelector",
    doc: "Puts every event into all of the source's channels, in one atomic commit.",
    properties: &[OPTIONAL.declaration],
    build,
};

struct Replicating {
    targets: Vec<Target>,
}

fn build(settings: &Settings) -> Result<Box<dyn Selector>, Invalid> {
    let channels = settings.require(&CHANNELS)?;
    let optional = settings.optional(&OPTIONAL).unwrap_or_default();
    for name in optional.iter().filter(|name| !channels.contains(name)) {
        let message = format!("`{name}` is not one of this source's channels, and is ignored");
        settings.warn(
            OPTIONAL.declaration.name,
            message,
            "add it to `channels`, or remove it here",
        );
    }
    if let Some((key, _)) = settings.under("selector.mapping").entries().next() {
        let message = "this source replicates, so its mappings are ignored";
        settings.warn(
            &format!("selector.mapping.{key}"),
            message,
            "set `selector.type = multiplexing`",
        );
    }
    let target = |(channel, name)| Target {
        channel,
        optional: optional.contains(name),
    };
    let targets = channels.iter().enumerate().map(target).collect();
    Ok(Box::new(Replicating { targets }))
}

/// The selector of a source that has one channel.
pub fn sole_channel() -> Box<dyn Selector> {
    let targets = vec![Target {
        channel: 0,
        optional: false,
    }];
    Box::new(Replicating { targets })
}

impl Selector for Replicating {
    fn route(&self, batch: Batch, routed: &mut Vec<Routed>) {
        routed.push(Routed {
            batch,
            targets: self.targets.clone(),
            rejected: None,
        });
    }

    fn is_always_optional(&self, channel: usize) -> bool {
        self.targets[channel].optional
    }
}
