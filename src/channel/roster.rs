//! Decides which sink of a sink group takes the next events.
//!
//! It only ever governs new events. A claim stays with the sink that made it, since handing it
//! over could deliver it twice.

use std::sync::Arc;

use parking_lot::Mutex;
use wal::disk::Disk;

use super::Signal;

/// A sink that has been at one step for this long is passed over like one that has failed.
pub(super) const HUNG_MS: u64 = 10_000;

/// How the sinks of a group share the work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sharing {
    /// Who goes first.
    pub order: Order,
    /// The longest that a sink which keeps failing is left out, while another works.
    pub max_rest_ms: u64,
    /// How long a claim in doubt waits for its own sink, if not for ever.
    pub in_doubt_timeout_ms: Option<u64>,
}

/// Who goes first in a sink group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// Only the working sink of the highest priority delivers. The priorities are by member.
    Priority(Vec<i64>),
    /// All deliver side by side, and those that wait take turns.
    RoundRobin,
    /// All deliver side by side, and chance picks among those that wait.
    Random,
}

/// One sink's place in its group.
pub struct Seat {
    roster: Arc<Roster>,
    index: usize,
}

struct Roster {
    sharing: Sharing,
    members: Mutex<Vec<Member>>,
}

#[derive(Default)]
struct Member {
    channel: usize,
    signal: Signal,
    /// Whether it would take events now. One that is busy, hung or resting would not.
    waiting: bool,
    /// When it began its last step.
    busy_since_ms: u64,
    /// Since its last success.
    failures: u32,
    rests_until_ms: u64,
    /// The lowest goes next.
    ticket: u64,
}

impl Sharing {
    /// A seat for each member, given a number that stands for its channel.
    pub fn seats(self, channels: &[usize]) -> Vec<Seat> {
        let member = |&channel| Member {
            channel,
            ..Member::default()
        };
        let roster = Arc::new(Roster {
            sharing: self,
            members: Mutex::new(channels.iter().map(member).collect()),
        });
        let seat = |index| Seat {
            roster: roster.clone(),
            index,
        };
        (0..channels.len()).map(seat).collect()
    }
}

impl Seat {
    /// The seat of a sink that is in no group.
    pub fn alone() -> Seat {
        let sharing = Sharing {
            order: Order::RoundRobin,
            max_rest_ms: 0,
            in_doubt_timeout_ms: None,
        };
        sharing.seats(&[0]).remove(0)
    }

    /// Wakes the sink when its turn may have come.
    pub(super) fn signal(&self) -> Signal {
        self.roster.members.lock()[self.index].signal.clone()
    }

    pub(super) fn in_doubt_timeout_ms(&self) -> Option<u64> {
        self.roster.sharing.in_doubt_timeout_ms
    }

    /// When the sink's rest ends, if it is resting. Nobody rests while no other sink works.
    pub(super) fn rests_until(&self, now_ms: u64) -> Option<u64> {
        let members = self.roster.members.lock();
        let until = members[self.index].rests_until_ms;
        (now_ms < until && members.iter().any(|member| member.failures == 0)).then_some(until)
    }

    /// Notes that the sink could take events, and tells whether it is the one that should.
    /// To drain, a standby on a channel of its own must not wait for the others to fail.
    pub(super) fn is_next(&self, draining: bool, now_ms: u64) -> bool {
        let mut members = self.roster.members.lock();
        members[self.index].waiting = true;
        let me = &members[self.index];
        let goes_first = |(index, other): (usize, &Member)| match &self.roster.sharing.order {
            Order::Priority(priorities) => {
                let outranks = (priorities[index], self.index) > (priorities[self.index], index);
                let counts = !draining || other.channel == me.channel;
                let works =
                    other.failures == 0 && now_ms.saturating_sub(other.busy_since_ms) < HUNG_MS;
                outranks && counts && (works || other.waiting)
            }
            _ => {
                other.waiting
                    && other.channel == me.channel
                    && (other.ticket, index) < (me.ticket, self.index)
            }
        };
        !members.iter().enumerate().any(goes_first)
    }

    /// Notes that the sink is about to do something that may take long.
    pub(super) fn leave(&self, now_ms: u64) {
        self.change(|members, me| {
            members[me].busy_since_ms = now_ms;
            std::mem::take(&mut members[me].waiting)
        });
    }

    /// Notes that the sink can take no more for now, which is no sign that it works.
    pub(super) fn pass(&self) {
        self.change(|members, me| std::mem::take(&mut members[me].waiting));
    }

    /// How many sinks the group has.
    pub(super) fn members(&self) -> usize {
        self.roster.members.lock().len()
    }

    /// Notes that the sink has had its turn.
    pub(super) fn served(&self, disk: &dyn Disk) {
        self.change(|members, me| {
            let last = members
                .iter()
                .map(|member| member.ticket)
                .max()
                .unwrap_or(0);
            members[me].ticket = last + 1;
            if self.roster.sharing.order == Order::Random {
                members
                    .iter_mut()
                    .for_each(|member| member.ticket = disk.random() >> 1);
            }
            true
        });
    }

    pub(super) fn succeeded(&self) {
        self.change(|members, me| {
            members[me].rests_until_ms = 0;
            std::mem::take(&mut members[me].failures) > 0
        });
    }

    /// As in Flume, a sink rests for 2 s after one failure, for 4 s after two, and so on.
    pub(super) fn failed(&self, now_ms: u64) {
        self.change(|members, me| {
            let member = &mut members[me];
            member.waiting = false;
            member.failures = member.failures.saturating_add(1);
            member.rests_until_ms = now_ms
                + self
                    .roster
                    .sharing
                    .max_rest_ms
                    .min(1000 << member.failures.min(16));
            true
        });
    }

    /// Makes a change, and wakes the others if it tells that they may care.
    fn change(&self, change: impl FnOnce(&mut [Member], usize) -> bool) {
        let mut members = self.roster.members.lock();
        if change(&mut members, self.index) {
            let others = members
                .iter()
                .enumerate()
                .filter(|(index, _)| *index != self.index);
            others.for_each(|(_, member)| member.signal.wake());
        }
    }
}
