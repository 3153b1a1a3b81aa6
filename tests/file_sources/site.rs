//! An agent with one file source, a directory for its input, and the means to check its output.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{Agent, Config, Readback, RolledFiles, Scratch, event};

pub struct Site {
    pub agent: Agent,
    pub output: RolledFiles,
    pub input: PathBuf,
    _dir: Scratch,
}

impl Site {
    /// In `source`, `IN` stands for the input directory. The agent is not started.
    pub fn new(source: &str) -> Site {
        Site::with_channel(source, "type = file")
    }

    pub fn with_channel(source: &str, channel: &str) -> Site {
        Site::with(source, channel, "")
    }

    /// Each line of its output starts with the event's headers.
    pub fn with_headers(source: &str) -> Site {
        Site::with(source, "type = file", "sink.serializer = header_and_text")
    }

    fn with(source: &str, channel: &str, sink: &str) -> Site {
        let dir = Scratch::new();
        let input = dir.join("in");
        fs::create_dir(&input).unwrap();
        let output = RolledFiles::new(dir.join("out"));
        let source = source.replace("IN/", &format!("{}/", input.display()));
        let config = Config::new()
            .source("r1", "c1", &source)
            .channel("c1", channel)
            .sink("k1", "c1", &(output.properties() + sink));
        let agent = Agent::new(env!("CARGO_BIN_EXE_flume-wal"), &dir, &config);
        Site {
            agent,
            output,
            input,
            _dir: dir,
        }
    }

    /// A TAILDIR source on the files of the input directory that match `pattern`.
    pub fn taildir(pattern: &str, more: &str) -> Site {
        Site::new(&taildir(pattern, more))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.input.join(name)
    }

    pub fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        append(&self.path(name), bytes.as_ref());
    }

    /// Appends the harness's numbered lines.
    pub fn log(&self, name: &str, numbers: Range<u64>) {
        self.append(name, event::lines(numbers));
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    #[track_caller]
    pub fn wait_for(&mut self, lines: u64) {
        let output = &self.output;
        let what = format!("{lines} lines are delivered");
        self.agent.wait_until(&what, |_| output.count() >= lines);
    }

    /// Waits for `lines`, stops the agent, and lets another run ship whatever more it finds.
    #[track_caller]
    pub fn finish(&mut self, lines: u64) {
        self.wait_for(lines);
        self.agent.terminate();
        self.agent.drain();
    }

    /// The first `sent` numbered lines have each arrived once, in order.
    #[track_caller]
    pub fn assert_exact(&self, sent: u64) {
        self.output.tally(sent).assert_exact();
    }

    /// The same for lines of several files, which have no order among them.
    #[track_caller]
    pub fn assert_each_once(&self, sent: u64) {
        let faults = self.output.tally(sent).faults();
        assert_eq!((faults.lost, faults.duplicated, faults.garbled), (0, 0, 0));
    }

    pub fn lines(&self) -> Vec<String> {
        self.output.lines()
    }

    /// Waits until both the log and `inspect` say `text`.
    #[track_caller]
    pub fn wait_for_problem(&mut self, text: &str) {
        self.agent.wait_until_told(text);
    }
}

pub fn taildir(pattern: &str, more: &str) -> String {
    format!(
        "type = TAILDIR\nfilegroups = f\nfilegroups.f = IN/{pattern}\n\
         positionFile = IN/../positions.json\n{more}"
    )
}

pub fn append(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = File::options().create(true).append(true).open(path);
    file.unwrap().write_all(bytes).unwrap();
}

pub fn run_in(dir: &Path, script: &str) {
    harness::output_of(Command::new("sh").args(["-c", script]).current_dir(dir));
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Those of the compressed formats that this build reads.
pub const SUFFIXES: &[&str] = match cfg!(feature = "codecs") {
    true => &["gz", "zst", "xz", "bz2"],
    false => &["gz"],
};

pub fn pack(suffix: &str, bytes: &[u8]) -> Vec<u8> {
    match suffix {
        #[cfg(feature = "codecs")]
        "zst" => zstd::encode_all(bytes, 1).unwrap(),
        #[cfg(feature = "codecs")]
        "xz" => {
            let options = lzma_rust2::XzOptions::with_preset(0);
            let mut encoder = lzma_rust2::XzWriter::new(Vec::new(), options).unwrap();
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }
        #[cfg(feature = "codecs")]
        "bz2" => {
            let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }
        _ => gzip(bytes),
    }
}
