//! The types that a configuration can name.

use crate::channel::{self, ChannelSettings, Sharing};
use crate::config::{Component, Declaration, Invalid, Property, Settings, Value, nearest};
use crate::config_filter::{self, Filter};
use crate::interceptor::{self, Interceptor};
use crate::java::{self, Class, Java};
use crate::selector::{self, Selector};
use crate::sink::{self, Sink};
use crate::source::{self, Source};

pub const TYPE: Property<Word> = Property::new("type", "The component's type.");

/// Flume's short names for types that a build may lack, so that none is taken for a slip.
const FLUME_ALIASES: [(&str, &str); 3] = [
    ("source", "avro thrift"),
    ("sink", "avro thrift http"),
    ("filter", "hadoop"),
];

/// All types of component. The default has the built-in ones; push your own.
#[derive(Clone)]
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
    /// Types of sink group.
    pub processors: Vec<Component<Sharing>>,
    /// Types of configuration filter.
    pub filters: Vec<Component<Filter>>,
    /// For a source, an interceptor or a sink of any other type.
    pub java: Java,
}

impl Default for Registry {
    fn default() -> Self {
        Registry {
            sources: source::TYPES.to_vec(),
            interceptors: interceptor::TYPES.to_vec(),
            selectors: selector::TYPES.to_vec(),
            channels: [
                channel::TYPES,
                #[cfg(feature = "kafka")]
                &[super::kafka_channel::KAFKA],
            ]
            .concat(),
            sinks: sink::TYPES.to_vec(),
            processors: sink::processors::TYPES.to_vec(),
            filters: config_filter::TYPES.to_vec(),
            java: Java::default(),
        }
    }
}

impl Registry {
    /// These types, but with filters that run nothing and give nothing, for a command that only looks.
    pub fn inert(&self) -> Registry {
        let mut inert = self.clone();
        for filter in inert
            .filters
            .iter_mut()
            .filter(|filter| filter.name != "env")
        {
            filter.build = |_| Ok(Box::new(|_| Err("this command does not run it".into())));
        }
        inert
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
    find(types, &name).ok_or_else(|| {
        let (message, remedy) = lack(types, noun, &name);
        settings.error(key.declaration.name, message, remedy)
    })
}

/// The type that has this short name or class.
pub fn find<'r, T>(types: &'r [Component<T>], name: &str) -> Option<&'r Component<T>> {
    let is_it = |t: &&Component<T>| t.name.eq_ignore_ascii_case(name) || t.class == name;
    types.iter().find(is_it)
}

/// Why there is no type called `name`, and what to do.
fn lack<T>(types: &[Component<T>], noun: &str, name: &str) -> (String, String) {
    let is_kafka = name.eq_ignore_ascii_case("kafka")
        || (name.starts_with("org.apache.flume.") && name.contains(".kafka."));
    if is_kafka && !cfg!(feature = "kafka") {
        let message = format!("this build of flume-wal has no Kafka {noun}");
        return (message, "build it with the feature `kafka`".into());
    }
    let names = || types.iter().map(|t| t.name);
    let is_stock = |(of, aliases): &(&str, &str)| {
        *of == noun
            && aliases
                .split(' ')
                .any(|alias| alias.eq_ignore_ascii_case(name))
    };
    let meant = misspelt_class(types, name);
    let message = if meant.is_none()
        && (FLUME_ALIASES.iter().any(is_stock) || name.starts_with("org.apache.flume."))
    {
        format!("flume-wal does not have Flume's {noun} `{name}`")
    } else if let Some(meant) = meant.or_else(|| nearest(name, names())) {
        let message = format!("there is no {noun} of type `{name}`");
        return (message, format!("did you mean `{meant}`?"));
    } else if name.contains('.') {
        format!(
            "the {noun} `{name}` is a Java class, as only a source, an interceptor or a sink can be"
        )
    } else {
        format!("there is no {noun} of type `{name}`")
    };
    let names = names().collect::<Vec<_>>().join(", ");
    (message, format!("use one of: {names}"))
}

/// The class of a built-in type that `name` is a slip for.
fn misspelt_class<T>(types: &[Component<T>], name: &str) -> Option<&'static str> {
    let is_slip = |class: &&str| name.len() < 200 && strsim::damerau_levenshtein(class, name) <= 2;
    let without_builder = |class: &&str| class.strip_suffix("$Builder") == Some(name);
    let mut classes = types.iter().map(|t| t.class).filter(|it| !it.is_empty());
    classes.find(|class| is_slip(class) || without_builder(class))
}

/// As [`build`], but a type that is not built in may be a Java class, which `host` makes the
/// component called `name`.
pub fn build_or_host<T>(
    (types, java): (&[Component<T>], &Java),
    (noun, name): (&'static str, &str),
    settings: &Settings,
    common: &[Declaration],
    host: impl FnOnce(Class) -> T,
) -> Result<(&'static str, T), Invalid> {
    let Word(kind) = settings.require(&TYPE)?;
    let is_slip = || {
        let short = || nearest(&kind, types.iter().map(|t| t.name)).filter(|_| !kind.contains('.'));
        misspelt_class(types, &kind).or_else(short).is_some()
    };
    let class = || java.class(noun, name, &kind, settings);
    match find(types, &kind).is_none().then(class).flatten() {
        Some(Ok(class)) => Ok((java::KIND, host(class))),
        Some(Err((message, remedy))) if !is_slip() => Err(settings.error("type", message, remedy)),
        _ => build(types, noun, settings, common),
    }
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
