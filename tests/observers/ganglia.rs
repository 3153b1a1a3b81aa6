use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};

use harness::{Port, Process};

use crate::watched::Watched;

#[test]
fn gmond_shows_flumes_counters_as_they_change() {
    let mut site = Watched::new();
    let port = &site.port;
    // It has no channel to send on, and no module that would measure anything.
    let config = format!(
        "globals {{\n daemonize = no\n setuid = no\n mute = yes\n}}\ncluster {{\n name = \"test\"\n}}\n\
         udp_recv_channel {{\n bind = 127.0.0.1\n port = {port}\n}}\n\
         tcp_accept_channel {{\n bind = 127.0.0.1\n port = {port}\n}}\n"
    );
    fs::write(site.dir.join("gmond.conf"), config).unwrap();
    let mut gmond = Command::new("gmond");
    gmond
        .arg("--conf")
        .arg(site.dir.join("gmond.conf"))
        .stderr(Stdio::null());
    let _gmond = Process::spawn(&mut gmond).expect("cannot run gmond");

    let hosts = format!("-Dflume.monitoring.hosts=no port,{}", port.address());
    site.agent.start_with(&[
        "-Dflume.monitoring.type=ganglia",
        "-Dflume.monitoring.pollFrequency=1",
        &hosts,
    ]);
    for events in [7, 20] {
        site.input
            .append(site.agent.books("c1").accepted_events..events);
        let metric =
            format!(r#"NAME="flume.SINK.k1.EventDrainSuccessCount" VAL="{events}" TYPE="float""#);
        harness::wait_until("gmond has it", || state(&site.port).contains(&metric));
    }
    let state = state(&site.port);
    assert!(
        state.contains(r#"NAME="flume.CHANNEL.c1.Type" VAL="CHANNEL" TYPE="string""#),
        "{state}"
    );
    assert!(state.contains(r#"NAME="GROUP" VAL="flume""#), "{state}");
    assert!(site.agent.log().contains("cannot be sent to \"no port\""));
}

/// The XML that gmond gives whoever connects.
fn state(port: &Port) -> String {
    let mut xml = Vec::new();
    let _ = port
        .connect()
        .and_then(|mut stream| stream.read_to_end(&mut xml));
    String::from_utf8_lossy(&xml).into_owned()
}
