//! What the other files here do to a log, done to an agent that is killed again and again.
//!
//! Plain rotation and spooling, which can go on under load, are in [`crate::kills`].

use std::fs::{self, File};
use std::io::Write;
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::{FileExt, symlink};
use std::time::Duration;

use harness::{PATIENCE, Readback, event, holds_within};

use crate::site::{Site, gzip, taildir};

struct Killed {
    site: Site,
    rng: fastrand::Rng,
    running: bool,
}

impl Killed {
    /// Its channel is small, so that little input takes many commits.
    fn new(source: &str) -> Killed {
        Killed {
            site: Site::with_channel(source, "type = file\ncapacity = 400"),
            rng: harness::rng(),
            running: false,
        }
    }

    fn taildir(pattern: &str, more: &str) -> Killed {
        Killed::new(&taildir(pattern, more))
    }

    /// Gives the agent ever longer lives until `lines` are delivered, and leaves it running.
    #[track_caller]
    fn ship(&mut self, lines: u64) {
        let mut span = Duration::from_millis(5);
        while span < PATIENCE {
            self.kill();
            self.site.agent.start();
            self.running = true;
            let life = span.mul_f64(0.5 + self.rng.f64());
            if holds_within(life, || self.site.output.count() >= lines) {
                return;
            }
            span = span.mul_f64(1.3);
        }
        panic!("{lines} lines are never delivered");
    }

    fn kill(&mut self) {
        if std::mem::take(&mut self.running) {
            self.site.agent.kill();
        }
    }

    /// Ships `lines`, and then whatever more a last run finds.
    #[track_caller]
    fn end(&mut self, lines: u64) {
        self.ship(lines);
        self.kill();
        self.site.agent.drain();
    }
}

impl Deref for Killed {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl DerefMut for Killed {
    fn deref_mut(&mut self) -> &mut Site {
        &mut self.site
    }
}

fn text(lines: std::ops::Range<u64>) -> String {
    String::from_utf8(event::lines(lines)).unwrap()
}

#[test]
fn a_renamed_file_is_read_for_as_long_as_it_is_written() {
    let mut site = Killed::taildir("app.log", "");
    site.log("app.log", 0..1000);
    site.ship(500);
    site.rename("app.log", "app.log.1");
    site.log("app.log.1", 1000..2000);
    site.ship(2000);
    site.log("app.log", 2000..3000);
    site.ship(2500);
    site.log("app.log.1", 3000..4000);
    site.end(4000);
    site.assert_each_once(4000);
}

#[test]
fn a_file_that_is_refilled_or_has_a_reused_inode_is_read_from_its_start() {
    let mut site = Killed::taildir("app.log", "");
    site.log("app.log", 0..1000);
    site.ship(1000);
    fs::write(site.path("app.log"), event::lines(1000..3000)).unwrap();
    for (lines, stopped) in [(3000..3100, true), (3100..5000, true), (5000..6000, false)] {
        site.ship(lines.start);
        if stopped {
            site.kill();
        }
        fs::remove_file(site.path("app.log")).unwrap();
        site.log("app.log", lines);
    }
    site.end(6000);
    site.assert_exact(6000);
}

#[test]
fn a_half_read_file_is_finished_from_its_gzip_file_after_three_rotations() {
    let mut site = Killed::taildir("app.log", "");
    site.log("app.log", 0..3000);
    site.ship(500);
    site.kill();
    fs::remove_file(site.path("app.log")).unwrap();
    site.append("app.log.3.gz", gzip(&event::lines(0..4000)));
    site.append("app.log.2.gz", gzip(&event::lines(4000..5000)));
    site.log("app.log.1", 5000..6000);
    site.log("app.log", 6000..7000);
    site.end(7000);
    site.assert_exact(7000);
}

#[test]
fn a_gzip_file_is_read_while_it_is_written() {
    let mut site = Killed::taildir(".*", "");
    let stored = gzip(&event::lines(0..3000));
    let (first, second) = stored.split_at(stored.len() / 2);
    site.append("a.gz", first);
    site.ship(1000);
    site.append("a.gz", second);
    site.end(3000);
    site.assert_exact(3000);
}

#[test]
fn files_that_are_empty_tiny_or_alike_are_each_shipped_whole() {
    let mut site = Killed::taildir(".*", "");
    let names = Vec::from_iter((0..10).map(|number| format!("{number}.csv")));
    names
        .iter()
        .for_each(|name| site.append(name, "a banner\n".repeat(500)));
    site.append("empty", "");
    site.append("tiny", "tiny\n");
    site.ship(5001);
    for (first, name) in (0..)
        .step_by(200)
        .zip(names.iter().map(|it| &**it).chain(["empty", "tiny"]))
    {
        site.log(name, first..first + 200);
    }
    site.end(7401);
    let mut lines = site.lines();
    lines.sort();
    let expected = text(0..2400) + &"a banner\n".repeat(5000) + "tiny";
    assert!(lines.join("\n") == expected);
}

#[test]
fn a_link_is_followed_through_the_rotation_and_the_change_of_its_target() {
    let mut site = Killed::taildir("app.log", "");
    site.log("../pod/0.log", 0..1000);
    symlink("../pod/0.log", site.path("app.log")).unwrap();
    for round in 1..4 {
        site.ship(round * 1000 - 500);
        site.rename(
            "../pod/0.log",
            &format!("../pod/0.log.20270102-12000{round}"),
        );
        site.log("../pod/0.log", round * 1000..round * 1000 + 1000);
    }
    site.ship(3500);
    site.log("../pod/1.log", 4000..5000);
    symlink("../pod/1.log", site.path("next")).unwrap();
    site.rename("next", "app.log");
    site.end(5000);
    site.assert_each_once(5000);
}

#[test]
fn what_a_kill_loses_of_a_deleted_file_is_counted_to_the_byte() {
    let mut site = Killed::taildir("app.log", "");
    site.output.block();
    site.log("app.log", 0..100_000);
    site.agent.start();
    site.agent.wait_until("the channel fills", |agent| {
        agent.books("c1").accepted_events > 200
    });
    fs::remove_file(site.path("app.log")).unwrap();
    site.agent.kill();
    site.output.unblock();
    site.agent.drain();
    let shipped = site.output.count();
    site.assert_exact(shipped);
    let lost = event::lines(shipped..100_000).len();
    let count = format!("bytes deleted or truncated before they were read: {lost}.");
    assert!(site.agent.log().contains(&count));
}

#[test]
fn more_files_than_descriptors_or_one_commit_hold_are_shipped_beside_a_busy_one() {
    let mut site = Killed::taildir(".*", "");
    site.agent.wrap(&["prlimit", "--nofile=64"]);
    (0..1200).for_each(|number| site.log(&format!("f{number}"), number..number + 1));
    site.ship(1200);
    site.log("busy", 1300..5000);
    for number in 0..100 {
        fs::remove_file(site.path(&format!("f{number}"))).unwrap();
        site.log(&format!("g{number}"), 1200 + number..1201 + number);
    }
    site.end(5000);
    site.assert_each_once(5000);
}

#[test]
fn a_kill_in_the_first_run_does_not_lose_flumes_positions() {
    let mut site = Killed::taildir(".*", "");
    let position = |number| {
        let name = format!("f{number}");
        site.append(&name, "old\n");
        site.log(&name, number..number + 1);
        let inode = std::os::unix::fs::MetadataExt::ino(&site.path(&name).metadata().unwrap());
        serde_json::json!({"inode": inode, "pos": 4, "file": site.path(&name)})
    };
    let positions = serde_json::Value::from_iter((0..2100).map(position));
    fs::write(site.path("../positions.json"), positions.to_string()).unwrap();
    site.end(2100);
    site.assert_each_once(2100);
}

#[test]
fn troublesome_spooled_files_hold_up_no_other() {
    let mut site = Killed::new("type = spooldir\nspoolDir = IN/");
    site.append("reused.COMPLETED", "earlier\n");
    site.log("reused", 0..1000);
    site.append("bad", [&event::lines(1000..2000)[..], b"\xff\n"].concat());
    site.append("empty", "");
    let mut growing = File::create(site.path("growing")).unwrap();
    growing.write_all(&event::lines(2000..2500)).unwrap();
    site.ship(2000);
    growing.write_all(&event::lines(2500..3000)).unwrap();
    drop(growing);
    site.end(3000);
    let mut lines = site.lines();
    lines.sort();
    assert!(lines.join("\n") + "\n" == "\n".to_owned() + &text(0..3000));
}

#[test]
fn half_a_line_waits_for_its_end_or_for_that_of_its_file() {
    let mut site = Killed::taildir("app.log", "");
    let all = event::lines(0..2000);
    let (first, second) = all.split_at(event::lines(0..1000).len() + 5);
    site.append("app.log", first);
    site.ship(1000);
    site.append("app.log", second.trim_ascii_end());
    site.rename("app.log", "app.log.1");
    site.end(1999);
    site.assert_exact(2000);
}

#[test]
fn line_ends_marks_and_charsets_come_out_the_same() {
    let wide = text(0..1500).replace('\n', "中😀\r\n");
    let marked = format!("\u{feff}{wide}");
    let utf16 = |unit: fn(u16) -> [u8; 2]| Vec::from_iter(marked.encode_utf16().flat_map(unit));
    for (charset, bytes) in [
        ("UTF-8", marked.clone().into_bytes()),
        ("UTF-16", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        ("GB18030", encoding_rs::GB18030.encode(&wide).0.into()),
    ] {
        let mut site = Killed::taildir("a", &format!("inputCharset = {charset}"));
        site.append("a", bytes);
        site.end(1500);
        assert!(site.lines().join("\r\n") + "\r\n" == wide, "{charset}");
    }
}

#[test]
fn the_pieces_of_a_long_line_ship_once() {
    let mut site = Killed::taildir("a", "maxLineBytes = 1000");
    let pieces = Vec::from_iter((0..200).map(|number| format!("{number:01000}")));
    site.append("a", format!("before\n{}\nafter\n", pieces.concat()));
    site.end(202);
    assert!(site.lines().join(" ") == format!("before {} after", pieces.join(" ")));
}

#[test]
fn a_hole_is_skipped_and_counted() {
    let mut site = Killed::taildir("a", "");
    site.log("a", 0..1000);
    site.ship(1000);
    let file = File::create(site.path("a")).unwrap();
    file.write_all_at(&event::lines(1000..2000), 5 << 30)
        .unwrap();
    site.end(2000);
    site.assert_exact(2000);
    assert!(site.agent.log().contains("NUL bytes skipped: 5368709120."));
}

#[test]
fn each_stack_trace_is_one_event() {
    let mut site = Killed::taildir("a", r"multiline.pattern = ^\\s");
    let traces = text(0..1500).replace('\n', "\n at 1\n at 2\n");
    let (first, second) = traces.split_at(traces.len() - " at 2\n".len());
    site.append("a", first);
    site.ship(3000);
    site.kill();
    site.append("a", second);
    site.end(4497);
    assert!(site.lines().join("\n") + "\n" == traces);
    assert_eq!(site.agent.books("c1").accepted_events, 1500);
}

#[test]
fn container_fragments_are_joined_by_stream() {
    let mut site = Killed::taildir("a", "containerFormat = auto");
    for (number, line) in text(0..1500).lines().enumerate() {
        let (start, end) = line.split_at(10);
        let records = match number % 2 {
            0 => format!("1 stdout P {start}\n2 stderr F e\n3 stdout F {end}\n"),
            _ => [
                ("stdout", start.into()),
                ("stderr", "e\n".into()),
                ("stdout", format!("{end}\n")),
            ]
            .map(|(stream, log)| serde_json::json!({"log": log, "stream": stream, "time": "1"}))
            .map(|record| format!("{record}\n"))
            .concat(),
        };
        site.append("a", records);
    }
    site.append("a", "4 stdout P orphan\n");
    site.end(3000);
    assert!(site.lines().join("\n") == text(0..1500).replace('\n', "\ne\n") + "orphan");
}
