//! Substitution, filters, several files, the options of `flume-ng`, and what `check` finds.

use std::fs;
use std::path::Path;

use harness::{Readback, RolledFiles, Scratch};

use crate::{BINARY, agent, counting};

/// The exit status and the text of `check` on a good agent with `more` lines at its end.
fn check(more: &str, options: &[&str]) -> (i32, String) {
    let (agent, _dir) = agent(&format!("{}{more}", counting("", "type = null")));
    let checked = agent.run("check", options);
    (checked.code.unwrap(), checked.stdout + &checked.stderr)
}

/// Each row is lines separated by `;`, and something that `check` must say of them.
#[track_caller]
pub fn assert_findings(status: i32, table: &str) {
    for row in table.lines().map(str::trim) {
        let (lines, expected) = row.split_once(" => ").unwrap();
        let lines: Vec<_> = lines.split("; ").map(|line| format!("a1.{line}")).collect();
        let (code, said) = check(&lines.join("\n"), &[]);
        assert!(code == status && said.contains(expected), "{row}\n{said}");
    }
}

fn script(dir: &Path, body: &str) -> String {
    let path = dir.join("lookup");
    fs::write(&path, body).unwrap();
    let filter = "a1.configfilters = f\na1.configfilters.f.type = external";
    format!(
        "{filter}\na1.configfilters.f.command = sh {}\n",
        path.display()
    )
}

#[test]
fn what_flume_ignores_in_silence_is_named() {
    assert_findings(
        0,
        "sources.r1.totalEvent = 1 => did you mean `a1.sources.r1.totalEvents`?
         source.r1.totalEvents = 1 => did you mean `a1.sources.r1.totalEvents`?
         sources.r1.intercepters.i.key = k => did you mean `a1.sources.r1.interceptors.i.key`?
         sources.r1.interceptors.i.type = host => add it to `interceptors`
         sinks.kl.batchSize = 1 => did you mean `k1`?
         sinks.k1.type = file_roll; sinks.k1.sink.directory = d; sinks.k1.rollInterval = 0 => `a1.sinks.k1.sink.rollInterval`?
         sinks.k1.batchSize = 101 => `transactionCapacity` of channel `c1`, which is 100
         sources.r1.batchSize = 8; channels.c1.transactionCapacity = 7 => which is 7
         channels.c1.dataDirs = ${env:NO_SUCH_NAME} => `${env:NO_SUCH_NAME}` stands for nothing
         channels.c1.dataDirs = ${java:version} => `${java:version}` stands for nothing",
    );
    let (code, said) = check("a1.sinks.k1.batchSize = 100", &["--strict"]);
    assert_eq!(code, 0, "{said}");
}

#[test]
fn a_type_that_is_lacking_is_told_from_a_slip() {
    assert_findings(
        1,
        "sinks.k1.type = HBase => `org.apache.flume.sink.hbase.HBaseSink` is a Java class
         channels.c1.type = com.example.MyChannel => only a source, an interceptor or a sink
         sinks.k1.type = com.example.MySink => is a Java class
         sinks.k1.type = fileroll => did you mean `file_roll`?
         sinks.k1.type = org.apache.flume.sink.Nullsink => did you mean `org.apache.flume.sink.NullSink`?
         configfilters = f; configfilters.f.type = hadoop => does not have Flume's filter `hadoop`",
    );
}

#[test]
fn later_files_win_and_flume_ngs_options_are_accepted() {
    let (mut agent, dir) = agent(&counting("totalEvents = 5", "type = null"));
    let (output, later) = (RolledFiles::new(dir.join("out")), dir.join("later.conf"));
    let text = "count = ${sys:n}\na1.sources.r1.totalEvents = ${count}\n\
                a1.sinks.k1.type = file_roll\na1.sinks.k1.sink.directory = ${sys:out}";
    fs::write(&later, text).unwrap();
    let options = format!(
        "--drain -n a1 -c conf -Xmx20m -XX:+UseG1GC -javaagent:x.jar=1 -agentlib:jdwp=y -C a.jar \
         --plugins-path p -i 5 -Dflume.root.logger=INFO,console -Dn=3 -Dout={} --conf-uri=file://{}",
        output.dir().display(),
        later.display()
    );
    agent.start_with(&options.split(' ').collect::<Vec<_>>());
    assert!(agent.wait_for_exit(harness::PATIENCE).status.success());
    assert_eq!(output.count(), 3);
    assert!(!agent.log().contains("warning"), "{}", agent.log());
}

#[test]
fn a_dry_run_makes_no_store_and_a_remote_configuration_is_refused() {
    let (agent, _dir) = agent(&counting("", "type = null"));
    assert_eq!(agent.run("node", &["--dryrun"]).code, Some(0));
    assert!(!agent.data_dir().exists());
    for remote in [
        ["-z", "127.0.0.1:1"],
        ["-u", "http://me:hunter2@127.0.0.1:1/a"],
    ] {
        let refused = agent.run("agent", &remote);
        assert!(
            refused.code != Some(0) && refused.stderr.contains("save it"),
            "{refused:?}"
        );
        assert!(!refused.stderr.contains("hunter2"));
    }
}

#[test]
fn filters_supply_values() {
    let dir = Scratch::new();
    let output = RolledFiles::new(dir.join("out"));
    let config = counting("totalEvents = ${f['4']}${e[DIGIT]}", &output.properties());
    let filters = script(&dir, "echo \"$1\"; seq 100000");
    let config = format!("{config}{filters}a1.configfilters = f e\na1.configfilters.e.type = env");
    let mut agent = harness::Agent::new(BINARY, &dir, &config);
    agent.wrap(&["env", "DIGIT=2"]);
    agent.drain();
    assert_eq!(output.count(), 42);
}

#[test]
fn a_filter_that_hangs_or_fails_is_reported() {
    let dir = Scratch::new();
    for (body, timeout, expected) in [
        ("sleep 600", 50, "took over 50 ms"),
        ("echo x; exit 3", 60_000, "exit status: 3"),
        ("true", 60_000, "printed nothing"),
    ] {
        let uses =
            format!("a1.configfilters.f.timeout = {timeout}\na1.channels.c1.dataDirs = ${{f[k]}}");
        let (_, said) = check(&(script(&dir, body) + &uses), &[]);
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn what_a_reference_brings_in_is_never_shown() {
    let dir = Scratch::new();
    let filter = script(&dir, "echo hunter2; echo hunter2 >&2");
    for key in [
        "sinks",
        "sinks.k1.type",
        "sinks.k1.channel",
        "sources.r1.channels",
        "sources.r1.totalEvents",
    ] {
        for value in ["${sys:x}", "${f[x]}", "c1 ${f[x]}"] {
            let (_, said) = check(&format!("{filter}a1.{key} = {value}"), &["-Dx=hunter2"]);
            assert!(said.contains(value) && !said.contains("hunter2"), "{said}");
        }
    }
}
