//! The `regex_extractor` interceptor.

use std::fmt::Write;

use jiff::tz::TimeZone;

use super::{Interceptor, Passed, Refusals, Rejected, members, set_header};
use crate::config::{Component, Declaration, Invalid, Property, Settings, Value};
use crate::event::{Batch, Values};
use crate::java_regex::{Groups, JavaRegex};
use crate::java_time::{DatePattern, Dialect};

const REGEX: Property<JavaRegex> = Property::new("regex", "It is searched for once in the body.");
const SERIALIZERS: Property<Vec<String>> = Property::new(
    "serializers",
    "Names, separated by blanks. The first takes group 1, and so on.",
);
const OF_SERIALIZERS: Declaration = Declaration::unused(
    "serializers.*",
    "`NAME.name` is the header to set. With `NAME.type = org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer` \
     the group is read by the Joda-Time pattern `NAME.pattern`, and the value is milliseconds since 1970.",
);

const HEADER: Property<String> = Property::new("name", "It is the header to set.");
const KIND: Property<Kind> =
    Property::new("type", "How the group becomes a value.").default("DEFAULT");
const PATTERN: Property<Joda> = Property::new(
    "pattern",
    "It is a Joda-Time pattern, such as `yyyy-MM-dd`.",
);

const CLASS_START: &str = "org.apache.flume.interceptor.RegexExtractorInterceptor";

pub const REGEX_EXTRACTOR: Component<Box<dyn Interceptor>> = Component {
    name: "regex_extractor",
    class: "org.apache.flume.interceptor.RegexExtractorInterceptor$Builder",
    doc: "Copies the groups of a match into headers. An event with no match passes unchanged; one \
          whose time cannot be read becomes a dead letter.",
    properties: &[REGEX.declaration, SERIALIZERS.declaration, OF_SERIALIZERS],
    build,
};

struct RegexExtractor {
    regex: JavaRegex,
    /// For the groups from 1 on.
    fields: Vec<Field>,
}

struct Field {
    header: String,
    time: Option<(DatePattern, TimeZone)>,
}

/// A field's values for one batch.
#[derive(Default)]
struct Extracted {
    values: Values,
    /// The last time that was read, as it was written and as a value. Neighbours often share it.
    last_time: Option<(String, String)>,
}

enum Kind {
    Text,
    Millis,
}

struct Joda(DatePattern);

impl Value for Kind {
    fn parse(text: &str) -> Result<Self, String> {
        match text.strip_prefix(CLASS_START) {
            _ if text.eq_ignore_ascii_case("default") => Ok(Kind::Text),
            Some("PassThroughSerializer") => Ok(Kind::Text),
            Some("MillisSerializer") => Ok(Kind::Millis),
            _ => Err(format!("DEFAULT or {CLASS_START}MillisSerializer")),
        }
    }
}

impl Value for Joda {
    fn parse(text: &str) -> Result<Self, String> {
        let pattern = DatePattern::new(text, Dialect::Joda).map(Joda);
        pattern
            .map_err(|why| format!("a Joda-Time pattern, with literal letters in quotes ({why})"))
    }
}

fn build(settings: &Settings) -> Result<Box<dyn Interceptor>, Invalid> {
    let regex = settings.require(&REGEX);
    let mut fields = members(settings, &SERIALIZERS, |_, own| field(own))?;
    let (regex, names) = (regex?, settings.require(&SERIALIZERS)?);
    if let Some(name) = names.get(regex.last_group()) {
        let message = format!("the regex has no group for `{name}`, so its header is never set");
        settings.warn(
            "serializers",
            message,
            "put what it is to take in parentheses",
        );
        fields.truncate(regex.last_group());
    }
    Ok(Box::new(RegexExtractor { regex, fields }))
}

fn field(settings: &Settings) -> Result<Field, Invalid> {
    settings.check_keys(&[HEADER.declaration, KIND.declaration, PATTERN.declaration]);
    let header = settings.require(&HEADER);
    let time = match settings.get(&KIND) {
        Kind::Millis => Some((settings.require(&PATTERN)?.0, TimeZone::system())),
        Kind::Text => None,
    };
    if time.is_none() && settings.has(&PATTERN.declaration) {
        let remedy = format!("set `type` to {CLASS_START}MillisSerializer");
        settings.warn(
            "pattern",
            "`pattern` is ignored, as the group is copied as it is",
            remedy,
        );
    }
    Ok(Field {
        header: header?,
        time,
    })
}

impl Interceptor for RegexExtractor {
    fn suits_many_cores(&self) -> bool {
        true
    }

    fn intercept(&self, mut batch: Batch, rejected: &mut Rejected) -> Passed {
        let mut groups = Groups::up_to(self.fields.len());
        let mut columns = Vec::from_iter(self.fields.iter().map(|_| Extracted::default()));
        let mut refusals = Refusals::default();
        for (index, event) in batch.events().enumerate() {
            let search = self.regex.search(event.body());
            let mut outcome = search.find(0, &mut groups);
            for (number, (field, column)) in (1..).zip(self.fields.iter().zip(&mut columns)) {
                let group = groups.get(number).filter(|_| outcome == Ok(true));
                if let Err(why) = column.push(field, group.map(|group| &search.text()[group])) {
                    outcome = Err(why);
                }
            }
            if let Err(why) = outcome {
                refusals.add(index, format!("regex_extractor: {why}"));
            }
        }
        refusals.reject(&batch, rejected);
        for (field, column) in self.fields.iter().zip(columns) {
            batch = set_header(batch, &field.header, column.values.into(), false);
        }
        Ok(vec![refusals.remove_from(batch)])
    }
}

impl Extracted {
    /// Adds one event's value, which is none if this fails.
    fn push(&mut self, field: &Field, text: Option<&str>) -> Result<(), String> {
        let (Some(text), Some((pattern, zone))) = (text, &field.time) else {
            self.values.push(text);
            return Ok(());
        };
        if self.last_time.as_ref().is_none_or(|(last, _)| last != text) {
            let Some(millis) = pattern.parse(text, zone) else {
                self.values.push(None);
                return Err(format!(
                    "the text for the header {:?} is no time by its pattern",
                    field.header
                ));
            };
            let (last, value) = self.last_time.get_or_insert_default();
            text.clone_into(last);
            value.clear();
            let _ = write!(value, "{millis}");
        }
        self.values
            .push(self.last_time.as_ref().map(|(_, value)| value.as_str()));
        Ok(())
    }
}
