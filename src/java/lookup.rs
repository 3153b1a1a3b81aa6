//! From a `type` to a Java class, or to why it cannot run. No JVM is asked.

use super::{Class, ClassPath, Java, launcher};
use crate::config::Settings;

/// Flume's short names for the types that only its own jars have, by role.
const ALIASES: [(&str, &str, &str); 8] = [
    ("source", "jms", "jms.JMSSource"),
    ("sink", "asynchbase", "hbase.AsyncHBaseSink"),
    ("sink", "elasticsearch", "elasticsearch.ElasticSearchSink"),
    ("sink", "hbase", "hbase.HBaseSink"),
    ("sink", "hbase2", "hbase2.HBase2Sink"),
    ("sink", "hive", "hive.HiveSink"),
    ("sink", "irc", "irc.IRCSink"),
    ("sink", "morphline_solr", "solr.morphline.MorphlineSolrSink"),
];

/// Types that are exactly once here. A build that lacks one must not quietly run Flume's instead.
const NATIVE: [&str; 3] = [
    "org.apache.flume.sink.hdfs.HDFSEventSink",
    "org.apache.flume.sink.kafka.KafkaSink",
    "org.apache.flume.source.kafka.KafkaSource",
];

/// A class from each of the jars that the sidecar needs: the core, the SDK and the configuration.
pub const OF_FLUME: [&str; 3] = [
    "org.apache.flume.Sink",
    "org.apache.flume.Event",
    "org.apache.flume.Context",
];

const WHERE: &str = "put its jar in plugins.d/NAME/lib or lib of $FLUME_HOME, or name it with --classpath or --plugins-path";

/// Why a class cannot run, and what to do.
pub type Lack = (String, String);

impl Java {
    /// The class that `kind`, which is no built-in type, names for the component called `name`.
    /// It is `None` if `kind` is hardly meant as one.
    pub fn class(
        &self,
        role: &'static str,
        name: &str,
        kind: &str,
        settings: &Settings,
    ) -> Option<Result<Class, Lack>> {
        let mut aliases = ALIASES.iter();
        let alias = aliases.find(|(of, alias, _)| *of == role && alias.eq_ignore_ascii_case(kind));
        let class = alias.map_or_else(
            || kind.to_owned(),
            |(_, _, class)| format!("org.apache.flume.{role}.{class}"),
        );
        if !is_class_name(&class) || NATIVE.contains(&class.as_str()) {
            return None;
        }
        let is_surely_class = class.contains(['.', '$']);
        let is_class_like = is_surely_class || class.starts_with(char::is_uppercase);
        let found = || Some(Ok(Class::new(self, role, name, &class, settings)));
        if !self.options.looks_up {
            return found().filter(|_| is_class_like);
        }
        let path = ClassPath::new(&self.options);
        if path.find(&class).is_none() {
            let is_meant = is_surely_class || is_class_like && !path.places.is_empty();
            return is_meant.then(|| Err(not_found(role, &class, &path)));
        }
        hindrance(role, &class, &path).map(Err).or_else(found)
    }
}

fn is_class_name(text: &str) -> bool {
    let fits = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
    let is_word = |word: &str| !word.is_empty() && word.chars().all(fits);
    text.len() < 1000 && text.split('.').all(is_word)
}

fn not_found(role: &str, class: &str, path: &ClassPath) -> Lack {
    let message = format!(
        "the {role} `{class}` is a Java class, and {}",
        searched(path)
    );
    let remedy = match path.nearest(class) {
        Some(meant) => format!("did you mean `{meant}`? Or else {WHERE}"),
        None => WHERE.into(),
    };
    (message, remedy)
}

fn searched(path: &ClassPath) -> String {
    match path.describe().join(", ") {
        places if places.is_empty() => "there is nowhere to look: FLUME_HOME is not set".into(),
        places => format!("it is in none of: {places}"),
    }
}

/// What keeps a class that is there from running.
fn hindrance(role: &str, class: &str, path: &ClassPath) -> Option<Lack> {
    let builder = format!("{class}$Builder");
    if role == "interceptor" && !class.ends_with("Builder") && path.find(&builder).is_some() {
        let message = format!("an interceptor's `type` names its builder, and `{class}` is none");
        return Some((message, format!("did you mean `{builder}`?")));
    }
    if let Some(needed) = OF_FLUME.iter().find(|it| path.find(it).is_none()) {
        let message = format!("`{class}` needs Flume's `{needed}`, and {}", searched(path));
        let remedy = "set FLUME_HOME to an installation of Apache Flume, whose jars are in lib";
        return Some((message, remedy.into()));
    }
    let why = launcher().err()?;
    let remedy = "install Java 8 or later, or set JAVA_HOME to it";
    Some((format!("`{class}` needs Java, and {why}"), remedy.into()))
}
