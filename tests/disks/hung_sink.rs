//! A sink that hangs in a system call does not keep the agent from stopping.

use std::fs;
use std::process::Command;

use harness::{Flow, PATIENCE, Process, STOP_DEADLINE, Setup, Signal, holds_within};

use crate::BINARY;

#[test]
fn sigterm_with_the_sink_hung_stops_in_time_and_leaves_the_events_queued() {
    let mut flow = Flow::new(
        BINARY,
        Setup {
            sink: "sink.rollInterval = 0",
            ..Setup::default()
        },
    );
    flow.input.append(0..10);
    flow.agent.start();
    flow.wait_until_delivered(10);

    // Holds up every call on the open output file, as a dead file server would.
    let messages = flow.dir.join("strace.stderr");
    let mut strace = Command::new("strace");
    strace.args([
        "--follow-forks",
        "--inject=all:delay_enter=600s",
        "--trace-path",
    ]);
    strace
        .arg(&flow.output().files()[0])
        .arg(format!("--attach={}", flow.agent.process().id()));
    let tracer = Process::spawn(strace.stderr(fs::File::create(&messages).unwrap())).unwrap();
    flow.agent.wait_until("strace is attached", |_| {
        fs::read_to_string(&messages).unwrap().contains("attached")
    });

    flow.input.append(10..1000);
    flow.wait_until_accepted(1000);
    flow.agent.process().signal(Signal::TERM);
    // Until strace lets go of the held thread, the exit shows only as a zombie.
    let status = format!("/proc/{}/status", flow.agent.process().id());
    let has_exited = || fs::read_to_string(&status).unwrap().contains("zombie");
    assert!(holds_within(STOP_DEADLINE, has_exited));
    drop(tracer);
    assert!(flow.agent.wait_for_exit(PATIENCE).status.success());
    let channel = flow.channel();
    channel.assert_balanced();
    assert_eq!(channel.books.delivered_events, 10);

    flow.agent.drain();
    flow.assert_exact(1000);
}
