//! Reads a time by a pattern.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{Timestamp, ToSpan};

use super::{DatePattern, Dialect, Field, Item, MONTHS, WEEKDAYS, zone};

/// No more fit an `i32`.
const MAX_DIGITS: usize = 9;

/// What a text has said so far.
#[derive(Default)]
struct Parts {
    year: Option<i32>,
    month: Option<i32>,
    day: Option<i32>,
    day_of_year: Option<i32>,
    weekday: Option<i32>,
    afternoon: bool,
    hour_of_day: Option<i32>,
    hour_of_half: i32,
    minute: i32,
    second: i32,
    millis: i32,
    zone: Option<TimeZone>,
}

/// The text that is still to be read.
pub struct Cursor<'a>(pub &'a str);

impl DatePattern {
    /// The time that `text` names, in milliseconds since 1970. It is in `local` unless it says
    /// otherwise. A field that is out of its range makes it no time, in either dialect.
    pub fn parse(&self, text: &str, local: &TimeZone) -> Option<i64> {
        let (mut text, mut parts) = (Cursor(text), Parts::default());
        let is_joda = self.dialect == Dialect::Joda;
        for (at, item) in self.items.iter().enumerate() {
            match *item {
                Item::Literal(c) if is_joda => {
                    text.eat(c.encode_utf8(&mut [0; 4])).then_some(())?;
                }
                Item::Literal(c) => text.0 = text.0.strip_prefix(c)?,
                Item::Field(field, count) => {
                    if !is_joda {
                        text.0 = text.0.trim_start_matches([' ', '\t']);
                    }
                    let abuts = matches!(self.items.get(at + 1), Some(Item::Field(next, _)) if next.digits().is_some());
                    match self.most_digits(field, count, abuts) {
                        Some(most) => self.set(field, count, text.digits(most)?, &mut parts)?,
                        None => self.read_word(field, &mut text, &mut parts)?,
                    }
                }
            }
        }
        if is_joda && !text.0.is_empty() {
            return None;
        }
        let time = DateTime::from_parts(self.date(&parts)?, parts.time()?);
        let time = self.resolve(time, parts.zone.as_ref().unwrap_or(local))?;
        Some(time.as_millisecond())
    }

    /// `abuts` tells that another number follows with nothing between.
    fn most_digits(&self, field: Field, count: usize, abuts: bool) -> Option<usize> {
        let usual = field.digits()?;
        Some(match self.dialect {
            Dialect::Simple if !abuts => MAX_DIGITS,
            Dialect::Joda if !(abuts && field == Field::Year) => usual.max(count),
            _ => count,
        })
    }

    fn set(&self, field: Field, count: usize, digits: &str, parts: &mut Parts) -> Option<()> {
        if field == Field::Fraction {
            let digits = digits.bytes().chain(*b"00").take(3);
            parts.millis = digits.fold(0, |millis, digit| millis * 10 + i32::from(digit - b'0'));
            return Some(());
        }
        let number: i32 = digits.parse().ok()?;
        let is_short = count == 2 || (count == 1 && self.dialect == Dialect::Simple);
        match field {
            Field::Year if is_short && digits.len() == 2 => {
                let start = self.century_start;
                parts.year = Some(start + (number - start).rem_euclid(100));
            }
            Field::Year => parts.year = Some(number),
            Field::Month => parts.month = Some(number),
            Field::Day => parts.day = Some(number),
            Field::DayOfYear => parts.day_of_year = Some(number),
            Field::Weekday => parts.weekday = Some((1..=7).contains(&number).then_some(number)?),
            Field::Hour { first, hours } if !(first..first + hours).contains(&number) => {
                return None;
            }
            Field::Hour { hours: 24, .. } => parts.hour_of_day = Some(number % 24),
            Field::Hour { .. } => parts.hour_of_half = number % 12,
            Field::Minute => parts.minute = number,
            Field::Second => parts.second = number,
            _ => parts.millis = number,
        }
        Some(())
    }

    fn read_word(&self, field: Field, text: &mut Cursor, parts: &mut Parts) -> Option<()> {
        match field {
            Field::MonthName => parts.month = Some(text.name(MONTHS)?),
            Field::WeekdayName => parts.weekday = Some(text.name(WEEKDAYS)?),
            Field::HalfDay => parts.afternoon = text.name("AM PM")? == 2,
            _ => parts.zone = Some(zone::read(field, self.dialect, text)?),
        }
        Some(())
    }

    fn date(&self, parts: &Parts) -> Option<Date> {
        let is_joda = self.dialect == Dialect::Joda;
        let names_a_day = [parts.month, parts.day, parts.day_of_year, parts.weekday] != [None; 4];
        let year = parts
            .year
            .unwrap_or(if is_joda && names_a_day { 2000 } else { 1970 });
        let first = Date::new(year.try_into().ok()?, 1, 1).ok()?.with();
        let date = match (parts.day_of_year, parts.day) {
            (Some(day), None) => first.day_of_year(day.try_into().ok()?),
            (_, day) => first
                .month(parts.month.unwrap_or(1).try_into().ok()?)
                .day(day.unwrap_or(1).try_into().ok()?),
        };
        let date = date.build().ok()?;
        // Joda moves the date to the named day of its week; SimpleDateFormat trusts the date.
        let Some(weekday) = parts.weekday.filter(|_| is_joda) else {
            return Some(date);
        };
        let days = weekday - i32::from(date.weekday().to_monday_one_offset());
        date.checked_add(days.days()).ok()
    }

    /// Places a time that a change of the clocks has skipped or repeated.
    fn resolve(&self, time: DateTime, zone: &TimeZone) -> Option<Timestamp> {
        let time = zone.to_ambiguous_timestamp(time);
        match (self.dialect, time.offset()) {
            (Dialect::Joda, AmbiguousOffset::Gap { .. }) => None,
            (Dialect::Joda, _) => time.earlier().ok(),
            (Dialect::Simple, _) => time.later().ok(),
        }
    }
}

impl Parts {
    fn time(&self) -> Option<Time> {
        let of_half = self.hour_of_half + if self.afternoon { 12 } else { 0 };
        let time = Time::new(
            self.hour_of_day.unwrap_or(of_half) as i8,
            self.minute.try_into().ok()?,
            self.second.try_into().ok()?,
            self.millis.checked_mul(1_000_000)?,
        );
        time.ok()
    }
}

impl<'a> Cursor<'a> {
    /// Takes `word`, in any letter case, if it comes next.
    pub fn eat(&mut self, word: &str) -> bool {
        let parts = self.0.split_at_checked(word.len());
        let found = parts.filter(|(start, _)| start.eq_ignore_ascii_case(word));
        found.inspect(|(_, rest)| self.0 = rest).is_some()
    }

    /// Takes from one to `most` digits.
    pub fn digits(&mut self, most: usize) -> Option<&'a str> {
        let count = self.0.bytes().take(most).take_while(u8::is_ascii_digit);
        let digits;
        (digits, self.0) = self.0.split_at(count.count());
        (!digits.is_empty()).then_some(digits)
    }

    /// Takes one of `names`, whole or cut to three letters, and gives its place from 1.
    fn name(&mut self, names: &str) -> Option<i32> {
        let mut numbered = (1..).zip(names.split(' '));
        let found =
            numbered.find(|(_, name)| self.eat(name) || self.eat(&name[..name.len().min(3)]));
        found.map(|(number, _)| number)
    }
}
