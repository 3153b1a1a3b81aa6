//! Files that an edit of the configuration has moved from another source to this one.
//!
//! A source takes another's records only at the start at which it takes a pattern up. So of two
//! that follow one file side by side, neither skips what the other has read.

use std::collections::{BTreeMap, BTreeSet};

use wal::codec;

use super::parcel::{Swap, by_log, exchange};
use super::tenure::{SUCCEEDS, Tenure, succeeded, tokens};
use crate::source::tail::Options;
use crate::source::tail::state::Record;
use crate::source::{Bequest, Positions, Saved};

/// What `saved` says of the files and the patterns that `options` no longer have.
pub fn left_behind(options: &Options, mut saved: Saved) -> Saved {
    let is_left = |pattern: &str| options.groups.iter().all(|it| it.pattern.text() != pattern);
    saved.retain(|key, value| match Record::decode(key, value) {
        Ok(Some((_, record))) => options.group_of(&record.origin).is_none(),
        _ => key == SUCCEEDS || Tenure::pattern_of(key).is_some_and(is_left),
    });
    saved
}

/// How a source takes up its patterns, and what others have left of them.
pub struct Adoption {
    /// The changes to what it has stored.
    pub changes: Positions,
    /// The records among them that come from others.
    pub taken: Vec<Record>,
}

struct Taker<'a> {
    options: &'a Options,
    name: &'a str,
    own: &'a Saved,
    bequest: &'a Bequest,
}

impl Adoption {
    /// That of the source called `name`, which has stored `own`.
    pub fn new(options: &Options, name: &str, own: &Saved, bequest: &Bequest) -> Adoption {
        let taker = Taker {
            options,
            name,
            own,
            bequest,
        };
        let (mut tenures, mut swaps) = (Positions::new(), Vec::new());
        for group in 0..options.groups.len() {
            if let Some((tenure, more)) = taker.take_up(group) {
                let key = Tenure::key(options.pattern(group).text());
                tenures.push((key, Some(codec::encode(&tenure))));
                swaps.extend(more);
            }
        }
        let (mut changes, taken) = exchange(own, swaps);
        let ended = taker.ended(&tenures);
        if !tenures.is_empty() && ended != succeeded(own) {
            tenures.push((SUCCEEDS.into(), Some(codec::encode(&ended))));
        }
        changes.extend(tenures);
        Adoption { changes, taken }
    }
}

impl<'a> Taker<'a> {
    /// Takes the pattern of `group` up, unless this source is the last that has followed it.
    fn take_up(&self, group: usize) -> Option<(Tenure, Vec<Swap>)> {
        let pattern = self.options.pattern(group).text();
        let forerunners = self.forerunners(pattern);
        let fed = self.bequest.left_behind.iter();
        let givers = Vec::from_iter(fed.chain(forerunners.iter().copied()));
        let stands = |own: Tenure| {
            let mut others = self.bequest.all();
            own.source == self.name && !others.any(|it| succeeded(it).contains(&own.token))
        };
        if Tenure::of(self.own, pattern).is_some_and(stands) {
            return None;
        }
        let tenure = Tenure {
            source: self.name.to_owned(),
            token: fastrand::u64(..),
            is_handed_on: givers.iter().any(|it| Tenure::of(it, pattern).is_some()),
        };
        let swaps = match forerunners.len() {
            0 | 1 => self.take_latest(group, &givers),
            _ => self.take_least(group, &forerunners),
        };
        Some((tenure, swaps))
    }

    /// The tokens of all tenures that others have left, and of its own that `new` ones replace.
    fn ended(&self, new: &Positions) -> BTreeSet<u64> {
        let own = new
            .iter()
            .filter_map(|(key, _)| Tenure::of(self.own, Tenure::pattern_of(key)?));
        let left = (self.bequest.all()).flat_map(|it| tokens(it).chain(succeeded(it)));
        let earlier = succeeded(self.own);
        own.map(|it| it.token).chain(left).chain(earlier).collect()
    }

    /// The sources that had `pattern` until this edit, for channels that may be ours under other
    /// names. None counts if this source has had it beside them.
    fn forerunners(&self, pattern: &str) -> Vec<&'a Saved> {
        let guessed = &self.bequest.guessed;
        let token = |saved| Tenure::of(saved, pattern).map(|it| it.token);
        let past = BTreeSet::from_iter(guessed.iter().chain([self.own]).flat_map(succeeded));
        let had_it_last = |it: &&'a Saved| token(it).is_some_and(|it| !past.contains(&it));
        let forerunners = Vec::from_iter(guessed.iter().filter(had_it_last));
        let is_related = token(self.own).is_none_or(|own| {
            let is_heir = |it: &&'a Saved| token(it) == Some(own) || succeeded(it).contains(&own);
            forerunners.iter().any(is_heir)
        });
        if is_related { forerunners } else { Vec::new() }
    }

    /// Takes each log from the last who has read it. One that this source has read itself goes
    /// only to its successors, and not against an operator's word.
    fn take_latest(&self, group: usize, givers: &[&'a Saved]) -> Vec<Swap> {
        let (mut own, mut latest) = (by_log(self.options, self.own, group), BTreeMap::new());
        for giver in givers {
            let succeeds = succeeded(giver);
            let is_successor = tokens(self.own).any(|it| succeeds.contains(&it));
            for (log, theirs) in by_log(self.options, giver, group) {
                let own = own.get(&log);
                let may_go = own.is_none_or(|own| is_successor && !own.is_set_by_hand());
                let best = latest.get(&log).or(own);
                if may_go && best.is_none_or(|best| theirs.is_later_than(best)) {
                    latest.insert(log, theirs);
                }
            }
        }
        let swap = |(log, theirs)| (own.remove(&log).unwrap_or_default(), theirs);
        latest.into_iter().map(swap).collect()
    }

    /// Which of `twins` this source carries on is not known. So it takes each log from one that is
    /// ahead of no other, or else reads it from its start.
    fn take_least(&self, group: usize, twins: &[&'a Saved]) -> Vec<Swap> {
        let mut own = by_log(self.options, self.own, group);
        let twins = Vec::from_iter(twins.iter().map(|it| by_log(self.options, it, group)));
        let swap = |log| {
            let all = Vec::from_iter(
                twins
                    .iter()
                    .map(|it| it.get(log).cloned().unwrap_or_default()),
            );
            let least = all
                .iter()
                .find(|one| !all.iter().any(|it| one.is_ahead_of(it)));
            (
                own.remove(log).unwrap_or_default(),
                least.cloned().unwrap_or_default(),
            )
        };
        let logs = BTreeSet::from_iter(twins.iter().flat_map(BTreeMap::keys));
        logs.into_iter().map(swap).collect()
    }
}
