//! The programs that people really send with: nc, curl, logger and rsyslog.

use std::fs;
use std::process::Command;

use harness::{Agent, Config, Dumped, Port, Process, Scratch, Tally, event};

use crate::BINARY;

struct Server {
    agent: Agent,
    port: Port,
    dir: Scratch,
}

impl Server {
    fn start(kind: &str, properties: &str) -> Server {
        let (dir, port) = (Scratch::new(), Port::free());
        let config = Config::new()
            .source("r1", "c1", &(port.source(kind) + properties))
            .channel("c1", "type = file");
        let mut agent = Agent::new(BINARY, &dir, &config);
        agent.start();
        agent.wait_until_logged("listens on");
        Server { agent, port, dir }
    }

    /// Runs `script` with the port in `$PORT`, and gives what it prints.
    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let mut command = Command::new("timeout");
        command
            .args(["60", "sh", "-ec", script])
            .current_dir(&*self.dir);
        let output = command.env("PORT", self.port.to_string()).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn events(&mut self, count: u64) -> Vec<Dumped> {
        let has_all = |agent: &Agent| agent.books("c1").accepted_events >= count;
        self.agent.wait_until("the events are accepted", has_all);
        self.agent.dump()
    }
}

#[test]
fn nc_gets_an_ok_for_every_line_of_a_file() {
    let mut server = Server::start("netcat", "");
    fs::write(server.dir.join("lines"), event::lines(0..50_000)).unwrap();
    assert!(server.shell("nc -N 127.0.0.1 $PORT < lines") == "OK\n".repeat(50_000));
    let mut tally = Tally::new(50_000);
    (server.events(50_000).iter()).for_each(|event| tally.record(&event.body));
    tally.assert_exact();
}

#[test]
fn nc_sends_a_datagram() {
    let mut server = Server::start("netcatudp", "");
    server.shell("echo hello | nc -u -w 1 127.0.0.1 $PORT");
    assert_eq!(server.events(1)[0].to_string(), "{} hello");
}

#[test]
fn curl_posts_plainly_in_chunks_and_after_asking() {
    let mut server = Server::start("http", "maxRequestBytes = 3000000");
    let large = format!("[{{body: {}}}]", "x".repeat(2_000_000));
    fs::write(server.dir.join("large"), &large).unwrap();
    fs::write(server.dir.join("huge"), large.repeat(2)).unwrap();
    let statuses = server.shell(
        r#"post() { curl -s --noproxy '*' -o answer -w '%{http_code} ' "$@" 127.0.0.1:$PORT; }
        post -H 'Idempotency-Key: 1' -d '[{"body": "é"}]'
        post -H 'Idempotency-Key: 1' -d '[{"body": "é"}]'
        post -H 'Transfer-Encoding: chunked' -d '[{"body": "chunks"}]'
        post --http1.0 -d '[{"body": "old"}]'
        post -d @large
        post -d @huge"#,
    );
    assert_eq!(statuses, "200 200 200 200 200 413 ");
    let bodies = Vec::from_iter(server.events(4).into_iter().map(|event| event.body));
    assert_eq!(bodies[..3], ["é", "chunks", "old"].map(str::as_bytes));
    assert_eq!((bodies.len(), bodies[3].len()), (4, 2_000_000));
}

#[test]
fn every_form_of_logger_is_understood() {
    let tcp = [
        "--tcp",
        "--tcp --octet-count",
        "--tcp --rfc3164",
        "--tcp --rfc3164 --octet-count",
    ];
    let udp = ["--udp", "--udp --rfc3164"];
    for (kind, forms) in [
        ("syslogtcp", &tcp[..]),
        ("multiport_syslogtcp", &tcp),
        ("syslogudp", &udp),
    ] {
        let mut server = Server::start(kind, "");
        for form in forms {
            server.shell(&format!(
                "logger {form} -n 127.0.0.1 -P $PORT -p local3.err -t app hello"
            ));
        }
        let now_ms = jiff::Timestamp::now().as_millisecond();
        for event in server.events(forms.len() as u64) {
            let header = |name: &str| event.headers[name].as_str();
            assert_eq!((header("Facility"), header("Severity")), ("19", "3"));
            assert!(
                now_ms.abs_diff(header("timestamp").parse().unwrap()) < 60_000,
                "{event}"
            );
            assert!(
                event.body.starts_with(b"app") && event.body.ends_with(b" hello"),
                "{event}"
            );
        }
    }
}

#[test]
fn rsyslog_forwards_a_file_exactly_with_either_framing() {
    for (framing, template) in [
        ("traditional", "RSYSLOG_TraditionalForwardFormat"),
        ("octet-counted", "RSYSLOG_SyslogProtocol23Format"),
    ] {
        let mut server = Server::start("syslogtcp", "");
        let (dir, port) = (server.dir.display(), &server.port);
        let config = format!(
            r#"global(workDirectory="{dir}" maxMessageSize="64k" localHostname="edge")
            module(load="imfile")
            input(type="imfile" file="{dir}/lines" tag="app:")
            if $inputname == "imfile" then action(type="omfwd" target="127.0.0.1" port="{port}"
                protocol="tcp" TCP_Framing="{framing}" template="{template}")"#
        );
        fs::write(server.dir.join("rsyslog.conf"), config).unwrap();
        fs::write(server.dir.join("lines"), event::lines(0..20_000)).unwrap();
        let mut command = Command::new("rsyslogd");
        command
            .args(["-n", "-iNONE", "-f"])
            .arg(server.dir.join("rsyslog.conf"));
        let _rsyslog = Process::spawn(&mut command).unwrap();

        let mut tally = Tally::new(20_000);
        for event in server.events(20_000) {
            assert_eq!(event.headers["host"], "edge");
            tally.record(
                event
                    .body
                    .rsplit(|byte| b" :".contains(byte))
                    .next()
                    .unwrap(),
            );
        }
        tally.assert_exact();
    }
}
