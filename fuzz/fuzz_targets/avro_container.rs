//! Any spooled file gives Avro records or an error, in bounded time and memory.

#![no_main]

use bytes::Bytes;
use flume_wal::source::spooldir::decode_container;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|file: &[u8]| {
    let _ = decode_container(Bytes::copy_from_slice(file));
});
