//! Any template is refused or gives every event a text, to which no header adds a component.

#![no_main]

use flume_wal::config::Value;
use flume_wal::escapes::{Clock, RoundUnit, Template};
use flume_wal::event::BatchBuilder;
use jiff::tz::TimeZone;
use libfuzzer_sys::fuzz_target;

// A template, and then a line for each event, which is both its time and its header `h`.
fuzz_target!(|input: &str| {
    let (text, values) = input.split_once('\n').unwrap_or((input, ""));
    let Ok(template) = Template::parse(text) else {
        return;
    };
    let mut batch = BatchBuilder::default();
    for value in values.lines() {
        batch
            .push(b"")
            .header("timestamp", value)
            .header("h", value);
    }
    let clock = Clock {
        zone: TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap(),
        rounding: Some((RoundUnit::Hour, 2.try_into().unwrap())),
        ignores_header: false,
    };
    // Those of the machine would be looked up.
    if text.contains("%[") {
        return;
    }
    let (batch, mut next) = (batch.finish(0), 0);
    let slashes = text.matches('/').count() + 2 * text.matches("%D").count();
    template.expand(&batch, &clock, |run, expanded| {
        assert_eq!(std::mem::replace(&mut next, run.end), run.start);
        assert!(expanded.unwrap_or_default().matches('/').count() <= slashes);
    });
    assert_eq!(next, batch.len());
});
