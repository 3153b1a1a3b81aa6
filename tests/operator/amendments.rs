//! `skip`, `requeue`, `purge` and `move`, through a running agent and on a stopped one's store.

use std::fs;
use std::io::{BufRead, BufReader, Write};

use harness::{Config, Port, Readback, RolledFiles, contents};

use crate::watched::Watched;

/// Runs `test` on an agent that runs and on one that has stopped, each with `events` accepted.
fn live_and_offline(
    events: u64,
    config: impl Fn(&Watched) -> Config,
    test: impl Fn(&mut Watched, bool),
) {
    for is_live in [true, false] {
        let mut site = Watched::new();
        site.start_on(&config(&site));
        site.wait_for("all is accepted", |report| {
            report["channels"][0]["accepted_events"] == events
        });
        if !is_live {
            site.agent.terminate();
        }
        test(&mut site, is_live);
        site.agent
            .inspect()
            .channels
            .iter()
            .for_each(harness::Channel::assert_balanced);
    }
}

/// Counts to ten into `c1`, which has no sink.
fn hoard(_: &Watched) -> Config {
    Config::new()
        .source("r1", "c1", "type = seq\ntotalEvents = 10")
        .channel("c1", "type = file")
}

#[track_caller]
fn done(site: &Watched, verb: &str, options: &str) -> String {
    let finished = site.command(verb, options);
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished.stdout.lines().collect::<Vec<_>>().join(" ")
}

#[test]
fn just_the_events_that_are_named_are_skipped_requeued_and_purged() {
    live_and_offline(10, hoard, |site, _| {
        done(site, "skip", "");
        done(site, "skip", "--limit=2");
        assert!(
            done(site, "skip", "--events=1,5-6,9,20-30")
                .contains("3 pending events were made dead letters")
        );
        assert_eq!(done(site, "dump", ""), "3 4 7 8");
        done(site, "requeue", "--events=0-1,3");
        assert!(done(site, "purge", "--channel=c1 --reason=other").contains("0 dead letters"));
        done(site, "purge", "--channel=c1 --limit=2 --export=kept");
        assert_eq!(done(site, "dump", ""), "0 1 3 4 7 8");
        assert_eq!(done(site, "dump", "--dead-letters"), "6 9");
        assert_eq!(
            fs::read_to_string(site.dir.join("kept"))
                .unwrap()
                .lines()
                .count(),
            2
        );

        let again = site.command("purge", "--channel=c1 --export=kept");
        assert!(
            again.code == Some(1) && again.stderr.contains("exists"),
            "{again:?}"
        );
        assert!(
            done(site, "inspect", "").contains("pending 6 + dead letters 2 + lost 0 + purged 2")
        );
    });
}

#[test]
fn nothing_is_destroyed_unless_it_is_asked_for_by_name() {
    let site = Watched::new();
    for options in [
        "",
        "--all",
        "--channel=c1",
        "--channel=c1 --events=3-1",
        "--channel=c1 --reason=",
    ] {
        assert_eq!(site.command("purge", options).code, Some(2), "{options}");
    }
}

#[test]
fn a_dry_run_says_what_would_be_done_and_touches_nothing() {
    let mut site = Watched::new();
    site.agent.configure(
        &hoard(&site)
            .source("r2", "c2", &site.input.properties())
            .channel("c2", "type = file"),
    );
    site.input.append(0..1);
    site.agent.drain();
    done(&site, "skip", "--channel=c1 --limit=3");
    let before = contents(&site.dir);
    for (verb, options, says) in [
        ("skip", "--all", "7 pending events would be"),
        ("requeue", "", "3 dead letters would be"),
        ("purge", "--export=kept", "3 dead letters would be"),
        ("release", "", "0 claimed events would be"),
        ("move", "--to=c2", "10 events would be"),
    ] {
        let said = done(&site, verb, &format!("--channel=c1 --dry-run {options}"));
        assert!(said.contains(says), "{said}");
    }
    done(&site, "repair", "--dry-run");
    let path = site.input.path().to_str().unwrap();
    assert_eq!(
        site.agent
            .run("offsets", &["--reset", path, "--dry-run"])
            .code,
        Some(0)
    );
    assert!(contents(&site.dir) == before);
    let unsure = site.command("skip", "");
    assert!(
        unsure.code == Some(1) && unsure.stderr.contains("one of: c1 c2"),
        "{unsure:?}"
    );
}

/// Counts to 100 into two channels. The first interceptor adds a mark, the second wants a minute of
/// the hour if it is `picky`, and the third hides sixes.
fn masking(site: &Watched, picky: bool) -> Config {
    let time = "interceptors.b.serializers.s.type = org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer
        interceptors.b.serializers.s.pattern = mm";
    let source = format!(
        "type = seq\ntotalEvents = 100\ninterceptors = a b c
        interceptors.a.type = search_replace\ninterceptors.a.searchPattern = ^\ninterceptors.a.replaceString = +
        interceptors.b.type = regex_extractor\ninterceptors.b.regex = ([0-9]+)
        interceptors.b.serializers = s\ninterceptors.b.serializers.s.name = time\n{}
        interceptors.c.type = search_replace\ninterceptors.c.searchPattern = 6\ninterceptors.c.replaceString = x",
        if picky { time } else { "" }
    );
    let config = Config::new()
        .source("r1", "c1 c2", &source)
        .channel("c1", "type = file")
        .channel("c2", "type = file");
    config.sink("k1", "c1", &site.output.properties())
}

#[test]
fn a_letter_that_an_interceptor_rejected_passes_the_rest_once_and_reaches_every_channel() {
    live_and_offline(
        100,
        |site| masking(site, true),
        |site, is_live| {
            let finding = site.finding("dead_letters", "note");
            assert!(
                site.paste(&finding, "requeue")
                    .contains("rejected 40 again")
            );
            if is_live {
                site.agent.configure(&masking(site, false));
                done(site, "reload", "");
            } else {
                assert!(
                    site.command("requeue", "--channel=c1")
                        .stderr
                        .contains("with -f")
                );
                site.agent.configure(&masking(site, false));
            }
            site.paste(&finding, "requeue");
            if !is_live {
                site.start();
            }
            site.wait_until_delivered("c1", 100);
            let expected = String::from_iter((0..100).map(|n| format!("+{n}\n"))).replace('6', "x");
            let written =
                String::from_iter(site.output.files().iter().flat_map(fs::read_to_string));
            assert_eq!(written, expected);
            assert_eq!(site.command("dump", "--channel=c2").stdout, expected);
        },
    );
}

#[test]
fn a_letter_whose_source_is_gone_stays_until_another_stands_in() {
    live_and_offline(
        100,
        |site| masking(site, true),
        |site, is_live| {
            site.agent.configure(
                &masking(site, false)
                    .to_string()
                    .replace("r1", "r2")
                    .replace("= 100", "= 0"),
            );
            assert_eq!(site.command("reload", "").code == Some(0), is_live);
            let refused = site.agent.run("requeue", &["--channel=c1"]);
            assert!(
                refused.code == Some(1) && refused.stderr.contains("--source"),
                "{refused:?}"
            );
            assert_eq!(
                site.agent
                    .run("requeue", &["--channel=c1", "--source=r2"])
                    .code,
                Some(0)
            );
            assert!(!done(site, "dump", "--channel=c2").contains('6'));
            assert_eq!(site.agent.inspect().channel("c2").pending_events, 100);
        },
    );
}

#[test]
fn a_move_keeps_dead_letters_dead_and_stops_at_the_limit_of_its_destination() {
    let config = |site: &Watched| {
        let spare = RolledFiles::new(site.dir.join("spare"));
        spare.block();
        let config = site
            .tail("c1")
            .channel("c1", "type = file")
            .channel("c2", "type = file\nmaxBytes = 4194304");
        config.sink("k2", "c2", &spare.properties())
    };
    let mut site = Watched::new();
    site.input.append(0..40_000);
    site.start_on(&config(&site));
    site.wait_for("all is accepted", |report| {
        report["channels"][0]["accepted_events"] == 40_000
    });
    done(&site, "skip", "--channel=c1 --events=2-3");
    assert!(
        site.command("move", "--channel=c1 --to=c1")
            .stderr
            .contains("already")
    );
    let halfway = site.command("move", "--channel=c1 --to=c2");
    assert!(
        halfway.code == Some(1) && halfway.stderr.contains("of 40000 events have gone"),
        "{halfway:?}"
    );
    assert!(
        done(&site, "dump", "--reasons").starts_with("c2: 2 dead letters, from number 2: skipped")
    );

    let spare = RolledFiles::new(site.dir.join("spare"));
    done(&site, "requeue", "--channel=c2");
    spare.unblock();
    harness::wait_until("the rest has gone", || {
        site.command("move", "--channel=c1 --to=c2").code == Some(0)
    });
    site.wait_until_delivered("c2", 40_000);
    spare.tally(40_000).assert_exact();
}

#[test]
fn skipping_and_requeueing_under_load_loses_and_repeats_nothing_and_drops_no_connection() {
    let mut site = Watched::new();
    let port = Port::free();
    let config =
        site.flow("", &site.output.properties())
            .source("r2", "c1", &port.source("netcat"));
    site.start_on(&config);
    harness::wait_until("it listens", || port.connect().is_ok());
    let mut connection = BufReader::new(port.connect().unwrap());
    for round in 0..20 {
        site.input.append(round * 5000..(round + 1) * 5000);
        done(&site, "skip", "--all");
        done(&site, "requeue", "");
    }
    connection
        .get_mut()
        .write_all(&harness::event::lines(100_000..100_001))
        .unwrap();
    assert_eq!(connection.lines().next().unwrap().unwrap(), "OK");
    site.wait_until_delivered("c1", 100_001);
    let faults = site.output.tally(100_001).faults();
    assert_eq!((faults.lost, faults.duplicated), (0, 0));
}

#[test]
fn root_neither_changes_nor_runs_the_store_of_another_user() {
    let mut site = Watched::new();
    site.agent.configure(&hoard(&site));
    // Only root could do the harm, and only root can be another user. That one must reach our files.
    let is_root = rustix::process::geteuid().is_root();
    if is_root {
        site.agent.wrap(&[
            "setpriv",
            "--reuid=54321",
            "--inh-caps=+dac_override",
            "--ambient-caps=+dac_override",
        ]);
    }
    site.agent.drain();
    let sudo = "sudo -u '#54321'";
    assert_eq!(
        site.finding("agent_stopped", "warning")
            .to_string()
            .contains(sudo),
        is_root
    );
    for refused in [
        site.command("skip", ""),
        site.agent.run("agent", &["--drain"]),
    ] {
        assert_eq!(refused.stderr.contains(sudo), is_root, "{refused:?}");
    }
}

#[test]
fn an_export_that_fails_purges_nothing_and_leaves_no_file() {
    let mut site = Watched::new();
    site.agent.configure(&hoard(&site));
    site.agent.drain();
    done(&site, "skip", "--all");
    site.garble(b"4\n5\n6\n");
    let failed = site.command("purge", "--channel=c1 --export=kept");
    assert!(
        failed.code == Some(1) && failed.stderr.contains("repair"),
        "{failed:?}"
    );
    assert!(!site.dir.join("kept").exists());
    assert_eq!(site.agent.inspect().channel("c1").dead_letters, 10);
}
