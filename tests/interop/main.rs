//! Avro and Thrift against Apache Flume's own client and server, with stores that `keytool` makes.
//!
//! It needs Java and Maven, so only `cargo test --test interop` runs it.

use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use harness::{
    Agent, Config, Faults, KillLoop, Peer, Port, Readback, RolledFiles, Scratch, TailedFile, Tally,
    while_feeding,
};

const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");
const PASSWORD: &str = "pass-word";
const EVENTS: u64 = 1500;

/// A type, the properties of both its ends, and the type of its stores if it uses TLS.
const HOPS: [(&str, &str, Option<&str>); 8] = [
    ("avro", "", None),
    ("avro", "compression-type = deflate", None),
    ("avro", "", Some("JKS")),
    ("avro", "", Some("PKCS12")),
    ("avro", "compression-type = deflate", Some("JKS")),
    ("thrift", "", None),
    ("thrift", "protocol = binary", None),
    ("thrift", "", Some("JKS")),
];

/// Makes `key.TYPE` and `trust.TYPE` as Flume's guide does, so with only a common name.
fn make_stores(dir: &Path, kind: &str, password: &str) {
    let keytool = |store: &str, words: &str| {
        let mut command = Command::new("keytool");
        command
            .current_dir(dir)
            .env("LC_ALL", "C.UTF-8")
            .args(words.split(' '));
        command.args([
            "-alias",
            "own",
            "-storetype",
            kind,
            "-storepass",
            password,
            "-keystore",
        ]);
        let output = command.arg(format!("{store}.{kind}")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    keytool(
        "key",
        &format!("-genkeypair -keyalg RSA -dname CN=127.0.0.1 -keypass {password}"),
    );
    keytool("key", "-exportcert -file own.der");
    keytool("trust", "-importcert -noprompt -file own.der");
}

fn tls(dir: &Path, role: &str, kind: Option<&str>, password: &str) -> String {
    kind.map_or(String::new(), |kind| {
        let path = dir.join(format!("{role}.{kind}"));
        format!(
            "\nssl = true\n{role}store = {}\n{role}store-type = {kind}\n{role}store-password = {password}",
            path.display()
        )
    })
}

fn flume(dir: &Path, version: &str, port: &Port, config: &Config) -> Peer {
    let file = dir.join("flume.conf");
    fs::write(&file, config.to_string()).unwrap();
    Peer::up(&["flume", version, &port.to_string(), file.to_str().unwrap()])
}

/// Sends events through Flume and back, by each kind of hop.
fn relay_through(version: &str, our_source: &str) {
    let dir = Scratch::new();
    make_stores(&dir, "JKS", PASSWORD);
    make_stores(&dir, "PKCS12", PASSWORD);
    let mut input = TailedFile::create(dir.join("in/app.log"));
    input.append(0..EVENTS);
    let names = Vec::from_iter((0..HOPS.len()).map(|n| format!("out{n}")));
    let source = input.properties() + "headers.f1.naïve = 日志\nbyteOffsetHeader = true";
    let (mut ours, mut theirs) = (
        Config::new().source("r", &names.join(" "), &source),
        Config::new(),
    );
    let ports = HOPS.map(|_| (Port::free(), Port::free()));
    for (n, ((kind, both, stores), (there, back))) in HOPS.iter().zip(&ports).enumerate() {
        let source = |port: &Port| port.source(kind) + both + &tls(&dir, "key", *stores, PASSWORD);
        let sink = |port: &Port| port.sink(kind) + both + &tls(&dir, "trust", *stores, PASSWORD);
        let (out, back_in) = (&names[n], &format!("in{n}"));
        ours = (ours
            .channel(out, "type = file")
            .sink(out, out, &sink(there)))
        .source(back_in, back_in, &(source(back) + our_source))
        .channel(back_in, "type = file");
        // Flume refuses a call of more events than this.
        theirs = (theirs.channel(
            out,
            "type = memory\ncapacity = 10000\ntransactionCapacity = 100",
        ))
        .source(out, out, &source(there))
        .sink(out, out, &sink(back));
    }
    let mut agent = Agent::new(BINARY, &dir.join("ours"), &ours);
    agent.start();
    let _flume = flume(&dir, version, &ports[0].0, &theirs);
    for (n, hop) in HOPS.iter().enumerate() {
        let what = format!("all is back by {hop:?}");
        agent.wait_until(&what, |agent| {
            agent.books(&format!("in{n}")).accepted_events >= EVENTS
        });
    }
    agent.terminate();

    let returned = agent.dump();
    assert_eq!(returned.len(), HOPS.len() * EVENTS as usize);
    for events in returned.chunks(EVENTS as usize) {
        let (mut tally, mut offset) = (Tally::new(EVENTS), 0);
        for event in events {
            tally.record(&event.body);
            let headers = Vec::from_iter(event.headers.iter().map(|(k, v)| format!("{k}={v}")));
            assert_eq!(
                headers,
                [format!("byteoffset={offset}"), "naïve=日志".into()]
            );
            offset += event.body.len() + 1;
        }
        tally.assert_exact();
    }
    assert!(agent.log().contains("at-least-once") && !agent.log().contains(PASSWORD));
}

#[test]
fn every_hop_works_both_ways_with_flume_1_11() {
    relay_through("1.11.0", "");
}

#[test]
fn every_hop_works_both_ways_with_flume_1_9() {
    // Its sink stalls in a TLS 1.3 handshake.
    relay_through("1.9.0", "\nexclude-protocols = TLSv1.3");
}

#[test]
fn kills_toward_flume_lose_nothing_and_count_each_repeat() {
    let (dir, flume) = (Scratch::new(), Peer::up(&["flume"]));
    let port = flume.address.rsplit(':').next().unwrap();
    let mut input = TailedFile::create(dir.join("in/app.log"));
    let sink = format!("type = avro\nhostname = 127.0.0.1\nport = {port}\nbatch-size = 2000");
    let config = (Config::new().source("r1", "c1", &input.properties()))
        .channel("c1", "type = file")
        .sink("k1", "c1", &sink);
    let mut agent = Agent::new(BINARY, &dir, &config);
    let sent = while_feeding(&mut input, || {
        KillLoop::new().kill(20, &mut agent, |agent| agent.books("c1").delivered_events);
    });
    agent.drain();

    let output = RolledFiles::new(flume.data().join("out"));
    harness::wait_until("Flume has written all", || {
        thread::sleep(std::time::Duration::from_millis(200));
        output.tally(sent).faults().lost == 0
    });
    let Faults {
        duplicated,
        garbled,
        ..
    } = output.tally(sent).faults();
    let counted = agent.books("c1").possible_repeats;
    assert!(
        garbled == 0 && duplicated <= counted && counted <= 20 * 2000,
        "{duplicated} {counted}"
    );
}

#[test]
fn a_store_opens_only_with_its_own_password_which_is_never_shown() {
    let dir = Scratch::new();
    for (kind, password) in [("JKS", "pässwört-日"), ("PKCS12", PASSWORD)] {
        make_stores(&dir, kind, password);
        for (given, code) in [(password, 0), ("another-word", 1)] {
            let source = Port::free().source("avro") + &tls(&dir, "key", Some(kind), given);
            let config = Config::new()
                .source("r1", "c1", &source)
                .channel("c1", "type = file");
            let checked = Agent::new(BINARY, &dir, &config).run("check", &[]);
            let said = checked.stdout + &checked.stderr;
            assert_eq!(checked.code, Some(code), "{said}");
            assert_eq!(
                said.contains("does not open with the password"),
                code == 1,
                "{said}"
            );
            assert!(!said.contains(given));
        }
    }
}
