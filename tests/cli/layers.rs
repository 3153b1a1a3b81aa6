//! The map in `docs/architecture.md` is whole, and the code keeps to it.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const MAP: &str = include_str!("../../docs/architecture.md");

/// The modules with one child for each type.
const KINDS: [&str; 4] = ["source", "interceptor", "selector", "sink"];

/// A file of the crate, with the path of its module.
struct Module {
    file: PathBuf,
    path: Vec<String>,
}

fn modules() -> Vec<Module> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let module = |file: PathBuf| {
        let name = file
            .strip_prefix(&root)
            .ok()?
            .to_str()?
            .strip_suffix(".rs")?;
        let path = name.split('/').filter(|part| *part != "mod");
        let path = Vec::from_iter(path.map(String::from));
        (!["lib", "main"].contains(&name)).then_some(Module { path, file })
    };
    let files = harness::files_under(&root).into_iter();
    files.filter_map(module).collect()
}

fn captured(pattern: &Regex, text: &str) -> Vec<String> {
    let found = pattern.captures_iter(text);
    found.map(|found| found[1].to_owned()).collect()
}

/// What each module names of the crate, as paths from its root. Of a list in braces it gives the
/// first word of each item.
fn imports() -> Vec<(Module, Vec<Vec<String>>)> {
    let comment = Regex::new("//.*").unwrap();
    let path = Regex::new(r"\b(?:crate|super)(?:::\w+)*(?:::\{([^;]*))?").unwrap();
    let item = Regex::new(r"(?:^|,)\s*(\w+)").unwrap();
    let of = |module: Module| {
        let (text, mut named) = (fs::read_to_string(&module.file).unwrap(), Vec::new());
        for found in path.captures_iter(&comment.replace_all(&text, "")) {
            let mut whole = module.path.clone();
            for part in found[0].split("::").take_while(|it| !it.starts_with('{')) {
                match part {
                    "crate" => whole.clear(),
                    "super" => drop(whole.pop()),
                    _ => whole.push(part.into()),
                }
            }
            let items = captured(&item, found.get(1).map_or("", |list| list.as_str()));
            named.extend(items.into_iter().map(|it| [&whole[..], &[it]].concat()));
            named.push(whole);
        }
        (module, named)
    };
    modules().into_iter().map(of).collect()
}

#[test]
fn a_module_imports_only_from_rows_below_its_own() {
    let name = Regex::new(r"`src/(\w+)").unwrap();
    let cells = MAP.lines().filter_map(|line| line.split('|').nth(1));
    let rows = Vec::from_iter(cells.map(|cell| captured(&name, cell)));
    let row = |module: &String| rows.iter().position(|row| row.contains(module));
    let all = imports();
    for (Module { file, path }, named) in &all {
        let own = row(&path[0]).unwrap_or_else(|| panic!("the map lacks {file:?}"));
        for other in named.iter().filter_map(|it| it.first()) {
            let is_below = row(other).is_none_or(|row| row > own);
            assert!(*other == path[0] || is_below, "{file:?} imports `{other}`");
        }
    }
    for listed in rows.iter().flatten() {
        let exists = all.iter().any(|(module, _)| module.path[0] == *listed);
        assert!(exists, "the map has `{listed}`, which is gone");
    }
}

#[test]
fn a_component_never_names_another() {
    let (entry, all) = (Regex::new(r"(?m)^    (\w+)::[A-Z_]+,$").unwrap(), imports());
    for kind in KINDS {
        let (list, _) = all.iter().find(|(it, _)| it.path == [kind]).unwrap();
        let types = captured(&entry, &fs::read_to_string(&list.file).unwrap());
        assert!(types.len() > 1, "no types of {kind} are found");
        for (module, named) in all.iter().filter(|(it, _)| it.path[0] == kind) {
            let Some(own) = module.path.get(1) else {
                continue;
            };
            for path in named {
                if let [top, other, ..] = &path[..] {
                    let is_other_type = top == kind && other != own && types.contains(other);
                    assert!(!is_other_type, "{:?} names `{other}`", module.file);
                }
            }
        }
    }
}
