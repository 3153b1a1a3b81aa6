//! What says that Flume's backlog was taken over: our log, and our receipt among Flume's logs.

use std::fs;
use std::path::Path;
use std::process::Command;

use harness::{Config, contents, output_of};
use wal::format::VERSION;

use crate::site::{Site, flow};
use crate::{ROOT, fixture, put, unpack};

const FLUMES: &str = ".flume/file-channel";
const BACKLOG_EVENTS: u64 = 650;

fn config() -> Config {
    flow("type = seq\ntotalEvents = 0", "type = null")
}

fn put_backlog(site: &Site) {
    let dir = site.dir.join(FLUMES);
    fs::create_dir_all(&dir).unwrap();
    let archive = format!("{ROOT}/tests/takeover/flume-1.11.0.tar.gz");
    let words = ["-xzf", &archive, "--strip-components=1", "stopped"];
    output_of(Command::new("tar").args(words).current_dir(dir));
}

fn accepted_after_a_drain(mut site: Site) -> u64 {
    site.agent.drain();
    site.agent.books("c1").accepted_events
}

pub fn write(to: &Path) {
    let mut site = Site::new(&config());
    put_backlog(&site);
    let before = contents(&site.dir.join(FLUMES));
    site.agent.drain();
    site.save(&to.join("taken-over"));
    for (path, bytes) in contents(&site.dir.join(FLUMES)) {
        if !before.contains_key(&path) {
            put(&to.join("receipt").join(path), bytes);
        }
    }
}

#[test]
fn either_the_log_or_the_receipt_of_every_format_keeps_a_backlog_from_being_taken_again() {
    for version in 1..=VERSION {
        let site = Site::restored(version, "taken-over", &config());
        put_backlog(&site);
        assert_eq!(accepted_after_a_drain(site), BACKLOG_EVENTS);

        let site = Site::new(&config());
        put_backlog(&site);
        unpack(&fixture(version, "receipt"), &site.dir.join(FLUMES));
        assert_eq!(accepted_after_a_drain(site), 0);
    }
}
