//! The meaning of a syslog timestamp whose shape is already checked.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ToSpan};

use super::fields::{count_digits, number};

const MONTHS: &[u8; 36] = b"JanFebMarAprMayJunJulAugSepOctNovDec";

/// The milliseconds since 1970 that `text` stands for, or `None` if there is no such time.
/// A time without a zone is in `zone`.
pub fn millis(text: &[u8], zone: &TimeZone, now_ms: u64) -> Option<i64> {
    match text.first()?.is_ascii_digit() {
        true => iso(text, zone),
        false => bsd(text, zone, now_ms),
    }
}

/// `2003-10-11T22:14:15.003Z`
fn iso(text: &[u8], zone: &TimeZone) -> Option<i64> {
    let at = |range: std::ops::Range<usize>| number(text.get(range)?);
    let time = civil(at(0..4)?, at(5..7)?, at(8..10)?, text.get(11..19)?)?;
    let rest = text[19..].strip_prefix(b".").unwrap_or(&text[19..]);
    let (fraction, rest) = rest.split_at(count_digits(rest));
    let millis = [0, 1, 2].map(|place| fraction.get(place).copied().unwrap_or(b'0'));
    let second = match rest {
        [] => zone.to_timestamp(time),
        [sign, h1, h2, b':', m1, m2] => {
            let minutes = i32::from(number(&[*h1, *h2])? * 60 + number(&[*m1, *m2])?);
            let seconds = minutes * if *sign == b'-' { -60 } else { 60 };
            Offset::from_seconds(seconds).ok()?.to_timestamp(time)
        }
        _ => Offset::UTC.to_timestamp(time),
    };
    Some(second.ok()?.as_millisecond() + i64::from(number(&millis)?))
}

/// `Oct 11 22:14:15`, in the last year that does not put it over a month ahead. So the last second
/// of December is in the old year just after New Year, and the first of January in the new before.
fn bsd(text: &[u8], zone: &TimeZone, now_ms: u64) -> Option<i64> {
    let (name, rest) = text.split_at_checked(3)?;
    let month = MONTHS.chunks(3).position(|known| known == name)? as i16 + 1;
    let (day, clock) = rest.split_last_chunk::<8>()?;
    let day = number(day.trim_ascii())?;
    let now = zone.to_datetime(Timestamp::from_millisecond(now_ms as i64).ok()?);
    let latest = now.checked_add(1.month()).ok()?;
    let years = [latest.year(), latest.year() - 1].into_iter();
    let mut times = years.filter_map(|year| civil(year, month, day, clock));
    let time = times.find(|&time| time <= latest)?;
    Some(zone.to_timestamp(time).ok()?.as_millisecond())
}

/// `clock` is like `22:14:15`. A leap second counts as the one before it.
fn civil(year: i16, month: i16, day: i16, clock: &[u8]) -> Option<DateTime> {
    let at = |start: usize| Some(number(clock.get(start..start + 2)?)? as i8);
    let second = at(6).map(|second| if second == 60 { 59 } else { second })?;
    DateTime::new(year, month as i8, day as i8, at(0)?, at(3)?, second, 0).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_means(text: &str, now: &str, expected: Option<&str>) {
        let ms = |time: &str| time.parse::<Timestamp>().unwrap().as_millisecond();
        let zone = TimeZone::fixed(Offset::constant(2));
        let found = millis(text.as_bytes(), &zone, ms(now) as u64);
        assert_eq!(found, expected.map(ms), "{text}");
    }

    #[test]
    fn a_missing_year_is_right_on_both_sides_of_new_year() {
        let old = Some("2026-12-31T23:59:59+02");
        assert_means("Dec 31 23:59:59", "2027-01-01T00:00:01+02", old);
        let new = Some("2027-01-01T00:00:01+02");
        assert_means("Jan  1 00:00:01", "2026-12-31T23:59:59+02", new);
        let last = Some("2026-03-05T10:00:00+02");
        assert_means("Mar 5 10:00:00", "2027-01-02T00:00Z", last);
        let leap = Some("2028-02-29T10:00:00+02");
        assert_means("Feb 29 10:00:00", "2029-01-31T00:00Z", leap);
    }

    #[test]
    fn fractions_and_zones_count_together() {
        let now = "2027-01-02T00:00Z";
        for (text, meant) in [
            ("2003-10-11T22:14:15.5-07:00", "2003-10-12T05:14:15.500Z"),
            ("2003-10-11T22:14:15.003999Z", "2003-10-11T22:14:15.003Z"),
            ("2003-10-11T22:14:15", "2003-10-11T20:14:15Z"),
        ] {
            assert_means(text, now, Some(meant));
        }
    }

    #[test]
    fn a_time_that_never_was_has_no_value() {
        for text in ["Feb 30 10:00:00", "Foo  1 10:00:00", "2003-10-11T25:14:15Z"] {
            assert_means(text, "2027-01-02T00:00Z", None);
        }
    }
}
