//! `${...}` in values, as in Flume 1.10 and later.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::{Entry, Findings};
use crate::java_time::{DatePattern, Dialect};

/// How deep references may nest. It also ends a reference to itself.
const MAX_DEPTH: usize = 16;

/// How much text all references together may bring in. Keys that refer to each other can double it
/// at every step.
const BUDGET_BYTES: usize = 4 << 20;

/// The `-D` option with which a plain `${NAME}` also means an environment variable.
const IMPLEMENTATION: (&str, &str) = (
    "propertiesImplementation",
    "org.apache.flume.node.EnvVarResolverProperties",
);

/// Flume's prefixes. Any other `${a:b}` is taken for a shell's.
const PREFIXES: [&str; 4] = ["env", "sys", "date", "java"];

/// Replaces the references in all values. One that cannot be resolved stays as it is written.
///
/// `system` holds the `-D` options of the command line.
pub fn substitute(entries: &mut [Entry], system: &BTreeMap<String, String>, findings: &Findings) {
    let pair = |entry: &Entry| (entry.key.clone(), entry.value.clone());
    let mut expander = Expander {
        system,
        keys: entries.iter().map(pair).collect(),
        now: jiff::ZonedDateTime::now(),
        used: BTreeSet::new(),
        unresolved: None,
        budget: Some(BUDGET_BYTES),
    };
    for entry in entries.iter_mut() {
        let value = expander.expand(&entry.value, MAX_DEPTH);
        if expander.budget.is_none() {
            findings.error(
                Some(&entry.origin),
                "the references up to here stand for over 4 MiB of text",
                "look for keys that refer to each other",
            );
            return;
        }
        entry.unresolved = expander.unresolved.take();
        entry.substitute(value);
    }
    for entry in entries {
        entry.is_variable = expander.used.contains(&entry.key);
    }
}

struct Expander<'a> {
    system: &'a BTreeMap<String, String>,
    keys: BTreeMap<String, String>,
    now: jiff::ZonedDateTime,
    /// The keys that were referred to.
    used: BTreeSet<String>,
    /// The first reference of the current value that is meant for us and stands for nothing.
    unresolved: Option<String>,
    /// None once it is overdrawn.
    budget: Option<usize>,
}

impl Expander<'_> {
    fn expand(&mut self, mut rest: &str, depth: usize) -> String {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once("${").filter(|_| depth > 0) {
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                rest = after;
                continue;
            }
            let Some(end) = closing_brace(after) else {
                break;
            };
            expanded.extend([before, &self.resolve(&after[..end], depth)]);
            rest = &after[end + 1..];
        }
        expanded + rest
    }

    /// What `${reference}` becomes.
    fn resolve(&mut self, reference: &str, depth: usize) -> String {
        let inner = self.expand(reference, depth - 1);
        let (name, fallback) = match inner.split_once(":-") {
            Some((name, fallback)) => (name, Some(fallback.to_owned())),
            None => (inner.as_str(), None),
        };
        if let Some(found) = self.budget.and_then(|_| self.lookup(name)) {
            self.budget = self.budget.and_then(|left| left.checked_sub(found.len()));
            return self.expand(&found, depth - 1);
        }
        fallback.unwrap_or_else(|| {
            let as_written = format!("${{{reference}}}");
            if prefixed(name).is_some() || self.reads_environment() {
                self.unresolved.get_or_insert_with(|| as_written.clone());
            }
            as_written
        })
    }

    fn lookup(&mut self, name: &str) -> Option<String> {
        match prefixed(name) {
            Some(("env", name)) => std::env::var(name).ok(),
            Some(("sys", name)) => self.system.get(name).cloned(),
            Some(("date", pattern)) if !pattern.is_empty() => {
                let pattern = DatePattern::new(pattern, Dialect::Simple).ok()?;
                Some(pattern.format(&self.now))
            }
            Some(_) => None,
            None if self.keys.contains_key(name) => {
                self.used.insert(name.to_owned());
                self.keys.get(name).cloned()
            }
            None => std::env::var(name)
                .ok()
                .filter(|_| self.reads_environment()),
        }
    }

    fn reads_environment(&self) -> bool {
        let (option, class) = IMPLEMENTATION;
        self.system.get(option).is_some_and(|value| value == class)
    }
}

fn prefixed(name: &str) -> Option<(&'static str, &str)> {
    let (prefix, rest) = name.split_once(':')?;
    let is_it = |known: &&str| known.eq_ignore_ascii_case(prefix);
    Some((PREFIXES.into_iter().find(is_it)?, rest))
}

fn closing_brace(text: &str) -> Option<usize> {
    let (mut open, mut previous) = (1, ' ');
    text.find(|c| {
        match (std::mem::replace(&mut previous, c), c) {
            ('$', '{') => open += 1,
            (_, '}') => open -= 1,
            _ => {}
        }
        open == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last_value(text: &str, system: &[(&str, &str)]) -> Option<String> {
        let system = system.iter().map(|&(k, v)| (k.into(), v.into()));
        let findings = Findings::default();
        let mut entries = crate::config::parse("a.conf", text.as_bytes(), &findings);
        substitute(&mut entries, &system.collect(), &findings);
        findings
            .check()
            .is_ok()
            .then(|| entries.pop().unwrap().value)
    }

    #[test]
    fn references_resolve_nest_and_fall_back() {
        let system = [("dir", "/d"), ("which", "dir"), ("loop", "${sys:loop}")];
        for (value, expected) in [
            ("${sys:dir}/x", "/d/x"),
            ("${SYS:${sys:which}}", "/d"),
            ("${sys:none:-${sys:dir}}/%{host}", "/d/%{host}"),
            ("$${sys:dir} ${sys:dir", "${sys:dir} ${sys:dir"),
            ("${sys:loop}", "${sys:loop}"),
            ("${env:CARGO_PKG_NAME}", "flume-wal"),
            ("${base}/y", "/d/base/y"),
            ("${date:'day'} ${java:version}", "day ${java:version}"),
        ] {
            let text = format!("base = ${{sys:dir}}/base\nkey = {value}");
            assert_eq!(last_value(&text, &system).unwrap(), expected);
        }
    }

    #[test]
    fn a_plain_name_means_the_environment_only_when_asked() {
        let text = "key = ${CARGO_PKG_NAME}";
        assert_eq!(last_value(text, &[]).unwrap(), "${CARGO_PKG_NAME}");
        assert_eq!(last_value(text, &[IMPLEMENTATION]).unwrap(), "flume-wal");
    }

    #[test]
    fn keys_that_multiply_each_other_are_an_error() {
        assert_eq!(last_value("a = ${a}${a}${a}${a}${a}${a}", &[]), None);
    }
}
