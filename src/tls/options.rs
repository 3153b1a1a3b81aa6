//! The properties of both ends, with Flume's agent-wide defaults.

use std::path::PathBuf;

use crate::config::{Declaration, Invalid, Property, Settings, Value};

/// Whether to use TLS.
pub const SSL: Property<Switch> = Property::new("ssl", "Whether to use TLS.").default("false");
/// The `http` source's old name for it.
const ENABLE_SSL: Property<Switch> = Property::new("enableSSL", "");

const KEYSTORE: Property<PathBuf> = Property::new(
    "keystore",
    "A JKS, PKCS12 or PEM file with this end's certificate and key.",
);
const KEYSTORE_PASSWORD: Property<String> =
    Property::new("keystore-password", "Unlocks that file and its key.");
const OLD_KEYSTORE_PASSWORD: Property<String> = Property::new("keystorePassword", "");
const KEY_FILE: Property<PathBuf> = Property::new(
    "keystore-key",
    "A PEM file with the key, if `keystore` has only certificates.",
);
const TRUSTSTORE: Property<PathBuf> = Property::new(
    "truststore",
    "A JKS, PKCS12 or PEM file with the certificates to trust. A sink without one trusts the system's.",
);
const TRUSTSTORE_PASSWORD: Property<String> =
    Property::new("truststore-password", "Unlocks that file.");
const INCLUDE_PROTOCOLS: Property<Vec<String>> = Property::new(
    "include-protocols",
    "Narrows the choice of `TLSv1.2` and `TLSv1.3`. Older ones are never used.",
);
const EXCLUDE_PROTOCOLS: Property<Vec<String>> =
    Property::new("exclude-protocols", "Those not to use.");
const OLD_EXCLUDE_PROTOCOLS: Property<Vec<String>> = Property::new("excludeProtocols", "");
const INCLUDE_SUITES: Property<Vec<String>> = Property::new(
    "include-cipher-suites",
    "Narrows the choice of cipher suites, by Java's names.",
);
const EXCLUDE_SUITES: Property<Vec<String>> =
    Property::new("exclude-cipher-suites", "Those not to use.");

const REQUIRE_CLIENT_CERT: Property<Switch> = Property::new(
    "require-client-cert",
    "Admits only clients with a certificate that `truststore` trusts.",
)
.default("false");
const TRUST_ALL: Property<Switch> = Property::new(
    "trust-all-certs",
    "Accepts any server, so that anybody on the way can read the events.",
)
.default("false");
const VERIFY_HOSTNAME: Property<Switch> = Property::new(
    "verify-hostname",
    "Whether the server's certificate must name the host. Flume does not check that.",
)
.default("true");

const BY_CONTENT: &str = "No effect: the file's content tells its type.";

const BOTH: [Declaration; 11] = [
    KEYSTORE.declaration,
    KEYSTORE_PASSWORD.declaration,
    KEY_FILE.declaration,
    Declaration::unused("keystore-type", BY_CONTENT),
    TRUSTSTORE.declaration,
    TRUSTSTORE_PASSWORD.declaration,
    Declaration::unused("truststore-type", BY_CONTENT),
    INCLUDE_PROTOCOLS.declaration,
    EXCLUDE_PROTOCOLS.declaration,
    INCLUDE_SUITES.declaration,
    EXCLUDE_SUITES.declaration,
];

/// The properties of a source.
pub const SERVER: [Declaration; 13] =
    *crate::declarations![[SSL.declaration], BOTH, [REQUIRE_CLIENT_CERT.declaration]];

/// The properties of a sink, but for [`SSL`].
pub const CLIENT: [Declaration; 13] =
    *crate::declarations![BOTH, [TRUST_ALL.declaration, VERIFY_HOSTNAME.declaration]];

/// `true` or `false`, for a protection. Flume takes `yes` for `false`, and runs unprotected.
pub struct Switch(pub bool);

/// What one end is told.
pub struct Options {
    pub keystore: Option<Locked>,
    pub key_file: Option<PathBuf>,
    pub truststore: Option<Locked>,
    pub protocols: Choice,
    pub suites: Choice,
    pub requires_client_cert: bool,
    pub trusts_all: bool,
    pub verifies_hostname: bool,
}

/// A file and its password.
pub struct Locked {
    pub path: PathBuf,
    pub password: Option<String>,
}

/// Names to choose from and names to leave out.
pub struct Choice {
    included: Option<Vec<String>>,
    excluded: Vec<String>,
}

impl Value for Switch {
    fn parse(text: &str) -> Result<Self, String> {
        bool::parse(text).map(Switch)
    }
}

/// Whether `settings` ask for TLS.
pub fn is_on(settings: &Settings) -> Result<bool, Invalid> {
    let switches = [settings.optional(&SSL), settings.optional(&ENABLE_SSL)];
    let is_on = switches.iter().flatten().any(|switch| switch.0);
    if !is_on && settings.get(&REQUIRE_CLIENT_CERT).0 {
        let key = REQUIRE_CLIENT_CERT.declaration.name;
        let message = format!("`{key}` would be ignored, as TLS is off");
        return Err(settings.error(key, message, "add `ssl = true`"));
    }
    let is_unsaid = !settings.has(&SSL.declaration) && !settings.has(&ENABLE_SSL.declaration);
    let stores = [KEYSTORE.declaration, TRUSTSTORE.declaration];
    if let Some(store) = stores.iter().find(|store| is_unsaid && settings.has(store)) {
        let message = format!(
            "`{}` has no effect, and events travel in plain text",
            store.name
        );
        settings.warn(store.name, message, "add `ssl = true`");
    }
    Ok(is_on)
}

impl Options {
    pub fn read(settings: &Settings) -> Options {
        let password = (settings.optional(&KEYSTORE_PASSWORD))
            .or_else(|| settings.optional(&OLD_KEYSTORE_PASSWORD));
        let excluded_protocols = (settings.optional(&EXCLUDE_PROTOCOLS))
            .or_else(|| settings.optional(&OLD_EXCLUDE_PROTOCOLS));
        Options {
            keystore: Locked::read(settings, "keyStore", &KEYSTORE, password),
            key_file: settings.optional(&KEY_FILE),
            truststore: Locked::read(
                settings,
                "trustStore",
                &TRUSTSTORE,
                settings.optional(&TRUSTSTORE_PASSWORD),
            ),
            protocols: Choice::read(
                settings,
                "protocols",
                &INCLUDE_PROTOCOLS,
                excluded_protocols,
            ),
            suites: Choice::read(
                settings,
                "cipherSuites",
                &INCLUDE_SUITES,
                settings.optional(&EXCLUDE_SUITES),
            ),
            requires_client_cert: settings.get(&REQUIRE_CLIENT_CERT).0,
            trusts_all: settings.get(&TRUST_ALL).0,
            verifies_hostname: settings.get(&VERIFY_HOSTNAME).0,
        }
    }

    /// The files that it names.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let stores = self.keystore.iter().chain(&self.truststore);
        stores.map(|store| &store.path).chain(&self.key_file)
    }
}

impl Locked {
    /// The file that `path` names, or else the agent's `keyStore` or `trustStore`, as `store` says.
    pub fn read(
        settings: &Settings,
        store: &str,
        path: &Property<PathBuf>,
        password: Option<String>,
    ) -> Option<Locked> {
        let shared = |option: &str, variable: &str| {
            let variable = format!("{store}_{variable}");
            agent_wide(
                settings,
                &format!("javax.net.ssl.{store}{option}"),
                &variable,
            )
        };
        Some(Locked {
            path: (settings.optional(path)).or_else(|| shared("", "PATH").map(PathBuf::from))?,
            password: password.or_else(|| shared("Password", "PASSWORD")),
        })
    }
}

impl Choice {
    fn read(
        settings: &Settings,
        what: &str,
        included: &Property<Vec<String>>,
        excluded: Option<Vec<String>>,
    ) -> Choice {
        let shared = |how: &str| {
            let (option, variable) = (format!("flume.ssl.{how}.{what}"), format!("{how}_{what}"));
            Vec::parse(&agent_wide(settings, &option, &variable)?).ok()
        };
        let names = |words: Vec<String>| {
            let names = words.iter().flat_map(|word| word.split(','));
            Vec::from_iter(names.map(str::to_owned))
        };
        Choice {
            included: (settings.optional(included).or_else(|| shared("include"))).map(names),
            excluded: names(excluded.or_else(|| shared("exclude")).unwrap_or_default()),
        }
    }

    pub fn allows(&self, name: &str) -> bool {
        let has = |names: &Vec<String>| names.iter().any(|it| it.eq_ignore_ascii_case(name));
        self.included.as_ref().is_none_or(has) && !has(&self.excluded)
    }
}

/// A `-D` option, or else one of Flume's variables.
fn agent_wide(settings: &Settings, option: &str, variable: &str) -> Option<String> {
    let variable = || std::env::var(format!("FLUME_SSL_{}", variable.to_uppercase())).ok();
    let value = settings.system(option).map(str::to_owned).or_else(variable);
    value.filter(|value| !value.is_empty())
}
