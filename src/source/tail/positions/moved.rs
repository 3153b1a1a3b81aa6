//! Files that an edit of the configuration has moved from another source to this one.
//!
//! Two sources may also follow one file side by side, for different channels, and then neither may
//! skip what the other has read. So a source takes another's records of a family only if it is new
//! to that family, or if they carry on its own as those are now.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::source::tail::Options;
use crate::source::tail::file::Family;
use crate::source::tail::state::{Id, Record, group_key};
use crate::source::{Intake, Positions, Saved};

/// Under this key are the checksums of the records that a source has taken, and that those carried
/// on.
const ADOPTED: &str = "adopted";

type Checksums = BTreeSet<u32>;

/// A record as some source has it.
struct Stored {
    id: Id,
    record: Record,
    group: usize,
    checksum: u32,
}

/// What `saved` says of the files that `options` no longer cover.
pub fn left_behind(options: &Options, mut saved: Saved) -> Saved {
    saved.retain(|key, value| match Record::decode(key, value) {
        Ok(Some((_, record))) => options.group_of(&record.origin).is_none(),
        _ => key == ADOPTED,
    });
    saved
}

/// The changes to `own` that take over what other sources have left behind for `intake`.
pub fn adoptions(options: &Options, own: &Saved, intake: &Intake) -> Positions {
    let others = intake.left_behind();
    let mut offers = Vec::from_iter(others.iter().map(|it| (families(options, it), adopted(it))));
    if offers.iter().all(|(families, _)| families.is_empty()) {
        return Positions::new();
    }
    let own_families = families(options, own);
    let is_new = |it: &Stored| {
        !own.contains_key(&group_key(options.pattern(it.group).text()))
            && (it.record.origin.exists() || it.record.path.exists())
    };
    // Of several sources that have had a family, the last to see it change counts.
    let mut latest = BTreeMap::new();
    for (index, (families, carried_on)) in offers.iter_mut().enumerate() {
        families.retain(|family, theirs| match own_families.get(family) {
            Some(ours) => ours.iter().all(|it| carried_on.contains(&it.checksum)),
            None => theirs.iter().any(is_new),
        });
        for (&family, theirs) in &*families {
            let seen = theirs
                .iter()
                .map(|it| (it.record.seen.changed, it.record.position()));
            let offer = (seen.max(), index);
            let best = latest.entry(family).or_insert(offer);
            *best = offer.max(*best);
        }
    }
    let replaced = latest
        .keys()
        .filter_map(|it| own_families.get(it))
        .flatten();
    let mut changes = Positions::from_iter(replaced.map(|it| (it.id.key(), None)));
    let last = records(own).map(|(id, it, _)| id.0.max(it.rank)).max();
    let (mut next_number, mut checksums) = (last.map_or(0, |it| it + 1), adopted(own));
    for (index, (mut families, carried_on)) in offers.into_iter().enumerate() {
        families.retain(|family, _| latest[family].1 == index);
        let taken = Vec::from_iter(families.into_values().flatten());
        for Stored { record, .. } in &taken {
            intake.tell_of_takeover(&record.path, record.position());
        }
        if !taken.is_empty() {
            checksums.extend(taken.iter().map(|it| it.checksum).chain(carried_on));
            changes.extend(renumbered(taken, &mut next_number));
        }
    }
    if !changes.is_empty() {
        changes.push((ADOPTED.into(), Some(wal::codec::encode(&checksums))));
    }
    changes
}

/// `files` with ids and ranks from `next` on, in the order that they had.
///
/// Each gets a higher rank than it had. A record that stayed the same would make two sources that
/// took it from a third pass for each other's heirs.
fn renumbered(files: Vec<Stored>, next: &mut u64) -> Positions {
    let numbers = BTreeSet::from_iter(files.iter().flat_map(|it| [it.id.0, it.record.rank]));
    *next = numbers.last().map_or(0, |it| it + 1).max(*next);
    let new: HashMap<u64, u64> = numbers.into_iter().zip(*next..).collect();
    *next += new.len() as u64;
    let change = |Stored { id, mut record, .. }| {
        record.rank = new[&record.rank];
        record.copy_of = record.copy_of.and_then(|of| Some(Id(*new.get(&of.0)?)));
        (Id(new[&id.0]).key(), Some(record.encode()))
    };
    files.into_iter().map(change).collect()
}

/// The records in `saved` that `options` cover.
fn families(options: &Options, saved: &Saved) -> BTreeMap<Family, Vec<Stored>> {
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for (id, record, bytes) in records(saved) {
        if let Some(group) = options.group_of(&record.origin) {
            let (family, checksum) = (Family::of(&record.origin), crc32fast::hash(bytes));
            families.entry(family).or_default().push(Stored {
                id,
                record,
                group,
                checksum,
            });
        }
    }
    families
}

/// What a source of another kind has stored gives none.
fn records(saved: &Saved) -> impl Iterator<Item = (Id, Record, &[u8])> {
    saved.iter().filter_map(|(key, value)| {
        let (id, record) = Record::decode(key, value).ok()??;
        Some((id, record, &value[..]))
    })
}

fn adopted(saved: &Saved) -> Checksums {
    let stored = saved.get(ADOPTED).and_then(|it| wal::codec::decode(it));
    stored.unwrap_or_default()
}
