//! Which paths a file group covers.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::config::Value;
use crate::java_regex::WholeRegex;
use crate::source::input::is_absent;
use crate::source::watch::Watcher;

/// An absolute path whose parts may be patterns.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    /// The directories below the root, and then the file name.
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
enum Part {
    Literal(OsString),
    /// Matches its own text, and whatever one of its readings matches.
    Matching(OsString, Vec<WholeRegex>),
    /// `**`: any number of directories.
    AnyDepth,
}

/// The indices of the parts that the next name may match.
type Expected = BTreeSet<usize>;

/// What a walk found.
#[derive(Default)]
pub struct Walk {
    /// The matching paths that are not directories.
    pub files: Vec<PathBuf>,
    /// The directories that could not be listed.
    pub failures: Vec<(PathBuf, io::Error)>,
}

impl Pattern {
    /// Covers just `path`.
    pub fn literal(path: &Path) -> io::Result<Pattern> {
        let path = std::path::absolute(path)?;
        let names = path.iter().skip(1);
        Ok(Pattern {
            parts: names.map(|name| Part::Literal(name.into())).collect(),
            text: path.to_string_lossy().into(),
        })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.expected_below(path).contains(&self.parts.len())
    }

    /// Whether a directory at `path` could hold matching files, at some depth.
    pub fn leads_through(&self, path: &Path) -> bool {
        let first = self.expected_below(path).first().copied();
        first.is_some_and(|index| index < self.parts.len())
    }

    /// Finds the matching paths below `from`, and watches wherever another could appear.
    pub fn walk(&self, from: &Path, watcher: &mut Watcher, found: &mut Walk) {
        let mut dirs = vec![(from.to_owned(), self.expected_below(from))];
        while let Some((dir, expected)) = dirs.pop() {
            if let Some(name) = self.only_directory(&expected) {
                let below = dir.join(name);
                if !below.is_dir() {
                    watcher.watch(&dir);
                }
                if !below.metadata().is_err_and(|error| is_absent(&error)) {
                    dirs.push((below, self.step(&expected, name, false)));
                }
                continue;
            }
            watcher.watch(&dir);
            match self.list(&dir, &expected, &mut dirs, &mut found.files) {
                Err(error) if !is_absent(&error) => found.failures.push((dir, error)),
                _ => {}
            }
        }
    }

    fn list(
        &self,
        dir: &Path,
        expected: &Expected,
        dirs: &mut Vec<(PathBuf, Expected)>,
        files: &mut Vec<PathBuf>,
    ) -> io::Result<()> {
        if let (1, Some(&index)) = (expected.len(), expected.first())
            && let [Part::Literal(name)] = &self.parts[index..]
        {
            files.push(dir.join(name));
            return Ok(());
        }
        for entry in dir.read_dir()? {
            let entry = entry?;
            let Ok(kind) = entry.file_type() else {
                continue;
            };
            let mut next = self.step(expected, &entry.file_name(), kind.is_symlink());
            if next.remove(&self.parts.len()) && !kind.is_dir() {
                files.push(entry.path());
            }
            if !next.is_empty() && (kind.is_dir() || kind.is_symlink()) {
                dirs.push((entry.path(), next));
            }
        }
        Ok(())
    }

    /// The one subdirectory that can lead on, if there is no need to list.
    fn only_directory(&self, expected: &Expected) -> Option<&OsStr> {
        match &self.parts[*expected.first()?..] {
            [Part::Literal(name), _, ..] if expected.len() == 1 => Some(name),
            _ => None,
        }
    }

    fn expected_below(&self, path: &Path) -> Expected {
        let start = self.with_skips([0].into());
        let names = path.iter().skip(1);
        names.fold(start, |expected, name| self.step(&expected, name, false))
    }

    /// `**` does not follow links, which could lead in a circle.
    fn step(&self, expected: &Expected, name: &OsStr, is_link: bool) -> Expected {
        let next = expected.iter().filter_map(|&index| {
            match self.parts.get(index)? {
                Part::AnyDepth => return (!is_link).then_some(index),
                Part::Literal(text) => text == name,
                Part::Matching(text, readings) => {
                    text == name || readings.iter().any(|it| it.matches(name.as_bytes()))
                }
            }
            .then_some(index + 1)
        });
        self.with_skips(next.collect())
    }

    fn with_skips(&self, mut expected: Expected) -> Expected {
        for (index, part) in self.parts.iter().enumerate() {
            if matches!(part, Part::AnyDepth) && expected.contains(&index) {
                expected.insert(index + 1);
            }
        }
        expected
    }
}

impl Value for Pattern {
    fn parse(text: &str) -> Result<Self, String> {
        let mut names = split(text);
        let file = names.pop().filter(|name| !name.is_empty());
        let file = file.ok_or("a directory and then a pattern, such as /var/log/.*\\\\.log")?;
        let start = std::path::absolute(if text.starts_with('/') { "/" } else { "." });
        let start = start.and_then(|start| Pattern::literal(&start));
        let mut parts = start.map_err(|_| "an absolute path")?.parts;
        let text = match text.starts_with('/') {
            true => text.to_owned(),
            false => Pattern::literal(text.as_ref()).map_or(text.into(), |whole| whole.text),
        };
        let dirs = names.into_iter().filter(|name| !matches!(*name, "" | "."));
        parts.extend(dirs.map(directory));
        let regex = WholeRegex::parse(file)
            .map_err(|expected| format!("the file name as {expected}; for `*`, write `.*`"))?;
        parts.push(Part::Matching(file.into(), vec![regex]));
        Ok(Pattern { text, parts })
    }
}

/// Splits at each slash that is not in a class, as that of `[^/]+` is.
fn split(text: &str) -> Vec<&str> {
    let mut in_class = false;
    let separates = |c| {
        in_class = (in_class || c == '[') && c != ']';
        c == '/' && !in_class
    };
    let mut names: Vec<_> = text.split(separates).collect();
    if in_class {
        names = text.split('/').collect();
    }
    names
}

/// Flume takes a directory literally, so its own text always matches. Beyond that it is read both
/// as a regular expression, like the file name, and as a shell pattern.
fn directory(text: &str) -> Part {
    if text == "**" {
        return Part::AnyDepth;
    }
    if !text.contains(['*', '?', '+', '[', '(', '|', '\\', '{']) {
        return Part::Literal(text.into());
    }
    let glob = text.chars().map(|c| match c {
        '*' => ".*".into(),
        '?' => ".".into(),
        _ => format!(r"\x{{{:x}}}", c as u32),
    });
    let readings = [text.to_owned(), glob.collect()];
    let compiled = readings.iter().flat_map(|it| WholeRegex::new(it));
    Part::Matching(text.into(), compiled.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directories_may_be_literal_regular_expressions_or_shell_patterns() {
        for (pattern, matching, other) in [
            (r"/v/a.b/.*\.log", "/v/a.b/x.log", "/v/aXb/x.log"),
            ("/v/c++/x", "/v/c++/x", "/v/d/x"),
            ("/v/app-*/x", "/v/app-1/x", "/v/app-1/2/x"),
            (r"/v/\d+/[^/]+", "/v/12/x", "/v/a/x"),
            ("/v/**/x", "/v/x", "/x"),
            ("/v/**/a/**/x", "/v/1/a/2/3/x", "/v/1/2/x"),
        ] {
            let parsed = Pattern::parse(pattern).unwrap();
            assert!(parsed.matches(matching.as_ref()), "{pattern}");
            assert!(!parsed.matches(other.as_ref()), "{pattern}");
        }
    }
}
