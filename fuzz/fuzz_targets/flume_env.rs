//! Any `flume-env.sh` is read without a panic, and gives only options for monitoring.

#![no_main]

use flume_wal::monitor::{PREFIX, flume_env};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| {
    let found = flume_env::parse(text, |_| None);
    assert!(
        found
            .options
            .keys()
            .all(|name| name.starts_with(PREFIX) || name == flume_env::HOME_OPTION)
    );
});
