//! The inputs: distinct lines of several shapes, each of which follows from the number at its end.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use harness::Tally;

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
const CHINESE: [&str; 12] = [
    "用户", "订单", "支付", "成功", "失败", "超时", "请求", "库存", "不足", "重试", "登录", "异常",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A web server's access log.
    Access,
    /// The same facts as an object.
    Json,
    /// Nothing but the number, as the `seq` source makes it.
    Bare,
    Short,
    Long,
    Chinese,
    /// An access log in which four indented lines follow each.
    Traces,
}

impl Shape {
    /// The mean length of a line, near enough.
    pub const fn line_bytes(self) -> u64 {
        match self {
            Shape::Bare => 8,
            Shape::Short => 20,
            Shape::Long => 64 << 10,
            Shape::Access | Shape::Json | Shape::Chinese | Shape::Traces => 190,
        }
    }

    /// That of an intact line.
    fn of(line: &[u8]) -> Shape {
        match line {
            [b'{', ..] => Shape::Json,
            [b'o', ..] => Shape::Short,
            [b'\t', ..] => Shape::Traces,
            [0x80..=0xff, ..] => Shape::Chinese,
            _ if line.len() > 1000 => Shape::Long,
            _ if line.len() < 20 => Shape::Bare,
            _ => Shape::Access,
        }
    }

    /// Appends a line to `out`, without its LF.
    pub fn write(self, number: u64, out: &mut Vec<u8>) {
        let rng = &mut fastrand::Rng::with_seed(number);
        match self {
            Shape::Json => return request(number, true, rng, out),
            Shape::Bare => {}
            Shape::Short => out.extend(format!("ok {:08x} ", rng.u32(..)).bytes()),
            Shape::Long => (0..360).for_each(|_| request(number, false, rng, out)),
            Shape::Chinese => {
                (0..30).for_each(|_| out.extend(CHINESE[rng.usize(..CHINESE.len())].bytes()));
                out.push(b' ');
            }
            Shape::Access | Shape::Traces => {
                out.extend((self == Shape::Traces && !number.is_multiple_of(5)).then_some(b'\t'));
                request(number, false, rng, out);
            }
        }
        out.extend(number.to_string().bytes());
    }
}

/// Appends the lines `numbers` of an access log to a file, which is created if need be.
pub fn append(path: &Path, numbers: Range<u64>) -> io::Result<File> {
    append_as(Shape::Access, plain, path, numbers)
}

/// Writes a line, given its number, as its sender would.
pub type Wrapping = fn(u64, &[u8], &mut dyn Write) -> io::Result<()>;

pub fn plain(_: u64, line: &[u8], out: &mut dyn Write) -> io::Result<()> {
    out.write_all(line)?;
    out.write_all(b"\n")
}

pub fn append_as(
    shape: Shape,
    wrap: Wrapping,
    path: &Path,
    numbers: Range<u64>,
) -> io::Result<File> {
    let file = File::options().create(true).append(true).open(path)?;
    let (mut out, mut line) = (BufWriter::with_capacity(1 << 20, file), Vec::new());
    for number in numbers {
        line.clear();
        shape.write(number, &mut line);
        wrap(number, &line, &mut out)?;
    }
    Ok(out.into_inner()?)
}

/// Compares `files`, one after another, with the first `lines` lines.
pub fn tally(files: &[PathBuf], lines: u64) -> io::Result<Tally> {
    let mut tally = Tally::numbered_by(lines, number_of);
    for file in files {
        each_line(file, |line| tally.record(line))?;
    }
    Ok(tally)
}

/// Visits the lines of a file, which may be gzipped.
pub fn each_line(path: &Path, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let file = File::open(path)?;
    let text: Box<dyn io::Read> = match path.extension().is_some_and(|it| it == "gz") {
        true => Box::new(flate2::read::MultiGzDecoder::new(file)),
        false => Box::new(file),
    };
    let (mut text, mut line) = (BufReader::with_capacity(1 << 16, text), Vec::new());
    while text.read_until(b'\n', &mut line)? > 0 {
        visit(line.strip_suffix(b"\n").unwrap_or(&line));
        line.clear();
    }
    Ok(())
}

/// `None` for a line that is not intact.
pub fn number_of(line: &[u8]) -> Option<u64> {
    thread_local!(static EXPECTED: RefCell<Vec<u8>> = RefCell::default());
    let mut words = line
        .strip_suffix(b"}")
        .unwrap_or(line)
        .rsplit(|&byte| byte == b' ');
    let number = str::from_utf8(words.next()?).ok()?.parse().ok()?;
    EXPECTED.with_borrow_mut(|expected| {
        expected.clear();
        Shape::of(line).write(number, expected);
        (expected == line).then_some(number)
    })
}

/// An object is whole, while the number is yet to follow any other.
fn request(number: u64, is_json: bool, rng: &mut fastrand::Rng, out: &mut Vec<u8>) {
    let [a, b, c] = [rng.u8(..), rng.u8(..), rng.u8(..)];
    let method = METHODS[rng.usize(..METHODS.len())];
    let path = PATHS[rng.usize(..PATHS.len())];
    let (item, session) = (rng.u32(..100_000_000), rng.u32(..));
    let (status, bytes) = (STATUSES[rng.usize(..STATUSES.len())], rng.u32(..100_000));
    let browser = BROWSERS[rng.usize(..BROWSERS.len())];
    let (ts, second) = (1_773_446_400_000 + 10 * number, number / 100);
    let written = if is_json {
        write!(
            out,
            r#"{{"ts":{ts},"client":{{"ip":"10.{a}.{b}.{c}","browser":"{browser}"}},"method":"{method}","path":"{path}/{item}","status":{status},"bytes":{bytes},"n": {number}}}"#,
        )
    } else {
        write!(
            out,
            "10.{a}.{b}.{c} - - [14/Mar/2026:{:02}:{:02}:{:02} +0000] \"{method} {path}/{item}?s={session:08x} HTTP/1.1\" {status} {bytes} \"-\" \"{browser}\" ",
            second / 3600 % 24,
            second / 60 % 60,
            second % 60,
        )
    };
    written.expect("memory takes any write");
}
