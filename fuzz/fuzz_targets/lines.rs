//! The line reader consumes any input in any format, and plain lines come out as they went in.

#![no_main]

use bytes::Bytes;
use flume_wal::config::Value;
use flume_wal::java_regex::JavaRegex;
use flume_wal::source::lines::{Block, Charset, Container, Cr, End, Format, Multiline};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|input: &[u8]| {
    let [choice, step, input @ ..] = input else {
        return;
    };
    let format = format(*choice);
    let format = format.of_input(input);
    let (mut offset, mut in_long_line, mut size) = (0, false, 0);
    let mut text = Vec::new();
    while offset < input.len() {
        let end = match size > input.len() {
            true => End::Final,
            false => End::Open { settled: 0 },
        };
        let block = Block {
            bytes: Bytes::copy_from_slice(&input[offset..size.min(input.len())]),
            offset: offset as u64,
            in_long_line,
            end,
        };
        let cut = format.cut(&block, 3).expect("bad bytes are replaced");
        assert!(cut.consumed > 0 || end != End::Final);
        text.extend(cut.batch.iter().flat_map(|batch| batch.text().to_vec()));
        (offset, in_long_line) = (offset + cut.consumed, cut.in_long_line);
        if cut.consumed == 0 {
            size += usize::from(*step) + 1;
        }
    }
    if *choice == 0 {
        let unterminated = input.last().is_some_and(|&last| last != b'\n');
        assert_eq!(text, [input, &b"\n"[..usize::from(unterminated)]].concat());
    }
});

fn format(choice: u8) -> Format {
    let on = |bit: u8| choice >> bit & 1 == 1;
    let charset = ["", "UTF-8", "UTF-16", "GB18030"][usize::from(choice & 3)];
    Format {
        charset: Charset::parse(charset).ok(),
        cr: if on(2) { Cr::EndsLine } else { Cr::Stays },
        max_line_bytes: if on(3) { 16 } else { 1 << 20 },
        container: (on(4) && !on(2)).then_some(Container::Auto),
        multiline: (on(5) && !on(2)).then(|| Multiline {
            pattern: JavaRegex::new("^ ").expect("a valid pattern"),
            negate: false,
            joins_next: on(6),
            max_lines: 4,
        }),
        offset_header: on(7),
        ..Format::default()
    }
}
