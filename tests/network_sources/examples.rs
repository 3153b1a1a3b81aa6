//! The examples in `conf/` that listen, with only their port and their output moved.

use std::fs;

use harness::{Agent, Port, Readback, RolledFiles, Scratch};

use crate::BINARY;
use crate::site::finish;

/// Runs the example `name`, which listens on `usual_port`, and expects `send` to deliver `bodies`.
fn assert_delivers(name: &str, usual_port: &str, send: impl FnOnce(&Port), bodies: &[&str]) {
    let (dir, port) = (Scratch::new(), Port::free());
    let output = RolledFiles::new(dir.join("out"));
    let text = fs::read_to_string(format!("{}/conf/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let text = text.replace(usual_port, &port.to_string());
    let text = text.replace("demo/out", &output.dir().to_string_lossy());
    let mut agent = Agent::new(BINARY, &dir, &text);
    agent.start();
    agent.wait_until("its sources listen", |agent| {
        agent.log().matches("listens on").count() == text.matches(".port =").count()
    });
    send(&port);
    agent.terminate();
    agent.drain();
    let mut found = Vec::new();
    (output.read(&mut |body| found.push(body.escape_ascii().to_string()))).unwrap();
    assert_eq!(found, bodies);
}

#[test]
fn the_netcat_example_works() {
    let send = |port: &Port| drop(finish(port.connect().unwrap(), b"hello\n"));
    assert_delivers("netcat.conf", "44444", send, &["hello"]);
}

#[test]
fn the_syslog_example_works() {
    let send = |port: &Port| {
        finish(port.connect().unwrap(), b"<13>Oct  1 10:00:00 a tcp\n").unwrap();
        port.datagrams().send(b"<13>Oct  1 10:00:00 b udp").unwrap();
    };
    let bodies = ["Oct  1 10:00:00 a tcp", "Oct  1 10:00:00 b udp"];
    assert_delivers("syslog.conf", "5140", send, &bodies);
}

#[cfg(feature = "http-source")]
#[test]
fn the_http_example_works() {
    let send = |port: &Port| {
        let mut http = harness::Http::connect(port).unwrap();
        assert_eq!(http.post(&[], br#"[{"body": "hello"}]"#).unwrap(), 200);
    };
    assert_delivers("http.conf", "8080", send, &["hello"]);
}
