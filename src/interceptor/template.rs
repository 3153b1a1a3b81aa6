//! The `template` interceptor.

use super::{Interceptor, MAX_PART_BYTES, Passed, Refusals, Rejected};
use crate::config::{Component, Property, Value};
use crate::escapes::{self, Clock};
use crate::event::{Batch, BatchBuilder, Column, MAX_EVENT_BYTES, Values};

const TEXT: Property<Template> = Property::new(
    "template",
    "The new body. `%[body]` is the old one, and `%{name}` a header; `%[body:json]` and `%{name:csv}` \
     quote them. Escapes of time and host are those of the `hdfs` sink, and `%%` is a percent sign.",
);

pub const TEMPLATE: Component<Box<dyn Interceptor>> = Component {
    name: "template",
    class: "",
    doc: "Rewrites bodies from their headers and themselves.",
    properties: &[TEXT.declaration],
    build: |settings| Ok(Box::new(settings.require(&TEXT)?)),
};

struct Template {
    parts: Vec<(Part, Quoting)>,
    clock: Clock,
}

enum Part {
    Body,
    Header(String),
    /// What is between the others, with any escapes of time and host.
    Text(escapes::Template),
}

#[derive(Clone, Copy)]
enum Quoting {
    None,
    Json,
    Csv,
}

impl Value for Template {
    fn parse(text: &str) -> Result<Self, String> {
        let (mut parts, mut start, mut next) = (Vec::new(), 0, 0);
        let between =
            |text| escapes::Template::parse(text).map(|it| (Part::Text(it), Quoting::None));
        while let Some(at) = text[next..].find('%').map(|at| next + at) {
            let after = &text[at + 1..];
            next = at + 1 + usize::from(after.starts_with('%'));
            if let Some((part, quoting, len)) = field(after)? {
                parts.extend([between(&text[start..at])?, (part, quoting)]);
                (start, next) = (at + 1 + len, at + 1 + len);
            }
        }
        parts.push(between(&text[start..])?);
        let clock = Clock::default();
        Ok(Template { parts, clock })
    }
}

/// The header or the body that a `%` before `text` stands for, if any, and how long that escape is.
fn field(text: &str) -> Result<Option<(Part, Quoting, usize)>, String> {
    let start = text.get(..6).unwrap_or_default();
    let is_body = ["[body]", "[body:"]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(start));
    if !is_body && !text.starts_with('{') {
        return Ok(None);
    }
    let close = if is_body { ']' } else { '}' };
    let end = text.find(close);
    let inside = &text[1..end.ok_or_else(|| format!("a `{close}` to end each escape"))?];
    let (name, quoting) = match inside.rsplit_once(':') {
        None => (inside, Quoting::None),
        Some((name, "json")) => (name, Quoting::Json),
        Some((name, "csv")) => (name, Quoting::Csv),
        Some(_) => return Err("`json` or `csv` after the colon in an escape".into()),
    };
    let part = if is_body {
        Part::Body
    } else {
        Part::Header(name.to_owned())
    };
    Ok(Some((part, quoting, inside.len() + 2)))
}

impl Interceptor for Template {
    fn suits_many_cores(&self) -> bool {
        true
    }

    fn intercept(&self, batch: Batch, rejected: &mut Rejected) -> Passed {
        let columns = Vec::from_iter(self.parts.iter().map(|(part, _)| self.column(part, &batch)));
        let (mut bodies, mut refusals) = (BatchBuilder::default(), Refusals::default());
        let mut body = Vec::new();
        for (index, event) in batch.events().enumerate() {
            body.clear();
            let mut parts = self.parts.iter().zip(&columns);
            let written = parts.try_for_each(|((part, quoting), column)| {
                let value = column.as_ref().and_then(|column| column.get(index));
                let value = match (part, value) {
                    (Part::Body, _) => Some(event.body()),
                    (Part::Text(_), None) => return Err("the `timestamp` header is no time"),
                    (_, value) => value.map(str::as_bytes),
                };
                quoting.write(value, &mut body)?;
                let fits = body.len() <= MAX_EVENT_BYTES && bodies.bytes() < MAX_PART_BYTES;
                fits.then_some(()).ok_or("the new body is too long")
            });
            if let Err(why) = written {
                refusals.add(index, format!("template: {why}"));
                body.clear();
            }
            bodies.push(&body);
        }
        refusals.reject(&batch, rejected);
        Ok(vec![refusals.remove_from(batch.with_bodies(bodies))])
    }
}

impl Template {
    fn column(&self, part: &Part, batch: &Batch) -> Option<Column> {
        let text = match part {
            Part::Body => return None,
            Part::Header(name) => return batch.header(name).cloned(),
            Part::Text(text) => text,
        };
        text.constant().map(Column::from).or_else(|| {
            let mut values = Values::default();
            text.expand(batch, &self.clock, |run, text| {
                run.for_each(|_| values.push(text.ok()))
            });
            Some(values.into())
        })
    }
}

impl Quoting {
    /// A header that is missing is `null` in JSON, and otherwise empty.
    fn write(self, value: Option<&[u8]>, out: &mut Vec<u8>) -> Result<(), &'static str> {
        let is_special = |byte: &u8| b"\",\r\n".contains(byte);
        match (self, value) {
            (Quoting::Json, value) => {
                let text = value.map(str::from_utf8).transpose().ok();
                let written = text.and_then(|text| serde_json::to_writer(out, &text).ok());
                written.ok_or("the body is not UTF-8, as JSON must be")?;
            }
            (Quoting::Csv, Some(value)) if value.iter().any(is_special) => {
                let pieces = Vec::from_iter(value.split(|&byte| byte == b'"'));
                out.extend([b"\"", &pieces.join(&b"\"\""[..])[..], b"\""].concat());
            }
            (_, value) => out.extend_from_slice(value.unwrap_or_default()),
        }
        Ok(())
    }
}
