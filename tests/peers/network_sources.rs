//! The sources that listen make the same events and give the same answers as Flume's, wherever
//! Flume does no harm.

use std::fs;
use std::io::{Read, Write};
use std::net::Shutdown;

use harness::{Agent, Config, Http, Port, Readback, RolledFiles, Scratch};

use crate::BINARY;
use crate::flume::Flume;

// In Flume the priority and the version of a message leak into later ones that have none. So the
// messages come in this order.

const UNREADABLE: &str = "\
no priority
<x>text
<>text
404 not found
<13>a vendor's text
";

/// Messages on which Flume's two parsers differ, or one of them does harm.
const ONLY_CLASSIC: &str = "\
<13>Jan  1 22:14:15 host a line from Windows\r
<13>Jan  1 22:14:15 ::1 an address for a name
<13>Jan  1 22:14:15 host
<1234>text
<13>2003-10-11T22:14:15 host no zone
<13>Jan 1 22:14:15 host one blank
<34>Jan  1 22:14:15 mymachine su: 'su root' failed
<13>Jul 15 02:04:05 web-1.example.com tag[12]: é
";
const ONLY_MULTIPORT: &str = "\
<13>1 2003-10-11T22:14:15.5+01:00 - a line from Windows\r
<13>2003-10-11T22:14:15 no zone
";

const READABLE: &str = "\
<0>2003-08-24T05:14:15+05:30 host no version
<165>1 2003-10-11T22:14:15Z 10.0.0.1 app - ID47 [a b=\"c\"] text
<165>1 2003-08-24T05:14:15-07:00 host app 1 - - text
<191>1 2003-10-11T22:14:15Z host\x20
";

const REQUESTS: &[&str] = &[
    r#"[{"headers": {"a": "1", "b": "é"}, "body": "é\t\u00e9\ud83d\ude00\ud83d\/"}, {"body": "2"}]"#,
    r#"[{"headers": {"n": 12.50, "m": -0, "t": TRUE}, "body": 1e3, "other": [{"x": null}]}]"#,
    "/* a */ [{body = 'x\\'' ; headers => {a: b}} # b\n ; {body: null} ; {headers: null}]",
    r#"[{"body": "first", "body": "second"}]"#,
    "\u{feff}[{body: marked}]",
    "[]",
    "",
    "null",
    "[null]",
    "[{},]",
    "{}",
    "[[]]",
    "[1]",
    "[{}] x",
    "[{body: a,}]",
    "[{body: [1]}]",
    "[{body: 'a}]",
    r"[{body: '\x'}]",
    "[{body: a b}]",
    "[{headers: {a: {}}}]",
    "[{headers: {a: 1, a: 2}}]",
    "[{headers: a}]",
];

/// Has `send` talk to Flume and to this agent, and compares what it returns and the `events`.
fn assert_same(kind: &str, properties: &str, events: u64, send: impl Fn(&Port) -> String) {
    let (dir, port) = (Scratch::new(), Port::free());
    let output = RolledFiles::new(dir.join("out"));
    fs::create_dir(output.dir()).unwrap();
    let config = Config::new()
        .source("r1", "c1", &(port.source(kind) + properties))
        .channel("c1", "type = memory");

    let sink = output.properties() + "sink.serializer = header_and_text";
    let mut flume = Flume::start(&dir, &config.clone().sink("k1", "c1", &sink));
    flume.wait_until("it listens", || is_bound(&port));
    let their_answers = send(&port);
    flume.wait_until("it has delivered", || output.count() >= events);
    flume.terminate();
    let mut theirs = Vec::new();
    (output.read(&mut |line| theirs.push(sort_headers(&String::from_utf8_lossy(line))))).unwrap();

    let mut agent = Agent::new(BINARY, &dir, &config);
    agent.start();
    agent.wait_until_logged("listens on");
    assert_eq!(send(&port), their_answers);
    agent.terminate();
    let ours = Vec::from_iter(agent.dump().iter().map(ToString::to_string));
    assert_eq!(ours.join("\n"), theirs.join("\n"));
}

/// It asks the kernel, since to bind or to send would disturb Flume.
fn is_bound(port: &Port) -> bool {
    let address = format!("0100007F:{:04X}", port.number);
    let tables = ["tcp", "tcp6", "udp", "udp6"].into_iter();
    let text: String =
        (tables.flat_map(|it| fs::read_to_string(format!("/proc/net/{it}")))).collect();
    let mut sockets = text
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()));
    // The states are those of a TCP socket that listens and of a UDP socket.
    sockets.any(|fields| fields[1].ends_with(&address) && ["0A", "07"].contains(&fields[3]))
}

fn sort_headers(line: &str) -> String {
    let (headers, body) = line[1..].split_once("} ").unwrap();
    let mut headers = Vec::from_iter(headers.split(", "));
    headers.sort();
    format!("{{{}}} {body}", headers.join(", "))
}

fn over_tcp(bytes: &[u8]) -> impl Fn(&Port) -> String {
    move |port| {
        let (mut stream, mut answers) = (port.connect().unwrap(), String::new());
        stream.write_all(bytes).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        stream.read_to_string(&mut answers).unwrap();
        answers
    }
}

fn over_udp(lines: &str) -> impl Fn(&Port) -> String {
    move |port| {
        let socket = port.datagrams();
        for line in lines.split_inclusive('\n') {
            socket.send(line.as_bytes()).unwrap();
        }
        String::new()
    }
}

#[test]
fn netcat_is_as_in_flume() {
    assert_same("netcat", "", 3, over_tcp("hi\r\n\né\n".as_bytes()));
    let properties = "encoding = ISO-8859-1\nack-every-event = false";
    assert_same("netcat", properties, 1, over_tcp(b"caf\xe9\n"));
    assert_same(
        "netcat",
        "max-line-length = 4",
        1,
        over_tcp("ééé\nabcd".as_bytes()),
    );
}

#[test]
fn netcatudp_is_as_in_flume() {
    let sender = Port::free();
    assert_same("netcatudp", "remoteAddress = from", 4, |port| {
        let socket = std::net::UdpSocket::bind(sender.address()).unwrap();
        for datagram in ["a\n", "b\r\n", "\n", "c"] {
            socket.send_to(datagram.as_bytes(), port.address()).unwrap();
        }
        String::new()
    });
}

#[test]
fn syslogtcp_and_syslogudp_are_as_in_flume() {
    let text = [UNREADABLE, ONLY_CLASSIC, READABLE].concat();
    let events = text.lines().count() as u64;
    let senders = "clientIPHeader = ip\nclientHostnameHeader = name";
    for properties in [
        senders,
        "keepFields = all",
        "keepFields = priority version timestamp hostname",
    ] {
        assert_same("syslogtcp", properties, events, over_tcp(text.as_bytes()));
    }
    assert_same("syslogudp", senders, events, over_udp(&text));
    assert_same(
        "syslogtcp",
        "",
        2,
        over_tcp(b"<13>- host no time\n\n<13>1 - - no host\n"),
    );
}

#[test]
fn a_format_of_ones_own_is_as_in_flume() {
    let properties = r"format.regex = <(\\d+)>(\\d)?@(\\S+ \\S+) (\\S+): (.*)
        format.search = ^(\\d+)/(\\d+)
        format.replace = $2.$1
        format.dateFormat = dd.MM/yyyy HH:mm";
    let text = b"<13>@10/11/2003 22:14 h: CR\r\n<13>@10/11/2003 22:14 h: own\n<8>- h usual\n";
    assert_same("syslogtcp", properties, 3, over_tcp(text));
}

#[test]
fn multiport_syslogtcp_is_as_in_flume() {
    let text = [UNREADABLE, ONLY_MULTIPORT, READABLE].concat();
    for properties in ["portHeader = port", "keepFields = version hostname"] {
        let events = text.lines().count() as u64;
        assert_same(
            "multiport_syslogtcp",
            properties,
            events,
            over_tcp(text.as_bytes()),
        );
    }
}

#[test]
fn the_json_handler_is_as_in_flume() {
    assert_same("http", "", 10, |port| {
        let status = |start, charset, body: &[u8]| {
            let mut http = Http::connect(port).unwrap();
            let declared = format!("Content-Type: application/json; charset={charset}");
            http.send(start, &[&declared], body).unwrap();
            let status = http.answer().unwrap().0;
            format!("{start} {charset} {}: {status}\n", body.escape_ascii())
        };
        let utf16 = Vec::from_iter("[{body: é}]".encode_utf16().flat_map(u16::to_be_bytes));
        let utf32 = "[{body: é}]"
            .chars()
            .flat_map(|c| u32::from(c).to_be_bytes());
        let posts = REQUESTS
            .iter()
            .map(|it| status("POST /", "utf-8", it.as_bytes()));
        let methods = ["GET /a", "PUT /", "DELETE /", "OPTIONS /", "TRACE /"];
        let methods = methods.map(|start| status(start, "utf-8", b"[]"));
        let charsets = [
            status("POST /", "UTF-16", &utf16),
            status("POST /", "UTF-32", &Vec::from_iter(utf32)),
            status("POST /", "ISO-8859-1", b"[]"),
        ];
        posts.chain(methods).chain(charsets).collect()
    });
}

#[test]
fn the_blob_handler_is_as_in_flume() {
    let handler = "handler = org.apache.flume.sink.solr.morphline.BlobHandler";
    assert_same("http", handler, 3, |port| {
        let requests = [
            (
                "POST /?a=1&a=2&b=%C3%A9+x&c",
                &["Content-Type: text/plain"][..],
                "text",
            ),
            ("POST /", &[], "[not json"),
            ("GET /?only=this", &[], ""),
        ];
        let statuses = requests.map(|(start, headers, body)| {
            let mut http = Http::connect(port).unwrap();
            http.send(start, headers, body.as_bytes()).unwrap();
            http.answer().unwrap().0
        });
        format!("{statuses:?}")
    });
}
