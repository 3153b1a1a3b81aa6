//! The shared crash suite, for each way in which lines reach a file source.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::PathBuf;

use harness::{Feed, KillLoop, TailedFile, event};

use crate::site::{Site, append, gzip};

const KILLS: u64 = 40;

/// Calls to a feed between two rotations.
const PIECES_PER_FILE: u32 = 100;

/// A log that is rotated under load, to names with a date.
struct Rotating {
    log: TailedFile,
    pieces: u32,
    rotate: fn(&Rotating),
}

impl Rotating {
    fn generation(&self, age: u32) -> PathBuf {
        let number = self.pieces / PIECES_PER_FILE - age;
        self.log
            .path()
            .with_added_extension(format!("20270102-{number:06}"))
    }

    fn rename(&self) {
        fs::rename(self.log.path(), self.generation(0)).unwrap();
        File::create(self.log.path()).unwrap();
    }

    fn copy_and_truncate(&self) {
        fs::copy(self.log.path(), self.generation(0)).unwrap();
        File::create(self.log.path()).unwrap();
    }

    fn rename_and_compress_the_one_before(&self) {
        self.rename();
        let plain = self.generation(1);
        if let Ok(text) = fs::read(&plain) {
            let packed = plain.with_added_extension("gz");
            append(&packed, &gzip(&text));
            let modified = plain.metadata().unwrap().modified().unwrap();
            File::open(packed).unwrap().set_modified(modified).unwrap();
            fs::remove_file(plain).unwrap();
        }
    }
}

impl Feed for Rotating {
    fn feed(&mut self, numbers: Range<u64>) -> io::Result<()> {
        self.log.feed(numbers)?;
        self.pieces += 1;
        if self.pieces.is_multiple_of(PIECES_PER_FILE) {
            self.log.flush()?;
            (self.rotate)(self);
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.log.flush()
    }
}

fn survives(mut site: Site, rotate: fn(&Rotating)) {
    let log = TailedFile::create(site.path("app.log"));
    site.agent.drain();
    let mut feed = Rotating {
        log,
        pieces: 0,
        rotate,
    };
    let sent = KillLoop::new().run(KILLS, &mut site.agent, &mut feed, &[&site.output]);
    site.assert_exact(sent);
}

#[test]
fn taildir_is_exact_through_kills_and_renames() {
    survives(Site::taildir("app.log.*", ""), Rotating::rename);
}

#[test]
fn taildir_is_exact_through_kills_and_copytruncate() {
    survives(Site::taildir("app.log.*", ""), Rotating::copy_and_truncate);
}

#[test]
fn taildir_is_exact_through_kills_and_compression() {
    survives(
        Site::taildir("app.log.*", ""),
        Rotating::rename_and_compress_the_one_before,
    );
}

#[test]
fn a_tail_command_is_exact_through_kills_and_rotation() {
    let tail = || Site::new("type = exec\ncommand = tail -F IN/app.log");
    survives(tail(), Rotating::rename_and_compress_the_one_before);
    survives(tail(), Rotating::copy_and_truncate);
}

/// Moves a file into a spool directory for every few pieces.
struct Dropping {
    dir: PathBuf,
    numbers: Range<u64>,
}

impl Feed for Dropping {
    fn feed(&mut self, numbers: Range<u64>) -> io::Result<()> {
        self.numbers.end = numbers.end;
        match self.numbers.end - self.numbers.start {
            ..300 => Ok(()),
            _ => self.flush(),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.numbers.is_empty() {
            let hidden = self.dir.join(".next");
            fs::write(&hidden, event::lines(self.numbers.clone()))?;
            fs::rename(hidden, self.dir.join(format!("{:012}", self.numbers.start)))?;
        }
        self.numbers.start = self.numbers.end;
        Ok(())
    }
}

#[test]
fn spooldir_ships_each_line_once_through_kills_under_every_policy() {
    for policy in [
        "",
        "deletePolicy = immediate",
        "trackingPolicy = tracker_dir",
    ] {
        let mut site = Site::new(&format!("type = spooldir\nspoolDir = IN/\n{policy}"));
        let mut feed = Dropping {
            dir: site.input.clone(),
            numbers: 0..0,
        };
        let sent = KillLoop::new().run(KILLS, &mut site.agent, &mut feed, &[&site.output]);
        site.assert_each_once(sent);
    }
}
