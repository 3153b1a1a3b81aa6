//! Lets a source that was renamed carry on where it was, also if it gets an old name back.

use std::collections::BTreeMap;
use std::sync::Arc;

use wal::{Epoch, Owned, codec};

use super::Saved;

/// The key under which a state lists those that it carries on: each owner, as of which epoch.
const ANCESTORS: &str = "ancestors";

type Ancestors = BTreeMap<String, Epoch>;

/// What other sources have stored that one source may go on from, as of its start.
#[derive(Default)]
pub struct Bequest {
    /// The states that it may have had under another name, by owner, the likeliest last.
    pub orphans: Vec<(String, Owned)>,
    /// What was [left behind](super::Source::left_behind) by sources that fed all its channels. One
    /// that is no longer configured has left all that it stored.
    pub left_behind: Vec<Saved>,
    /// The same of sources whose channels it may have under other names, or with others added.
    pub guessed: Vec<Saved>,
    /// The same of all others. It tells what they no longer read, but not where to go on.
    pub foreign: Vec<Arc<Saved>>,
}

impl Bequest {
    /// What any source has left behind.
    pub fn all(&self) -> impl Iterator<Item = &Saved> {
        (self.left_behind.iter().chain(&self.guessed)).chain(self.foreign.iter().map(Arc::as_ref))
    }
}

/// Which of `orphans` `owner`, whose own state is `own`, should take over from, and its state then.
///
/// With none of its own it takes the last that `is_former` recognises. Otherwise it takes only one
/// that carries on its own as that is now: a source that ran beside it has other positions.
pub fn inheritance<'a>(
    owner: &str,
    own: &Owned,
    orphans: &'a [(String, Owned)],
    is_former: impl Fn(&Saved) -> bool,
) -> Option<(&'a str, Saved)> {
    let is_heritage = |orphan: &Owned| match own.values.is_empty() {
        true => is_former(&orphan.values),
        false => ancestors(orphan).get(owner) == Some(&own.epoch),
    };
    let fitting = Vec::from_iter(orphans.iter().filter(|(_, orphan)| is_heritage(orphan)));
    let has_heir = |(name, orphan): &(String, Owned)| {
        (fitting.iter()).any(|(_, other)| ancestors(other).get(name) == Some(&orphan.epoch))
    };
    let (name, orphan) = fitting.iter().rev().find(|it| !has_heir(it))?;
    let mut ancestors = ancestors(orphan);
    ancestors.insert(name.clone(), orphan.epoch);
    let mut values = orphan.values.clone();
    values.insert(ANCESTORS.into(), codec::encode(&ancestors));
    Some((name, values))
}

/// What the source itself has stored.
pub fn without_lineage(mut owned: Owned) -> Saved {
    owned.values.remove(ANCESTORS);
    owned.values
}

fn ancestors(owned: &Owned) -> Ancestors {
    let stored = owned.values.get(ANCESTORS);
    stored
        .and_then(|bytes| codec::decode(bytes))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(epoch: u64, mut values: Saved) -> Owned {
        values.insert("position".into(), vec![epoch as u8]);
        Owned {
            epoch: Epoch(epoch),
            values,
        }
    }

    #[test]
    fn a_source_takes_over_from_its_heirs_but_not_from_one_that_ran_beside_it() {
        let take = |owner, own: &Owned, from: &str, orphan: &Owned| {
            inheritance(owner, own, &[(from.into(), orphan.clone())], |_| true)
                .map(|(_, values)| values)
        };
        let a = at(1, Saved::new());
        let b = at(2, take("b", &Owned::default(), "a", &a).unwrap());
        let c = at(3, take("c", &Owned::default(), "b", &b).unwrap());
        assert_eq!(take("a", &a, "c", &c).unwrap()["position"], [3]);
        assert_eq!(take("a", &at(2, Saved::new()), "c", &c), None);
        assert_eq!(take("a", &a, "other", &at(9, Saved::new())), None);

        let both = [("b".into(), b), ("a".into(), a)];
        let (heir, _) = inheritance("new", &Owned::default(), &both, |_| true).unwrap();
        assert_eq!(heir, "b");
    }
}
