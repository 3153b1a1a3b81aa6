//! The changes that an operator makes to a channel's events. What one amounts to is decided from the
//! books alone, by the same code for a dry run, a running agent and a stopped one's store.
//!
//! Each is one commit, but for events that travel, which go a round at a time. A crash leaves every
//! event either where it was or where it was going.

mod travel;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use wal::{Change, Entry, LogId, LogSpec, Owned, Ranges, Round, State, Store, Update};

use crate::channel::{Channel, Failure, Receipt, status};
use crate::plan::Plan;
use crate::text::counted;
use travel::Way;

/// The reason of the dead letters that `skip` makes.
const SKIPPED: &str = "skipped by an operator";

/// What the owners of such notes start with. Those of other sinks are of no use to another.
const KEEPS_TEMPORARY_FILES: &str = "sink hdfs ";

/// A change to one log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Amendment {
    /// The log, as a name can be that of two: one in use, and one that is not.
    pub log: LogId,
    /// What to do.
    pub action: Action,
}

/// What an operator can do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// Makes dead letters of pending events.
    Skip {
        /// Which.
        choice: Choice,
        /// Whether claims that hold any of them may be given up.
        release: bool,
    },
    /// Gives up the claims of this sink, or of all.
    Release(Option<String>),
    /// Sends dead letters on their way again.
    Requeue {
        /// Which.
        choice: Choice,
        /// The source that stands in for theirs.
        source: Option<String>,
    },
    /// Destroys dead letters.
    Purge(Choice),
    /// Moves all pending events and dead letters to another channel.
    Move {
        /// Its name.
        to: String,
        /// Whether claims may be given up.
        release: bool,
        /// Whether it may be one that had the same source.
        duplicate: bool,
    },
}

/// Narrows down events. The default takes them all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Choice {
    /// Only those with these numbers.
    pub events: Option<Ranges>,
    /// Only dead letters whose reason holds this text.
    pub reason: Option<String>,
    /// Only the oldest so many.
    pub limit: Option<u64>,
}

/// What an amendment does, in events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effect {
    /// Those that it concerns.
    pub events: u64,
    /// Those whose claims it gives up.
    pub possible_repeats: u64,
    /// Those that an interceptor rejects again.
    pub rejected_again: u64,
}

/// What an amendment amounts to.
#[derive(Default)]
pub struct Decision {
    /// What it will do.
    pub effect: Effect,
    changes: Vec<Change>,
    /// Events that the sinks may take afterwards.
    freed: Ranges,
    /// Events that are to be appended anew.
    travellers: Ranges,
    /// Whether their destination may have had each of them already.
    all_may_repeat: bool,
}

impl Action {
    /// Says what it has done, or in a dry run would do.
    pub fn tell(&self, effect: Effect, is_dry: bool) -> String {
        let (what, done) = match self {
            Action::Skip { .. } if effect.events == 1 => {
                ("pending event", "made a dead letter".into())
            }
            Action::Skip { .. } => ("pending event", "made dead letters".into()),
            Action::Release(_) => ("claimed event", "released".into()),
            Action::Requeue { .. } => ("dead letter", "requeued".into()),
            Action::Purge(_) => ("dead letter", "purged".into()),
            Action::Move { to, .. } => ("event", format!("moved to channel {to:?}")),
        };
        let were = |events, what| match events {
            _ if is_dry => counted(events, what) + " would be",
            1 => counted(events, what) + " was",
            _ => counted(events, what) + " were",
        };
        let mut told = format!("{} {done}", were(effect.events, what));
        if matches!(self, Action::Skip { .. }) && effect.events == 0 {
            told += "; none of them is pending now, as a sink delivers what it has staged before it stops";
        }
        if let events @ 1.. = effect.possible_repeats {
            told += &format!(
                "; {} counted among the possible repeats",
                were(events, "event")
            );
        }
        if let events @ 1.. = effect.rejected_again {
            told += &format!("; an interceptor rejected {events} again");
        }
        told
    }
}

impl Choice {
    /// Of the pending events of `state`.
    pub fn of_pending(&self, state: &State) -> Ranges {
        self.narrow(&state.pending)
    }

    /// Of its dead letters.
    pub fn of_dead(&self, state: &State) -> Ranges {
        let wanted = self.reason.as_deref().unwrap_or_default();
        let letters = state
            .dead
            .spans()
            .filter(|(_, why)| why.reason.contains(wanted));
        self.narrow(&letters.map(|(range, _)| range).collect())
    }

    fn narrow(&self, all: &Ranges) -> Ranges {
        let named = all.among(self.events.as_ref().unwrap_or(all));
        named.lowest(self.limit.unwrap_or(u64::MAX))
    }
}

impl Amendment {
    /// Whether it takes events from sinks, none of which may then be running on its channel.
    pub fn concerns_sinks(&self) -> bool {
        matches!(self.action, Action::Skip { .. } | Action::Release(_))
    }

    /// Whether it appends events anew, for which nothing may be running on the logs concerned.
    pub fn travels(&self, state: &State) -> bool {
        !self.concerns_sinks()
            && self
                .decide(state)
                .is_ok_and(|own| !own.travellers.is_empty())
    }

    /// Works out what it does to `state`.
    pub fn decide(&self, state: &State) -> Result<Decision, Failure> {
        let mut decision = Decision::default();
        let events = match &self.action {
            Action::Skip { choice, release } => {
                decision.skip(state, choice.of_pending(state), *release)?
            }
            Action::Release(sink) => {
                decision.give_up(state, |own| sink.as_ref().is_none_or(|sink| sink == own));
                decision.freed.clone()
            }
            Action::Requeue { choice, .. } => decision.requeue(state, choice.of_dead(state)),
            Action::Purge(choice) => {
                let letters = choice.of_dead(state);
                decision.changes.push(Change::Purge(letters.clone()));
                letters
            }
            Action::Move {
                to,
                release,
                duplicate,
            } => decision.move_to(state, to, *release, *duplicate)?,
        };
        decision.effect.events = events.count();
        Ok(decision)
    }

    /// Commits it to a running `channel`, unless it [travels](Self::travels). The last must be
    /// durable before the next is submitted, or both could offer the sinks the same events.
    pub fn submit(&self, channel: &Channel) -> Result<(Effect, Receipt), Failure> {
        let decision = self.decide(&channel.view().state())?;
        if !decision.travellers.is_empty() {
            return Err("an interceptor has just rejected more events; run this again".into());
        }
        Ok((
            decision.effect,
            channel.amend(decision.changes, decision.freed),
        ))
    }

    /// The channels of `plan` that its events may travel to.
    pub(super) fn destinations(&self, state: &State, plan: &Plan) -> Result<Vec<String>, Failure> {
        let names = Vec::from_iter(plan.channels.iter().map(|channel| &*channel.name));
        let travellers = self.decide(state)?.travellers;
        let way = Way::new(&self.action, state, &travellers, &names, Some(plan))?;
        Ok(way
            .logs()
            .into_iter()
            .map(|log| names[log].to_owned())
            .collect())
    }

    /// Commits it to `store`, which was opened for `logs`: those of `plan`, if there is one, and
    /// then the amendment's own. The store must be opened anew before anything runs on it.
    pub fn commit(
        &self,
        store: &mut Store,
        logs: &[LogSpec],
        plan: Option<&Plan>,
    ) -> Result<Effect, Failure> {
        let own = store
            .views
            .iter()
            .position(|view| view.state().log == self.log);
        let own = own.ok_or("the channel's log has gone")?;
        let state = store.views[own].state().clone();
        let Decision {
            mut effect,
            changes,
            travellers,
            all_may_repeat,
            ..
        } = self.decide(&state)?;
        let names = Vec::from_iter(logs.iter().map(|log| &*log.name));
        let way = Way::new(&self.action, &state, &travellers, &names, plan)?;
        let mut first = Round::from([(own, Entry::of(changes))]);
        if let Way::Into(log) = way
            && first.insert(log, Entry::of(bequest(&state))).is_some()
        {
            return Err("the events are in that channel already".into());
        }
        store.commit(first)?;
        effect.rejected_again = way.travel(store, own, &state, travellers, all_may_repeat)?;
        Ok(effect)
    }
}

/// What a log that is emptied leaves to its heir: the names of its sinks' temporary files. They hold
/// copies of its events, and only a sink that knows them removes them.
fn bequest(state: &State) -> Vec<Change> {
    let notes = state.owners.iter().filter(|(owner, owned)| {
        owner.starts_with(KEEPS_TEMPORARY_FILES) && !owned.values.is_empty()
    });
    let bequeath = |(owner, owned): (&String, &Owned)| {
        Change::Update(Update {
            // No sink has such a name, so one of the type takes these over from it.
            owner: format!("{owner}#{:x}", state.log.0),
            values: owned
                .values
                .iter()
                .map(|(key, value)| (key.clone(), Some(value.clone())))
                .collect(),
        })
    };
    notes.map(bequeath).collect()
}

impl Decision {
    fn skip(
        &mut self,
        state: &State,
        events: Ranges,
        may_release: bool,
    ) -> Result<Ranges, Failure> {
        self.free(state, &events, may_release)?;
        self.changes.push(Change::SetAside {
            events: events.clone(),
            reason: SKIPPED.into(),
        });
        Ok(events)
    }

    fn move_to(
        &mut self,
        state: &State,
        to: &str,
        may_release: bool,
        may_duplicate: bool,
    ) -> Result<Ranges, Failure> {
        self.travellers = state.homes.iter().collect();
        self.free(state, &state.pending, may_release)?;
        if status::run(state).neighbours.get(to) == Some(&true) {
            if !may_duplicate {
                return Err(format!("channel {to:?} had the same source, so it has probably had these events already, or they were not meant for it; nothing was changed. With --duplicate they are moved, and counted as possible repeats").into());
            }
            self.effect.possible_repeats = state.pending.count();
            self.all_may_repeat = true;
        }
        Ok(self.travellers.clone())
    }

    /// Gets `events` out of any claims, if it `may_release` those.
    fn free(&mut self, state: &State, events: &Ranges, may_release: bool) -> Result<(), Failure> {
        let holding =
            (state.claims.values()).filter(|claim| !claim.events.among(events).is_empty());
        let holders = BTreeSet::from_iter(holding.map(|claim| &*claim.sink));
        self.give_up(state, |sink| holders.contains(sink));
        match holders.first().filter(|_| !may_release) {
Some(sink) => Err(format!(
                "sink {sink:?} has claimed some of these events, and may have delivered them; nothing was changed. \
                 With --release its claims are given up, and {} events may then arrive twice",
                self.effect.possible_repeats
            )
            .into()),
            None => Ok(()),
        }
    }

    /// A letter that was rejected on its way in has not been masked or routed, so it must travel.
    fn requeue(&mut self, state: &State, letters: Ranges) -> Ranges {
        for (range, why) in letters.iter().flat_map(|range| state.dead.within(range)) {
            match why.origin {
                Some(_) => self.travellers.insert(range),
                None => self.freed.insert(range),
            }
        }
        self.changes.push(Change::Requeue(self.freed.clone()));
        letters
    }

    /// A sink's later claims build on its earlier ones, so it loses all or none.
    fn give_up(&mut self, state: &State, loses_claims: impl Fn(&str) -> bool) {
        for (&id, claim) in state
            .claims
            .iter()
            .filter(|(_, claim)| loses_claims(&claim.sink))
        {
            let events = state.pending.among(&claim.events);
            let possible_repeats = events.count();
            self.changes.push(Change::Void {
                id,
                possible_repeats,
            });
            self.effect.possible_repeats += possible_repeats;
            self.freed.extend(events.iter());
        }
    }
}
