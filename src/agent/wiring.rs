//! Connects a plan's components to an open store. Nothing runs yet: the agent gives each part a
//! thread, and the simulation steps them itself.

use std::sync::Arc;

use wal::Store;
use wal::disk::Disk;

use crate::channel::{Channel, Committer, Delivery, Inlet, Signal};
use crate::plan::{Plan, SourcePlan};
use crate::source::{Intake, Source};

/// The parts of an agent.
pub struct Wiring {
    /// One for each group of channels.
    pub committers: Vec<Arc<Committer>>,
    /// In the order of the plan.
    pub channels: Vec<Channel>,
    /// Each source with its intake.
    pub sources: Vec<(Box<dyn Source>, Intake)>,
    /// Each sink, by name.
    pub deliveries: Vec<(String, Delivery)>,
}

impl Wiring {
    /// Wires `plan` to `store`, which was opened for [its logs](super::Home::logs).
    pub fn new(plan: Plan, store: &mut Store, disk: &Arc<dyn Disk>, draining: bool) -> Wiring {
        let mut committers = Vec::new();
        let mut numbered = Vec::new();
        for group in plan.groups() {
            let members = group.iter().map(|&index| &plan.channels[index]);
            let members = members.map(|channel| (channel.name.clone(), channel.settings.clone()));
            let (committer, channels) =
                Committer::new(disk.clone(), store.group(&group), members.collect());
            committers.push(committer);
            numbered.extend(group.into_iter().zip(channels));
        }
        numbered.sort_by_key(|(index, _)| *index);
        let channels: Vec<_> = numbered.into_iter().map(|(_, channel)| channel).collect();
        for (index, channel) in channels.iter().enumerate() {
            let sinks = plan.sinks.iter().filter(|sink| sink.channel == index);
            channel.start(&sinks.map(|sink| sink.who.clone()).collect::<Vec<_>>());
        }

        let mut orphans: Vec<_> = store.newest_values().into_iter().collect();
        orphans.retain(|(owner, _)| plan.sources.iter().all(|source| source.owner() != *owner));
        orphans.sort_by_key(|(_, owned)| owned.epoch);
        let source = |plan: SourcePlan| {
            let own = plan.channels.iter().map(|&index| channels[index].clone());
            let inlet = Inlet::new(
                plan.owner(),
                own.collect(),
                plan.keepers(),
                Signal::default(),
            );
            let alike = orphans
                .iter()
                .filter(|(owner, _)| owner.starts_with(&plan.owner_prefix()));
            let orphaned = alike.map(|(_, owned)| owned.values.clone()).collect();
            let interceptors = plan
                .interceptors
                .into_iter()
                .map(|(_, interceptor)| interceptor);
            let intake = Intake::new(plan.name, inlet, interceptors.collect(), plan.selector);
            (plan.source, intake.with(orphaned, draining))
        };
        let sources = plan.sources.into_iter().map(source).collect();
        let deliveries = plan.sinks.into_iter().map(|sink| {
            let channel = channels[sink.channel].clone();
            (
                sink.who.name.clone(),
                Delivery::new(channel, sink.who, sink.sink),
            )
        });
        Wiring {
            committers,
            sources,
            deliveries: deliveries.collect(),
            channels,
        }
    }
}
