//! A channel's start, and what becomes of the claims and notes of the sinks that have left it.
//!
//! A new sink of the same type is taken for one of those renamed, and inherits. That is safe even if
//! it is not: to the sink it is a restart with other settings, which every token must allow for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use wal::{Change, Claim, State};

use super::Channel;
use super::sink::update;
use super::status::{self, Run};

/// A sink's name and type. A claim belongs to the sink that has both.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SinkName {
    /// As in the configuration.
    pub name: String,
    /// The short name of its type.
    pub kind: String,
}

impl SinkName {
    pub(super) fn owns(&self, claim: &Claim) -> bool {
        claim.sink == self.name && claim.kind == self.kind
    }

    /// The owner of its notes.
    pub(super) fn owner(&self) -> String {
        format!("sink {} {}", self.kind, self.name)
    }
}

impl Channel {
    /// Notes that the agent starts, with the channel in the place that `wired` gives it. After a
    /// reload, `sources` are those that went on running.
    ///
    /// A claim that has neither its sink nor an heir is given up. With no sink at all it waits, as
    /// its own may come back.
    pub fn start(&self, wired: Run, sources: &BTreeSet<String>) {
        let inner = self.queue.inner.lock();
        let (staged, is_full) = (inner.staged.values().sum(), inner.reported_full);
        drop(inner);
        let settings = &self.queue.settings;
        let run = Run {
            started_ms: self.disk().wall_ms(),
            capacity: settings.capacity,
            max_bytes: settings.limits.max_bytes,
            min_free_bytes: settings.limits.min_free_bytes,
            dead_letter_capacity: settings.dead_letter_capacity,
            ..wired
        };
        let sinks = &run.sinks;
        let stays = |name: &String, _: &mut _| sinks.iter().any(|sink| sink.name == *name);
        self.queue.sink_meters.lock().retain(stays);

        let state = self.view().state();
        let mut changes = status::start(&state, &run, sources, is_full);
        changes.push(status::set_staged(staged));
        let mut claims = state.claims.clone();
        for (former, heir) in heirs(&state, sinks) {
            changes.extend(hand_down_notes(&state, &former.owner(), &heir.owner()));
            for (&id, claim) in claims.iter_mut().filter(|(_, claim)| former.owns(claim)) {
                claim.sink.clone_from(&heir.name);
                changes.push(Change::Claim(id, claim.clone()));
            }
        }
        drop(state);
        self.commit(changes);
        for (id, claim) in claims {
            if !sinks.is_empty() && !sinks.iter().any(|sink| sink.owns(&claim)) {
                self.void(id, &claim, true);
            }
        }
    }
}

/// Pairs the sinks that have left with those of `sinks` that are new, by type and then in the order
/// in which they are listed.
fn heirs<'a>(state: &State, sinks: &'a [SinkName]) -> Vec<(SinkName, &'a SinkName)> {
    let mut known = status::run(state).sinks;
    for claim in state.claims.values() {
        if !known.iter().any(|sink| sink.owns(claim)) {
            let (name, kind) = (claim.sink.clone(), claim.kind.clone());
            known.push(SinkName { name, kind });
        }
    }
    let mut new = Vec::from_iter(sinks.iter().filter(|sink| !known.contains(sink)));
    let left = known.into_iter().filter(|sink| !sinks.contains(sink));
    left.filter_map(|former| {
        let heir = new.iter().position(|sink| sink.kind == former.kind)?;
        Some((former, new.remove(heir)))
    })
    .collect()
}

/// The changes that move the notes of the owner `former` to `heir`, but for keys that it has itself.
pub(super) fn hand_down_notes(state: &State, former: &str, heir: &str) -> Vec<Change> {
    let Some(owned) = state.owners.get(former).filter(|it| !it.values.is_empty()) else {
        return Vec::new();
    };
    let new = (owned.values.iter()).filter(|(key, _)| state.value(heir, key).is_none());
    let taken = new.map(|(key, value)| (key.clone(), Some(value.clone())));
    let removed = owned.values.keys().map(|key| (key.clone(), None));
    vec![
        update(heir, taken.collect()),
        update(former, removed.collect()),
    ]
}
