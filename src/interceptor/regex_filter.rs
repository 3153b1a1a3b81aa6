//! The `regex_filter` interceptor.

use super::{Interceptor, Passed, Refusals, Rejected};
use crate::config::{Component, Invalid, Property, Settings};
use crate::event::Batch;
use crate::java_regex::JavaRegex;

const REGEX: Property<JavaRegex> =
    Property::new("regex", "It is searched for anywhere in the body.").default(".*");
const EXCLUDE: Property<bool> = Property::new(
    "excludeEvents",
    "False keeps only the events that match, and true drops them.",
)
.default("false");

pub const REGEX_FILTER: Component<Box<dyn Interceptor>> = Component {
    name: "regex_filter",
    class: "org.apache.flume.interceptor.RegexFilteringInterceptor$Builder",
    doc: "Drops events by their bodies.",
    properties: &[REGEX.declaration, EXCLUDE.declaration],
    build,
};

struct RegexFilter {
    regex: JavaRegex,
    exclude: bool,
}

fn build(settings: &Settings) -> Result<Box<dyn Interceptor>, Invalid> {
    let (regex, exclude) = (settings.get(&REGEX), settings.get(&EXCLUDE));
    if exclude && !settings.has(&REGEX.declaration) {
        let message = "this filter has no `regex`, so it would drop every event";
        return Err(settings.error(EXCLUDE.declaration.name, message, "add `regex`"));
    }
    Ok(Box::new(RegexFilter { regex, exclude }))
}

impl Interceptor for RegexFilter {
    fn suits_many_cores(&self) -> bool {
        true
    }

    fn intercept(&self, batch: Batch, rejected: &mut Rejected) -> Passed {
        let (mut kept, mut refusals) = (Vec::with_capacity(batch.len()), Refusals::default());
        for (index, event) in batch.events().enumerate() {
            match self.regex.is_match(event.body()) {
                Ok(matches) => kept.extend((matches != self.exclude).then_some(index)),
                Err(why) => refusals.add(index, format!("regex_filter: {why}")),
            }
        }
        refusals.reject(&batch, rejected);
        Ok(vec![batch.select(&kept)])
    }
}
