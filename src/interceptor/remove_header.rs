//! The `remove_header` interceptor.

use std::collections::BTreeSet;

use super::{Interceptor, Passed, Rejected};
use crate::config::{Component, Invalid, Property, Settings};
use crate::event::Batch;
use crate::java_regex::{Groups, JavaRegex, WholeRegex};

const NAME: Property<String> = Property::new("withName", "One name.");
const LIST: Property<String> = Property::new("fromList", "Several names.");
const SEPARATOR: Property<JavaRegex> = Property::new(
    "fromListSeparator",
    "A regular expression for what stands between those.",
)
.default(r"\s*,\s*");
const MATCHING: Property<WholeRegex> =
    Property::new("matching", "A regular expression for a whole name.");

pub const REMOVE_HEADER: Component<Box<dyn Interceptor>> = Component {
    name: "remove_header",
    class: "org.apache.flume.interceptor.RemoveHeaderInterceptor$Builder",
    doc: "Removes each header that any of its properties selects.",
    properties: &[
        NAME.declaration,
        LIST.declaration,
        SEPARATOR.declaration,
        MATCHING.declaration,
    ],
    build,
};

struct RemoveHeader {
    names: BTreeSet<String>,
    matching: Option<WholeRegex>,
}

fn build(settings: &Settings) -> Result<Box<dyn Interceptor>, Invalid> {
    let matching = settings.optional(&MATCHING);
    let list = settings.optional(&LIST).unwrap_or_default();
    let mut names = split(&list, &settings.get(&SEPARATOR))
        .map_err(|why| settings.error(SEPARATOR.declaration.name, why, "write a simpler one"))?;
    names.extend(settings.optional(&NAME));
    Ok(Box::new(RemoveHeader { names, matching }))
}

fn split(list: &str, separator: &JavaRegex) -> Result<BTreeSet<String>, String> {
    let (mut names, mut start) = (BTreeSet::new(), 0);
    separator
        .search(list.as_bytes())
        .for_each(&mut Groups::up_to(0), |found, _| {
            names.insert(list[start..found.start].to_owned());
            start = found.end;
            Ok(())
        })?;
    names.insert(list[start..].to_owned());
    names.remove("");
    Ok(names)
}

impl Interceptor for RemoveHeader {
    fn intercept(&self, mut batch: Batch, _: &mut Rejected) -> Passed {
        let matches = |name: &str| {
            self.matching
                .iter()
                .any(|regex| regex.matches(name.as_bytes()))
        };
        batch.retain_headers(|name| !self.names.contains(name) && !matches(name));
        Ok(vec![batch])
    }
}
