//! Writes a time by a pattern.

use jiff::ZonedDateTime;

use super::{DatePattern, Dialect, Field, Item, MONTHS, WEEKDAYS};

impl DatePattern {
    /// `time` as text.
    pub fn format(&self, time: &ZonedDateTime) -> String {
        let item = |item: &Item| match *item {
            Item::Literal(c) => c.to_string(),
            Item::Field(field, count) => self.field(field, count, time),
        };
        self.items.iter().map(item).collect()
    }

    fn field(&self, field: Field, count: usize, time: &ZonedDateTime) -> String {
        let padded = |digits: String| "0".repeat(count.saturating_sub(digits.len())) + &digits;
        let number = |number: i32| padded(number.to_string());
        let name = |names: &str, from_one: i8| {
            let name = names.split(' ').nth(from_one as usize - 1);
            let name = name.unwrap_or_default();
            name[..if count >= 4 { name.len() } else { 3 }].to_owned()
        };
        let strftime = |format: &str| time.strftime(format).to_string();
        let weekday = time.weekday().to_monday_one_offset();
        match field {
            Field::Year if count == 2 => number(i32::from(time.year()) % 100),
            Field::Year => number(time.year().into()),
            Field::Month => number(time.month().into()),
            Field::MonthName => name(MONTHS, time.month()),
            Field::Day => number(time.day().into()),
            Field::DayOfYear => number(time.day_of_year().into()),
            Field::Weekday => number(weekday.into()),
            Field::WeekdayName => name(WEEKDAYS, weekday),
            Field::HalfDay => strftime("%p"),
            Field::Hour { first, hours } => {
                number((i32::from(time.hour()) - first).rem_euclid(hours) + first)
            }
            Field::Minute => number(time.minute().into()),
            Field::Second => number(time.second().into()),
            Field::Millis => number(time.millisecond().into()),
            Field::Fraction => {
                let digits = format!("{:03}", time.millisecond());
                let digits = digits.chars().chain(std::iter::repeat('0'));
                digits.take(count).collect()
            }
            Field::IsoOffset if time.offset().is_zero() => "Z".into(),
            Field::IsoOffset if count == 1 => strftime("%z")[..3].to_owned(),
            Field::IsoOffset if count == 3 => strftime("%:z"),
            Field::Offset if count == 2 && self.dialect == Dialect::Joda => strftime("%:z"),
            Field::Offset | Field::IsoOffset => strftime("%z"),
            Field::ZoneName => strftime("%Z"),
            Field::ZoneId => strftime("%:Q"),
        }
    }
}
