//! Java's JKS files. The one crate for them trusts a damaged file's counts, and mangles a password
//! that is not ASCII.

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use x509_parser::der_parser::parse_der;

use super::stores::{Identity, Passwords, Store, Unreadable};

pub const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

const SHA1_BYTES: usize = 20;
const KEY_ENTRY: u32 = 1;
const CERTIFICATE_ENTRY: u32 = 2;

/// What the format has between the password and the content in its checksum.
const WHITENER: &[u8] = b"Mighty Aphrodite";

struct Fields<'a>(&'a [u8]);

/// As in Java, certificates can be read with no password, and are then not checked.
pub fn parse(bytes: &[u8], passwords: Passwords) -> Result<Store, Unreadable> {
    let (content, checksum) = bytes
        .split_last_chunk::<SHA1_BYTES>()
        .ok_or(Unreadable::Damaged)?;
    let (mut store, key) = Fields(content).store().ok_or(Unreadable::Damaged)?;
    if (passwords.store).is_some_and(|it| sha1(&[&utf16(it), WHITENER, content]) != checksum) {
        return Err(Unreadable::Password);
    }
    if let Some((sealed, chain)) = key.filter(|_| passwords.key.is_some()) {
        let key = unseal(sealed, &utf16(passwords.key.unwrap_or_default()))?;
        let key = PrivatePkcs8KeyDer::from(key).into();
        store.identity = Some(Identity { chain, key });
    }
    Ok(store)
}

type SealedKey<'a> = (&'a [u8], Vec<CertificateDer<'static>>);

impl<'a> Fields<'a> {
    /// The certificates, and the first key.
    fn store(&mut self) -> Option<(Store, Option<SealedKey<'a>>)> {
        let (mut store, mut key) = (Store::default(), None);
        let (_magic, version) = (self.number()?, self.number()?);
        for _ in 0..self.number().filter(|_| version == 2)? {
            let (tag, _alias, _date) = (self.number()?, self.text()?, self.0.split_off(..8)?);
            match tag {
                KEY_ENTRY => {
                    let sealed = self.bytes()?;
                    let chain = (0..self.number()?).map(|_| self.certificate());
                    let chain: Vec<_> = chain.collect::<Option<_>>()?;
                    store.certificates.push(chain.first()?.clone());
                    key.get_or_insert((sealed, chain));
                }
                CERTIFICATE_ENTRY => store.certificates.push(self.certificate()?),
                _ => return None,
            }
        }
        Some((store, key))
    }

    fn certificate(&mut self) -> Option<CertificateDer<'static>> {
        self.text()?;
        Some(self.bytes()?.to_vec().into())
    }

    fn number(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.0.split_off(..4)?.try_into().ok()?))
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        let len = u16::from_be_bytes(self.0.split_off(..2)?.try_into().ok()?);
        self.0.split_off(..usize::from(len))
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?;
        self.0.split_off(..len as usize)
    }
}

/// An `EncryptedPrivateKeyInfo` holds a salt, the key XORed with a chain of hashes, and a checksum.
fn unseal(sealed: &[u8], password: &[u8]) -> Result<Vec<u8>, Unreadable> {
    let parts = || {
        let info = parse_der(sealed).ok()?.1;
        let data = info.as_sequence().ok()?.get(1)?.as_slice().ok()?;
        let (salt, rest) = data.split_first_chunk::<SHA1_BYTES>()?;
        let (key, checksum) = rest.split_last_chunk::<SHA1_BYTES>()?;
        Some((salt.to_vec(), key.to_vec(), *checksum))
    };
    let (mut pad, mut key, checksum) = parts().ok_or(Unreadable::Damaged)?;
    for block in key.chunks_mut(SHA1_BYTES) {
        pad = sha1(&[password, &pad]);
        block
            .iter_mut()
            .zip(&pad)
            .for_each(|(byte, pad)| *byte ^= pad);
    }
    match sha1(&[password, &key]) == checksum {
        true => Ok(key),
        false => Err(Unreadable::KeyPassword),
    }
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

fn sha1(parts: &[&[u8]]) -> Vec<u8> {
    let mut context = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    parts.iter().for_each(|part| context.update(part));
    context.finish().as_ref().to_vec()
}
