//! Takes events out of one log and appends them to others.
//!
//! Invariant: the round that appends events is the one that removes them, and a round is in all
//! its logs or in none.

use std::collections::{BTreeMap, BTreeSet};

use wal::{
    Change, ClaimId, Entry, FRAME_BYTES, LogView, Ranges, Rejection, Round, Sequence, State, Store,
};

use super::Action;
use crate::channel::{Failure, Fetcher, payload};
use crate::event::Batch;
use crate::plan::{Plan, SourcePlan};

/// What one round carries. The smallest log has room for it.
const ROUND_BYTES: usize = FRAME_BYTES;

/// Voiding it only counts.
const NO_CLAIM: ClaimId = ClaimId(u64::MAX);

/// Where events go. Logs are named by their indices in the store.
pub(super) enum Way<'a> {
    /// Into this log, as they are.
    Into(usize),
    /// Through the rest of the interceptors and the selector of a source, by the name of theirs.
    Through(BTreeMap<&'a str, &'a SourcePlan>),
}

/// A round in the making.
struct Load<'a> {
    views: &'a [LogView],
    /// Each with the number that its next event will get.
    entries: BTreeMap<usize, (Entry, Sequence)>,
    unrouted: u64,
    rejected_again: u64,
}

impl<'a> Way<'a> {
    /// The way of `travellers`, which are of `state`, in a store whose logs have these `names`.
    pub fn new(
        action: &Action,
        state: &'a State,
        travellers: &Ranges,
        names: &[&str],
        plan: Option<&'a Plan>,
    ) -> Result<Way<'a>, Failure> {
        let stand_in = match action {
            Action::Move { to, .. } => {
                let log = names.iter().position(|name| name == to);
                return Ok(Way::Into(
                    log.ok_or_else(|| format!("the agent has no channel {to:?}"))?,
                ));
            }
            Action::Requeue { source, .. } => source.as_ref(),
            _ => None,
        };
        let letters = travellers.iter().flat_map(|range| state.dead.within(range));
        let mut sources = BTreeMap::new();
        for origin in letters.filter_map(|(_, why)| why.origin.as_ref()) {
            let plan = plan.ok_or("some of these dead letters have yet to pass their source's interceptors; name the configuration with -f")?;
            let name = stand_in.unwrap_or(&origin.source);
            let source = plan.sources.iter().find(|source| source.name == *name);
            let source = source.ok_or_else(|| format!(
                "some of these dead letters have yet to pass the interceptors of source {name:?}, which the agent does not have; name another with --source"
            ))?;
            sources.insert(&*origin.source, source);
        }
        Ok(Way::Through(sources))
    }

    /// The logs that it can lead to.
    pub fn logs(&self) -> BTreeSet<usize> {
        match self {
            Way::Into(log) => BTreeSet::from([*log]),
            Way::Through(sources) => sources
                .values()
                .flat_map(|source| source.channels.iter().copied())
                .collect(),
        }
    }

    /// Sends `travellers` of the log `from`, whose state was `state`, and tells how many of them
    /// an interceptor rejected again. If they `may_repeat`, their new log counts them so.
    pub fn travel(
        &self,
        store: &mut Store,
        from: usize,
        state: &State,
        mut travellers: Ranges,
        may_repeat: bool,
    ) -> Result<u64, Failure> {
        let mut members = self.logs();
        members.insert(from);
        let members = Vec::from_iter(members);
        let (mut group, views) = (store.group(&members), &store.views);
        let (mut fetcher, all) = (Fetcher::new(&views[from]), travellers.count());
        let mut rejected_again = 0;
        while !travellers.is_empty() {
            let done = all - travellers.count();
            let halfway = |why: &dyn std::error::Error| {
                format!(
                    "only {done} of {all} events have gone: {why}. The others are where they were; run this again once that is over"
                )
            };
            let (events, damage) = fetcher
                .load(&mut travellers, ROUND_BYTES)
                .map_err(|why| halfway(&why))?;
            let mut load = Load {
                views,
                entries: BTreeMap::new(),
                unrouted: 0,
                rejected_again: 0,
            };
            for (batch, why) in events
                .numbered()
                .flat_map(|(first, batch)| runs(state, first, batch))
            {
                self.add(&mut load, batch, why)
                    .map_err(|why| halfway(&*why))?;
            }
            rejected_again += load.rejected_again;
            if let (Way::Into(log), true) = (self, may_repeat) {
                let possible_repeats = state.pending.among(events.numbers()).count();
                load.entry(*log).0.changes.push(Change::Void {
                    id: NO_CLAIM,
                    possible_repeats,
                });
            }
            let leaving = [
                Change::Move(events.numbers().clone()),
                Change::Unrouted(load.unrouted),
            ];
            load.entry(from).0.changes.extend(
                leaving
                    .into_iter()
                    .chain(damage.into_iter().map(Change::Damaged)),
            );
            let entries = load.entries.into_iter();
            let round =
                entries.map(|(log, (entry, _))| (members.partition_point(|&own| own < log), entry));
            let round = Round::from_iter(round);
            let _ = group.commit(&round).map_err(|why| halfway(&why))?;
            // It frees segments for the rounds to come. If it fails, the next of those says why.
            (0..members.len()).for_each(|log| drop(group.tidy(log)));
        }
        // The next opening seals the logs, if this cannot.
        let _ = group.close();
        Ok(rejected_again)
    }

    fn add(&self, load: &mut Load, batch: Batch, why: Option<&Rejection>) -> Result<(), Failure> {
        let (source, origin) = match (self, why.and_then(|why| why.origin.as_ref())) {
            (Way::Into(log), _) => {
                load.append(*log, &batch, why);
                return Ok(());
            }
            (Way::Through(sources), Some(origin)) => (sources[&*origin.source], origin),
            (Way::Through(_), None) => unreachable!("only letters with an origin take this way"),
        };
        let (mut passage, mut routed) =
            (source.interceptors.enter(batch, &origin.passed), Vec::new());
        passage.finish()?;
        for batch in passage.passed {
            source.selector.route(batch, &mut routed);
        }
        for (batch, why) in &passage.dead {
            load.rejected_again += batch.len() as u64;
            load.append(source.channels[source.keepers()[0]], batch, Some(why));
        }
        for routed in routed {
            if routed.targets.is_empty() {
                load.unrouted += routed.batch.len() as u64;
            }
            for target in &routed.targets {
                load.append(
                    source.channels[target.channel],
                    &routed.batch,
                    routed.rejected.as_ref(),
                );
            }
        }
        Ok(())
    }
}

impl Load<'_> {
    fn entry(&mut self, log: usize) -> &mut (Entry, Sequence) {
        let empty = || (Entry::default(), self.views[log].state().next);
        self.entries.entry(log).or_insert_with(empty)
    }

    fn append(&mut self, log: usize, batch: &Batch, rejected: Option<&Rejection>) {
        if batch.is_empty() {
            return;
        }
        let (entry, next) = self.entry(log);
        entry
            .appends
            .extend(batch.split(FRAME_BYTES).iter().map(payload));
        let events = *next..*next + batch.len() as u64;
        *next = events.end;
        entry
            .changes
            .extend(rejected.cloned().map(|reason| Change::Reject {
                events: events.into(),
                reason,
            }));
    }
}

/// Cuts `batch`, which starts with the event `first`, into runs that are pending or are dead
/// letters for one reason.
fn runs<'a>(
    state: &'a State,
    first: Sequence,
    batch: &Batch,
) -> Vec<(Batch, Option<&'a Rejection>)> {
    let numbers = first..first + batch.len() as u64;
    let pending = state
        .pending
        .within(numbers.clone())
        .map(|(range, ())| (range, None));
    let dead = state
        .dead
        .within(numbers)
        .map(|(range, why)| (range, Some(why)));
    let mut runs = Vec::from_iter(pending.chain(dead));
    runs.sort_by_key(|(range, _)| range.start);
    let index = |event: Sequence| (event - first) as usize;
    let cut = runs
        .into_iter()
        .map(|(run, why)| (batch.slice(index(run.start)..index(run.end)), why));
    cut.collect()
}
