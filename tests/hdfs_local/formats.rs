//! The bytes of each type of file. `tests/hdfs` has Hadoop read them.

use crate::Posted;
use crate::flow::Place;

const RECORDS: &str = "serializer = org.apache.flume.sink.hdfs.AvroEventSerializer$Builder";

#[test]
fn a_sequence_file_has_each_events_time_and_body() {
    let mut posted = Posted::start("hdfs.fileType = SequenceFile\nhdfs.writeFormat = Text");
    posted.post("timestamp", &[("72057594037927937", "hi"), ("soon", "no")]);
    assert_eq!(posted.stop(), 1);
    let bytes = posted.out.read(&posted.out.files());
    let header =
        b"SEQ\x06\x21org.apache.hadoop.io.LongWritable\x19org.apache.hadoop.io.Text\0\0\0\0\0\0";
    let (marker, rest) = bytes.strip_prefix(header).unwrap().split_at(16);
    let record = b"\0\0\0\x0b\0\0\0\x08\x01\0\0\0\0\0\0\x01\x02hi\xff\xff\xff\xff";
    assert_eq!(rest, [record, marker].concat());
}

#[test]
fn a_compressed_stream_holds_the_serializers_text() {
    let mut posted = Posted::start(
        "hdfs.fileType = CompressedStream\nhdfs.codeC = GzipCodec\nserializer = header_and_text",
    );
    posted.post("k", &[("v", "a"), ("-", "b")]);
    posted.stop();
    assert_eq!(posted.out.contents(), ["FlumeData.N.gz: {k=v} a\n{} b\n"]);
}

#[test]
fn avro_records_go_into_a_file_for_each_schema_unless_they_do_not_fit_theirs() {
    let mut posted = Posted::start(RECORDS);
    let (text, number) = (r#""string""#, r#""int""#);
    let events = [
        (text, "\x02a"),
        (number, "\x04"),
        (text, "\x04a"),
        (text, "\x02b"),
        ("{", ""),
        ("-", ""),
    ];
    posted.post("flume.avro.schema.literal", &events);
    assert_eq!(posted.stop(), 3);
    let mut files = posted.out.contents();
    files.sort_by_key(|file| file.contains(text));
    assert_eq!(files.len(), 2);
    assert!(files[0].contains(number) && files[0].contains("\x02\x02\x04"));
    assert!(files[1].contains("\x04\x08\x02a\x02b"));
}

#[test]
fn a_sender_can_name_only_a_schema_file_that_is_at_hand() {
    let mut posted = Posted::start(&format!(
        "{RECORDS}\nhdfs.path = ~/records\nserializer.schemaURL = ~/own"
    ));
    for name in ["own", "other", "other.avsc"] {
        posted.out.put(name, r#""string""#);
    }
    let url = |name| format!("{}/{name}", posted.out.uri());
    let trap = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let far = format!("http://{}/a.avsc", trap.local_addr().unwrap());
    let urls = [
        "-".into(),
        url("own"),
        url("other.avsc"),
        url("other"),
        url("absent.avsc"),
        far,
    ];
    posted.post(
        "flume.avro.schema.url",
        &urls.each_ref().map(|url| (url.as_str(), "\x02a")),
    );
    assert_eq!(posted.stop(), 3);
    trap.set_nonblocking(true).unwrap();
    assert!(trap.accept().is_err());
}
