//! The three syslog sources. The agent's zone is two hours east.

use std::io::Write;

use harness::Port;

use crate::site::{Site, finish};

const LINE: &str = "<165>1 2003-10-11T22:14:15.003Z web-1 app - ID47 - text\n";
const PARSED: &str = "{Facility=20, Severity=5, host=web-1, priority=165, \
                      timestamp=1065910455003, version=1} app - ID47 - text";

#[test]
fn lines_and_counted_frames_give_the_same_events_however_they_arrive() {
    let site = Site::running("syslogtcp", "");
    let stream = format!(
        "{LINE}\n16 <13>- - two\nrows404 <b>\n{} {LINE}last",
        LINE.len()
    );
    site.exchange(stream.as_bytes());
    let mut slow = site.connect();
    (stream.bytes()).for_each(|byte| slow.write_all(&[byte]).unwrap());
    finish(slow, b"").unwrap();
    let expected = [
        PARSED,
        "{Facility=1, Severity=5, priority=13} two\nrows",
        "{Facility=0, Severity=0, flume.syslog.status=Invalid} 404 <b>",
        PARSED,
        "{Facility=0, Severity=0, flume.syslog.status=Invalid} last",
    ];
    assert_eq!(site.events(), expected.repeat(2));
}

#[test]
fn what_cannot_be_read_stays_whole_and_takes_nothing_from_the_message_before() {
    let site = Site::running("syslogtcp", "");
    let odd = "<13>2027 Jan 2 10:00:00 UTC: up\n<13>Feb 30 10:00:00 h up\n99999999999 <13>up\n";
    site.exchange(format!("{LINE}{odd}").as_bytes());
    let expected = [
        PARSED,
        "{Facility=1, Severity=5} <13>2027 Jan 2 10:00:00 UTC: up",
        "{Facility=1, Severity=5, flume.syslog.status=Invalid, host=h, priority=13} \
         <13>Feb 30 10:00:00 h up",
        "{Facility=0, Severity=0, flume.syslog.status=Invalid} 99999999999 <13>up",
    ];
    assert_eq!(site.events(), expected);
}

#[test]
fn a_message_over_a_set_size_comes_in_marked_pieces_and_is_counted() {
    let mut site = Site::running("syslogtcp", "eventSize = 10");
    site.exchange(b"<8>- - 12\n<8>- - 123\n<8>- - 123<9>- - x\n<8>- - ok\n");
    let expected = [
        "{Facility=1, Severity=0, priority=8} 12",
        "{Facility=1, Severity=0, priority=8} 123",
        "{Facility=1, Severity=0, flume.syslog.status=Incomplete, priority=8} 123",
        "{Facility=0, Severity=0, flume.syslog.status=Incomplete} <9>- - x",
        "{Facility=1, Severity=0, priority=8} ok",
    ];
    assert_eq!(site.events(), expected);
    site.wait_until_inspect_says("messages cut into pieces: 1.");
}

#[test]
fn a_long_message_stays_whole_by_default() {
    let site = Site::running("syslogtcp", "");
    let long = "x".repeat(3 << 20);
    site.exchange(format!("<8>- - {long}\n").as_bytes());
    assert!(site.bodies() == [long.as_bytes()]);
}

#[test]
fn chosen_fields_stay_in_the_body_in_their_own_order() {
    let site = Site::running("syslogtcp", "keepFields = Hostname,priority timestamp");
    site.exchange(format!("{LINE}<13>1 - - nil\n").as_bytes());
    let kept = "<165>2003-10-11T22:14:15.003Z web-1 app - ID47 - text";
    assert_eq!(site.bodies(), [kept.as_bytes(), b"<13>- - nil"]);
}

#[test]
fn each_of_several_ports_has_its_header_and_its_character_set() {
    let (first, second) = (Port::free(), Port::free());
    let properties = format!(
        "ports = {first} {second}\nportHeader = port\ncharset.port.{second} = ISO-8859-1\n\
         clientIPHeader = ip"
    );
    let site = Site::running("multiport_syslogtcp", &properties);
    finish(first.connect().unwrap(), b"\nno priority\n").unwrap();
    let latin = b"<13>1 2003-10-11T22:14:15+02:00 caf\xe9 \xe9\r\n";
    finish(second.connect().unwrap(), latin).unwrap();
    let expected = [
        format!("{{flume.syslog.status=Invalid, ip=127.0.0.1, port={first}}} no priority"),
        format!(
            "{{Facility=1, Priority=13, Severity=5, Version=1, host=café, ip=127.0.0.1, \
             port={second}, timestamp=1065903255000}} \u{fffd}\r"
        ),
    ];
    assert_eq!(site.events(), expected);
    assert_eq!(site.bodies()[1], b"\xe9\r");
}

#[test]
fn a_time_without_a_zone_is_local_for_every_type() {
    let now = jiff::Timestamp::now();
    let local = jiff::tz::Offset::constant(2).to_datetime(now);
    for kind in ["syslogtcp", "multiport_syslogtcp"] {
        let site = Site::running(kind, "");
        site.exchange(format!("<13>{} h tag: x\n", local.strftime("%b %e %T")).as_bytes());
        let expected = format!("{}000", now.as_second());
        assert_eq!(site.agent.dump()[0].headers["timestamp"], expected);
    }
}

#[test]
fn a_datagram_is_one_whole_message_with_its_senders_name() {
    let mut site = Site::running("syslogudp", "clientHostnameHeader = from");
    let (socket, large) = (site.port.datagrams(), "x".repeat(60_000));
    for datagram in ["\n", "<8>- - two\nlines\n", &format!("<8>- - {large}")] {
        socket.send(datagram.as_bytes()).unwrap();
    }
    site.wait_until_accepted(2);
    assert!(site.bodies() == [b"two\nlines", large.as_bytes()]);
    let from = &site.agent.dump()[1].headers["from"];
    assert!(from.starts_with("localhost"), "{from}");
}
