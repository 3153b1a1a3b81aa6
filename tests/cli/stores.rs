//! Where a store goes, and how it is found again.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use harness::{Config, Scratch, files_under};

use crate::{SEQ, delivered, run};

const ONCE: &str = "0\n1\n2\n3\n4\n";

#[test]
fn each_configuration_file_has_its_own_private_store_which_follows_it_when_it_moves() {
    let dir = Scratch::new();
    let drain = |file: &str| {
        assert_eq!(run(&dir, &format!("agent --drain -f {file}")).code, 0);
        delivered(&dir.join("out"))
    };
    fs::write(dir.join("a.conf"), SEQ).unwrap();
    assert_eq!(drain("a.conf"), ONCE);
    fs::rename(dir.join("a.conf"), dir.join("b.conf")).unwrap();
    assert_eq!(drain("b.conf"), ONCE);
    fs::write(dir.join("b.conf"), format!("{SEQ}# edited\n")).unwrap();
    assert_eq!(drain("b.conf"), ONCE);
    assert!(
        run(&dir, "inspect -f b.conf")
            .out
            .contains("accepted 5 = delivered 5")
    );

    fs::write(dir.join("a.conf"), SEQ).unwrap();
    assert_eq!(drain("a.conf"), ONCE.repeat(2));
    for store in fs::read_dir(dir.join(".local/state/flume-wal")).unwrap() {
        assert_eq!(
            store.unwrap().metadata().unwrap().permissions().mode() & 0o077,
            0
        );
    }
}

#[test]
fn a_log_in_data_dirs_can_move_and_is_waited_for_until_it_is_declared_gone() {
    let dir = Scratch::new();
    let configure = |dirs: &str| {
        fs::write(
            dir.join("a.conf"),
            format!("{SEQ}a1.channels.c1.dataDirs = {dirs}\n"),
        )
        .unwrap()
    };
    let drain = || run(&dir, "agent --drain -f a.conf --data-dir store");
    fs::create_dir(dir.join("d1")).unwrap();
    fs::write(dir.join("d1/log-1"), "Flume's").unwrap();
    configure("d1, d2");
    assert_eq!(drain().code, 0);
    assert_eq!(fs::read_dir(dir.join("d1")).unwrap().count(), 2);

    fs::rename(dir.join("d1"), dir.join("d3")).unwrap();
    let said = drain();
    assert!(said.code == 1 && said.err.contains("is absent"), "{said:?}");
    assert_eq!(run(&dir, "inspect store").code, 1);
    std::os::unix::fs::symlink("d3", dir.join("d1")).unwrap();
    configure("d2, d3");
    assert_eq!(drain().code, 0);
    assert_eq!(delivered(&dir.join("out")), ONCE);
    assert_eq!(
        run(&dir, "repair store --forget=c1").code,
        1,
        "a log that is there is never forgotten"
    );

    fs::remove_dir_all(dir.join("d3")).unwrap();
    let said = drain();
    let remedy = said
        .err
        .rsplit("flume-wal ")
        .next()
        .unwrap()
        .split('`')
        .next()
        .unwrap();
    assert_eq!(run(&dir, remedy).code, 0, "{remedy}");
    assert_eq!(drain().code, 0);
    assert_eq!(delivered(&dir.join("out")), ONCE.repeat(2));
}

#[test]
fn a_new_channel_takes_about_a_megabyte() {
    let dir = Scratch::new();
    fs::write(dir.join("a.conf"), SEQ).unwrap();
    assert_eq!(
        run(&dir, "agent --drain -f a.conf --data-dir store").code,
        0
    );
    let bytes: u64 = files_under(&dir.join("store"))
        .iter()
        .map(|file| file.metadata().unwrap().len())
        .sum();
    assert!((1 << 20..3 << 19).contains(&bytes), "{bytes}");
}

/// Counts up to `total` into channels that no sink drains.
fn hoard(dir: &Path, total: u32, channels: &[(&str, &str)]) -> crate::Said {
    let names = channels
        .iter()
        .map(|(name, _)| *name)
        .collect::<Vec<_>>()
        .join(" ");
    let source = Config::new().source("r1", &names, &format!("type = seq\ntotalEvents = {total}"));
    let config = channels.iter().fold(source, |config, (name, more)| {
        config.channel(name, &format!("type = file\n{more}"))
    });
    fs::write(dir.join("a.conf"), config.to_string()).unwrap();
    run(dir, "agent --drain -f a.conf --data-dir store")
}

fn copy(dir: &Path, from: &str, to: &str) {
    assert!(
        Command::new("cp")
            .current_dir(dir)
            .args(["-a", from, to])
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn the_checkpoint_of_another_log_is_not_believed() {
    let dir = Scratch::new();
    hoard(&dir, 5, &[("c1", "")]);
    (0..6).for_each(|_| drop(hoard(&dir, 5, &[("c2", "")])));
    fs::remove_dir_all(dir.join("store/channels/c2")).unwrap();
    assert_eq!(run(&dir, "repair store --forget=c2").code, 0);
    fs::rename(dir.join("store/channels/c1"), dir.join("store/channels/c2")).unwrap();
    assert!(hoard(&dir, 5, &[("c2", "")]).err.contains("keeps 5 events"));
    assert_eq!(run(&dir, "dump store").out, ONCE);
}

#[test]
fn a_copy_of_a_log_serves_unless_the_other_is_newer_or_wanted_too() {
    let dir = Scratch::new();
    hoard(&dir, 3, &[("c1", "dataDirs = a")]);
    copy(&dir, "a", "b");
    assert!(
        hoard(&dir, 5, &[("c1", "dataDirs = b")])
            .err
            .contains("keeps 5 events")
    );
    copy(&dir, "b/flume-wal.a1.c1.log", "store/channels-c2");
    fs::create_dir(dir.join("store/channels")).unwrap();
    fs::rename(dir.join("store/channels-c2"), dir.join("store/channels/c2")).unwrap();
    for channels in [
        &[("c1", "dataDirs = a")][..],
        &[("c1", "dataDirs = b"), ("c2", "")],
    ] {
        let said = hoard(&dir, 5, channels);
        assert!(
            said.code == 1 && said.err.contains("are copies of one log"),
            "{said:?}"
        );
    }
    assert_eq!(run(&dir, "dump store").out, ONCE);
}

#[test]
fn another_spelling_of_a_path_finds_the_same_store_and_another_agent_is_refused_it() {
    let dir = Scratch::new();
    fs::write(dir.join("a.conf"), SEQ).unwrap();
    for file in ["a.conf", "out/../a.conf"] {
        assert_eq!(run(&dir, &format!("agent --drain -f {file}")).code, 0);
    }
    assert_eq!(delivered(&dir.join("out")), ONCE);

    fs::write(dir.join("b.conf"), SEQ.replace("a1.", "b2.")).unwrap();
    assert_eq!(
        run(&dir, "agent --drain -f a.conf --data-dir store").code,
        0
    );
    let said = run(&dir, "agent --drain -f b.conf --data-dir store");
    assert!(
        said.code == 1 && said.err.contains("is that of agent"),
        "{said:?}"
    );
}

#[test]
fn a_drain_that_leaves_events_in_a_channel_with_no_sink_fails() {
    let dir = Scratch::new();
    let said = hoard(&dir, 5, &[("c1", "")]);
    assert!(
        said.code == 1 && said.err.contains("has no sink"),
        "{said:?}"
    );
    assert_eq!(run(&dir, "dump store").out, ONCE);
}
