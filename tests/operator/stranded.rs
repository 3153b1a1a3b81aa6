//! A backlog that the configuration no longer reaches gets where it belongs, once.

use std::fs;

use harness::{Config, Readback, event, files_under};

use crate::verdicts::{kill_with_a_claim_open, wait_until_pending, with_backlog};
use crate::watched::Watched;

fn renamed(config: &Config) -> String {
    config.to_string().replace("c1", "new")
}

#[test]
fn that_of_a_renamed_channel_is_moved_in_order_whether_or_not_the_agent_runs() {
    const EVENTS: u64 = 30_000;
    for is_live in [true, false] {
        let mut site = with_backlog(EVENTS, "");
        wait_until_pending(&site, EVENTS);
        site.agent
            .configure(&renamed(&site.flow("", &site.output.properties())));
        assert_eq!(site.command("reload", "").code, Some(0));
        site.output.unblock();
        if !is_live {
            site.agent.terminate();
        }
        assert!(
            site.paste(&site.finding("stranded", "warning"), " move ")
                .contains("30000 events were moved")
        );
        assert_eq!(site.agent.inspect().channels.len(), 1);
        if !is_live {
            site.start();
        }
        site.wait_until_delivered("new", EVENTS);
        site.output.tally(EVENTS).assert_exact();
        site.wait_until_well();
    }
}

#[test]
fn that_of_a_removed_sibling_is_not_sent_where_it_has_been_already() {
    let mut site = Watched::new();
    site.input.append(0..10);
    let alone = site.flow("", &site.output.properties());
    site.start_on(&format!(
        "{alone}a1.channels = c1 c2\na1.sources.r1.channels = c1 c2\na1.channels.c2.type = file"
    ));
    site.wait_until_delivered("c1", 10);
    site.agent.configure(&alone);
    site.command("reload", "");
    let finding = site.finding("stranded", "warning");
    assert!(!finding.to_string().contains("--to"), "{finding}");
    let refused = site.command("move", "--channel=c2 --to=c1");
    assert!(
        refused.code == Some(1) && refused.stderr.contains("--duplicate"),
        "{refused:?}"
    );

    site.command("skip", "--channel=c2 --limit=4");
    site.command("purge", "--channel=c2 --all");
    assert_eq!(
        site.command("move", "--channel=c2 --to=c1 --duplicate")
            .code,
        Some(0)
    );
    site.wait_until_delivered("c1", 16);
    assert_eq!(site.agent.books("c1").possible_repeats, 6);
}

#[test]
fn one_that_no_sink_needs_goes_to_a_file() {
    let site = with_backlog(10, "");
    wait_until_pending(&site, 10);
    site.agent
        .configure(&renamed(&site.flow("", "type = null")));
    site.command("reload", "");
    site.paste(&site.finding("stranded", "warning"), "purge");
    site.wait_until_well();
    let exported = site
        .run("sh", &["-c", "cat dead-letters-c1-*.jsonl"])
        .stdout;
    assert!(
        exported.lines().count() == 10
            && exported.contains(str::from_utf8(&event::body(9)).unwrap())
    );
}

#[test]
fn claims_are_not_given_up_unasked() {
    let mut site = Watched::new();
    kill_with_a_claim_open(&mut site);
    site.start_on(&renamed(&site.flow("", &site.output.properties())));
    let refused = site.command("move", "--channel=c1 --to=new");
    assert!(
        refused.code == Some(1) && refused.stderr.contains("--release"),
        "{refused:?}"
    );
    let finding = site.finding("stranded", "warning");
    assert!(
        finding["risk"]
            .as_str()
            .unwrap()
            .contains("may arrive twice")
    );
    assert!(
        site.paste(&finding, " move ")
            .contains("counted among the possible repeats")
    );
}

#[test]
fn the_temporary_file_of_its_sink_goes_with_it() {
    let mut site = Watched::new();
    let out = site.dir.join("out");
    let config = site.flow("", &format!("type = hdfs\nhdfs.path = file://{}\nhdfs.fileType = DataStream\nhdfs.rollInterval = 0\nhdfs.rollCount = 0\nhdfs.rollSize = 0", out.display()));
    site.input.append(0..100);
    site.start_on(&config);
    site.wait_for("all is staged", |report| {
        report["channels"][0]["staged_events"] == 100
    });
    harness::wait_until("the file is there", || files_under(&out).len() == 1);
    site.agent.kill();
    site.start_on(&renamed(&config));
    site.paste(&site.finding("stranded", "warning"), " move ");
    site.agent.terminate();
    site.agent.drain();
    let written = Vec::from_iter(files_under(&out).iter().map(|file| fs::read(file).unwrap()));
    assert!(written == [event::lines(0..100)], "{:?}", files_under(&out));
}
