//! Reads an event's time from a field.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::config::Value;
use crate::java_time::{DatePattern, Dialect};

/// How a field gives the time.
pub enum Format {
    /// A number since 1970, whose unit has this many milliseconds.
    Number(f64),
    Iso8601,
    Pattern(DatePattern),
}

impl Value for Format {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "seconds" => Format::Number(1000.0),
            "millis" | "milliseconds" => Format::Number(1.0),
            "iso8601" => Format::Iso8601,
            _ => Format::Pattern(DatePattern::new(text, Dialect::Joda).map_err(|why| {
                format!("seconds, millis, iso8601 or a Joda-Time pattern ({why})")
            })?),
        })
    }
}

impl Format {
    /// Milliseconds since 1970. The year 9999 is the last, so milliseconds never pass for seconds.
    pub fn read(&self, text: &str, zone: &TimeZone) -> Option<i64> {
        match self {
            Format::Number(unit) => {
                // The last term makes up for fractions that a float falls just short of.
                let millis = text.parse::<f64>().ok()? * unit + 0.001;
                let range = 0.0..Timestamp::MAX.as_millisecond() as f64;
                range.contains(&millis).then_some(millis as i64)
            }
            Format::Iso8601 => {
                let local = || match text.contains('[') {
                    true => Some(text.parse::<ZonedDateTime>().ok()?.timestamp()),
                    false => zone.to_timestamp(text.parse::<DateTime>().ok()?).ok(),
                };
                let time = text.parse::<Timestamp>().ok().or_else(local)?;
                Some(time.as_millisecond())
            }
            Format::Pattern(pattern) => pattern.parse(text, zone),
        }
    }
}
