//! What holds whatever clients do, and while the channel is full.

use std::io::{Read, Write};
use std::thread;

use harness::{Readback, event, holds_within};

use crate::site::{STANDSTILL, Site, acknowledged, finish, write_until_held_up};

const SMALL_CHANNEL: &str = "capacity = 1000\ntransactionCapacity = 100";

#[test]
fn a_full_channel_slows_a_tcp_sender_and_loses_nothing() {
    let mut site = Site::new("syslogtcp", "", "capacity = 20000").started();
    let (lines, mut stream) = (event::lines(0..400_000), site.connect());
    let rest = write_until_held_up(&mut stream, &lines);
    assert!(!rest.is_empty());
    assert!(site.agent.books("c1").accepted_events <= 20_000);

    site.add_sink();
    finish(stream, rest).unwrap();
    site.agent.terminate();
    site.agent.drain();
    site.output.tally(400_000).assert_exact();
}

#[test]
fn no_ok_comes_before_the_commit() {
    let mut site = Site::new("netcat", "", SMALL_CHANNEL).started();
    let mut stream = site.connect();
    acknowledged(&mut stream, &event::lines(0..1000)).unwrap();
    stream.write_all(&event::lines(1000..1001)).unwrap();
    stream.set_nonblocking(true).unwrap();
    assert!(!holds_within(STANDSTILL, || stream.peek(&mut [0]).is_ok()));

    stream.set_nonblocking(false).unwrap();
    site.add_sink();
    assert_eq!(finish(stream, b"").unwrap(), "OK\n");
}

#[test]
fn every_datagram_is_stored_or_counted() {
    const SENT: u64 = 4000;
    let mut site = Site::new("netcatudp", "", SMALL_CHANNEL).started();
    let socket = site.port.datagrams();
    for _ in 0..SENT {
        socket.send(&[b'x'; 20_000]).unwrap();
    }
    site.wait_until_inspect_says("datagrams dropped: ");

    site.add_sink();
    site.agent.wait_until("the books balance", |agent| {
        let missing = SENT - agent.books("c1").accepted_events;
        let said = agent.run("inspect", &[]).stdout;
        said.contains(&format!("datagrams dropped: {missing}."))
    });
}

#[test]
fn at_the_limit_on_connections_the_longest_idle_makes_room() {
    let mut site = Site::running("netcat", "maxConnections = 2");
    let (mut recent, mut idle) = (site.connect(), site.connect());
    acknowledged(&mut idle, b"a\n").unwrap();
    acknowledged(&mut recent, b"b\n").unwrap();
    let mut third = site.connect();
    acknowledged(&mut third, b"c\n").unwrap();
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
    acknowledged(&mut recent, b"d\n").unwrap();
    site.wait_until_inspect_says("idle connections closed: 1.");
}

#[test]
fn clients_cannot_take_the_descriptors_that_the_log_needs() {
    let mut site = Site::new("netcat", "", "");
    site.agent.wrap(&["prlimit", "--nofile=100"]);
    site.agent.start_listening();
    let _idle = Vec::from_iter((0..120).map(|_| site.connect()));
    acknowledged(&mut site.connect(), &event::lines(0..100_000)).unwrap();
    assert!(site.agent.process().open_descriptors() < 95);
}

#[test]
fn unfinished_lines_take_bounded_memory_and_delay_no_short_one() {
    let mut site = Site::running("netcat", "maxBufferedBytes = 4000000");
    let (before, unfinished) = (site.agent.process().rss_bytes(), vec![b'x'; 1 << 20]);
    let mut hoarders = Vec::from_iter((0..200).map(|_| site.connect()));
    thread::scope(|scope| {
        for stream in &mut hoarders {
            scope.spawn(|| write_until_held_up(stream, &unfinished));
        }
    });
    acknowledged(&mut site.connect(), b"short\n").unwrap();
    site.wait_until_inspect_says("slow connections closed: ");
    let grown = site.agent.process().peak_rss_bytes() - before;
    assert!(grown < 40 << 20, "{grown}");
    assert_eq!(site.events(), ["{} short"]);
}

#[test]
fn long_lines_that_together_pass_the_limit_all_arrive() {
    let site = Site::running("netcat", "maxBufferedBytes = 100000");
    let line = [&vec![b'x'; 2 << 20][..], b"\n"].concat();
    let mut clients = Vec::from_iter((0..8).map(|_| site.connect()));
    thread::scope(|scope| {
        for stream in &mut clients {
            scope.spawn(|| acknowledged(stream, &line).unwrap());
        }
    });
    assert_eq!(site.agent.books("c1").accepted_events, 8);
}
