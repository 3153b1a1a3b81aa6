//! Which time an event has, and how it is rounded.

use std::num::NonZeroU8;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::event::{Batch, Column};

/// Where the escapes of time get theirs. By default it is the `timestamp` header, in the local zone.
///
/// An event without that header has its time of ingest, so that a retry gives the same text.
#[derive(Clone, Debug)]
pub struct Clock {
    /// The zone of the calendar.
    pub zone: TimeZone,
    /// Rounds one field of the calendar down to a multiple, and zeroes the smaller ones.
    pub rounding: Option<(RoundUnit, NonZeroU8)>,
    /// Whether every event has its time of ingest, whatever its header says.
    pub ignores_header: bool,
}

/// The field that is rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoundUnit {
    /// The second of the minute.
    Second,
    /// The minute of the hour.
    Minute,
    /// The hour of the day.
    Hour,
}

impl Default for Clock {
    fn default() -> Self {
        Clock {
            zone: TimeZone::system(),
            rounding: None,
            ignores_header: false,
        }
    }
}

impl Clock {
    /// The column that the times of `batch` come from, if any.
    pub(super) fn column<'a>(&self, batch: &'a Batch) -> Option<&'a Column> {
        batch.header("timestamp").filter(|_| !self.ignores_header)
    }

    pub(super) fn rounded(&self, time: Timestamp) -> ZonedDateTime {
        let time = time.to_zoned_datetime(self.zone.clone());
        let Some((unit, step)) = self.rounding else {
            return time;
        };
        let floor = |field: i8| (field as u8 - field as u8 % step) as i8;
        let rounded = match unit {
            RoundUnit::Second => time.with().second(floor(time.second())),
            RoundUnit::Minute => time.with().minute(floor(time.minute())).second(0),
            RoundUnit::Hour => time.with().hour(floor(time.hour())).minute(0).second(0),
        };
        rounded.build().unwrap_or(time)
    }
}

/// The time that a `timestamp` header gives. The reason does not quote the header, as the books
/// keep each different one.
pub fn time_of(header: &str) -> Result<Timestamp, &'static str> {
    let time = header.parse().ok();
    let time = time.and_then(|ms| Timestamp::from_millisecond(ms).ok());
    time.ok_or("its `timestamp` header is not a time in milliseconds since 1970")
}
