//! TLS: hands Java's key and trust stores to librdkafka as PEM, in memory.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use rdkafka::ClientConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::List;
use crate::channel::Failure;
use crate::config::{Declaration, Invalid, Property, Settings};
use crate::tls::Locked;
use crate::tls::stores::{Identity, Passwords, Store, Unreadable};

const TRUSTSTORE: Property<PathBuf> = Property::new("ssl.truststore.location", "");
const TRUSTSTORE_PASSWORD: Property<String> = Property::new("ssl.truststore.password", "");
const TRUSTED: Property<String> = Property::new("ssl.truststore.certificates", "");
const KEYSTORE: Property<PathBuf> = Property::new("ssl.keystore.location", "");
const KEYSTORE_PASSWORD: Property<String> = Property::new("ssl.keystore.password", "");
const KEY_PASSWORD: Property<String> = Property::new("ssl.key.password", "");
const CHAIN: Property<String> = Property::new("ssl.keystore.certificate.chain", "");
const KEY: Property<String> = Property::new("ssl.keystore.key", "");
const IDENTIFICATION: Property<String> = Property::new("ssl.endpoint.identification.algorithm", "");
const ANY_HOST: Property<bool> =
    Property::new("ssl.disableTLSHostnameVerification", "").default("false");
const PROTOCOL: Declaration = Declaration::unused("ssl.protocol", "");
const PROTOCOLS: Property<List> = Property::new("ssl.enabled.protocols", "");

pub const PROPERTIES: [Declaration; 12] = [
    TRUSTSTORE.declaration,
    TRUSTSTORE_PASSWORD.declaration,
    TRUSTED.declaration,
    KEYSTORE.declaration,
    KEYSTORE_PASSWORD.declaration,
    KEY_PASSWORD.declaration,
    CHAIN.declaration,
    KEY.declaration,
    IDENTIFICATION.declaration,
    ANY_HOST.declaration,
    PROTOCOL,
    PROTOCOLS.declaration,
];

/// Whom a client trusts, and what it shows.
pub struct Stores {
    trusted: Option<Place>,
    own: Option<Place>,
    key_password: Option<String>,
    checks_host: bool,
}

enum Place {
    File(Locked),
    /// PEM in the configuration, under this key.
    Inline(&'static str, String),
}

impl Stores {
    pub fn read(java: &Settings) -> Result<Stores, Invalid> {
        let file = |store, path, password| {
            Locked::read(java, store, path, java.optional(password)).map(Place::File)
        };
        let inline = |parts: &[&Property<String>]| {
            let text = String::from_iter(parts.iter().filter_map(|part| java.optional(part)));
            let name = parts[0].declaration.name;
            (!text.is_empty()).then(|| Place::Inline(name, on_lines(&text)))
        };
        let stores = Stores {
            trusted: inline(&[&TRUSTED])
                .or_else(|| file("trustStore", &TRUSTSTORE, &TRUSTSTORE_PASSWORD)),
            own: inline(&[&KEY, &CHAIN])
                .or_else(|| file("keyStore", &KEYSTORE, &KEYSTORE_PASSWORD)),
            key_password: java.optional(&KEY_PASSWORD),
            checks_host: !java.get(&ANY_HOST),
        };
        check_choices(java).map(|()| stores)
    }

    pub fn add_to(&self, config: &mut ClientConfig) -> Result<(), Failure> {
        let algorithm = if self.checks_host { "https" } else { "none" };
        config.set(IDENTIFICATION.declaration.name, algorithm);
        if let Some(place) = &self.trusted {
            let trusted = place.open(None, |store| match store.certificates.is_empty() {
                true => Err(Unreadable::NoCertificate),
                false => Ok(store.certificates),
            })?;
            config.set("ssl.ca.pem", certificates(&trusted));
        }
        if let Some(place) = &self.own {
            let Identity { chain, key } =
                place.open(Some(self.key_password.as_deref()), |store| {
                    let identity = store.identity.ok_or(Unreadable::NoKey)?;
                    (Some(identity).filter(|it| !it.chain.is_empty()))
                        .ok_or(Unreadable::NoCertificate)
                })?;
            let label = match key {
                PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
                PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
                _ => "PRIVATE KEY",
            };
            config.set("ssl.certificate.pem", certificates(&chain));
            config.set("ssl.key.pem", pem(label, key.secret_der()));
        }
        Ok(())
    }
}

impl Place {
    /// Gives what `take` finds in the store. `key` is there if the key is wanted, with its password
    /// unless that is the store's.
    fn open<T>(
        &self,
        key: Option<Option<&str>>,
        take: impl Fn(Store) -> Result<T, Unreadable>,
    ) -> Result<T, Failure> {
        match self {
            Place::File(Locked { path, password }) => {
                let store = password.as_deref();
                let key = key.and_then(|key| key.or(store));
                let opened = Store::read(path, Passwords { store, key })?;
                Ok(take(opened).map_err(|why| why.at(path))?)
            }
            Place::Inline(name, text) => Store::parse(text.as_bytes(), Passwords::default())
                .and_then(take)
                .map_err(|why| format!("`{name}` {why}").into()),
        }
    }
}

fn check_choices(java: &Settings) -> Result<(), Invalid> {
    let mut checked = Ok(());
    let algorithm = java.optional(&IDENTIFICATION);
    if algorithm.is_some_and(|algorithm| !algorithm.eq_ignore_ascii_case("https")) {
        checked = Err(java.error(
            IDENTIFICATION.declaration.name,
            "the only way to check a broker's name is `https`",
            "write that, or turn the check off with `ssl.disableTLSHostnameVerification = true`",
        ));
    }
    let protocols = java.optional(&PROTOCOLS);
    if protocols.is_some_and(|List(names)| !names.iter().any(|name| name == "TLSv1.2")) {
        checked = Err(java.error(
            PROTOCOLS.declaration.name,
            "the versions of TLS are OpenSSL's choice, which includes `TLSv1.2`",
            "remove the line, and narrow the choice on the brokers",
        ));
    }
    checked
}

/// A value of a properties file has lost the line ends of its PEM.
fn on_lines(pem: &str) -> String {
    let lay_out = |(at, part): (usize, &str)| match at % 2 {
        0 => String::from_iter(part.split_whitespace().flat_map(|line| [line, "\n"])),
        _ => format!("-----{part}-----\n"),
    };
    pem.split("-----").enumerate().map(lay_out).collect()
}

fn certificates(list: &[CertificateDer]) -> String {
    list.iter().map(|der| pem("CERTIFICATE", der)).collect()
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines = der
        .chunks(48)
        .map(|line| BASE64_STANDARD.encode(line) + "\n");
    let lines = String::from_iter(lines);
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
