//! Starting, stopping and reloading a source that listens, and checking its configuration.

use std::io::{Read, Write};
use std::net::TcpListener;

use harness::event;

use crate::site::{Site, acknowledged, write_until_held_up};

const KINDS: &[&str] = &[
    "netcat",
    "netcatudp",
    "syslogtcp",
    "syslogudp",
    "multiport_syslogtcp",
    #[cfg(feature = "http-source")]
    "http",
];

#[test]
fn a_port_in_use_is_reported_and_taken_once_it_is_free() {
    let mut site = Site::new("netcat", "", "");
    let other = TcpListener::bind(site.port.address()).unwrap();
    site.agent.start();
    site.wait_until_inspect_says("stop what listens there");
    wait_for_reason(&mut site, "source \"r1\": cannot listen");
    drop(other);
    site.agent.wait_until("the problem is gone", |agent| {
        !agent.run("inspect", &[]).stdout.contains("cannot listen")
    });
    assert_eq!(site.exchange(b"a\n"), "OK\n");
}

#[test]
fn a_stop_stores_and_answers_what_has_arrived() {
    let mut site = Site::running("netcat", "");
    let mut stream = site.connect();
    acknowledged(&mut stream, b"first\n").unwrap();
    stream.write_all(b"second\nhalf a").unwrap();
    site.agent.terminate();
    let mut replies = String::new();
    stream.read_to_string(&mut replies).unwrap();
    assert_eq!(replies, "OK\n");
    assert_eq!(site.events(), ["{} first", "{} second"]);
}

#[test]
fn a_stop_with_a_full_channel_is_in_time_and_stores_what_was_read() {
    let mut site = Site::new("syslogtcp", "", "capacity = 20000").started();
    let mut stream = site.connect();
    write_until_held_up(&mut stream, &event::lines(0..400_000));
    site.agent.terminate();
    let log = site.agent.log();
    assert!(!log.contains("channel has not taken") && !log.contains("does not stop"));
    assert!(site.agent.books("c1").accepted_events > 20_000);
}

#[test]
fn a_reload_gets_the_port_back_at_once_and_leaks_nothing() {
    for kind in KINDS {
        let mut site = Site::running(kind, "");
        let mut descriptors = Vec::new();
        for round in 1..=6 {
            let _client = site.port.connect();
            let changed = "a1.sources.r1.interceptors = i\n\
                           a1.sources.r1.interceptors.i.type = static\n\
                           a1.sources.r1.interceptors.i.value =";
            (site.agent).configure(&format!("{}{changed} {round}\n", site.config));
            let has_restarted = |log: String| log.matches("listens on").count() > round;
            (site.agent).wait_until("it reloads", |it| it.run("reload", &[]).code == Some(0));
            (site.agent).wait_until("it listens again", |agent| has_restarted(agent.log()));
            descriptors.push(site.agent.process().open_descriptors());
        }
        // A runtime that is still starting has not opened all of its own.
        assert!(descriptors[5] < descriptors[0] + 8, "{descriptors:?}");
        assert!(!site.agent.log().contains("cannot listen"), "{kind}");
    }
}

#[test]
fn a_drain_has_nothing_to_wait_for() {
    for kind in KINDS {
        let mut site = Site::new(kind, "", "");
        site.add_sink();
        site.agent.drain();
        assert!(!site.agent.log().contains("listens on"));
    }
}

#[test]
fn a_protection_that_would_be_ignored_is_an_error() {
    for kind in KINDS {
        for (line, code) in [
            ("ssl = true", 1),
            ("enableSSL = yes", 1),
            ("ssl = false", 0),
        ] {
            let checked = Site::new(kind, line, "").agent.run("check", &[]);
            assert_eq!(checked.code, Some(code), "{kind}, {line}");
        }
    }
}

#[test]
fn an_address_under_the_wrong_key_is_pointed_out() {
    let site = Site::new("syslogtcp", "host =\nbind = 127.0.0.1", "");
    let checked = site.agent.run("check", &[]);
    let said = checked.stdout + &checked.stderr;
    assert!(said.contains("without `host` this source listens on all addresses"));
}

fn wait_for_reason(site: &mut Site, start: &str) {
    let reason = |agent: &harness::Agent| agent.try_inspect("c1")?.reason;
    (site.agent).wait_until(start, |agent| {
        reason(agent).is_some_and(|it| it.starts_with(start))
    });
}
