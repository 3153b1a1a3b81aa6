//! Writes `docs/properties.md` from the declarations.

use std::fmt::Write;

use super::Registry;
use crate::config::{Component, Declaration};

/// With this many in common, a type only names those that an earlier one has explained.
const LEAST_SHARED: usize = 5;

/// The reference of all properties, in Markdown.
pub fn reference(registry: &Registry) -> String {
    let mut page = String::from(
        "# Properties\n\n\
         This page is generated from the declarations in the code: `UPDATE_DOCS=1 cargo test --test cli reference`.\n\
         A `type` is the name in a heading, in any letter case, or Flume's class name. A `*` stands for any text.\n",
    );
    section(&mut page, "Sources", &registry.sources);
    section(&mut page, "Interceptors", &registry.interceptors);
    section(&mut page, "Selectors", &registry.selectors);
    section(&mut page, "Channels", &registry.channels);
    section(&mut page, "Sinks", &registry.sinks);
    section(&mut page, "Sink groups", &registry.processors);
    section(&mut page, "Configuration filters", &registry.filters);
    page
}

fn section<T>(page: &mut String, title: &str, types: &[Component<T>]) {
    let _ = write!(page, "\n## {title}\n");
    let has = |t: &Component<T>, d: &Declaration| {
        t.properties
            .iter()
            .any(|p| p.name == d.name && p.doc == d.doc && p.default == d.default)
    };
    let is_common = |d: &&Declaration| types.len() > 1 && types.iter().all(|t| has(t, d));
    if let Some(first) = types.first() {
        table(page, first.properties.iter().filter(is_common));
    }
    for (index, component) in types.iter().enumerate() {
        let Component {
            name, class, doc, ..
        } = component;
        let _ = write!(page, "\n### {name}\n\n{doc}");
        let _ = match *class {
            "" => writeln!(page),
            _ => writeln!(page, " Class: `{class}`."),
        };
        let mut own = Vec::from_iter(component.properties.iter().filter(|d| !is_common(d)));
        for earlier in &types[..index] {
            if own.iter().filter(|d| has(earlier, d)).count() >= LEAST_SHARED {
                let shared = own.extract_if(.., |d| has(earlier, d));
                let names = Vec::from_iter(shared.map(|d| format!("`{}`", d.name)));
                let _ = write!(page, "\nAs for `{}`: {}.\n", earlier.name, names.join(", "));
            }
        }
        table(page, own.into_iter());
    }
}

/// Neighbours that mean the same share a row.
fn table<'a>(page: &mut String, properties: impl Iterator<Item = &'a Declaration>) {
    let properties: Vec<_> = properties.collect();
    if !properties.is_empty() {
        page.push_str("\n| Property | Default | Meaning |\n|---|---|---|\n");
    }
    for row in properties.chunk_by(|a, b| a.doc == b.doc && a.default == b.default) {
        let names: Vec<_> = row
            .iter()
            .map(|property| format!("`{}`", property.name))
            .collect();
        let default = row[0]
            .default
            .map(|default| format!("`{default}`"))
            .unwrap_or_default();
        let cells = [names.join(", "), default, row[0].doc.to_owned()];
        let _ = writeln!(
            page,
            "| {} |",
            cells.map(|cell| cell.replace('|', "\\|")).join(" | ")
        );
    }
}
