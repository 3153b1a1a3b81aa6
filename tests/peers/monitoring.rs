//! Flume's own /metrics and its own datagrams for Ganglia as the judge of ours.

use std::collections::{BTreeMap, BTreeSet};
use std::net::UdpSocket;

use harness::{Agent, Config, Http, Port, RolledFiles, Scratch, TailedFile};

use crate::BINARY;
use crate::flume::Flume;

type Metrics = BTreeMap<String, BTreeMap<String, String>>;

/// The counters whose values do not depend on the size of batches or on the time.
const COMPARABLE: [&str; 14] = [
    "Type",
    "StopTime",
    "Open",
    "Closed",
    "Unhealthy",
    "ChannelSize",
    "ChannelCapacity",
    "ChannelFillPercentage",
    "EventAcceptedCount",
    "EventPutSuccessCount",
    "EventTakeSuccessCount",
    "EventDrainSuccessCount",
    "ConnectionCreatedCount",
    "ConnectionClosedCount",
];

/// Seven events go to a file, and to a channel that keeps them.
fn config(dir: &std::path::Path) -> Config {
    let mut input = TailedFile::create(dir.join("in/app.log"));
    input.append(0..7);
    let output = RolledFiles::new(dir.join("out"));
    std::fs::create_dir_all(output.dir()).unwrap();
    Config::new()
        .source("r1", "c1 c2", &input.properties())
        .channel("c1", "type = file\ncapacity = 10000")
        .channel(
            "c2",
            &format!(
                "type = file\ncapacity = 30000\ndataDirs = {0}/d\ncheckpointDir = {0}/c",
                dir.display()
            ),
        )
        .sink("k1", "c1", &(output.properties() + "sink.rollInterval = 0"))
}

fn finished_metrics(port: &Port) -> Option<Metrics> {
    let mut http = Http::connect(port).ok()?;
    http.send("GET /metrics", &["Connection: close"], b"")
        .ok()?;
    let answer = std::io::read_to_string(http.0).ok()?;
    let metrics: Metrics = serde_json::from_str(answer.split_once("\r\n\r\n")?.1).ok()?;
    let is_seven = |key: &str, name: &str| metrics.get(key).is_some_and(|own| own[name] == "7");
    (is_seven("SINK.k1", "EventDrainSuccessCount") && is_seven("SOURCE.r1", "EventAcceptedCount"))
        .then_some(metrics)
}

#[test]
fn the_json_has_all_of_flumes_names_and_its_values() {
    let (dir, ports) = (Scratch::new(), [Port::free(), Port::free()]);
    let options = |port: &Port| {
        ["type=http", "bind=127.0.0.1", &format!("port={port}")]
            .map(|own| format!("-Dflume.monitoring.{own}"))
    };
    let mut flume = Flume::start_with(
        &dir.join("flume"),
        &config(&dir.join("flume")),
        &options(&ports[0]),
    );
    let mut agent = Agent::new(BINARY, &dir, &config(&dir));
    agent.start_with(&options(&ports[1]).each_ref().map(String::as_str));
    flume.wait_until("it has delivered", || finished_metrics(&ports[0]).is_some());
    agent.wait_until("it has delivered", |_| {
        finished_metrics(&ports[1]).is_some()
    });

    let [theirs, ours] = ports.each_ref().map(|port| finished_metrics(port).unwrap());
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()));
    for (component, values) in &theirs {
        assert_eq!(
            Vec::from_iter(ours[component].keys()),
            Vec::from_iter(values.keys()),
            "{component}"
        );
        for (name, value) in values
            .iter()
            .filter(|(name, _)| COMPARABLE.contains(&name.as_str()))
        {
            assert_eq!(ours[component][name], *value, "{component} {name}");
        }
    }
}

#[test]
fn the_datagrams_for_ganglia_are_flumes_in_both_formats() {
    for (is_old, datagrams) in [(false, 2), (true, 1)] {
        let dir = Scratch::new();
        let sockets = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        let options = |socket: &UdpSocket| {
            let (hosts, format) = (
                format!("hosts={}", socket.local_addr().unwrap()),
                format!("isGanglia3={is_old}"),
            );
            ["type=ganglia", "pollFrequency=1", &hosts, &format]
                .map(|own| format!("-Dflume.monitoring.{own}"))
        };
        let _flume = Flume::start_with(
            &dir.join("flume"),
            &config(&dir.join("flume")),
            &options(&sockets[0]),
        );
        let mut agent = Agent::new(BINARY, &dir, &config(&dir));
        agent.start_with(&options(&sockets[1]).each_ref().map(String::as_str));
        for metric in ["flume.SINK.k1.Type", "flume.SOURCE.r1.StopTime"] {
            let [theirs, ours] = sockets
                .each_ref()
                .map(|socket| distinct(socket, metric, datagrams));
            assert_eq!(ours, theirs, "{metric}");
        }
    }
}

/// The first `count` different datagrams that name `metric`.
fn distinct(socket: &UdpSocket, metric: &str, count: usize) -> BTreeSet<Vec<u8>> {
    socket.set_read_timeout(Some(harness::PATIENCE)).unwrap();
    let (mut found, mut buffer) = (BTreeSet::new(), [0; 1500]);
    harness::wait_until("they have come", || {
        for _ in 0..100 {
            let len = socket.recv(&mut buffer).unwrap();
            found.extend(
                memchr::memmem::find(&buffer[..len], metric.as_bytes())
                    .map(|_| buffer[..len].to_vec()),
            );
        }
        found.len() == count
    });
    found
}
