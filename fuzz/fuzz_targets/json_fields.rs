//! The `json` interceptor accepts what serde_json does, and finds the fields that a whole parse has.

#![no_main]

use flume_wal::interceptor::json::fields::Paths;
use libfuzzer_sys::fuzz_target;
use serde_json::Value;

const POINTERS: [&str; 4] = ["/a", "/a/b", "/b/1", "/0/a"];

fuzz_target!(|body: &[u8]| {
    let (mut paths, mut found) = (Paths::default(), [None; POINTERS.len()]);
    for (slot, pointer) in POINTERS.iter().enumerate() {
        let steps = Vec::from_iter(pointer.split('/').skip(1).map(str::to_owned));
        paths.add(&steps, slot);
    }
    let is_valid = paths.find(body, &mut found).is_some();

    // A whole parse also refuses great depth, huge numbers and half a surrogate pair.
    let Ok(whole) = serde_json::from_slice::<Value>(body) else {
        return;
    };
    assert_eq!(is_valid, whole.is_object() || whole.is_array());
    for (pointer, field) in POINTERS.iter().zip(found) {
        let field = field.map(|json| serde_json::from_str::<Value>(json).unwrap());
        assert_eq!(field.as_ref(), whole.pointer(pointer));
    }
});
