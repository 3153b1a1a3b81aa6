//! What the Kafka sink, source and channel share: how a client is set up, what it says of its
//! troubles, and the headers that they pass to one another.

mod java;
mod login;
mod news;
mod requests;
mod stores;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

use crate::channel::Failure;
use crate::config::{Declaration, Invalid, Property, Settings, Value};
pub use java::refuse_stray_security;
use login::Login;
pub use news::{News, Trouble, code};
pub use requests::{
    LOOKUP_WAIT, ask, close, cluster_id, count_brokers, describe, is_moving, partitions, topic_ids,
};
use stores::Stores;

/// The header that is a record's key.
pub const KEY: &str = "key";
/// The header that has the bytes of a key which is not UTF-8, so that [`KEY`] cannot.
pub const KEY_HEX: &str = "keyHex";
/// The record header in which a whole event passes on [`crate::event::ORIGIN`].
pub const ORIGIN_ON_RECORD: &str = "flume-wal.origin";

pub const SERVERS: Property<List> = Property::new(
    "kafka.bootstrap.servers",
    "Some of the brokers, as `host:port`, separated by commas.",
);
pub const OLD_SERVERS: Property<List> = Property::new("brokerList", OLD_NAME);
const ZOOKEEPER: Property<String> = Property::new(
    "zookeeperConnect",
    "No effect: ZooKeeper is never asked, for brokers or for offsets.",
);
const MIGRATE: Property<bool> =
    Property::new("migrateZookeeperOffsets", ZOOKEEPER.declaration.doc).default("true");

/// What the reference says of a name of Flume 1.6, right after the name that replaced it.
pub const OLD_NAME: &str = "Its name in Flume 1.6.";

pub const OF_ZOOKEEPER: [Declaration; 2] = [ZOOKEEPER.declaration, MIGRATE.declaration];
pub const OF_PRODUCER: Declaration = Declaration::unused(
    "kafka.producer.*",
    "Properties of Java's producer; see [Kafka](kafka.md#java-client-properties).",
);
pub const OF_CONSUMER: Declaration = Declaration::unused(
    "kafka.consumer.*",
    "Properties of Java's consumer; see [Kafka](kafka.md#java-client-properties).",
);

/// Names, separated by commas.
pub struct List(pub Vec<String>);

impl Value for List {
    fn parse(text: &str) -> Result<Self, String> {
        let names = text.split(',').map(str::trim).filter(|it| !it.is_empty());
        let names = Vec::from_iter(names.map(str::to_owned));
        match names.is_empty() || text.contains('\0') {
            true => Err("one or more names, separated by commas".into()),
            false => Ok(List(names)),
        }
    }
}

/// A name for a group or a client.
pub struct Name(pub String);

impl Value for Name {
    fn parse(text: &str) -> Result<Self, String> {
        match text.len() <= 200 && !text.contains(char::is_control) {
            true => Ok(Name(text.to_owned())),
            false => Err("a name of at most 200 bytes, with no control character".into()),
        }
    }
}

/// The property that counts: `new`, unless the file has only the name of Flume 1.6.
pub fn current<'p, T>(
    settings: &Settings,
    new: &'p Property<T>,
    old: &'p Property<T>,
) -> &'p Property<T> {
    match settings.has(&old.declaration) && !settings.has(&new.declaration) {
        true => old,
        false => new,
    }
}

/// What [`is_topic`] asks for.
pub const TOPIC_RULE: &str = "at most 249 letters, digits, `.`, `_` and `-`";

/// Whether Kafka allows the name, and does not keep that topic for itself.
pub fn is_topic(name: &str) -> bool {
    const RESERVED: [&str; 6] = [
        ".",
        "..",
        "__consumer_offsets",
        "__transaction_state",
        "__share_group_state",
        "__cluster_metadata",
    ];
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=249).contains(&name.len()) && name.bytes().all(is_legal) && !RESERVED.contains(&name)
}

/// Reports an error at `key` unless `name` is that of a topic.
pub fn check_topic(settings: &Settings, key: &str, name: &str) -> Result<(), Invalid> {
    if is_topic(name) {
        return Ok(());
    }
    let message = format!("`{name}` cannot be a topic for events");
    Err(settings.error(key, message, format!("use {TOPIC_RULE}")))
}

/// The value of [`crate::event::ORIGIN`] for what was read from `topic`, and had `earlier` there. It
/// names this topic and the first, which the header `topic` still has.
pub fn origins(earlier: Option<&str>, cluster: &str, topic: &str) -> String {
    let first = earlier.and_then(|it| it.lines().next());
    String::from_iter(
        first
            .into_iter()
            .flat_map(|it| [it, "\n"])
            .chain([cluster, " ", topic]),
    )
}

/// Whether [`origins`] names this topic.
pub fn is_among(origins: &str, cluster: &str, topic: &str) -> bool {
    (origins.lines()).any(|origin| origin.rsplit_once(' ') == Some((cluster, topic)))
}

/// A name that no other agent, sink or claim has.
pub fn random_name() -> Result<String, Failure> {
    let random = || getrandom::u64().map_err(|error| format!("it gets no random bytes: {error}"));
    Ok(format!("{:016x}{:016x}", random()?, random()?))
}

/// Warns that offsets in ZooKeeper stay there.
pub fn warn_of_migration(settings: &Settings) {
    if settings.has(&ZOOKEEPER.declaration) && settings.get(&MIGRATE) {
        settings.warn(
            ZOOKEEPER.declaration.name,
            "offsets that a group still has only in ZooKeeper are not copied to Kafka",
            "if Flume 1.7 or later has run with this file, they are in Kafka: remove the line",
        );
    }
}

/// Which of Java's clients a component stands in for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Producer,
    Consumer,
}

impl Role {
    /// What the keys of that client start with.
    pub fn prefix(self) -> &'static str {
        match self {
            Role::Producer => "kafka.producer",
            Role::Consumer => "kafka.consumer",
        }
    }
}

/// How to reach a cluster and be let in.
pub struct Client {
    /// In librdkafka's terms.
    properties: Vec<(&'static str, String)>,
    stores: Option<Stores>,
    login: Option<Login>,
}

impl Client {
    /// Reads the brokers, and Java's properties for `role` but for `own`, which the caller reads.
    pub fn read(settings: &Settings, role: Role, own: &[Declaration]) -> Result<Client, Invalid> {
        let java = settings.under(role.prefix());
        let (servers, properties) = (servers(settings), java::translate(&java, role, own));
        let protocol = java::protocol(&java)?;
        let stores = protocol.has_tls().then(|| Stores::read(&java));
        let login = protocol.has_sasl().then(|| Login::read(&java));
        let mut properties = properties?;
        properties.push(("bootstrap.servers", servers?));
        properties.push(("security.protocol", protocol.name().into()));
        Ok(Client {
            properties,
            stores: stores.transpose()?,
            login: login.transpose()?,
        })
    }

    /// The configuration of a new client. It reads the stores and the login file anew.
    pub fn config(&self) -> Result<ClientConfig, Failure> {
        let mut config = ClientConfig::new();
        // Lost connections are told at this level.
        config.set_log_level(RDKafkaLogLevel::Info);
        for (name, value) in &self.properties {
            config.set(*name, value);
        }
        if let Some(stores) = &self.stores {
            stores.add_to(&mut config)?;
        }
        if let Some(login) = &self.login {
            login.add_to(&mut config)?;
        }
        Ok(config)
    }
}

fn servers(settings: &Settings) -> Result<String, Invalid> {
    let key = current(settings, &SERVERS, &OLD_SERVERS);
    if !settings.has(&key.declaration) && settings.has(&ZOOKEEPER.declaration) {
        return Err(settings.error(
            ZOOKEEPER.declaration.name,
            "flume-wal does not ask ZooKeeper for the brokers",
            "add `kafka.bootstrap.servers` beside it, with the brokers as `host:port`",
        ));
    }
    let List(servers) = settings.require(key)?;
    // As in Java, a scheme is ignored; librdkafka would take it for the protocol.
    let bare = servers.iter().flat_map(|it| it.rsplit("://").next());
    let is_address = |server: &str| {
        let (host, port) = server.rsplit_once(':').unwrap_or_default();
        !host.is_empty() && !host.contains([' ', '\t', ';', '@']) && port.parse::<u16>().is_ok()
    };
    if !bare.clone().all(is_address) {
        let name = key.declaration.name;
        let remedy = "write each as `host:port`, with commas between them";
        return Err(settings.error(name, format!("`{name}` has a bad broker"), remedy));
    }
    Ok(Vec::from_iter(bare).join(","))
}
