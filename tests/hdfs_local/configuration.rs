use std::fs;

use crate::Local;
use crate::flow::{BINARY, Flow, NEVER_ROLLING, Place};

#[test]
fn check_says_what_is_wrong_and_what_will_disappoint() {
    for (sink, code, words) in [
        ("hdfs.rollSize = 1024", 0, "tiny files"),
        ("hdfs.timeZone = Mars/Olympus", 0, "counts as GMT"),
        (
            "hdfs.emptyInUseSuffix = true",
            0,
            "may be removed and written anew",
        ),
        ("hdfs.codeC = gzip", 1, "CompressedStream"),
        ("hdfs.fileType = CompressedStream", 1, "needs a codec"),
        (
            "hdfs.fileType = CompressedStream\nhdfs.codeC = zstd",
            1,
            "zstandard",
        ),
        (
            "hdfs.round = true\nhdfs.roundUnit = hour\nhdfs.roundValue = 25",
            1,
            "1 to 24",
        ),
        ("hdfs.path = hdfs://%{host}/logs", 1, "no fixed host"),
        ("hdfs.path = wasb://id:hush@host/logs", 1, "`wasb`"),
        ("hdfs.path = ~/%[host]", 1, "%[FQDN]"),
        ("hdfs.path = ~/%Y/../x", 1, "`..` after an escape"),
        ("hdfs.kerberosPrincipal = flume", 1, "kerberosKeytab"),
        ("hdfs.confDir = /dev/null", 1, "no core-site.xml"),
    ] {
        let out = Local::default();
        let checked = Flow::new(&out, &format!("{NEVER_ROLLING}{sink}"))
            .agent
            .run("check", &[]);
        let said = checked.stdout + &checked.stderr;
        assert!(
            checked.code == Some(code) && said.contains(words) && !said.contains("hush"),
            "{sink}: {said}"
        );
    }
}

#[test]
fn a_path_with_no_scheme_follows_hadoops_default_and_the_agent_says_where() {
    let out = Local::default();
    let mut flow = Flow::new(
        &out,
        &format!("{NEVER_ROLLING}hdfs.path = {}%Y", out.path("").display()),
    );
    let conf = out.0.to_str().unwrap().to_owned();
    let set_default = |uri: &str| {
        let property =
            format!("<property><name>fs.defaultFS</name><value>{uri}</value></property>");
        fs::write(
            format!("{conf}/core-site.xml"),
            format!("<configuration>{property}</configuration>"),
        )
        .unwrap();
    };
    set_default("ftp://127.0.0.1");
    assert!(
        flow.agent
            .run("agent", &["--dryrun", "-c", &conf])
            .stderr
            .contains("`ftp`")
    );
    set_default("file:///");
    flow.send(10);
    flow.agent.start_with(&["--drain", "-c", &conf]);
    flow.agent.wait_for_exit(harness::PATIENCE);
    assert!(
        flow.agent
            .log()
            .contains(&format!("writes under {}/", out.uri()))
    );
    flow.assert_exact();
}

#[test]
fn the_example_files_the_sample_by_its_own_times() {
    let out = Local::default();
    let conf = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("conf");
    fs::create_dir(out.path("")).unwrap();
    std::os::unix::fs::symlink(conf, out.path("conf")).unwrap();
    let arguments = "agent -f conf/tail-to-hdfs.conf --data-dir demo/store --drain";
    let mut agent = std::process::Command::new(BINARY);
    assert!(
        agent
            .args(arguments.split(' '))
            .current_dir(out.path(""))
            .output()
            .unwrap()
            .status
            .success()
    );
    let files = Vec::from_iter(out.files().into_iter().filter(|name| name.ends_with(".gz")));
    assert!(
        files[0].starts_with("demo/lake/day=2026-03-04/hour=09/access."),
        "{files:?}"
    );
    assert_eq!(
        out.read(&files),
        include_bytes!("../../conf/sample/access.log")
    );
}
