//! What `file_roll` writes, and what it does when others meddle with its files.

use std::fs;

use harness::{Flow, Readback, RolledFiles, Setup, Tally, files_under};
use regex::Regex;

use crate::BINARY;

#[test]
fn a_file_that_is_moved_or_truncated_is_left_for_a_new_one() {
    let mut flow = Flow::new(
        BINARY,
        Setup {
            sink: "sink.rollInterval = 0",
            ..Setup::default()
        },
    );
    let taken = RolledFiles::new(flow.dir.join("taken"));
    fs::create_dir(taken.dir()).unwrap();
    flow.agent.start();
    for step in 0..2 {
        flow.input.append(step * 10..step * 10 + 10);
        flow.wait_until_delivered(step * 10 + 10);
        let file = flow.output().files().pop().unwrap();
        fs::copy(&file, taken.dir().join(file.file_name().unwrap())).unwrap();
        if step == 0 {
            fs::remove_file(file)
        } else {
            fs::write(file, "")
        }
        .unwrap();
    }
    flow.input.append(20..30);
    flow.wait_until_delivered(30);
    let mut tally = Tally::new(30);
    [&taken, flow.output()]
        .iter()
        .for_each(|files| files.add_to(&mut tally));
    tally.assert_exact();
    flow.channel().assert_delivered(30);
}

#[test]
fn names_and_bytes_follow_the_path_manager_and_the_serializer() {
    let sink = "sink.pathManager = rolltime\nsink.pathManager.prefix = web-\nsink.pathManager.extension = log\n\
                sink.serializer = HEADER_AND_TEXT\nsink.serializer.appendNewline = false";
    let mut flow = Flow::new(
        BINARY,
        Setup {
            sink,
            ..Setup::default()
        },
    );
    let config = fs::read_to_string(flow.agent.config_file()).unwrap();
    flow.agent
        .configure(&(config + "a1.sources.r1.headers.f1.b = 2\na1.sources.r1.headers.f1.a = 1\n"));
    fs::write(flow.input.path(), "x\ny\n").unwrap();
    flow.agent.drain();
    let [file] = &files_under(flow.output().dir())[..] else {
        panic!("one file")
    };
    let name = file.file_name().unwrap().to_str().unwrap();
    assert!(
        Regex::new(r"^web-20\d{12}-1\.log$").unwrap().is_match(name),
        "{name}"
    );
    assert_eq!(
        fs::read_to_string(file).unwrap(),
        "{a=1, b=2} x{a=1, b=2} y"
    );
}

#[test]
fn a_sink_that_cannot_write_is_reported_stuck_with_its_reason_and_recovers() {
    let mut flow = Flow::new(BINARY, Setup::default());
    flow.output().block();
    flow.input.append(0..10);
    flow.agent.start();
    flow.wait_until_accepted(10);
    assert_eq!(flow.channel().status, "flowing");
    let is_stuck = |agent: &harness::Agent| agent.run("inspect", &[]).code == Some(1);
    flow.agent.wait_until("inspect exits 1", is_stuck);
    let stuck = flow.channel();
    assert_eq!((stuck.status.as_str(), stuck.pending_events), ("stuck", 10));
    assert!(stuck.reason.unwrap().contains("Not a directory"));
    flow.output().unblock();
    flow.wait_until_delivered(10);
    assert_eq!(flow.channel().status, "idle");
    flow.finish(10);
    assert_eq!(flow.channel().status, "stopped");
}
