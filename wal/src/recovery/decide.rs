//! Decides, for each log of a store, whether its last commit stands. It touches no disk.

use std::collections::BTreeMap;

use super::replay::{Last, Replayed};
use crate::{Epoch, LogId};

/// What becomes of a log's last commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Keep,
    Cut,
}

/// How far a log has come.
struct Progress {
    epoch: Epoch,
    /// Whether it is only now found to have lost commits, and with them its word on which rounds were
    /// durable. The recovery that found older gaps has given it that word back.
    has_gaps: bool,
}

impl Progress {
    fn of(log: &Replayed, durable: Epoch) -> Progress {
        Progress {
            epoch: log.reached().max(durable),
            has_gaps: !log.damage.is_empty() || log.reached() < durable,
        }
    }

    /// Whether it has a round that is not known to be durable. If an intact log has gone further and
    /// does not vouch for the round, it has voided it. A damaged one may only have forgotten.
    fn has(&self, round: Epoch) -> bool {
        self.epoch == round || (self.has_gaps && self.epoch > round)
    }
}

/// Applies or drops the last commit of each log, so that every round is in all its logs or in none.
pub fn decide(logs: &mut [&mut Replayed]) {
    // A round is known to be durable everywhere once any of its logs has gone on to another commit.
    let mut durable: BTreeMap<LogId, Epoch> = BTreeMap::new();
    for (&log, &epoch) in logs.iter().flat_map(|log| &log.state.shared) {
        let known = durable.entry(log).or_default();
        *known = epoch.max(*known);
    }
    let durable_in = |log| durable.get(&log).copied().unwrap_or_default();
    let progress = |log: &&mut Replayed| {
        let id = log.state.log;
        (id, Progress::of(log, durable_in(id)))
    };
    let peers: BTreeMap<_, _> = logs.iter().map(progress).collect();

    let mut kept = Vec::new();
    for log in logs.iter_mut() {
        let durable = durable_in(log.state.log);
        if let Some(last) = log.last.take() {
            // A log that is not here was declared gone, and has no say.
            let has_it = |peer| peers.get(peer).is_none_or(|it| it.has(last.record.epoch));
            if judge(&last, durable, last.record.peers.iter().all(has_it)) == Verdict::Keep {
                log.state.apply(&last.record, last.end, last.has_snapshot);
                kept.push(last.record);
            }
        }
        if let Some(place) = log.state.place.filter(|_| log.state.epoch < durable) {
            log.lose_commits(place);
            log.state.epoch = durable;
        }
    }

    // Its next snapshot reports the gap, after which it is taken at its word again. If we crash
    // before the other logs are reopened, that word must still be for the rounds that we kept.
    for log in logs.iter_mut().filter(|log| peers[&log.state.log].has_gaps) {
        let state = &mut log.state;
        for round in kept.iter().filter(|it| it.peers.contains(&state.log)) {
            let shared = state.shared.entry(round.log).or_default();
            *shared = round.epoch.max(*shared);
        }
    }
}

fn judge(last: &Last, durable: Epoch, peers_have_it: bool) -> Verdict {
    match (last.record.epoch <= durable, last.whole, peers_have_it) {
        // Whatever is wrong with it is damage, which a reader will find and report.
        (true, _, _) => Verdict::Keep,
        (false, true, true) => Verdict::Keep,
        // Torn here or elsewhere, or voided, so nobody was told that it is durable.
        (false, false, _) | (false, _, false) => Verdict::Cut,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Record;
    use crate::{Damage, Harm, Place, Ranges, SegmentId, State};

    const PLACE: Place = Place {
        segment: SegmentId {
            number: 1,
            identity: 1,
        },
        offset: 0,
    };

    fn gap() -> Damage {
        Damage {
            place: PLACE,
            harm: Harm::Commits,
            lost: Ranges::default(),
        }
    }

    /// A log that has gone past round 5 without a word on it.
    fn ahead() -> Replayed {
        Replayed::new(State {
            epoch: Epoch(9),
            ..State::new(LogId(1))
        })
    }

    /// Whether round 5, which is whole at the end of another log, is kept there.
    fn is_kept_beside(ahead: &mut Replayed) -> bool {
        let record = Record {
            log: LogId(2),
            epoch: Epoch(5),
            peers: vec![LogId(1)],
            previous: None,
            segment_bytes: 0,
            at_ms: 0,
            appended: 0..10,
            moved: Ranges::default(),
            frames: 1,
            event_bytes: 0,
            changes: Vec::new(),
        };
        let mut behind = Replayed::new(State::new(LogId(2)));
        behind.last = Some(Last {
            record,
            end: PLACE,
            whole: true,
            has_snapshot: false,
        });
        decide(&mut [ahead, &mut behind]);
        behind.state.pending.count() == 10
    }

    #[test]
    fn an_old_gap_does_not_bring_back_a_round_that_was_voided() {
        let mut log = ahead();
        log.state.damage.push(gap());
        assert!(!is_kept_beside(&mut log));
    }

    #[test]
    fn a_round_that_a_new_gap_may_hide_is_kept_also_by_the_next_recovery() {
        let mut log = ahead();
        log.damage.push(gap());
        assert!(is_kept_beside(&mut log));
        log.state.damage.append(&mut log.damage);
        assert!(is_kept_beside(&mut log));
    }
}
