//! Files that look alike are told apart, and copies under any name are recognised.

use std::fs;

use crate::follower::{Follower, Logs};
use crate::site::{Site, gzip};

#[test]
fn a_truncated_log_that_gets_the_same_lines_again_ships_them_again() {
    for (pause, again, all) in [(0, "a\n", "a a"), (3, "a\n", "a a"), (3, "a\nb\n", "a a b")] {
        let logs = Logs::new();
        logs.append("app.log", "a\n");
        let mut follower = logs.follow("app.log");
        logs.write("app.log", "");
        follower.idle(pause);
        logs.append("app.log", again);
        follower.idle(2);
        assert_eq!(follower.sorted(), all, "{pause}");
    }
}

#[test]
fn generations_with_the_same_lines_are_all_shipped_after_a_stop() {
    for (copies, unread, all) in [
        (true, "", "a a"),
        (true, "b\n", "a a b"),
        (false, "", "a a"),
    ] {
        let logs = Logs::new();
        logs.append("app.log", "a\n");
        let mut follower = logs.follow("app.log");
        logs.append("app.log", unread);
        match copies {
            true => logs.copy("app.log", "app.log.1"),
            false => logs.rename("app.log", "app.log.1"),
        }
        logs.compress("app.log.1");
        logs.tick();
        logs.write("app.log", "a\n");
        follower.crash(0);
        follower.idle(2);
        assert_eq!(follower.sorted(), all, "{copies} {unread}");
    }
}

#[test]
fn a_neighbour_does_not_take_the_position_of_a_truncated_log() {
    for (first, second) in [
        ("a.log", "b.log"),
        ("w.1.log", "w.2.log"),
        ("w.log", "w.2.log"),
    ] {
        let logs = Logs::new();
        logs.append(first, "a\n");
        logs.append(second, "");
        let mut follower = logs.follow(".*");
        logs.write(first, "");
        follower.idle(2);
        logs.tick();
        logs.append(second, "a\nb\n");
        follower.idle(2);
        assert_eq!(follower.sorted(), "a a b", "{second}");
    }
}

#[test]
fn the_next_days_file_does_not_take_the_position_of_a_deleted_one() {
    for (first, text) in [
        ("r-2027-01-01.csv.gz", gzip(b"a\n")),
        ("r-2027-01-01.csv", b"a\n".into()),
    ] {
        let logs = Logs::new();
        logs.append(first, text);
        let mut follower = logs.follow(".*");
        logs.tick();
        logs.append("r-2027-01-02.csv.gz", gzip(b"a\nb\n"));
        logs.remove(first);
        follower.crash(0);
        follower.idle(2);
        assert_eq!(follower.sorted(), "a a b", "{first}");
    }
}

#[test]
fn a_numbered_neighbour_is_a_log_of_its_own() {
    let logs = Logs::new();
    logs.append("app.log", "a\n");
    let mut follower = logs.follow(".*");
    logs.append("app.2.log", "a\n");
    logs.append("app.3.log", "ha");
    follower.idle(12);
    logs.append("app.3.log", "lf\n");
    follower.catch_up();
    assert_eq!(follower.sorted(), "a a half");
}

#[test]
fn copytruncate_repeats_nothing_whatever_the_names() {
    for (log, copy) in [
        ("10.0.0.1.log", "10.0.0.1.log.1"),
        ("worker.1.log", "worker.1.log-20270102"),
        ("app-2027-01-02.log", "app-2027-01-02.log.1"),
        ("host-10.0.0.1", "host-10.0.0.1.1"),
        ("app.log", "app.log.01-02-2027"),
        ("app.log", "app.log-02-01-2027-1798891200"),
        ("app.log", "app.1.log"),
    ] {
        let logs = Logs::new();
        logs.append(log, "a\n");
        let mut follower = logs.follow(".*");
        logs.append(log, "b\n");
        logs.copy(log, copy);
        follower.catch_up();
        logs.write(log, "c\n");
        follower.idle(7);
        assert_eq!(follower.bodies(), ["a", "b", "c"], "{copy}");
    }
}

#[test]
fn renamecopy_repeats_nothing() {
    for pattern in ["app.log", "app.log.*"] {
        let logs = Logs::new();
        logs.append("app.log", "a\n");
        let mut follower = logs.follow(pattern);
        logs.tick();
        logs.rename("app.log", "app.log.tmp");
        follower.catch_up();
        logs.copy("app.log.tmp", "app.log.1");
        logs.append("app.log", "b\n");
        follower.catch_up();
        logs.remove("app.log.tmp");
        follower.idle(2);
        assert_eq!(follower.bodies(), ["a", "b"], "{pattern}");
    }
}

#[test]
fn the_file_that_rsync_is_writing_waits_for_its_name() {
    let logs = Logs::new();
    logs.append("app.log", "a\n");
    let mut follower = logs.follow(".*");
    logs.append(".app.log.Xy12Z0", "a\nb\n");
    follower.idle(2);
    logs.rename(".app.log.Xy12Z0", "app.log");
    follower.idle(2);
    assert_eq!(follower.bodies(), ["a", "b"]);
}

#[test]
fn many_logs_that_were_compressed_during_a_stop_are_not_repeated() {
    let logs = Logs::new();
    (0..80).for_each(|n| logs.append(&format!("s{n}.log"), format!("{n}\n")));
    let mut follower = logs.follow(".*");
    logs.tick();
    for n in 0..80 {
        logs.rename(&format!("s{n}.log"), &format!("s{n}-1.log"));
        logs.compress(&format!("s{n}-1.log"));
    }
    follower.crash(0);
    follower.idle(2);
    assert_eq!(follower.bodies().len(), 80);
}

#[test]
fn a_tar_archive_is_not_read() {
    let logs = Logs::new();
    let archive = [&[b'x'; 257][..], b"ustar  \0\nline\n"].concat();
    logs.append("a.tar", &archive);
    logs.append("b.tar.gz", gzip(&archive));
    assert_eq!(logs.follow(".*").sorted(), "");
}

#[test]
fn a_log_that_vanished_during_a_stop_is_named_unless_it_has_an_heir() {
    for (rotated, named) in [("app.log.1", false), ("../elsewhere", true)] {
        let mut site = Site::taildir("app.log", "");
        site.append("app.log", "a\n");
        site.agent.drain();
        site.append(rotated, "a\nb\n");
        fs::remove_file(site.path("app.log")).unwrap();
        site.agent.drain();
        let warning = "app.log was deleted, moved or truncated after 2 bytes";
        assert_eq!(site.agent.log().contains(warning), named, "{rotated}");
    }
}

#[test]
fn a_file_that_was_compressed_unread_is_not_reported_lost() {
    let logs = Logs::new();
    logs.append("app.log.1", "a\n");
    let mut follower = Follower::new(&logs.dir, ".*");
    logs.compress("app.log.1");
    follower.idle(2);
    assert_eq!((follower.sorted(), follower.problems), ("a".into(), vec![]));
}

#[test]
fn a_log_that_is_rewritten_within_a_second_is_not_repeated() {
    let logs = Logs::new();
    let line = "longer than the first mark\n";
    logs.append("app.log", [line, "a\n"].concat());
    let mut follower = logs.follow("app.log");
    logs.write("app.log", line);
    follower.scan();
    (0..3).for_each(|_| follower.step(usize::MAX));
    logs.append("app.log", "a\nb\n");
    follower.catch_up();
    assert_eq!(follower.bodies()[1..], ["a", "b"]);
}

/// Gives `name` the time of `other`.
fn copy_time(logs: &Logs, other: &str, name: &str) {
    let modified = logs.path(other).metadata().unwrap().modified().unwrap();
    let file = fs::File::open(logs.path(name)).unwrap();
    file.set_modified(modified).unwrap();
}

#[test]
fn a_gzip_file_with_the_time_of_the_log_is_still_a_copy_of_its_copy() {
    let logs = Logs::new();
    logs.append("app.log", "a\n");
    let mut follower = logs.follow("app.*");
    logs.append("time", "");
    logs.tick();
    logs.copy("app.log", "app.log.1");
    logs.write("app.log", "");
    follower.catch_up();
    logs.append("app.log.1.gz", gzip(b"a\n"));
    copy_time(&logs, "time", "app.log.1.gz");
    follower.idle(2);
    assert_eq!(follower.bodies(), ["a"]);
}

#[test]
fn a_generation_that_is_found_while_it_is_compressed_keeps_its_place() {
    let logs = Logs::new();
    for (name, text) in [
        ("app.log.2", &b"a\n"[..]),
        ("app.log.1", b"b\n"),
        ("app.log.2.gz", &gzip(b"a\n")),
    ] {
        logs.append(name, text);
        logs.tick();
    }
    let mut follower = Follower::new(&logs.dir, "app.*");
    copy_time(&logs, "app.log.2", "app.log.2.gz");
    logs.remove("app.log.2");
    follower.idle(2);
    assert_eq!(follower.bodies(), ["a", "b"]);
}

#[test]
fn a_generation_that_is_deleted_unread_is_reported_although_later_ones_are_there() {
    let logs = Logs::new();
    logs.append("app.log.2", "a\n");
    let mut follower = Follower::new(&logs.dir, "app.*");
    logs.tick();
    logs.append("app.log.1.gz", gzip(b"b\n"));
    logs.remove("app.log.2");
    follower.idle(2);
    let report = "app.log.2 was deleted or truncated with 2 bytes unread";
    assert!(follower.problems.concat().contains(report));
}

#[test]
fn a_short_gzip_file_with_the_banner_of_a_vanished_log_is_read() {
    let logs = Logs::new();
    let banner = "banner\n".repeat(700);
    logs.append("app.log", banner.clone() + &"a\n".repeat(1000));
    let mut follower = logs.follow("app.*");
    logs.tick();
    logs.append("app.log.1.gz", gzip((banner + "b\n").as_bytes()));
    logs.remove("app.log");
    follower.crash(0);
    follower.idle(2);
    assert_eq!(follower.bodies().last().unwrap(), "b");
}

/// Has `app.log.1` read a line at a time, so that the younger files wait unread.
fn behind_an_elder(logs: &Logs, pattern: &str) -> Follower {
    logs.append("app.log", "a\nb\nc\n");
    let mut follower = Follower::new(&logs.dir, pattern);
    follower.step(1);
    logs.rename("app.log", "app.log.1");
    logs.tick();
    logs.append("app.log", "d\n");
    follower.scan();
    follower
}

#[test]
fn a_new_log_that_is_copied_and_truncated_unread_ships_once_beside_its_backup() {
    for pattern in ["app.log", "app.*"] {
        let logs = Logs::new();
        let mut follower = behind_an_elder(&logs, pattern);
        logs.copy("app.log", "app.log.bak");
        follower.scan();
        logs.tick();
        logs.rename("app.log.1", "app.log.2");
        logs.append("app.log", "e\n");
        follower.scan();
        logs.copy("app.log", "app.log.1");
        follower.scan();
        follower.step(1);
        logs.write("app.log", "f\n");
        follower.idle(2);
        assert_eq!(follower.bodies().concat(), "abcdef", "{pattern}");
    }
}

#[test]
fn an_empty_generation_lets_no_younger_one_overtake() {
    let logs = Logs::new();
    logs.append("app.log.9", "");
    let mut follower = behind_an_elder(&logs, "app.*");
    logs.rename("app.log.1", "app.log.3");
    logs.rename("app.log", "app.log.2");
    // Its successor is made before its writer is done with it.
    logs.append("app.log.1", "");
    logs.tick();
    logs.append("app.log.2", "e\n");
    follower.scan();
    logs.append("app.log.1", "f\n");
    follower.idle(2);
    assert_eq!(follower.bodies().concat(), "abcdef");
}

#[test]
fn a_compressed_banner_does_not_take_the_position_of_a_replaced_log() {
    let logs = Logs::new();
    logs.append("app.log.1", "banner\n");
    logs.tick();
    logs.append("app.log", "banner\n");
    let mut follower = logs.follow("app.*");
    logs.append("next", "banner\na\n");
    logs.rename("next", "app.log");
    logs.compress("app.log.1");
    follower.crash(0);
    follower.idle(2);
    assert_eq!(follower.sorted(), "a banner banner");
}
