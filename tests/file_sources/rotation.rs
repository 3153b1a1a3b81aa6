//! A line is shipped once, whatever becomes of its file.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use harness::event;

use crate::follower::{Follower, Logs};
use crate::site::{Site, gzip};

#[test]
fn a_renamed_file_keeps_its_position() {
    for pattern in ["app.log", "app.log.*"] {
        let mut site = Site::taildir(pattern, "");
        site.log("app.log", 0..1000);
        site.agent.start();
        site.wait_for(1000);
        for round in 1..=100 {
            site.log("app.log", round * 1000..round * 1000 + 500);
            site.rename("app.log", &format!("app.log-20270102.{round:03}"));
            site.log("app.log", round * 1000 + 500..round * 1000 + 1000);
        }
        site.finish(101_000);
        site.assert_exact(101_000);
    }
}

#[test]
fn a_renamed_file_is_read_for_as_long_as_it_is_written() {
    let logs = Logs::new();
    let mut follower = logs.follow("app.log");
    logs.append("app.log", "a\n");
    follower.catch_up();
    logs.rename("app.log", "app.log.1");
    follower.idle(5);
    logs.append("app.log.1", "b\n");
    logs.append("app.log", "c\n");
    follower.idle(200);
    logs.append("app.log.1", "d\n");
    follower.crash(0);
    follower.catch_up();
    assert_eq!(follower.bodies(), ["a", "b", "c", "d"]);
}

#[test]
fn the_unread_part_of_a_truncated_file_comes_from_its_copy() {
    for (pattern, copy) in [
        ("app.log", "app.log.1"),
        (".*", "app.log.1"),
        ("app.log", "old/x"),
    ] {
        let logs = Logs::new();
        logs.append("app.log", "a\n");
        let mut follower = logs.follow(pattern);
        logs.append("app.log", "b\n");
        logs.append(copy, "a\nb\n");
        logs.write("app.log", "c\n");
        follower.idle(2);
        let mut bodies = follower.bodies();
        bodies.sort();
        assert_eq!(bodies, ["a", "b", "c"], "{pattern} {copy}");
    }
}

#[test]
fn a_file_that_is_refilled_past_its_position_is_read_from_the_start() {
    let logs = Logs::new();
    logs.append("app.log", "a\n");
    let mut follower = logs.follow("app.log");
    logs.write("app.log", "b\nc\n");
    follower.catch_up();
    assert_eq!(follower.bodies(), ["a", "b", "c"]);
}

#[test]
fn a_file_that_is_saved_again_with_more_lines_is_not_repeated() {
    let logs = Logs::new();
    logs.append("app.log", "a\n");
    let mut follower = logs.follow("app.log");
    logs.write("app.log", "");
    follower.catch_up();
    logs.append("app.log", "a\nb\n");
    follower.catch_up();
    assert_eq!(follower.bodies(), ["a", "b"]);
}

#[test]
fn rotations_while_the_agent_is_down_are_read_oldest_first() {
    for pattern in ["app.log", "app.log.*"] {
        let mut site = Site::taildir(pattern, "");
        site.log("app.log", 0..30_000);
        site.agent.drain();
        site.log("app.log", 30_000..60_000);
        let half_read = fs::read(site.path("app.log")).unwrap();
        site.append("app.log.3.gz", gzip(&half_read));
        fs::remove_file(site.path("app.log")).unwrap();
        site.append("app.log.2.gz", gzip(&event::lines(60_000..70_000)));
        site.log("app.log.1", 70_000..80_000);
        site.log("app.log", 80_000..90_000);
        site.agent.drain();
        site.assert_exact(90_000);
    }
}

#[test]
fn rotated_files_from_before_the_first_start_stay_outside_the_pattern() {
    let logs = Logs::new();
    logs.append("app.log.1", "old\n");
    logs.append("app.log", "a\n");
    let mut follower = logs.follow("app.log");
    logs.append("app.log.err", "other\n");
    logs.rename("app.log.1", "app.log.2");
    logs.rename("app.log", "app.log.1");
    logs.append("app.log", "b\n");
    follower.idle(2);
    assert_eq!(follower.bodies(), ["a", "b"]);
}

#[test]
fn a_file_with_a_reused_inode_is_a_new_file() {
    for (name, text) in [("a", "x\n"), ("a", "xxxx\ny\n"), ("b", "old\ny\n")] {
        let logs = Logs::new();
        logs.append("a", "old\n");
        let mut follower = logs.follow(".*");
        // This closes the file, so that the file system can hand out its number again.
        follower.crash(0);
        fs::remove_file(logs.path("a")).unwrap();
        logs.append(name, text);
        follower.catch_up();
        assert_eq!(follower.bodies().join("\n") + "\n", format!("old\n{text}"));
    }
}

#[test]
fn files_with_the_same_banner_are_each_shipped_whole() {
    let logs = Logs::new();
    let mut follower = logs.follow(".*");
    for number in 0..10 {
        logs.append(&format!("{number}.csv"), "banner\n".repeat(600));
        follower.catch_up();
    }
    assert_eq!(follower.bodies().len(), 6000);
    for number in 0..10 {
        logs.append(&format!("{number}.csv"), format!("{number}\n"));
    }
    follower.crash(0);
    follower.catch_up();
    assert_eq!(follower.bodies()[6000..].concat(), "0123456789");
}

#[test]
fn a_tiny_file_ships_at_once_and_is_not_read_again_when_it_grows() {
    let logs = Logs::new();
    logs.append("empty", "");
    logs.append("tiny", "tiny\n");
    let mut follower = logs.follow(".*");
    assert_eq!(follower.bodies(), ["tiny"]);
    logs.append("empty", event::lines(0..6000));
    logs.append("tiny", event::lines(6000..12_000));
    follower.catch_up();
    let bodies = follower.bodies();
    assert_eq!(
        (bodies.len(), BTreeSet::from_iter(&bodies).len()),
        (12_001, 12_001)
    );
}

#[test]
fn a_link_is_followed_through_the_rotation_and_the_change_of_its_target() {
    let mut site = Site::taildir(r".*\\.log", "");
    site.log("../pod/0.log", 0..100);
    symlink("../pod/0.log", site.path("app.log")).unwrap();
    site.agent.start();
    site.wait_for(100);
    for round in 1..20 {
        site.log("../pod/0.log", round * 100..round * 100 + 50);
        site.rename(
            "../pod/0.log",
            &format!("../pod/0.log.20270102-1200{round:02}"),
        );
        site.log("../pod/0.log", round * 100 + 50..round * 100 + 100);
    }
    site.wait_for(2000);
    site.agent.kill();
    site.log("../pod/0.log", 2000..2100);
    site.log("../pod/1.log", 2100..2200);
    symlink("../pod/1.log", site.path("next")).unwrap();
    site.rename("next", "app.log");
    site.agent.drain();
    site.assert_exact(2200);
}

#[test]
fn a_directory_that_comes_back_with_new_inodes_is_not_sent_again() {
    let logs = Logs::new();
    logs.append("volume/a.log", "a\n");
    let mut follower = logs.follow("volume/.*");
    follower.crash(0);
    logs.rename("volume", "unmounted");
    follower.idle(10);
    logs.append("volume/a.log", "a\nb\n");
    follower.catch_up();
    assert_eq!(follower.bodies(), ["a", "b"]);
}

#[test]
fn lines_that_vanish_unread_are_reported_with_their_place_and_size() {
    let logs = Logs::new();
    logs.append("app.log", "a\nbb\n");
    let mut follower = Follower::new(&logs.dir, "app.log");
    follower.step(1);
    logs.write("app.log", "");
    follower.idle(2);
    let report = "app.log was deleted or truncated with 3 bytes unread, from byte 2 on";
    assert!(
        follower.problems.concat().contains(report),
        "{:?}",
        follower.problems
    );
}

#[test]
fn a_log_waits_for_an_older_one_that_is_compressed_while_its_directory_is_searched() {
    let logs = Logs::new();
    logs.append("app.log", "a\n");
    let mut follower = logs.follow("app.log");
    logs.append("app.log", "b\nc\n");
    logs.rename("app.log", "app.log.1");
    follower.scan();
    follower.step(1);
    // This closes the file, which would otherwise be read to its end.
    follower.crash(0);
    // A listing can miss both: the compressed file is not there yet, and then the plain one is gone.
    logs.remove("app.log.1");
    logs.append("app.log", "d\n");
    follower.scan();
    (0..3).for_each(|_| follower.step(usize::MAX));
    logs.append("app.log.1.gz", gzip(b"a\nb\nc\n"));
    follower.let_pass(Duration::from_millis(20));
    (0..3).for_each(|_| follower.step(usize::MAX));
    follower.idle(2);
    assert_eq!(follower.bodies(), ["a", "b", "c", "d"]);
}
