//! The types that a configuration can name.

use crate::channel::{self, ChannelSettings};
use crate::config::{Component, Declaration, Invalid, Property, Settings, Value, nearest};
use crate::interceptor::{self, Interceptor};
use crate::selector::{self, Selector};
use crate::sink::{self, Sink};
use crate::source::{self, Source};

pub const TYPE: Property<Word> = Property::new("type", "The component's type.");

/// All types of component. The default has the built-in ones; push your own.
pub struct Registry {
    /// Types of source.
    pub sources: Vec<Component<Box<dyn Source>>>,
    /// Types of interceptor.
    pub interceptors: Vec<Component<Box<dyn Interceptor>>>,
    /// Types of selector. The first is the default.
    pub selectors: Vec<Component<Box<dyn Selector>>>,
    /// Types of channel.
    pub channels: Vec<Component<ChannelSettings>>,
    /// Types of sink.
    pub sinks: Vec<Component<Box<dyn Sink>>>,
}

impl Default for Registry {
    fn default() -> Self {
        Registry {
            sources: source::TYPES.to_vec(),
            interceptors: interceptor::TYPES.to_vec(),
            selectors: selector::TYPES.to_vec(),
            channels: channel::TYPES.to_vec(),
            sinks: sink::TYPES.to_vec(),
        }
    }
}

/// A value that is a single name.
pub struct Word(pub String);

impl Value for Word {
    fn parse(text: &str) -> Result<Self, String> {
        if text.contains(char::is_whitespace) {
            return Err("exactly one name".into());
        }
        Ok(Word(text.to_owned()))
    }
}

/// The type of `noun` that the property `key` names.
pub fn choose<'r, T>(
    types: &'r [Component<T>],
    noun: &str,
    settings: &Settings,
    key: &Property<Word>,
) -> Result<&'r Component<T>, Invalid> {
    let Word(name) = settings.require(key)?;
    let found = types
        .iter()
        .find(|t| t.name.eq_ignore_ascii_case(&name) || t.class == name);
    found.ok_or_else(|| {
        let names = || types.iter().map(|t| t.name);
        let remedy = match nearest(&name, names()) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("it has {}", names().collect::<Vec<_>>().join(", ")),
        };
        let message = format!("this flume-wal has no {noun} of type `{name}`");
        settings.error(key.declaration.name, message, remedy)
    })
}

/// Builds the component that `settings` describe, which may also hold the keys in `common`.
pub fn build<T>(
    types: &[Component<T>],
    noun: &str,
    settings: &Settings,
    common: &[Declaration],
) -> Result<(&'static str, T), Invalid> {
    let component = choose(types, noun, settings, &TYPE)?;
    settings.check_keys(&[&[TYPE.declaration], common, component.properties].concat());
    Ok((component.name, (component.build)(settings)?))
}
