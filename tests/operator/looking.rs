//! How `inspect` finds agents, and that looking changes nothing and runs nothing.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use harness::{Process, contents};
use serde_json::Value;

use crate::watched::{BINARY, Watched};

/// Our binary, with the test's directory for its home: it finds no agent of another.
fn at_home(site: &Watched, arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command
        .env_clear()
        .env("HOME", &*site.dir)
        .current_dir(&*site.dir)
        .args(arguments.split(' '));
    command
}

#[track_caller]
fn succeed(site: &Watched, arguments: &str) {
    let said = at_home(site, arguments).output().unwrap();
    assert!(said.status.success(), "{said:?}");
}

#[test]
fn with_no_argument_it_finds_the_agents_that_run_and_the_stores_in_the_usual_place() {
    let site = Watched::new();
    let none = at_home(&site, "inspect").output().unwrap();
    assert_eq!(none.status.code(), Some(1));
    assert!(
        String::from_utf8(none.stderr)
            .unwrap()
            .contains("no agent of this user")
    );

    let config = site.flow("", "type = null").to_string();
    fs::write(site.dir.join("a.conf"), &config).unwrap();
    fs::write(site.dir.join("b.conf"), config.replace("a1.", "b2.")).unwrap();
    succeed(&site, "agent --drain -f a.conf");
    let _running = Process::spawn(
        at_home(&site, "agent -f b.conf --data-dir elsewhere").stderr(Stdio::null()),
    )
    .unwrap();
    harness::wait_until("both are found", || {
        let said = at_home(&site, "inspect --json").output().unwrap().stdout;
        let reports = serde_json::Deserializer::from_slice(&said)
            .into_iter::<Value>()
            .flatten();
        let found = Vec::from_iter(reports.map(|own| format!("{} {}", own["agent"], own["state"])));
        found == [r#""a1" "stopped""#, r#""b2" "running""#]
    });
}

#[test]
fn a_file_that_is_broken_still_leads_to_its_store_and_its_filters_are_not_run() {
    let site = Watched::new();
    let filter = "a1.configfilters = f\na1.configfilters.f.type = external\na1.configfilters.f.command = sh filter\n";
    let config = site.flow("capacity = ${f['n']}", "type = null").to_string() + filter;
    fs::write(site.dir.join("filter"), "echo >> runs; echo 100").unwrap();
    fs::write(site.dir.join("a.conf"), &config).unwrap();
    succeed(&site, "agent --drain -f a.conf");

    let before = contents(&site.dir);
    for command in ["inspect", "dump", "verify", "skip --dry-run"] {
        succeed(&site, &format!("{command} -f a.conf"));
    }
    assert!(contents(&site.dir) == before);
    fs::write(site.dir.join("a.conf"), config.replace("null", "nul")).unwrap();
    succeed(&site, "inspect -f a.conf");
}

#[test]
fn watching_goes_on_reporting() {
    let mut site = Watched::new();
    site.start();
    let (reader, writer) = std::io::pipe().unwrap();
    let mut command = Command::new(BINARY);
    command
        .args(["inspect", "--watch", "--json"])
        .arg(site.agent.data_dir())
        .stdout(writer);
    let _watcher = Process::spawn(&mut command).unwrap();
    drop(command);
    let reports = BufReader::new(reader)
        .lines()
        .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let mut delivered =
        reports.map(|report| report["sinks"][0]["delivered_events"].as_u64().unwrap());
    assert_eq!(delivered.next(), Some(0));
    site.input.append(0..10);
    assert!(delivered.take(60).any(|events| events == 10));
}

#[test]
fn no_name_and_no_event_can_drive_the_terminal() {
    let mut site = Watched::new();
    let config = site.tail("c1").channel("c1", "type = file").to_string();
    fs::write(site.input.path(), "\u{1b}[2J\u{9b}\u{202e}\n").unwrap();
    site.start_on(&config.replace("c1", r"c\u001b\u009b"));
    let finding = site.finding("no_sink", "warning");
    let mut said = Vec::from_iter(
        [
            ("inspect", ""),
            ("inspect", "--json"),
            ("dump", "--json"),
            ("skip", ""),
            ("dump", "--reasons"),
        ]
        .map(|(verb, options)| site.command(verb, options).stdout),
    );
    said.push(site.paste(&site.finding("dead_letters", "note"), "requeue"));
    assert!(
        said[5].contains("1 dead letter was requeued"),
        "{said:?} {finding}"
    );
    for text in said {
        assert!(
            !text.is_empty() && !text.contains(['\u{1b}', '\u{9b}', '\u{202e}']),
            "{text:?}"
        );
    }
}

#[test]
fn a_logs_directory_leads_to_its_store_and_a_file_to_the_right_option() {
    let mut site = Watched::new();
    site.agent.drain();
    let inspect = |path: PathBuf| site.run(BINARY, &["inspect".into(), path]);
    assert_eq!(
        inspect(site.agent.data_dir().join("channels/c1")).code,
        Some(0)
    );
    assert!(inspect(site.agent.config_file()).stderr.contains("with -f"));
}
