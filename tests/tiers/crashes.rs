//! The shared crash suite, on each end of one hop.

use harness::{Agent, KillLoop, Proxy, Readback, scaled, while_feeding};

use crate::{Collector, Edge};

fn kill_the_sender(kind: &str, both: &str) {
    let mut collector = Collector::running(kind, both);
    let mut edge = Edge::new(&(collector.port.sink(kind) + both));
    let sent = while_feeding(&mut edge.input, || {
        // The receiver's output also grows while the sender is dead.
        let progress = |agent: &Agent| agent.books("c1").delivered_events;
        KillLoop::new().kill(scaled(30), &mut edge.agent, progress);
    });
    edge.agent.drain();
    assert!(!collector.agent.log().contains("WARN"));
    collector.assert_exact(sent);
    edge.assert_delivered(sent);
}

fn kill_the_receiver(kind: &str) {
    let mut collector = Collector::new(kind, "");
    let mut edge = Edge::new(&collector.port.sink(kind));
    edge.agent.start();
    let sent = while_feeding(&mut edge.input, || {
        let progress = |_: &Agent| collector.output.progress();
        KillLoop::new().kill(scaled(25), &mut collector.agent, progress);
    });
    collector.agent.start_listening();
    edge.wait_until_delivered(sent);
    collector.assert_exact(sent);
    edge.assert_delivered(sent);
}

/// Ten events are delivered. Ten more are stored, but the proxy loses every reply.
fn with_a_batch_in_doubt(kind: &str) -> (Collector, Proxy, Edge) {
    let mut collector = Collector::running(kind, "");
    let proxy = Proxy::to(collector.port.address());
    let mut edge = Edge::new(&proxy.port.sink(kind));
    edge.input.append(0..10);
    edge.agent.start();
    edge.wait_until_delivered(10);

    proxy.lose_replies();
    edge.input.append(10..20);
    collector.agent.wait_until("it is stored", |agent| {
        agent.books("c1").accepted_events == 20
    });
    (collector, proxy, edge)
}

#[test]
fn the_avro_sink_survives_kills() {
    kill_the_sender("avro", "");
}

#[test]
fn the_avro_sink_survives_kills_with_deflate() {
    kill_the_sender("avro", "compression-type = deflate\ncompression-level = 1");
}

#[test]
fn the_thrift_sink_survives_kills() {
    kill_the_sender("thrift", "protocol = binary");
}

#[test]
fn the_avro_source_survives_kills() {
    kill_the_receiver("avro");
}

#[test]
fn the_thrift_source_survives_kills() {
    kill_the_receiver("thrift");
}

#[test]
fn a_batch_whose_reply_is_lost_is_stored_once_even_if_both_ends_then_die() {
    for kind in ["avro", "thrift"] {
        let (mut collector, proxy, mut edge) = with_a_batch_in_doubt(kind);
        edge.agent.wait_until_logged("closed the connection");
        assert_eq!(edge.agent.books("c1").delivered_events, 10);
        edge.agent.kill();
        collector.agent.kill();

        proxy.heal();
        collector.agent.start_listening();
        edge.input.append(20..30);
        edge.agent.drain();
        collector.assert_exact(30);
        edge.assert_delivered(30);
    }
}

#[test]
fn a_receiver_that_has_lost_its_store_gets_the_batch_in_doubt_again_and_that_is_counted() {
    let (mut collector, proxy, mut edge) = with_a_batch_in_doubt("avro");
    collector.finish();
    std::fs::remove_dir_all(collector.agent.data_dir()).unwrap();

    collector.agent.start_listening();
    proxy.heal();
    edge.wait_until_delivered(20);
    collector.finish();
    let faults = collector.output.tally(20).faults();
    assert_eq!((faults.lost, faults.duplicated), (0, 10));
    assert_eq!(edge.agent.books("c1").possible_repeats, 10);
}

#[test]
fn a_sender_restored_from_a_backup_does_not_pass_new_events_for_old() {
    let mut collector = Collector::running("avro", "");
    let mut edge = Edge::new(&collector.port.sink("avro"));
    edge.input.append(0..10);
    edge.agent.drain();
    let (store, backup) = (
        edge.agent.data_dir().to_owned(),
        collector.dir.join("backup"),
    );
    let copied = std::process::Command::new("cp")
        .arg("-a")
        .args([&store, &backup])
        .status();
    assert!(copied.unwrap().success());
    edge.input.append(10..20);
    edge.agent.drain();

    std::fs::remove_dir_all(&store).unwrap();
    std::fs::rename(&backup, &store).unwrap();
    edge.input.append(20..30);
    edge.agent.drain();
    collector.finish();
    assert_eq!(collector.output.tally(30).faults().lost, 0);
}
