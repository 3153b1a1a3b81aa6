//! What one source reads, and from where.

use harness::{Config, KillLoop, Readback, event, scaled, wait_until, while_feeding};

use crate::cluster::CLUSTER;
use crate::judge::{Record, Topic, assert_each_once};
use crate::relay::{self, Mishap};
use crate::site::{FILE, NONE, Site, Slow, source};

fn reading(topic: &str, more: &str, sink: &str) -> Site {
    Site::new(&source(&CLUSTER.judge.broker, topic, more), sink)
}

/// The events in the channel of an agent with no sink, without their times.
fn held(site: &Site) -> Vec<String> {
    let shown = |mut event: harness::Dumped| {
        event
            .headers
            .entry("timestamp".into())
            .and_modify(|time| time.replace_range(1.., ""));
        event.to_string()
    };
    site.agent.dump().into_iter().map(shown).collect()
}

/// The session outlasts the test's patience, so no start can have waited for a dead member.
#[test]
fn kills_lose_and_repeat_nothing_and_no_session_is_waited_out() {
    let mut topic = CLUSTER.judge.create("source-kills", "3");
    let mut site = reading(
        "source-kills",
        "kafka.consumer.session.timeout.ms = 600000",
        FILE,
    );
    let sent = while_feeding(&mut Slow(&mut topic), || {
        KillLoop::new().kill(scaled(25), &mut site.agent, |_| site.output.progress());
    });
    site.agent.drain();
    assert_each_once(&site.output.tally(sent));
    site.agent.inspect().channel("c1").assert_delivered(sent);
    assert_eq!(topic.lag("source-kills"), 0);
}

#[test]
fn its_own_offset_counts_when_the_group_has_not_heard_of_it() {
    let (topic, relay) = (CLUSTER.judge.create("unheard", "1"), CLUSTER.relay());
    let mut site = Site::new(&source(&relay.address(), "unheard", ""), FILE);
    topic.append(0..10);
    relay.spoil(relay::OFFSET_COMMIT, Mishap::Swallow, true, || {
        site.agent.start()
    });
    site.agent.kill();
    assert_eq!(topic.lag("unheard"), 10);
    relay.heal();
    topic.append(10..20);
    site.agent.drain();
    topic.judge.order("rewind unheard unheard");
    site.agent.drain();
    site.output.tally(20).assert_exact();
    assert_eq!(topic.lag("unheard"), 0);
}

#[test]
fn only_committed_records_are_read_and_no_lag_is_left() {
    let topic = CLUSTER.judge.create("committed", "1");
    let mut site = reading("committed", "", FILE);
    site.agent.start();
    topic.produce("abort", [Record::of("aborted")]);
    topic.produce(
        "commit",
        (0..3).map(|number| Record::of(event::body(number))),
    );
    topic.produce("abort", [Record::of("aborted")]);
    site.wait_until_settled(3);
    wait_until("the group has no lag", || topic.lag("committed") == 0);
    site.agent.terminate();
    site.agent.drain();
    site.output.tally(3).assert_exact();
}

#[test]
fn events_have_flumes_headers() {
    let topic = CLUSTER.judge.create("headers", "1");
    let tagged = Record {
        headers: "é".into(),
        ..Record::of("two\nlines").keyed("k")
    };
    topic.produce("plain", [tagged, Record::default()]);
    let mut site = reading("headers", "header.mine = tag\ntopicHeader = from", NONE);
    site.agent.start();
    site.wait_until_accepted(2);
    let expected = [
        "{from=headers, key=k, mine=é, offset=0, partition=0, timestamp=1} two\nlines",
        "{from=headers, offset=1, partition=0, timestamp=1} ",
    ];
    assert_eq!(held(&site), expected);
}

#[test]
fn a_flume_event_keeps_its_headers_and_any_other_value_is_a_dead_letter() {
    let topic = CLUSTER.judge.create("events", "1");
    let values = [
        "\x04\x0atopic\x02t\x0coffset\x029\0\x02a",
        "plain text",
        "\0\x02b",
    ];
    topic.produce("plain", values.map(Record::of));
    let mut site = reading("events", "useFlumeEventFormat = true", NONE);
    site.agent.start();
    site.wait_until_accepted(3);
    let expected = [
        "{offset=9, partition=0, timestamp=1, topic=t} a",
        "{offset=2, partition=0, timestamp=1, topic=events} b",
    ];
    assert_eq!(held(&site), expected);
    site.assert_dead_letters(&[("plain text", "not a Flume event")]);
}

#[test]
fn latest_means_from_the_first_run_on_in_any_topic_or_partition() {
    let old = CLUSTER.judge.create("since.old", "1");
    CLUSTER.judge.create("not.since.old", "1").append(90..91);
    old.append(91..99);
    let more = r"kafka.consumer.auto.offset.reset = latest
                 kafka.topics.regex = since\\.\\p{Lower}+
                 kafka.consumer.metadata.max.age.ms = 300";
    let mut site = reading("since", more, FILE);
    site.agent.start();
    wait_until("it has joined", || old.judge.members("since") == [1]);
    site.agent.kill();
    old.judge.order("grow since.old 3");
    old.append(0..30);
    site.agent.start();
    site.wait_until_settled(30);
    CLUSTER.judge.create("since.new", "1").append(30..40);
    site.wait_until_settled(40);
    assert_each_once(&site.output.tally(40));
}

const NO_CREATION: &str = "kafka.consumer.allow.auto.create.topics = false";

/// Deletes the topic, and makes it again.
fn remake(name: &str) -> Topic {
    CLUSTER.judge.order(&format!("delete {name}"));
    let order = format!("create {name} 1");
    wait_until("the name is free", || {
        CLUSTER.judge.try_order(&order, Vec::new()).is_ok()
    });
    CLUSTER.judge.topic(name)
}

#[test]
fn a_topic_that_was_made_anew_is_read_from_its_start() {
    CLUSTER.judge.create("anew", "1").append(900..905);
    let more = format!("{NO_CREATION}\nkafka.consumer.auto.offset.reset = latest");
    let mut site = reading("anew", &more, FILE);
    site.agent.drain();
    // While it is stopped: before it has read anything, and then with fewer records than before.
    for numbers in [0..10, 10..15] {
        remake("anew").append(numbers);
        site.agent.drain();
    }
    site.agent.start();
    CLUSTER.judge.topic("anew").append(15..20);
    site.wait_until_settled(20);
    remake("anew").append(20..50);
    site.wait_until_settled(50);
    // It tells the group of its old offset once more as it stops.
    let topic = remake("anew");
    site.agent.terminate();
    topic.append(50..100);
    site.agent.drain();
    site.output.tally(100).assert_exact();
}

#[test]
fn a_further_topic_and_a_new_name_leave_the_others_as_they_were() {
    let [first, _] = ["first", "second"].map(|name| CLUSTER.judge.create(name, "1"));
    let latest = "kafka.consumer.auto.offset.reset = latest\n";
    let mut site = reading("first", latest, FILE);
    site.agent.drain();
    first.append(0..10);
    site.agent.drain();
    first.judge.order("rewind first first");
    first.judge.order("grow first 2");
    first.append(10..30);
    let both = source(
        &first.judge.broker,
        "first",
        &format!("{latest}kafka.topics = first, second"),
    );
    let config = Config::new()
        .source("renamed", "c1", &both)
        .channel("c1", "type = file");
    site.agent
        .configure(&config.sink("k1", "c1", &site.output.properties()));
    site.agent.drain();
    assert_each_once(&site.output.tally(30));
}

#[test]
fn offsets_that_are_gone_are_reported() {
    let topic = CLUSTER.judge.create("trimmed", "1");
    let mut site = reading("trimmed", "", FILE);
    topic.append(0..5);
    site.agent.drain();
    topic.append(100..107);
    topic.append(5..10);
    topic.judge.order("trim trimmed 12");
    topic.judge.order("delete-groups trimmed");
    site.agent.start();
    site.wait_until_told(&["topic trimmed, 7 offsets were deleted before they were read"]);
    site.wait_until_settled(10);
    site.output.tally(10).assert_exact();
    assert!(site.agent.log().contains("the group has no offset"));
}

#[test]
fn a_topic_that_is_not_there_is_reported_and_then_read() {
    let mut site = reading("later", NO_CREATION, FILE);
    site.agent.start();
    site.wait_until_told(&["topic later is read once it exists"]);
    CLUSTER.judge.create("later", "1").append(0..5);
    site.wait_until_settled(5);
    site.output.tally(5).assert_exact();
}
