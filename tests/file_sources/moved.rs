//! An edit of the configuration moves files from one source to another.

use std::collections::{BTreeMap, BTreeSet};

use harness::Config;

use crate::site::Site;

/// Runs these sources, by name, to their end. In each, `IN/` stands for the input directory.
fn drain(site: &mut Site, sources: &[(&str, &str)]) {
    configure(site, sources, "", true);
    site.agent.drain();
}

fn configure(site: &mut Site, sources: &[(&str, &str)], channel: &str, has_sink: bool) {
    let input = format!("{}/", site.input.display());
    let mut config = Config::new().channel("c1", &format!("type = file\n{channel}"));
    if has_sink {
        config = config.sink("k1", "c1", &site.output.properties());
    }
    for (name, source) in sources {
        config = config.source(name, "c1", &source.replace("IN/", &input));
    }
    site.agent.configure(&config);
}

fn taildir(pattern: &str) -> String {
    format!("type = TAILDIR\nfilegroups = f\nfilegroups.f = IN/{pattern}")
}

#[test]
fn a_log_keeps_its_position_from_source_to_source_and_back() {
    let mut site = Site::new("type = seq");
    let [a, b, both] = ["a", "b", "[ab]"].map(taildir);
    let steps: [&[(&str, &str)]; 7] = [
        &[("r1", &both)],
        &[("r1", &b), ("r2", &a)],
        &[("r1", &a), ("r2", &b)],
        &[("r1", &b), ("r2", &a)],
        &[("renamed", &both)],
        &[("r1", &b), ("r3", "type = exec\ncommand = tail -F IN/a")],
        &[("r1", &both)],
    ];
    for (step, sources) in (0..).zip(steps) {
        site.log("a", step * 60..step * 60 + 20);
        if step > 0 {
            site.rename("a", &format!("a.{step}"));
        }
        site.log("a", step * 60 + 20..step * 60 + 40);
        site.log("b", step * 60 + 40..step * 60 + 60);
        drain(&mut site, sources);
        site.assert_each_once(step * 60 + 60);
    }
}

#[test]
fn a_source_skips_nothing_that_another_has_read_beside_it() {
    let mut site = Site::new("type = seq");
    let (a, b) = (taildir("a"), taildir("b"));
    site.append("a", "1\n");
    drain(&mut site, &[("r1", &a)]);
    drain(&mut site, &[("r1", &a), ("r2", &a)]);
    site.append("a", "2\n");
    drain(&mut site, &[("r1", &a), ("r2", &b)]);
    drain(&mut site, &[("r1", &b), ("r2", &a)]);
    assert_eq!(site.lines(), ["1", "1", "2", "2"]);
}

#[test]
fn no_history_of_renames_splits_and_merges_repeats_or_loses_a_line() {
    for seed in 0..8 {
        let (mut site, mut random) = (Site::new("type = seq"), fastrand::Rng::with_seed(seed));
        let (mut lines, mut story) = (0.., Vec::new());
        for step in 1..8 {
            let mut sources = BTreeMap::<_, Vec<_>>::new();
            for log in ["a", "b"] {
                let mut write = |site: &Site, name: String| {
                    let line = lines.next().unwrap();
                    site.log(&name, line..line + 1);
                };
                if step > 1 && random.u8(..4) == 0 {
                    write(&site, format!("{log}-old"));
                    site.rename(&format!("{log}-old"), &format!("{log}-old.{step}"));
                }
                write(&site, format!("{log}-old"));
                write(&site, format!("{log}-new{step}"));
                let source = random.choice(["r1", "r2", "r3"]).unwrap();
                sources.entry(source).or_default().push(log);
            }
            let properties = Vec::from_iter(sources.values().map(|logs| groups(logs)));
            let named = sources.keys().zip(&properties).map(|(a, b)| (*a, &**b));
            drain(&mut site, &Vec::from_iter(named));
            story.push(sources);
            let distinct = BTreeSet::from_iter(site.lines());
            let found = (site.lines().len() as u64, distinct.len() as u64);
            assert_eq!(found, (lines.start, lines.start), "seed {seed}: {story:?}");
        }
    }
}

/// A source with a pattern for each of `logs`, which covers the files `LOG-…`.
fn groups(logs: &[&str]) -> String {
    let pattern = |log| format!("\nfilegroups.{log} = IN/{log}-[a-z0-9]*");
    format!("type = TAILDIR\nfilegroups = {}", logs.join(" "))
        + &String::from_iter(logs.iter().map(pattern))
}

#[test]
fn a_log_that_moves_between_its_rotation_and_its_next_line_is_read_to_its_end() {
    for pattern in ["a", "a.*"].map(taildir) {
        let mut site = Site::new("type = seq");
        site.log("a", 0..10);
        drain(&mut site, &[("r1", &pattern)]);
        site.log("a", 10..20);
        site.rename("a", "a.1");
        drain(&mut site, &[("r1", &taildir("b")), ("r2", &pattern)]);
        site.assert_each_once(20);
    }
}

#[test]
fn a_pattern_that_moves_does_not_skip_to_the_end_again() {
    let skipping = |pattern| taildir(pattern) + "\nskipToEnd = true";
    for (pattern, lines) in [("a-.*", 20), ("a-empty", 10)] {
        let mut site = Site::new("type = seq");
        site.append("a-empty", "");
        drain(&mut site, &[("r1", &skipping("a-.*"))]);
        site.log("a-empty", 0..10);
        site.log("a-new", 10..20);
        drain(
            &mut site,
            &[("r1", &skipping("b")), ("r2", &skipping(pattern))],
        );
        site.assert_each_once(lines);
    }
}

#[test]
fn logs_whose_names_differ_by_a_number_move_each_on_its_own() {
    let [one, two, all] = ["worker.1.log", "worker.2.log", "worker.*log"].map(taildir);
    let (apart, mut site) = ([("r1", &*one), ("r2", &two)], Site::new("type = seq"));
    let steps = [&apart[..], &[("r1", &all)], &apart, &[("r3", &all)]];
    for (step, sources) in (0..).zip(steps) {
        site.log("worker.1.log", step * 2..step * 2 + 1);
        site.log("worker.2.log", step * 2 + 1..step * 2 + 2);
        drain(&mut site, sources);
        site.assert_each_once(step * 2 + 2);
    }
}

#[test]
fn no_position_is_set_before_a_source_has_taken_over_its_files() {
    let (mut site, [a, b]) = (Site::new("type = seq"), ["a.*", "b"].map(taildir));
    site.log("a", 0..10);
    drain(&mut site, &[("r1", &a)]);
    configure(&mut site, &[("r1", &b), ("r2", &a)], "", true);
    let path = site.path("a").display().to_string();
    for code in [1, 0] {
        assert_eq!(
            site.agent.run("offsets", &["--reset", &path]).code,
            Some(code)
        );
        site.agent.drain();
    }
    assert_eq!(site.lines().len(), 20);
}

#[test]
fn a_half_read_spooled_file_goes_on_under_another_source() {
    let (mut site, [x, y]) = half_spooled();
    drain(&mut site, &[("r1", &x)]);
    drain(
        &mut site,
        &[("r1", &y), ("r2", &(x + "\ndecodeErrorPolicy = IGNORE"))],
    );
    assert_eq!(site.lines(), ["1", "2"]);
}

/// Runs `sources` to their end, each as its name, its channels and its properties, and tells how
/// many events `channel` has ever had.
fn accepted(site: &mut Site, sources: &[(&str, &str, &str)], channel: &str) -> u64 {
    let input = format!("{}/", site.input.display());
    let mut config = Config::new();
    for name in BTreeSet::from_iter(sources.iter().flat_map(|it| it.1.split(' '))) {
        config =
            config
                .channel(name, "type = file")
                .sink(&format!("to-{name}"), name, "type = null");
    }
    for (name, channels, source) in sources {
        config = config.source(name, channels, &source.replace("IN/", &input));
    }
    site.agent.configure(&config);
    site.agent.drain();
    site.agent.books(channel).accepted_events
}

#[test]
fn a_channel_gets_all_of_a_log_that_a_removed_source_has_sent_elsewhere() {
    let [a, b, both] = ["a", "b", "[ab]"].map(taildir);
    let endings = [
        (&[("r1", "c1", &*both)][..], "c1"),
        (&[("r1", "c1", &a), ("r9", "c1", &b)], "c1"),
        (&[("r1", "c1", &a), ("r9", "c9", &b)], "c9"),
    ];
    for (sources, channel) in endings {
        let mut site = Site::new("type = seq");
        site.log("b", 0..100);
        accepted(&mut site, &[("r1", "c1", &a), ("debug", "c2", &b)], "c2");
        accepted(&mut site, &[("r1", "c1", &a)], "c1");
        site.log("b", 100..110);
        assert_eq!(accepted(&mut site, sources, channel), 110, "{sources:?}");
    }
}

#[test]
fn a_source_that_comes_back_reads_what_went_to_another_channel_meanwhile() {
    let [old, new] = [".*log", ".*[.]log"].map(taildir);
    for back in [("r2", "c2", &*new), ("r9", "c2", &old)] {
        let mut site = Site::new("type = seq");
        site.log("a.log", 0..100);
        accepted(&mut site, &[("r1", "c1", &old), ("r2", "c2", &old)], "c2");
        site.log("b.log", 100..200);
        accepted(&mut site, &[("r1", "c1", &old)], "c1");
        assert_eq!(accepted(&mut site, &[back], "c2"), 200, "{back:?}");
    }
}

#[test]
fn of_two_sources_that_took_a_log_from_a_third_neither_skips_what_the_other_has_read() {
    let [a, wide] = ["a", "[a]"].map(taildir);
    for (first, other, lines) in [("c2 c3", "c3", 110), ("c2", "c2", 210)] {
        let mut site = Site::new("type = seq");
        site.log("a", 0..10);
        accepted(&mut site, &[("r1", first, &wide)], "c2");
        let (r2, r3) = (("r2", "c2", &*a), ("r3", other, &*a));
        assert_eq!(accepted(&mut site, &[r2, r3], "c2"), 10);
        assert!(site.agent.log().contains("/a\" at byte "));
        site.log("a", 10..110);
        accepted(&mut site, &[r3], other);
        assert_eq!(accepted(&mut site, &[r2], "c2"), lines);
    }
}

#[test]
fn a_source_that_is_renamed_with_its_channel_goes_on_and_can_be_renamed_back() {
    let mut site = Site::new("type = seq");
    let [a, b] = ["a", "b"].map(taildir);
    for (step, source, channel, lines) in [
        (0, "r1", "c1", 10),
        (1, "r2", "c2", 10),
        (2, "r1", "c1", 20),
    ] {
        site.log("a", step * 10..step * 10 + 10);
        let sources = [(source, channel, &*a), ("other", "c0", &b)];
        assert_eq!(accepted(&mut site, &sources, channel), lines);
    }
}

#[test]
fn a_channel_that_a_source_gains_as_it_leaves_a_log_has_had_none_of_that() {
    let (mut site, [a, b]) = (Site::new("type = seq"), ["a", "b"].map(taildir));
    site.log("a", 0..100);
    accepted(&mut site, &[("r1", "c1", &a)], "c1");
    let sources = [("r1", "c1 c2", &*b), ("r2", "c2", &a)];
    assert_eq!(accepted(&mut site, &sources, "c2"), 100);
}

#[test]
fn a_log_comes_back_with_its_position_from_a_source_that_had_to_read_it_anew() {
    let (mut site, [a, b]) = (Site::new("type = seq"), ["a", "b"].map(taildir));
    site.log("a", 0..10);
    accepted(&mut site, &[("r1", "c1", &a)], "c1");
    site.log("a", 10..100);
    let moved = [("r1", "c1", &*b), ("r2", "c1 c2", &a)];
    assert_eq!(accepted(&mut site, &moved, "c1"), 110);
    assert_eq!(accepted(&mut site, &[("r1", "c1", &a)], "c1"), 110);
}

#[test]
fn a_channel_goes_on_from_where_a_source_left_it_for_another() {
    let (mut site, [a, b]) = (Site::new("type = seq"), ["a", "b"].map(taildir));
    site.log("a", 0..100);
    accepted(&mut site, &[("r1", "c1", &a)], "c1");
    site.log("a", 100..110);
    accepted(&mut site, &[("r1", "c2", &a), ("r2", "c1", &b)], "c2");
    let sources = [("r1", "c2", &*b), ("r2", "c1", &a)];
    assert_eq!(accepted(&mut site, &sources, "c1"), 110);
}

#[test]
fn patterns_keep_their_positions_when_sources_merge_or_split_as_their_channel_is_renamed() {
    let [a, b, both] = [&["a"][..], &["b"], &["a", "b"]].map(groups);
    let steps = [
        (&[("r1", "c1", &*a), ("r2", "c1", &b)][..], "c1"),
        (&[("r3", "c2", &both)], "c2"),
        (&[("r3", "c3", &b), ("r4", "c3", &a)], "c3"),
        (&[("r5", "c4", &b), ("r6", "c4", &a)], "c4"),
    ];
    let mut site = Site::new("type = seq");
    for (step, (sources, channel)) in (0..).zip(steps) {
        site.log("a-", step * 2..step * 2 + 1);
        site.log("b-", step * 2 + 1..step * 2 + 2);
        assert_eq!(accepted(&mut site, sources, channel), 2, "{sources:?}");
    }
}

#[test]
fn of_two_sources_of_one_log_that_are_renamed_with_their_channels_the_slower_counts() {
    for (behind, lines) in [(None, 10), (Some("r1"), 110), (Some("r2"), 110)] {
        let (mut site, a) = (Site::new("type = seq"), taildir("a"));
        site.log("a", 0..100);
        accepted(&mut site, &[("r1", "c1", &a), ("r2", "c2", &a)], "c1");
        if let Some(source) = behind {
            let path = site.path("a").display().to_string();
            let options = ["--source", source, "--reset", &path];
            assert_eq!(site.agent.run("offsets", &options).code, Some(0));
        }
        site.log("a", 100..110);
        let renamed = [("s1", "d1", &*a), ("s2", "d2", &a)];
        for channel in ["d1", "d2"] {
            assert_eq!(accepted(&mut site, &renamed, channel), lines, "{behind:?}");
        }
    }
}

#[test]
fn a_source_that_is_renamed_as_its_channel_gets_another_directory_goes_on() {
    let (mut site, a) = (Site::new("type = seq"), taildir("a"));
    site.log("a", 0..10);
    drain(&mut site, &[("r1", &a)]);
    site.log("a", 10..20);
    let channel = format!("dataDirs = {}", site.path("elsewhere").display());
    configure(&mut site, &[("r2", &a)], &channel, true);
    site.agent.drain();
    site.assert_each_once(20);
}

#[test]
fn a_log_that_moves_in_two_reloads_while_its_channel_is_full_arrives_once() {
    let (mut site, [a, b]) = (Site::new("type = seq"), ["a", "b"].map(taildir));
    site.log("a", 0..5000);
    configure(&mut site, &[("r1", &a)], "capacity = 1000", false);
    site.agent.start();
    site.agent.wait_until("the channel is full", |agent| {
        agent.log().contains("is full")
    });
    let (left, moved) = ([("r1", &*b)], [("r1", &*b), ("r2", &a)]);
    for (sources, has_sink) in [(&left[..], false), (&moved, false), (&moved, true)] {
        configure(&mut site, sources, "capacity = 1000", has_sink);
        assert_eq!(site.agent.run("reload", &[]).code, Some(0));
    }
    site.agent.wait_until("5,000 lines are stored", |agent| {
        agent.books("c1").accepted_events >= 5000
    });
    site.agent.terminate();
    site.agent.drain();
    site.assert_each_once(5000);
}

/// Sources for two spool directories. The first has a file whose second line stops a strict one.
fn half_spooled() -> (Site, [String; 2]) {
    let site = Site::new("type = seq");
    site.append("x/a", b"1\n\xff2\n");
    site.append("y/.keep", "");
    (
        site,
        ["x", "y"].map(|dir| format!("type = spooldir\nspoolDir = IN/{dir}")),
    )
}

#[test]
fn a_half_read_spooled_file_is_read_whole_for_another_channel() {
    let (mut site, [x, y]) = half_spooled();
    assert_eq!(accepted(&mut site, &[("r1", "c1", &x)], "c1"), 1);
    let lenient = x + "\ndecodeErrorPolicy = IGNORE";
    assert_eq!(
        accepted(&mut site, &[("r1", "c1", &y), ("r2", "c2", &lenient)], "c2"),
        2
    );
}

#[test]
fn a_spooled_file_that_changes_hands_twice_goes_on_from_the_furthest_position_or_one_that_is_set() {
    for (last, is_reset) in [("r1", false), ("r3", false), ("r1", true)] {
        let (mut site, [x, y]) = half_spooled();
        // UTF-8 stops before the second line, and Greek before the third.
        std::fs::write(site.path("x/a"), b"1\n\xe12\n\xff3\n").unwrap();
        let (greek, lenient) = (
            format!("{x}\ninputCharset = windows-1253"),
            format!("{x}\ndecodeErrorPolicy = IGNORE"),
        );
        assert_eq!(accepted(&mut site, &[("r1", "c1", &x)], "c1"), 1);
        assert_eq!(
            accepted(&mut site, &[("r1", "c1", &y), ("r2", "c1", &greek)], "c1"),
            2
        );
        if is_reset {
            accepted(&mut site, &[("r1", "c1", &x), ("r2", "c1", &y)], "c1");
            let path = site.path("x/a").display().to_string();
            assert_eq!(site.agent.run("offsets", &["--reset", &path]).code, Some(0));
        }
        let lines = accepted(&mut site, &[(last, "c1", &lenient), ("r2", "c1", &y)], "c1");
        assert_eq!(lines, if is_reset { 5 } else { 3 }, "{last}");
    }
}
