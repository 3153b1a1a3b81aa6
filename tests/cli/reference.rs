use std::path::Path;

use flume_wal::plan::{Registry, reference};

#[test]
fn the_reference_says_what_the_declarations_say() {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/properties.md");
    let current = reference(&Registry::default());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&page, &current).unwrap();
    }
    let is_current = std::fs::read_to_string(page).unwrap() == current;
    assert!(
        is_current,
        "run `UPDATE_DOCS=1 cargo test --test cli reference`"
    );
}
