//! Where the sink puts events, what their records hold, and which become dead letters.

use harness::Readback;

use crate::cluster::CLUSTER;
use crate::judge::Record;
use crate::site::{FILE, HTTP, Site, sink, source};

/// An agent that has got these events and has settled them all.
fn ship<S: AsRef<str>>(topic: &str, more: &str, events: &[S]) -> Site {
    let mut site = Site::new(HTTP, &sink(&CLUSTER.judge.broker, topic, more));
    site.agent.start();
    site.post(events);
    site.wait_until_settled(events.len() as u64);
    site.agent.inspect().channel("c1").assert_balanced();
    site
}

#[test]
fn keys_land_in_the_partitions_that_java_chooses() {
    let [ours, javas] = ["keys", "keys-java"].map(|name| CLUSTER.judge.create(name, "7"));
    let keys = Vec::from_iter((0..60).map(|n| "käy".repeat(n % 5) + &"0123456789"[..n % 11]));
    let chosen = javas.produce("plain", keys.iter().map(|key| Record::of("").keyed(&**key)));
    let events = Vec::from_iter(
        (0..)
            .zip(&keys)
            .map(|(at, key)| format!("{at:02} key={key}")),
    );
    ship("keys", "kafka.producer.compression.type = zstd", &events);
    let mut records = ours.records();
    records.sort_by_key(|record| record.value.clone());
    let found = records
        .into_iter()
        .map(|it| (it.partition, it.key.unwrap()));
    assert_eq!(
        Vec::from_iter(found),
        Vec::from_iter(chosen.into_iter().zip(keys.into_iter().map(Vec::from)))
    );
}

#[test]
fn headers_and_escapes_choose_topics_which_are_created_on_first_use() {
    let events = [
        "a app=x timestamp=1000000000000",
        "b topic=chosen",
        "c app=y timestamp=1100000000000",
    ];
    ship("by-%{app}-%Y", "", &events);
    for (topic, value) in [("by-x-2001", "a"), ("chosen", "b"), ("by-y-2004", "c")] {
        assert_eq!(CLUSTER.judge.topic(topic).values(), [value]);
    }
    ship("fixed", "allowTopicOverride = false", &["d topic=chosen"]);
    assert_eq!(CLUSTER.judge.topic("fixed").values(), ["d"]);
}

#[test]
fn a_record_has_the_partition_time_and_headers_that_are_asked_for() {
    let topic = CLUSTER.judge.create("shaped", "3");
    let more =
        "defaultPartitionId = 1\npartitionIdHeader = p\ntimestampHeader = t\nheader.mine = theirs";
    ship(
        "shaped",
        more,
        &["a t=soon other=x", " p=2 t=1000000000000 mine=é key=k"],
    );
    let mut records = topic.records();
    records.sort_by_key(|record| record.partition);
    assert!(std::mem::take(&mut records[0].time_ms) > 1_700_000_000_000);
    let shaped = Record {
        partition: 2,
        time_ms: 1_000_000_000_000,
        headers: "theirs=é;".into(),
        ..Record::of("").keyed("k")
    };
    assert_eq!(
        records,
        [
            Record {
                partition: 1,
                ..Record::of("a")
            },
            shaped
        ]
    );
}

#[test]
fn the_flume_event_format_is_a_bare_avro_record() {
    ship("avro", "useFlumeEventFormat = true", &["body a=1"]);
    assert_eq!(
        CLUSTER.judge.topic("avro").values(),
        ["\x02\x02a\x021\0\x08body"]
    );
}

#[test]
fn what_can_never_go_becomes_a_dead_letter_and_the_rest_flows() {
    let topic = CLUSTER.judge.create("strays", "2");
    let (huge, largest) = ("h".repeat(1 << 20), "l".repeat((1 << 20) - 100));
    let events = [
        "a",
        &huge,
        "b p=x",
        "c p=2",
        "d topic=../é",
        "e topic=__consumer_offsets",
        &largest,
        "f",
    ];
    let site = ship(
        "strays",
        "partitionIdHeader = p\ndefaultPartitionId = 0",
        &events,
    );
    assert!(topic.values() == ["a", &largest, "f"]);
    site.assert_dead_letters(&[
        ("hhh", "max.request.size"),
        ("b", "not the number"),
        ("c", "no such partition"),
        ("d", "whose name is not"),
        ("e", "whose name is not"),
    ]);
}

#[test]
fn a_topics_own_limit_costs_only_the_records_that_are_over_it() {
    for (name, more) in [("narrow", ""), ("narrow-loose", "exactlyOnce = false")] {
        let topic = CLUSTER.judge.create(name, "1 max.message.bytes 20000");
        let event = |n: usize| match n % 300 {
            7 => "x".repeat(30_000 - n),
            _ => format!("{n:0200}"),
        };
        let events = Vec::from_iter((0..900).map(event));
        let site = ship(name, more, &events);
        site.assert_dead_letters(&[("xxx", "max.message.bytes"); 3]);
        let mut values = topic.values();
        if !more.is_empty() {
            values.sort();
        }
        assert!(
            values.iter().eq(events.iter().filter(|it| it.len() == 200)),
            "{name}"
        );
    }
}

#[test]
fn a_record_that_a_topic_finds_invalid_costs_only_itself() {
    let topic = CLUSTER
        .judge
        .create("compacted", "1 cleanup.policy compact");
    let events = [
        "a key=1",
        "b",
        "c key=2",
        "d key=3 t=9000000000000",
        "e key=4",
    ];
    let site = ship("compacted", "timestampHeader = t", &events);
    assert_eq!(topic.values(), ["a", "c", "e"]);
    site.assert_dead_letters(&[("b", "invalid"), ("d", "invalid")]);
}

#[test]
fn a_partition_that_the_configuration_names_is_waited_for() {
    let topic = CLUSTER.judge.create("few", "1");
    let mut site = Site::new(
        FILE,
        &sink(&CLUSTER.judge.broker, "few", "defaultPartitionId = 1"),
    );
    site.input.append(0..5);
    site.agent.start();
    site.wait_until_told(&["defaultPartitionId is 1"]);
    topic.judge.order("grow few 2");
    site.wait_until_settled(5);
    topic.tally(5).assert_exact();
}

#[test]
fn kafka_to_kafka_never_writes_back_and_keeps_binary_keys() {
    let broker = &CLUSTER.judge.broker;
    let [from, to, other] =
        ["loop-in", "loop-out", "other"].map(|it| CLUSTER.judge.create(it, "1"));
    let key = b"\xff\0\xfe";
    from.produce("plain", [Record::of("a").keyed(key)]);
    let mut site = Site::new(
        &source(broker, "loop-in", ""),
        &sink(broker, "loop-out", ""),
    );
    site.agent.drain();
    assert_eq!(to.records()[0].key.as_deref(), Some(&key[..]));

    // The usual way round Flume's loop goes on working.
    let rename = "interceptors = i\ninterceptors.i.type = static\ninterceptors.i.key = topic
                  interceptors.i.value = other\ninterceptors.i.preserveExisting = false";
    site.configure(
        &source(broker, "loop-in", rename),
        "type = file",
        &sink(broker, "loop-out", ""),
    );
    from.produce("plain", [Record::of("b")]);
    site.agent.drain();

    site.configure(
        &source(broker, "loop-in", ""),
        "type = file",
        &sink(broker, "%{topic}", ""),
    );
    from.produce("plain", [Record::of("c")]);
    site.agent.drain();
    site.assert_dead_letters(&[("c", "would go back")]);
    assert_eq!(
        [from, to, other].map(|topic| topic.values().concat()),
        ["abc", "a", "b"]
    );
}

#[test]
fn a_whole_event_does_not_go_back_to_the_topic_of_an_earlier_hop() {
    let (broker, whole) = (&CLUSTER.judge.broker, "useFlumeEventFormat = true");
    let topics = ["hop-1", "hop-2", "hop-3"].map(|name| CLUSTER.judge.create(name, "1"));
    topics[0].produce("plain", [Record::of("a")]);
    Site::new(&source(broker, "hop-1", ""), &sink(broker, "hop-2", whole))
        .agent
        .drain();
    assert_eq!(topics[1].records().len(), 1);
    Site::new(&source(broker, "hop-2", whole), &sink(broker, "hop-3", ""))
        .agent
        .drain();
    assert_eq!([topics[0].values(), topics[2].values()], [["a"], ["a"]]);
}

#[test]
fn an_event_does_not_go_back_to_its_topic_after_an_avro_or_a_thrift_hop() {
    let broker = &CLUSTER.judge.broker;
    for kind in ["avro", "thrift"] {
        let [from, to] =
            ["in", "out"].map(|end| CLUSTER.judge.create(&format!("{kind}-{end}"), "1"));
        let (port, whole) = (harness::Port::free(), "useFlumeEventFormat = true");
        let mut collector = Site::new(&port.source(kind), &sink(broker, &to.name, whole));
        collector.agent.start();
        from.produce("plain", [Record::of("a")]);
        Site::new(&source(broker, &from.name, ""), &port.sink(kind))
            .agent
            .drain();
        collector.wait_until_settled(1);
        assert_eq!(from.values(), ["a"]);
        let passed = to.values();
        assert!(
            passed.len() == 1 && !passed[0].contains("origin"),
            "{passed:?}"
        );
    }
}

#[test]
fn deleting_one_topic_does_not_hold_up_another() {
    let mut site = ship("day-%{day}", "", &["a day=1"]);
    CLUSTER.judge.order("delete day-1");
    site.post(["b day=2"]);
    site.wait_until_settled(2);
    assert!(!site.agent.log().contains("store a marker"));
    assert_eq!(CLUSTER.judge.topic("day-2").values(), ["b"]);
}
