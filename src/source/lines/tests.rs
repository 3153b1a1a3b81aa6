//! The events of an input must not depend on where its reads end.

use encoding_rs::{GB18030, UTF_16BE, UTF_16LE};

use super::*;
use crate::java_regex::JavaRegex;

/// The bodies of `input`, which arrives `step` bytes at a time and is then finished.
fn bodies(format: &Format, input: &[u8], step: usize, max_events: usize) -> Vec<Vec<u8>> {
    let format = format.of_input(input);
    let mut found = Vec::new();
    let (mut offset, mut in_long_line, mut size) = (0, false, 0);
    while offset < input.len() {
        let end = match size > input.len() {
            true => End::Final,
            false => End::Open { settled: 0 },
        };
        let bytes = Bytes::copy_from_slice(&input[offset..size.min(input.len())]);
        let block = Block {
            bytes,
            offset: offset as u64,
            in_long_line,
            end,
        };
        let cut = format.cut(&block, max_events).unwrap();
        assert!(cut.consumed > 0 || end != End::Final);
        let events = cut.batch.iter().flat_map(Batch::events);
        found.extend(events.map(|event| event.body().to_vec()));
        (offset, in_long_line) = (offset + cut.consumed, cut.in_long_line);
        size += if cut.consumed == 0 { step } else { 0 };
    }
    found
}

#[track_caller]
fn assert_events(format: &Format, input: &[u8], expected: &[&str]) {
    let expected: Vec<_> = expected.iter().map(|body| body.as_bytes()).collect();
    for step in 1..=input.len() {
        for max_events in [1, usize::MAX] {
            let found = bodies(format, input, step, max_events);
            assert_eq!(found, expected, "{step} bytes at a time");
        }
    }
}

fn decoding(charset: Charset) -> Format {
    Format {
        charset: Some(charset),
        ..Format::default()
    }
}

fn grouping(pattern: &str, joins_next: bool, max_lines: usize) -> Format {
    let pattern = JavaRegex::new(pattern).unwrap();
    let multiline = Some(Multiline {
        pattern,
        negate: false,
        joins_next,
        max_lines,
    });
    Format {
        multiline,
        ..Format::default()
    }
}

#[test]
fn a_cr_does_what_the_source_says_wherever_reads_end() {
    let input = "\u{feff}a\r\n\r\n😀\rb\nc".as_bytes();
    let with = |cr| Format {
        cr,
        ..Format::default()
    };
    assert_events(&with(Cr::Dropped), input, &["\u{feff}a", "", "😀\rb", "c"]);
    assert_events(
        &with(Cr::Stays),
        input,
        &["\u{feff}a\r", "\r", "😀\rb", "c"],
    );
    assert_events(
        &with(Cr::EndsLine),
        input,
        &["\u{feff}a", "", "😀", "b", "c"],
    );
}

#[test]
fn declared_charsets_decode_wherever_reads_end() {
    // In UTF-16 the second line's characters hold the byte of LF.
    let (text, lines) = (
        "\u{feff}a😀\r\n\u{a00}\u{100}\u{a0a}\nb",
        ["a😀", "\u{a00}\u{100}\u{a0a}", "b"],
    );
    for encoding in [UTF_16LE, UTF_16BE, GB18030] {
        let charset = Charset::Named(encoding);
        assert_events(&decoding(charset), &charset.encode(text), &lines);
    }
    let little = Charset::Named(UTF_16LE).encode(text);
    assert_events(&decoding(Charset::Utf16), &little, &lines);
    assert_events(&decoding(Charset::Latin1), b"\x80\xe9\n", &["\u{80}é"]);
}

#[test]
fn a_bad_byte_never_cuts_off_a_line() {
    let input = b"a\xffb\n\xe2\nc\n";
    let unchanged = bodies(&Format::default(), input, 3, usize::MAX);
    assert_eq!(unchanged, [&b"a\xffb"[..], b"\xe2", b"c"]);
    let with = |bad_bytes| Format {
        bad_bytes,
        ..decoding(Charset::UTF_8)
    };
    assert_events(
        &with(BadBytes::Replace),
        input,
        &["a\u{fffd}b", "\u{fffd}", "c"],
    );
    assert_events(&with(BadBytes::Ignore), input, &["ab", "", "c"]);
}

#[test]
fn failing_on_a_bad_byte_first_gives_the_lines_before_it() {
    let format = Format {
        bad_bytes: BadBytes::Fail,
        ..decoding(Charset::UTF_8)
    };
    let cut = |bytes: &'static [u8], offset| {
        let block = Block {
            bytes: bytes.into(),
            offset,
            in_long_line: false,
            end: End::Final,
        };
        format.cut(&block, 10).map(|cut| cut.consumed)
    };
    assert_eq!(cut(b"a\nb\xff\n", 0), Ok(2));
    assert_eq!(cut(b"b\xff\n", 2), Err(Undecodable { offset: 3 }));
}

#[test]
fn a_long_line_is_split_or_cut_between_characters_and_spares_its_neighbours() {
    let input = "12345678\nabcdefg😀hijklmnop\nz\n".as_bytes();
    let with = |long_lines| Format {
        max_line_bytes: 8,
        long_lines,
        ..Format::default()
    };
    let pieces = ["12345678", "abcdefg", "😀hijk", "lmnop", "z"];
    assert_events(&with(LongLines::Split), input, &pieces);
    assert_events(
        &with(LongLines::Truncate),
        input,
        &["12345678", "abcdefg", "z"],
    );
}

#[test]
fn a_limit_in_characters_adds_no_empty_event() {
    let format = Format {
        max_line_chars: Some(2),
        ..decoding(Charset::UTF_8)
    };
    assert_events(
        &format,
        "éé\n\nabcde\n".as_bytes(),
        &["éé", "", "ab", "cd", "e"],
    );
}

#[test]
fn lines_join_the_neighbour_that_the_pattern_names_up_to_the_limit() {
    let input = b"a\n 1\n 2\nb\nc\n 3\n";
    assert_events(
        &grouping(r"^\s", false, 9),
        input,
        &["a\n 1\n 2", "b", "c\n 3"],
    );
    assert_events(
        &grouping(r"^\s", false, 2),
        input,
        &["a\n 1", " 2", "b", "c\n 3"],
    );
    assert_events(
        &grouping(",$", true, 9),
        b"a,\nb,\nc\nd\n",
        &["a,\nb,\nc", "d"],
    );
}

#[test]
fn container_fragments_join_by_stream_with_nothing_inserted() {
    let format = Format {
        container: Some(Container::Auto),
        ..Format::default()
    };
    let cri = b"t stdout P a \nt stderr P x\nt stdout F b\nt stderr F y\nstray\nt stdout P c\n";
    assert_events(&format, cri, &["a b", "xy", "stray", "c"]);
    let docker = br#"{"log":"a\"","stream":"stdout"}
{"log":"x\r\n","stream":"stderr","time":"t"}
{"log":"\u00e9\n","stream":"stdout"}
"#;
    assert_events(&format, docker, &["a\"é", "x"]);
}

#[test]
fn a_trace_in_one_stream_is_not_broken_by_the_other() {
    let format = Format {
        container: Some(Container::Cri),
        ..grouping(r"^\s", false, 9)
    };
    let input = b"t stderr F a\nt stdout F x\nt stderr P  1\nt stdout F y\nt stderr F 2\n";
    assert_events(&format, input, &["a\n 12", "x", "y"]);
}
