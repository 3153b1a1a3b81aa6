//! A form of message that the configuration describes, which is tried before the usual ones.

use jiff::tz::TimeZone;

use super::fields::Fields;
use crate::config::{Declaration, Invalid, Property, Settings};
use crate::java_regex::{Groups, JavaRegex, Replacement, WholeRegex};
use crate::java_time::{DatePattern, Dialect};

const REGEX: Property<WholeRegex> = Property::new(
    "format.regex",
    "A pattern for whole messages that is tried first. \
     Its groups are the priority, version, timestamp, host and body.",
);
const SEARCH: Property<JavaRegex> = Property::new(
    "format.search",
    "A pattern to replace in that timestamp before it is read.",
);
const REPLACE: Property<String> = Property::new("format.replace", "What replaces it.");
const DATE_FORMAT: Property<String> = Property::new(
    "format.dateFormat",
    "The `SimpleDateFormat` of that timestamp. Without it there is no `timestamp` header.",
);

pub const PROPERTIES: [Declaration; 4] = [
    REGEX.declaration,
    SEARCH.declaration,
    REPLACE.declaration,
    DATE_FORMAT.declaration,
];

const GROUPS: usize = 5;

/// No timestamp is longer.
const MAX_TIME_BYTES: usize = 1000;

/// The form that the `format.*` properties describe.
pub struct Custom {
    regex: WholeRegex,
    rewrite: Option<Replacement>,
    date: Option<DatePattern>,
}

impl Custom {
    pub(super) fn read(settings: &Settings) -> Result<Option<Custom>, Invalid> {
        let bad = |property: &Property<String>, why| {
            let key = property.declaration.name;
            settings.error(key, format!("`{key}` has a bad value: {why}"), "correct it")
        };
        let regex = settings.optional(&REGEX);
        let template = settings.optional(&REPLACE).unwrap_or_default();
        let rewrite = (settings.optional(&SEARCH))
            .map(|search| Replacement::new(search, &template).map_err(|why| bad(&REPLACE, why)));
        let date = settings.optional(&DATE_FORMAT).map(|pattern| {
            DatePattern::new(&pattern, Dialect::Simple).map_err(|why| bad(&DATE_FORMAT, why))
        });
        let (rewrite, date) = (rewrite.transpose()?, date.transpose()?);
        Ok(regex.map(|regex| Custom {
            regex,
            rewrite,
            date,
        }))
    }

    /// The parts of `message`, if it has this form. One that is not UTF-8 does not.
    pub(super) fn fields<'a>(&self, message: &'a [u8]) -> Option<Fields<'a>> {
        str::from_utf8(message).ok()?;
        let mut groups = Groups::up_to(GROUPS);
        self.regex.find(message, &mut groups).then_some(())?;
        let group = |number| &message[groups.get(number).unwrap_or_default()];
        Some(Fields {
            priority: group(1),
            version: group(2),
            time: group(3),
            host: group(4),
            body: group(5),
        })
    }

    /// Whether a timestamp is to be read at all.
    pub(super) fn reads_time(&self) -> bool {
        self.date.is_some()
    }

    pub(super) fn millis(&self, time: &[u8], zone: &TimeZone) -> Option<i64> {
        let mut rewritten = Vec::new();
        let is_rewritten = self.rewrite.as_ref().map_or(Ok(false), |rewrite| {
            rewrite.apply(time, &mut rewrite.groups(), &mut rewritten, MAX_TIME_BYTES)
        });
        let time = if is_rewritten.ok()? { &rewritten } else { time };
        self.date.as_ref()?.parse(str::from_utf8(time).ok()?, zone)
    }
}
