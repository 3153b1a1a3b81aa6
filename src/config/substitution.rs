//! `${env:NAME}`, `${sys:name}` and `${...:-fallback}` in values, as in Flume 1.10 and later.

use std::collections::BTreeMap;

/// How deep references may nest. It also ends a reference to itself.
const MAX_DEPTH: usize = 16;

/// Replaces the references in `value`. One that cannot be resolved stays as it is written.
///
/// `system` holds the `-D` options of the command line.
pub fn substitute(value: &str, system: &BTreeMap<String, String>) -> String {
    let lookup = |name: &str| {
        let (prefix, name) = name.split_once(':')?;
        match prefix.to_ascii_lowercase().as_str() {
            "env" => std::env::var(name).ok(),
            "sys" => system.get(name).cloned(),
            _ => None,
        }
    };
    expand(value, &lookup, MAX_DEPTH)
}

fn expand(mut rest: &str, lookup: &dyn Fn(&str) -> Option<String>, depth: usize) -> String {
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
        let inner = expand(&after[..end], lookup, depth - 1);
        let (name, fallback) = match inner.split_once(":-") {
            Some((name, fallback)) => (name, Some(fallback.to_owned())),
            None => (inner.as_str(), None),
        };
        let found = lookup(name).map(|found| expand(&found, lookup, depth - 1));
        let as_written = || format!("${{{}}}", &after[..end]);
        expanded.extend([before, &found.or(fallback).unwrap_or_else(as_written)]);
        rest = &after[end + 1..];
    }
    expanded + rest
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

    #[test]
    fn references_resolve_nest_and_fall_back() {
        let system = [("dir", "/d"), ("which", "dir"), ("loop", "${sys:loop}")];
        let system = system.map(|(k, v)| (k.to_owned(), v.to_owned())).into();
        for (value, expected) in [
            ("${sys:dir}/x", "/d/x"),
            ("${SYS:${sys:which}}", "/d"),
            ("${sys:none:-${sys:dir}}/%{host}", "/d/%{host}"),
            (
                "$${sys:dir} ${HOME} ${sys:dir",
                "${sys:dir} ${HOME} ${sys:dir",
            ),
            ("${sys:loop}", "${sys:loop}"),
            ("${env:CARGO_PKG_NAME}", "flume-wal"),
        ] {
            assert_eq!(substitute(value, &system), expected);
        }
    }
}
