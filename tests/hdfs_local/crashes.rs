use std::fs;

use harness::{event, wait_until};

use crate::Local;
use crate::flow::{self, BY_DIGIT, Flow, NEVER_ROLLING, Place};

#[test]
fn each_event_ends_in_one_finished_file_though_the_agent_is_killed_and_files_are_carried_off() {
    flow::survives_kills(&Local::default(), 60, "");
}

#[test]
fn so_it_does_with_gzip() {
    let gzip = "hdfs.fileType = CompressedStream\nhdfs.codeC = gzip";
    flow::survives_kills(&Local::default(), 30, gzip);
}

#[test]
fn writers_that_share_a_directory_leave_each_others_files_alone() {
    flow::shares_a_directory(&Local::default());
}

#[test]
fn the_open_file_of_a_killed_agent_is_removed_though_the_sink_has_a_new_name_and_path() {
    let out = Local::default();
    let mut flow = Flow::new(&out, &format!("{NEVER_ROLLING}hdfs.path = ~/old"));
    flow.send(100);
    flow.agent.start();
    flow.wait_until_shown();
    flow.agent.kill();
    let config = fs::read_to_string(flow.agent.config_file()).unwrap();
    flow.agent.configure(
        &config
            .replace(".k1", ".k2")
            .replace("= k1", "= k2")
            .replace("/old", "/new"),
    );
    flow.agent.drain();
    flow.assert_exact();
}

#[test]
fn an_open_file_that_somebody_removes_is_written_anew() {
    let out = Local::default();
    let mut flow = Flow::new(&out, NEVER_ROLLING);
    flow.send(100);
    flow.agent.start();
    flow.wait_until_shown();
    fs::remove_dir_all(out.path("")).unwrap();
    flow.send(1);
    flow.agent.wait_until("the events are back", |_| {
        out.read(&out.files()) == event::lines(0..101)
    });
    flow.agent.terminate();
    flow.assert_exact();
}

#[test]
fn what_came_before_a_lasting_failure_is_finished_and_the_rest_once_it_is_mended() {
    let out = Local::default();
    out.put("5", "a file where a directory belongs");
    let sink = format!("{NEVER_ROLLING}hdfs.path = ~/%{{digit}}");
    let mut flow = Flow::with(&out, BY_DIGIT, "", &sink);
    flow.send(1);
    flow.agent.start();
    flow.wait_until_shown();
    flow.send(9);
    wait_until("the first is delivered, and the failure is told", || {
        let channel = flow.agent.inspect().channel("c1");
        channel.books.delivered_events == 1 && channel.reason.unwrap().contains("/out/5/")
    });
    out.remove(&["5".into()]);
    flow.agent.terminate();
    flow.agent.drain();
    flow.assert_exact();
}

#[test]
fn more_files_can_be_open_than_the_process_has_descriptors() {
    let out = Local::default();
    let source = BY_DIGIT.replace("{9}([0-9])", "{7}([0-9]{3})");
    let mut flow = Flow::with(
        &out,
        &source,
        "",
        &format!("{NEVER_ROLLING}hdfs.path = ~/%{{digit}}"),
    );
    flow.agent.wrap(&["prlimit", "--nofile=128"]);
    flow.send(3000);
    flow.agent.drain();
    assert_eq!(out.files().len(), 1000);
    flow.assert_exact();
}
