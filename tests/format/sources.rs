//! What sources keep: positions in files, idempotency keys, counts, and what they took from Flume.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use flume_wal::avro::{put_bytes, put_length, put_map};
use flume_wal::channel::status;
use harness::{Config, Http, Port};
use wal::format::VERSION;

use crate::site::{HERE, Site, flow};

/// Those of the logs, the spool, `tail`, `stress` and one request.
const FIRST_EVENTS: u64 = 2001 + 1000 + 5 + 2 + 1;

fn taildir(more: &str) -> String {
    format!("type = TAILDIR\nfilegroups = f\nfilegroups.f = {HERE}/logs/app.*\n{more}")
}

/// `name` is that of the TAILDIR source.
fn config(name: &str, port: &Port) -> Config {
    let spooldir =
        format!("type = spooldir\nspoolDir = {HERE}/spool\ntrackingPolicy = tracker_dir");
    let http = port.source("http") + "idempotency.seconds = 9999999999";
    // What starts with /proc would be left to the real `tail`.
    let exec = format!("type = exec\ncommand = tail -F /..{HERE}/followed");
    flow("type = stress\nmaxTotalEvents = 2", "type = null")
        .source(name, "c1", &taildir("positionFile = positions.json"))
        .source("spool", "c1", &spooldir)
        .source("http", "c1", &http)
        .source("exec", "c1", &exec)
}

/// Two sources, of which only `follower` has a pattern that matches the log.
fn followed_by(follower: &str) -> Config {
    let source = |name: &str| {
        let source = taildir(&format!("positionFile = {name}.json"));
        if name == follower {
            source
        } else {
            source.replace("app.*", name)
        }
    };
    flow(&source("r1"), "type = null").source("r2", "c1", &source("r2"))
}

fn lines(numbers: Range<u64>) -> Vec<u8> {
    String::from_iter(numbers.map(|number| format!("{number:079}\n"))).into()
}

fn flumes_position(inode: u64, position: u64) -> String {
    format!(r#"[{{"inode":{inode},"pos":{position},"file":"{HERE}/logs/app.log"}}]"#)
}

/// Flume's record that it has read one line of `half`.
fn flumes_tracker() -> Vec<u8> {
    let (path, mut offset) = (format!("{HERE}/spool/half"), Vec::new());
    put_length(lines(0..1).len(), &mut offset);
    let mut bytes = b"Obj\x01".to_vec();
    put_map(1, [("file", &*path)].into_iter(), &mut bytes);
    bytes.extend([7; 16]);
    put_length(1, &mut bytes);
    put_bytes(&offset, &mut bytes);
    bytes.extend([7; 16]);
    bytes
}

fn put_input(site: &Site) {
    site.put("logs/app.log.1", lines(0..1000));
    site.put("logs/app.log.bak", lines(1000..2000));
    site.put("logs/app.log", lines(1000..2000));
    site.put("positions.json", flumes_position(1, 0));
    site.put("spool/done", "done\n");
    site.put("spool/half", [&lines(2000..3000)[..], b"\xff\n"].concat());
    site.put("spool/.flumespool/.flumespool-main.meta", flumes_tracker());
    site.put("followed", lines(0..5));
}

/// Posts a request under each of `keys`, ships the files, and gives the events so far.
fn run(site: &mut Site, port: &Port, keys: &[&str]) -> u64 {
    site.agent.start_listening();
    for key in keys {
        let header = format!("Idempotency-Key: {key}");
        let mut client = Http::connect(port).unwrap();
        assert_eq!(client.post(&[&header], br#"[{"body":"a"}]"#).unwrap(), 200);
    }
    site.agent.terminate();
    site.agent.drain();
    site.agent.books("c1").accepted_events
}

pub fn write(to: &Path) {
    let port = Port::free();
    let mut site = Site::new(&config("former", &port));
    put_input(&site);
    site.put("logs/app.log", lines(1000..1990));
    site.put("logs/app.log.bak", lines(1000..1990));
    site.put("logs/app-vanished", "a\n");
    site.agent.drain();
    fs::remove_file(site.dir.join("logs/app-vanished")).unwrap();
    site.put("logs/app.log", lines(1000..2000));
    site.agent.configure(&config("tail", &port));
    assert_eq!(run(&mut site, &port, &["first"]), FIRST_EVENTS);
    site.save(&to.join("sources"));

    let mut site = Site::new(&flow(&taildir(""), "type = null"));
    site.put("logs/app.log", lines(0..1));
    site.agent.drain();
    site.agent.start_as("handback", &[]);
    assert!(site.agent.wait_for_exit(harness::PATIENCE).status.success());
    site.save(&to.join("handed-back"));

    let mut site = Site::new(&Config::new());
    for (follower, written) in [("r1", 1000), ("r2", 1010)] {
        site.put("logs/app.log", lines(0..written));
        site.agent.configure(&followed_by(follower));
        site.agent.drain();
    }
    site.save(&to.join("moved"));
}

#[test]
fn the_sources_of_every_format_carry_on_where_they_were_also_under_a_former_name() {
    for (version, name) in (1..=VERSION).flat_map(|it| [(it, "tail"), (it, "former")]) {
        let port = Port::free();
        let mut site = Site::restored(version, "sources", &config(name, &port));
        assert_eq!(site.agent.books("c1").accepted_events, FIRST_EVENTS);
        put_input(&site);
        site.put("spool/.flumespool/done.COMPLETED", "");
        site.put("spool/half", lines(2000..3001));
        site.put("logs/app.log", lines(1000..2020));
        site.put("followed", lines(0..305));
        let events = run(&mut site, &port, &["first", "second"]);
        assert_eq!(events - FIRST_EVENTS, 1 + 20 + 300 + 1, "{name}");
    }
}

#[test]
fn a_source_that_was_handed_back_in_every_format_goes_on_from_flume() {
    for version in 1..=VERSION {
        let config = flow(&taildir(""), "type = null");
        let mut site = Site::restored(version, "handed-back", &config);
        site.put("logs/app.log", lines(0..10));
        let inode = site.dir.join("logs/app.log").metadata().unwrap().ino();
        let position = flumes_position(inode, lines(0..8).len() as u64);
        site.put(".flume/taildir_position.json", position);
        site.agent.drain();
        assert_eq!(site.agent.books("c1").accepted_events, 1 + 2);
    }
}

#[test]
fn a_file_that_moved_to_another_source_in_every_format_can_move_back() {
    for version in 1..=VERSION {
        let mut site = Site::restored(version, "moved", &followed_by("r1"));
        site.put("logs/app.log", lines(0..1011));
        site.agent.drain();
        assert_eq!(site.agent.books("c1").accepted_events, 1011);
    }
}

#[test]
fn the_last_start_and_its_problems_are_read_in_every_format() {
    for version in 1..=VERSION {
        let state = Site::restored(version, "sources", &config("tail", &Port::free())).state();
        let run = status::run(&state);
        let sources = Vec::from_iter(run.sources.iter().map(|it| [&*it.name, &*it.kind]));
        assert_eq!(sources[..2], [["r1", "stress"], ["tail", "TAILDIR"]]);
        let sink = &run.sinks[0];
        assert_eq!([&run.kind, &sink.name, &sink.kind], ["file", "k1", "null"]);
        let mut problems = status::problems(&state);
        assert!(
            problems.any(|(of, it)| of.starts_with("source spool") && it.text.contains("half"))
        );
    }
}
