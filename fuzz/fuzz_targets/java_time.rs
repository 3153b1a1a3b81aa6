//! Any date pattern is refused or reads any text, and a time that it read can be written.

#![no_main]

use flume_wal::java_time::{DatePattern, Dialect};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use libfuzzer_sys::fuzz_target;

// A pattern, an LF and a text.
fuzz_target!(|input: &str| {
    let (pattern, text) = input.split_once('\n').unwrap_or((input, ""));
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    for dialect in [Dialect::Joda, Dialect::Simple] {
        let Ok(pattern) = DatePattern::new(pattern, dialect) else {
            continue;
        };
        let time = Timestamp::from_millisecond(pattern.parse(text, &zone).unwrap_or(0)).unwrap();
        pattern.parse(
            &pattern.format(&time.to_zoned_datetime(zone.clone())),
            &zone,
        );
    }
});
