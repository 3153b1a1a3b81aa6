//! An application that logs at a steady rate, and what rotates its log.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use harness::{Feed, TailedFile, event};

const TICK: Duration = Duration::from_millis(50);
const LINES_PER_TICK: u64 = 125;
/// What the application writes to a renamed log before it opens the new one.
const LATE_LINES: u64 = 10;

pub struct Logs {
    writer: Arc<Mutex<Writer>>,
    path: PathBuf,
    /// Of `app.log.1`, `app.log.2.gz` and so on: the number after its last line.
    generations: VecDeque<u64>,
    pub rotations: u64,
}

struct Writer {
    file: TailedFile,
    written: u64,
    stopped: bool,
}

impl Logs {
    pub fn start(dir: &Path) -> Logs {
        let path = dir.join("app.log");
        let writer = Arc::new(Mutex::new(Writer {
            file: TailedFile::create(&path),
            written: 0,
            stopped: false,
        }));
        let shared = Arc::downgrade(&writer);
        thread::spawn(move || {
            while shared.upgrade().is_some_and(|it| it.lock().unwrap().tick()) {
                thread::sleep(TICK);
            }
        });
        Logs {
            writer,
            path,
            generations: VecDeque::new(),
            rotations: 0,
        }
    }

    pub fn properties(&self) -> String {
        self.writer.lock().unwrap().file.properties()
    }

    /// The last few of these may still be in the application's buffer.
    pub fn written(&self) -> u64 {
        self.writer.lock().unwrap().written
    }

    /// As logrotate does with `delaycompress`, and with `create` or `copytruncate`.
    pub fn rotate(&mut self, rng: &mut fastrand::Rng) {
        for age in (2..=self.generations.len()).rev() {
            fs::rename(self.generation(age), self.generation(age + 1)).unwrap();
        }
        let newest = self.generation(1);
        if newest.exists() {
            compress(&newest, &self.generation(2)).unwrap();
        }
        // The application pauses, or copytruncate itself would lose lines.
        let mut writer = self.writer.lock().unwrap();
        writer.file.flush().unwrap();
        let mut old = File::options().append(true).open(&self.path).unwrap();
        if rng.bool() {
            fs::copy(&self.path, &newest).unwrap();
            old.set_len(0).unwrap();
        } else {
            fs::rename(&self.path, &newest).unwrap();
            File::create(&self.path).unwrap();
            let late = writer.written..writer.written + LATE_LINES;
            writer.written = late.end;
            old.write_all(&event::lines(late)).unwrap();
        }
        self.generations.push_front(writer.written);
        self.rotations += 1;
    }

    /// Deletes the generations that hold only lines below `number`.
    pub fn delete_below(&mut self, number: u64) {
        while self.generations.pop_back_if(|end| *end <= number).is_some() {
            fs::remove_file(self.generation(self.generations.len() + 1)).unwrap();
        }
    }

    /// Returns how many lines were written.
    pub fn stop(&mut self) -> u64 {
        let mut writer = self.writer.lock().unwrap();
        writer.stopped = true;
        writer.file.flush().unwrap();
        writer.written
    }

    fn generation(&self, age: usize) -> PathBuf {
        let packed = if age > 1 { ".gz" } else { "" };
        format!("{}.{age}{packed}", self.path.display()).into()
    }
}

impl Writer {
    /// Says whether to go on.
    fn tick(&mut self) -> bool {
        if !self.stopped {
            let numbers = self.written..self.written + LINES_PER_TICK;
            self.written = numbers.end;
            self.file.feed(numbers).unwrap();
        }
        !self.stopped
    }
}

/// As gzip does: the archive gets the file's time, and then the file goes.
fn compress(file: &Path, archive: &Path) -> io::Result<()> {
    let mut encoder = GzEncoder::new(File::create(archive)?, Compression::fast());
    io::copy(&mut File::open(file)?, &mut encoder)?;
    let modified = fs::metadata(file)?.modified()?;
    encoder.finish()?.set_modified(modified)?;
    fs::remove_file(file)
}
