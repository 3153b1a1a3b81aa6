//! Certificates and keys from JKS, PKCS12 and PEM files. As in Java, the content tells which.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use p12_keystore::error::Error as Pkcs12Error;
use p12_keystore::{Certificate, KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::pki_types::pem::{PemObject, SectionKind};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use super::jks;

/// All public authorities together take a fiftieth of this.
const MAX_BYTES: u64 = 16 << 20;

/// A DER sequence whose length takes further bytes, which no text starts with.
const PKCS12_START: std::ops::RangeInclusive<[u8; 2]> = [0x30, 0x80]..=[0x30, 0x84];
const JCEKS_MAGIC: [u8; 4] = [0xce; 4];

/// What one file holds.
#[derive(Default)]
pub struct Store {
    /// Its first private key. A PEM file may have one with no certificate.
    pub identity: Option<Identity>,
    /// What it trusts, if it is used as a trust store.
    pub certificates: Vec<CertificateDer<'static>>,
}

/// A private key with its certificates.
pub struct Identity {
    /// Its own certificate first.
    pub chain: Vec<CertificateDer<'static>>,
    /// Not encrypted.
    pub key: PrivateKeyDer<'static>,
}

/// What unlocks a file.
#[derive(Clone, Copy, Default)]
pub struct Passwords<'a> {
    /// That of the whole file.
    pub store: Option<&'a str>,
    /// That of a key in a JKS file, mostly the same. With none, its keys are left alone.
    pub key: Option<&'a str>,
}

/// A file that cannot be used. The text has the remedy, and no secret.
#[derive(Debug, thiserror::Error)]
#[error("{path:?} {why}")]
pub struct BadStore {
    /// Which.
    pub path: PathBuf,
    /// Why.
    pub why: Unreadable,
}

/// What is wrong with a file.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Unreadable {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("is over 16 MiB, too large for a key store")]
    TooLarge,
    #[error("is cut off or damaged")]
    Damaged,
    #[error("does not open with the password given, or is damaged")]
    Password,
    #[error("has a key whose password is not the one given")]
    KeyPassword,
    #[error("is a JCEKS file; convert it with `keytool -importkeystore -deststoretype PKCS12`")]
    Jceks,
    #[error("cannot be read as PKCS12: {0}")]
    Pkcs12(String),
    #[error("has an encrypted PEM key; decrypt it with `openssl pkey`, or use PKCS12")]
    EncryptedPem,
    #[error("has no certificate or key in the JKS, PKCS12 or PEM format")]
    Empty,
    #[error("has no certificate")]
    NoCertificate,
    #[error("has no private key")]
    NoKey,
}

impl Store {
    /// Reads the file at `path`.
    pub fn read(path: &Path, passwords: Passwords) -> Result<Store, BadStore> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(path)?
                .take(MAX_BYTES + 1)
                .read_to_end(&mut bytes)?;
            match bytes.len() as u64 {
                ..=MAX_BYTES => Store::parse(&bytes, passwords),
                _ => Err(Unreadable::TooLarge),
            }
        };
        read().map_err(|why| why.at(path))
    }

    /// Reads a file's content.
    pub fn parse(bytes: &[u8], passwords: Passwords) -> Result<Store, Unreadable> {
        let store = match bytes.first_chunk() {
            Some(&jks::MAGIC) => jks::parse(bytes, passwords),
            Some(&JCEKS_MAGIC) => Err(Unreadable::Jceks),
            Some(&[a, b, _, _]) if PKCS12_START.contains(&[a, b]) => {
                pkcs12(bytes, passwords.store.unwrap_or_default())
            }
            _ => pem(bytes),
        }?;
        match store.identity.is_none() && store.certificates.is_empty() {
            true => Err(Unreadable::Empty),
            false => Ok(store),
        }
    }
}

impl Unreadable {
    /// This, said of the file at `path`.
    pub fn at(self, path: &Path) -> BadStore {
        let path = path.to_owned();
        BadStore { path, why: self }
    }
}

fn pkcs12(bytes: &[u8], password: &str) -> Result<Store, Unreadable> {
    let unreadable = |error| match error {
        Pkcs12Error::MacError(_) => Unreadable::Password,
        other => Unreadable::Pkcs12(other.to_string()),
    };
    let der = |certificate: &Certificate| certificate.as_der().to_vec().into();
    let archive = Pkcs12Archive::from_pkcs12(bytes, password).map_err(unreadable)?;
    let store = KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict);
    let store = store.map_err(unreadable)?;
    // Java trusts what is marked so, and a key's own certificate, but not the rest of its chain.
    let trusted = (archive.certs.iter())
        .filter(|bag| bag.trusted || bag.local_key_id.is_some() || archive.keys.is_empty());
    Ok(Store {
        certificates: trusted.map(|bag| der(&bag.cert)).collect(),
        identity: store.private_key_chain().map(|(_, entry)| Identity {
            chain: entry.certs().iter().map(der).collect(),
            key: PrivatePkcs8KeyDer::from(entry.key().as_der().to_vec()).into(),
        }),
    })
}

fn pem(bytes: &[u8]) -> Result<Store, Unreadable> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let marks = ["BEGIN ENCRYPTED", "4,ENCRYPTED"];
    if (marks.iter()).any(|mark| memchr::memmem::find(bytes, mark.as_bytes()).is_some()) {
        return Err(Unreadable::EncryptedPem);
    }
    let (mut certificates, mut key) = (Vec::new(), None);
    for section in <(SectionKind, Vec<u8>)>::pem_slice_iter(bytes) {
        match section.map_err(|_| Unreadable::Damaged)? {
            (SectionKind::Certificate, der) => certificates.push(der.into()),
            (kind, der) => key = key.or(PrivateKeyDer::from_pem(kind, der)),
        }
    }
    let chain = certificates.clone();
    Ok(Store {
        identity: key.map(|key| Identity { chain, key }),
        certificates,
    })
}
