//! TLS with PEM files. tests/interop has Java's stores.

use std::fs;
use std::io::{Read, Write};
use std::sync::Arc;

use harness::{Scratch, event};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::{Collector, Edge};

/// Issues certificates into a folder.
struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    dir: Scratch,
}

impl Authority {
    fn new() -> Authority {
        let mut own = CertificateParams::default();
        own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap();
        let dir = Scratch::new();
        fs::write(dir.join("ca.pem"), issuer.pem()).unwrap();
        Authority { issuer, dir }
    }

    /// The properties of an end that has a certificate for `host`.
    fn issue(&self, host: &str) -> String {
        self.issue_with(CertificateParams::new([host.into()]).unwrap())
    }

    fn issue_with(&self, mut params: CertificateParams) -> String {
        let (key, name) = (KeyPair::generate().unwrap(), fastrand::u64(..).to_string());
        params.use_authority_key_identifier_extension = true;
        let (cert_file, key_file) = (self.dir.join(&name), self.dir.join(name + ".key"));
        fs::write(
            &cert_file,
            params.signed_by(&key, &self.issuer).unwrap().pem(),
        )
        .unwrap();
        fs::write(&key_file, key.serialize_pem()).unwrap();
        format!(
            "ssl = true\nkeystore = {}\nkeystore-key = {}\n",
            cert_file.display(),
            key_file.display()
        )
    }

    /// Those of an end that trusts it.
    fn trust(&self) -> String {
        format!("truststore = {}\n", self.dir.join("ca.pem").display())
    }
}

/// Checks that events arrive, or else that none does and the sender says `refusal`.
#[track_caller]
fn try_hop(kind: &str, source: &str, sink: &str, refusal: Option<&str>) {
    let mut collector = Collector::running(kind, source);
    let mut edge = Edge::new(&format!("{}ssl = true\n{sink}", collector.port.sink(kind)));
    edge.input.append(0..5000);
    edge.agent.start();
    match refusal {
        Some(text) => edge.agent.wait_until_logged(text),
        None => edge.wait_until_delivered(5000),
    }
    collector.assert_exact(if refusal.is_some() { 0 } else { 5000 });
}

#[test]
fn a_server_must_be_trusted_and_have_the_right_name() {
    let (ours, other) = (Authority::new(), Authority::new());
    let (right, wrong, trust) = (
        ours.issue("127.0.0.1"),
        ours.issue("other.test"),
        ours.trust(),
    );
    let deflate = "compression-type = deflate\n";
    try_hop("avro", &right, &trust, None);
    try_hop(
        "thrift",
        &right,
        &(trust.clone() + "include-protocols = TLSv1.2"),
        None,
    );
    try_hop(
        "avro",
        &(right.clone() + deflate),
        &(trust.clone() + deflate),
        None,
    );
    try_hop("avro", &right, &other.trust(), Some("into `truststore`"));
    try_hop("avro", &right, "", Some("into `truststore`"));
    try_hop(
        "avro",
        &(wrong.clone() + deflate),
        &(trust.clone() + deflate),
        Some("verify-hostname"),
    );
    try_hop(
        "avro",
        &wrong,
        &(trust.clone() + "verify-hostname = false"),
        None,
    );
    try_hop("avro", &wrong, "trust-all-certs = true", None);
    try_hop("avro", "", &trust, Some("TLS failed"));
}

#[test]
fn a_common_name_counts_only_where_there_is_no_other() {
    let authority = Authority::new();
    for (others, common, refusal) in [
        (vec![], "127.0.0.1", None),
        (vec![], "*.0.0.1", Some("verify-hostname")),
        (
            vec!["other.test".to_owned()],
            "127.0.0.1",
            Some("verify-hostname"),
        ),
    ] {
        let mut params = CertificateParams::new(others).unwrap();
        params.distinguished_name.push(DnType::CommonName, common);
        try_hop(
            "avro",
            &authority.issue_with(params),
            &authority.trust(),
            refusal,
        );
    }
}

#[test]
fn an_expired_certificate_is_refused_even_if_it_is_itself_trusted() {
    let authority = Authority::new();
    let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let source = authority.issue_with(params);
    let itself = source
        .lines()
        .nth(1)
        .unwrap()
        .replace("keystore", "truststore");
    try_hop("avro", &source, &authority.trust(), Some("expired"));
    try_hop("avro", &source, &itself, Some("Expired"));
}

#[test]
fn a_client_certificate_can_be_required() {
    let (ours, other) = (Authority::new(), Authority::new());
    let source = ours.issue("127.0.0.1") + &ours.trust() + "require-client-cert = true";
    try_hop("avro", &source, &(ours.trust() + &ours.issue("edge")), None);
    try_hop("avro", &source, &ours.trust(), Some("its certificate"));
    try_hop(
        "avro",
        &source,
        &(ours.trust() + &other.issue("edge")),
        Some("its certificate"),
    );
}

#[test]
fn renewed_files_are_used_at_both_ends_and_half_renewed_ones_are_not() {
    let (old, new) = (Authority::new(), Authority::new());
    let (source, renewed) = (old.issue("127.0.0.1"), new.issue("127.0.0.1"));
    let renew = |line: usize| {
        let path = |text: &str| {
            text.lines()
                .nth(line)
                .unwrap()
                .split(" = ")
                .last()
                .unwrap()
                .to_owned()
        };
        fs::rename(path(&renewed), path(&source)).unwrap();
    };
    let mut collector = Collector::running("avro", &source);
    let proxy = harness::Proxy::to(collector.port.address());
    let mut edge = Edge::new(&format!(
        "{}ssl = true\n{}",
        proxy.port.sink("avro"),
        old.trust()
    ));
    edge.agent.start();
    renew(1);
    edge.input.append(0..10);
    edge.wait_until_delivered(10);
    assert!(
        collector
            .agent
            .log()
            .contains("the old certificates stay in use")
    );

    renew(2);
    proxy.cut();
    edge.input.append(10..20);
    let is_refused =
        |agent: &harness::Agent| agent.run("inspect", &[]).stdout.contains("TLS failed");
    edge.agent
        .wait_until("it meets the new certificate", is_refused);
    fs::rename(new.dir.join("ca.pem"), old.dir.join("ca.pem")).unwrap();
    edge.wait_until_delivered(20);
    collector.assert_exact(20);
}

#[test]
fn every_tcp_source_has_tls() {
    let authority = Authority::new();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(authority.issuer.der().clone()).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(flume_wal::tls::provider());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
    let (line, json) = (
        event::lines(0..1),
        harness::json_events(&event::lines(0..1)),
    );
    let head = format!(
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n",
        json.len()
    );
    for (kind, request, reply) in [
        ("netcat", line.clone(), "OK\n"),
        ("http", [head.as_bytes(), &json].concat(), "HTTP/1.1 200"),
        ("syslogtcp", line.clone(), ""),
        ("multiport_syslogtcp", line.clone(), ""),
    ] {
        let mut collector = Collector::running(kind, &authority.issue("localhost"));
        let client = rustls::ClientConnection::new(config.clone(), "localhost".try_into().unwrap());
        let mut stream =
            rustls::StreamOwned::new(client.unwrap(), collector.port.connect().unwrap());
        stream
            .write_all(&request)
            .and_then(|()| stream.flush())
            .unwrap();
        let mut got = vec![0; reply.len()];
        stream.read_exact(&mut got).unwrap();
        assert_eq!(got, reply.as_bytes());
        drop(stream);
        collector.agent.wait_until_accepted("c1", 1);
        collector.assert_exact(1);
    }
}

#[test]
fn settings_that_cannot_protect_are_errors() {
    let authority = Authority::new();
    let own = authority.issue("a");
    let others_key = authority.issue("b").lines().last().unwrap().to_owned();
    for (kind, source, text) in [
        ("avro", "ssl = true".to_owned(), "needs a `keystore`"),
        ("avro", "ssl = yes".to_owned(), "true or false"),
        (
            "avro",
            "require-client-cert = true".to_owned(),
            "TLS is off",
        ),
        (
            "avro",
            "ipFilterRules = deny:ip:*".to_owned(),
            "would be ignored",
        ),
        ("thrift", "kerberos = true".to_owned(), "unprotected"),
        ("syslogudp", own.clone(), "unprotected"),
        (
            "avro",
            own.clone() + "require-client-cert = true",
            "needs a `truststore`",
        ),
        ("avro", own.clone() + &others_key, "not that of the key"),
        (
            "avro",
            own.clone() + "include-protocols = TLSv1",
            "leave none",
        ),
        (
            "http",
            own.clone() + "SslContextFactory.needClientAuth = true",
            "Jetty",
        ),
    ] {
        let checked = Collector::new(kind, &source).agent.run("check", &[]);
        let said = checked.stdout + &checked.stderr;
        assert!(
            checked.code == Some(1) && said.contains(text),
            "{source}: {said}"
        );
    }
}

#[test]
fn a_key_store_without_ssl_is_warned_of_unless_ssl_is_turned_off() {
    let stores = Authority::new();
    let own = stores.issue("a").replace("ssl = true\n", "");
    let warns = |agent: &harness::Agent| {
        let checked = agent.run("check", &[]);
        assert_eq!(checked.code, Some(0), "{checked:?}");
        (checked.stdout + &checked.stderr).contains("events travel in plain text")
    };
    for (ssl, is_warned) in [("", true), ("ssl = false", false), ("ssl = true", false)] {
        let collector = Collector::new("avro", &(own.clone() + ssl));
        let edge = Edge::new(&(collector.port.sink("avro") + &stores.trust() + ssl));
        assert_eq!(
            [warns(&collector.agent), warns(&edge.agent)],
            [is_warned; 2],
            "{ssl}"
        );
    }
}

#[test]
fn thrift_verifies_its_server_whatever_trust_all_certs_says_and_warns_of_that() {
    let (authority, trusts_all) = (Authority::new(), "trust-all-certs = true\n");
    let source = authority.issue("127.0.0.1");
    try_hop("thrift", &source, trusts_all, Some("TLS failed"));
    try_hop("thrift", &source, &(authority.trust() + trusts_all), None);

    let sink = harness::Port::free().sink("thrift") + "ssl = true\n" + trusts_all;
    let checked = Edge::new(&sink).agent.run("check", &[]);
    assert!((checked.stdout + &checked.stderr).contains("ignored for Thrift"));
}
