use std::fs;
use std::os::unix::fs::PermissionsExt;

use harness::{event, wait_until};
use serde_json::json;

use crate::flow::{self, BY_DIGIT, Flow, NEVER_ROLLING, Place};
use crate::{Local, Posted};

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
fn a_job_that_keeps_removing_temporary_files_costs_no_event() {
    let out = Local::default();
    let mut flow = Flow::new(&out, "hdfs.fileType = DataStream");
    flow.send(20_000);
    flow.agent.start_with(&["--drain"]);
    for _ in 0..10 {
        wait_until("files are open", || {
            out.unfinished().len() > 20 || flow.agent.process().exit().is_some()
        });
        for name in out.unfinished() {
            let _ = fs::remove_file(out.path(&name));
        }
    }
    flow.agent.wait_for_exit(harness::PATIENCE);
    flow.assert_once();
}

#[test]
fn two_sets_of_headers_that_spell_one_path_leave_nothing_behind() {
    let mut posted = Posted::start("hdfs.path = ~/%{a}/%{b}");
    posted.post_json(
        json!([{"headers": {"a": "x"}, "body": "1"}, {"headers": {"b": "x"}, "body": "2"}]),
    );
    posted.agent.wait_until("both are open", |_| {
        posted.out.read(&posted.out.files()).len() == 4
    });
    posted.agent.kill();
    posted.agent.drain();
    let mut contents = posted.out.contents();
    contents.sort();
    assert_eq!(contents, ["x/FlumeData.N: 1\n", "x/FlumeData.N: 2\n"]);
}

#[test]
fn what_came_before_a_lasting_failure_is_finished_and_the_rest_once_it_is_mended() {
    let out = Local::default();
    fs::create_dir(out.path("")).unwrap();
    std::os::unix::fs::symlink("5", out.path("5")).unwrap();
    let sink = format!("{NEVER_ROLLING}hdfs.path = ~/%{{digit}}");
    let mut flow = Flow::with(&out, BY_DIGIT, "", &sink);
    flow.send(10);
    flow.agent.start();
    wait_until("five are delivered, and the failure is told", || {
        flow.agent.try_inspect("c1").is_some_and(|channel| {
            channel.books.delivered_events == 5 && channel.reason.unwrap().contains("/out/5")
        })
    });
    out.remove(&["5".into()]);
    flow.agent.terminate();
    flow.agent.drain();
    flow.assert_exact();
}

#[test]
fn a_header_that_names_a_file_makes_a_dead_letter() {
    flow::passes_a_file_in_the_way(&Local::default());
}

/// A flow that may not write `directory`, to which it gives `mode`.
fn shut_out<'a>(out: &'a Local, directory: &str, mode: u32, path: &str) -> Flow<'a> {
    set_mode(out, directory, mode);
    let sink = format!("{NEVER_ROLLING}hdfs.path = {path}");
    let mut flow = Flow::with(out, BY_DIGIT, "", &sink);
    if rustix::process::geteuid().is_root() {
        let without = "--bounding-set=-dac_override,-dac_read_search";
        flow.agent.wrap(&["setpriv", without]);
    }
    flow.send(100);
    flow
}

#[test]
fn a_directory_that_headers_choose_and_that_may_not_be_written_holds_up_no_other() {
    for (mode, path) in [
        (0o555, "~/%{digit}"),
        (0, "~/%{digit}"),
        (0o555, "~/%{digit}/logs"),
    ] {
        let out = Local::default();
        let mut flow = shut_out(&out, "5", mode, path);
        flow.agent.drain();
        assert_eq!(flow.agent.books("c1").delivered_events, 90);
        let told = "/out/5, where no file can be made: permission denied";
        assert!(flow.agent.log().contains(told));

        set_mode(&out, "5", 0o755);
        assert_eq!(flow.agent.run("requeue", &[]).code, Some(0));
        flow.agent.drain();
        flow.assert_exact();
    }
}

#[test]
fn a_directory_that_no_header_chooses_and_that_may_not_be_written_makes_no_dead_letter() {
    for (directory, path) in [
        ("", "~/%{digit}"),
        ("+0000", "~/%z/%{digit}\nhdfs.timeZone = UTC"),
    ] {
        let out = Local::default();
        let mut flow = shut_out(&out, directory, 0o555, path);
        flow.agent.start();
        let has_failed = |agent: &harness::Agent| agent.log().contains("Permission denied");
        flow.agent.wait_until("it fails", has_failed);
        assert_eq!(flow.agent.inspect().channel("c1").dead_letters, 0);
    }
}

fn set_mode(out: &Local, directory: &str, mode: u32) {
    fs::create_dir_all(out.path(directory)).unwrap();
    fs::set_permissions(out.path(directory), fs::Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_refusal_that_passes_or_is_for_every_directory_makes_no_dead_letter() {
    for shut in [0..10, 5..6] {
        let out = Local::default();
        let set_all = |mode| {
            shut.clone()
                .for_each(|it| set_mode(&out, &it.to_string(), mode))
        };
        let mut flow = shut_out(&out, "5", 0o555, "~/%{digit}");
        set_all(0o555);
        flow.agent.start();
        flow.agent.wait_until_logged("Permission denied");
        set_all(0o755);
        flow.agent.terminate();
        flow.agent.drain();
        flow.assert_exact();
    }
}

#[test]
fn a_file_that_is_cut_after_its_rename_was_refused_is_written_anew() {
    let out = Local::default();
    let mut flow = shut_out(&out, "", 0o755, "~/\nhdfs.rollCount = 101");
    flow.agent.start();
    flow.wait_until_shown();
    set_mode(&out, "", 0o555);
    flow.send(1);
    flow.agent.wait_until_logged("cannot finish");
    flow.agent.terminate();
    let cut = out.unfinished();
    let file = fs::File::options().write(true).open(out.path(&cut[0]));
    file.unwrap().set_len(95).unwrap();
    set_mode(&out, "", 0o755);
    flow.agent.drain();
    assert_eq!(out.unfinished(), cut, "it may be another writer's");
    out.remove(&cut);
    flow.assert_exact();
}

#[test]
fn a_file_in_the_place_of_the_sinks_own_directory_makes_none() {
    let out = Local::default();
    out.put("root", "");
    let sink = format!("{NEVER_ROLLING}hdfs.path = ~/root/%{{digit}}");
    let mut flow = Flow::with(&out, BY_DIGIT, "", &sink);
    flow.send(10);
    flow.agent.start();
    flow.agent.wait_until_logged("Not a directory");
    out.remove(&["root".into()]);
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
