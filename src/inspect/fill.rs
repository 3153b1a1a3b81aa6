//! How full a channel is, against the nearest of its limits.

use std::path::Path;

use serde::Serialize;
use wal::State;
use wal::disk::{Disk, OsDisk};

use super::ChannelReport;
use crate::channel::Fault;

/// The size that is assumed of events while the log has none to go by.
const USUAL_EVENT_BYTES: u64 = 200;

/// The limit that a channel will reach first.
#[derive(Clone, Debug, Serialize)]
pub struct Fill {
    /// 100 whenever the channel turns events away for lack of room.
    pub percent: f64,
    /// The property that sets the limit.
    pub limit: &'static str,
    /// Its value, in events or in bytes.
    pub value: u64,
    /// How many events of the present size fit.
    pub events: u64,
    /// What is free on the log's volume.
    pub free_bytes: Option<u64>,
}

impl Fill {
    /// The bytes of the segments that hold live events, and the mean size of an event.
    pub(super) fn weigh(state: &State) -> (u64, u64) {
        let sum = |of: fn(&wal::Segment) -> u64| {
            let holding = state.segments.values().filter(|segment| segment.live > 0);
            holding.map(of).fold(0, u64::saturating_add)
        };
        let mean = sum(|segment| segment.end).checked_div(sum(|segment| segment.events));
        (
            sum(|segment| segment.end),
            mean.unwrap_or(USUAL_EVENT_BYTES).max(1),
        )
    }

    /// The fill of `channel`, whose log in `dir` was [weighed](Self::weigh) at these figures.
    pub(super) fn of(
        channel: &ChannelReport,
        dir: &Path,
        used_bytes: u64,
        event_bytes: u64,
    ) -> Option<Fill> {
        let (run, backlog) = (&channel.detail.run, channel.backlog());
        let space = OsDisk.space(dir).ok();
        let percent = |part: u64, whole: u64| part as f64 / whole.max(1) as f64 * 100.0;
        let fill = |limit, value, percent: f64, events| Fill {
            percent: percent.min(100.0),
            limit,
            value,
            events,
            free_bytes: space.map(|space| space.free_bytes),
        };
        let of_bytes = |limit, value, room: u64| {
            let percent = if room == 0 {
                100.0
            } else {
                percent(used_bytes, used_bytes.saturating_add(room))
            };
            fill(
                limit,
                value,
                percent,
                backlog.saturating_add(room / event_bytes),
            )
        };
        let capacity = run.capacity.map(|events| {
            fill(
                capacity_key(&run.kind),
                events,
                percent(backlog, events),
                events,
            )
        });
        let max_bytes =
            (run.max_bytes).map(|max| of_bytes("maxBytes", max, max.saturating_sub(used_bytes)));
        let min_free = space.map(|space| {
            let min = run.limits().min_free_on(space.total_bytes);
            of_bytes(
                "minimumRequiredSpace",
                min,
                space.free_bytes.saturating_sub(min),
            )
        });
        let reached = match channel.detail.full.as_ref().map(|full| full.fault) {
            Some(Fault::Capacity) => capacity,
            Some(Fault::MaxBytes) => max_bytes,
            Some(Fault::MinFree | Fault::NoSpace) => min_free,
            _ => {
                let limits = [capacity, max_bytes, min_free].into_iter().flatten();
                return limits.min_by_key(|fill| fill.events);
            }
        };
        reached.map(|fill| Fill {
            percent: 100.0,
            ..fill
        })
    }
}

fn capacity_key(kind: &str) -> &'static str {
    match kind {
        "spillablememory" => "overflowCapacity",
        "jdbc" => "maximum.capacity",
        _ => "capacity",
    }
}
