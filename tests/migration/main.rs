//! Moving from Apache Flume and back, with Flume itself; the packages; and a whole production layout.
//!
//! It needs Java, Maven, dpkg-dev and systemd, so only `cargo test --test migration` runs it. With `WRITE_FIXTURE=1`
//! it also makes the archives in `tests/takeover` anew.

#[path = "../takeover/backlogs.rs"]
mod backlogs;
#[path = "../kafka/judge.rs"]
#[expect(dead_code, reason = "the Kafka suite uses the rest")]
mod judge;
mod packaging;
mod round_trip;
mod two_tiers;

use std::ffi::OsStr;
use std::fs;
use std::process::Command;

use backlogs::{BACKLOGS, VERSIONS, assert_taken_over};
use harness::{Scratch, output_of};

const BINARY: &str = env!("CARGO_BIN_EXE_flume-wal");
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn file_channel(version: &str, verb: &str, dirs: &[impl AsRef<OsStr>]) -> String {
    let mut up = Command::new(format!("{ROOT}/tests/interop/up"));
    output_of(up.args(["flume-channel", version, verb]).args(dirs))
}

#[test]
fn flume_delivers_none_of_the_events_that_were_taken_over() {
    for version in VERSIONS {
        let dir = Scratch::new();
        file_channel(version, "write", &[&*dir]);
        if std::env::var_os("WRITE_FIXTURE").is_some() {
            let archive = format!("{ROOT}/tests/takeover/flume-{version}.tar.gz");
            let mut tar = Command::new("tar");
            tar.args(["--owner=0", "--group=0", "-czf", &archive, "encrypted"]);
            output_of(tar.args(BACKLOGS.map(|(name, _)| name)).current_dir(&*dir));
        }
        for name in ["untaken", "replayed"] {
            output_of(
                Command::new("cp")
                    .args(["-r", "stopped", name])
                    .current_dir(&*dir),
            );
        }
        for (name, numbers) in BACKLOGS.into_iter().chain([("replayed", 250..900)]) {
            assert_taken_over(&dir.join(name), numbers);
        }
        fs::remove_dir_all(dir.join("replayed/checkpoint")).unwrap();
        let names = ["untaken", "replayed", "stopped", "killed", "in-flight"];
        let counts = file_channel(version, "read", &names.map(|name| dir.join(name)));
        assert_eq!(counts, "650\n0\n0\n0\n0\n", "{version}");
    }
}
