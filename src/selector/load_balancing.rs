//! The `load_balancing` selector.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{CHANNELS, Routed, Selector, Target};
use crate::config::{Component, Property, Value};
use crate::event::Batch;

const POLICY: Property<Policy> =
    Property::new("selector.policy", "`round_robin` or `random`.").default("round_robin");

pub const LOAD_BALANCING: Component<Box<dyn Selector>> = Component {
    name: "load_balancing",
    class: "org.apache.flume.channel.LoadBalancingChannelSelector",
    doc: "Puts each event into one of the source's channels. The source waits while any is full.",
    properties: &[POLICY.declaration],
    build: |settings| {
        Ok(Box::new(LoadBalancing {
            policy: settings.get(&POLICY),
            channels: settings.require(&CHANNELS)?.len(),
            dealt: AtomicUsize::new(0),
        }))
    },
};

enum Policy {
    RoundRobin,
    Random,
}

struct LoadBalancing {
    policy: Policy,
    channels: usize,
    /// The events so far, so that the turns go on from batch to batch.
    dealt: AtomicUsize,
}

impl Value for Policy {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "round_robin" => Ok(Policy::RoundRobin),
            "random" => Ok(Policy::Random),
            _ => Err("round_robin or random".into()),
        }
    }
}

impl Selector for LoadBalancing {
    fn route(&self, batch: Batch, routed: &mut Vec<Routed>) {
        let dealt = self.dealt.fetch_add(batch.len(), Ordering::Relaxed) % self.channels;
        let mut rng = fastrand::Rng::new();
        let mut chosen = vec![Vec::new(); self.channels];
        for index in 0..batch.len() {
            let channel = match self.policy {
                Policy::RoundRobin => (dealt + index) % self.channels,
                Policy::Random => rng.usize(..self.channels),
            };
            chosen[channel].push(index);
        }
        let chosen = chosen.iter().enumerate().filter(|(_, of)| !of.is_empty());
        routed.extend(chosen.map(|(channel, indices)| Routed {
            batch: batch.select(indices),
            targets: vec![Target {
                channel,
                optional: false,
            }],
            rejected: None,
        }));
    }
}
