//! TLS, SASL and permissions, from Java's properties.

use std::fs;

use harness::{Port, Readback};

use crate::cluster::CLUSTER;
use crate::site::{FILE, Site, channel, sink, source};

const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";

/// `lines` for both clients of a Kafka channel.
fn of_both(lines: &str) -> String {
    ["producer", "consumer"]
        .map(|role| of(role, lines))
        .concat()
}

fn of(role: &str, lines: &str) -> String {
    lines
        .lines()
        .map(|line| format!("kafka.{role}.{}\n", line.trim()))
        .collect()
}

/// Has Java write a store with the certificate, and gives its path.
fn store(name: &str, kind: &str, has_key: bool) -> String {
    let (path, own) = (CLUSTER.file(name), &CLUSTER.certificate);
    let key = has_key.then(|| own.signing_key.serialize_der());
    let fields = [own.cert.der().to_vec()].into_iter().chain(key).map(Some);
    CLUSTER
        .judge
        .order_with(&format!("store {kind} {path} changeit"), fields.collect());
    path
}

fn with_password(user: &str, password: &str) -> String {
    format!(
        "security.protocol = SASL_SSL\nsasl.mechanism = PLAIN
         sasl.jaas.config = {PLAIN} username=\"{user}\" password=\"{password}\";
         ssl.truststore.certificates = {}",
        CLUSTER.certificate.cert.pem().replace(['\r', '\n'], " ")
    )
}

/// An agent that sends events through a Kafka channel whose clients have the properties `lines`.
fn through(topic: &str, port: &Port, lines: &str) -> Site {
    let channel = channel(&port.address().to_string(), topic, &of_both(lines));
    let mut site = Site::with_channel(FILE, &channel, FILE);
    site.input.append(0..10);
    site
}

#[track_caller]
fn assert_passes(mut site: Site, options: &[&str]) {
    site.agent.start_with(&[&["--drain"], options].concat());
    assert!(site.agent.wait_for_exit(harness::PATIENCE).status.success());
    site.output.tally(10).assert_exact();
}

#[test]
fn a_client_certificate_from_javas_stores_is_accepted() {
    for (kind, other) in [("JKS", "PKCS12"), ("PKCS12", "JKS")] {
        let lines = format!(
            "security.protocol = SSL\nssl.keystore.type = {kind}
             ssl.keystore.location = {}\nssl.keystore.password = changeit
             ssl.truststore.location = {}\nssl.truststore.password = changeit",
            store(&format!("key.{kind}"), kind, true),
            store(&format!("trust.{other}"), other, false),
        );
        assert_passes(
            through(&format!("mutual-{kind}"), &CLUSTER.tls, &lines),
            &[],
        );
    }
}

#[test]
fn plain_works_over_tls() {
    assert_passes(
        through(
            "plain",
            &CLUSTER.sasl_tls,
            &with_password("trusted", "s3cret word"),
        ),
        &[],
    );
}

#[test]
fn scram_works_with_a_login_file_and_javas_trust_store_option() {
    CLUSTER.judge.order("scram trusted a\"b");
    let file = CLUSTER.file("jaas.conf");
    let module = "org.apache.kafka.common.security.scram.ScramLoginModule";
    fs::write(
        &file,
        format!(
            "KafkaClient {{\n {module} required\n username=trusted\n password=\"a\\\"b\";\n}};\n"
        ),
    )
    .unwrap();
    let site = through(
        "scram",
        &CLUSTER.sasl_tls,
        "security.protocol = SASL_SSL\nsasl.mechanism = SCRAM-SHA-512",
    );
    let login = format!("-Djava.security.auth.login.config={file}");
    let trust = format!(
        "-Djavax.net.ssl.trustStore={}",
        store("shared.jks", "JKS", false)
    );
    assert_passes(site, &[&login, &trust]);
}

#[test]
fn kerberos_works_with_a_keytab_whose_path_means_something_to_a_shell() {
    let keytab = CLUSTER.file("it's $a %{b}.keytab");
    fs::copy(CLUSTER.file("flume.keytab"), &keytab).unwrap();
    let lines = format!(
        "security.protocol = SASL_PLAINTEXT\nsasl.kerberos.service.name = kafka
         sasl.jaas.config = com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true \
         storeKey=true keyTab=\"{keytab}\" principal=\"flume/127.0.0.1@TEST\";"
    );
    let mut site = through("kerberos", &CLUSTER.kerberos, &lines);
    let config = format!("KRB5_CONFIG={}", CLUSTER.file("krb5.conf"));
    let cache = format!("KRB5CCNAME={}", site.dir.join("tickets").display());
    site.agent.wrap(&["env", &config, &cache]);
    assert_passes(site, &[]);
}

#[test]
fn a_wrong_password_or_an_unknown_broker_is_named_and_no_secret_is_shown() {
    let right = with_password("trusted", "s3cret word");
    let (distrusting, _) = right.split_once("ssl.truststore").unwrap();
    let cases = [
        (
            with_password("trusted", "s3cret guess"),
            "Invalid username or password",
        ),
        (
            distrusting.trim_end().to_owned(),
            "certificate verify failed",
        ),
    ];
    let mut sites =
        cases.map(|(lines, words)| (through("refused", &CLUSTER.sasl_tls, &lines), words));
    sites.iter_mut().for_each(|(site, _)| site.agent.start());
    for (site, words) in &mut sites {
        site.wait_until_told(&[words]);
        site.agent.terminate();
        assert!(!site.agent.log().contains("s3cret"));
        assert_eq!(site.agent.inspect().channel("c1").pending_events, 10);
    }
}

#[test]
fn the_sink_names_the_permissions_that_it_lacks_and_those_suffice() {
    let (judge, address) = (&CLUSTER.judge, CLUSTER.sasl_tls.address().to_string());
    let [exact, loose] = ["granted", "granted-loose"].map(|name| judge.create(name, "1"));
    judge.order("allow writer Write Topic granted");
    let login = of("producer", &with_password("writer", "w"));
    let mut site = Site::new(FILE, &sink(&address, "granted", &login));
    site.input.append(0..10);
    site.agent.start();
    site.wait_until_told(&[
        "Write on the transactional ids",
        "`flume-wal-`",
        "exactlyOnce = false",
    ]);

    let mut without = Site::new(
        FILE,
        &sink(&address, "granted-loose", &(login + "exactlyOnce = false")),
    );
    without.input.append(0..10);
    without.agent.drain();
    loose.tally(10).assert_exact();

    for (grant, next) in [
        ("Write Transactional_Id", "GroupAuthorizationFailed"),
        ("Read Group", "TopicAuthorizationFailed"),
    ] {
        judge.order(&format!("allow writer {grant} flume-wal-"));
        site.agent.kill();
        site.agent.start();
        site.wait_for_reason(next);
    }
    judge.order("allow writer Read Topic granted");
    site.wait_until_settled(10);
    exact.tally(10).assert_exact();
}

#[test]
fn the_source_names_the_permissions_that_it_lacks_and_those_suffice() {
    let (judge, address) = (&CLUSTER.judge, CLUSTER.sasl_tls.address().to_string());
    judge.create("guarded", "1").append(0..10);
    let mut site = Site::new(
        &source(
            &address,
            "guarded",
            &of("consumer", &with_password("reader", "r")),
        ),
        FILE,
    );
    site.agent.start();
    site.wait_until_told(&["may not see topic guarded. Grant Read"]);
    judge.order("allow reader Read Topic guarded");
    site.wait_until_told(&["Grant Read on the group guarded"]);
    judge.order("allow reader Read Group guarded");
    site.wait_until_settled(10);
    site.output.tally(10).assert_exact();
}
