//! Interceptors, selectors and serializers give what Flume's give for the same lines.

use std::fs;

use harness::{Agent, Config, KillLoop, RolledFiles, Scratch, files_under};

use crate::BINARY;
use crate::flume::Flume;
use crate::java::ask;

const SAMPLE: &str = include_str!("../../conf/sample/access.log");

const SOURCE: &str = r#"
    interceptors = host name fixed kept gone quiet mask fields
    interceptors.host.type = host
    interceptors.name.type = host
    interceptors.name.useIP = false
    interceptors.name.hostHeader = machine
    interceptors.fixed.type = static
    interceptors.fixed.key = x1
    interceptors.kept.type = static
    interceptors.kept.key = host
    interceptors.gone.type = remove_header
    interceptors.gone.matching = x\\d
    interceptors.quiet.type = regex_filter
    interceptors.quiet.regex = (?i)GET /STATIC/(?!keep)
    interceptors.quiet.excludeEvents = true
    interceptors.mask.type = search_replace
    interceptors.mask.searchPattern = ^(\\d+\\.\\d+)[.\\d]*|\\s*"-"
    interceptors.mask.replaceString = $12\\$é
    interceptors.fields.type = regex_extractor
    interceptors.fields.regex = \\[(.+?)] ".*" (\\d{3})
    interceptors.fields.serializers = time status
    interceptors.fields.serializers.status.name = status
    interceptors.fields.serializers.time.name = timestamp
    interceptors.fields.serializers.time.type = org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer
    interceptors.fields.serializers.time.pattern = dd/MMM/yyyy:HH:mm:ss Z
    selector.type = multiplexing
    selector.header = status
    selector.mapping.200 = c1
    selector.mapping.404 = c2
    selector.default = c1 c2
"#;

/// What Avro's reader finds in each file of `outputs`.
fn read_avro<'a>(outputs: impl IntoIterator<Item = &'a RolledFiles>) -> Vec<String> {
    let files = outputs.into_iter().flat_map(RolledFiles::files);
    ask(&Vec::from_iter(files.map(|file| {
        vec!["avro".into(), file.display().to_string()]
    })))
}

#[test]
fn a_chain_of_interceptors_routes_and_serializes_as_in_flume() {
    let dir = Scratch::new();
    let input = dir.join("access.log");
    // The last line reaches both channels.
    fs::write(&input, format!("{SAMPLE}END\n")).unwrap();
    let [ours, theirs] =
        ["ours", "theirs"].map(|side| ["1", "2"].map(|n| RolledFiles::new(dir.join(side).join(n))));
    let config = |outputs: &[RolledFiles; 2]| {
        let tail = format!(
            "type = TAILDIR\nfilegroups = f\nfilegroups.f = {}\n",
            input.display()
        );
        // Flume reads its configuration as ISO-8859-1.
        let source = tail + &SOURCE.replace('é', r"\u00e9");
        let mut config = Config::new().source("r1", "c1 c2", &source);
        for (n, output) in (1..).zip(outputs) {
            fs::create_dir_all(output.dir()).unwrap();
            let sink = output.properties() + "sink.serializer = avro_event\nsink.rollInterval = 0";
            let channel = format!("c{n}");
            config = config
                .channel(&channel, "type = memory\ncapacity = 10000")
                .sink(&format!("k{n}"), &channel, &sink);
        }
        config
    };
    let mut flume = Flume::start(&dir, &config(&theirs));
    Agent::new(BINARY, &dir, &config(&ours)).drain();
    let has_end = |file: &std::path::PathBuf| {
        fs::read(file)
            .unwrap()
            .windows(3)
            .any(|bytes| bytes == b"END")
    };
    flume.wait_until("it has delivered", || {
        files_under(&dir.join("theirs"))
            .into_iter()
            .filter(has_end)
            .count()
            == 2
    });
    flume.terminate();

    let read = read_avro(ours.iter().chain(&theirs));
    assert!(read[0].contains("status=200, timestamp=") && read[1].contains("status=404"));
    assert_eq!(read[..2], read[2..]);
}

#[test]
fn avros_own_reader_reads_every_codec_after_kills() {
    let dir = Scratch::new();
    let codecs = ["null", "deflate", "snappy", "bzip2", "xz", "zstandard"];
    let outputs = codecs.map(|codec| RolledFiles::new(dir.join(codec)));
    let mut config = Config::new().source("r1", &codecs.join(" "), "type = seq");
    for (codec, output) in codecs.iter().zip(&outputs) {
        let sink =
            format!("sink.serializer = avro_event\nsink.serializer.compressionCodec = {codec}");
        config = config.channel(codec, "type = file\ncapacity = 2000").sink(
            codec,
            codec,
            &(output.properties() + &sink),
        );
    }
    let mut agent = Agent::new(BINARY, &dir, &config);
    let event_bytes = |_: &Agent| {
        let sizes = outputs[0]
            .files()
            .into_iter()
            .map(|file| fs::metadata(file).unwrap().len());
        sizes.map(|size| size.saturating_sub(200)).sum()
    };
    KillLoop::new().kill(30, &mut agent, event_bytes);
    agent.drain();

    let sent = agent.books("null").accepted_events;
    let expected = String::from_iter((0..sent).map(|number| format!("{{}} {number}\n")));
    let mut read = read_avro(&outputs).into_iter();
    for (codec, output) in codecs.iter().zip(&outputs) {
        let files = Vec::from_iter(read.by_ref().take(output.files().len()));
        assert!(files.iter().all(|file| file.starts_with(codec)));
        let events = files.iter().map(|file| file.split_once('\n').unwrap().1);
        assert!(String::from_iter(events) == expected, "{codec}");
    }
}
