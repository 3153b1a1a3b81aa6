//! A sink's directory, whose finished files are checked and carried off while the sink runs.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use harness::{RolledFiles, event, files_under};

pub struct Output {
    files: RolledFiles,
    is_hdfs: bool,
    arrivals: Arrivals,
}

impl Output {
    pub fn file_roll(dir: PathBuf) -> Output {
        Output {
            files: RolledFiles::new(dir),
            is_hdfs: false,
            arrivals: Arrivals::default(),
        }
    }

    pub fn hdfs(dir: PathBuf) -> Output {
        Output {
            is_hdfs: true,
            ..Output::file_roll(dir)
        }
    }

    pub fn properties(&self) -> String {
        if !self.is_hdfs {
            return self.files.properties() + "sink.rollInterval = 1\n";
        }
        // Each second has a name of its own, which the sink must forget again.
        format!(
            "type = hdfs\nhdfs.path = file://{}\nhdfs.filePrefix = %s\n\
             hdfs.fileType = CompressedStream\nhdfs.codeC = gzip\n\
             hdfs.rollInterval = 1\nhdfs.rollSize = 0\nhdfs.rollCount = 0\n",
            self.files.dir().display()
        )
    }

    pub fn set_down(&self, down: bool) {
        match down {
            true => self.files.block(),
            false => self.files.unblock(),
        }
    }

    /// All lines below this number have arrived.
    pub fn arrived(&self) -> u64 {
        self.arrivals.next
    }

    pub fn take_finished(&mut self) {
        let mut files = files_under(self.files.dir());
        if self.is_hdfs {
            files.retain(|file| is_packed(file));
        } else {
            files = self.files.files();
            files.pop();
        }
        files.iter().for_each(|file| self.take(file));
    }

    /// Takes what the stopped sink has left, and panics unless that makes `lines` in all.
    pub fn finish(&mut self, lines: u64) {
        for file in files_under(self.files.dir()) {
            assert_eq!(is_packed(&file), self.is_hdfs, "{file:?} is left over");
            self.take(&file);
        }
        self.arrivals.assert_complete(lines);
    }

    fn take(&mut self, file: &Path) {
        let mut text = fs::read(file).unwrap();
        if self.is_hdfs {
            let packed = std::mem::take(&mut text);
            let unpacked = MultiGzDecoder::new(&*packed).read_to_end(&mut text);
            unpacked.unwrap_or_else(|error| panic!("{file:?}: {error}"));
        }
        if let Err(fault) = self.arrivals.record(&text) {
            panic!("{file:?}: {fault}");
        }
        fs::remove_file(file).unwrap();
    }
}

fn is_packed(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "gz")
}

/// Unlike a [`harness::Tally`], this does not grow with the lines. It allows any order, as the
/// hdfs sink has several files open.
#[derive(Default)]
struct Arrivals {
    /// The first line that has not arrived.
    next: u64,
    ahead: BTreeSet<u64>,
}

impl Arrivals {
    fn record(&mut self, text: &[u8]) -> Result<(), String> {
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            let number = line.strip_suffix(b"\n").and_then(event::number_of);
            let number = number.ok_or_else(|| format!("garbled: {}", line.escape_ascii()))?;
            if number < self.next || !self.ahead.insert(number) {
                return Err(format!("line {number} came twice"));
            }
            while self.ahead.remove(&self.next) {
                self.next += 1;
            }
        }
        Ok(())
    }

    #[track_caller]
    fn assert_complete(&self, lines: u64) {
        assert!(self.next >= lines, "line {} is lost", self.next);
        assert_eq!((self.next, self.ahead.len()), (lines, 0), "never written");
    }
}

#[test]
fn a_repeat_and_half_a_line_are_caught() {
    let mut arrivals = Arrivals::default();
    for numbers in [5..8, 0..2] {
        arrivals.record(&event::lines(numbers)).unwrap();
    }
    for text in [event::lines(1..2), event::lines(6..7), event::body(2)] {
        assert!(arrivals.record(&text).is_err());
    }
}

#[test]
#[should_panic(expected = "line 2 is lost")]
fn a_loss_is_caught() {
    let mut arrivals = Arrivals::default();
    for numbers in [0..2, 3..5] {
        arrivals.record(&event::lines(numbers)).unwrap();
    }
    arrivals.assert_complete(5);
}
