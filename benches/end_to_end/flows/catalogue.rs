//! Every flow that is timed.

use std::io::{self, Write};

use super::flow::{Client, Floor, Flow, Hop, Lanes, MAIN, Proof, Rival, Sink, Source};
use super::{codecs, steps};
use crate::input::Shape;

pub fn all() -> Vec<Flow> {
    [
        inputs(),
        sources(),
        network(),
        steps::all(),
        serializers(),
        sinks(),
        // These leave this process large, and a child's peak memory starts at its parent's.
        codecs::all(),
        hops(),
    ]
    .concat()
}

#[rustfmt::skip]
fn inputs() -> Vec<Flow> {
    let of = |name, shape| Flow { name, shape, ..MAIN };
    vec![
        MAIN,
        Flow { slowness: 2, ..of("input/20-byte lines", Shape::Short) },
        of("input/64 KB lines", Shape::Long),
        of("input/JSON", Shape::Json),
        of("input/Chinese", Shape::Chinese),
        // Fluent Bit fails to convert this input.
        Flow { steps: "inputCharset = GBK", wrapping: ("gbk", gbk), suits_flume: false, rival: Rival::None,
            ..of("input/Chinese in GBK", Shape::Chinese) },
        Flow { steps: r"multiline.pattern = ^\\s
            multiline.timeout = 100", suits_flume: false, ..of("input/multi-line events", Shape::Traces) },
        Flow { name: "input/CRI records", steps: "containerFormat = auto", wrapping: ("cri", cri), suits_flume: false, ..MAIN },
        Flow { name: "input/a cold file", source: Source::Cold, ..MAIN },
        Flow { name: "shape/a cold backlog", source: Source::Backlog, ..ALONE },
        Flow { name: "shape/fan-out to 8", lanes: Lanes::Copies(8), slowness: 4, ..MAIN },
        Flow { name: "shape/50 flows", lanes: Lanes::Apart(50), ..MAIN },
        Flow { name: "shape/syncs of 10 ms", has_slow_disk: true, ..MAIN },
        Flow { name: "shape/syncs of 10 ms, fan-out to 8", has_slow_disk: true, lanes: Lanes::Copies(8), slowness: 4, ..MAIN },
    ]
}

/// Only Flume has the like.
pub const FLUME_ONLY: Flow = Flow {
    rival: Rival::None,
    ..MAIN
};
pub const ALONE: Flow = Flow {
    suits_flume: false,
    ..FLUME_ONLY
};

#[rustfmt::skip]
fn sources() -> Vec<Flow> {
    let from = |name, source| Flow { name, source, ..MAIN };
    vec![
        from("source/TAILDIR, 2,000 files", Source::Tailed(2000)),
        from("source/spooldir", Source::Spooled(1)),
        from("source/spooldir, 2,000 files", Source::Spooled(2000)),
        from("source/exec", Source::Command),
        Flow { shape: Shape::Bare, slowness: 2, rival: Rival::None, ..from("source/seq", Source::Generated("seq", "totalEvents")) },
        Flow { steps: "size = 189", proof: Proof::Books, rival: Rival::None,
            ..from("source/stress", Source::Generated("org.apache.flume.source.StressSource", "maxTotalEvents")) },
        Flow { floor: Floor::Client, rival: Rival::None, ..from("source/Kafka", Source::Kafka) },
    ]
}

#[rustfmt::skip]
fn network() -> Vec<Flow> {
    let from = |name, kind, client| Flow { name, source: Source::Network(kind, client), ..MAIN };
    let syslog = |module, flow| Flow { wrapping: ("syslog", syslog), rival: Rival::Rsyslog(module), ..flow };
    let udp = |flow| Flow { slowness: 5, floor: Floor::Socket, ..flow };
    let http = |name, clients, events| Flow { wrapping: ("event", event), ..from(name, "http", Client::Requests(clients, events)) };
    let lone = |flow| Flow { slowness: 400, floor: Floor::Syncs, ..flow };
    vec![
        from("network/netcat", "netcat", Client::Stream),
        // Flume takes many seconds to accept so many at once.
        Flow { slowness: 10, floor: Floor::Socket, suits_flume: false, rival: Rival::None, ..from("network/netcat, 1,000 waiting clients", "netcat", Client::Waiting(1000)) },
        lone(Flow { rival: Rival::None, ..from("network/netcat, one event at a time", "netcat", Client::Waiting(1)) }),
        udp(Flow { wrapping: MAIN.wrapping, rival: Rival::Rsyslog("imudp"), ..from("network/netcatudp", "netcatudp", Client::Datagrams) }),
        syslog("imptcp", from("network/syslogtcp", "syslogtcp", Client::Stream)),
        syslog("imptcp", from("network/multiport_syslogtcp", "multiport_syslogtcp", Client::Stream)),
        Flow { shape: Shape::Short, slowness: 5, ..syslog("imptcp", from("network/multiport_syslogtcp, 20-byte lines", "multiport_syslogtcp", Client::Stream)) },
        udp(syslog("imudp", from("network/syslogudp", "syslogudp", Client::Datagrams))),
        http("network/http", 8, 1000),
        Flow { shape: Shape::Chinese, ..http("network/http, Chinese", 8, 1000) },
        Flow { wrapping: ("odd-event", odd_event), slowness: 2, ..http("network/http, a new header name on each", 8, 1000) },
        lone(http("network/http, one event at a time", 1, 1)),
    ]
}

#[rustfmt::skip]
fn hops() -> Vec<Flow> {
    const AVRO: Hop = Hop { kind: "avro", settings: "", round_trip_ms: 0, senders: 1 };
    let over = |name, hop| Flow { name, hop: Some(hop), ..MAIN };
    vec![
        over("tiers/avro", AVRO),
        Flow { shape: Shape::Short, slowness: 4, ..over("tiers/avro, 20-byte lines", AVRO) },
        Flow { shape: Shape::Long, ..over("tiers/avro, 64 KB lines", AVRO) },
        Flow { steps: steps::UUID, rival: steps::RIVAL_UUID, ..over("tiers/avro, a UUID on each", AVRO) },
        over("tiers/avro, 50 ms round trip", Hop { round_trip_ms: 50, ..AVRO }),
        // Fluent Bit all but stops when it forwards over TLS.
        Flow { rival: Rival::None, ..over("tiers/avro, TLS", Hop { settings: "ssl = true", ..AVRO }) },
        Flow { slowness: 2, floor: Floor::Codec(codecs::deflate), ..over("tiers/avro, deflate", Hop { settings: "compression-type = deflate", ..AVRO }) },
        Flow { suits_flume: false, rival: Rival::None, ..over("tiers/avro, 1,000 senders", Hop { senders: 1000, ..AVRO }) },
        over("tiers/thrift", Hop { kind: "thrift", ..AVRO }),
    ]
}

#[rustfmt::skip]
fn serializers() -> Vec<Flow> {
    let rolled = |name, more| Flow { name, sink: Sink::Rolled(more), proof: Proof::Books, ..FLUME_ONLY };
    let headers = Proof::Rewritten(|line| Some(line.strip_prefix("{id=")?.split_once("} ")?.1.into()));
    vec![
        rolled("serializer/text, no newline", "sink.serializer.appendNewline = false"),
        Flow { steps: steps::UUID, rival: steps::RIVAL_UUID, proof: headers,
            ..rolled("serializer/header_and_text, a UUID on each", "sink.serializer = header_and_text") },
        rolled("serializer/avro_event", "sink.serializer = avro_event"),
        Flow { sink: Sink::Local("hdfs.fileType = SequenceFile"), ..rolled("serializer/SequenceFile", "") },
    ]
}

#[rustfmt::skip]
fn sinks() -> Vec<Flow> {
    let to = |name, sink| Flow { name, sink, ..MAIN };
    let server = |name, sink| Flow { name, sink, proof: Proof::Books, floor: Floor::Client, ..FLUME_ONLY };
    let files = |name, more, events, slowness| Flow { name, sink: Sink::Local(more), slowness, floor: Floor::Files(events), ..FLUME_ONLY };
    vec![
        Flow { steps: steps::TIMESTAMP, ..to("sink/hdfs, local, by the hour", Sink::Local("hdfs.path = ~/%Y%m%d/%H")) },
        files("sink/hdfs, local, files of 1,000", "hdfs.rollCount = 1000", 1000, 1),
        files("sink/hdfs, local, files of 10", "hdfs.rollCount = 10", 10, 20),
        // Flume takes too long to open so many.
        Flow { steps: steps::KEYED, suits_flume: false, ..files("sink/hdfs, local, 5,000 open files", "hdfs.path = ~/%{key}\nhdfs.maxOpenFiles = 5001", 200, 1) },
        server("sink/hdfs, HDFS", Sink::Hdfs),
        Flow { suits_flume: false, ..server("sink/hdfs, S3", Sink::S3) },
        server("sink/Kafka", Sink::Kafka),
        Flow { shape: Shape::Short, slowness: 10, ..server("sink/Kafka, 20-byte lines", Sink::Kafka) },
        Flow { lanes: Lanes::Kafka, proof: Proof::Lines, ..server("sink/file_roll, from a Kafka channel", Sink::Rolled("")) },
        Flow { slowness: 50, floor: Floor::Socket, rival: Rival::None, ..to("sink/http, one event a request", Sink::Http("")) },
        Flow { suits_flume: false, ..to("sink/http, 1,000 a request", Sink::Http("linesPerRequest = 1000")) },
        Flow { proof: Proof::Books, ..to("sink/logger", Sink::Logger) },
        Flow { proof: Proof::Books, ..to("sink/null", Sink::Null) },
        Flow { rival: Rival::None, ..to("sink/a Java class", Sink::Java) },
    ]
}

fn gbk(_: u64, line: &[u8], out: &mut dyn Write) -> io::Result<()> {
    out.write_all(&encoding_rs::GBK.encode(&String::from_utf8_lossy(line)).0)?;
    writeln!(out)
}

fn cri(number: u64, line: &[u8], out: &mut dyn Write) -> io::Result<()> {
    let line = String::from_utf8_lossy(line);
    writeln!(out, "2026-03-14T10:00:00.{number:09}Z stdout F {line}")
}

/// RFC 3164 messages from 50 hosts, whose time moves on every 100 messages.
fn syslog(number: u64, line: &[u8], out: &mut dyn Write) -> io::Result<()> {
    let (minute, second, host) = (number / 6000 % 60, number / 100 % 60, number % 50);
    let line = String::from_utf8_lossy(line);
    writeln!(
        out,
        "<134>Mar 14 10:{minute:02}:{second:02} web-{host} {line}"
    )
}

fn event(_: u64, line: &[u8], out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        "{}",
        serde_json::json!({"body": String::from_utf8_lossy(line)})
    )
}

fn odd_event(number: u64, line: &[u8], out: &mut dyn Write) -> io::Result<()> {
    let (name, body) = (format!("h{number}"), String::from_utf8_lossy(line));
    writeln!(
        out,
        "{}",
        serde_json::json!({"headers": {name: "1"}, "body": body})
    )
}
