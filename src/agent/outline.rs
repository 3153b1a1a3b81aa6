//! What a plan consists of, to tell which parts of a running agent a new plan leaves as they are.

use std::collections::{BTreeMap, BTreeSet};

use crate::channel::{ChannelSettings, Guarantee};
use crate::plan::{Plan, SourcePlan};

/// The settings of each component, by name.
#[derive(Default)]
pub struct Outline {
    /// The channels that commit together.
    groups: Vec<BTreeMap<String, ChannelSettings>>,
    sources: BTreeMap<String, SourceOutline>,
    /// Each with its channel.
    sinks: BTreeMap<String, (String, String)>,
    /// The sources that were edited while their channels went on. A full channel may still hold up
    /// what they had read before, from files that they no longer follow.
    edited_in_place: BTreeSet<String>,
}

#[derive(PartialEq, Eq)]
struct SourceOutline {
    signature: String,
    owner: String,
    channels: Vec<String>,
    keepers: Vec<String>,
    has_position: bool,
    ports: Vec<u16>,
}

/// The names of the components that go on running.
#[derive(Default, Debug, PartialEq, Eq)]
pub struct Kept {
    /// Only whole groups are kept.
    pub channels: BTreeSet<String>,
    /// All their channels are kept.
    pub sources: BTreeSet<String>,
    /// Their channel is kept, and so is all of their sink group.
    pub sinks: BTreeSet<String>,
}

impl Outline {
    pub fn of(plan: &Plan) -> Outline {
        let name = |index: usize| plan.channels[index].name.clone();
        let channel = |index: usize| (name(index), plan.channels[index].settings.clone());
        let source = |source: &SourcePlan| SourceOutline {
            signature: source.signature.clone(),
            owner: source.owner(),
            channels: source.channels.iter().copied().map(name).collect(),
            keepers: source
                .keepers()
                .into_iter()
                .map(|at| name(source.channels[at]))
                .collect(),
            has_position: source.source.guarantee() == Guarantee::ExactlyOnce,
            ports: source
                .source
                .endpoint()
                .iter()
                .flat_map(|it| it.ports())
                .collect(),
        };
        let sinks = plan.sinks.iter().enumerate().map(|(index, sink)| {
            let signature = plan
                .sink_group_of(index)
                .map_or(&sink.signature, |group| &group.signature);
            (
                sink.who.name.clone(),
                (signature.clone(), name(sink.channel)),
            )
        });
        Outline {
            groups: plan
                .groups()
                .into_iter()
                .map(|group| group.into_iter().map(channel).collect())
                .collect(),
            sources: plan
                .sources
                .iter()
                .map(|plan| (plan.name.clone(), source(plan)))
                .collect(),
            sinks: sinks.collect(),
            edited_in_place: BTreeSet::new(),
        }
    }

    /// What stays of this in `new`. `has_values` tells whether any log holds state of an owner.
    pub fn kept_in(&self, new: &Outline, plan: &Plan, has_values: impl Fn(&str) -> bool) -> Kept {
        let is_edited = |(name, new): &(&String, &SourceOutline)| {
            new.has_position && self.sources.get(*name) != Some(*new)
        };
        let edited = Vec::from_iter(new.sources.iter().filter(is_edited).map(|(name, _)| name));
        // A source's state changes logs, or passes to another source, only while they are closed,
        // and none of its puts is under way.
        let stays = |name: &String, old: &SourceOutline, new: &SourceOutline| {
            let may_give = old.has_position && (old != new || self.edited_in_place.contains(name));
            let may_lose_files = may_give && edited.iter().any(|&other| other != name);
            old.owner == new.owner && old.keepers == new.keepers && !may_lose_files
        };
        let leaves = |(name, old): &(&String, &SourceOutline)| {
            new.sources.get(*name).map_or_else(
                || old.has_position || has_values(&old.owner),
                |new| !stays(name, old, new),
            )
        };
        let arrives = |(name, new): &(&String, &SourceOutline)| {
            self.sources
                .get(*name)
                .map_or_else(|| has_values(&new.owner), |old| !stays(name, old, new))
        };
        let moving = self
            .sources
            .iter()
            .filter(leaves)
            .chain(new.sources.iter().filter(arrives));
        let unsettled: BTreeSet<_> = moving.flat_map(|(_, source)| &source.keepers).collect();
        let is_kept = |group: &&BTreeMap<_, _>| {
            self.groups.contains(group) && !group.keys().any(|name| unsettled.contains(name))
        };
        let channels: BTreeSet<_> = new
            .groups
            .iter()
            .filter(is_kept)
            .flat_map(BTreeMap::keys)
            .cloned()
            .collect();

        let sources = new.sources.iter().filter(|&(name, source)| {
            self.sources.get(name) == Some(source)
                && source.channels.iter().all(|name| channels.contains(name))
        });
        let is_same = |&index: &usize| {
            let name = &plan.sinks[index].who.name;
            self.sinks.get(name) == new.sinks.get(name) && channels.contains(&new.sinks[name].1)
        };
        let with_its_group = |index: &usize| {
            plan.sink_group_of(*index)
                .map_or(is_same(index), |group| group.members.iter().all(is_same))
        };
        let sinks = (0..plan.sinks.len()).filter(with_its_group);
        Kept {
            sources: sources.map(|(name, _)| name.clone()).collect(),
            sinks: sinks
                .map(|index| plan.sinks[index].who.name.clone())
                .collect(),
            channels,
        }
    }

    /// Takes the place of `old`, whose `kept` parts go on.
    pub fn after(mut self, old: &Outline, kept: &Kept) -> Outline {
        let is_edited_in_place = |(name, source): &(&String, &SourceOutline)| {
            let was_edited = old.sources.get(*name).is_some_and(|old| old != *source);
            (was_edited || old.edited_in_place.contains(*name))
                && source.keepers.iter().all(|it| kept.channels.contains(it))
        };
        let edited = self.sources.iter().filter(is_edited_in_place);
        self.edited_in_place = edited.map(|(name, _)| name.clone()).collect();
        self
    }

    /// Whether it has `source`, with the same settings.
    pub fn has(&self, source: &SourcePlan) -> bool {
        (self.sources.get(&source.name)).is_some_and(|own| own.signature == source.signature)
    }

    /// Whether one of its sources has `port`.
    pub fn listens_on(&self, port: u16) -> bool {
        self.sources.values().any(|own| own.ports.contains(&port))
    }

    /// Whether `source` puts into `channel`.
    pub fn feeds(&self, source: &str, channel: &str) -> bool {
        let source = self.sources.get(source);
        source.is_some_and(|source| source.channels.iter().any(|name| name == channel))
    }

    /// Forgets all that is not `kept`.
    pub fn retain(&mut self, kept: &Kept) {
        self.groups
            .retain(|group| group.keys().all(|name| kept.channels.contains(name)));
        self.sources.retain(|name, _| kept.sources.contains(name));
        self.sinks.retain(|name, _| kept.sinks.contains(name));
    }

    /// Has the channels of `source` restart with the next plan, whatever that is.
    pub fn forget_channels_of(&mut self, source: &str) {
        let channels = self
            .sources
            .get(source)
            .map(|source| source.channels.clone());
        self.forget_channels(&channels.unwrap_or_default());
    }

    /// Has `channels` restart with the next plan, and so all of their groups.
    pub fn forget_channels(&mut self, channels: &[String]) {
        self.groups
            .retain(|group| !channels.iter().any(|name| group.contains_key(name)));
    }

    /// Has the sinks of `channels` restart with the next plan.
    pub fn forget_sinks_of(&mut self, channels: &[String]) {
        self.sinks
            .retain(|_, (_, channel)| !channels.contains(channel));
    }
}
