//! Reads the zone of a time: an offset, an abbreviation or an id.

use jiff::tz::{Offset, TimeZone};

use super::parse::Cursor;
use super::{Dialect, Field};

/// Abbreviations, each before any that it starts with, and their hours east of Greenwich. Where
/// there is an id, Joda takes that zone's offset for the day, whatever the name says.
const NAMES: [(&str, i8, Option<&str>); 16] = [
    ("UTC", 0, None),
    ("UT", 0, None),
    ("EST", -5, Some("America/New_York")),
    ("EDT", -4, Some("America/New_York")),
    ("CST", -6, Some("America/Chicago")),
    ("CDT", -5, Some("America/Chicago")),
    ("MST", -7, Some("America/Denver")),
    ("MDT", -6, Some("America/Denver")),
    ("PST", -8, Some("America/Los_Angeles")),
    ("PDT", -7, Some("America/Los_Angeles")),
    ("CET", 1, None),
    ("CEST", 2, None),
    ("EET", 2, None),
    ("EEST", 3, None),
    ("JST", 9, None),
    ("KST", 9, None),
];

/// No id in the time zone database is longer.
const LONGEST_ID: usize = 40;

pub fn read(field: Field, dialect: Dialect, text: &mut Cursor) -> Option<TimeZone> {
    let signed = |text: &Cursor| text.0.starts_with(['+', '-']);
    if field == Field::ZoneId {
        id(text)
    } else if signed(text) {
        offset(text)
    } else if text.eat("Z") {
        Some(TimeZone::UTC)
    } else if text.eat("GMT") {
        if signed(text) {
            offset(text)
        } else {
            Some(TimeZone::UTC)
        }
    } else {
        let (_, hours, id) = NAMES.into_iter().find(|(name, ..)| text.eat(name))?;
        match id.filter(|_| dialect == Dialect::Joda) {
            Some(id) => TimeZone::get(id).ok(),
            None => Some(Offset::from_hours(hours).ok()?.to_time_zone()),
        }
    }
}

/// `+h`, `+hh`, `+hhmm` or `+hh:mm`.
pub fn offset(text: &mut Cursor) -> Option<TimeZone> {
    let sign = if text.0.starts_with('-') { -1 } else { 1 };
    text.0 = &text.0[1..];
    let hours: i32 = text.digits(2)?.parse().ok()?;
    let has_colon = text.eat(":");
    let minutes: i32 = match text.digits(2) {
        None if !has_colon => 0,
        digits => digits.filter(|digits| digits.len() == 2)?.parse().ok()?,
    };
    let seconds = (hours < 24 && minutes < 60).then_some(sign * (hours * 60 + minutes) * 60)?;
    Some(Offset::from_seconds(seconds).ok()?.to_time_zone())
}

/// The longest id that the text starts with.
fn id(text: &mut Cursor) -> Option<TimeZone> {
    let is_of_id = |byte: &u8| byte.is_ascii_alphanumeric() || b"/_+-".contains(byte);
    let most = text.0.bytes().take(LONGEST_ID).take_while(is_of_id).count();
    let known = |len| Some((len, TimeZone::get(&text.0[..len]).ok()?));
    let (len, zone) = (1..=most).rev().find_map(known)?;
    text.0 = &text.0[len..];
    Some(zone)
}
