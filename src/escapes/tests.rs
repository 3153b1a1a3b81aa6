use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::*;
use crate::event::BatchBuilder;

fn clock(zone: &str, rounding: Option<(RoundUnit, u8)>) -> Clock {
    Clock {
        zone: TimeZone::parse(zone).unwrap(),
        rounding: rounding.map(|(unit, step)| (unit, step.try_into().unwrap())),
        ignores_header: false,
    }
}

/// Expands `template` for events that have these values of `header`, and were ingested at 5 s.
fn runs(
    template: &str,
    clock: &Clock,
    header: &str,
    values: &[&str],
) -> Vec<(Range<usize>, String)> {
    let mut batch = BatchBuilder::default();
    for value in values {
        batch.push(b"").header(header, value);
    }
    let mut runs = Vec::new();
    let template = Template::parse(template).unwrap();
    template.expand(&batch.finish(5000), clock, |run, text| {
        runs.push((run, text.unwrap_or("refused").to_owned()));
    });
    runs
}

fn at(time: &str, template: &str, clock: &Clock) -> String {
    let ms = time.parse::<Timestamp>().unwrap().as_millisecond();
    runs(template, clock, "timestamp", &[&ms.to_string()])
        .remove(0)
        .1
}

#[test]
fn each_escape_gives_what_flume_gives() {
    let template =
        "%Y %y %m %n %b %B %d %e %j %a %A %D|%c|%H %k %I %l %M %S %p %z %s %t %% %F%{x}%- %{a b} %";
    assert_eq!(
        at("2022-03-05T06:07:09.5Z", template, &clock("GMT+8", None)),
        "2022 22 03 3 Mar March 05 5 064 Sat Saturday 03/05/22|Sat Mar 5 14:07:09 2022|\
         14 14 02 2 07 09 PM +0800 1646460429 1646460429500 % %- %{a b} %"
    );
}

#[test]
fn rounding_floors_a_field_of_the_zones_calendar() {
    use RoundUnit::{Hour, Minute, Second};
    for (zone, rounding, time, expected) in [
        ("GMT", (Second, 25), "2024-01-01T10:59:59Z", "10:59:50+0000"),
        ("GMT", (Minute, 7), "2024-01-01T10:59:59Z", "10:56:00+0000"),
        (
            "GMT+530",
            (Hour, 5),
            "2024-01-01T10:59:59Z",
            "15:00:00+0530",
        ),
        ("ECT", (Hour, 6), "2024-03-31T03:00:00Z", "00:00:00+0100"),
        ("ECT", (Hour, 2), "2024-03-31T01:30:00Z", "03:00:00+0200"),
        ("ECT", (Hour, 1), "2024-10-27T00:30:00Z", "02:00:00+0200"),
        ("ECT", (Hour, 1), "2024-10-27T01:30:00Z", "02:00:00+0100"),
    ] {
        assert_eq!(
            at(time, "%H:%M:%S%z", &clock(zone, Some(rounding))),
            expected
        );
    }
}

#[test]
fn neighbours_with_the_same_text_form_a_run() {
    let times = ["1000", "59000", "soon", "99999999999999999", "60000"];
    let expected = [(0..2, "00"), (2..4, "refused"), (4..5, "01")];
    assert_eq!(
        runs("%M", &clock("UTC", None), "timestamp", &times),
        expected.map(|(run, text)| (run, text.to_owned()))
    );
}

#[test]
fn the_time_of_ingest_stands_in_for_the_header() {
    let mut clock = clock("UTC", None);
    assert_eq!(runs("%s", &clock, "other", &["1"])[0].1, "5");
    assert_eq!(runs("a%%", &clock, "timestamp", &["soon"])[0].1, "a%");
    clock.ignores_header = true;
    assert_eq!(runs("%s", &clock, "timestamp", &["soon"])[0].1, "5");
}

#[test]
fn a_header_stays_one_harmless_component() {
    let values = ["a.log", "..", ".", "../é\\\0\n", "%Y"];
    let runs = runs("%{h}", &Clock::default(), "h", &values);
    assert_eq!(
        Vec::from_iter(runs.iter().map(|run| &run.1)),
        ["a.log", "%2E%2E", "%2E", "..%2Fé%5C%00%0A", "%Y"]
    );
}

#[test]
fn an_unknown_name_of_the_machine_is_an_error() {
    assert!(Template::parse("%[host]").unwrap_err().contains("%[FQDN]"));
    let runs = runs("%[LocalHost]", &Clock::default(), "h", &[""]);
    assert_eq!(runs[0].1, machine::name());
}
