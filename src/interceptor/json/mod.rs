//! The `json` interceptor.

pub mod fields;
mod time;

use std::borrow::Cow;

use jiff::tz::TimeZone;

use super::json_scan::content;
use super::{Interceptor, Passed, Refusals, Rejected, preserve_existing, set_header};
use crate::config::{Component, Invalid, Property, Settings, Value, choices};
use crate::event::{Batch, Values};
use fields::Paths;
use time::Format;

const HEADERS: Property<Path> = Property::new(
    "headers.*",
    "The field that goes into this header: `user.id`, `items.0.sku`, or a JSON Pointer such as `/a.b/c`.",
);
const TIME: Property<Path> = Property::new("time.field", "The field with the event's time.");
const FORMAT: Property<Format> = Property::new(
    "time.format",
    "`seconds` or `millis` since 1970, `iso8601`, or a Joda-Time pattern.",
);
const TIME_HEADER: Property<String> =
    Property::new("time.header", "Gets the time, in milliseconds since 1970.").default("timestamp");
const ZONE: Property<TimeZone> = Property::new(
    "time.zone",
    "The zone of a time that names none; by default the local one.",
);
const INVALID: Property<OnInvalid> = Property::new(
    "invalid",
    "What becomes of a body that is not one JSON object or array: `dead_letter`, `drop` or `keep`.",
)
.default("dead_letter");
const PRESERVE: Property<bool> = preserve_existing("false");

pub const JSON: Component<Box<dyn Interceptor>> = Component {
    name: "json",
    class: "",
    doc: "Checks that bodies are JSON, and copies fields into headers. A field that is missing or \
          `null` sets nothing; a time that cannot be read makes a dead letter.",
    properties: &[
        HEADERS.declaration,
        TIME.declaration,
        FORMAT.declaration,
        TIME_HEADER.declaration,
        ZONE.declaration,
        INVALID.declaration,
        PRESERVE.declaration,
    ],
    build,
};

#[derive(PartialEq)]
enum OnInvalid {
    DeadLetter,
    Drop,
    Keep,
}

choices! {
    OnInvalid { DeadLetter: "dead_letter", Drop: "drop", Keep: "keep" }
}

/// The steps to a field.
struct Path(Vec<String>);

impl Value for Path {
    fn parse(text: &str) -> Result<Self, String> {
        let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~");
        let steps: Vec<_> = match text.strip_prefix('/') {
            Some(pointer) => pointer.split('/').map(unescape).collect(),
            None => text.split('.').map(str::to_owned).collect(),
        };
        let is_other_syntax = text.starts_with("$.") || text.contains('[');
        if steps.len() > Paths::MAX_STEPS || !text.starts_with('/') && is_other_syntax {
            return Err("a path such as `items.0.sku`, or a JSON Pointer".into());
        }
        Ok(Path(steps))
    }
}

struct Json {
    paths: Paths,
    fields: Vec<Field>,
    invalid: OnInvalid,
    preserve: bool,
}

struct Field {
    header: String,
    /// Its place among the results of `paths`.
    slot: usize,
    time: Option<(Format, TimeZone)>,
}

fn build(settings: &Settings) -> Result<Box<dyn Interceptor>, Invalid> {
    let mut json = Json {
        paths: Paths::default(),
        fields: Vec::new(),
        invalid: settings.get(&INVALID),
        preserve: settings.get(&PRESERVE),
    };
    for (header, path) in settings.each(&HEADERS) {
        json.add(header, &path?, None);
    }
    if !settings.under("time").is_empty() {
        let (path, format) = (settings.require(&TIME), settings.require(&FORMAT));
        let zone = settings.optional(&ZONE).unwrap_or_else(TimeZone::system);
        json.add(settings.get(&TIME_HEADER), &path?, Some((format?, zone)));
    }
    Ok(Box::new(json))
}

impl Json {
    fn add(&mut self, header: String, path: &Path, time: Option<(Format, TimeZone)>) {
        let slot = self.paths.add(&path.0, self.fields.len());
        self.fields.push(Field { header, slot, time });
    }
}

impl Interceptor for Json {
    fn suits_many_cores(&self) -> bool {
        true
    }

    fn intercept(&self, mut batch: Batch, rejected: &mut Rejected) -> Passed {
        let mut columns = vec![Values::default(); self.fields.len()];
        let (mut kept, mut refusals) = (Vec::with_capacity(batch.len()), Refusals::default());
        let mut found = vec![None; self.fields.len()];
        for (index, event) in batch.events().enumerate() {
            let is_valid = self.paths.find(event.body(), &mut found).is_some();
            let mut fault = (!is_valid && self.invalid == OnInvalid::DeadLetter)
                .then(|| "the body is not a JSON object or array".to_owned());
            for (field, column) in self.fields.iter().zip(&mut columns) {
                let value = found[field.slot].map_or(Ok(None), |json| field.value(json));
                let value = value.map_err(|why| fault = Some(why)).unwrap_or_default();
                column.push(value.as_deref());
            }
            match fault {
                Some(why) => refusals.add(index, format!("json: {why}")),
                None if is_valid || self.invalid == OnInvalid::Keep => kept.push(index),
                None => {}
            }
        }
        refusals.reject(&batch, rejected);
        for (field, column) in self.fields.iter().zip(columns) {
            batch = set_header(batch, &field.header, column.into(), self.preserve);
        }
        Ok(vec![batch.select(&kept)])
    }
}

impl Field {
    fn value<'a>(&self, json: &'a str) -> Result<Option<Cow<'a, str>>, String> {
        let fault = |what| format!("the field for the header {:?} is {what}", self.header);
        let text = content(json).map_err(|_| fault("not valid Unicode"))?;
        let (Some(text), Some((format, zone))) = (&text, &self.time) else {
            return Ok(text);
        };
        let millis = format.read(text, zone);
        let millis = millis.ok_or_else(|| fault("no time by its `time.format`"))?;
        Ok(Some(itoa::Buffer::new().format(millis).to_owned().into()))
    }
}
