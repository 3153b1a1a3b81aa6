//! The http sink against servers that refuse, stall and vanish.

#[path = "../../common/http_server.rs"]
mod server;

use std::net::TcpListener;
use std::sync::Arc;

use harness::{Agent, Config, KillLoop, Readback, Scratch, TailedFile, Tally};

use crate::{BINARY, agent, counting};
use server::{Answer, Server};

const HASTY: &str = "connectTimeout = 500\nrequestTimeout = 500\n";

fn numbers(range: std::ops::Range<u64>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// A server that gives the `answers` to the event `at`, one each time, and otherwise 200.
fn failing_at(at: &'static str, answers: impl IntoIterator<Item = Answer>) -> Server {
    let mut answers = Vec::from_iter(answers).into_iter();
    Server::start(move |body| {
        let answer = (body == at.as_bytes()).then(|| answers.next());
        answer.flatten().unwrap_or(Answer::Status(200))
    })
}

fn drained(events: u64, sink: &str) -> (Agent, Scratch) {
    let (mut agent, dir) = agent(&counting(&format!("totalEvents = {events}"), sink));
    agent.drain();
    (agent, dir)
}

#[test]
fn each_event_is_one_post_and_any_2xx_is_a_delivery() {
    let server = Server::start(|_| Answer::Status(202));
    let sink = server.properties() + "contentTypeHeader = application/json\ndefaultRollback = true";
    let (agent, _dir) = drained(600, &sink);
    assert_eq!(
        server.taken(),
        Vec::from_iter(numbers(0..600).into_iter().map(String::into_bytes))
    );
    let head = &server.heads()[0];
    let parts = [
        "POST /in HTTP/1.1",
        "Content-Type: application/json",
        "Accept: text/plain",
    ];
    assert!(parts.iter().all(|part| head.contains(part)), "{head}");
    agent.inspect().channel("c1").assert_delivered(600);
}

#[test]
fn a_wrong_password_or_a_bad_deploy_holds_events_and_repeats_none() {
    let server = failing_at("20", [401, 403, 404, 503].map(Answer::Status));
    let (agent, _dir) = drained(50, &(server.properties() + "rollback.4XX = false"));
    assert_eq!(server.lines(), numbers(0..50));
    agent.inspect().channel("c1").assert_delivered(50);
    assert!(agent.log().contains("answered 401 Unauthorized"));
}

#[test]
fn a_redirect_is_not_followed() {
    let server = failing_at("0", [Answer::Status(302)]);
    drained(1, &server.properties());
    assert_eq!(server.lines(), ["0"]);
    assert!(
        server
            .heads()
            .iter()
            .all(|head| head.starts_with("POST /in "))
    );
}

#[test]
fn a_lost_answer_repeats_one_event_and_counts_it() {
    let server = failing_at("20", [Answer::TakeAndClose]);
    let (agent, _dir) = drained(50, &server.properties());
    assert_eq!(server.lines(), [numbers(0..21), numbers(20..50)].concat());
    assert_eq!(agent.books("c1").possible_repeats, 1);
}

#[test]
fn a_connection_that_the_server_closed_while_idle_is_no_possible_repeat() {
    let (server, dir) = (Server::start(|_| Answer::OkAndClose), Scratch::new());
    let mut input = TailedFile::create(dir.join("in/app.log"));
    let config = Config::new()
        .source("r1", "c1", &input.properties())
        .channel("c1", "type = file")
        .sink("k1", "c1", &server.properties());
    let mut agent = Agent::new(BINARY, &dir, &config);
    agent.start();
    for number in 0..5 {
        input.append(number..number + 1);
        agent.wait_until_delivered("c1", number + 1);
    }
    agent.terminate();
    agent.inspect().channel("c1").assert_delivered(5);
    assert!(!agent.log().contains("cannot deliver"));
}

#[test]
fn a_server_that_stalls_before_or_within_its_answer_meets_a_deadline() {
    let server = failing_at("1", [Answer::Hang, Answer::Drip]);
    let (agent, _dir) = drained(3, &(server.properties() + HASTY));
    assert_eq!(server.lines(), numbers(0..3));
    assert!(agent.log().contains("gave no answer"));
}

#[test]
fn a_stalled_handshake_meets_a_deadline_and_is_no_possible_repeat() {
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let sink = format!(
        "type = http\n{HASTY}endpoint = https://{}/",
        mute.local_addr().unwrap()
    );
    let (mut agent, dir) = agent(&counting("totalEvents = 1", &sink));
    trust(&mut agent, &dir, &certificate());
    agent.start();
    agent.wait_until_logged("cannot be reached");
    agent.terminate();
    assert_eq!(agent.books("c1").possible_repeats, 0);
}

#[test]
fn only_the_refused_lines_of_a_request_become_dead_letters() {
    let server = Server::start(|body| {
        let is_bad = body
            .split(|&byte| byte == b'\n')
            .any(|line| line == b"13" || line == b"77");
        Answer::Status(if is_bad { 400 } else { 200 })
    });
    let (agent, _dir) = drained(
        200,
        &(server.properties() + "linesPerRequest = 50\nmaxRequestBytes = 160"),
    );
    assert_eq!(
        server.lines(),
        [numbers(0..13), numbers(14..77), numbers(78..200)].concat()
    );
    assert_eq!(server.taken().iter().map(Vec::len).max(), Some(160));
    assert_eq!(agent.run("dump", &["--dead-letters"]).stdout, "13\n77\n");
    assert_eq!(agent.log().matches("become dead letters").count(), 1);
    agent.inspect().channel("c1").assert_balanced();
}

#[test]
fn a_stop_while_a_request_is_halved_keeps_what_was_done() {
    let server = Server::start(|body| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        let is_single = !body.trim_ascii_end().contains(&b'\n');
        Answer::Status(if is_single { 200 } else { 413 })
    });
    let sink = server.properties() + "linesPerRequest = 1000";
    let (mut agent, _dir) = agent(&counting("totalEvents = 1000", &sink));
    agent.start();
    agent.wait_until("some have arrived", |_| server.count() >= 20);
    agent.terminate();
    let books = agent.books("c1");
    assert_eq!(server.lines(), numbers(0..books.delivered_events));
    assert_eq!(books.possible_repeats, 0);
}

#[test]
fn https_reads_the_agent_wide_stores() {
    for (scheme, variable, option, code) in [
        ("https", "A=b", "-Djavax.net.ssl.trustStore=a.jks", 1),
        ("https", "A=b", "-Djavax.net.ssl.keyStore=a.jks", 1),
        ("https", "FLUME_SSL_TRUSTSTORE_PATH=a.jks", "-Da=b", 1),
        ("https", "A=b", "-Da=b", 0),
        ("http", "A=b", "-Djavax.net.ssl.trustStore=a.jks", 0),
    ] {
        let sink = format!("type = http\nendpoint = {scheme}://127.0.0.1/");
        let (mut agent, _dir) = agent(&counting("", &sink));
        agent.wrap(&["env", variable]);
        agent.start_with(&["--dryrun", option]);
        let exit = agent.wait_for_exit(harness::PATIENCE);
        assert_eq!(exit.status.code(), Some(code), "{variable} {option}");
        assert_eq!(agent.log().contains("\"a.jks\" cannot be read"), code == 1);
    }
}

#[test]
fn a_full_budget_of_dead_letters_holds_the_sink_up() {
    let server = Server::start(|_| Answer::Status(422));
    let config = counting("totalEvents = 10", &server.properties());
    let (mut agent, _dir) = agent(&format!("{config}a1.channels.c1.deadLetterCapacity = 3"));
    agent.start();
    agent.wait_until_logged("deadLetterCapacity is 3");
    agent.terminate();
    let channel = agent.inspect().channel("c1");
    assert_eq!((channel.dead_letters, channel.pending_events), (3, 7));
}

#[test]
fn no_part_of_the_url_reaches_a_log_or_a_finding() {
    let server = failing_at("0", [Answer::TakeAndClose, Answer::Status(401)]);
    let url = format!("http://me:hunter2@{}/hunter2?key=hunter2", server.address);
    let sink = format!("type = http\nendpoint = {url}\nendpiont = http://127.0.0.1/hunter2");
    let (mut agent, _dir) = agent(&counting("totalEvents = 1", &sink));
    agent.start_with(&["--drain", "-Dflume.root.logger=TRACE,console"]);
    assert!(agent.wait_for_exit(harness::PATIENCE).status.success());
    assert!(server.heads()[0].contains("Authorization: Basic bWU6aHVudGVyMg=="));
    let log = agent.log();
    assert!(log.contains("endpiont") && log.contains("gave no answer") && !log.contains("hunter2"));
}

#[test]
fn a_proxy_is_used_only_if_the_configuration_asks() {
    let [server, proxy] = [(); 2].map(|()| Server::start(|_| Answer::Status(200)));
    for asks in ["", "proxy = ${env:http_proxy}"] {
        let (mut agent, _dir) = agent(&counting("totalEvents = 1", &(server.properties() + asks)));
        agent.wrap(&[
            "env",
            "no_proxy=",
            "NO_PROXY=",
            &format!("http_proxy=http://{}", proxy.address),
        ]);
        agent.drain();
        assert_eq!(
            (server.count(), proxy.count()),
            (1, u64::from(!asks.is_empty()))
        );
    }
}

#[test]
fn the_example_posts_the_sample() {
    let server = Server::start(|_| Answer::Status(200));
    let (mut agent, _dir) = agent(&include_str!("../../../conf/tail-to-http.conf"));
    agent.wrap(&["env", &format!("ENDPOINT=http://{}/", server.address)]);
    agent.drain();
    assert_eq!(server.taken().concat(), crate::SAMPLE.as_bytes());
}

type Certificate = rcgen::CertifiedKey<rcgen::KeyPair>;

fn certificate() -> Certificate {
    rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap()
}

fn trust(agent: &mut Agent, dir: &Scratch, certificate: &Certificate) {
    let file = dir.join("trusted.pem");
    std::fs::write(&file, certificate.cert.pem()).unwrap();
    agent.wrap(&["env", &format!("SSL_CERT_FILE={}", file.display())]);
}

#[test]
fn https_delivers_only_to_a_server_that_is_trusted() {
    let own = certificate();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    #[expect(deprecated, reason = "ring is the one provider that is built")]
    let tls = rustls::ServerConfig::builder().with_no_client_auth();
    let tls = Arc::new(
        tls.with_single_cert(vec![own.cert.der().clone()], key)
            .unwrap(),
    );
    let server = Server::through(
        move |stream| {
            rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone()).unwrap(), stream)
        },
        |_| Answer::Status(200),
    );
    let sink = server.properties().replace("http:", "https:");
    let (mut agent, dir) = agent(&counting("totalEvents = 3", &sink));
    trust(&mut agent, &dir, &certificate());
    agent.start();
    agent.wait_until_logged("invalid peer certificate");
    agent.terminate();
    assert_eq!(server.count(), 0);

    trust(&mut agent, &dir, &own);
    agent.drain();
    assert_eq!(server.lines(), numbers(0..3));
}

/// Nothing is lost, every repeat is counted, and no kill puts more than one claim in doubt.
#[track_caller]
fn assert_at_least_once(agent: &Agent, tally: &Tally, most_repeats: u64) {
    let (faults, counted) = (tally.faults(), agent.books("c1").possible_repeats);
    assert_eq!((faults.lost, faults.garbled), (0, 0), "{tally}");
    assert!(
        (faults.duplicated..=most_repeats).contains(&counted),
        "{counted} counted; {tally}"
    );
}

#[test]
fn requests_of_lines_survive_kills() {
    let (dir, server) = (Scratch::new(), Server::start(|_| Answer::Status(200)));
    let mut input = TailedFile::create(dir.join("in/app.log"));
    let config = Config::new()
        .source("r1", "c1", &input.properties())
        .channel("c1", "type = file")
        .sink(
            "k1",
            "c1",
            &(server.properties() + "linesPerRequest = 2000"),
        );
    let mut agent = Agent::new(BINARY, &dir, &config);
    let sent = KillLoop::new().run(60, &mut agent, &mut input, &[&server]);
    assert_at_least_once(&agent, &server.tally(sent), harness::scaled(60) * 2000);
}

#[test]
fn single_posts_survive_kills() {
    let server = Server::start(|_| Answer::Status(200));
    let config = counting("", &server.properties());
    let (mut agent, _dir) = agent(&format!(
        "{config}a1.channels.c1.type = file\na1.channels.c1.capacity = 1000"
    ));
    KillLoop::new().kill(30, &mut agent, |_| server.progress());
    agent.drain();
    let sent = agent.books("c1").accepted_events;
    let mut tally = Tally::numbered_by(sent, |body| str::from_utf8(body).ok()?.parse().ok());
    server.add_to(&mut tally);
    assert_at_least_once(&agent, &tally, 30 * 256);
}
