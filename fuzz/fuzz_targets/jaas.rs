//! Java's login configuration: any text is read or refused, alike as a value and in a section.

#![no_main]

use flume_wal::jaas;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = jaas::sections(text);
    if let Ok(entries) = jaas::entries(text) {
        let sections = jaas::sections(&format!("Name {{ {text}\n}};")).expect("a section");
        assert!(sections["Name"] == entries);
    }
});
