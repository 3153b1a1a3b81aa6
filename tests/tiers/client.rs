//! `avro-client`.

use std::fs;
use std::path::Path;
use std::process::Command;

use harness::{Port, Readback, Tally, event};

use crate::{BINARY, Collector};

/// Runs it in `dir` with the file `stdin` there. Gives its status and what it says.
fn client(dir: &Path, words: &str) -> (i32, String) {
    let mut command = Command::new(BINARY);
    command
        .current_dir(dir)
        .arg("avro-client")
        .args(words.split(' '));
    command.stdin(
        fs::File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(dir.join("stdin"))
            .unwrap(),
    );
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn lines_end_as_in_flume_and_get_the_headers() {
    let mut collector = Collector::new("avro", "");
    collector.configure("", false);
    collector.agent.start_listening();
    fs::write(collector.dir.join("stdin"), "a\r\nb\rc\n\nlast").unwrap();
    fs::write(collector.dir.join("headers"), "k = v\n").unwrap();
    let words = format!(
        "-c conf -H 127.0.0.1 -p {} -R headers -Dx=y",
        collector.port
    );
    assert_eq!(client(&collector.dir, &words), (0, String::new()));
    let held = Vec::from_iter(collector.agent.dump().iter().map(ToString::to_string));
    assert_eq!(
        held,
        ["a", "b", "c", "", "last"].map(|body| format!("{{k=v}} {body}"))
    );
}

#[test]
fn a_directory_is_sent_once_and_only_what_is_stored_is_renamed() {
    let mut collector = Collector::new("avro", "");
    let spool = collector.dir.join("spool");
    fs::create_dir(&spool).unwrap();
    fs::write(spool.join("a"), event::lines(0..100_000)).unwrap();
    fs::write(spool.join("b"), event::lines(100_000..100_010)).unwrap();
    let words = format!("-H 127.0.0.1 -p {} --dirname spool", collector.port);
    let (code, said) = client(&collector.dir, &words);
    assert!(
        code == 1 && said.contains("only the first 0 lines"),
        "{said}"
    );
    assert!(spool.join("a").exists());

    collector.agent.start_listening();
    for _ in 0..2 {
        assert_eq!(client(&collector.dir, &words).0, 0);
    }
    assert!(spool.join("a.COMPLETED").exists() && spool.join("b.COMPLETED").exists());
    collector.assert_exact(100_010);
}

#[test]
fn a_full_receiver_is_a_failure_that_says_how_far_it_got() {
    let mut collector = Collector::new("thrift", "");
    collector.configure("capacity = 100", false);
    collector.agent.start_listening();
    fs::write(collector.dir.join("stdin"), event::lines(0..500)).unwrap();
    let props = format!(
        "client.type = thrift\nhosts = h\nhosts.h = 127.0.0.1:{}\nrequest-timeout = 6000",
        collector.port
    );
    fs::write(collector.dir.join("props"), props).unwrap();
    let (code, said) = client(&collector.dir, "-P props");
    let stored = format!("only the first {} lines", collector.accepted());
    assert!(
        code == 1 && said.contains("full") && said.contains(&stored),
        "{said}"
    );
}

#[test]
fn a_dead_host_is_passed_over() {
    for kind in ["default_failover", "default_loadbalance"] {
        let (dead, mut collector) = (Port::free(), Collector::running("avro", ""));
        fs::write(collector.dir.join("lines"), event::lines(0..1000)).unwrap();
        let props = format!(
            "client.type = {kind}\nhosts = a b\nhosts.a = 127.0.0.1:{dead}\nhosts.b = 127.0.0.1:{}",
            collector.port
        );
        fs::write(collector.dir.join("props"), props).unwrap();
        assert_eq!(
            client(&collector.dir, "-P props -F lines"),
            (0, String::new())
        );
        collector.finish();
        let mut tally = Tally::new(1000);
        collector.output.add_to(&mut tally);
        tally.assert_exact();
    }
}

#[test]
fn one_file_is_spread_over_the_hosts_of_a_balancer() {
    let mut collectors = [(); 2].map(|()| Collector::running("avro", ""));
    let [a, b] = &collectors;
    fs::write(a.dir.join("stdin"), event::lines(0..20_000)).unwrap();
    let hosts = format!(
        "hosts.a = 127.0.0.1:{}\nhosts.b = 127.0.0.1:{}",
        a.port, b.port
    );
    fs::write(
        a.dir.join("props"),
        format!("client.type = default_loadbalance\nhosts = a b\n{hosts}"),
    )
    .unwrap();
    assert_eq!(client(&a.dir, "-P props"), (0, String::new()));
    collectors.iter_mut().for_each(Collector::finish);
    assert_eq!(collectors.map(|it| it.output.count()), [10_000; 2]);
}
