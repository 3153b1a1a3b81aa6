//! Reads Flume's properties files, and lets a component declare and read its properties.
//!
//! Nothing here knows any component; [`crate::plan`] puts the two together.

mod choice;
mod finding;
mod properties;
mod property;
mod settings;
mod suggestion;

pub(crate) use choice::choices;
pub use finding::{Finding, Findings, Invalid, Origin, Severity};
pub use properties::{Entry, parse};
pub use property::{Declaration, Property, Value};
pub use settings::Settings;
pub use suggestion::nearest;

/// The name under which `--conf` is among the `-D` options.
pub const CONF_DIR: &str = "flume.conf.dir";

/// A type of source, channel, sink, interceptor or selector, which is built as a `T`.
pub struct Component<T> {
    /// The short name for `type`, in any letter case.
    pub name: &'static str,
    /// The name of Flume's Java class, which `type` may give instead. Empty if Flume has none.
    pub class: &'static str,
    /// What it does, for the reference.
    pub doc: &'static str,
    /// Every property that it knows. Any other gets a warning.
    pub properties: &'static [Declaration],
    /// Checks the settings and builds the component, touching neither disk nor network.
    pub build: fn(&Settings) -> Result<T, Invalid>,
}

impl<T> Clone for Component<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Component<T> {}
