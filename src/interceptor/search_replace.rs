//! The `search_replace` interceptor.

use super::{Interceptor, MAX_PART_BYTES, Passed, Refusals, Rejected};
use crate::charset::{BadBytes, Charset};
use crate::config::{Component, Invalid, Property, Settings};
use crate::event::{Batch, BatchBuilder, MAX_EVENT_BYTES};
use crate::java_regex::{Groups, JavaRegex, Replacement};

const PATTERN: Property<JavaRegex> = Property::new("searchPattern", "A regular expression.");
const REPLACEMENT: Property<String> = Property::new(
    "replaceString",
    "Replaces each match; nothing by default. `$1` and `${name}` are groups, and a backslash escapes.",
);
const CHARSET: Property<Charset> =
    Property::new("charset", "The character set of the bodies.").default("UTF-8");

pub const SEARCH_REPLACE: Component<Box<dyn Interceptor>> = Component {
    name: "search_replace",
    class: "org.apache.flume.interceptor.SearchAndReplaceInterceptor$Builder",
    doc: "Rewrites bodies. Bytes outside the matches stay as they are, even if they are not UTF-8.",
    properties: &[
        PATTERN.declaration,
        REPLACEMENT.declaration,
        CHARSET.declaration,
    ],
    build,
};

struct SearchReplace {
    replacement: Replacement,
    charset: Charset,
}

fn build(settings: &Settings) -> Result<Box<dyn Interceptor>, Invalid> {
    let template = settings.optional(&REPLACEMENT).unwrap_or_default();
    let charset = settings.get(&CHARSET);
    let replacement = Replacement::new(settings.require(&PATTERN)?, &template).map_err(|why| {
        settings.error(
            REPLACEMENT.declaration.name,
            format!("`replaceString` cannot be used: {why}"),
            r"write `\\$` for a dollar sign, and `\\\\` for a backslash",
        )
    })?;
    Ok(Box::new(SearchReplace {
        replacement,
        charset,
    }))
}

impl Interceptor for SearchReplace {
    fn suits_many_cores(&self) -> bool {
        true
    }

    fn intercept(&self, batch: Batch, rejected: &mut Rejected) -> Passed {
        let (mut groups, mut out) = (self.replacement.groups(), Vec::new());
        let mut bodies = BatchBuilder::default();
        let mut refusals = Refusals::default();
        for (index, event) in batch.events().enumerate() {
            let body = event.body();
            let room = if bodies.bytes() < MAX_PART_BYTES {
                MAX_EVENT_BYTES
            } else {
                0
            };
            let replaced = self.replace(body, &mut groups, &mut out, room.max(body.len()));
            bodies.push(if replaced == Ok(true) { &out } else { body });
            if let Err(why) = replaced {
                refusals.add(index, format!("search_replace: {why}"));
            }
        }
        refusals.reject(&batch, rejected);
        Ok(vec![refusals.remove_from(batch.with_bodies(bodies))])
    }
}

impl SearchReplace {
    fn replace(
        &self,
        body: &[u8],
        groups: &mut Groups,
        out: &mut Vec<u8>,
        max_bytes: usize,
    ) -> Result<bool, String> {
        if self.charset == Charset::UTF_8 {
            return self.replacement.apply(body, groups, out, max_bytes);
        }
        let charset = self.charset.of_input(body);
        let text = charset.decode(body, BadBytes::Replace).unwrap_or_default();
        if !self
            .replacement
            .apply(text.as_bytes(), groups, out, max_bytes)?
        {
            return Ok(false);
        }
        if charset.encode(&text) != body {
            return Err(
                "the body is not valid in its charset, so rewriting would garble it".into(),
            );
        }
        *out = charset.encode(&String::from_utf8_lossy(out));
        Ok(true)
    }
}
