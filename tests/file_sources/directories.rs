//! Many files, odd files, and files that go away.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::time::Duration;

use flume_wal::source::tail::Start;
use flume_wal::source::watch::Watcher;
use harness::{Readback, event};
use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::follower::{Follower, Logs, options};
use crate::site::{Site, append, gzip, taildir};

#[test]
fn whatever_else_is_kept_in_the_directory_stalls_nothing_and_repeats_nothing() {
    let logs = Logs::new();
    logs.append("app.log", "a\n");
    let mut follower = logs.follow(".*");
    mknodat(CWD, logs.path("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    fs::create_dir(logs.path("dir")).unwrap();
    symlink("loop", logs.path("loop")).unwrap();
    symlink("nowhere", logs.path("dangling")).unwrap();
    symlink("app.log", logs.path("current")).unwrap();
    fs::hard_link(logs.path("app.log"), logs.path("hard")).unwrap();
    logs.append("app.log.bak", "a\n");
    logs.append("app.log.gz", gzip(b"a\n"));
    logs.append("x.lz4", b"\x04\x22\x4d\x18\nnot text\n");
    logs.append("x.gz", b"\x1f\x8b\nnot gzip at all\n");
    logs.append("app.log", "b\n");
    append(&logs.dir.join(OsStr::from_bytes(b"\xff\x1b")), b"c\n");
    follower.idle(10);
    follower.crash(0);
    follower.idle(10);
    assert_eq!(follower.bodies(), ["a", "b", "c"]);
    assert!(
        follower
            .problems
            .concat()
            .contains("x.gz is a damaged compressed file")
    );
}

#[test]
fn directories_that_appear_later_are_followed_at_any_depth() {
    let mut site = Site::taildir(r"later/app-*/**/.*\\.log", "maxBackoffSleep = 600000");
    site.agent.start();
    site.append("later/other/a.log", "not ours\n");
    for (number, name) in (0..).zip(["app-1/a.log", "app-1/x/y/a.log", "app-2/x/b.log"]) {
        site.log(&format!("later/{name}"), number..number + 1);
        site.wait_for(number + 1);
    }
    fs::remove_dir_all(site.path("later")).unwrap();
    site.log("later/app-1/a.log", 3..4);
    site.finish(4);
    site.assert_exact(4);
}

#[test]
fn a_busy_file_does_not_keep_quiet_ones_waiting() {
    let logs = Logs::new();
    logs.append("busy", event::lines(0..50_000));
    let mut follower = Follower::new(&logs.dir, ".*");
    follower.step(usize::MAX);
    (0..100).for_each(|number| logs.append(&format!("quiet{number}"), "quiet\n"));
    follower.scan();
    (0..2).for_each(|_| follower.step(usize::MAX));
    let bodies = follower.bodies();
    assert_eq!(bodies.iter().filter(|body| *body == "quiet").count(), 100);
    assert!(bodies.len() < 25_000);
}

#[test]
fn more_files_than_descriptors_are_all_shipped_once() {
    let mut site = Site::taildir(".*", "");
    site.agent.wrap(&["prlimit", "--nofile=64"]);
    (0..2000).for_each(|number| site.log(&format!("f{number}"), number..number + 1));
    site.agent.start();
    site.wait_for(2000);
    for number in 0..300 {
        fs::remove_file(site.path(&format!("f{number}"))).unwrap();
        site.log(&format!("g{number}"), 2000 + number..2001 + number);
    }
    site.agent.kill();
    (300..2000).for_each(|number| site.log(&format!("f{number}"), 2000 + number..2001 + number));
    site.agent.drain();
    site.assert_each_once(4000);
}

#[test]
fn a_great_many_new_files_are_committed_a_few_at_a_time() {
    let logs = Logs::new();
    (0..2500).for_each(|number| logs.append(&format!("f{number}"), "old\n"));
    let mut options = options(&logs.dir, ".*");
    options.start = Start::LastLines(0);
    let mut follower = Follower::with(options, false);
    follower.step(usize::MAX);
    assert!((1..2000).contains(&follower.saved().len()));
    follower.crash(0);
    follower.catch_up();
    assert_eq!((follower.saved().len(), follower.bodies()), (2501, vec![]));
}

#[test]
fn the_state_of_a_vanished_file_is_pruned_unless_its_volume_may_be_unmounted() {
    let logs = Logs::new();
    for name in ["a/stays", "a/goes", "unmounted/goes"] {
        logs.append(name, "a\n");
    }
    let remembered = Duration::from_millis(1);
    let mut follower = logs.follow_with("*/.*", |options| options.remembered = remembered);
    let files = |follower: &Follower| {
        let keys = follower.saved().into_keys();
        keys.filter(|key| key.starts_with("file/")).count()
    };
    assert_eq!(files(&follower), 3);
    logs.remove("a/goes");
    logs.remove("unmounted/goes");
    follower.catch_up();
    follower.crash(0);
    std::thread::sleep(remembered * 2);
    follower.idle(2);
    assert_eq!(files(&follower), 2);
    fs::create_dir(logs.path("unmounted/lost+found")).unwrap();
    follower.idle(2);
    assert_eq!(files(&follower), 1);
}

/// An agent whose sink is down and whose channel is full, with far more in `a.log` and `b.log`.
fn backed_up(more: &str) -> Site {
    let mut site = Site::with_channel(&taildir(".*", more), "type = file\ncapacity = 10000");
    site.output.block();
    site.log("a.log", 0..100_000);
    site.agent.start();
    site.agent.wait_until("the channel fills", |agent| {
        agent.books("c1").accepted_events > 5000
    });
    site.log("b.log", 100_000..200_000);
    let descriptors = format!("/proc/{}/fd", site.agent.process().id());
    site.agent.wait_until("b.log is open", |_| {
        let mut open = fs::read_dir(&descriptors).unwrap().flatten();
        open.any(|it| {
            it.path()
                .read_link()
                .is_ok_and(|path| path.ends_with("b.log"))
        })
    });
    ["a.log", "b.log"]
        .iter()
        .for_each(|name| fs::remove_file(site.path(name)).unwrap());
    site
}

#[test]
fn files_that_are_deleted_while_the_channel_is_full_are_still_shipped() {
    let mut site = backed_up("");
    site.wait_for_problem("deleted files stay open");
    site.output.unblock();
    site.wait_for(200_000);
    let descriptors = format!("/proc/{}/fd", site.agent.process().id());
    site.agent.wait_until("they are closed", |_| {
        let open = fs::read_dir(&descriptors).unwrap().flatten();
        !open
            .flat_map(|it| it.path().read_link())
            .any(|path| path.starts_with(&site.input))
    });
    site.assert_each_once(200_000);
}

#[test]
fn the_space_that_deleted_files_hold_can_be_capped_and_the_loss_is_named() {
    let mut site = backed_up("maxDeletedBytes = 1000");
    site.wait_for_problem("a.log was deleted or truncated with");
    site.wait_for_problem("b.log was deleted or truncated with");
    site.output.unblock();
    site.finish(5000);
    assert!(site.output.count() < 200_000);
}

#[test]
fn a_tree_that_is_moved_away_and_back_is_watched_again() {
    let logs = Logs::new();
    logs.append("a/b/log", "");
    let mut watcher = Watcher::new(|| ());
    let watch = |watcher: &mut Watcher| ["", "a", "a/b"].map(|dir| watcher.watch(&logs.path(dir)));
    watch(&mut watcher);
    logs.rename("a", "away");
    logs.rename("away", "a");
    harness::wait_until("the move is reported", || watcher.take().overflowed);
    harness::wait_until("a write is reported", || {
        watch(&mut watcher);
        logs.append("a/b/log", "a\n");
        watcher.take().paths.contains_key(&logs.path("a/b/log"))
    });
}
