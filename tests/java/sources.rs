//! A Java source's commit returns only once its events are safe.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use harness::{KillLoop, Port, Process, Readback, scaled, wait_until};
use rustix::process::Signal;

use crate::interceptors::dead_letters;
use crate::site::{ROOT, Site, compile, intercepted, is_alive, jars};

const COUNTER: &str = "type = demo.Counter; position = DIR/position";

fn numbers(site: &Site) -> Vec<u64> {
    let last_word = |body: &String| body.rsplit(' ').next().unwrap().parse().unwrap();
    site.output.lines().iter().map(last_word).collect()
}

fn position(site: &Site) -> u64 {
    let text = fs::read_to_string(site.dir.join("position")).unwrap();
    text.parse().unwrap()
}

#[test]
fn a_polled_source_that_fails_is_reported_and_a_stop_repeats_nothing() {
    let mut site = Site::new(COUNTER, "");
    site.agent.start();
    site.agent.wait_until_told("NoSuchFileException");
    fs::write(site.dir.join("position"), "0").unwrap();
    site.finish(100);
    let total = position(&site) + 25;
    site.configure(&format!("{COUNTER}; total = {total}"), "");
    site.agent.drain();
    assert_eq!(numbers(&site), Vec::from_iter(0..total));
}

#[test]
fn what_a_source_has_seen_committed_survives_any_kill() {
    let mut site = Site::new(COUNTER, "");
    fs::write(site.dir.join("position"), "0").unwrap();
    KillLoop::new().kill(scaled(4), &mut site.agent, |_| site.output.progress());
    wait_until("no JVM is left", || !site.jvms().into_iter().any(is_alive));
    site.agent.start();
    site.upset_jvm(Signal::KILL);
    site.agent.terminate();
    site.configure("", "");
    site.agent.drain();
    let delivered = BTreeSet::from_iter(numbers(&site));
    assert!(delivered.into_iter().eq(0..position(&site)));
}

#[test]
fn a_source_puts_from_threads_of_its_own() {
    let mut site = Site::new("type = demo.Chorus", "sink.serializer = header_and_text");
    site.agent.start();
    site.finish(400);
    assert!(
        site.output
            .lines()
            .iter()
            .all(|line| line.starts_with("{by=r1} "))
    );
    let mut numbers = numbers(&site);
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..400));
}

#[test]
fn flumes_own_jms_source_reads_from_activemq() {
    let coordinates = [
        "org.apache.flume.flume-ng-sources:flume-jms-source:1.11.0:alone",
        "org.apache.activemq:activemq-broker:5.16.7",
    ];
    let (jars, port) = (jars("jms", &coordinates).join("*"), Port::free());
    let url = format!("tcp://{}", port.address());
    let source = format!(
        "type = jms; initialContextFactory = org.apache.activemq.jndi.ActiveMQInitialContextFactory; \
         providerURL = {url}; destinationName = logs; destinationType = queue; pollTimeout = 100"
    );
    let mut site = Site::new(&source, "");
    compile(
        &jars,
        &[format!("{ROOT}/tests/java/Broker.java").into()],
        &site.dir,
    );
    let mut broker = Command::new("java");
    broker.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp"]);
    broker.arg(format!("{}:{}", site.dir.display(), jars.display()));
    let _broker = Process::spawn(broker.args(["Broker", &url, "1000"])).unwrap();
    site.agent.start_with(&[
        "--classpath",
        jars.to_str().unwrap(),
        "-DJndiAllowedProtocols=tcp",
    ]);
    site.finish(1000);
    assert_eq!(numbers(&site), Vec::from_iter(0..1000));
}

#[test]
fn an_interceptor_is_called_as_its_java_source_calls() {
    let mut site = Site::new(
        &format!(
            "{COUNTER}; total = 1; say.0 = abc; {}",
            intercepted("Splitter")
        ),
        "",
    );
    fs::write(site.dir.join("position"), "0").unwrap();
    site.agent.drain();
    assert_eq!(site.output.lines(), ["a", "b", "c"]);

    site.configure(&format!("type = demo.Chorus; {}", intercepted("Stamp")), "");
    site.agent.start();
    site.finish(403);
}

#[test]
fn a_source_gets_past_an_event_over_which_its_interceptor_ends_the_jvm() {
    let mut site = Site::new(
        &format!(
            "{COUNTER}; total = 20; say.5 = exit; {}",
            intercepted("Moody")
        ),
        "",
    );
    fs::write(site.dir.join("position"), "0").unwrap();
    site.agent.drain();
    let delivered = BTreeSet::from_iter(numbers(&site));
    assert!(
        delivered
            .into_iter()
            .eq((0..20).filter(|&number| number != 5))
    );
    assert!(dead_letters(&site).iter().all(|[body, _]| body == "exit"));
}

#[test]
fn a_source_that_will_not_stop_neither_blocks_a_reload_nor_floods_the_log() {
    let mut site = Site::new("type = demo.Stubborn", "");
    site.agent.start_with(&["--java-timeout", "2"]);
    site.agent
        .wait_until("it delivers", |_| site.output.count() > 0);
    site.configure("type = demo.Chorus", "");
    site.agent
        .wait_until("its successor does", |_| site.output.count() > 400);
    site.agent.terminate();
    let log = site.agent.log();
    assert!(log.contains("did not stop within") && log.matches("Stubborn goes on").count() < 100);
}
