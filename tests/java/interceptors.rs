//! A class's fault on one event is a dead letter. Whatever else befalls the JVM costs nothing.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::net::TcpStream;

use harness::{
    Config, KillLoop, Port, Readback, RolledFiles, TailedFile, scaled, wait_until, while_feeding,
};
use rustix::process::Signal;
use serde_json::Value;

use crate::site::{Site, intercepted, is_alive};

/// Sends `lines` to a netcat source, and gives the connection.
pub fn netcat(site: &mut Site, port: &Port, lines: &str) -> TcpStream {
    site.agent
        .wait_until("it listens", |_| port.connect().is_ok());
    let mut stream = port.connect().unwrap();
    stream.write_all(lines.as_bytes()).unwrap();
    stream
}

/// The bodies and the reasons of the dead letters.
pub fn dead_letters(site: &Site) -> Vec<[String; 2]> {
    let dumped = site.agent.run("dump", &["--dead-letters", "--json"]).stdout;
    let letters = dumped
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let texts = |letter: Value| ["body", "reason"].map(|key| letter[key].as_str().unwrap().into());
    letters.map(texts).collect()
}

#[test]
fn a_class_behind_netcat_is_called_event_by_event_as_in_flume() {
    let port = Port::free();
    let mut site = Site::new(
        &(port.source("netcat") + &intercepted("Stamp")),
        "type = logger",
    );
    site.agent.start();
    let _client = netcat(&mut site, &port, "hi\n");
    site.finish(1);
    assert!(site.agent.log().contains("Event: { headers:{time=1"));
}

#[test]
fn a_class_routes_by_prefix_and_so_do_rules_without_java() {
    let rules = "interceptors = i; interceptors.i.type = rules; interceptors.i.header = type; \
        interceptors.i.rules = hello hi; interceptors.i.rules.hello.prefix = hello; \
        interceptors.i.rules.hi.prefix = hi; interceptors.i.default = other";
    for (interceptor, jvms) in [(intercepted("Router"), 1), (rules.into(), 0)] {
        let (mut site, port) = (Site::new("", ""), Port::free());
        let kinds = ["hello", "hi", "other"];
        let outputs = kinds.map(|kind| RolledFiles::new(site.dir.join(kind)));
        let mut source = port.source("netcat") + &interceptor.replace("; ", "\n");
        source += "\nselector.type = multiplexing\nselector.header = type\n";
        let mut config = Config::new();
        for (kind, output) in kinds.iter().zip(&outputs) {
            source += &format!("selector.mapping.{kind} = {kind}\n");
            config = (config.channel(kind, "type = memory")).sink(kind, kind, &output.properties());
        }
        site.agent
            .configure(&config.source("r1", "hello hi other", &source));
        site.agent.start();
        let _client = netcat(&mut site, &port, "hi you\nhello\noh hi\nhigh\nhe\nhell\n");
        let counts = || outputs.each_ref().map(Readback::count);
        site.agent
            .wait_until("each has its own", |_| counts() == [1, 2, 3]);
        site.agent.terminate();
        assert_eq!(site.jvms().len(), jvms);
    }
}

#[test]
fn an_event_that_a_class_throws_on_is_a_dead_letter_and_its_neighbours_pass_once() {
    let mut site = Site::new(&intercepted("Moody"), "sink.serializer = header_and_text");
    let first = Vec::from_iter((0..250).map(|number| number.to_string()));
    fs::write(
        site.input.path(),
        first.join("\n") + "\na\nprint\nthrow\na\nswell\nunlinked\nb\n",
    )
    .unwrap();
    site.agent.drain();
    let bodies = first.iter().map(String::as_str).chain(["a", "print", "b"]);
    assert_eq!(
        site.output.lines(),
        Vec::from_iter(bodies.map(|it| format!("{{mood=é}} {it}")))
    );
    let dead = BTreeMap::from_iter(dead_letters(&site).into_iter().map(<(_, _)>::from));
    assert_eq!(dead.len(), 3);
    assert!(
        dead["swell"].contains("over 16 MiB") && dead["unlinked"].contains("com/example/Parser")
    );
    assert!(dead["throw"].contains("IllegalStateException at demo.Moody.intercept(Moody.java:"));
    let log = site.agent.log();
    assert!(
        log.contains("java: \\u{0}\\u{0}\\u{1b}[2J printed\n") && !log.contains("private words")
    );
    assert_eq!(
        (site.jvms().len(), log.matches("Moody is closed").count()),
        (2, 2)
    );
}

#[test]
fn a_dead_letter_goes_through_the_mended_class_when_it_is_requeued() {
    let mut site = Site::new(&intercepted("Moody"), "");
    fs::write(site.input.path(), "throw\n").unwrap();
    site.agent.drain();
    site.configure(&intercepted("Router"), "sink.serializer = header_and_text");
    site.agent.start();
    wait_until("its JVM starts", || site.jvms().len() == 3);
    let requeued = site.agent.run("requeue", &[]);
    assert_eq!(requeued.code, Some(0), "{requeued:?}");
    site.finish(1);
    assert_eq!(site.output.lines(), ["{type=other} throw"]);
}

#[test]
fn an_event_that_takes_the_jvm_down_again_is_a_dead_letter() {
    let mut site = Site::new(&intercepted("Moody"), "");
    fs::write(site.input.path(), "a\nexit\nb\nhang\nhog\ncrash\nc\n").unwrap();
    site.agent.start_with(&["--java-timeout", "4"]);
    site.finish(3);
    assert_eq!(site.output.lines(), ["a", "b", "c"]);
    let dead = dead_letters(&site);
    assert_eq!(dead.len(), 4);
    let expected = [
        ("exit", "System.exit at demo.Moody"),
        ("hang", "hung for over 4 s"),
        ("hog", "-Xmx"),
        ("crash", "exit status: 134"),
    ];
    for ([body, reason], (culprit, why)) in dead.iter().zip(expected) {
        assert!(body == culprit && reason.contains(why), "{dead:?}");
    }
}

#[test]
fn a_jvm_that_is_killed_stopped_or_frozen_costs_no_event() {
    let mut site = Site::new(&intercepted("Router"), "");
    let mut input = TailedFile::create(site.input.path());
    site.agent.start_with(&["--java-timeout", "4"]);
    let sent = while_feeding(&mut input, || {
        for signal in [Signal::KILL, Signal::TERM, Signal::STOP] {
            site.upset_jvm(signal);
        }
    });
    site.finish(sent);
    site.output.tally(sent).assert_exact();
    site.agent.inspect().channel("c1").assert_delivered(sent);
    assert!(!site.jvms().into_iter().any(is_alive));
}

#[test]
fn a_flow_stays_exactly_once_across_kills_of_the_agent_which_leave_no_jvm() {
    let mut site = Site::new(&intercepted("Router"), "");
    let sent = while_feeding(&mut site.input, || {
        KillLoop::new().kill(scaled(6), &mut site.agent, |_| site.output.progress());
    });
    site.agent.drain();
    site.output.tally(sent).assert_exact();
    wait_until("no JVM is left", || !site.jvms().into_iter().any(is_alive));
}

#[test]
fn a_class_that_cannot_run_holds_its_source_up_and_says_why() {
    let mut site = Site::new(
        &(intercepted("Moody") + "; interceptors.i.password = hunter2"),
        "",
    );
    fs::write(site.input.path(), "unlinked\n").unwrap();
    site.agent.start();
    site.agent.wait_until_told("cannot log in with (hidden)");
    site.agent.terminate();
    assert_eq!(site.jvms().len(), 1);

    site.configure(&intercepted("Moody"), "");
    site.agent.start();
    site.agent
        .wait_until_told("NoClassDefFoundError: com/example/Parser");
    site.configure(&intercepted("Router"), "");
    site.finish(1);
    site.agent.inspect().channel("c1").assert_delivered(1);
    assert!(!site.agent.log().contains("hunter2"));
}

#[test]
fn a_sender_is_told_not_now_while_a_class_cannot_run() {
    let port = Port::free();
    let mut receiver = Site::new(&(port.source("avro") + &intercepted("Moody")), "");
    let mut sender = Site::new("", &(port.sink("avro") + "request-timeout = 600000"));
    fs::write(sender.input.path(), "unlinked\n").unwrap();
    receiver.agent.start();
    sender.agent.start();
    sender.agent.wait_until_told("cannot deliver");
    receiver.agent.wait_until_told("com/example/Parser");
    assert_eq!(receiver.agent.books("c1").accepted_events, 0);
    receiver.configure(&(port.source("avro") + &intercepted("Router")), "");
    sender.finish(1);
    receiver.finish(1);
    assert_eq!(receiver.output.lines(), ["unlinked"]);
}
