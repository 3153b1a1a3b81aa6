//! Any file is read as a key store or refused.

#![no_main]

use flume_wal::tls::stores::{Passwords, Store};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| {
    // With no password for the store, its checksum does not keep the rest from being read.
    let passwords = Passwords {
        store: None,
        key: Some("word"),
    };
    for bytes in [
        bytes,
        &[b"\xfe\xed\xfe\xed\0\0\0\x02\0\0\0", bytes].concat(),
    ] {
        if let Ok(store) = Store::parse(bytes, passwords) {
            assert!(store.identity.is_some() || !store.certificates.is_empty());
        }
    }
});
