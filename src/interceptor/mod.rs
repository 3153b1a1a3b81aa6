//! Interceptors, which change, drop or reject a source's events before they are stored.

mod chain;
mod fixed;
mod host;
pub mod json;
mod json_scan;
mod regex_extractor;
mod regex_filter;
mod remove_header;
mod rules;
#[cfg(feature = "script")]
mod script;
mod search_replace;
mod template;
mod timestamp;
mod uuid;

use std::collections::BTreeMap;

use crate::channel::{Failure, Signal};
use crate::config::{Component, Invalid, Property, Settings, nearest};
use crate::event::{Batch, Column, Values};

pub use chain::{Chain, Link, Passage};

/// The built-in types.
pub const TYPES: &[Component<Box<dyn Interceptor>>] = &[
    timestamp::TIMESTAMP,
    host::HOST,
    fixed::STATIC,
    uuid::UUID,
    remove_header::REMOVE_HEADER,
    regex_filter::REGEX_FILTER,
    regex_extractor::REGEX_EXTRACTOR,
    search_replace::SEARCH_REPLACE,
    rules::RULES,
    json::JSON,
    template::TEMPLATE,
    #[cfg(feature = "script")]
    script::SCRIPT,
];

/// No body grows once its batch has this size, so that no interceptor can use up the memory.
const MAX_BATCH_BYTES: usize = 256 << 20;

/// The same for an interceptor that gets a batch [in parts](Interceptor::suits_many_cores).
const MAX_PART_BYTES: usize = MAX_BATCH_BYTES / 4;

/// The events that go on, in order. A failure means "not now", and is no event's fault: the source
/// waits, and the same batch comes again.
pub type Passed = Result<Vec<Batch>, Failure>;

/// Events that become dead letters, with the reason.
pub type Rejected = Vec<(Batch, String)>;

/// One step between a source and its selector.
pub trait Interceptor: Send + Sync {
    /// Gives the events that go on. Those that it cannot handle go into `rejected`.
    fn intercept(&self, batch: Batch, rejected: &mut Rejected) -> Passed;

    /// Whether it works on each event and remembers none, so that the parts of a batch are best
    /// put through it side by side.
    fn suits_many_cores(&self) -> bool {
        false
    }

    /// Gets ready, before its source runs; after a failure it is called again. `signal` is
    /// stopped when the source is.
    fn start(&self, _signal: &Signal) -> Result<(), Failure> {
        Ok(())
    }

    /// What it was built from besides its properties. A reload restarts its source if this changes.
    fn signature(&self) -> &str {
        ""
    }
}

/// The events of one batch that an interceptor cannot handle.
#[derive(Default)]
pub struct Refusals(BTreeMap<String, Vec<usize>>);

impl Refusals {
    /// Notes the event at `index`, which is after any noted before. The log keeps the reason with
    /// each run of dead letters, so it should be short and say nothing of the one event.
    pub fn add(&mut self, index: usize, reason: String) {
        self.0.entry(reason).or_default().push(index);
    }

    /// Adds the noted events of `batch` to `rejected`. They should still be as they came.
    pub fn reject(&self, batch: &Batch, rejected: &mut Rejected) {
        rejected.extend(
            self.0
                .iter()
                .map(|(reason, at)| (batch.select(at), reason.clone())),
        );
    }

    /// `batch` without the noted events.
    pub fn remove_from(&self, batch: Batch) -> Batch {
        if self.0.is_empty() {
            return batch;
        }
        let mut passes = vec![true; batch.len()];
        self.0
            .values()
            .flatten()
            .for_each(|&index| passes[index] = false);
        batch.select(&Vec::from_iter(
            (0..batch.len()).filter(|&index| passes[index]),
        ))
    }
}

/// Builds each member that `list` names from the keys under its name, and warns of other keys there.
fn members<T>(
    settings: &Settings,
    list: &Property<Vec<String>>,
    build: impl Fn(&str, &Settings) -> Result<T, Invalid>,
) -> Result<Vec<T>, Invalid> {
    let (names, list) = (settings.require(list)?, list.declaration.name);
    let section = settings.under(list);
    for (key, _) in section.entries() {
        let name = key.split('.').next().unwrap_or(key);
        if !names.iter().any(|listed| listed == name) {
            let remedy = match nearest(name, names.iter().map(String::as_str)) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "list it, or remove the line".into(),
            };
            let message = format!("`{name}` is not among the `{list}`, so this line is ignored");
            section.warn(key, message, remedy);
        }
    }
    // All are tried first, so that every mistake is found.
    let built = Vec::from_iter(names.iter().map(|name| build(name, &section.under(name))));
    built.into_iter().collect()
}

const fn preserve_existing(default: &'static str) -> Property<bool> {
    Property::new(
        "preserveExisting",
        "Whether an event that has the header keeps its own.",
    )
    .default(default)
}

/// Sets a header on the events for which `new` has a value; with `preserve`, only where they lack it.
pub fn set_header(mut batch: Batch, name: &str, new: Column, preserve: bool) -> Batch {
    let column = match batch.header(name) {
        None => new,
        Some(old) => {
            let (first, second) = if preserve { (old, &new) } else { (&new, old) };
            let either = |at| first.get(at).or_else(|| second.get(at));
            match first {
                Column::Same(_) => first.clone(),
                Column::Each(_) => Values::from_iter((0..batch.len()).map(either)).into(),
            }
        }
    };
    batch.set_header(name, column);
    batch
}
