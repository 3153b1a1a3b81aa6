//! A receiver that is full, silent or small.

use std::net::TcpListener;
use std::time::Duration;

use harness::{Port, Proxy, Readback, Signal, Tally};

use crate::wire::{FAILED, Flume, OK};
use crate::{Collector, Edge};

fn full_collector() -> Collector {
    let mut collector = Collector::new("avro", "");
    collector.configure("capacity = 100", false);
    collector.agent.start_listening();
    collector
}

fn make_room(collector: &Collector) {
    collector.configure("capacity = 100", true);
    assert_eq!(collector.agent.run("reload", &[]).code, Some(0));
}

#[test]
fn a_call_that_a_full_channel_refuses_is_never_stored_late() {
    let mut collector = full_collector();
    let mut flume = Flume::connect(&collector.port);
    assert_eq!(flume.append(0..100), OK);
    assert_eq!(flume.append(100..200), FAILED);
    assert_eq!(flume.append(100..200), FAILED);
    make_room(&collector);
    assert_eq!(Flume::connect(&collector.port).append(100..200), OK);
    collector.assert_exact(200);
}

#[test]
fn a_full_receiver_is_named_and_then_gets_the_rest_in_order() {
    let mut collector = full_collector();
    let mut edge = Edge::new(&collector.port.sink("avro"));
    edge.input.append(0..3000);
    edge.agent.start();
    edge.agent.wait_until_logged("its channel is full");
    assert!(collector.accepted() <= 100);
    make_room(&collector);
    edge.wait_until_delivered(3000);
    collector.assert_exact(3000);
    edge.assert_delivered(3000);
}

fn failover(primary: &str, standby: &Collector) -> Edge {
    Edge::with(|config| {
        let group = "sinks = k1 k2\nprocessor.type = failover\nprocessor.priority.k1 = 9";
        let config = config
            .sink("k1", "c1", primary)
            .sink("k2", "c1", &standby.port.sink("avro"));
        config.sink_group("g1", group)
    })
}

fn assert_exact_together(collectors: [&mut Collector; 2], sent: u64) {
    let mut tally = Tally::new(sent);
    for collector in collectors {
        collector.finish();
        collector.output.add_to(&mut tally);
    }
    assert_eq!((tally.faults().lost, tally.faults().duplicated), (0, 0));
}

#[test]
fn what_a_full_primary_refuses_goes_to_the_standby() {
    let (mut primary, mut standby) = (full_collector(), Collector::running("avro", ""));
    let mut edge = failover(&primary.port.sink("avro"), &standby);
    edge.input.append(0..3000);
    edge.agent.start();
    edge.wait_until_delivered(3000);
    edge.assert_delivered(3000);
    make_room(&primary);
    assert_exact_together([&mut primary, &mut standby], 3000);
}

#[test]
fn calls_to_a_frozen_primary_wait_for_it_while_new_events_go_to_the_standby() {
    let (mut primary, mut standby) = (
        Collector::running("avro", ""),
        Collector::running("avro", ""),
    );
    let timeouts = "request-timeout = 1000\nconnect-timeout = 1000";
    let mut edge = failover(&(primary.port.sink("avro") + timeouts), &standby);
    edge.input.append(0..10);
    edge.agent.start();
    edge.wait_until_delivered(10);
    primary.agent.process().signal(Signal::STOP);
    edge.input.append(10..20);
    edge.agent.wait_until_logged("timed out");
    edge.input.append(20..30);
    edge.wait_until_delivered(20);
    assert_eq!(standby.accepted(), 10);

    primary.agent.process().signal(Signal::CONT);
    edge.wait_until_delivered(30);
    edge.assert_delivered(30);
    assert_exact_together([&mut primary, &mut standby], 30);
}

#[test]
fn a_receiver_that_accepts_and_stays_silent_is_given_up_at_each_step() {
    for (kind, more, step) in [
        ("avro", "", "the greeting"),
        ("thrift", "", "the greeting"),
        (
            "avro",
            "ssl = true\ntrust-all-certs = true",
            "the TLS handshake",
        ),
    ] {
        let port = Port::free();
        let silent = TcpListener::bind(port.address()).unwrap();
        let mut edge = Edge::new(&format!(
            "{}connect-timeout = 1000\n{more}",
            port.sink(kind)
        ));
        edge.input.append(0..1);
        edge.agent.start();
        edge.agent.wait_until_logged(&format!("{step} timed out"));
        let _it_tries_again = (silent.accept().unwrap(), silent.accept().unwrap());
        edge.agent.terminate();
        assert_eq!(edge.agent.books("c1").possible_repeats, 0);
    }
}

#[test]
fn an_event_that_the_receiver_can_never_take_is_a_dead_letter_and_the_rest_flow() {
    let mut collector = Collector::running("avro", "maxRequestBytes = 50000");
    let mut edge = Edge::new(&collector.port.sink("avro"));
    let lines = [
        harness::event::lines(0..2000),
        vec![b'x'; 60_000],
        vec![b'\n'],
        harness::event::lines(2000..4000),
    ];
    std::fs::write(edge.input.path(), lines.concat()).unwrap();
    edge.agent.drain();
    collector.assert_exact(4000);
    assert_eq!(edge.agent.inspect().channel("c1").dead_letters, 1);
}

#[test]
fn a_connection_that_is_reset_on_time_repeats_nothing() {
    let mut collector = Collector::running("avro", "");
    let proxy = Proxy::to(collector.port.address());
    let mut edge = Edge::new(&(proxy.port.sink("avro") + "reset-connection-interval = 1"));
    edge.agent.start();
    let sent = harness::while_feeding(&mut edge.input, || {
        harness::wait_until("it has connected three times", || proxy.connections() >= 3);
    });
    edge.wait_until_delivered(sent);
    assert!(!edge.agent.log().contains("cannot deliver"));
    collector.assert_exact(sent);
}

#[test]
fn calls_in_doubt_cannot_fill_a_small_channel_and_a_silent_primary_is_passed_over() {
    let (mut primary, mut standby) = (
        Collector::running("avro", ""),
        Collector::running("avro", ""),
    );
    let mut edge = failover(
        &(primary.port.sink("avro") + "request-timeout = 600000"),
        &standby,
    );
    let config = std::fs::read_to_string(edge.agent.config_file()).unwrap();
    edge.agent
        .configure(&(config + "a1.channels.c1.capacity = 3000"));
    edge.input.append(0..10);
    edge.agent.start();
    edge.wait_until_delivered(10);
    primary.agent.process().signal(Signal::STOP);
    edge.input.append(10..20_000);
    edge.wait_until_delivered(19_000);
    edge.agent.terminate();

    primary.agent.process().signal(Signal::CONT);
    edge.agent.drain();
    assert_exact_together([&mut primary, &mut standby], 20_000);
}

#[test]
fn a_primary_that_stops_in_good_order_leaves_nothing_in_doubt() {
    for kind in ["avro", "thrift"] {
        let (mut primary, mut standby) =
            (Collector::running(kind, ""), Collector::running("avro", ""));
        let far = Proxy::with_round_trip(primary.port.address(), Duration::from_millis(100));
        let mut edge = failover(&far.port.sink(kind), &standby);
        edge.agent.start();
        let sent = harness::while_feeding(&mut edge.input, || {
            harness::wait_until("events flow", || primary.output.progress() > 100_000);
            primary.agent.terminate();
        });
        edge.wait_until_delivered(sent);
        edge.assert_delivered(sent);
        primary.agent.start_listening();
        assert_exact_together([&mut primary, &mut standby], sent);
    }
}

#[test]
fn a_receiver_is_asked_before_its_calls_are_handed_over_for_their_age() {
    let (mut primary, mut standby) = (
        Collector::running("avro", ""),
        Collector::running("avro", ""),
    );
    let proxy = Proxy::to(primary.port.address());
    let mut edge = failover(&proxy.port.sink("avro"), &standby);
    let config = std::fs::read_to_string(edge.agent.config_file()).unwrap();
    edge.agent
        .configure(&(config + "a1.sinkgroups.g1.processor.inDoubtTimeout = 1"));
    edge.input.append(0..10);
    edge.agent.start();
    edge.wait_until_delivered(10);
    proxy.lose_one_reply();
    edge.input.append(10..20);
    edge.wait_until_delivered(20);
    edge.assert_delivered(20);
    assert_exact_together([&mut primary, &mut standby], 20);
}

#[test]
fn an_event_whose_headers_have_outgrown_the_limit_is_a_dead_letter() {
    let mut collector = Collector::running("avro", "");
    let mut edge = Edge::new(&collector.port.sink("avro"));
    let keys = [
        "=i",
        ".i.type=regex_extractor",
        ".i.regex=^((x*))$",
        ".i.serializers=a b",
        ".i.serializers.a.name=a",
        ".i.serializers.b.name=b",
    ];
    let config = std::fs::read_to_string(edge.agent.config_file()).unwrap();
    edge.agent.configure(
        &(config
            + &keys
                .map(|key| format!("a1.sources.r1.interceptors{key}\n"))
                .concat()),
    );
    let lines = [
        vec![b'x'; 9 << 20],
        vec![b'\n'],
        harness::event::lines(0..10),
    ];
    std::fs::write(edge.input.path(), lines.concat()).unwrap();
    edge.agent.drain();
    collector.assert_exact(10);
    assert!(edge.agent.log().contains("become dead letters"));
}
