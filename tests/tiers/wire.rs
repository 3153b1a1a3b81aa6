//! Bytes as a client that is not flume-wal sends them, good and bad.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;

use flate2::{Compression, write::ZlibEncoder};
use flume_wal::avro::{put_bytes, put_length};
use harness::Port;

use crate::Collector;

const FLUME_HASH: [u8; 16] = 0x86aadae2c45474c0fe93ffd0f2350a65_u128.to_be_bytes();

/// No metadata, no error, and a status.
pub const OK: &[u8] = &[0, 0, 0];
pub const FAILED: &[u8] = &[0, 0, 2];

/// An Avro client.
pub struct Flume(TcpStream);

impl Flume {
    pub fn connect(port: &Port) -> Flume {
        let mut flume = Flume(port.connect().unwrap());
        let ping = [&FLUME_HASH[..], &[0], &FLUME_HASH, &[0, 0, 0]];
        assert_eq!(flume.call(&ping), [0; 4]);
        flume
    }

    pub fn append(&mut self, numbers: Range<u64>) -> Vec<u8> {
        let mut events = Vec::new();
        put_length(numbers.clone().count(), &mut events);
        for number in numbers {
            events.push(0);
            put_bytes(&harness::event::body(number), &mut events);
        }
        self.call(&[b"\0\x16appendBatch", &events, &[0]])
    }

    /// Sends each of `pieces` as a buffer of its own.
    fn call(&mut self, pieces: &[&[u8]]) -> Vec<u8> {
        let mut frame = [7, pieces.len() as u32].map(u32::to_be_bytes).concat();
        for piece in pieces {
            frame.extend((piece.len() as u32).to_be_bytes().iter().chain(*piece));
        }
        self.0.write_all(&frame).unwrap();
        let mut head = [0; 12];
        self.0.read_exact(&mut head).unwrap();
        assert_eq!(head[..8], [0, 0, 0, 7, 0, 0, 0, 1]);
        let mut reply = vec![0; u32::from_be_bytes(*head.last_chunk().unwrap()) as usize];
        self.0.read_exact(&mut reply).unwrap();
        reply
    }
}

fn holding(kind: &str, more: &str) -> Collector {
    let mut collector = Collector::new(kind, more);
    collector.configure("", false);
    collector.agent.start_listening();
    collector
}

fn held(collector: &Collector) -> Vec<String> {
    collector
        .agent
        .dump()
        .iter()
        .map(ToString::to_string)
        .collect()
}

fn is_closed(mut stream: TcpStream) -> bool {
    let kind = stream
        .read_to_end(&mut Vec::new())
        .err()
        .map(|error| error.kind());
    matches!(kind, None | Some(std::io::ErrorKind::ConnectionReset))
}

#[test]
fn a_client_with_a_protocol_of_its_own_is_asked_for_it_once_and_read_by_it() {
    let collector = holding("avro", "");
    let fields = r#"[{"name":"body","type":"bytes"},{"name":"at","type":["null","long"]},
                     {"name":"headers","type":{"type":"map","values":"string"}}]"#;
    let mut text = vec![2];
    put_bytes(
        format!(r#"{{"types":[{{"name":"AvroFlumeEvent","fields":{fields}}}]}}"#).as_bytes(),
        &mut text,
    );
    let call = b"\0\x0cappend\x04hi\x02\x54\x02\x02k\x02v\0";
    let mut client = Flume(collector.port.connect().unwrap());
    assert_eq!(client.call(&[&[1; 16], &[0], &[1; 16], &[0], call])[0], 4);
    let reply = client.call(&[&[1; 16], &text, &[1; 16], &[0], &[], call]);
    assert!(reply[0] == 2 && reply.ends_with(OK));

    let mut client = Flume(collector.port.connect().unwrap());
    assert_eq!(
        client.call(&[&[1; 16], &[0], &FLUME_HASH, &[0], call]),
        [0; 7]
    );
    assert_eq!(held(&collector), ["{k=v} hi"; 2]);
}

/// Nulls take no bytes, so only a count of the steps keeps a short call from costing much time.
#[test]
fn a_foreign_field_may_take_about_two_steps_for_each_byte_of_its_call() {
    let collector = holding("avro", "");
    let protocol = r#"{"types":[{"name":"AvroFlumeEvent","fields":[{"name":"body","type":"bytes"},
                      {"name":"more","type":{"type":"array","items":"null"}},
                      {"name":"headers","type":{"type":"map","values":"string"}}]}]}"#;
    let mut text = vec![2];
    put_bytes(protocol.as_bytes(), &mut text);
    let mut client = Flume(collector.port.connect().unwrap());
    client.call(&[&[1; 16], &text, &FLUME_HASH, &[0, 0, 0]]);
    let mut append = |nulls: usize| {
        let mut event = Vec::new();
        put_bytes(&[b'x'; 10_000], &mut event);
        put_length(nulls, &mut event);
        client.call(&[b"\0\x0cappend", &event, &[0, 0]])
    };
    for nulls in [30_000, 1 << 60] {
        assert_eq!(append(nulls)[..3], [0, 1, 0], "{nulls}");
    }
    assert_eq!(append(20_000), OK);
    assert_eq!(collector.accepted(), 1);
}

#[test]
fn a_bad_call_gets_an_error_and_stores_nothing_and_the_connection_goes_on() {
    let collector = holding("avro", "");
    let mut client = Flume::connect(&collector.port);
    let absurd: &[u8] = b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f";
    for call in [
        [&b"\0\x08ship"[..], b""],
        [b"\0\x16appendBatch\x04\0\x02a", b"\0\x7e cut off"],
        [b"\0\x16appendBatch", absurd],
        [b"\0\x0cappend\0", absurd],
    ] {
        assert_eq!(client.call(&call)[..3], [0, 1, 0], "{call:?}");
    }
    assert_eq!(client.call(&[b"\0\x16appendBatch\x01\x06\0\x02b\0"]), OK);
    assert_eq!(held(&collector), ["{} b"]);
}

#[test]
fn thrift_skips_what_it_does_not_know_and_names_an_unknown_method() {
    let collector = holding("thrift", "");
    let mut stream = collector.port.connect().unwrap();
    let mut call = |message: &[u8]| {
        stream
            .write_all(&[&(message.len() as u32).to_be_bytes(), message].concat())
            .unwrap();
        let mut len = [0; 4];
        stream.read_exact(&mut len).unwrap();
        let mut reply = vec![0; u32::from_be_bytes(len) as usize];
        stream.read_exact(&mut reply).unwrap();
        reply
    };
    assert!(call(b"\x82\x21\x01\x04ship\0").starts_with(b"\x82\x61\x01\x04ship"));
    assert!(
        call(b"\x82\x21\x02\x0bappendBatch\x19\xfc\xff\xff\xff\xff\x07").starts_with(b"\x82\x61")
    );
    let reply = call(b"\x82\x21\x03\x06append\x1c\x1b\x01\x88\x01k\x01v\x18\x02hi\x18\x01\xff\0\0");
    assert_eq!(reply, b"\x82\x41\x03\x06append\x05\0\0\0");
    assert_eq!(held(&collector), ["{k=v} hi"]);
}

#[test]
fn absurd_lengths_and_bombs_end_their_connections_in_bounded_memory() {
    let numbers = |numbers: &[u32]| Vec::from_iter(numbers.iter().flat_map(|it| it.to_be_bytes()));
    let bomb = |head: &[u32]| {
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&numbers(head)).unwrap();
        std::io::copy(&mut std::io::repeat(0).take(200 << 20), &mut encoder).unwrap();
        encoder.finish().unwrap()
    };
    let deflate = "compression-type = deflate";
    for (kind, more, bytes) in [
        ("avro", "", numbers(&[1, u32::MAX])),
        ("avro", "", numbers(&[1, 1, i32::MAX as u32])),
        ("avro", "", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("thrift", "", numbers(&[i32::MAX as u32])),
        ("thrift", "", numbers(&[4, 0x7fff_ffff])),
        ("avro", deflate, bomb(&[1, 1, 1 << 30])),
        ("avro", deflate, bomb(&[1, 1 << 28])),
        ("avro", deflate, numbers(&[1, 1, 0])),
    ] {
        let mut collector = holding(kind, more);
        let mut stream = collector.port.connect().unwrap();
        let _ = stream.write_all(&bytes);
        assert!(is_closed(stream));
        assert!(collector.agent.process().peak_data_bytes() < 32 << 20);
        let is_told = |agent: &harness::Agent| agent.log().contains("closed for what they sent: 1");
        collector.agent.wait_until("it says so", is_told);
    }
}

#[test]
fn the_filter_decides_before_anything_is_read() {
    for (rules, is_admitted) in [
        ("allow:name:localhost,deny:ip:*", true),
        ("deny:ip:10.*", true),
        ("deny:ip:127.0.0.?,allow:ip:*", false),
        ("deny:name:local*", false),
        ("allow:ip:10.*", false),
    ] {
        let collector = holding("avro", &format!("ipFilter = true\nipFilterRules = {rules}"));
        match is_admitted {
            true => assert_eq!(Flume::connect(&collector.port).append(0..1), OK),
            false => assert!(is_closed(collector.port.connect().unwrap()), "{rules}"),
        }
    }
}
