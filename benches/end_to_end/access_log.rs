//! The input: distinct access-log lines, each of which follows from the number at its end.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use harness::Tally;

/// The mean length of a line, near enough.
pub const LINE_BYTES: u64 = 190;

const METHODS: [&str; 4] = ["GET", "GET", "GET", "POST"];
const PATHS: [&str; 4] = [
    "/api/v2/orders",
    "/static/img/product",
    "/search/results",
    "/account",
];
const STATUSES: [u16; 6] = [200, 200, 200, 304, 404, 500];
const BROWSERS: [&str; 3] = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) Mobile/15E148",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/126.0 Safari/537.36",
];

/// Appends the lines `numbers` to a file, which is created if need be.
pub fn append(path: &Path, numbers: Range<u64>) -> io::Result<File> {
    append_as(false, path, numbers)
}

/// As [`append`], but if `is_json` each line is an object with the same facts.
pub fn append_as(is_json: bool, path: &Path, numbers: Range<u64>) -> io::Result<File> {
    let file = File::options().create(true).append(true).open(path)?;
    let mut out = BufWriter::with_capacity(1 << 20, file);
    for number in numbers {
        write_line(number, is_json, &mut out)?;
        out.write_all(b"\n")?;
    }
    Ok(out.into_inner()?)
}

/// Compares `files`, one after another, with the first `lines` lines.
pub fn tally(files: &[PathBuf], lines: u64) -> io::Result<Tally> {
    let mut tally = Tally::numbered_by(lines, number_of);
    for (at, file) in files.iter().enumerate() {
        if at > 0 && files[at - 1].parent() != file.parent() {
            tally.next_sink();
        }
        for line in BufReader::with_capacity(1 << 16, File::open(file)?).split(b'\n') {
            tally.record(&line?);
        }
    }
    Ok(tally)
}

pub fn number_of(line: &[u8]) -> Option<u64> {
    thread_local!(static EXPECTED: RefCell<Vec<u8>> = RefCell::default());
    let last_word = line
        .strip_suffix(b"}")
        .unwrap_or(line)
        .rsplit(|&byte| byte == b' ')
        .next()?;
    let number = str::from_utf8(last_word).ok()?.parse().ok()?;
    EXPECTED.with_borrow_mut(|expected| {
        expected.clear();
        write_line(number, line.starts_with(b"{"), expected).ok()?;
        (expected == line).then_some(number)
    })
}

fn write_line(number: u64, is_json: bool, out: &mut impl Write) -> io::Result<()> {
    let mut rng = fastrand::Rng::with_seed(number);
    let [a, b, c] = [rng.u8(..), rng.u8(..), rng.u8(..)];
    let method = METHODS[rng.usize(..METHODS.len())];
    let path = PATHS[rng.usize(..PATHS.len())];
    let (item, session) = (rng.u32(..100_000_000), rng.u32(..));
    let (status, bytes) = (STATUSES[rng.usize(..STATUSES.len())], rng.u32(..100_000));
    let browser = BROWSERS[rng.usize(..BROWSERS.len())];
    if is_json {
        let ts = 1_773_446_400_000 + 10 * number;
        return write!(
            out,
            r#"{{"ts":{ts},"client":{{"ip":"10.{a}.{b}.{c}","browser":"{browser}"}},"method":"{method}","path":"{path}/{item}","status":{status},"bytes":{bytes},"n": {number}}}"#,
        );
    }
    let second = number / 100;
    write!(
        out,
        "10.{a}.{b}.{c} - - [14/Mar/2026:{:02}:{:02}:{:02} +0000] \"{method} {path}/{item}?s={session:08x} HTTP/1.1\" {status} {bytes} \"-\" \"{browser}\" {number}",
        second / 3600 % 24,
        second / 60 % 60,
        second % 60,
    )
}
