use std::fs;

use harness::Scratch;

use crate::{SEQ, run};

#[test]
fn check_draws_the_flows_with_their_guarantees_and_touches_nothing() {
    let dir = Scratch::new();
    let logger = "a1.sinks = k1 k2\na1.sinks.k2.type = logger\na1.sinks.k2.channel = c1\n\
                  a1.sinkgroups = g\na1.sinkgroups.g.sinks = k1 k2\na1.sinkgroups.g.processor.type = failover\n";
    fs::write(dir.join("a.conf"), format!("{SEQ}{logger}")).unwrap();
    let said = run(&dir, "check --strict -f a.conf");
    assert_eq!(said.code, 0, "{said:?}");
    assert!(
        said.out
            .contains("r1 (seq) -> c1 (file) -> k1 (file_roll, failover group g): exactly once"),
        "{said:?}"
    );
    assert!(
        said.out
            .contains("k2 (logger, failover group g): k2 may show its last events again")
    );
    assert_eq!(fs::read_dir(&*dir).unwrap().count(), 1);
}

#[test]
fn all_mistakes_are_shown_together_and_only_errors_keep_the_agent_from_starting() {
    let dir = Scratch::new();
    let warning = "a1.channels.c1.capcity = 9\n";
    let errors = "a1.sinks.k1.sink.rollInterval = 1h\na1.channels.c1.encryption.activeKey = k\n";
    fs::write(dir.join("warn.conf"), format!("{SEQ}{warning}")).unwrap();
    fs::write(dir.join("bad.conf"), format!("{SEQ}{warning}{errors}")).unwrap();

    let said = run(&dir, "check -f bad.conf --json");
    let json: serde_json::Value = serde_json::from_str(&said.out).unwrap();
    let findings = json["findings"].as_array().unwrap().iter();
    let found: Vec<_> = findings
        .map(|f| format!("{} {}", f["line"], f["severity"].as_str().unwrap()))
        .collect();
    assert_eq!(
        (said.code, &found[..]),
        (
            1,
            &["11 warning", "12 error", "13 error"].map(String::from)[..]
        )
    );
    assert_eq!(run(&dir, "agent --drain -f bad.conf").code, 1);
    assert!(!dir.join(".local").exists());

    assert_eq!(run(&dir, "check -f warn.conf").code, 0);
    assert_eq!(run(&dir, "check -f warn.conf --strict").code, 1);
    let said = run(&dir, "agent --drain -f warn.conf");
    assert!(
        said.code == 0 && said.err.contains("did you mean `a1.channels.c1.capacity`?"),
        "{said:?}"
    );
}

#[test]
fn bad_usage_exits_2_and_a_missing_file_or_store_exits_1() {
    let dir = Scratch::new();
    for arguments in ["", "agent", "inspect --jsno .", "agnet -f a.conf"] {
        assert_eq!(run(&dir, arguments).code, 2, "{arguments}");
    }
    for (arguments, why) in [
        ("agent -f none.conf", "none.conf"),
        ("inspect .", "there is no store"),
    ] {
        let said = run(&dir, arguments);
        assert!(said.code == 1 && said.err.contains(why), "{said:?}");
    }
}

#[test]
fn a_path_that_is_written_as_for_a_shell_gets_a_warning() {
    let dir = Scratch::new();
    for (path, warning) in [
        ("\"out\"", "its quotes"),
        ("~/out", "not the home directory"),
    ] {
        let text = format!("{SEQ}a1.sinks.k1.sink.directory = {path}");
        fs::write(dir.join("a.conf"), text).unwrap();
        let said = run(&dir, "check -f a.conf");
        assert!(said.code == 0 && said.out.contains(warning), "{said:?}");
    }
}
