//! The keys of one component, read through its declared properties.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::suggestion::nearest_key;
use super::{Declaration, Entry, Findings, Invalid, Origin, Property, Value};

/// The keys under one prefix, such as `a1.sinks.k1.`.
///
/// Reading a bad value reports it and goes on, so that one run finds every mistake.
#[derive(Clone)]
pub struct Settings<'a> {
    prefix: String,
    entries: BTreeMap<&'a str, &'a Entry>,
    findings: &'a Findings,
    system: Option<&'a BTreeMap<String, String>>,
}

impl<'a> Settings<'a> {
    /// All keys of a file. Of two with the same name, the later wins; an empty value unsets.
    pub fn new(entries: &'a [Entry], findings: &'a Findings) -> Self {
        let mut entries: BTreeMap<_, _> = entries.iter().map(|e| (e.key.as_str(), e)).collect();
        entries.retain(|_, entry| !entry.value.is_empty());
        Settings {
            prefix: String::new(),
            entries,
            findings,
            system: None,
        }
    }

    /// These settings, under the `-D` options in `system`.
    pub fn with_system(self, system: &'a BTreeMap<String, String>) -> Self {
        let system = Some(system);
        Settings { system, ..self }
    }

    /// What the command line's option `-D` gives for `name`.
    pub fn system(&self, name: &str) -> Option<&'a str> {
        self.system?.get(name).map(String::as_str)
    }

    /// Where Flume keeps what the absent `key` gives no place: `.flume` in the user's home.
    pub fn flume_directory(&self, key: &str) -> Option<std::path::PathBuf> {
        if let Some(home) = self.system("user.home") {
            return Some(std::path::Path::new(home).join(".flume"));
        }
        let own = std::env::home_dir()?.join(".flume");
        // Java goes by the user database. We do not, as a test or a trial sets HOME to keep out of it.
        let javas = crate::machine::listed_home().filter(|home| home.join(".flume").is_dir());
        if let Some(home) = javas.filter(|_| !own.exists()) {
            let message =
                format!("`{key}` is looked for in {own:?}, but Flume's default is in {home:?}");
            self.warn(
                "type",
                message,
                "to take over from there, give `-Duser.home=` that directory",
            );
        }
        Some(own)
    }

    /// The keys that start with `name` and a dot, without them.
    pub fn under(&self, name: &str) -> Settings<'a> {
        let start = format!("{name}.");
        let from = (Bound::Included(start.as_str()), Bound::Unbounded);
        let later = self.entries.range::<str, _>(from);
        let within = later.map_while(|(key, entry)| Some((key.strip_prefix(&start)?, *entry)));
        Settings {
            prefix: format!("{}{start}", self.prefix),
            entries: within.collect(),
            findings: self.findings,
            system: self.system,
        }
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Every key, without the prefix.
    pub fn entries(&self) -> impl Iterator<Item = (&'a str, &'a Entry)> {
        self.entries.iter().map(|(key, entry)| (*key, *entry))
    }

    /// Equal for settings that are the same. It may hold secrets.
    pub fn signature(&self) -> String {
        self.entries()
            .map(|(key, entry)| format!("{:?}", (&self.prefix, key, &entry.value)))
            .collect()
    }

    /// Whether the file gives the property.
    pub fn has(&self, declaration: &Declaration) -> bool {
        self.entry(declaration).is_some()
    }

    /// The text of the key that is spelt exactly `key`, with no finding on it.
    pub fn peek(&self, key: &str) -> Option<&'a str> {
        self.entries.get(key).map(|entry| entry.value.as_str())
    }

    /// Calls `read` on these settings with the value of `key` replaced.
    pub fn with_value<T>(&self, key: &str, value: &str, read: impl FnOnce(&Settings) -> T) -> T {
        let replaced = self.find(key).map(|entry| Entry {
            value: value.to_owned(),
            ..entry.clone()
        });
        let mut settings: Settings = self.clone();
        settings
            .entries
            .extend(replaced.as_ref().map(|entry| (key, entry)));
        read(&settings)
    }

    /// The value of a property that has a default.
    pub fn get<T: Value>(&self, property: &Property<T>) -> T {
        self.optional(property).unwrap_or_else(|| {
            let default = property.declaration.default.map(T::parse);
            default.and_then(Result::ok).expect("a valid default")
        })
    }

    /// The value, if the file gives a good one.
    pub fn optional<T: Value>(&self, property: &Property<T>) -> Option<T> {
        self.value(self.entry(&property.declaration)?).ok()
    }

    /// The value of a property that must be given.
    pub fn require<T: Value>(&self, property: &Property<T>) -> Result<T, Invalid> {
        let Declaration { name, doc, .. } = property.declaration;
        match self.entry(&property.declaration) {
            Some(entry) => self.value(entry),
            None => Err(self.findings.error(
                self.origin(name),
                format!("`{}{name}` is missing", self.prefix),
                format!("add it. {doc}"),
            )),
        }
    }

    /// The values of a property whose name ends in `*`, by the text that stands for the `*`.
    pub fn each<T: Value>(&self, property: &Property<T>) -> BTreeMap<String, Result<T, Invalid>> {
        let read = |(key, entry)| {
            let rest = property.declaration.matches(key)?;
            Some((rest.to_owned(), self.value(entry)))
        };
        self.entries().filter_map(read).collect()
    }

    /// Warns at the line of `key`.
    pub fn warn(&self, key: &str, message: impl Into<String>, remedy: impl Into<String>) {
        let message = self.redact(key, message.into());
        self.findings.warn(self.origin(key), message, remedy);
    }

    /// Reports an error at the line of `key`.
    pub fn error(
        &self,
        key: &str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Invalid {
        let message = self.redact(key, message.into());
        self.findings.error(self.origin(key), message, remedy)
    }

    /// Warns of each key that is not one of `known`, or is one in another letter case.
    pub fn check_keys(&self, known: &[Declaration]) {
        for (key, entry) in self.entries() {
            let at = Some(&entry.origin);
            let matching = known.iter().find_map(|d| Some((d, d.matches(key)?)));
            let Some((declaration, rest)) = matching else {
                let remedy = match nearest_key(key, known) {
                    Some(name) => format!("did you mean `{}{name}`?", self.prefix),
                    None => "remove the line".into(),
                };
                let message = format!("`{}` is not a known key, and is ignored", entry.key);
                self.findings.warn(at, message, remedy);
                continue;
            };
            let spelt = format!("{}{rest}", declaration.name.trim_end_matches('*'));
            if spelt != key {
                let message = format!("`{key}` is taken for `{spelt}`; Flume would ignore it");
                self.findings.warn(at, message, format!("write `{spelt}`"));
            }
        }
    }

    fn redact(&self, key: &str, message: String) -> String {
        match self.find(key) {
            Some(entry) => entry.redact(message),
            None => message,
        }
    }

    /// The line of `key`, or else of `type`, or else the first.
    fn origin(&self, key: &str) -> Option<&'a Origin> {
        let first = || self.entries.values().copied().min_by_key(|e| e.origin.line);
        let entry = self.find(key).or_else(|| self.find("type")).or_else(first);
        entry.map(|entry| &entry.origin)
    }

    fn entry(&self, declaration: &Declaration) -> Option<&'a Entry> {
        self.find(declaration.name)
    }

    fn find(&self, key: &str) -> Option<&'a Entry> {
        let in_any_case = || self.entries().find(|(k, _)| k.eq_ignore_ascii_case(key));
        let exact = self.entries.get(key).copied();
        exact.or_else(|| Some(in_any_case()?.1))
    }

    fn value<T: Value>(&self, entry: &Entry) -> Result<T, Invalid> {
        let (at, key) = (Some(&entry.origin), &entry.key);
        let before_remark = self.check_text(entry)?;
        if let Some((doubt, remedy)) = T::doubt(&entry.value) {
            self.findings
                .warn(at, format!("`{key}`: {doubt}, as in Flume"), remedy);
        }
        let expected = match T::parse(&entry.value) {
            Ok(value) => return Ok(value),
            Err(expected) => entry.redact(expected),
        };
        let remedy = format!("write {expected}");
        if let Some((value, shown)) = T::fallback() {
            let message = format!("`{key}` is not {expected}, and counts as {shown}");
            self.findings.warn(at, message, remedy);
            return Ok(value);
        }
        if let Some(Ok(value)) = before_remark.map(T::parse) {
            return Ok(value);
        }
        Err(self
            .findings
            .error(at, format!("`{key}` has a bad value"), remedy))
    }

    /// Reports what is wrong with a value of any type, and gives what precedes a remark.
    fn check_text<'e>(&self, entry: &'e Entry) -> Result<Option<&'e str>, Invalid> {
        let at = Some(&entry.origin);
        if !entry.utf8 {
            let message = format!("the value of `{}` is not UTF-8", entry.key);
            return Err(self.findings.error(at, message, "save the file as UTF-8"));
        }
        if let Some(c) = entry.lost_backslash {
            let c = if entry.is_secret() { '?' } else { c };
            let message = format!(r"the backslash of `\{c}` is dropped, as in Flume");
            self.findings
                .warn(at, message, format!(r"write `\\{c}` to keep it"));
        }
        if let Some(reference) = &entry.unresolved {
            let message = format!("`{reference}` stands for nothing, and stays as it is written");
            let remedy = "set it, or give it a fallback, as in `${env:NAME:-fallback}`";
            self.findings.warn(at, entry.redact(message), remedy);
        }
        let remark = entry
            .value
            .split_once(" #")
            .or(entry.value.split_once("\t#"));
        if remark.is_some() {
            let message = "`#` starts a comment only at the start of a line; \
                           Flume takes this one for a part of the value";
            self.findings
                .warn(at, message, "put the remark on a line of its own");
        }
        Ok(remark.map(|(before, _)| before.trim_end()))
    }
}
