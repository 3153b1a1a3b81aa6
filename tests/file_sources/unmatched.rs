//! Of the files that no pattern matches, a log's own generations are read, and no others.

use std::fs::File;
use std::os::unix::fs::{FileExt, symlink};

use crate::follower::Logs;

#[test]
fn generations_that_came_during_a_stop_are_found_under_every_kind_of_name() {
    for (log, rotated, compressed) in [
        ("app.log", "app-#.log", false),
        ("app.log", "app-#.log", true),
        ("app.log", "app.#.log", true),
        ("app.log", "app-01-02-2027-#.log", false),
        ("10.0.0.1.log", "10.0.0.1.log-2027010#", true),
    ] {
        let logs = Logs::new();
        logs.append(log, "0\n");
        let mut follower = logs.follow(log);
        for number in ["1", "2", "3"] {
            logs.tick();
            logs.append(log, format!("{number}\n"));
            let name = rotated.replace('#', number);
            logs.rename(log, &name);
            if compressed {
                logs.compress(&name);
            }
        }
        logs.append(log, "4\n");
        follower.crash(0);
        follower.idle(2);
        assert_eq!(
            follower.bodies().concat(),
            "01234",
            "{rotated} {compressed}"
        );
    }
}

#[test]
fn the_dated_files_that_a_link_led_to_during_a_stop_are_read() {
    let logs = Logs::new();
    logs.append("a-2027-01-01.log", "1\n");
    symlink("a-2027-01-01.log", logs.path("current")).unwrap();
    let mut follower = logs.follow("current");
    for day in [2, 3] {
        logs.tick();
        logs.append(&format!("a-2027-01-0{day}.log"), format!("{day}\n"));
    }
    logs.remove("current");
    symlink("a-2027-01-03.log", logs.path("current")).unwrap();
    follower.crash(0);
    follower.idle(2);
    assert_eq!(follower.bodies().concat(), "123");
}

#[test]
fn a_log_that_moved_to_a_neighbouring_directory_during_a_stop_is_finished() {
    for (from, to) in [("now", "then"), ("now/app.log", "archive/app.log.1")] {
        let logs = Logs::new();
        logs.append("archive/other", "other\n");
        logs.append("now/app.log", "a\n");
        let mut follower = logs.follow("now/app.log");
        logs.append("now/app.log", "b\n");
        logs.rename(from, to);
        logs.append("now/app.log", "c\n");
        follower.crash(0);
        follower.idle(2);
        assert_eq!(follower.sorted(), "a b c", "{to}");
    }
}

#[test]
fn a_numbered_neighbour_is_never_taken_for_a_generation() {
    for (log, neighbour) in [
        ("app.log", "app.2.log"),
        ("app.log", "app-2.log"),
        ("worker.1.log", "worker.2.log"),
        ("10.0.0.1.log", "10.0.0.2.log.1"),
    ] {
        let logs = Logs::new();
        logs.append(log, "");
        let mut follower = logs.follow(log);
        follower.idle(2);
        logs.tick();
        logs.append(neighbour, "other\n");
        logs.append(log, "a\n");
        follower.catch_up();
        logs.rename(log, &format!("{log}.1"));
        logs.append(log, "b\n");
        follower.idle(2);
        assert_eq!(follower.bodies(), ["a", "b"], "{neighbour}");
    }
}

#[test]
fn a_rotated_file_that_is_edited_or_shredded_is_not_read_again() {
    for shreds in [false, true] {
        let logs = Logs::new();
        logs.append("app.log", "a\nb\n");
        let mut follower = logs.follow("app.log");
        logs.rename("app.log", "app.log.1");
        logs.append("app.log", if shreds { "" } else { "c\n" });
        follower.catch_up();
        logs.tick();
        if shreds {
            let file = File::options().write(true).open(logs.path("app.log.1"));
            let mut noise = [0; 4096];
            harness::rng().fill(&mut noise);
            file.unwrap().write_all_at(&noise, 0).unwrap();
            follower.idle(2);
            logs.remove("app.log.1");
            logs.append("app.log", "c\n");
        } else {
            logs.append("edited", "b\n");
            logs.rename("edited", "app.log.1");
            follower.idle(2);
            logs.rename("app.log.1", "app.log.2");
        }
        logs.rename("app.log", "app.log.1");
        logs.append("app.log", "d\n");
        follower.idle(2);
        assert_eq!(follower.bodies().concat(), "abcd", "{shreds}");
    }
}
