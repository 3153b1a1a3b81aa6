//! Any file gives a plan or an error that can be shown, and nothing in it can drive a terminal.

#![no_main]

use std::collections::BTreeMap;

use flume_wal::config::Severity;
use flume_wal::plan::{Plan, Registry, Request};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &[u8]| {
    // This one runs a command of the file's choosing.
    let mut registry = Registry::default();
    registry.filters.retain(|filter| filter.name != "external");
    let system = BTreeMap::from([("a".to_owned(), "${sys:a}b".to_owned())]);
    let request = Request {
        file: "fuzz.conf",
        agent: None,
        system: &system,
    };
    let (plan, findings) = Plan::check(text, request, &registry);
    let has_error = findings
        .iter()
        .any(|finding| finding.severity == Severity::Error);
    assert_eq!(plan.is_none(), has_error);
    for finding in findings {
        assert!(
            finding
                .to_string()
                .chars()
                .all(|c| c == '\n' || !c.is_control())
        );
    }
});
