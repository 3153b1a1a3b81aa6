//! What `check` makes of Kafka's components. None of it needs a broker.

use std::fs;

use harness::{Config, Scratch};

use crate::{Said, run};

const SERVERS: &str = "kafka.bootstrap.servers = 127.0.0.1:1\n";

fn check(config: Config, options: &str) -> Said {
    let dir = Scratch::new();
    fs::write(dir.join("a.conf"), config.to_string()).unwrap();
    run(&dir, &format!("check -f a.conf {options}"))
}

fn sink(properties: &str, options: &str) -> Said {
    let config = Config::new().channel("c1", "type = memory");
    let kind = "type = org.apache.flume.sink.kafka.KafkaSink";
    check(
        config.sink("k1", "c1", &format!("{kind}\n{properties}")),
        options,
    )
}

fn source(properties: &str) -> Said {
    let config = Config::new()
        .channel("c1", "type = memory")
        .sink("k1", "c1", "type = null");
    let kind = "type = org.apache.flume.source.kafka.KafkaSource";
    check(
        config.source("r1", "c1", &format!("{kind}\n{properties}")),
        "",
    )
}

fn producer(lines: &str) -> String {
    let lines = lines
        .lines()
        .map(|line| format!("kafka.producer.{}\n", line.trim()));
    SERVERS.to_owned() + &String::from_iter(lines)
}

#[track_caller]
fn assert_says(said: &Said, code: i32, words: &str) {
    assert!(
        said.code == code && said.out.contains(words),
        "{words}: {}",
        said.out
    );
}

#[test]
fn the_names_of_flume_1_6_work_and_a_low_acks_is_raised() {
    let old = sink(
        "brokerList = PLAINTEXT://h:1, h:2\ntopic = t\nbatchSize = 5\nrequiredAcks = 1",
        "",
    );
    assert_says(&old, 0, "`requiredAcks` is raised to `all`");
    assert_says(&old, 0, "exactly once\nerrors: 0, warnings: 1");
    assert_says(&sink(&producer("acks = 0"), ""), 0, "`acks` is raised");
    let tuned =
        producer("acks = -1\nlinger.ms = 1\ncompression.type = snappy\nsend.buffer.bytes = -1");
    assert_says(&sink(&tuned, "--strict"), 0, "warnings: 0");
}

#[test]
fn zookeeper_alone_gets_an_error_that_names_the_key_to_add() {
    let old = "zookeeperConnect = 127.0.0.1:1\ntopic = t\ngroupId = g\n";
    assert_says(&source(old), 1, "add `kafka.bootstrap.servers`");
    assert_says(
        &source(&format!("{old}{SERVERS}")),
        0,
        "only in ZooKeeper are not copied",
    );
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let sasl = "security.protocol = SASL_SSL\nsasl.mechanism";
    for (lines, words) in [
        (
            "partitioner.class = com.example.Mine",
            "`partitioner.class`",
        ),
        (
            "interceptor.classes = com.example.Mine",
            "`interceptor.classes`",
        ),
        (
            "compression.type = rar",
            "`compression.type` has a bad value",
        ),
        (
            "retry.backoff.ms = 10s",
            "`retry.backoff.ms` has a bad value",
        ),
        ("security.protocol = TLS", "one of PLAINTEXT, SSL"),
        (
            "security.protocol = SSL\nssl.cipher.suites = X",
            "`ssl.cipher.suites`",
        ),
        (
            "security.protocol = SSL\nssl.enabled.protocols = TLSv1.3",
            "versions of TLS",
        ),
        (&format!("{sasl} = OAUTHBEARER"), "one of GSSAPI, PLAIN"),
        (&format!("{sasl} = PLAIN"), "SASL needs a login"),
        (
            &format!("{sasl} = PLAIN\nsasl.jaas.config = a.Krb5LoginModule required;"),
            "use `PlainLoginModule`",
        ),
        (
            &format!(
                "{sasl} = PLAIN\nsasl.jaas.config = a.PlainLoginModule required password=hush!"
            ),
            "malformed",
        ),
    ] {
        let said = sink(&producer(lines), "");
        assert_says(&said, 1, words);
        assert!(!said.out.contains("hush"));
    }
    assert_says(
        &sink(&producer("lingr.ms = 1"), ""),
        0,
        "kafka.producer.linger.ms`?",
    );
}

#[test]
fn a_protection_is_never_ignored_in_silence() {
    for key in [
        "kafka.security.protocol",
        "kafka.consumer.security.protocol",
        "Kafka.Producer.ssl.protocol",
    ] {
        assert_says(
            &sink(&format!("{SERVERS}{key} = SSL"), ""),
            1,
            "is a security setting",
        );
    }
    assert_says(
        &sink(&producer("ssl.truststore.location = t.jks"), ""),
        0,
        "keys have no effect",
    );
}

#[test]
fn bad_brokers_and_topics_are_errors() {
    assert_says(
        &sink("kafka.bootstrap.servers = host", ""),
        1,
        "`host:port`",
    );
    assert_says(
        &sink(&format!("{SERVERS}kafka.topic = a/b"), ""),
        1,
        "cannot be a topic",
    );
    assert_says(
        &source(&format!("{SERVERS}kafka.topics = a b")),
        1,
        "cannot be a topic",
    );
    assert_says(&source(SERVERS), 1, "kafka.topics` is missing");
}

#[test]
fn a_kafka_channel_is_drawn_as_its_parts() {
    let channel = format!("type = org.apache.flume.channel.kafka.KafkaChannel\n{SERVERS}");
    let config = Config::new()
        .source("r1", "c1", "type = seq")
        .channel("c1", &channel);
    let said = check(config.sink("k1", "c1", "type = null"), "--strict");
    assert_says(
        &said,
        0,
        "r1 (seq) -> c1 (kafka) -> c1.producer (kafka): exactly once",
    );
    assert_says(
        &said,
        0,
        "c1.consumer (kafka) -> c1.fetched (kafka) -> k1 (null): exactly once",
    );
}
