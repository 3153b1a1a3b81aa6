//! The positions of file sources, to and fro.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use flume_wal::avro::{put_bytes, put_length, put_map};
use harness::{Agent, Config, Readback, RolledFiles, Scratch};
use serde_json::{Value, json};

use crate::BINARY;

const TAILDIR: &str = "type = TAILDIR\nfilegroups = f\nfilegroups.f = ROOT/in/";
const OWN_FILE: &str = "\npositionFile = ROOT/positions";
const DEFAULT_FILE: &str = ".flume/taildir_position.json";

struct Host {
    agent: Agent,
    output: RolledFiles,
    dir: Scratch,
}

impl Host {
    /// `ROOT` in `source` stands for its directory.
    fn new(source: &str) -> Host {
        let dir = Scratch::new();
        let output = RolledFiles::new(dir.join("out"));
        for folder in ["in/.flumespool", ".flume"] {
            fs::create_dir_all(dir.join(folder)).unwrap();
        }
        let config = Config::new()
            .source("r1", "c1", &source.replace("ROOT", dir.to_str().unwrap()))
            .channel("c1", "type = memory")
            .sink("k1", "c1", &output.properties());
        let agent = Agent::new(BINARY, &dir, &config);
        Host { agent, output, dir }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.join("in").join(name)
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let file = File::options()
            .append(true)
            .create(true)
            .open(self.path(name));
        file.unwrap().write_all(bytes.as_ref()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn position(&self, name: &str, position: u64) -> Value {
        let inode = self.path(name).metadata().unwrap().ino();
        json!({"inode": inode, "pos": position, "file": self.path(name)})
    }

    /// Writes `file` as Flume does.
    fn flume_stops_at(&self, file: &str, positions: &[(&str, u64)]) {
        let positions = positions.iter().map(|&(name, at)| self.position(name, at));
        fs::write(self.dir.join(file), Value::from_iter(positions).to_string()).unwrap();
    }

    fn positions(&self, file: &str) -> Vec<Value> {
        serde_json::from_slice(&fs::read(self.dir.join(file)).unwrap()).unwrap()
    }

    /// Writes Flume's tracker, with a last block that is cut off.
    fn flume_tracks(&self, name: &str, offsets: &[usize]) {
        let (path, marker) = (self.path(name), fastrand::u128(..).to_le_bytes());
        let mut bytes = b"Obj\x01".to_vec();
        put_map(
            1,
            [("file", path.to_str().unwrap())].into_iter(),
            &mut bytes,
        );
        for &offset in offsets {
            let mut record = Vec::new();
            put_length(offset, &mut record);
            bytes.extend(marker);
            put_length(1, &mut bytes);
            put_bytes(&record, &mut bytes);
        }
        fs::write(self.path(".flumespool/.flumespool-main.meta"), bytes).unwrap();
    }

    /// All that is delivered after one more drain.
    fn drained(&mut self) -> String {
        self.agent.drain();
        self.delivered()
    }

    fn delivered(&self) -> String {
        let files = self.output.files().into_iter();
        let text = String::from_iter(files.map(|file| fs::read_to_string(file).unwrap()));
        Vec::from_iter(text.lines()).join(" ")
    }

    #[track_caller]
    fn hand_back(&self) {
        let finished = self.agent.run("handback", &[]);
        assert_eq!(finished.code, Some(0), "{finished:?}");
    }
}

#[test]
fn the_end_of_a_log_that_was_rotated_after_flume_stopped_is_shipped_first() {
    let mut host = Host::new(&format!("{TAILDIR}a.log{OWN_FILE}"));
    host.append("a.log.2", "older\n");
    host.append("a.log", "1\n2\n");
    host.flume_stops_at("positions", &[("a.log", 2)]);
    host.rename("a.log", "a.log.1");
    host.append("a.log", "3\n");
    let preview = host.agent.run("check", &[]).stdout;
    assert!(
        preview.contains("from Flume's positions for 1 file in"),
        "{preview}"
    );
    assert_eq!(host.drained(), "2 3");
}

#[test]
fn flumes_positions_wait_for_a_log_that_cannot_be_opened() {
    let mut host = Host::new(&format!("{TAILDIR}a{OWN_FILE}"));
    host.append("a", "1\n2\n");
    host.flume_stops_at("positions", &[("a", 2)]);
    host.rename("a", "aside");
    // Unlike a mode, this keeps out root too.
    std::os::unix::fs::symlink("a", host.path("a")).unwrap();
    host.agent.start();
    host.agent.wait_until("it names the file", |it| {
        it.log().contains("cannot go on where Flume stopped")
    });
    host.agent.terminate();
    host.rename("aside", "a");
    assert_eq!(host.drained(), "2");
}

#[test]
fn what_flumes_tail_may_have_shipped_is_sent_and_counted() {
    let mut host = Host::new("type = exec\ncommand = tail -F ROOT/in/a");
    host.append("a", "1\n");
    host.agent.drain();
    host.hand_back();
    host.append("a", "2\n");
    assert_eq!(host.drained(), "1 2");
    assert!(
        host.agent
            .log()
            .contains("2 bytes have been written since the handback")
    );
}

#[test]
fn a_position_file_that_is_cut_off_gives_what_it_has() {
    let mut host = Host::new(&format!("{TAILDIR}a{OWN_FILE}"));
    host.append("a", "1\n2\n");
    let text = format!("[{},{{\"ino", host.position("a", 2));
    fs::write(host.dir.join("positions"), text).unwrap();
    assert_eq!(host.drained(), "2");
}

#[test]
fn a_later_start_goes_on_where_flume_stopped_also_after_a_rotation() {
    let mut host = Host::new(&format!("{TAILDIR}[ab].log{OWN_FILE}"));
    host.append("a.log", "1\n");
    host.append("b.log", "b1\nb2\n");
    assert_eq!(host.drained(), "1 b1 b2");
    host.append("a.log", "flume's\n");
    host.rename("a.log", "a.log.1");
    host.append("a.log", "flume's too\n2\n");
    // In the second, it has started from a position that lagged.
    host.flume_stops_at("positions", &[("a.log", 12), ("b.log", 3)]);
    assert_eq!(host.drained(), "1 b1 b2 2");
    assert!(host.agent.log().contains("Flume has run since"));
    host.append("b.log", "b3\n");
    assert_eq!(host.drained(), "1 b1 b2 2 b3");
}

#[test]
fn a_dot_in_a_groups_directory_hides_no_position() {
    let mut host = Host::new(&format!("{TAILDIR}./a{OWN_FILE}"));
    host.append("a", "1\n2\n");
    host.flume_stops_at("positions", &[("./a", 2)]);
    assert_eq!(host.drained(), "2");
}

#[test]
fn a_file_that_came_after_flume_stopped_is_read_whole_whatever_its_inode_and_skip_to_end_say() {
    let mut host = Host::new(&format!("{TAILDIR}.*log.*{OWN_FILE}\nskipToEnd = true"));
    host.append("a.log", "1\n2\n");
    let mut deleted = host.position("a.log", 2);
    deleted["file"] = json!(host.path("a.log.2"));
    host.append("b.log", "3\n");
    let file = host.dir.join("positions");
    fs::write(&file, json!([deleted]).to_string()).unwrap();
    File::open(file)
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    assert_eq!(host.drained(), "1 2 3");
}

#[test]
fn a_rotated_file_that_flume_cannot_have_found_is_finished_after_it() {
    let mut host = Host::new(&format!("{TAILDIR}a.log{OWN_FILE}"));
    host.append("a.log", "1\nhal");
    host.agent.start();
    host.agent
        .wait_until("it delivers", |_| host.output.progress() > 0);
    // While it is open, its last line is waited for.
    let mut writer = File::options()
        .append(true)
        .open(host.path("a.log"))
        .unwrap();
    host.rename("a.log", "a.log.1");
    host.append("a.log", "2\n");
    host.agent.wait_until("it goes on", |agent| {
        agent.books("c1").delivered_events == 2
    });
    host.agent.terminate();
    writer.write_all(b"f\n").unwrap();
    host.append("a.log", "flume's\n");
    host.rename("a.log.1", "a.log.2");
    host.rename("a.log", "a.log.1");
    host.append("a.log", "flume's too\n3\n");
    host.flume_stops_at("positions", &[("a.log", 12)]);
    assert_eq!(host.drained(), "1 2 half 3");
    assert!(
        host.agent
            .log()
            .contains("a.log.1 is taken to have been shipped by Flume from byte 2")
    );
}

#[test]
fn after_a_handback_any_other_position_file_is_flumes_and_ours_is_not() {
    let mut host = Host::new(&format!("{TAILDIR}a{OWN_FILE}"));
    host.append("a", "one\n");
    host.agent.drain();
    host.hand_back();
    fs::write(host.path("a"), "2\n3\n4\n").unwrap();
    assert_eq!(host.drained(), "one 2 3 4");
    host.hand_back();
    host.append("a", "5\n6\n");
    fs::write(
        host.dir.join("positions"),
        format!("[{}]\n", host.position("a", 8)),
    )
    .unwrap();
    assert_eq!(host.drained(), "one 2 3 4 6");
}

#[test]
fn a_flume_that_runs_beside_us_is_named() {
    let mut host = Host::new(&format!("{TAILDIR}a{OWN_FILE}\nwritePosInterval = 1"));
    host.append("a", "1\n");
    host.agent.start();
    harness::wait_until("it warns", || {
        host.flume_stops_at("positions", &[("a", 2)]);
        host.append("a", "1\n");
        host.agent.log().contains("If Flume is running")
    });
}

#[test]
fn the_home_in_flume_env_is_flumes() {
    let mut host = Host::new(&format!("{TAILDIR}a"));
    host.append("a", "1\n2\n");
    fs::create_dir(host.dir.join("in/.flume")).unwrap();
    host.flume_stops_at(&format!("in/{DEFAULT_FILE}"), &[("a", 2)]);
    let script = format!("export JAVA_OPTS=\"-Duser.home={}/in\"", host.dir.display());
    fs::write(host.dir.join("flume-env.sh"), script).unwrap();
    host.agent
        .start_with(&["--drain", "-c", host.dir.to_str().unwrap()]);
    host.agent.wait_for_exit(harness::PATIENCE);
    assert_eq!(host.delivered(), "2");
}

#[test]
fn positions_that_are_our_own_or_were_taken_before_skip_nothing() {
    for is_own in [false, true] {
        let mut host = Host::new(&format!("{TAILDIR}a{OWN_FILE}"));
        host.append("a", "flume's\n");
        host.flume_stops_at("positions", &[("a", 8)]);
        let file = host.dir.join("positions");
        let flumes = fs::read(&file).unwrap();
        host.agent.drain();
        let stale = if is_own {
            fs::read(&file).unwrap()
        } else {
            flumes
        };
        fs::write(host.path("a"), "1\n").unwrap();
        assert_eq!(host.drained(), "1");
        fs::write(&file, stale).unwrap();
        host.append("a", "2\n3\n4\n5\n");
        assert_eq!(host.drained(), "1 2 3 4 5");
    }
}

#[test]
fn the_default_position_file_counts_again_only_after_a_handback() {
    let mut host = Host::new(&format!("{TAILDIR}a"));
    host.append("a", "1\n2\n");
    host.append("others", "x\n");
    host.flume_stops_at(DEFAULT_FILE, &[("a", 2)]);
    assert_eq!(host.drained(), "2");
    host.append("a", "3\n");
    host.flume_stops_at(DEFAULT_FILE, &[("others", 2), ("a", 6)]);
    assert_eq!(host.drained(), "2 3");

    host.append("a", "4\n");
    host.hand_back();
    let expected = [host.position("others", 2), host.position("a", 8)];
    assert_eq!(host.positions(DEFAULT_FILE), expected);
    host.append("a", "5\n6\n");
    host.flume_stops_at(DEFAULT_FILE, &[("a", 10)]);
    assert_eq!(host.drained(), "2 3 4 6");
}

#[test]
fn handback_stops_the_agent_delivers_all_and_leaves_what_flume_must_not_read() {
    let mut host = Host::new(&format!("{TAILDIR}./a.*{OWN_FILE}"));
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(b"1\n").unwrap();
    let packed = packed.finish().unwrap();
    host.append("a.1.gz", &packed);
    host.append("a", "2\nhal");
    host.append("a.bak", "2\n");
    let file = host.dir.join("positions");
    fs::write(&file, "").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o660)).unwrap();
    host.output.block();
    host.agent.start();
    host.agent
        .wait_until("it has read all", |it| it.books("c1").accepted_events == 2);
    host.output.unblock();

    host.hand_back();
    assert!(host.agent.process().wait().status.success());
    assert_eq!(host.delivered(), "1 2");
    let expected = [
        ("./a.1.gz", packed.len() as u64),
        ("./a", 2),
        ("./a.bak", 2),
    ];
    let written = host.positions("positions");
    assert!(
        expected
            .iter()
            .all(|&(name, at)| written.contains(&host.position(name, at))),
        "{written:?}"
    );
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o660);
}

#[test]
fn handback_reads_relative_paths_as_the_agent_did() {
    let mut host =
        Host::new("type = TAILDIR\nfilegroups = f\nfilegroups.f = in/a\npositionFile = p");
    host.agent.wrap(&["env", "-C", host.dir.to_str().unwrap()]);
    host.agent.drain();
    host.append("a", "1\n");
    host.hand_back();
    assert_eq!(host.positions("p"), [host.position("a", 2)]);
}

#[test]
fn handback_starts_no_source_that_would_bring_new_events() {
    let mut host = Host::new("type = seq");
    assert_eq!(host.agent.run("handback", &[]).code, Some(1));
    host.agent.start();
    host.agent
        .wait_until("it delivers", |_| host.output.progress() > 0);
    host.agent.kill();
    let accepted = host.agent.books("c1").accepted_events;
    host.hand_back();
    host.agent
        .inspect()
        .channel("c1")
        .assert_delivered(accepted);
}

#[test]
fn a_spooled_file_goes_on_from_flumes_tracker_and_a_later_one_of_its_name_does_not() {
    let mut host = Host::new("type = spooldir\nspoolDir = ROOT/in");
    host.append("a", "1\n2\n3\n4\n");
    host.flume_tracks("a", &[0, 2, 4, 6]);
    assert!(host.agent.run("check", &[]).stdout.contains("at byte 4 of"));
    assert_eq!(host.drained(), "3 4");
    host.append("a", "5\n6\n7\n");
    assert_eq!(host.drained(), "3 4 5 6 7");

    host.hand_back();
    assert!(!host.path(".flumespool/.flumespool-main.meta").exists());
    host.append("b", "8\n9\n");
    host.flume_tracks("b", &[2, 4]);
    assert_eq!(host.drained(), "3 4 5 6 7 9");
}

#[test]
fn handback_fails_while_a_spooled_file_is_half_read() {
    let mut host = Host::new("type = spooldir\nspoolDir = ROOT/in");
    host.append("a", b"1\n\xff\n");
    assert_eq!(host.drained(), "1");
    let finished = host.agent.run("handback", &[]);
    assert!(
        finished.code == Some(1) && finished.stderr.contains("in/a is not finished"),
        "{finished:?}"
    );
}
