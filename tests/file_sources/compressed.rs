//! Compressed logs, in every format that this build decodes.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use flume_wal::source::tail::Start;
use harness::event;

use crate::follower::{Follower, Logs};
use crate::site::{SUFFIXES, gzip, pack};

#[test]
fn generations_that_were_compressed_during_a_stop_are_read_oldest_first() {
    for (suffix, pattern) in SUFFIXES
        .iter()
        .flat_map(|it| [(it, "app.log"), (it, "app.*")])
    {
        let logs = Logs::new();
        logs.append("app.log", event::lines(0..100));
        let mut follower = logs.follow(pattern);
        logs.remove("app.log");
        for (number, lines) in [(3, 0..200), (2, 200..200), (1, 200..300)] {
            logs.tick();
            let name = format!("app.log.{number}.{suffix}");
            logs.append(&name, pack(suffix, &event::lines(lines)));
        }
        logs.append("app.log", event::lines(300..400));
        follower.crash(0);
        follower.idle(2);
        follower.assert_shipped(&event::lines(0..400));
        assert_eq!(follower.problems, [""; 0], "{suffix}");
    }
}

#[test]
fn a_compressed_file_is_resumed_while_it_is_still_being_written() {
    for suffix in SUFFIXES {
        let logs = Logs::new();
        logs.append("app.log", event::lines(0..500));
        let mut follower = logs.follow("app.log.*");
        logs.remove("app.log");
        follower.crash(0);
        let streams = [0..900, 900..1000].map(|lines| pack(suffix, &event::lines(lines)));
        let stored = streams.concat();
        for piece in stored[..1]
            .chunks(1)
            .chain(stored[1..].chunks(stored.len() / 9))
        {
            logs.append(&format!("app.log.1.{suffix}"), piece);
            follower.catch_up();
        }
        follower.assert_shipped(&event::lines(0..1000));
    }
}

#[test]
fn a_damaged_file_is_named_and_what_comes_before_the_damage_is_read() {
    for suffix in SUFFIXES {
        let logs = Logs::new();
        let mut damaged = pack(suffix, b"b\n");
        damaged[4..].fill(0xff);
        logs.append(
            "a",
            [pack(suffix, b"a\n"), damaged, vec![0xff; 32]].concat(),
        );
        let follower = logs.follow("a");
        assert_eq!(follower.bodies(), ["a"], "{suffix}");
        assert!(
            follower
                .problems
                .concat()
                .contains("a is a damaged compressed file"),
            "{suffix}"
        );
    }
}

#[test]
fn an_old_archive_is_not_sent_when_it_is_unpacked() {
    let skipping = Start::LastLines(0);
    for (pattern, start, keeps_archive) in [
        ("app.log", Start::AfterBytes(0), true),
        ("app.*", skipping, true),
        ("app.*", skipping, false),
    ] {
        for (old, stopped) in [(1, false), (1, true), (2000, false), (2000, true)] {
            let (logs, old) = (Logs::new(), event::lines(0..old));
            logs.append("app.log.5.gz", gzip(&old));
            logs.tick();
            logs.append("app.log", "");
            let mut follower = logs.follow_with(pattern, |options| options.start = start);
            let look = |follower: &mut Follower| (!stopped).then(|| follower.idle(2));
            logs.tick();
            for piece in old.chunks(old.len() / 2) {
                logs.append("app.log.5", piece);
                look(&mut follower);
            }
            if !keeps_archive {
                fs::remove_file(logs.path("app.log.5.gz")).unwrap();
                look(&mut follower);
            }
            logs.append("app.log", "a\n");
            logs.rename("app.log", "app.log.1");
            logs.append("app.log", "b\n");
            follower.crash(0);
            follower.idle(2);
            let case = format!("{pattern} {keeps_archive} {} {stopped}", old.len());
            assert!(follower.bodies() == ["a", "b"], "{case}");
        }
    }
}

#[test]
fn a_stream_that_is_appended_is_read_although_it_is_as_long_as_the_first() {
    let logs = Logs::new();
    let streams = ["a", "b"].map(|letter| (letter.repeat(999) + "\n").repeat(1100));
    let mut follower = logs.follow("app.log.gz");
    for text in &streams {
        logs.append("app.log.gz", gzip(text.as_bytes()));
        follower.catch_up();
    }
    follower.assert_shipped(streams.concat().as_bytes());
}

#[test]
fn a_copy_that_gets_its_text_just_after_its_header_is_not_read() {
    let logs = Logs::new();
    let mut follower = logs.follow("app.log.*");
    for round in 0..30 {
        let (plain, text) = (format!("app.log.{round}"), event::lines(round..round + 1));
        logs.append("app.log", &text);
        follower.catch_up();
        logs.rename("app.log", &plain);
        follower.catch_up();
        let (name, stored) = (format!("{plain}.gz"), gzip(&text));
        logs.append(&name, &stored[..10]);
        follower.scan();
        std::thread::scope(|scope| {
            // Some of these fall between the look at the file and its first read.
            scope.spawn(|| {
                std::thread::sleep(Duration::from_micros(round * 100));
                logs.append(&name, &stored[10..]);
            });
            (0..3).for_each(|_| follower.step(usize::MAX));
        });
        [plain, name].iter().for_each(|name| logs.remove(name));
    }
    follower.catch_up();
    follower.assert_shipped(&event::lines(0..30));
}

#[test]
fn hundreds_of_generations_are_read_once_while_they_are_renamed_without_pause() {
    const COUNT: u64 = 300;
    let logs = Logs::new();
    let name = |number| format!("app.log.{number}.gz");
    logs.append("app.log", event::lines(0..1));
    let mut follower = logs.follow("app.log.*");
    logs.remove("app.log");
    for age in 0..COUNT {
        logs.append(&name(COUNT - age), gzip(&event::lines(age..age + 1)));
    }
    follower.crash(0);
    let (is_done, started) = (AtomicBool::new(false), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) && started.elapsed() < harness::PATIENCE {
                (1..=COUNT)
                    .rev()
                    .for_each(|at| logs.rename(&name(at), &name(at + 1)));
                (1..=COUNT).for_each(|at| logs.rename(&name(at + 1), &name(at)));
            }
        });
        while follower.bodies().len() < COUNT as usize && started.elapsed() < harness::PATIENCE {
            follower.scan();
            (0..10).for_each(|_| follower.step(usize::MAX));
            follower.let_pass(Duration::from_millis(50));
        }
        is_done.store(true, Ordering::Relaxed);
    });
    assert!(started.elapsed() < harness::PATIENCE, "it has stalled");
    follower.idle(2);
    follower.assert_shipped(&event::lines(0..COUNT));
}
