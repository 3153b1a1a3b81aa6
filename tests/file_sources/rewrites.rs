//! Logs that are written anew or cut down, under the same name.

use std::fs::{self, File};
use std::io::Write;

use std::time::Duration;

use harness::event;

use crate::follower::{Follower, Logs};
use crate::site::{Site, gzip, run_in};

/// Lets `seconds` pass without waiting for what the engine cannot decide yet.
fn pause(follower: &mut Follower, seconds: u64) {
    for _ in 0..seconds {
        follower.scan();
        (0..3).for_each(|_| follower.step(usize::MAX));
        follower.let_pass(Duration::from_secs(1));
    }
}

#[test]
fn a_short_log_that_gets_the_same_lines_unseen_ships_them_again_but_a_touched_one_does_not() {
    for stays_open in [false, true] {
        let logs = Logs::new();
        logs.append("app.log", "a\n");
        let mut follower = logs.follow("app.log");
        logs.tick();
        run_in(&logs.dir, "touch app.log");
        follower.idle(2);
        follower.crash(0);
        follower.idle(2);
        assert_eq!(follower.bodies(), ["a"]);
        logs.tick();
        let mut writer = File::create(logs.path("app.log")).unwrap();
        writer.write_all(b"a\n").unwrap();
        let _writer = stays_open.then_some(writer);
        follower.crash(0);
        follower.idle(2);
        assert_eq!(follower.bodies(), ["a", "a"]);
    }
}

#[test]
fn an_append_that_is_under_way_is_never_taken_for_a_rewrite() {
    let logs = Logs::new();
    let mut follower = logs.follow("app.log");
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for _ in 0..20_000 {
                logs.append("app.log", "a\n");
                std::thread::yield_now();
            }
        });
        while !writer.is_finished() {
            pause(&mut follower, 1);
        }
    });
    follower.catch_up();
    assert_eq!(follower.bodies().len(), 20_000);
}

#[test]
fn a_replacement_that_begins_with_the_few_bytes_that_were_read_is_named() {
    let mut site = Site::taildir("app.log", "");
    site.append("app.log", "a\n");
    site.agent.drain();
    site.append("next", "a\nb\n");
    site.rename("next", "app.log");
    site.agent.drain();
    assert!(site.agent.log().contains("begins with the same 2 bytes"));
    assert_eq!(site.lines(), ["a", "b"]);
}

#[test]
fn a_long_log_that_is_written_anew_with_pauses_is_not_repeated() {
    for (stays_open, seconds) in [(true, 30), (false, 3)] {
        let logs = Logs::new();
        logs.append("app.log", event::lines(0..2000));
        let mut follower = logs.follow("app.log");
        let _writer = File::create(logs.path("app.log"))
            .ok()
            .filter(|_| stays_open);
        for part in [0..10, 10..1500, 1500..2100] {
            pause(&mut follower, seconds);
            follower.crash(0);
            logs.append("app.log", event::lines(part));
        }
        follower.catch_up();
        follower.assert_shipped(&event::lines(0..2100));
    }
}

#[test]
fn a_banner_that_stays_alone_in_a_truncated_log_ships_in_the_end() {
    let logs = Logs::new();
    let old = event::lines(0..2000);
    logs.append("app.log", &old);
    let mut follower = logs.follow("app.log");
    let mut writer = File::create(logs.path("app.log")).unwrap();
    writer.write_all(&event::lines(0..1)).unwrap();
    pause(&mut follower, 125);
    follower.assert_shipped(&[old, event::lines(0..1)].concat());
}

#[test]
fn a_log_that_is_cut_down_to_its_last_lines_repeats_none() {
    for (in_place, stopped, kept_from, unread) in [
        (true, false, 2000, 0),
        (true, true, 2000, 10),
        (false, true, 2000, 10),
        (false, false, 2900, 0),
        (false, false, 2900, 10),
        (false, false, 1, 0),
    ] {
        let logs = Logs::new();
        logs.append("app.log", event::lines(0..3000));
        let mut follower = logs.follow("app.log");
        logs.append("app.log", event::lines(3000..3000 + unread));
        let kept = event::lines(kept_from..3020);
        if in_place {
            let (first, second) = kept.split_at(if stopped { kept.len() } else { 8192 });
            logs.write("app.log", first);
            (!stopped).then(|| follower.scan());
            (0..3).for_each(|_| follower.step(usize::MAX));
            logs.append("app.log", second);
        } else {
            logs.append("next", kept);
            logs.rename("next", "app.log");
        }
        if stopped {
            follower.crash(0);
        }
        follower.idle(2);
        follower.crash(0);
        follower.idle(2);
        follower.assert_shipped(&event::lines(0..3020));
        assert_eq!(follower.problems, [""; 0]);
    }
}

#[test]
fn a_new_log_that_ends_in_the_same_trace_as_the_last_is_read_whole() {
    for in_place in [false, true] {
        let logs = Logs::new();
        let run = |lines| [event::lines(lines), event::lines(9000..9200)].concat();
        logs.append("app.log", run(0..2000));
        let mut follower = logs.follow("app.log");
        logs.write(if in_place { "app.log" } else { "next" }, run(2000..3000));
        let _ = fs::rename(logs.path("next"), logs.path("app.log"));
        follower.idle(2);
        follower.assert_shipped(&[run(0..2000), run(2000..3000)].concat());
    }
}

#[test]
fn a_new_log_that_begins_with_the_last_lines_of_the_one_before_is_read_whole() {
    let logs = Logs::new();
    logs.append("app.log", "run 1\nfailed\n");
    let mut follower = logs.follow("app.log");
    let new = [b"failed\n", &event::lines(0..100)[..]].concat();
    logs.append("next", &new);
    logs.rename("next", "app.log");
    follower.idle(2);
    follower.assert_shipped(&[b"run 1\nfailed\n", &new[..]].concat());
}

#[test]
fn a_generation_that_is_written_over_the_last_is_read_whatever_its_size() {
    for (name, stopped) in [
        ("app.log.1", true),
        ("app.log.1.gz", true),
        ("app.log.1.gz", false),
    ] {
        for pattern in ["app.log", "app.*"] {
            let logs = Logs::new();
            let lines = |from: u64, count| {
                String::from_iter((from..from + count).map(|it| format!("{it:099}\n")))
            };
            logs.append("app.log", lines(0, 5));
            let mut follower = logs.follow(pattern);
            let mut sent = 5;
            for count in [100, 100, 90, 11_000, 11_000] {
                logs.tick();
                logs.append("app.log", lines(sent, count));
                let text = fs::read(logs.path("app.log")).unwrap();
                logs.write(
                    name,
                    if name.ends_with("gz") {
                        gzip(&text)
                    } else {
                        text
                    },
                );
                logs.write("app.log", lines(sent + count, 5));
                sent += count + 5;
                if stopped {
                    follower.crash(0);
                }
                follower.idle(2);
            }
            follower.assert_shipped(lines(0, sent).as_bytes());
        }
    }
}

#[test]
fn a_file_that_differs_in_one_line_between_the_samples_is_another() {
    let old = event::lines(0..2000);
    let mut new = old.clone();
    new[old
        .iter()
        .skip(20_000)
        .position(u8::is_ascii_digit)
        .unwrap()
        + 20_000] = b'!';
    for (script, stopped) in [
        ("mv .next b; rm a", true),
        ("mv .next a", true),
        ("mv .next a", false),
        ("cat .next >a", true),
        ("touch -d yesterday .next; cp -p .next a", true),
    ] {
        let logs = Logs::new();
        logs.append("a", &old);
        let mut follower = logs.follow("[ab]");
        logs.tick();
        logs.append(".next", &new);
        run_in(&logs.dir, script);
        if stopped {
            follower.crash(0);
        }
        follower.idle(2);
        follower.assert_shipped(&[&old[..], &new].concat());
    }
}

#[test]
fn a_short_file_that_is_replaced_by_the_same_lines_ships_again_unless_it_is_restored() {
    let logs = Logs::new();
    logs.append("d/a", "ok\n");
    let mut follower = logs.follow("d/a");
    let replace = "echo ok >next; mv next d/a";
    for (script, stopped, lines) in [
        (replace, false, 2),
        (replace, true, 3),
        ("mv d e; cp -r e d; rm -r e", true, 3),
    ] {
        logs.tick();
        run_in(&logs.dir, script);
        if stopped {
            follower.crash(0);
        }
        follower.idle(2);
        assert_eq!(follower.bodies().len(), lines, "{script}");
    }
}

#[test]
fn a_touch_is_not_sent_again_by_either_of_two_sources() {
    let logs = Logs::new();
    logs.append("a", "a\n");
    let mut followers = [logs.follow("a"), logs.follow("a")];
    logs.tick();
    run_in(&logs.dir, "touch a");
    for follower in &mut followers {
        follower.idle(2);
        assert_eq!(follower.bodies(), ["a"]);
    }
}

#[test]
fn a_log_that_is_cut_down_by_way_of_another_name_repeats_nothing() {
    let copy = "tail -n 1000 app.log >app.log.tmp";
    for (scripts, stopped) in [
        ([copy, "mv app.log.tmp app.log"], false),
        ([copy, "cat app.log.tmp >app.log"], false),
        (["sed -i.bak 1,1000d app.log", ":"], false),
        (["sed -i 1,1000d app.log", "mv app.log app.log.1"], true),
    ] {
        let logs = Logs::new();
        logs.append("app.log", event::lines(0..3000));
        let mut follower = logs.follow("app.*");
        for script in scripts {
            logs.tick();
            run_in(&logs.dir, script);
            (!stopped).then(|| follower.idle(1));
        }
        logs.append("app.log", event::lines(3000..3010));
        follower.crash(0);
        follower.idle(2);
        assert_eq!(follower.bodies().len(), 3010, "{scripts:?}");
    }
}
