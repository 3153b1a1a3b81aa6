//! Any request is read or refused, and a body in strict JSON is what serde_json takes it for.

#![no_main]

use flume_wal::source::http::json;
use libfuzzer_sys::fuzz_target;
use serde_json::Value;

fuzz_target!(|text: &[u8]| {
    let mut bodies = Vec::new();
    let result = json::read(text, |body, _| {
        bodies.push(body.to_vec());
        Ok(())
    });
    if let (Ok(()), Ok(events)) = (result, serde_json::from_slice::<Vec<Value>>(text)) {
        assert_eq!(bodies.len(), events.len());
        for (body, event) in bodies.iter().zip(&events) {
            if let Some(expected) = event["body"].as_str() {
                assert_eq!(body, expected.as_bytes());
            }
        }
    }
});
