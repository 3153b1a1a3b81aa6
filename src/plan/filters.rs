//! Puts what an agent's configuration filters give into its values.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::components::{FILTERS, listed};
use super::registry::{self, Registry};
use crate::config::{Entry, Findings, Settings};
use crate::config_filter::Filter;

/// `${name['KEY']}`, with either kind of quote or none.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\$\{([^\s.\[{}]+)\[['"]?([-_a-zA-Z0-9]+)['"]?\]\}"#).expect("a valid pattern")
});

/// As in Flume, a reference whose lookup fails stays as it is written.
pub fn apply(agent: &str, entries: &mut [Entry], registry: &Registry, findings: &Findings) {
    let filters = build(&Settings::new(entries, findings).under(agent), registry);
    if filters.is_empty() {
        return;
    }
    let mut answers = BTreeMap::new();
    for entry in entries {
        let own = entry.key.split_once('.').filter(|(of, _)| *of == agent);
        if own.is_none_or(|(_, key)| key.starts_with(FILTERS.declaration.name)) {
            continue;
        }
        let replace = |reference: &Captures| {
            let (as_written, [name, key]) = reference.extract();
            let Some(filter) = filters.get(name) else {
                return as_written.to_owned();
            };
            let answer = answers.entry((name.to_owned(), key.to_owned()));
            let answer = answer.or_insert_with(|| filter(key)).clone();
            answer.unwrap_or_else(|why| {
                let message = format!("filter `{name}` has no value for a key here: {why}");
                let remedy = "mend the filter or the key; until then the reference stays as it is";
                findings.warn(Some(&entry.origin), message, remedy);
                as_written.to_owned()
            })
        };
        let value = REFERENCE.replace_all(&entry.value, replace).into_owned();
        entry.substitute(value);
    }
}

fn build(settings: &Settings, registry: &Registry) -> BTreeMap<String, Filter> {
    let built = listed(settings, &FILTERS).into_iter().map(|(name, own)| {
        let (_, filter) = registry::build(&registry.filters, "filter", &own, &[]).ok()?;
        Some((name, filter))
    });
    built.flatten().collect()
}
