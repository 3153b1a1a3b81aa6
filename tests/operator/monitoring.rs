//! The monitoring port.

use std::fs;
use std::net::TcpListener;

use harness::event;
use serde_json::{Value, json};

use crate::watched::{Watched, request};

fn get_json(site: &Watched, path: &str) -> (u16, Value) {
    let (status, body) = site.get(path);
    (status, serde_json::from_str(&body).unwrap())
}

/// The value of the first sample that starts with `name`.
fn sample(text: &str, name: &str) -> Option<f64> {
    let line = text.lines().find(|line| line.starts_with(name))?;
    line.rsplit(' ').next()?.parse().ok()
}

#[test]
fn the_metrics_agree_with_a_true_count_across_a_kill() {
    let mut site = Watched::new();
    site.input.append(0..30);
    site.start();
    site.wait_until_delivered("c1", 30);
    site.agent.kill();
    site.output.block();
    site.input.append(30..1000);
    site.start_on(&site.flow("capacity = 100", &site.output.properties()));
    site.finding("channel_full", "warning");
    site.command("skip", "--limit=3");

    let lag = event::lines(130..1000).len() as f64;
    let mut text = String::new();
    harness::wait_until("all shows", || {
        text = site.get("/metrics/prometheus").1;
        sample(&text, "flume_wal_source_lag_bytes") == Some(lag)
            && sample(&text, "flume_wal_channel_dead_letters") == Some(3.0)
    });
    let books = [
        "accepted_events_total",
        "delivered_events_total",
        "pending_events",
        "possible_repeats_total",
    ];
    let books = books.map(|name| {
        sample(
            &text,
            &format!("flume_wal_channel_{name}{{channel=\"c1\"}}"),
        )
        .unwrap()
    });
    assert_eq!(books, [130.0, 30.0, 97.0, 0.0]);
    for name in [
        "channel_oldest_event_age_seconds",
        "channel_sync_seconds_count",
        "channel_sync_seconds_sum",
    ] {
        assert!(
            sample(&text, &format!("flume_wal_{name}")) > Some(0.0),
            "{name}"
        );
    }
    assert_eq!(
        sample(&text, "Flume_ChannelSize{component=\"c1\"}"),
        Some(97.0)
    );

    let (_, flume) = get_json(&site, "/METRICS");
    let values = [
        &flume["CHANNEL.c1"]["ChannelSize"],
        &flume["CHANNEL.c1"]["EventPutSuccessCount"],
        &flume["SOURCE.r1"]["EventAcceptedCount"],
    ];
    assert_eq!(json!(values), json!(["97", "100", "100"]));
    let scraped = request(
        &site.port,
        "GET /metrics",
        &["Accept: text/plain;version=0.0.4;q=0.5,*/*;q=0.1"],
    );
    assert!(scraped.1.starts_with("# HELP"));
}

#[test]
fn an_agent_whose_sink_is_down_is_alive_and_ready_until_it_is_full_and_says_since_when() {
    let mut site = Watched::new();
    let statuses =
        |site: &Watched| ["/health/live", "/health/ready", "/health"].map(|path| site.get(path).0);
    let wait_for =
        |site: &Watched, wanted| harness::wait_until("health follows", || statuses(site) == wanted);
    site.output.block();
    site.start_on(&site.flow("capacity = 100", &site.output.properties()));
    site.input.append(0..10);
    harness::wait_until("it is not delivering", || {
        get_json(&site, "/health").1["stuck_since_ms"].is_u64()
    });
    assert_eq!(statuses(&site), [200, 200, 503]);
    let (_, health) = get_json(&site, "/health");
    assert!(
        health["findings"][0]["summary"]
            .as_str()
            .unwrap()
            .contains("Not a directory"),
        "{health}"
    );

    site.input.append(10..1000);
    wait_for(&site, [200, 503, 503]);
    site.output.unblock();
    wait_for(&site, [200, 200, 200]);
    site.agent.configure(&"broken");
    site.command("reload", "");
    wait_for(&site, [200, 200, 503]);
}

#[test]
fn an_agent_that_cannot_open_its_store_yet_answers_and_says_why() {
    let mut site = Watched::new();
    site.agent.drain();
    fs::remove_dir_all(site.agent.data_dir().join("channels/c1")).unwrap();
    let port = format!("-Dflume.monitoring.port={}", site.port);
    site.agent.start_with(&[
        "-Dflume.monitoring.type=prometheus",
        "-Dflume.monitoring.bind=127.0.0.1",
        &port,
    ]);
    harness::wait_until("it says why", || {
        site.get("/health/ready").1.contains("is absent")
    });
    assert_eq!(
        ["/health/live", "/health/ready"].map(|path| site.get(path).0),
        [200, 503]
    );
    assert_eq!(
        sample(&site.get("/metrics").1, "flume_wal_ready"),
        Some(0.0)
    );
}

#[test]
fn the_options_come_from_flume_env_unless_the_command_line_has_them_and_a_busy_port_is_waited_for()
{
    let mut site = Watched::new();
    let script = "touch \"$(dirname \"$BASH_SOURCE\")/ran\"\nKIND=HTTP\nexport JAVA_OPTS=\"-Xmx1g -Dflume.monitoring.type=$KIND\"\n\
        export JAVA_OPTS=\"$JAVA_OPTS -Dflume.monitoring.bind=127.0.0.1 -Dflume.monitoring.port=none\"\n";
    fs::write(site.dir.join("flume-env.sh"), script).unwrap();
    let other = TcpListener::bind(site.port.address()).unwrap();
    let (dir, port) = (
        site.dir.to_str().unwrap(),
        format!("-Dflume.monitoring.port={}", site.port),
    );
    site.agent.start_with(&["-c", dir, &port]);
    site.agent.wait_until_logged("cannot listen");
    site.input.append(0..10);
    site.wait_until_delivered("c1", 10);
    drop(other);
    assert_eq!(
        get_json(&site, "/metrics").1["SINK.k1"]["EventDrainSuccessCount"],
        "10"
    );
    assert!(!site.dir.join("ran").exists());
}

#[test]
fn a_mistake_in_the_options_costs_the_monitoring_and_not_the_events() {
    let mut site = Watched::new();
    for (options, says) in [
        ("type=jmx", "write http, prometheus or ganglia"),
        ("type=http port=http", "a number up to 65535"),
        ("type=ganglia", "ganglia needs"),
        ("prot=1", "is ignored"),
    ] {
        let options = Vec::from_iter(
            options
                .split(' ')
                .map(|option| format!("-Dflume.monitoring.{option}")),
        );
        site.agent.start_with(&Vec::from_iter(
            options.iter().map(String::as_str).chain(["--drain"]),
        ));
        assert!(site.agent.wait_for_exit(harness::PATIENCE).status.success());
        assert!(site.agent.log().contains(says), "{says}");
    }
}

#[test]
fn the_port_changes_nothing_shows_no_event_and_outlasts_idle_connections() {
    let mut site = Watched::new();
    site.input.append(0..10);
    site.output.block();
    site.start();
    site.wait_for("they are pending", |report| {
        report["channels"][0]["pending_events"] == 10
    });
    site.get("/");
    let idle = Vec::from_iter((0..100).map(|_| site.port.connect().unwrap()));
    let body = String::from_utf8(event::body(0)).unwrap();
    for path in [
        "/",
        "/status",
        "/metrics",
        "/metrics/prometheus",
        "/health/ready",
    ] {
        let (status, answer) = site.get(path);
        assert!(status == 200 && !answer.contains(&body), "{path}");
    }
    assert!(site.agent.process().open_descriptors() < idle.len());
    let statuses = [
        "POST /status",
        "TRACE /",
        "OPTIONS /metrics",
        "GET /../manifest",
    ]
    .map(|line| request(&site.port, line, &[]).0);
    assert_eq!(statuses, [405, 403, 403, 404]);
}
