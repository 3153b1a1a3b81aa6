//! Decides whose stored state a source may take over.
//!
//! To go on from another's position is to skip what that one has read, which is right only if it
//! went to all channels of the taker. A source's state is in the logs of its required channels, so
//! those logs tell. In doubt nothing is offered, and the input is read again.

use std::collections::BTreeMap;
use std::sync::Arc;

use wal::{Epoch, LogView, Owned, Store};

use crate::channel::status::{self, Run};
use crate::plan::{Plan, SourcePlan};
use crate::source::{Bequest, Saved};

/// What the sources of a store have stored, as of before the channels of a plan are started.
pub struct Estate {
    /// Oldest first.
    givers: Vec<Giver>,
    /// The plan's logs in its order, and then the retired ones.
    logs: Vec<Log>,
    configured: usize,
}

/// A source's state as some log has it. A log that the source has ceased to feed has an older one.
struct Giver {
    owner: String,
    epoch: Epoch,
    /// Of a source that is still configured, only what is about files that it no longer reads.
    values: Arc<Saved>,
    /// Whether it is the last state of a source that is no longer configured.
    is_orphan: bool,
}

struct Log {
    name: String,
    /// How far each source has fed it.
    epochs: BTreeMap<String, Epoch>,
    last_run: Run,
}

impl Estate {
    pub fn of(plan: &Plan, store: &Store) -> Estate {
        let in_use = plan.channels.iter().map(|it| &it.name).zip(&store.views);
        let retired = (store.retired.iter()).filter_map(|it| Some((&it.name, it.view.as_ref()?)));
        let views = Vec::from_iter(in_use.chain(retired));
        let log = |&(name, view): &(&String, &LogView)| {
            let state = view.state();
            let owners = state.owners.iter();
            let fed = owners.filter(|(owner, _)| !store.has_just_adopted(state.log, owner));
            Log {
                name: name.clone(),
                last_run: status::run(&state),
                epochs: fed.map(|(owner, it)| (owner.clone(), it.epoch)).collect(),
            }
        };
        Estate {
            givers: givers(plan, views.iter().map(|&(_, view)| view)),
            logs: views.iter().map(log).collect(),
            configured: plan.channels.len(),
        }
    }

    pub fn bequest_for(&self, taker: &SourcePlan) -> Bequest {
        // What a listener stores makes it skip only what a client sends twice.
        let listens = taker.source.endpoint().is_some();
        let (mut bequest, mut likeliest) = (Bequest::default(), Vec::new());
        for giver in self.givers.iter().filter(|it| it.owner != taker.owner()) {
            let (values, orphans) = if listens || self.unfed(taker, giver).next().is_none() {
                (&mut bequest.left_behind, &mut likeliest)
            } else if (giver.is_orphan && self.has_gained_channels(taker, giver))
                || (self.unfed(taker, giver)).all(|log| self.is_renamed(giver, &taker.name, log))
            {
                (&mut bequest.guessed, &mut bequest.orphans)
            } else {
                bequest.foreign.push(giver.values.clone());
                continue;
            };
            values.push(Saved::clone(&giver.values));
            if giver.is_orphan && giver.owner.starts_with(&taker.owner_prefix()) {
                let (epoch, values) = (giver.epoch, Saved::clone(&giver.values));
                orphans.push((giver.owner.clone(), Owned { epoch, values }));
            }
        }
        bequest.orphans.extend(likeliest);
        bequest
    }

    fn logs_of(&self, taker: &SourcePlan) -> impl Iterator<Item = &Log> {
        let keepers = taker.keepers().into_iter();
        keepers.map(|at| &self.logs[taker.channels[at]])
    }

    /// The logs of `taker` that may lack some of what `giver` has read.
    fn unfed(&self, taker: &SourcePlan, giver: &Giver) -> impl Iterator<Item = &Log> {
        self.logs_of(taker).filter(|log| !log.holds(giver))
    }

    /// Whether `taker` has come in the very edit that took away `giver`, and goes on feeding one of
    /// its channels. Its other channels are then like those that any source is given.
    fn has_gained_channels(&self, taker: &SourcePlan, giver: &Giver) -> bool {
        // A kill may have cut short a start with the new name.
        self.logs_of(taker).any(|log| {
            log.holds(giver) && (log.was_fed_by(giver.name()) || log.was_fed_by(&taker.name))
        })
    }

    /// Whether `taker` and its channel `new` have come in the very edit that took away a channel
    /// which `giver` fed.
    fn is_renamed(&self, giver: &Giver, taker: &str, new: &Log) -> bool {
        self.logs[self.configured..].iter().any(|old| {
            let is_later = |log: &Log| log.last_run.started_ms > old.last_run.started_ms;
            // A kill may have cut short a start with the new names.
            let is_this_edit =
                |log: &Log| log.ran_with(new) && (!is_later(new) || new.was_fed_by(taker));
            let ran_between = |log: &Log| is_later(log) && !log.ran_with(old) && !is_this_edit(log);
            old.epochs.get(&giver.owner) == Some(&giver.epoch)
                && old.was_fed_by(giver.name())
                && !old.ran_with(new)
                && !self.logs.iter().any(ran_between)
        })
    }
}

fn givers<'a>(plan: &Plan, views: impl Iterator<Item = &'a LogView>) -> Vec<Giver> {
    let configured = |owner: &str| plan.sources.iter().find(|it| it.owner() == owner);
    let has_taker = |owner: &str| plan.sources.iter().any(|it| it.owner() != owner);
    let mut states = BTreeMap::new();
    for view in views {
        let state = view.state();
        let owners = state.owners.iter();
        for (owner, owned) in owners.filter(|(it, _)| it.starts_with("source ") && has_taker(it)) {
            let values = || match configured(owner) {
                Some(plan) => plan.source.left_behind(owned.values.clone()),
                None => owned.values.clone(),
            };
            (states.entry((owned.epoch, owner.clone()))).or_insert_with(values);
        }
    }
    let newest = BTreeMap::from_iter(states.keys().cloned().map(|(epoch, owner)| (owner, epoch)));
    let giver = |((epoch, owner), values): ((Epoch, String), _)| Giver {
        is_orphan: newest[&owner] == epoch && configured(&owner).is_none(),
        epoch,
        values: Arc::new(values),
        owner,
    };
    states.into_iter().map(giver).collect()
}

impl Giver {
    /// An owner is `source TYPE NAME`, and a name has no blank.
    fn name(&self) -> &str {
        self.owner.rsplit(' ').next().unwrap_or_default()
    }
}

impl Log {
    fn holds(&self, giver: &Giver) -> bool {
        self.epochs.get(&giver.owner) >= Some(&giver.epoch)
    }

    fn was_fed_by(&self, source: &str) -> bool {
        self.last_run.sources.iter().any(|it| it.name == source)
    }

    /// Whether `other` was configured when this one last was.
    fn ran_with(&self, other: &Log) -> bool {
        let mut neighbours = self.last_run.neighbours.iter();
        std::ptr::eq(self, other) || neighbours.any(|(name, _)| *name == other.name)
    }
}
