//! Files that are dropped into a directory.

use std::fs::{self, File};
use std::io::Write;

use std::time::{Duration, SystemTime};

use flume_wal::source::spooldir::decode_container;
use harness::{Readback, files_under};

use crate::site::{Site, run_in};

fn source(more: &str) -> String {
    format!("type = spooldir\nspoolDir = IN/\n{more}")
}

fn names(site: &Site) -> Vec<String> {
    let relative = |path: &std::path::PathBuf| {
        path.strip_prefix(&site.input)
            .unwrap()
            .display()
            .to_string()
    };
    files_under(&site.input).iter().map(relative).collect()
}

#[test]
fn each_policy_puts_a_finished_file_away_and_none_reads_it_twice() {
    for (policy, left) in [
        ("fileSuffix = .done", &["d/a.done"][..]),
        ("deletePolicy = IMMEDIATE", &[]),
        (
            "trackingPolicy = tracker_dir\ntrackerDir = t",
            &["d/a", "t/d/a.COMPLETED"],
        ),
    ] {
        let mut site = Site::new(&source(&format!(
            "recursiveDirectorySearch = true\n{policy}"
        )));
        site.append("d/a", "\u{feff}one\r\ntwo");
        site.agent.drain();
        site.agent.drain();
        assert_eq!(site.lines(), ["\u{feff}one\r", "two"], "{policy}");
        assert_eq!(names(&site), left);
    }
}

#[test]
fn files_are_selected_by_name_and_read_by_age() {
    for (order, expected) in [("oldest", ["c", "a", "b"]), ("youngest", ["a", "b", "c"])] {
        let more = format!("includePattern = .?.\nignorePattern = x\nconsumeOrder = {order}");
        let mut site = Site::new(&source(&more));
        for name in ["b", "a", "c", "x", ".h", "long", "d/e"] {
            site.append(name, name);
            let age = Duration::from_secs(if name == "c" { 1 } else { 2 });
            File::open(site.path(name))
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH + age)
                .unwrap();
        }
        site.agent.drain();
        assert_eq!(site.lines(), expected);
    }
}

#[test]
fn a_file_is_put_away_only_once_all_of_it_is_in_the_channel() {
    let mut site = Site::with_channel(&source(""), "type = file\ncapacity = 1000");
    site.log("a", 0..2000);
    site.output.block();
    site.agent.start();
    site.agent.wait_until("the channel fills", |agent| {
        agent.books("c1").accepted_events > 500
    });
    site.agent.kill();
    assert_eq!(names(&site), ["a"]);
    site.output.unblock();
    site.agent.drain();
    assert_eq!(names(&site), ["a.COMPLETED"]);
    site.assert_exact(2000);
}

#[test]
fn troublesome_files_are_named_and_the_others_flow_on() {
    let mut site = Site::new(&source(""));
    site.append("reused.COMPLETED", "earlier\n");
    site.append("reused", "reused\n");
    site.append("bad", b"good\nb\xffd\n");
    site.append("empty", "");
    let mut growing = File::create(site.path("growing")).unwrap();
    growing.write_all(b"gro").unwrap();
    site.agent.start();
    site.wait_for_problem("bad cannot be read: byte 6 is not valid");
    site.wait_for_problem("reused has the name of an earlier file");
    site.wait_for_problem("growing is still being written");
    site.wait_for_problem("empty is empty");
    growing.write_all(b"wn\n").unwrap();
    drop(growing);
    fs::write(site.path("bad"), "good\nmended\n").unwrap();
    site.finish(5);
    let mut lines = site.lines();
    lines.sort();
    assert_eq!(lines, ["", "good", "grown", "mended", "reused"]);
    assert_eq!(
        fs::read(site.path("reused.COMPLETED")).unwrap(),
        b"earlier\n"
    );
    assert!(names(&site).iter().all(|name| name.ends_with(".COMPLETED")));
}

#[test]
fn a_reused_name_is_shipped_although_its_mark_exists() {
    let mut site = Site::new(&source("trackingPolicy = tracker_dir"));
    for text in ["one\n", "another\n"] {
        fs::write(site.path("a"), text).unwrap();
        site.agent.drain();
    }
    assert_eq!(site.lines(), ["one", "another"]);
}

#[test]
fn a_marked_file_is_shipped_again_when_it_is_written_anew_but_not_when_it_is_touched() {
    let mut site = Site::new(&source("trackingPolicy = tracker_dir"));
    site.append("a", "one\n");
    site.agent.drain();
    for (script, lines) in [
        ("touch a", 1),
        ("echo one >a", 2),
        ("echo one >b; mv b a", 3),
    ] {
        run_in(&site.input, script);
        site.agent.drain();
        site.agent.drain();
        assert_eq!(site.lines(), vec!["one"; lines], "{script}");
    }
}

#[test]
fn a_long_marked_file_is_shipped_again_for_one_changed_line_but_not_for_a_doubt() {
    let mut site = Site::new(&source("trackingPolicy = tracker_dir"));
    site.log("a", 0..2000);
    site.agent.drain();
    for (script, times) in [
        ("touch a; sleep 0.1; touch -a a", 1),
        ("sed '200s/0/!/' a >.n; touch .n; cp -p .n a", 2),
        ("cat .n >a", 3),
    ] {
        run_in(&site.input, script);
        site.agent.drain();
        assert_eq!(site.output.count(), 2000 * times, "{script}");
    }
}

#[test]
fn a_spool_directory_that_is_copied_back_repeats_nothing() {
    for options in ["-a", "-r"] {
        let mut site = Site::new(&source("trackingPolicy = tracker_dir"));
        site.append("done", "one\n");
        site.agent.drain();
        site.append("half", b"two\n\xff\n");
        site.agent.drain();
        run_in(
            &site.input,
            &format!("cd ..; mv in old; cp {options} old in"),
        );
        site.agent.drain();
        assert_eq!(site.lines(), ["one", "two"], "{options}");
    }
}

#[test]
fn a_half_read_file_that_is_copied_to_another_name_and_removed_is_read_on() {
    let mut site = Site::new(&source(""));
    site.log("a", 0..1000);
    site.append("a", b"\xff\n");
    site.agent.drain();
    site.log("b", 0..2000);
    fs::remove_file(site.path("a")).unwrap();
    site.agent.drain();
    site.assert_exact(2000);
}

#[test]
fn a_file_that_takes_the_name_of_a_half_read_one_is_read_whole() {
    let mut site = Site::new(&source(""));
    site.append("a", b"header\n\xff\n");
    site.agent.drain();
    fs::remove_file(site.path("a")).unwrap();
    site.append("a", "header\nrow\n");
    site.agent.drain();
    assert_eq!(site.lines(), ["header", "header", "row"]);
    assert!(site.agent.log().contains("the place of a half-read file"));
}

#[test]
fn a_half_read_file_keeps_its_position_when_another_takes_its_name() {
    let mut site = Site::new(&source(""));
    site.append("a", b"one\n\xff\n");
    site.agent.drain();
    site.rename("a", "a.1");
    fs::write(site.path("a.1"), "one\ntwo\n").unwrap();
    site.append("a", "three\n");
    site.agent.drain();
    assert_eq!(site.lines(), ["one", "two", "three"]);
}

#[test]
fn half_a_line_is_given_time_even_after_a_chmod_or_a_rename() {
    let mut site = Site::new(&source(""));
    site.agent.start();
    let written = std::time::Instant::now();
    site.append(".a", "one\ntw");
    let file = File::open(site.path(".a")).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    site.rename(".a", "a");
    site.wait_for(2);
    assert!(written.elapsed() > Duration::from_secs(1));
}

#[test]
fn a_name_with_no_room_for_the_suffix_is_reported_as_that() {
    let mut site = Site::new(&source(""));
    site.append(&"n".repeat(250), "one\n");
    site.agent.drain();
    assert!(site.agent.log().contains("Give it a shorter name"));
}

#[test]
fn charsets_and_lengths_are_as_configured() {
    let long = "x".repeat(5000);
    for (more, input, output) in [
        (
            "inputCharset = GB18030",
            &b"\xd6\xd0\x94\x39\xfc\x36\n"[..],
            "中😀\n".as_bytes(),
        ),
        ("decodeErrorPolicy = ignore", b"a\xffb\n", b"ab\n"),
        (
            "deserializer.outputCharset = ISO-8859-1",
            "é中\n".as_bytes(),
            b"\xe9?\n",
        ),
        (
            "deserializer.maxLineLength = 9\nbufferMaxLineLength = 2",
            b"abc\n",
            b"ab\nc\n",
        ),
        ("", long.as_bytes(), format!("{long}\n").as_bytes()),
    ] {
        let mut site = Site::new(&source(more));
        site.append("a", input);
        site.agent.drain();
        assert_eq!(fs::read(&site.output.files()[0]).unwrap(), output, "{more}");
    }
}

#[test]
fn a_blob_is_one_event_with_the_headers_of_its_file() {
    let mut site = Site::with_headers(&source(
        "basenameHeader = true\n\
         deserializer = org.apache.flume.sink.solr.morphline.BlobDeserializer$Builder",
    ));
    site.append("a", "one\ntwo");
    site.agent.drain();
    assert_eq!(site.lines(), ["{basename=a} one", "two"]);
    assert_eq!(site.agent.books("c1").accepted_events, 1);
}

/// The records and the fingerprint of their schema, as fastavro gives them.
const RECORDS: [&[u8]; 3] = [
    b"\x02\x00\x61\x61\x00\x00",
    b"\xd8\x04\x02\x62\x62\x02\x02\x6b\x06\x00\x01\x02\x00\x00\xc0\x3f\x04\x02\x76\x00\x00\x00",
    b"\x02\x00\x61\x61\x00\x02\x02\x00\x61\x61\x00\x00",
];
const HASH: &str = "e27048bbe6c306b4";

/// Written by fastavro: three records with every kind of type, in blocks of one and two.
fn container(codec: &str) -> Vec<u8> {
    let dir = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/file_sources/avro");
    fs::read(format!("{dir}/{codec}.avro")).unwrap()
}

#[test]
fn avro_records_keep_their_encoding_under_every_codec() {
    let optional = ["bzip2", "xz", "zstandard"]
        .into_iter()
        .filter(|_| cfg!(feature = "codecs"));
    for codec in ["null", "deflate", "snappy"].into_iter().chain(optional) {
        let batches = decode_container(container(codec).into()).unwrap();
        let events: Vec<_> = batches.iter().flat_map(|batch| batch.events()).collect();
        let bodies: Vec<_> = events.iter().map(|event| event.body()).collect();
        assert_eq!(bodies, RECORDS, "{codec}");
        assert_eq!(events[2].header("flume.avro.schema.hash"), Some(HASH));
    }
}

#[test]
fn a_cut_off_avro_file_is_named_and_resumed_once_it_is_whole() {
    let mut site = Site::new(&source("deserializer = AVRO"));
    let whole = container("deflate");
    let (most, rest) = whole.split_at(whole.len() - 5);
    site.append("a", most);
    site.agent.drain();
    assert!(
        site.agent
            .log()
            .contains("an Avro block is damaged or cut off")
    );
    assert_eq!(site.output.count(), 1);
    site.append("a", rest);
    site.agent.drain();
    let expected = RECORDS.map(|record| [record, b"\n"].concat()).concat();
    let output = site
        .output
        .files()
        .into_iter()
        .flat_map(|it| fs::read(it).unwrap());
    assert_eq!(Vec::from_iter(output), expected);
}

#[test]
fn a_shipped_file_is_remembered_while_its_volume_is_away() {
    let mut site = Site::new("type = spooldir\nspoolDir = IN/volume");
    // Its name has no room for the suffix, so it stays as a crash before the rename leaves it.
    site.append(&format!("volume/{}", "a".repeat(250)), "a\n");
    for script in [
        ":",
        "mv volume away; mkdir volume",
        "rmdir volume; mv away volume",
    ] {
        run_in(&site.input, script);
        site.agent.drain();
    }
    assert_eq!(site.lines(), ["a"]);
}
