//! A stream gives the same messages however it arrives, and each gives an event that keeps its end.

#![no_main]

use flume_wal::config::Value;
use flume_wal::source::lines::Charset;
use flume_wal::source::net::{Framer, Framing, Part};
use flume_wal::source::syslog::{Dialect, Format, Keep, Parser};
use jiff::tz::TimeZone;
use libfuzzer_sys::fuzz_target;

const NOW_MS: u64 = 1_800_000_000_000;
const LIMIT_BYTES: usize = 100;

fn messages(stream: &[u8], step: usize) -> Vec<(Vec<u8>, Part)> {
    let (mut framer, mut found) = (Framer::new(Framing::Syslog, LIMIT_BYTES), Vec::new());
    let mut each = |message: &[u8], part| found.push((message.to_vec(), part));
    for piece in stream.chunks(step) {
        framer.feed(piece, &mut each);
        assert!(framer.held_bytes() <= LIMIT_BYTES);
    }
    framer.finish(true, &mut each);
    found
}

fuzz_target!(|stream: &[u8]| {
    let found = messages(stream, usize::MAX);
    assert_eq!(found, messages(stream, 1 + stream.len() % 7));
    for dialect in [Dialect::Classic, Dialect::Multiport] {
        let mut parser = Parser::new(Format {
            dialect,
            keep: Keep::parse("none").unwrap(),
            zone: TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap(),
            charset: Charset::UTF_8,
            custom: None,
        });
        for (message, part) in &found {
            let line = message.strip_suffix(b"\n").unwrap_or(message);
            let mut is_kept = line.is_empty();
            parser.parse(message, *part, NOW_MS, |body, _| {
                is_kept = !body.is_empty() && (message.ends_with(body) || line.ends_with(body));
            });
            assert!(is_kept);
        }
    }
});
