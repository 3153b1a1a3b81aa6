//! What is in `packaging/`, as far as it can be tried without installing it.

use std::fs;
use std::path::Path;
use std::process::Command;

use harness::{Agent, Config, Http, Port, Process, Scratch, output_of, wait_until};

use crate::{BINARY, ROOT};

/// The text of a packaged file, with its absolute paths moved under `root`.
fn rooted(file: &Path, root: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let rooted = |text: String, top: &&str| text.replace(top, &format!("{}{top}", root.display()));
    ["/etc/", "/usr/", "/var/"].iter().fold(text, rooted)
}

#[test]
fn the_debian_package_has_a_valid_unit_and_a_configuration_that_runs() {
    let dir = Scratch::new();
    let package = output_of(
        Command::new(format!("{ROOT}/packaging/deb"))
            .arg(BINARY)
            .arg(&*dir),
    );
    output_of(
        Command::new("dpkg-deb")
            .args(["-x", package.trim()])
            .arg(&*dir),
    );
    assert!(dir.join("usr/share/man/man1/flume-wal.1.gz").exists());

    let unit = dir.join("lib/systemd/system/flume-wal.service");
    fs::write(&unit, rooted(&unit, &dir)).unwrap();
    let mut verify = Command::new("systemd-analyze");
    let verified = verify
        .args(["verify", "--man=no"])
        .arg(&unit)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&verified.stderr);
    assert!(
        verified.status.success() && !said.contains("flume-wal"),
        "{said}"
    );
    let mut security = Command::new("systemd-analyze");
    output_of(
        security
            .args(["security", "--offline=yes", "--threshold=20"])
            .arg(&unit),
    );

    fs::create_dir_all(dir.join("var/log/flume-wal")).unwrap();
    fs::write(dir.join("var/log/dpkg.log"), "a line\n").unwrap();
    let config = rooted(&dir.join("etc/flume-wal/flume.conf"), &dir);
    Agent::new(dir.join("usr/bin/flume-wal"), &dir, &config).drain();
    let shipped = harness::files_under(&dir.join("var/log/flume-wal"));
    assert_eq!(fs::read_to_string(&shipped[0]).unwrap(), "a line\n");
}

#[test]
fn the_daemon_set_ships_the_logs_of_other_pods_and_answers_its_probe() {
    let (dir, port, probe) = (Scratch::new(), Port::free(), Port::free());
    let manifest = rooted(&Path::new(ROOT).join("packaging/daemonset.yaml"), &dir)
        .replace("4141", &port.to_string())
        .replace("34545", &probe.to_string())
        .replace("0.0.0.0", "127.0.0.1");
    let between = |from, to| {
        manifest
            .split_once(from)
            .unwrap()
            .1
            .split_once(to)
            .unwrap()
            .0
    };
    let write = |path: &str, text: &str| {
        fs::create_dir_all(dir.join(path).parent().unwrap()).unwrap();
        fs::write(dir.join(path), text).unwrap();
    };
    write("etc/flume-wal/flume.conf", between("flume.conf: |", "---"));
    let record = "2027-01-02T03:04:05.6Z stdout P hel\n2027-01-02T03:04:05.7Z stdout F lo\n";
    write(
        "var/log/pods/logs_flume-wal-x7k2p_01/flume-wal/0.log",
        record,
    );
    write("var/log/pods/shop_cart-5d8f7-abcde_02/cart/0.log", record);

    let config = Config::new().source("r1", "c1", &port.source("avro"));
    let mut collector = Agent::new(BINARY, &dir, &config.channel("c1", "type = memory"));
    collector.start();
    let words = between("args:", "env:").split_whitespace();
    let mut command = Command::new(BINARY);
    command.args(words.filter(|&word| word != "-")).env_clear();
    command.envs([
        ("COLLECTOR", "127.0.0.1"),
        ("NODE_NAME", "node-1"),
        ("HOME", dir.to_str().unwrap()),
    ]);
    let _pod = Process::spawn(&mut command).unwrap();
    wait_until("the line has come", || {
        collector.books("c1").accepted_events > 0
    });
    let mut http = Http::connect(&probe).unwrap();
    http.send(
        &format!("GET {}", between("httpGet: {path: ", ",")),
        &[],
        b"",
    )
    .unwrap();
    assert_eq!(http.answer().unwrap().0, 200);

    let [event] = &collector.dump()[..] else {
        panic!("{:?}", collector.dump())
    };
    assert_eq!(
        (&*event.body, &*event.headers["host"]),
        (&b"hello"[..], "node-1")
    );
    assert!(event.headers["file"].ends_with("/cart/0.log"));
}
