//! Date patterns in Java's two dialects, such as `dd/MMM/yyyy:HH:mm:ss Z`.
//!
//! Names of months and days are English. `Y` is the year in both dialects: `SimpleDateFormat`'s
//! week year is only ever written by mistake, and is wrong for a few days around New Year.

mod format;
mod parse;
mod zone;
mod zone_id;

/// Whose rules a pattern follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Joda-Time, which must read the whole text.
    Joda,
    /// `java.text.SimpleDateFormat`, which skips blanks before a field and ignores what is left over.
    Simple,
}

/// A compiled pattern.
#[derive(Clone, Debug)]
pub struct DatePattern {
    dialect: Dialect,
    items: Vec<Item>,
    /// The first of the hundred years that two digits can stand for.
    century_start: i32,
}

#[derive(Clone, Debug)]
enum Item {
    Literal(char),
    /// A field, and how often its letter was repeated.
    Field(Field, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    Year,
    Month,
    MonthName,
    Day,
    DayOfYear,
    Weekday,
    WeekdayName,
    HalfDay,
    /// An hour that counts from `first` and starts over after `hours`.
    Hour {
        first: i32,
        hours: i32,
    },
    Minute,
    Second,
    /// Digits after the decimal point.
    Fraction,
    /// A number of milliseconds, whatever its length.
    Millis,
    Offset,
    IsoOffset,
    ZoneName,
    ZoneId,
}

const MONTHS: &str =
    "January February March April May June July August September October November December";
const WEEKDAYS: &str = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday";

impl DatePattern {
    /// Compiles `pattern`, or says what is wrong with it.
    pub fn new(pattern: &str, dialect: Dialect) -> Result<DatePattern, String> {
        let mut items = Vec::new();
        let mut chars = pattern.chars().peekable();
        let mut quoted = false;
        while let Some(c) = chars.next() {
            if c == '\'' && chars.next_if_eq(&'\'').is_none() {
                quoted = !quoted;
            } else if quoted || !c.is_ascii_alphabetic() {
                items.push(Item::Literal(c));
            } else {
                let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                let field = Field::of(c, count, dialect);
                let field = field.ok_or_else(|| format!("the letter `{c}` is not supported"))?;
                items.push(Item::Field(field, count));
            }
        }
        if quoted && dialect == Dialect::Simple {
            return Err("a quote is not closed".into());
        }
        let today = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now());
        Ok(DatePattern {
            dialect,
            items,
            century_start: i32::from(today.year()) - 80,
        })
    }
}

impl Field {
    fn of(letter: char, count: usize, dialect: Dialect) -> Option<Field> {
        use Dialect::{Joda, Simple};
        let hour = |first, hours| Field::Hour { first, hours };
        Some(match (letter, dialect) {
            ('y' | 'Y', _) => Field::Year,
            ('M', _) | ('L', Simple) if count >= 3 => Field::MonthName,
            ('M', _) | ('L', Simple) => Field::Month,
            ('d', _) => Field::Day,
            ('D', _) => Field::DayOfYear,
            ('e', Joda) | ('u', Simple) => Field::Weekday,
            ('E', _) => Field::WeekdayName,
            ('a', _) => Field::HalfDay,
            ('H', _) => hour(0, 24),
            ('k', _) => hour(1, 24),
            ('K', _) => hour(0, 12),
            ('h', _) => hour(1, 12),
            ('m', _) => Field::Minute,
            ('s', _) => Field::Second,
            ('S', Joda) => Field::Fraction,
            ('S', Simple) => Field::Millis,
            ('Z', Joda) if count >= 3 => Field::ZoneId,
            ('Z', _) => Field::Offset,
            ('X', Simple) if count <= 3 => Field::IsoOffset,
            ('z', _) => Field::ZoneName,
            _ => return None,
        })
    }

    /// How many digits the field has at most, if it is a number.
    fn digits(self) -> Option<usize> {
        match self {
            Field::Weekday | Field::Fraction => Some(1),
            Field::Month | Field::Day | Field::Hour { .. } | Field::Minute | Field::Second => {
                Some(2)
            }
            Field::DayOfYear | Field::Millis => Some(3),
            Field::Year => Some(9),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use jiff::tz::TimeZone;

    use super::Dialect::{Joda, Simple};
    use super::*;

    fn berlin() -> TimeZone {
        TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
    }

    /// Each row is a pattern, a text, and the time in UTC or `-`.
    fn assert_reads(dialect: Dialect, table: &str) {
        for row in table.lines().map(str::trim).filter(|row| !row.is_empty()) {
            let [pattern, text, expected] = row.split(" | ").collect::<Vec<_>>()[..] else {
                panic!("{row}");
            };
            let pattern = DatePattern::new(pattern, dialect).unwrap();
            let expected = format!("{expected}Z")
                .parse()
                .map(Timestamp::as_millisecond);
            assert_eq!(pattern.parse(text, &berlin()), expected.ok(), "{row}");
        }
    }

    #[test]
    fn joda_patterns_read_the_whole_text() {
        assert_reads(
            Joda,
            "dd/MMM/yyyy:HH:mm:ss Z | 10/Oct/2000:13:55:36 -0700 | 2000-10-10T20:55:36
             yyyy-MM-dd'T'HH:mm:ss.SSSZZ | 2024-02-29t01:02:03.5+05:30 | 2024-02-28T19:32:03.5
             yyyyMMddHHmmss | 20240701120000 | 2024-07-01T10:00
             yy-M-d h:mm a | 24-1-2 12:05 am | 2024-01-01T23:05
             MMM d | march 5 | 2000-03-04T23:00
             HH:mm z | 12:00 UTC | 1970-01-01T12:00
             EEE yyyy DDD k'' | Tue 2024 002 24' | 2024-01-01T23:00
             yyyy-MM-dd HH:mm | 2024-10-27 02:30 | 2024-10-27T00:30
             yyyy-MM-dd HH:mm | 2024-03-31 02:30 | -
             yyyy-MM-dd | 2023-02-29 | -
             yyyy-MM-dd | 2023-02-28x | -
             ss.SSS | 01.1234 | -
             yyyy | 999999999 | -",
        );
    }

    #[test]
    fn simple_date_formats_skip_blanks_and_ignore_the_rest() {
        assert_reads(
            Simple,
            "yyyyMMM d HH:mm:ss | 2024Jan  2 03:04:05 host | 2024-01-02T02:04:05
             yyyy-MM-dd'T'HH:mm:ss.SXXX | 2024-01-02T03:04:05.6Z | 2024-01-02T03:04:05.006
             EEE MMM dd HH:mm zzz yyyy | Mon Jul 02 03:04 CEST 2024 | 2024-07-02T01:04
             HH:mm Z | 10:00 GMT+2:00 | 1970-01-01T08:00
             yyyy-MM-dd HH:mm | 2024-10-27 02:30 | 2024-10-27T01:30
             yyyy-MM-dd HH:mm | 2024-03-31 02:30 | 2024-03-31T01:30
             yyyy-MM | 2024/01 | -",
        );
    }

    #[test]
    fn a_time_is_written_as_java_writes_it() {
        let time: Timestamp = "2024-07-01T22:04:05.06Z".parse().unwrap();
        let pattern = "yyyy yy M MM MMM MMMM d D u E EEEE a H k K hh mm ss SSS Z X XXX z 'o''c'";
        let pattern = DatePattern::new(pattern, Simple).unwrap();
        assert_eq!(
            pattern.format(&time.to_zoned_datetime(berlin())),
            "2024 24 7 07 Jul July 2 184 2 Tue Tuesday AM 0 24 0 12 04 05 060 +0200 +02 +02:00 CEST o'c"
        );
    }

    #[test]
    fn an_unknown_letter_is_named() {
        let error = DatePattern::new("yyyy-MM-ddTHH", Joda).unwrap_err();
        assert!(error.contains("`T`"), "{error}");
    }
}
