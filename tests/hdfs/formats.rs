//! Hadoop's readers, and Avro's, judge every type of file.

use std::fs;

use harness::event;

use crate::cluster::{Hdfs, PLAIN};
use crate::flow::{Flow, NEVER_ROLLING, Place};

const CODECS: [(&str, &str); 9] = [
    ("gzip", ".gz"),
    ("bzip2", ".bz2"),
    ("default", ".deflate"),
    ("deflate", ".deflate"),
    ("snappy", ".snappy"),
    ("lz4", ".lz4"),
    ("zstandard", ".zst"),
    ("lzo", ".lzo_deflate"),
    ("lzop", ".lzo"),
];

/// More than one chunk, and many blocks.
const EVENTS: u64 = 15_000;

#[track_caller]
fn assert_reads(hdfs: &Hdfs, sink: &str, extension: &str, line_start: &str) {
    let mut flow = Flow::with(
        hdfs,
        "headers.f1.timestamp = 7",
        "",
        &format!("{NEVER_ROLLING}{sink}"),
    );
    flow.send(EVENTS);
    flow.agent.drain();
    let files = hdfs.files();
    assert!(
        files.len() == 1 && files[0].ends_with(extension),
        "{sink}: {files:?}"
    );
    let lines = (0..EVENTS).flat_map(|n| [line_start.into(), event::lines(n..n + 1)]);
    assert!(
        hdfs.read(&files) == lines.collect::<Vec<_>>().concat(),
        "{sink}"
    );
    hdfs.remove(&files);
}

#[test]
fn a_compressed_stream_of_each_codec_is_read() {
    let hdfs = Hdfs::on(&PLAIN);
    for (codec, extension) in CODECS {
        assert_reads(
            &hdfs,
            &format!("hdfs.fileType = CompressedStream\nhdfs.codeC = {codec}"),
            extension,
            "",
        );
    }
}

#[test]
fn a_sequence_file_of_each_class_and_codec_is_read_in_splits() {
    let hdfs = Hdfs::on(&PLAIN);
    for (codec, extension) in [("none", "")].iter().chain(&CODECS[..8]) {
        for (format, line_start) in [("Text", "Text 7 "), ("Writable", "BytesWritable 7 ")] {
            let sink = format!(
                "hdfs.fileType = SequenceFile\nhdfs.filePrefix = seq\nhdfs.codeC = {codec}\nhdfs.writeFormat = {format}"
            );
            assert_reads(&hdfs, &sink, extension, line_start);
        }
    }
}

#[test]
fn avro_events_are_read() {
    let hdfs = Hdfs::on(&PLAIN);
    for (sink, extension) in [
        ("serializer.compressionCodec = snappy", ""),
        ("hdfs.fileType = CompressedStream\nhdfs.codeC = gzip", ".gz"),
    ] {
        assert_reads(
            &hdfs,
            &format!("serializer = avro_event\nhdfs.filePrefix = avro\n{sink}"),
            extension,
            "",
        );
    }
}

#[test]
fn avro_records_are_read_with_the_schema_that_the_sink_found_on_hdfs() {
    let hdfs = Hdfs::on(&PLAIN);
    hdfs.put(
        "schema",
        r#"{"type": "record", "name": "Line", "fields": [{"name": "body", "type": "bytes"}]}"#,
    );
    let sink = "serializer = org.apache.flume.sink.hdfs.AvroEventSerializer$Builder
        serializer.schemaURL = ~/schema\nserializer.compressionCodec = deflate\nhdfs.filePrefix = avro";
    let mut flow = Flow::new(&hdfs, &format!("{NEVER_ROLLING}{sink}"));
    fs::write(flow.input.path(), "\x06one\n\x08four\n").unwrap();
    flow.agent.drain();
    assert_eq!(hdfs.read(&hdfs.files()[..1]), b"one\nfour\n");
}
