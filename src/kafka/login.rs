//! SASL: from Java's login modules to librdkafka's properties.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rdkafka::ClientConfig;

use crate::channel::Failure;
use crate::config::{Declaration, Invalid, Property, Settings, choices};
use crate::jaas::{self, Entry};
use crate::text::shell_word;

const MECHANISM: Property<Mechanism> = Property::new("sasl.mechanism", "").default("GSSAPI");
const JAAS: Property<String> = Property::new("sasl.jaas.config", "");
const SERVICE: Property<super::Name> = Property::new("sasl.kerberos.service.name", "");
const KINIT: Property<String> = Property::new("sasl.kerberos.kinit.cmd", "").default("kinit");
const RELOGIN: Property<std::num::NonZeroU64> =
    Property::new("sasl.kerberos.min.time.before.relogin", "").default("60000");

pub const PROPERTIES: [Declaration; 5] = [
    MECHANISM.declaration,
    JAAS.declaration,
    SERVICE.declaration,
    KINIT.declaration,
    RELOGIN.declaration,
];

const JAAS_FILE: &str = "java.security.auth.login.config";
const KRB5_FILE: &str = "java.security.krb5.conf";
const SECTION: &str = "KafkaClient";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mechanism {
    Kerberos,
    Plain,
    Scram256,
    Scram512,
}

choices! {
    Mechanism { Kerberos: "GSSAPI", Plain: "PLAIN", Scram256: "SCRAM-SHA-256", Scram512: "SCRAM-SHA-512" }
}

/// Who a client says that it is.
pub struct Login {
    mechanism: Mechanism,
    modules: Modules,
    service: Option<String>,
    kinit: String,
    relogin_ms: u64,
}

enum Modules {
    Given(Vec<Entry>),
    InFile(PathBuf),
}

type Properties = Vec<(&'static str, String)>;

impl Login {
    pub fn read(java: &Settings) -> Result<Login, Invalid> {
        let mechanism = match java.has(&MECHANISM.declaration) {
            true => java.require(&MECHANISM),
            false => Ok(java.get(&MECHANISM)),
        };
        let login = Login {
            modules: modules(java)?,
            mechanism: mechanism?,
            service: java.optional(&SERVICE).map(|name| name.0),
            kinit: java.get(&KINIT),
            relogin_ms: java.get(&RELOGIN).get().min(86_400_000),
        };
        let key = JAAS.declaration.name;
        if let Modules::Given(entries) = &login.modules {
            let refuse = |why| java.error(key, format!("`{key}` cannot be used"), why);
            login.properties(entries).map_err(refuse)?;
        }
        let krb5 = java.system(KRB5_FILE);
        let is_known = |path: &str| match std::env::var_os("KRB5_CONFIG") {
            Some(chosen) => chosen == path,
            None => path == "/etc/krb5.conf",
        };
        if login.mechanism == Mechanism::Kerberos && krb5.is_some_and(|path| !is_known(path)) {
            let message = format!("Kafka's client would ignore `-D{KRB5_FILE}`");
            return Err(java.error(key, message, "set KRB5_CONFIG to the same file"));
        }
        Ok(login)
    }

    pub fn add_to(&self, config: &mut ClientConfig) -> Result<(), Failure> {
        let properties = match &self.modules {
            Modules::Given(entries) => self.properties(entries)?,
            Modules::InFile(path) => std::fs::read_to_string(path)
                .map_err(|error| error.to_string())
                .and_then(|text| jaas::sections(&text).map_err(|what| format!("write {what}")))
                .and_then(|mut all| {
                    all.remove(SECTION)
                        .ok_or(format!("add a section `{SECTION}`"))
                })
                .and_then(|entries| self.properties(&entries))
                .map_err(|why| format!("the login file {path:?} cannot be used: {why}"))?,
        };
        for (name, value) in properties {
            config.set(name, value);
        }
        Ok(())
    }

    /// An error is a remedy.
    fn properties(&self, entries: &[Entry]) -> Result<Properties, String> {
        let (name, modules): (_, &[_]) = match self.mechanism {
            Mechanism::Kerberos => ("GSSAPI", &["Krb5LoginModule"]),
            Mechanism::Plain => ("PLAIN", &["PlainLoginModule", "ScramLoginModule"]),
            Mechanism::Scram256 => ("SCRAM-SHA-256", &["ScramLoginModule"]),
            Mechanism::Scram512 => ("SCRAM-SHA-512", &["ScramLoginModule"]),
        };
        let fits = |entry: &&Entry| modules.iter().any(|it| entry.module.ends_with(it));
        let Entry { options, .. } = entries.iter().find(fits).ok_or_else(|| {
            let module = modules[0];
            format!("use `{module}`, or a `sasl.mechanism` other than {name}")
        })?;
        if options.values().any(|value| value.contains('\0')) {
            return Err("remove the NUL character".into());
        }
        let mut properties = match self.mechanism {
            Mechanism::Kerberos => self.of_kerberos(options)?,
            _ => of_password(options)?,
        };
        properties.push((MECHANISM.declaration.name, name.into()));
        Ok(properties)
    }

    fn of_kerberos(&self, options: &BTreeMap<String, String>) -> Result<Properties, String> {
        if options.contains_key("ticketCache") {
            return Err("remove `ticketCache`, and name the cache in KRB5CCNAME".into());
        }
        let service = self.service.as_ref().or(options.get("serviceName"));
        let service = service.map_or("kafka", String::as_str);
        let mut properties = vec![(SERVICE.declaration.name, service.to_owned())];
        let principal = options.get("principal");
        properties.extend(principal.map(|name| ("sasl.kerberos.principal", name.clone())));
        if !is_on(options, "useKeyTab") {
            properties.push((RELOGIN.declaration.name, "0".into()));
            return Ok(properties);
        }
        let keytab = options
            .get("keyTab")
            .map(|path| path.trim_start_matches("file:"));
        let words = [self.kinit.as_str(), "-k"]
            .into_iter()
            .chain(keytab.into_iter().flat_map(|path| ["-t", path]))
            .chain(["--", principal.ok_or("add `principal`")?]);
        // librdkafka replaces each `%{name}`, and hands the result to a shell.
        let command = Vec::from_iter(words.map(shell_word)).join(" ");
        properties.push((KINIT.declaration.name, command.replace("%{", "%''{")));
        properties.push((RELOGIN.declaration.name, self.relogin_ms.to_string()));
        Ok(properties)
    }
}

fn of_password(options: &BTreeMap<String, String>) -> Result<Properties, String> {
    if is_on(options, "tokenauth") {
        return Err("log in with a password: delegation tokens are not supported".into());
    }
    let option = |name| options.get(name).cloned().ok_or(format!("add `{name}`"));
    Ok(vec![
        ("sasl.username", option("username")?),
        ("sasl.password", option("password")?),
    ])
}

fn is_on(options: &BTreeMap<String, String>, name: &str) -> bool {
    (options.get(name)).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

fn modules(java: &Settings) -> Result<Modules, Invalid> {
    let key = JAAS.declaration.name;
    match (java.optional(&JAAS), java.system(JAAS_FILE)) {
        (Some(text), _) => jaas::entries(&text).map(Modules::Given).map_err(|what| {
            java.error(
                key,
                format!("`{key}` is malformed"),
                format!("write {what}"),
            )
        }),
        (None, Some(path)) => Ok(Modules::InFile(path.trim_start_matches('=').into())),
        (None, None) => Err(java.error(
            "security.protocol",
            "SASL needs a login",
            format!("add `{key}` beside this line, or give the option `-D{JAAS_FILE}=FILE`"),
        )),
    }
}
