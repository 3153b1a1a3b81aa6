//! Writes the configuration of an agent named `a1`.

use std::collections::BTreeMap;
use std::fmt;

/// A configuration file in the making. Properties are given one a line, without their prefix.
#[derive(Clone, Default)]
pub struct Config {
    names: BTreeMap<&'static str, Vec<String>>,
    lines: Vec<String>,
}

impl Config {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a source. `channels` are separated by spaces.
    pub fn source(self, name: &str, channels: &str, properties: &str) -> Self {
        self.add(
            "sources",
            name,
            &format!("channels = {channels}\n{properties}"),
        )
    }

    pub fn channel(self, name: &str, properties: &str) -> Self {
        self.add("channels", name, properties)
    }

    pub fn sink(self, name: &str, channel: &str, properties: &str) -> Self {
        self.add("sinks", name, &format!("channel = {channel}\n{properties}"))
    }

    pub fn sink_group(self, name: &str, properties: &str) -> Self {
        self.add("sinkgroups", name, properties)
    }

    fn add(mut self, kind: &'static str, name: &str, properties: &str) -> Self {
        self.names.entry(kind).or_default().push(name.to_owned());
        let lines = properties
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty());
        self.lines
            .extend(lines.map(|line| format!("a1.{kind}.{name}.{line}")));
        self
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (kind, names) in &self.names {
            writeln!(f, "a1.{kind} = {}", names.join(" "))?;
        }
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}
