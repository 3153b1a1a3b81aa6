//! Files that an edit of the configuration has moved from another source to this one.
//!
//! A source takes another's records only at the start at which it takes a pattern up. So of two
//! that follow one file side by side, neither skips what the other has read.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use wal::codec;

use super::tenure::{SUCCEEDS, Tenure, succeeded, tokens};
use crate::source::input::{Stamp, WallTime};
use crate::source::tail::Options;
use crate::source::tail::file::Family;
use crate::source::tail::state::{Id, Record, Role};
use crate::source::{Intake, Positions, Saved};

/// The records that one source has of one family.
type Files = Vec<(Id, Record)>;

/// What `saved` says of the files and the patterns that `options` no longer have.
pub fn left_behind(options: &Options, mut saved: Saved) -> Saved {
    let is_left = |pattern: &str| options.groups.iter().all(|it| it.pattern.text() != pattern);
    saved.retain(|key, value| match Record::decode(key, value) {
        Ok(Some((_, record))) => options.group_of(&record.origin).is_none(),
        _ => key == SUCCEEDS || Tenure::pattern_of(key).is_some_and(is_left),
    });
    saved
}

/// The changes to `own` with which it takes up its patterns, and what others have left of them.
pub fn adoptions(options: &Options, own: &Saved, intake: &Intake) -> Positions {
    let mut adoption = Adoption {
        options,
        own,
        intake,
        succeeds: succeeded(own),
        changes: Positions::new(),
        next_number: None,
    };
    (0..options.groups.len()).for_each(|group| adoption.consider(group));
    let mut changes = adoption.changes;
    if adoption.succeeds != succeeded(own) {
        changes.push((SUCCEEDS.into(), Some(codec::encode(&adoption.succeeds))));
    }
    changes
}

struct Adoption<'a> {
    options: &'a Options,
    own: &'a Saved,
    intake: &'a Intake,
    succeeds: BTreeSet<u64>,
    changes: Positions,
    /// For ids and ranks.
    next_number: Option<u64>,
}

impl<'a> Adoption<'a> {
    /// Takes the pattern up, unless this source is the last that has followed it.
    fn consider(&mut self, group: usize) {
        let pattern = self.options.pattern(group).text();
        let (tenure, forerunners) = (Tenure::of(self.own, pattern), self.forerunners(pattern));
        let left_behind = &self.intake.bequest().left_behind;
        let givers = Vec::from_iter(left_behind.iter().chain(forerunners.iter().copied()));
        let stands = |own: &Tenure| {
            own.source == self.intake.name()
                && !givers.iter().any(|it| succeeded(it).contains(&own.token))
        };
        if tenure.as_ref().is_some_and(stands) {
            return;
        }
        match forerunners.len() {
            0 | 1 => self.take_latest(group, &givers),
            _ => self.take_least(group, &forerunners),
        }
        self.succeeds.extend(tenure.map(|it| it.token));
        for giver in givers {
            self.succeeds.extend(tokens(giver).chain(succeeded(giver)));
        }
        let tenure = Tenure {
            source: self.intake.name().to_owned(),
            token: fastrand::u64(..),
        };
        (self.changes).push((Tenure::key(pattern), Some(codec::encode(&tenure))));
    }

    /// The sources that had `pattern` until this edit, for channels that may be ours under other
    /// names. None counts if this source has had it beside them.
    fn forerunners(&self, pattern: &str) -> Vec<&'a Saved> {
        let guessed = &self.intake.bequest().guessed;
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

    /// Takes each family from the last who has read it. One that this source has read itself goes
    /// only to its successors, and not against an operator's word.
    fn take_latest(&mut self, group: usize, givers: &[&Saved]) {
        let (own, mut latest) = (self.families(self.own, group), BTreeMap::new());
        let is_set =
            |(_, it): &(Id, Record)| it.role == Role::Chosen && it.seen == Stamp::default();
        for giver in givers {
            let succeeds = succeeded(giver);
            let is_successor = tokens(self.own).any(|it| succeeds.contains(&it));
            for (family, theirs) in self.families(giver, group) {
                let own = own.get(&family);
                let may_go = own.is_none_or(|own| is_successor && !own.iter().any(is_set));
                let best = latest.get(&family).or(own);
                if may_go && best.is_none_or(|best| progress(&theirs) > progress(best)) {
                    latest.insert(family, theirs);
                }
            }
        }
        for (family, theirs) in latest {
            self.replace(own.get(&family), theirs);
        }
    }

    /// Which of `twins` this source carries on is not known. So it takes each family from one that
    /// is ahead of no other, or else reads it from its start.
    fn take_least(&mut self, group: usize, twins: &[&Saved]) {
        let own = self.families(self.own, group);
        let twins = Vec::from_iter(twins.iter().map(|it| self.families(it, group)));
        for family in BTreeSet::from_iter(twins.iter().flat_map(BTreeMap::keys)) {
            let all = || (twins.iter()).map(|it| it.get(family).map_or(&[][..], Vec::as_slice));
            let least = all().find(|one| all().all(|other| is_not_ahead(one, other)));
            self.replace(own.get(family), least.unwrap_or_default().to_vec());
        }
    }

    /// `theirs` get new ids and ranks, in the order that they had.
    fn replace(&mut self, own: Option<&Files>, theirs: Files) {
        let dropped = own.into_iter().flatten().map(|(id, _)| (id.key(), None));
        self.changes.extend(dropped);
        let unused = || {
            records(self.own)
                .map(|(id, it)| id.0.max(it.rank) + 1)
                .max()
        };
        let next = (self.next_number).get_or_insert_with(|| unused().unwrap_or(0));
        let numbers = BTreeSet::from_iter(theirs.iter().flat_map(|(id, it)| [id.0, it.rank]));
        let new: HashMap<u64, u64> = numbers.into_iter().zip(*next..).collect();
        *next += new.len() as u64;
        for (id, mut record) in theirs {
            (self.intake).tell_of_takeover(&record.path, record.position());
            record.rank = new[&record.rank];
            record.copy_of = record.copy_of.and_then(|of| Some(Id(*new.get(&of.0)?)));
            (self.changes).push((Id(new[&id.0]).key(), Some(record.encode())));
        }
    }

    /// The records in `saved` that belong to `group`.
    fn families(&self, saved: &Saved, group: usize) -> BTreeMap<Family, Files> {
        let mut families = BTreeMap::<_, Files>::new();
        let is_of_group = |it: &Record| self.options.group_of(&it.origin) == Some(group);
        for (id, record) in records(saved).filter(|(_, it)| is_of_group(it)) {
            let family = Family::of(&record.origin);
            families.entry(family).or_default().push((id, record));
        }
        families
    }
}

/// Greater for the source that has read a family later: by the last change that it has seen, and
/// then by its positions from the youngest file on.
fn progress(files: &Files) -> (Option<WallTime>, Vec<u64>) {
    let read = files.iter().map(|(_, record)| record);
    let mut read = Vec::from_iter(read.filter(|it| it.role != Role::Tentative));
    read.retain(|it| it.copy_of.is_none());
    read.sort_by_key(|it| std::cmp::Reverse(it.rank));
    let changed = read.iter().map(|it| it.seen.changed).max();
    (changed, read.iter().map(|it| it.position()).collect())
}

fn is_not_ahead(one: &[(Id, Record)], other: &[(Id, Record)]) -> bool {
    let is_reached = |own: &Record| {
        let reaches = |it: &Record| it.inode == own.inode && it.position() >= own.position();
        own.position() == 0 || other.iter().any(|(_, it)| reaches(it))
    };
    one.iter().all(|(_, own)| is_reached(own))
}

/// What a source of another kind has stored gives none.
fn records(saved: &Saved) -> impl Iterator<Item = (Id, Record)> {
    (saved.iter()).filter_map(|(key, value)| Record::decode(key, value).ok()?)
}
