//! The properties of Java's producer and consumer, in librdkafka's terms.
//!
//! Each is passed on, has no effect, or is refused. One that is unknown gets a warning, unless it
//! looks like a protection.

use rdkafka::ClientConfig;

use super::{Role, login, stores};
use crate::config::{Declaration, Invalid, Property, Settings, choices};

/// Java's name and librdkafka's.
type Passed = (&'static str, &'static str);

const fn same(name: &'static str) -> Passed {
    (name, name)
}

const PASSED: [Passed; 14] = [
    same("client.id"),
    same("client.rack"),
    same("client.dns.lookup"),
    same("connections.max.idle.ms"),
    same("enable.metrics.push"),
    same("metadata.recovery.strategy"),
    same("reconnect.backoff.ms"),
    same("reconnect.backoff.max.ms"),
    same("retry.backoff.ms"),
    same("retry.backoff.max.ms"),
    same("socket.connection.setup.timeout.ms"),
    ("metadata.max.age.ms", "topic.metadata.refresh.interval.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
];
const PASSED_TO_PRODUCER: [Passed; 3] = [
    same("compression.type"),
    same("request.timeout.ms"),
    same("transaction.timeout.ms"),
];
const PASSED_TO_CONSUMER: [Passed; 9] = [
    same("allow.auto.create.topics"),
    same("check.crcs"),
    same("fetch.min.bytes"),
    same("heartbeat.interval.ms"),
    same("isolation.level"),
    same("max.partition.fetch.bytes"),
    same("max.poll.interval.ms"),
    same("session.timeout.ms"),
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
];

/// Where librdkafka's defaults are slow, large or unlike Java's.
const DEFAULTS: [(&str, &str); 8] = [
    ("client.id", "flume-wal"),
    ("connections.max.idle.ms", "540000"),
    ("enable.metrics.push", "false"),
    // A client that finds no broker is replaced, which is gentler.
    ("metadata.recovery.strategy", "none"),
    ("reconnect.backoff.ms", "20"),
    ("reconnect.backoff.max.ms", "1000"),
    ("retry.backoff.ms", "10"),
    ("socket.keepalive.enable", "true"),
];
const DEFAULTS_OF_CONSUMER: [(&str, &str); 3] = [
    ("allow.auto.create.topics", "true"),
    ("max.partition.fetch.bytes", "4194304"),
    ("check.crcs", "true"),
];

/// They tune what tunes itself here, or concern only a Java program.
const IDLE: &str = "auto.include.jmx.reporter bootstrap.servers metric.reporters metrics.* \
    socket.connection.setup.timeout.max.ms metadata.recovery.rebootstrap.trigger.ms \
    ssl.keystore.type ssl.truststore.type ssl.keymanager.algorithm ssl.trustmanager.algorithm \
    ssl.secure.random.implementation sasl.kerberos.ticket.renew.* sasl.login.refresh.*";
const IDLE_IN_PRODUCER: &str = "batch.size buffer.memory linger.ms retries max.block.ms \
    delivery.timeout.ms enable.idempotence max.in.flight.requests.per.connection \
    metadata.max.idle.ms partitioner.adaptive.partitioning.enable \
    partitioner.availability.timeout.ms compression.gzip.level compression.lz4.level \
    compression.zstd.level";
const IDLE_IN_CONSUMER: &str = "enable.auto.commit auto.commit.interval.ms max.poll.records \
    fetch.max.bytes request.timeout.ms default.api.timeout.ms exclude.internal.topics timeout.ms";

/// Properties of which we can honour only these values, or classes with these names.
const NARROW: [(&str, &[&str]); 9] = [
    ("interceptor.classes", &[]),
    ("config.providers", &[]),
    ("key.serializer", &["StringSerializer"]),
    ("value.serializer", &["ByteArraySerializer"]),
    ("key.deserializer", &["StringDeserializer"]),
    ("value.deserializer", &["ByteArrayDeserializer"]),
    ("partitioner.class", &["DefaultPartitioner"]),
    ("partitioner.ignore.keys", &["false"]),
    ("group.protocol", &["classic"]),
];

const PROTOCOL: Property<Protocol> = Property::new("security.protocol", "");
const STRATEGY: Property<super::List> = Property::new("partition.assignment.strategy", "");

/// How a connection is protected.
#[derive(Clone, Copy)]
pub enum Protocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

choices! {
    Protocol { Plaintext: "PLAINTEXT", Ssl: "SSL", SaslPlaintext: "SASL_PLAINTEXT", SaslSsl: "SASL_SSL" }
}

impl Protocol {
    pub fn has_tls(self) -> bool {
        matches!(self, Protocol::Ssl | Protocol::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, Protocol::SaslPlaintext | Protocol::SaslSsl)
    }

    pub fn name(self) -> &'static str {
        ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"][self as usize]
    }
}

/// Reads the protocol, and reports the keys of a protection that it leaves off.
pub fn protocol(java: &Settings) -> Result<Protocol, Invalid> {
    let protocol = match java.has(&PROTOCOL.declaration) {
        true => java.require(&PROTOCOL)?,
        false => Protocol::Plaintext,
    };
    for (family, is_on) in [("ssl", protocol.has_tls()), ("sasl", protocol.has_sasl())] {
        if let Some((key, _)) = java.under(family).entries().next().filter(|_| !is_on) {
            let upper = family.to_uppercase();
            java.warn(
                &format!("{family}.{key}"),
                format!(
                    "the `{family}.` keys have no effect, as `security.protocol` has no {upper}"
                ),
                "set it beside them to `SSL`, `SASL_SSL` or `SASL_PLAINTEXT`, or remove them",
            );
        }
    }
    Ok(protocol)
}

/// librdkafka's properties for the keys in `java`, of which the caller reads `own`.
pub fn translate(
    java: &Settings,
    role: Role,
    own: &[Declaration],
) -> Result<Vec<(&'static str, String)>, Invalid> {
    let (passed, defaults, idle) = match role {
        Role::Producer => (&PASSED_TO_PRODUCER[..], &[][..], IDLE_IN_PRODUCER),
        Role::Consumer => (
            &PASSED_TO_CONSUMER[..],
            &DEFAULTS_OF_CONSUMER[..],
            IDLE_IN_CONSUMER,
        ),
    };
    let passed = PASSED.iter().chain(passed);
    let names = (passed.clone().map(|(name, _)| *name))
        .chain(IDLE.split(' ').chain(idle.split(' ')))
        .chain(NARROW.map(|(name, _)| name));
    let mut known = Vec::from_iter(names.map(|name| Declaration::unused(name, "")));
    known.extend([PROTOCOL.declaration, STRATEGY.declaration]);
    known.extend([own, &stores::PROPERTIES, &login::PROPERTIES].concat());
    let checked = check_names(java, &known).and(check_narrow(java));

    let defaults = DEFAULTS.iter().chain(defaults);
    let mut properties = Vec::from_iter(defaults.map(|&(name, value)| Ok((name, value.into()))));
    properties.extend(passed.filter_map(|&names| pass(java, names)));
    properties.extend(strategy(java).map(|value| Ok((STRATEGY.declaration.name, value))));
    checked.and(properties.into_iter().collect())
}

fn text(java: &Settings, name: &'static str) -> Option<String> {
    java.optional(&Property::new(name, ""))
}

fn pass(java: &Settings, (name, ours): Passed) -> Option<Result<(&'static str, String), Invalid>> {
    let mut value = text(java, name)?;
    // Java's way to leave it to the system, or to turn it off.
    if value == "-1" && (name.ends_with("buffer.bytes") || name.ends_with("idle.ms")) {
        value = "0".into();
    }
    let tried = ClientConfig::new().set(ours, &value).create_native_config();
    // librdkafka reads `10s` as 10.
    let is_number = name.ends_with(".ms") || name.ends_with(".bytes");
    if tried.is_ok() && (!is_number || value.parse::<u32>().is_ok()) {
        return Some(Ok((ours, value)));
    }
    let remedy = format!("write what librdkafka takes for `{ours}`");
    Some(Err(java.error(
        name,
        format!("`{name}` has a bad value"),
        remedy,
    )))
}

fn check_names(java: &Settings, known: &[Declaration]) -> Result<(), Invalid> {
    let (mut known, mut checked) = (known.to_vec(), Ok(()));
    for (key, _) in java.entries().filter(|(key, _)| is_protection(key)) {
        if !known.iter().any(|known| known.matches(key).is_some()) {
            checked = Err(java.error(
                key,
                format!("flume-wal cannot honour `{key}`, and ignores no security setting"),
                "correct or remove it; docs/kafka.md lists those that work",
            ));
        }
    }
    if checked.is_err() {
        known.extend(["ssl.*", "sasl.*", "security.*"].map(|name| Declaration::unused(name, "")));
    }
    java.check_keys(&known);
    checked
}

fn check_narrow(java: &Settings) -> Result<(), Invalid> {
    let mut checked = Ok(());
    for (name, allowed) in NARROW {
        let is_allowed = |value: &str| {
            let own = value.strip_prefix("org.apache.kafka.");
            let short = own.and_then(|it| it.rsplit('.').next()).unwrap_or(value);
            allowed.iter().any(|it| it.eq_ignore_ascii_case(short))
        };
        if text(java, name).is_some_and(|value| !is_allowed(&value)) {
            let message = format!("flume-wal cannot do what `{name}` asks for");
            checked = Err(java.error(name, message, "remove the line, if the default will do"));
        }
    }
    checked
}

/// The assignors that take all partitions back at a rebalance, which is all that the source knows.
fn strategy(java: &Settings) -> Option<String> {
    let assignor = |class: &String| match class.rsplit('.').next()? {
        "RangeAssignor" => Some("range"),
        "RoundRobinAssignor" => Some("roundrobin"),
        _ => None,
    };
    let assignors = Vec::from_iter(java.optional(&STRATEGY)?.0.iter().filter_map(assignor));
    if assignors.is_empty() {
        java.warn(
            STRATEGY.declaration.name,
            "this is ignored: the only assignors are `RangeAssignor` and `RoundRobinAssignor`",
            "remove the line, and see that each Java consumer of the group allows one of those",
        );
    }
    Some(assignors.join(",")).filter(|list| !list.is_empty())
}

fn is_protection(key: &str) -> bool {
    let words = ["ssl", "sasl", "security"];
    (key.to_lowercase().split('.')).any(|part| words.contains(&part))
}

/// Refuses a security setting that is under the prefix of none of `roles`, as in Flume 1.6.
pub fn refuse_stray_security(settings: &Settings, roles: &[Role]) -> Result<(), Invalid> {
    let is_read = |key: &str| {
        let nested = ["interceptors.", "selector.", "header."].map(String::from);
        let prefixes = roles.iter().map(|role| format!("{}.", role.prefix()));
        prefixes.chain(nested).any(|it| key.starts_with(&it))
    };
    let mut checked = Ok(());
    for (key, _) in settings.entries() {
        if is_protection(key) && !is_read(key) {
            let prefixes = Vec::from_iter(roles.iter().map(|it| format!("`{}.`", it.prefix())));
            checked = Err(settings.error(
                key,
                format!("`{key}` would be ignored, and is a security setting"),
                format!("write Java's name for it after {}", prefixes.join(" and ")),
            ));
        }
    }
    checked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_names_every_property_of_java_that_is_known() {
        let manual = include_str!("../../docs/kafka.md");
        let passed = [&PASSED[..], &PASSED_TO_PRODUCER, &PASSED_TO_CONSUMER].concat();
        let security = [&stores::PROPERTIES[..], &login::PROPERTIES].concat();
        let names = (passed.iter().map(|(name, _)| *name))
            .chain(
                [IDLE, IDLE_IN_PRODUCER, IDLE_IN_CONSUMER]
                    .into_iter()
                    .flat_map(|it| it.split(' ')),
            )
            .chain(NARROW.map(|(name, _)| name))
            .chain(security.iter().map(|declaration| declaration.name));
        let missing = Vec::from_iter(names.filter(|name| !manual.contains(&format!("`{name}`"))));
        assert!(missing.is_empty(), "{missing:?}");
    }
}
