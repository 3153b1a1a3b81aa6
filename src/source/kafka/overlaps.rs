//! Counts the records that both this source and another member of its group have read.
//!
//! If we die before the group has heard of our last offsets, whoever takes over begins before them,
//! and cannot know that. So each member's commits say where it began, and we compare once we are
//! back.

use super::member::{Offsets, Partition};
use super::offsets::{Commits, Scope, Stored};
use super::store;
use crate::source::{Intake, SourceError};

/// Those of the partitions that there are in which the source has read anything.
pub fn ever_read(intake: &Intake, scope: &Scope) -> Vec<Partition> {
    let saved = intake.saved();
    let was_read = |it: &Partition| matches!(scope.stored(&saved, it), Some(Stored::Read(_)));
    scope.partitions().filter(was_read).collect()
}

/// Counts what the stints in `commits` have read again, unless that has been counted before.
pub fn count(intake: &Intake, scope: &Scope, commits: &Commits) -> Result<(), SourceError> {
    let (saved, mut changes, mut repeats) = (intake.saved(), Vec::new(), 0u64);
    for (partition, committed) in commits {
        let before = scope.accounted(&saved, partition);
        // No member begins before the group's offset.
        let mut accounted = before.max(committed.next);
        if let Some(stint) = (committed.stint.as_ref()).filter(|it| it.reader != scope.reader)
            && let Some(Stored::Read(own)) = scope.stored(&saved, partition)
            && scope.has_id(&partition.0, own.topic_id)
        {
            repeats += (own.next - stint.from.max(before)).max(0) as u64;
            accounted = accounted.max(own.next);
        }
        if accounted > before {
            changes.push(scope.account(partition, accounted));
        }
    }
    if repeats > 0 {
        tracing::warn!(
            "source {:?}: another member of group {:?} took over before the group had heard of all that was stored here, so up to {repeats} events are repeats",
            intake.name(),
            scope.group
        );
        intake.count_repeats(repeats);
    }
    // A crash before this counts them twice. In the other order, it would hide them.
    match changes.is_empty() {
        true => Ok(()),
        false => store(intake, changes),
    }
}

/// Where our stints begin, if we go on at `next`. One that only a rebalance has interrupted goes on,
/// as the member whose return has caused that has yet to see it.
pub fn beginnings(scope: &Scope, commits: &Commits, next: &Offsets) -> Offsets {
    let mut began = next.clone();
    for (partition, from) in &mut began {
        let stint = commits.get(partition).and_then(|it| it.stint.as_ref());
        if let Some(own) = stint.filter(|stint| stint.reader == scope.reader) {
            *from = own.from.min(*from);
        }
    }
    began
}
