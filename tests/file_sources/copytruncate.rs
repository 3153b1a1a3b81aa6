//! logrotate's `copytruncate` with `compress`, under which a generation is in three files in turn.

use std::fs::{self, File};
use std::time::Duration;

use harness::event;

use crate::follower::{Follower, Logs};
use crate::site::gzip;

#[test]
fn a_copy_of_an_unread_log_and_its_archive_are_read_as_one() {
    for pattern in ["app.log", "app.log.*"] {
        for (removed, crashes) in [(false, false), (false, true), (true, false), (true, true)] {
            let logs = Logs::new();
            logs.append("app.log", event::lines(0..10));
            let mut follower = logs.follow(pattern);
            // With a vanished file on record, a scan tells the copy before the log has a turn.
            logs.remove("app.log");
            logs.append("app.log", event::lines(10..1000));
            logs.tick();
            logs.copy("app.log", "app.log.1");
            follower.crash(0);
            logs.tick();
            logs.write("app.log", event::lines(1000..1010));
            logs.append("app.log.1.gz", gzip(&event::lines(10..1000)));
            follower.scan();
            follower.let_pass(Duration::from_secs(1));
            follower.step(1);
            if removed {
                logs.remove("app.log.1");
            }
            if crashes {
                follower.crash(0);
            }
            follower.idle(2);
            follower.assert_shipped(&event::lines(0..1010));
        }
    }
}

#[test]
fn an_archive_whose_identity_was_open_at_a_crash_carries_on_its_original() {
    let logs = Logs::new();
    logs.append("app.log.3", event::lines(0..10));
    logs.tick();
    logs.append("app.log.2", event::lines(10..20));
    let mut follower = logs.follow("app.log.*");
    logs.remove("app.log.3");
    logs.tick();
    logs.append("app.log.1", event::lines(20..1000));
    logs.tick();
    logs.append("app.log.1.gz", gzip(&event::lines(20..1000)));
    follower.crash(0);
    follower.step(1);
    follower.crash(0);
    // The archive cannot be judged until it is known what has become of the older file.
    logs.remove("app.log.2");
    logs.remove("app.log.1");
    follower.step(1);
    follower.crash(0);
    follower.idle(2);
    follower.assert_shipped(&event::lines(0..1000));
}

#[test]
fn a_log_that_is_filled_copied_and_truncated_in_its_first_second_is_not_lost() {
    let logs = Logs::new();
    let mut follower = logs.follow("app.log");
    logs.append("app.log", "");
    follower.scan();
    follower.step(usize::MAX);
    logs.tick();
    logs.append("app.log", event::lines(0..100));
    logs.copy("app.log", "app.log.1");
    logs.write("app.log", "");
    follower.scan();
    follower.idle(2);
    follower.assert_shipped(&event::lines(0..100));
}

#[test]
fn nothing_is_lost_or_repeated_wherever_in_a_rotation_the_agent_looks_or_dies() {
    let mut rng = harness::rng();
    for case in 0..harness::scaled(120) as usize {
        let logs = Logs::new();
        logs.append("app.log", "");
        let mut follower = logs.follow(["app.log", "app.log.*"][case % 2]);
        let deeds = rng.usize(7..24);
        let mut story = String::new();
        let mut between = |done: &str| {
            let deed = rng.usize(..deeds);
            story += &format!("{done} {deed}, ");
            act(&mut follower, deed);
        };
        let lines = [20, 800][case / 2 % 2];
        for number in 0..3 {
            let next = (number + 1) * lines;
            let early = event::lines(next..next + lines * (case as u64 / 4 % 2));
            let written = fs::read(logs.path("app.log")).unwrap().len();
            let text = event::lines(number * lines..next);
            logs.tick();
            fill(&logs, "app.log", &text[written..], &mut between);
            rotate(&logs, number, &early[..early.len() / 2], &mut between);
        }
        let written = fs::read(logs.path("app.log")).unwrap().len();
        logs.append("app.log", &event::lines(3 * lines..4 * lines)[written..]);
        follower.idle(2);
        let mut bodies = follower.bodies();
        bodies.sort();
        let text = String::from_utf8(event::lines(0..4 * lines)).unwrap();
        let count = bodies.len();
        assert!(
            bodies.iter().eq(text.lines()),
            "case {case}: {count} lines after {story}"
        );
    }
}

fn act(follower: &mut Follower, deed: usize) {
    match deed {
        0 | 1 => follower.scan(),
        2 | 3 => follower.crash(deed - 2),
        4 | 5 => {
            follower.scan();
            follower.step([1, usize::MAX][deed - 4]);
        }
        6 => {
            follower.let_pass(Duration::from_millis(50));
            follower.step(usize::MAX);
        }
        _ => {}
    }
}

fn fill(logs: &Logs, name: &str, bytes: &[u8], between: &mut impl FnMut(&str)) {
    let (first, second) = bytes.split_at(bytes.len() / 2);
    for piece in [&[], first, second] {
        logs.append(name, piece);
        between(name);
    }
}

/// Rotates the log beside its `older` archives, and calls `between` after each step. The program
/// writes `early` before the compression begins.
fn rotate(logs: &Logs, older: u64, early: &[u8], between: &mut impl FnMut(&str)) {
    let text = fs::read(logs.path("app.log")).unwrap();
    for number in (1..=older).rev() {
        let [from, to] = [number, number + 1].map(|it| format!("app.log.{it}.gz"));
        logs.rename(&from, &to);
        between("rename");
    }
    fill(logs, "app.log.1", &text, between);
    logs.write("app.log", "");
    between("truncate");
    logs.append("app.log", early);
    fill(logs, "app.log.1.gz", &gzip(&text), between);
    let copied = fs::metadata(logs.path("app.log.1")).unwrap().modified();
    let archive = File::open(logs.path("app.log.1.gz")).unwrap();
    archive.set_modified(copied.unwrap()).unwrap();
    between("time");
    logs.remove("app.log.1");
    between("remove");
}
