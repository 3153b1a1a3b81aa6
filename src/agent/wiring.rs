//! Connects a plan's components to an open store. Nothing runs yet: the agent gives each part a
//! thread, and the simulation steps them itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use wal::Store;
use wal::disk::Disk;

use super::estate::Estate;
use super::outline::Kept;
use crate::channel::status::{Feed, Run};
use crate::channel::{Channel, Committer, Delivery, Inlet, Seat, Signal};
use crate::inspect::Lag;
use crate::plan::{Plan, SourcePlan};
use crate::source::{Intake, Source};

/// The parts of an agent that are yet to be started.
pub struct Wiring {
    /// One for each new group of channels.
    pub committers: Vec<Arc<Committer>>,
    /// All channels, in the order of the plan.
    pub channels: Vec<Channel>,
    /// Each new source with its intake.
    pub sources: Vec<(Box<dyn Source>, Intake)>,
    /// For each of those, what measures its lag.
    pub lags: Vec<Option<Lag>>,
    /// Each new sink, by name.
    pub deliveries: Vec<(String, Delivery)>,
}

impl Wiring {
    /// Wires `plan` to `store`, which was opened for [its logs](super::Home::logs).
    pub fn new(plan: Plan, store: &mut Store, disk: &Arc<dyn Disk>, draining: bool) -> Wiring {
        Wiring::beside(&Kept::default(), &[], plan, store, disk, draining)
    }

    /// As [`new`](Self::new), but for what is `kept`, whose channels are `running`.
    pub(super) fn beside(
        kept: &Kept,
        running: &[Channel],
        mut plan: Plan,
        store: &mut Store,
        disk: &Arc<dyn Disk>,
        draining: bool,
    ) -> Wiring {
        let estate = Estate::of(&plan, store);
        let (committers, channels) = channels(kept, running, &plan, store, disk);
        for (index, channel) in channels.iter().enumerate() {
            channel.start(place_of(&plan, index), &kept.sources);
        }

        let source = |plan: SourcePlan| {
            let own = plan.channels.iter().map(|&index| channels[index].clone());
            let inlet = Inlet::new(
                plan.owner(),
                own.collect(),
                plan.keepers(),
                Signal::default(),
            );
            let bequest = estate.bequest_for(&plan);
            let intake = Intake::new(plan.name, inlet, plan.interceptors, plan.selector);
            (plan.source, intake.with(bequest, draining))
        };
        plan.sources
            .retain(|source| !kept.sources.contains(&source.name));
        let lag = |source: &mut SourcePlan| {
            let keeper = channels[source.channels[source.keepers()[0]]]
                .view()
                .clone();
            Some(Lag::new(source.twin.take()?, source.owner(), keeper))
        };
        let lags = plan.sources.iter_mut().map(lag).collect();
        let sources = plan.sources.drain(..).map(source).collect();
        Wiring {
            committers,
            sources,
            lags,
            deliveries: deliveries(kept, plan, &channels),
            channels,
        }
    }
}

/// What the channel with this index lies between.
fn place_of(plan: &Plan, channel: usize) -> Run {
    let sinks = plan.sinks.iter().filter(|sink| sink.channel == channel);
    let feeds_both = |other| {
        (plan.sources.iter())
            .any(|source| source.channels.contains(&channel) && source.channels.contains(&other))
    };
    let others = plan
        .channels
        .iter()
        .enumerate()
        .filter(|(other, _)| *other != channel);
    Run {
        kind: plan.channels[channel].kind.to_owned(),
        sources: plan
            .sources
            .iter()
            .filter_map(|source| feed(source, channel))
            .collect(),
        sinks: sinks.map(|sink| sink.who.clone()).collect(),
        neighbours: others
            .map(|(other, own)| (own.name.clone(), feeds_both(other)))
            .collect(),
        ..Run::default()
    }
}

/// `source` as the channel with this index sees it, if it feeds that.
fn feed(source: &SourcePlan, channel: usize) -> Option<Feed> {
    let at = source.channels.iter().position(|&own| own == channel)?;
    Some(Feed {
        name: source.name.clone(),
        kind: source.kind.to_owned(),
        optional: source.selector.is_always_optional(at),
    })
}

fn channels(
    kept: &Kept,
    running: &[Channel],
    plan: &Plan,
    store: &mut Store,
    disk: &Arc<dyn Disk>,
) -> (Vec<Arc<Committer>>, Vec<Channel>) {
    let mut committers = Vec::new();
    let mut channels = running.to_vec();
    for group in plan
        .groups()
        .iter()
        .filter(|group| !kept.channels.contains(&plan.channels[group[0]].name))
    {
        let members = group.iter().map(|&index| &plan.channels[index]);
        let members = members.map(|channel| (channel.name.clone(), channel.settings.clone()));
        let (committer, new) = Committer::new(disk.clone(), store.group(group), members.collect());
        committers.push(committer);
        channels.extend(new);
    }
    channels.sort_by_key(|channel| {
        plan.channels
            .iter()
            .position(|planned| planned.name == channel.name())
    });
    (committers, channels)
}

fn deliveries(kept: &Kept, plan: Plan, channels: &[Channel]) -> Vec<(String, Delivery)> {
    let mut seats = BTreeMap::new();
    for group in plan.sink_groups {
        let of_members: Vec<_> = group
            .members
            .iter()
            .map(|&index| plan.sinks[index].channel)
            .collect();
        seats.extend(
            group
                .members
                .into_iter()
                .zip(group.sharing.seats(&of_members)),
        );
    }
    let new = plan
        .sinks
        .into_iter()
        .enumerate()
        .filter(|(_, sink)| !kept.sinks.contains(&sink.who.name));
    new.map(|(index, sink)| {
        let (channel, seat) = (
            channels[sink.channel].clone(),
            seats.remove(&index).unwrap_or_else(Seat::alone),
        );
        (
            sink.who.name.clone(),
            Delivery::new(channel, sink.who, sink.sink, seat),
        )
    })
    .collect()
}
