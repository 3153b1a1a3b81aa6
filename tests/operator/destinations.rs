//! The verdicts on sinks, provoked by servers that misbehave.

use std::net::TcpListener;
use std::time::Duration;

use harness::{Port, Readback, event};

use crate::server::{Answer, Server};
use crate::watched::{Watched, named};

fn posting_to(address: impl std::fmt::Display) -> String {
    format!("type = http\nendpoint = http://{address}/\n")
}

#[test]
fn a_destination_that_refuses_hangs_or_denies_has_its_own_verdict_which_outlives_the_agent() {
    let mut site = Watched::new();
    let (closed, denying) = (Port::free(), Server::start(|_| Answer::Status(403)));
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let with = |site: &Watched, sinks: [String; 3]| {
        (1..)
            .zip(sinks)
            .fold(site.tail("c1 c2 c3"), |config, (n, sink)| {
                let channel = format!("c{n}");
                config
                    .channel(&channel, "type = file")
                    .sink(&format!("k{n}"), &channel, &sink)
            })
    };
    let patient = posting_to(mute.local_addr().unwrap()) + "requestTimeout = 600000";
    site.input.append(0..10);
    site.start_on(&with(
        &site,
        [posting_to(closed.address()), denying.properties(), patient],
    ));

    let causes = [
        "destination_refusing",
        "destination_denying",
        "destination_hanging",
    ];
    let findings = causes.map(|cause| site.finding(cause, "critical"));
    for (n, finding) in (1..).zip(&findings) {
        assert_eq!(finding["channels"][0], format!("c{n}"));
        assert!(finding["risk"].as_str().unwrap().contains("(10) is safe"));
    }
    assert_eq!(named(&site.report(), "sinks", "k3")["state"], "hanging");
    assert_eq!(site.agent.run("inspect", &[]).code, Some(1));
    let refused = site.command("skip", "--channel=c3");
    assert!(
        refused.stderr.contains("hangs and may yet deliver"),
        "{refused:?}"
    );

    site.wait_for("the log has it", |report| {
        let problem = &named(report, "channels", "c1")["problems"][0];
        problem["seen_ms"].as_u64() >= problem["since_ms"].as_u64().map(|since| since + 10_000)
    });
    let since = named(&site.report(), "sinks", "k1")["last_error"]["since_ms"]
        .as_u64()
        .unwrap();
    site.agent.kill();
    site.finding("destination_refusing", "critical");
    site.start();
    let error = named(&site.report(), "sinks", "k1")["last_error"].clone();
    assert!(
        error["since_ms"].as_u64().unwrap().abs_diff(since) < 5000,
        "{error}"
    );

    drop(mute);
    let good = Server::start(|_| Answer::Status(200));
    site.agent
        .configure(&with(&site, [(); 3].map(|()| good.properties())));
    site.paste(&findings[0], "reload");
    ["c1", "c2", "c3"]
        .iter()
        .for_each(|channel| site.wait_until_delivered(channel, 10));
    site.wait_until_well();
}

#[test]
fn an_event_that_a_sink_never_gets_past_is_shown_and_skipped() {
    let mut site = Watched::new();
    let server =
        Server::start(|body| Answer::Status(if body == event::body(3) { 409 } else { 200 }));
    site.input.append(0..10);
    site.start_on(&site.flow("", &server.properties()));
    let finding = site.finding("sink_failing", "critical");
    assert_eq!(site.paste(&finding, "dump").as_bytes(), event::lines(3..4));
    site.paste(&finding, "skip");
    site.wait_until_delivered("c1", 9);
    site.wait_until_well();

    let finding = site.finding("dead_letters", "note");
    assert!(
        site.paste(&finding, "--reasons")
            .contains("1 dead letter, from number 3: skipped")
    );
    site.agent
        .configure(&site.flow("", &site.output.properties()));
    site.command("reload", "");
    site.paste(&finding, "requeue");
    site.wait_until_delivered("c1", 10);
    assert_eq!((server.taken().len(), site.output.count()), (9, 1));
}

#[test]
fn a_sink_that_is_slower_than_its_source_is_named_with_the_time_until_full() {
    let mut site = Watched::new();
    let server = Server::start(|_| {
        std::thread::sleep(Duration::from_millis(200));
        Answer::Status(200)
    });
    site.start_on(&site.flow("capacity = 1000000", &server.properties()));
    let (mut sent, mut report) = (0, site.report());
    harness::wait_until("it is found slow", || {
        site.input.append(sent..sent + 50);
        (sent, report) = (sent + 50, site.report());
        report["findings"][0]["cause"] == "sink_slow"
    });
    let channel = named(&report, "channels", "c1");
    assert_eq!(channel["status"], "flowing");
    assert!(channel["in_per_second"].as_f64() > channel["out_per_second"].as_f64());
    assert!(
        channel["full_in_ms"].is_u64() && channel["drained_in_ms"].is_null(),
        "{channel}"
    );

    site.agent
        .configure(&site.flow("", &(server.properties() + "linesPerRequest = 100000")));
    site.paste(&report["findings"][0], "reload");
    site.wait_until_delivered("c1", sent);
    server.tally(sent).assert_exact();
    site.wait_until_well();
}

#[test]
fn dead_letters_that_hold_a_channel_up_are_moved_to_a_file() {
    let mut site = Watched::new();
    let is_bad = |body: &[u8]| event::number_of(body).is_some_and(|number| number < 3);
    let server = Server::start(move |body| Answer::Status(if is_bad(body) { 400 } else { 200 }));
    site.input.append(0..10);
    site.start_on(&site.flow("deadLetterCapacity = 2", &server.properties()));
    site.paste(&site.finding("dead_letters_full", "critical"), "purge");
    site.wait_until_delivered("c1", 7);

    let channel = site.agent.inspect().channel("c1");
    channel.assert_balanced();
    assert_eq!((channel.purged_events, channel.dead_letters), (2, 1));
    let exported = site
        .run("sh", &["-c", "cat dead-letters-c1-*.jsonl"])
        .stdout;
    assert_eq!(exported.matches("answered 400").count(), 2, "{exported}");
}

#[test]
fn a_sink_with_a_file_open_is_not_stuck_whatever_its_standby_does() {
    let mut site = Watched::new();
    let closed = Port::free();
    let never_rolls =
        "type = hdfs\nhdfs.rollInterval = 86400\nhdfs.rollCount = 0\nhdfs.rollSize = 0";
    let config = site.flow(
        "",
        &format!(
            "{never_rolls}\nhdfs.path = file://{}/out",
            site.dir.display()
        ),
    );
    site.start_on(&config.sink("k2", "c1", &posting_to(closed.address())));
    let mut sent = 0;
    harness::wait_until("the file is old", || {
        site.input.append(sent..sent + 1);
        sent += 1;
        let report = site.report();
        let channel = named(&report, "channels", "c1");
        assert_ne!(channel["status"], "stuck", "{report:#}");
        assert_ne!(report["findings"][0]["cause"], "sink_slow", "{report:#}");
        channel["oldest_age_ms"].as_u64() > Some(13_000)
    });
    site.wait_for("all is staged", |report| {
        report["channels"][0]["staged_events"] == sent
    });
    harness::wait_until("Flume's alerts see them go", || {
        let metrics = site.get("/metrics").1;
        metrics.contains(&format!("\"EventDrainSuccessCount\":\"{sent}\""))
            && metrics.contains("\"ChannelSize\":\"0\"")
    });
}

#[test]
fn a_next_tier_that_does_not_answer_hangs_and_one_that_is_down_refuses() {
    let mut site = Watched::new();
    let (port, closed) = (Port::free(), Port::free());
    let mut next = Watched::new();
    next.start_on(
        &harness::Config::new()
            .source("r1", "c1", &port.source("avro"))
            .channel("c1", "type = file"),
    );
    let config = site
        .tail("c1 c2")
        .channel("c1", "type = file")
        .channel("c2", "type = file");
    let config = config.sink(
        "k1",
        "c1",
        &(port.sink("avro") + "request-timeout = 600000"),
    );
    site.input.append(0..10);
    site.start_on(&config.sink("k2", "c2", &closed.sink("avro")));
    site.wait_until_delivered("c1", 10);
    next.agent.process().signal(harness::Signal::STOP);
    site.input.append(10..20);
    assert_eq!(
        site.finding("destination_hanging", "critical")["channels"][0],
        "c1"
    );
    assert_eq!(
        site.finding("destination_refusing", "critical")["channels"][0],
        "c2"
    );
    assert_eq!(named(&site.report(), "sinks", "k1")["in_doubt_events"], 10);
    next.agent.process().signal(harness::Signal::CONT);
    site.wait_until_delivered("c1", 20);
}

#[test]
fn a_release_takes_events_from_a_silent_peer_to_the_standby_which_never_stops() {
    let (mut site, mut next, port) = (Watched::new(), Watched::new(), Port::free());
    next.start_on(
        &harness::Config::new()
            .source("r1", "c1", &port.source("avro"))
            .channel("c1", "type = file"),
    );
    harness::wait_until("it listens", || port.connect().is_ok());
    let config = site
        .flow("", &(port.sink("avro") + "request-timeout = 600000"))
        .sink("k2", "c1", &site.output.properties());
    site.input.append(0..1);
    site.start_on(&config.sink_group(
        "g",
        "sinks = k1 k2\nprocessor.type = failover\nprocessor.priority.k1 = 9",
    ));
    site.wait_until_delivered("c1", 1);
    assert!(
        site.command("release", "")
            .stdout
            .contains("0 claimed events")
    );

    next.agent.process().signal(harness::Signal::STOP);
    site.input.append(1..11);
    let started = |site: &Watched| {
        let metrics: serde_json::Value = serde_json::from_str(&site.get("/metrics").1).unwrap();
        metrics["SINK.k2"]["StartTime"].as_str().unwrap().to_owned()
    };
    let before = started(&site);
    assert!(
        site.paste(&site.finding("claim_in_doubt", "critical"), "release")
            .contains("10 claimed events were released")
    );
    site.wait_until_delivered("c1", 11);
    assert_eq!(
        (site.output.count(), site.agent.books("c1").possible_repeats),
        (10, 10)
    );
    assert_eq!(started(&site), before, "the standby was restarted");
}
