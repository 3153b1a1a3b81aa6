//! The `http` source.

use std::io::{self, Write};
use std::ops::Range;

use harness::{Feed, Http, KillLoop, Port, Readback, event, holds_within, json_events};

use crate::crashes::KILLS;
use crate::site::{STANDSTILL, Site};

const BLOBS: &str = "handler = org.apache.flume.sink.solr.morphline.BlobHandler\n";

fn post(site: &Site, headers: &[&str], body: impl AsRef<[u8]>) -> u16 {
    let mut http = Http::connect(&site.port).unwrap();
    http.post(headers, body.as_ref()).unwrap()
}

#[test]
fn events_keep_their_headers_and_their_text() {
    let site = Site::running("http", "");
    let form = ["Content-Type: application/x-www-form-urlencoded"];
    let events = r#"[{"headers": {"a": "é", "gone": null}, "body": "1\n2 é"}, {body: 12.50}, {}]"#;
    assert_eq!(post(&site, &form, events), 200);
    assert_eq!(post(&site, &[], "[]"), 200);
    assert_eq!(site.events(), ["{a=é} 1\n2 é", "{} 12.50", "{} "]);
}

#[test]
fn a_bad_request_stores_nothing_and_is_told_why() {
    let mut site = Site::running("http", "");
    let mut http = Http::connect(&site.port).unwrap();
    for (start, body, status, reason) in [
        (
            "POST /",
            r#"[{"body": "a"}, {"body": {}}]"#,
            400,
            "a string at byte 25",
        ),
        ("POST /", r#"{"body": "a"}"#, 400, "expected `[` at byte 0"),
        ("POST /", "[{headers: {a: 1, a: 2}}]", 400, "only once"),
        ("POST /", "[{body: a},]", 500, "an event"),
        ("GET /", "", 500, "an array of events"),
        ("PUT /", "[{}]", 405, "POST"),
        ("TRACE /", "", 403, "POST"),
    ] {
        http.send(start, &[], body.as_bytes()).unwrap();
        let answer = http.answer().unwrap();
        assert!(
            answer.0 == status && answer.1.contains(reason),
            "{answer:?}"
        );
    }
    site.wait_until_inspect_says("requests refused: 7.");
    assert!(site.events().is_empty());
}

#[test]
fn a_request_over_the_limit_is_refused_whether_or_not_it_says_its_length() {
    let site = Site::running("http", "maxRequestBytes = 1000");
    let padded = |bytes| format!("{:bytes$}", "[{}]");
    assert_eq!(post(&site, &[], padded(1000)), 200);
    assert_eq!(post(&site, &[], padded(1001)), 413);
    assert_eq!(post(&site, &[], vec![b' '; 8 << 20]), 413);

    let mut http = Http::connect(&site.port).unwrap();
    let head = "POST / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n";
    write!(http.0.get_mut(), "{head}400\r\n{}\r\n", padded(1024)).unwrap();
    assert_eq!(http.answer().unwrap().0, 413);
    assert_eq!(site.events().len(), 1);
}

#[test]
fn header_names_that_all_differ_cannot_use_up_the_memory() {
    let mut site = Site::running("http", "maxRequestBytes = 4000000");
    let events = Vec::from_iter((0..200_000).map(|name| format!("{{headers:{{{name:x}:1}}}}")));
    assert_eq!(post(&site, &[], format!("[{}]", events.join(","))), 413);
    assert!(site.agent.process().peak_data_bytes() < 100 << 20);
}

#[test]
fn a_blob_is_never_cut_and_a_form_keeps_its_body() {
    let site = Site::running("http", &format!("{BLOBS}handler.maxBlobLength = 8"));
    let mut http = Http::connect(&site.port).unwrap();
    let form = "Content-Type: application/x-www-form-urlencoded";
    http.send("POST /x?a=%C3%A9+1&a=2", &[form], b"a=3&b=4")
        .unwrap();
    assert_eq!(http.answer().unwrap().0, 200);
    assert_eq!(post(&site, &[], "123456789"), 413);
    let event = "{Content-Type=application/x-www-form-urlencoded, a=é 1, b=4} a=3&b=4";
    assert_eq!(site.events(), [event]);
}

#[test]
fn a_key_makes_a_retry_harmless_also_after_a_kill() {
    let mut site = Site::running("http", "");
    let key = ["Idempotency-Key: 7"];
    assert_eq!(post(&site, &key, "[{body: broken"), 400);
    for _ in 0..2 {
        assert_eq!(post(&site, &key, "[{body: once}]"), 200);
        assert_eq!(post(&site, &key, "[{body: once}]"), 200);
        assert_eq!(post(&site, &key, "[{body: other}]"), 422);
        site.agent.kill();
        site.agent.start_listening();
    }
    assert_eq!(site.events(), ["{} once"]);
}

#[test]
fn a_renamed_source_keeps_its_keys() {
    let mut site = Site::running("http", "");
    // These are also names of the source's own values.
    let keys = ["7", "port", "ancestors"];
    let post_all = |site: &Site| {
        for key in keys {
            let header = format!("Idempotency-Key: {key}");
            assert_eq!(post(site, &[&header], format!("[{{body: {key}}}]")), 200);
        }
    };
    post_all(&site);
    let renamed = |name| {
        site.config
            .to_string()
            .replace(".r1.", &format!(".{name}."))
            .replace("= r1", &format!("= {name}"))
    };
    let (reloaded, restarted) = (renamed("r2"), renamed("r3"));

    site.agent.configure(&reloaded);
    (site.agent).wait_until_logged("\"r2\" listens on");
    post_all(&site);
    site.agent.kill();
    site.agent.configure(&restarted);
    site.agent.start_listening();
    post_all(&site);
    assert_eq!(site.bodies(), keys.map(str::as_bytes));
}

#[test]
fn a_retry_during_the_first_try_waits_for_its_commit() {
    let mut site = Site::new("http", "", "capacity = 1\ntransactionCapacity = 1").started();
    assert_eq!(post(&site, &[], json_events(&event::lines(0..1))), 200);
    let body = json_events(&event::lines(1..3));
    let mut tries = [(); 3].map(|()| Http::connect(&site.port).unwrap());
    for http in &mut tries {
        http.send("POST /", &["Idempotency-Key: k"], &body).unwrap();
        http.0.get_ref().set_nonblocking(true).unwrap();
    }
    let is_answered = |http: &Http| http.0.get_ref().peek(&mut [0]).is_ok();
    assert!(!holds_within(STANDSTILL, || tries.iter().any(is_answered)));

    site.add_sink();
    for http in &mut tries {
        http.0.get_ref().set_nonblocking(false).unwrap();
        assert_eq!(http.answer().unwrap().0, 200);
    }
    site.agent.terminate();
    site.agent.drain();
    site.output.tally(3).assert_exact();
}

#[test]
fn only_the_newest_keys_are_kept_and_forgetting_young_ones_is_reported() {
    let mut site = Site::running("http", "idempotency.maxKeys = 2");
    for key in ["a", "b", "c", "c", "b", "a"] {
        let header = format!("Idempotency-Key: {key}");
        assert_eq!(post(&site, &[&header], format!("[{{body: {key}}}]")), 200);
    }
    assert_eq!(site.events(), ["{} a", "{} b", "{} c", "{} a"]);
    site.wait_until_inspect_says("forgotten within a minute: 2.");
}

#[test]
fn a_request_that_stalls_delays_no_other_and_no_stop() {
    let mut site = Site::running("http", "maxBufferedBytes = 100000");
    let mut stalled = Http::connect(&site.port).unwrap();
    let head = "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9000000\r\n\r\n";
    write!(stalled.0.get_mut(), "{head}{}", " ".repeat(8_000_000)).unwrap();
    assert_eq!(post(&site, &[], "[{}]"), 200);
    assert_eq!(post(&site, &[], json_events(&event::lines(0..9000))), 200);
    assert_eq!(stalled.answer().unwrap().0, 503);

    let mut stalled = Http::connect(&site.port).unwrap();
    assert_eq!(stalled.post(&[], b"[]").unwrap(), 200);
    write!(stalled.0.get_mut(), "{head}[").unwrap();
    site.agent.terminate();
    assert!(!site.agent.log().contains("does not stop"));
    assert_eq!(site.agent.books("c1").accepted_events, 9001);
}

struct Keyed<'a> {
    port: &'a Port,
    http: Option<Http>,
}

impl Feed for Keyed<'_> {
    fn feed(&mut self, numbers: Range<u64>) -> io::Result<()> {
        let mut http = (self.http.take()).map_or_else(|| Http::connect(self.port), Ok)?;
        let key = format!("Idempotency-Key: {}", numbers.start);
        assert_eq!(
            http.post(&[&key], &json_events(&event::lines(numbers)))?,
            200
        );
        self.http = Some(http);
        Ok(())
    }
}

#[test]
fn with_keys_kills_lose_nothing_and_repeat_nothing() {
    let mut site = Site::new("http", "", "");
    site.add_sink();
    let (port, http) = (&site.port, None);
    let mut feed = Keyed { port, http };
    let sent = KillLoop::new().run(KILLS, &mut site.agent, &mut feed, &[&site.output]);
    site.output.tally(sent).assert_exact();
    site.agent.inspect().channel("c1").assert_delivered(sent);
}
