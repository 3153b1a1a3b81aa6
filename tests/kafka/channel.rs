//! The Kafka channel.

use harness::{KillLoop, Readback, scaled, while_feeding};

use crate::cluster::CLUSTER;
use crate::judge::Record;
use crate::site::{FILE, HTTP, NONE, Site, Slow, channel, sink, source};

#[test]
fn kills_lose_and_repeat_nothing_on_either_side() {
    let topic = CLUSTER.judge.create("through", "1");
    let mut site = Site::with_channel(FILE, &channel(&topic.judge.broker, "through", ""), FILE);
    let sent = while_feeding(&mut Slow(&mut site.input), || {
        KillLoop::new().kill(scaled(10), &mut site.agent, |_| site.output.progress());
    });
    site.agent.drain();
    site.output.tally(sent).assert_exact();
    for log in ["c1", "c1.fetched"] {
        site.agent.inspect().channel(log).assert_delivered(sent);
    }
}

#[test]
fn headers_pass_from_an_agent_with_no_sink_to_one_with_no_source() {
    let (broker, end) = (
        &CLUSTER.judge.broker,
        CLUSTER.judge.create("tiers-end", "1"),
    );
    let mut first = Site::with_channel(HTTP, &channel(broker, "tiers", ""), NONE);
    assert_eq!(first.agent.run("check", &["--strict"]).code, Some(0));
    first.agent.start();
    first.post(["body key=k a=1"]);
    first.wait_until_settled(1);
    let sink = sink(broker, "tiers-end", "useFlumeEventFormat = true");
    Site::with_channel(NONE, &channel(broker, "tiers", ""), &sink)
        .agent
        .drain();
    for record in [CLUSTER.judge.topic("tiers").records(), end.records()].concat() {
        assert_eq!(record.key.unwrap(), b"k");
        assert_eq!(
            record.value.unwrap(),
            b"\x04\x02a\x021\x06key\x02k\0\x08body"
        );
    }
    assert_eq!(end.records().len(), 1);
}

#[test]
fn other_programs_read_and_write_bare_bodies_under_the_old_names() {
    let topic = CLUSTER.judge.create("bare", "1");
    topic.append(0..5);
    let old = format!(
        "type = org.apache.flume.channel.kafka.KafkaChannel\nbrokerList = {}\ntopic = bare\ngroupId = old
         parseAsFlumeEvent = false",
        topic.judge.broker
    );
    let mut site = Site::with_channel(FILE, &old, FILE);
    site.input.append(5..10);
    site.agent.drain();
    site.output.tally(10).assert_exact();
    topic.tally(10).assert_exact();
    assert_eq!(topic.lag("old"), 0);
}

#[test]
fn no_loop_arises_through_a_kafka_channel() {
    let broker = &CLUSTER.judge.broker;
    let [from, to] = ["far-in", "far-out"].map(|name| CLUSTER.judge.create(name, "1"));
    from.produce("plain", [Record::of("a")]);
    let (source, sink) = (source(broker, "far-in", ""), sink(broker, "far-out", ""));
    Site::with_channel(&source, &channel(broker, "far", ""), &sink)
        .agent
        .drain();
    assert_eq!([from.values(), to.values()], [["a"], ["a"]]);
}

#[test]
fn a_sink_does_not_feed_the_topic_of_its_own_channel() {
    let (broker, topic) = (&CLUSTER.judge.broker, CLUSTER.judge.create("circle", "1"));
    topic.produce("plain", [Record::of("a")]);
    let channel = channel(broker, "circle", "parseAsFlumeEvent = false");
    let mut site = Site::with_channel(NONE, &channel, &sink(broker, "circle", ""));
    site.agent.drain();
    site.assert_dead_letters(&[("a", "would go back")]);
    assert_eq!(topic.values(), ["a"]);
}

#[test]
fn latest_skips_what_was_there_but_none_of_the_agents_own_events() {
    let topic = CLUSTER.judge.create("own", "1");
    topic.append(50..55);
    let channel = channel(
        &topic.judge.broker,
        "own",
        "parseAsFlumeEvent = false\nreadSmallestOffset = false",
    );
    let mut site = Site::with_channel(FILE, &channel, FILE);
    site.input.append(0..10);
    site.agent.drain();
    site.output.tally(10).assert_exact();
}
