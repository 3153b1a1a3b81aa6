//! What remounts, shares and power cuts do to a file.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, symlink};

use crate::follower::{Follower, Logs};

#[test]
fn a_volume_that_comes_back_on_another_device_is_not_sent_again() {
    let logs = Logs::new();
    logs.append("disk/a.log", "a\n");
    symlink("disk", logs.path("volume")).unwrap();
    let mut follower = logs.follow("volume/.*");
    let devices =
        ["/dev/shm", env!("CARGO_TARGET_TMPDIR")].map(|it| tempfile::tempdir_in(it).unwrap());
    let device = |path: &std::path::Path| path.metadata().unwrap().dev();
    let other = devices
        .iter()
        .find(|it| device(it.path()) != device(&logs.dir));
    let other = other.expect("there are two devices").path();
    fs::write(other.join("a.log"), "a\nb\n").unwrap();
    logs.remove("volume");
    symlink(other, logs.path("volume")).unwrap();
    fs::remove_dir_all(logs.path("disk")).unwrap();
    follower.idle(2);
    assert_eq!(follower.bodies(), ["a", "b"]);
}

#[test]
fn a_descriptor_that_has_gone_stale_is_replaced_and_nothing_is_repeated() {
    let logs = Logs::new();
    logs.append("a.log", "a\n");
    let mut follower = logs.follow("a.log");
    let path = logs.path("a.log").canonicalize().unwrap();
    let mut open = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let held = open.find(|it| it.path().read_link().is_ok_and(|it| it == path));
    let held = held.unwrap().file_name().to_str().unwrap().parse().unwrap();
    // Like a stale NFS handle, this one fails every read.
    let unreadable = File::options().append(true).open(path).unwrap();
    // SAFETY: both are open, and `held` stays open for the engine, which is not running.
    assert_eq!(unsafe { libc::dup2(unreadable.as_raw_fd(), held) }, held);
    logs.append("a.log", "b\n");
    follower.idle(2);
    assert!(follower.problems.concat().contains("a.log cannot be read"));
    assert_eq!(follower.bodies(), ["a", "b"]);
}

#[test]
fn the_zeros_that_a_power_cut_leaves_are_not_waited_on() {
    let logs = Logs::new();
    logs.append("a", "one\n\0\0\0\0\0\0");
    let mut follower = Follower::new(&logs.dir, "a");
    logs.append("a", "two\n");
    follower.scan();
    (0..10).for_each(|_| follower.step(usize::MAX));
    assert_eq!(follower.bodies(), ["one", "two"]);
}
