//! Decides whose stored state a source may take over.
//!
//! To go on from another's position is to skip what that one has read, which is right only if it
//! went to all channels of the taker. A source's state is in the logs of its required channels, so
//! those logs tell. In doubt nothing is offered, and the input is read again.

use std::collections::BTreeMap;

use wal::{Epoch, Owned, Store};

use crate::channel::status::{self, Run};
use crate::plan::{Plan, SourcePlan};
use crate::source::Saved;

/// What the sources of a store have stored, as of before the channels of a plan are started.
pub struct Estate {
    /// The states of sources that are no longer configured, oldest first.
    orphans: Vec<(String, Owned)>,
    /// Of each source's state, what is about files that it no longer reads.
    left_behind: Vec<(String, Owned)>,
    /// The plan's logs in its order, and then the retired ones.
    logs: Vec<Log>,
    configured: usize,
}

struct Log {
    name: String,
    /// How new its copy of each owner's state is.
    epochs: BTreeMap<String, Epoch>,
    last_run: Run,
}

impl Estate {
    pub fn of(plan: &Plan, store: &Store) -> Estate {
        let configured = |owner: &str| plan.sources.iter().find(|it| it.owner() == owner);
        let has_taker = |owner: &str| plan.sources.iter().any(|it| it.owner() != owner);
        let all = store.newest_values(|owner| owner.starts_with("source ") && has_taker(owner));
        let (mut orphans, mut left_behind) = (Vec::new(), Vec::new());
        for (owner, mut owned) in all {
            match configured(&owner) {
                Some(plan) => owned.values = plan.source.left_behind(owned.values),
                None => orphans.push((owner.clone(), owned.clone())),
            }
            left_behind.push((owner, owned));
        }
        orphans.sort_by_key(|(_, owned)| owned.epoch);

        let in_use = plan.channels.iter().map(|it| &it.name).zip(&store.views);
        let retired = (store.retired.iter()).filter_map(|it| Some((&it.name, it.view.as_ref()?)));
        let logs = in_use.chain(retired).map(|(name, view)| {
            let (name, state) = (name.clone(), view.state());
            Log {
                name,
                last_run: status::run(&state),
                epochs: state
                    .owners
                    .iter()
                    .map(|(owner, it)| (owner.clone(), it.epoch))
                    .collect(),
            }
        });
        Estate {
            orphans,
            left_behind,
            logs: logs.collect(),
            configured: plan.channels.len(),
        }
    }

    /// The states that `taker` may have had under another name, the likeliest last.
    pub fn orphans_for(&self, taker: &SourcePlan) -> Vec<(String, Owned)> {
        // What a listener stores makes it skip only what a client sends twice.
        let listens = taker.source.endpoint().is_some();
        let (mut fed, mut renamed) = (Vec::new(), Vec::new());
        for orphan in &self.orphans {
            let Some(name) = orphan.0.strip_prefix(&taker.owner_prefix()) else {
                continue;
            };
            if listens || self.unfed(taker, orphan).next().is_none() {
                fed.push(orphan.clone());
            } else if self.has_gained_channels(taker, name, orphan)
                || (self.unfed(taker, orphan))
                    .all(|log| self.is_renamed((name, orphan), (&taker.name, log)))
            {
                renamed.push(orphan.clone());
            }
        }
        renamed.extend(fed);
        renamed
    }

    /// What was left behind by sources that fed all channels of `taker`.
    pub fn left_for(&self, taker: &SourcePlan) -> Vec<Saved> {
        let left = self.left_behind.iter();
        let offered = left.filter(|giver| self.unfed(taker, giver).next().is_none());
        offered.map(|(_, owned)| owned.values.clone()).collect()
    }

    /// The logs of `taker` that may lack some of what `giver` has read.
    fn unfed(&self, taker: &SourcePlan, giver: &(String, Owned)) -> impl Iterator<Item = &Log> {
        let keepers = taker.keepers().into_iter();
        let logs = keepers.map(|at| &self.logs[taker.channels[at]]);
        logs.filter(|log| !log.holds(giver))
    }

    /// Whether `taker` has come in the very edit that took away `source`, and goes on feeding one of
    /// its channels. Its other channels are then like those that any source is given.
    fn has_gained_channels(
        &self,
        taker: &SourcePlan,
        source: &str,
        state: &(String, Owned),
    ) -> bool {
        let mut logs = taker
            .keepers()
            .into_iter()
            .map(|at| &self.logs[taker.channels[at]]);
        // A kill may have cut short a start with the new name.
        logs.any(|log| log.holds(state) && (log.was_fed_by(source) || log.was_fed_by(&taker.name)))
    }

    /// Whether `taker` and its channel `new` have come in the very edit that took away `source` and
    /// a channel which it fed.
    fn is_renamed(
        &self,
        (source, state): (&str, &(String, Owned)),
        (taker, new): (&str, &Log),
    ) -> bool {
        self.logs[self.configured..].iter().any(|old| {
            let is_later = |log: &Log| log.last_run.started_ms > old.last_run.started_ms;
            // A kill may have cut short a start with the new names.
            let is_this_edit =
                |log: &Log| log.ran_with(new) && (!is_later(new) || new.was_fed_by(taker));
            let ran_between = |log: &Log| is_later(log) && !log.ran_with(old) && !is_this_edit(log);
            old.holds(state)
                && old.was_fed_by(source)
                && !old.ran_with(new)
                && !self.logs.iter().any(ran_between)
        })
    }
}

impl Log {
    fn holds(&self, (owner, newest): &(String, Owned)) -> bool {
        self.epochs.get(owner) >= Some(&newest.epoch)
    }

    fn was_fed_by(&self, source: &str) -> bool {
        self.last_run.sources.iter().any(|it| it.name == source)
    }

    /// Whether `other` was configured when this one last was.
    fn ran_with(&self, other: &Log) -> bool {
        let mut neighbours = self.last_run.neighbours.iter();
        self.name == other.name || neighbours.any(|(name, _)| *name == other.name)
    }
}
