use flume_wal::event::now_ms;

use crate::flow::{Flow, NEVER_ROLLING, Place};
use crate::{Local, Posted};

#[test]
fn escapes_rounding_and_the_zone_choose_the_directory_and_the_name() {
    let mut posted = Posted::start(
        "hdfs.path = ~/%Y-%m-%d/%H%M/\nhdfs.filePrefix = at/%t-\nhdfs.fileSuffix = .log
         hdfs.round = true\nhdfs.roundUnit = MINUTE\nhdfs.roundValue = 10\nhdfs.timeZone = GMT+8",
    );
    posted.post(
        "timestamp",
        &[("1646460429000", "a"), ("1646500000000", "b")],
    );
    posted.stop();
    let expected = [
        "2022-03-05/1400/at/1646460429000-.N.log: a\n",
        "2022-03-06/0100/at/1646500000000-.N.log: b\n",
    ];
    assert_eq!(posted.out.contents(), expected);
}

#[test]
fn an_open_file_has_its_in_use_prefix_and_suffix() {
    for (sink, open) in [
        (
            "hdfs.inUsePrefix = _\nhdfs.inUseSuffix = .part",
            "_FlumeData.N.part: a\n",
        ),
        ("hdfs.inUsePrefix = tmp/", "tmp/FlumeData.N.tmp: a\n"),
        ("hdfs.emptyInUseSuffix = true", "FlumeData.N: a\n"),
    ] {
        let mut posted = Posted::start(sink);
        posted.post("", &[("-", "a")]);
        posted
            .agent
            .wait_until("the file is open", |_| posted.out.contents() == [open]);
        posted.stop();
        posted.agent.drain();
        assert_eq!(posted.out.contents(), ["FlumeData.N: a\n"]);
    }
}

#[test]
fn no_header_leads_out_of_the_directory_or_holds_up_other_events() {
    let mut posted = Posted::start("hdfs.path = ~/.%{k}.\nhdfs.filePrefix = %{k}/p");
    let long = "x".repeat(300);
    posted.post(
        "k",
        &[
            ("../..", "a"),
            ("-", "b"),
            (&long, "c"),
            ("/\0", "d"),
            (".", "e"),
        ],
    );
    assert_eq!(posted.stop(), 2);
    let expected = [
        ".%2E./%2E/p.N: e\n",
        ".%2F%00./%2F%00/p.N: d\n",
        "...%2F.../..%2F../p.N: a\n",
    ];
    assert_eq!(posted.out.contents(), expected);
}

#[test]
fn an_event_with_a_bad_time_is_a_dead_letter_and_one_with_none_has_its_time_of_ingest() {
    let mut posted = Posted::start("hdfs.path = ~/%s");
    let before = now_ms() / 1000;
    posted.post(
        "timestamp",
        &[("1000", "a"), ("yesterday", "b"), ("-", "c"), ("1999", "d")],
    );
    let after = now_ms() / 1000;
    assert_eq!(posted.stop(), 1);
    let contents = posted.out.contents();
    assert_eq!(contents[0], "1/FlumeData.N: a\nd\n");
    assert!((before..=after).any(|second| contents[1] == format!("{second}/FlumeData.N: c\n")));
}

#[test]
fn names_that_are_taken_are_passed_over() {
    let out = Local::default();
    let mut flow = Flow::new(&out, NEVER_ROLLING);
    let now = now_ms();
    let name = |number| format!("FlumeData.{number}{}", ["", ".tmp"][number as usize % 2]);
    let taken = Vec::from_iter((now..now + 5000).map(name));
    taken.iter().for_each(|name| out.put(name, ""));
    flow.send(10);
    flow.agent.drain();
    assert_eq!(out.read(&taken), b"");
    out.remove(&taken);
    flow.assert_exact();
}

#[test]
fn a_finished_name_that_is_taken_while_the_file_is_open_is_not_overwritten() {
    let out = Local::default();
    let mut flow = Flow::new(&out, NEVER_ROLLING);
    flow.send(10);
    flow.agent.start();
    flow.wait_until_shown();
    let taken = [out.files()[0].replace(".tmp", "")];
    out.put(&taken[0], "foreign");
    flow.agent.terminate();
    assert_eq!(out.read(&taken), b"foreign");
    out.remove(&taken);
    flow.assert_exact();
}
