//! The `netcat` and `netcatudp` sources.

use std::io::Write;

use harness::{Readback, event};

use crate::site::{Site, acknowledged, finish};

const MAX_EVENT_BYTES: usize = 16 << 20;

#[test]
fn every_line_is_stored_as_it_came_and_answered() {
    let site = Site::running("netcat", "");
    assert_eq!(site.exchange(b"hi\r\n\n\xff\xfe\nlast"), "OK\n".repeat(4));
    assert_eq!(site.bodies(), [&b"hi\r"[..], b"", b"\xff\xfe", b"last"]);
}

#[test]
fn a_line_stays_whole_up_to_the_limit_and_the_next_is_unharmed_beyond_it() {
    let site = Site::running("netcat", "");
    let longest = vec![b'x'; MAX_EVENT_BYTES];
    let replies = site.exchange(&[&longest[..], b"\n", &longest, b"x\nnext\n"].concat());
    let failed = "FAILED: Event exceeds the maximum length (16777217 chars, including newline)";
    assert_eq!(Vec::from_iter(replies.lines()), ["OK", failed, "OK"]);
    assert!(site.bodies() == [&longest[..], b"next"]);
}

#[test]
fn a_set_limit_counts_characters_and_its_failures_are_told_even_without_acks() {
    let mut site = Site::running("netcat", "max-line-length = 4\nack-every-event = false");
    let replies = site.exchange(format!("ééé\nabcd\n{}\nz\n", "y".repeat(99)).as_bytes());
    let failed = "FAILED: Event exceeds the maximum length (4 chars, including newline)\n";
    assert_eq!(replies, failed.repeat(2));
    assert_eq!(site.events(), ["{} ééé", "{} z"]);
    site.wait_until_inspect_says("lines refused: 2.");
}

#[test]
fn replies_keep_the_order_of_their_lines() {
    let site = Site::running("netcat", "max-line-length = 2");
    let replies = site.exchange("a\nbb\n".repeat(2000).as_bytes());
    let kinds = Vec::from_iter(replies.lines().map(|reply| &reply[..2]));
    assert_eq!(kinds, ["OK", "FA"].repeat(2000));
}

#[test]
fn a_declared_encoding_becomes_utf_8_however_the_bytes_arrive() {
    for (encoding, bytes) in [
        ("UTF-16", &b"\xff\xfe\xe9\0\n\0"[..]),
        ("GBK", b"\xa8\xa6\n"),
        ("ISO-8859-1", b"\xe9\n"),
    ] {
        let site = Site::running("netcat", &format!("encoding = {encoding}"));
        let mut stream = site.connect();
        bytes.chunks(1).for_each(|it| stream.write_all(it).unwrap());
        assert_eq!(finish(stream, b"").unwrap(), "OK\n");
        assert_eq!(site.events(), ["{} é"]);
    }
}

#[test]
fn a_client_that_never_reads_its_replies_is_not_held_up() {
    let mut site = Site::running("netcat", "");
    let mut stream = site.connect();
    // Their replies are more than the kernel buffers.
    stream.write_all(&vec![b'\n'; 8_000_000]).unwrap();
    site.wait_until_accepted(8_000_000);
}

#[test]
fn many_clients_that_wait_for_each_reply_are_all_served() {
    let mut site = Site::new("netcat", "", "");
    site.add_sink();
    site.agent.start_listening();
    let mut clients = Vec::from_iter((0..300).map(|_| site.connect()));
    for round in 0..5 {
        for (number, client) in (round * 300..).zip(&mut clients) {
            client.write_all(&event::lines(number..number + 1)).unwrap();
        }
        for client in &mut clients {
            let mut reply = [0; 3];
            std::io::Read::read_exact(client, &mut reply).unwrap();
            assert_eq!(&reply, b"OK\n");
        }
    }
    acknowledged(&mut clients[0], &event::lines(1500..1501)).unwrap();
    site.agent.kill();
    site.agent.drain();
    let faults = site.output.tally(1501).faults();
    assert_eq!((faults.lost, faults.duplicated, faults.garbled), (0, 0, 0));
}

#[test]
fn a_datagram_is_one_whole_event_with_its_sender() {
    let mut site = Site::running("netcatudp", "remoteAddress = from");
    let (socket, large) = (site.port.datagrams(), "x".repeat(60_000));
    for datagram in ["one\n", "two\nlines", &large] {
        socket.send(datagram.as_bytes()).unwrap();
    }
    site.wait_until_accepted(3);
    let from = socket.local_addr().unwrap();
    let expected = ["one", "two\nlines", &large].map(|body| format!("{{from=/{from}}} {body}"));
    assert_eq!(site.events(), expected);
}
