//! Where and how a sender connects: the properties of Flume's RPC client.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::Protocol;
use crate::config::{Declaration, Invalid, Property, Settings, choices};
use crate::declarations;
use crate::tls::{self, Switch};

const BATCH_SIZE: Property<i64> = Property::new(
    "batch-size",
    "The most events in a call to Flume. Calls to another flume-wal size themselves.",
)
.default("100");
const CONNECT_TIMEOUT: Property<i64> = Property::new(
    "connect-timeout",
    "Milliseconds for looking up the name, connecting and all handshakes; at least 1000.",
)
.default("20000");
const REQUEST_TIMEOUT: Property<i64> = Property::new(
    "request-timeout",
    "Milliseconds that the next reply may take; at least 1000.",
)
.default("20000");
const RESET_INTERVAL: Property<i64> = Property::new(
    "reset-connection-interval",
    "Seconds after which it connects afresh; 0 is never.",
)
.default("0");
const KERBEROS: Property<Switch> =
    Property::new("kerberos", "Not supported, so `true` is an error.").default("false");

/// Whether an Avro connection is deflated.
pub const COMPRESSION: Property<Compression> = Property::new(
    "compression-type",
    "`none` or `deflate`, as at the other end.",
)
.default("none");
const LEVEL: Property<i64> =
    Property::new("compression-level", "From 0 to 9, the smallest.").default("6");

/// The properties of every sender.
pub const SHARED: [Declaration; 19] = *declarations![
    [
        BATCH_SIZE.declaration,
        CONNECT_TIMEOUT.declaration,
        REQUEST_TIMEOUT.declaration,
        RESET_INTERVAL.declaration,
        KERBEROS.declaration,
        tls::SSL.declaration,
    ],
    tls::CLIENT,
];

/// Those of an Avro sender.
pub const AVRO: [Declaration; 3] = [
    COMPRESSION.declaration,
    LEVEL.declaration,
    Declaration::unused("maxIoWorkers", "No effect: a connection has one thread."),
];

/// The values of [`COMPRESSION`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    /// Plain.
    None,
    /// One zlib stream each way.
    Deflate,
}

choices! {
    Compression { None: "none", Deflate: "deflate" }
}

/// A receiver, and how to talk to it.
pub struct Target {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) protocol: Protocol,
    pub(super) deflate_level: Option<u8>,
    pub(super) tls: Option<tls::Client>,
    /// Which way round deflate and TLS are tried first.
    pub(super) deflates_first: AtomicBool,
    pub(super) batch_size: u64,
    pub(super) connect_timeout: Duration,
    /// How long a reply may take.
    pub request_timeout: Duration,
    pub(super) reset_interval: Option<Duration>,
}

impl Target {
    /// Reads the properties in [`SHARED`] and [`AVRO`].
    pub fn read(
        settings: &Settings,
        protocol: Protocol,
        host: &str,
        port: u16,
    ) -> Result<Target, Invalid> {
        let within = |property, least, most| number(settings, property, least, most);
        let millis = |property| Duration::from_millis(within(property, 1000, i32::MAX));
        let deflates =
            protocol == Protocol::Avro && settings.get(&COMPRESSION) == Compression::Deflate;
        if settings.get(&KERBEROS).0 {
            let message = "this sink cannot honour `kerberos`, and would run unprotected";
            let remedy = "use `ssl` with client certificates, and remove the line";
            return Err(settings.error(KERBEROS.declaration.name, message, remedy));
        }
        let tls = tls::is_on(settings)?.then(|| read_tls(settings, protocol));
        let reset_interval = Duration::from_secs(within(&RESET_INTERVAL, 0, i32::MAX));
        Ok(Target {
            host: host.to_owned(),
            port,
            protocol,
            deflate_level: deflates.then(|| within(&LEVEL, 0, 9) as u8),
            deflates_first: AtomicBool::new(false),
            batch_size: within(&BATCH_SIZE, 1, i32::MAX),
            connect_timeout: millis(&CONNECT_TIMEOUT),
            request_timeout: millis(&REQUEST_TIMEOUT),
            reset_interval: Some(reset_interval).filter(|it| !it.is_zero()),
            tls: tls.transpose()?,
        })
    }
}

/// Flume's Thrift client verifies its server whatever `trust-all-certs` says, and so does this.
fn read_tls(settings: &Settings, protocol: Protocol) -> Result<tls::Client, Invalid> {
    let trusts_all = Property::<Switch>::new("trust-all-certs", "");
    let key = trusts_all.declaration.name;
    if protocol == Protocol::Avro || !settings.optional(&trusts_all).is_some_and(|it| it.0) {
        return tls::Client::read(settings);
    }
    let remedy = "put the server's certificate into `truststore`, and remove the line";
    settings.warn(
        key,
        format!("`{key}` is ignored for Thrift, as in Flume"),
        remedy,
    );
    settings.with_value(key, "false", tls::Client::read)
}

/// As in Flume, a number out of range stands for the default.
fn number(settings: &Settings, property: &Property<i64>, least: i32, most: i32) -> u64 {
    let Declaration { name, default, .. } = property.declaration;
    let mut value = settings.get(property);
    if !(least.into()..=most.into()).contains(&value) {
        let default = default.unwrap_or_default();
        let message = format!("`{name}` is out of range, and counts as {default}");
        settings.warn(
            name,
            message,
            format!("write a number from {least} to {most}"),
        );
        value = default.parse().expect("a valid default");
    }
    value as u64
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}
