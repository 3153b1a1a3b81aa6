//! The binary in Flume's place, and under a service manager.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use harness::{Agent, Config, PATIENCE, Port, Process, Scratch, Signal, files_under, wait_until};

use crate::BINARY;

fn logger(source: &str) -> Config {
    Config::new()
        .source("r1", "c1", source)
        .channel(
            "c1",
            "type = memory\ncapacity = 1000\ntransactionCapacity = 100",
        )
        .sink("k1", "c1", "type = logger")
}

#[test]
fn the_tutorials_command_line_works_through_a_link_called_flume_ng() {
    let (dir, port) = (Scratch::new(), Port::free());
    for folder in ["bin", "conf"] {
        fs::create_dir(dir.join(folder)).unwrap();
    }
    std::os::unix::fs::symlink(BINARY, dir.join("bin/flume-ng")).unwrap();
    fs::write(
        dir.join("x.conf"),
        logger(&port.source("netcat")).to_string(),
    )
    .unwrap();
    for (round, words) in [
        "agent -c conf -f x.conf -n a1 -Dflume.root.logger=INFO,console",
        "agent --conf ./conf/ --conf-file x.conf --name a1 -Dflume.root.logger=DEBUG,console -Xmx1g",
    ].into_iter().enumerate() {
        let log = dir.join(format!("log-{round}"));
        let mut command = Command::new(dir.join("bin/flume-ng"));
        command.args(words.split(' ')).current_dir(&*dir).env_clear().env("HOME", &*dir);
        let mut agent = Process::spawn(command.stderr(fs::File::create(&log).unwrap())).unwrap();
        wait_until("it listens", || port.connect().is_ok());
        std::io::Write::write_all(&mut port.connect().unwrap(), b"Hello world!\n").unwrap();
        wait_until("it logs the event", || fs::read_to_string(&log).unwrap().contains("Hello world!"));
        agent.signal(Signal::TERM);
        assert!(agent.wait().status.success());
    }
}

#[test]
fn systemd_is_told_when_the_agent_is_ready_and_when_it_stops() {
    let dir = Scratch::new();
    let socket = UnixDatagram::bind(dir.join("notify")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let told = || {
        let mut state = [0; 64];
        let len = socket.recv(&mut state).unwrap();
        String::from_utf8_lossy(&state[..len]).into_owned()
    };
    let mut agent = Agent::new(BINARY, &dir, &logger("type = seq\ntotalEvents = 1"));
    agent.wrap(&["env", &format!("NOTIFY_SOCKET={}/notify", dir.display())]);
    agent.start();
    assert_eq!(told(), "READY=1");
    assert_eq!(agent.run("reload", &[]).code, Some(0));
    agent.terminate();
    assert_eq!(told(), "STOPPING=1");
}

#[test]
fn with_no_home_to_write_to_the_error_names_the_option() {
    let dir = Scratch::new();
    fs::write(dir.join("x.conf"), logger("type = seq").to_string()).unwrap();
    let mut command = Command::new(BINARY);
    command.args(["agent", "-f", "x.conf"]).current_dir(&*dir);
    let output = command
        .env_clear()
        .env("HOME", dir.join("x.conf"))
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("--data-dir"),
        "{output:?}"
    );
}

#[test]
fn the_manual_and_the_completions_know_each_command() {
    let dir = Scratch::new();
    let run = |words: [&str; 2]| {
        let output = Command::new(BINARY)
            .args(words)
            .current_dir(&*dir)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    run(["man", "man1"]);
    assert!(files_under(&dir).contains(&dir.join("man1/flume-wal-handback.1")));
    for shell in ["bash", "fish", "zsh"] {
        assert!(run(["completions", shell]).contains("handback"));
    }
}
