//! Decides, for each log of a store, whether its last commit stands. It touches no disk.

use std::collections::BTreeMap;

use super::replay::{Last, Replayed};
use crate::{Epoch, Harm, LogId};

/// What becomes of a log's last commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Keep,
    Cut,
}

/// How far a log has come.
struct Progress {
    epoch: Epoch,
    /// Whether it has lost commits, and with them its word on which rounds were durable.
    has_gaps: bool,
}

impl Progress {
    fn of(log: &Replayed, durable: Epoch) -> Progress {
        let had_gaps = log.state.damage.iter().any(|it| it.harm == Harm::Commits);
        Progress {
            epoch: log.reached().max(durable),
            has_gaps: had_gaps || !log.damage.is_empty() || log.reached() < durable,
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

    for log in logs {
        let durable = durable_in(log.state.log);
        if let Some(last) = log.last.take() {
            // A log that is not here was declared gone, and has no say.
            let has_it = |peer| peers.get(peer).is_none_or(|it| it.has(last.record.epoch));
            if judge(&last, durable, last.record.peers.iter().all(has_it)) == Verdict::Keep {
                log.state.apply(&last.record, last.end, last.has_snapshot);
            }
        }
        if let Some(place) = log.state.place.filter(|_| log.state.epoch < durable) {
            log.lose_commits(place);
            log.state.epoch = durable;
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
