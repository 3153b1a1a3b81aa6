//! `flume-wal avro-client`: sends lines to an agent, and exits 0 only if it has stored them all.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{Verdict, complain};
use crate::channel::Failure;
use crate::config::{self, Entry, Findings, Settings, Severity, Value};
use crate::event::{BatchBuilder, MAX_EVENT_BYTES};
use crate::rpc::Courier;
use crate::source::net::{Framer, Framing, Part};
use crate::stream::Host;

const SUFFIX: &str = ".COMPLETED";
const READ_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The host of the avro source
    #[arg(
        short = 'H',
        long,
        requires = "port",
        required_unless_present = "rpc_props"
    )]
    #[arg(value_parser = |text: &str| Host::parse(text).map(|host| host.0))]
    host: Option<String>,
    /// Its port
    #[arg(short, long, requires = "host")]
    port: Option<u16>,
    /// The file to send [default: stdin]
    #[arg(short = 'F', long, value_name = "FILE")]
    filename: Option<PathBuf>,
    /// Send each file of this directory, oldest first, and add .COMPLETED to its name
    #[arg(long, value_name = "DIR", conflicts_with = "filename")]
    dirname: Option<PathBuf>,
    /// A properties file whose pairs become the headers of every event
    #[arg(short = 'R', long = "headerFile", value_name = "FILE")]
    header_file: Option<PathBuf>,
    /// A properties file with `hosts`, `client.type` and the avro sink's settings
    #[arg(short = 'P', long = "rpcProps", value_name = "FILE")]
    rpc_props: Option<PathBuf>,
    /// Sets a default for TLS, such as javax.net.ssl.trustStore
    #[arg(short = 'D', value_name = "NAME=VALUE")]
    defines: Vec<String>,
    /// Accepted as by flume-ng, and ignored
    #[arg(short, long, value_name = "DIR")]
    conf: Option<PathBuf>,
    /// Accepted as by flume-ng, and ignored
    #[arg(short = 'X', short_alias = 'C', aliases = ["classpath", "plugins-path"], value_name = "OPTION")]
    jvm: Vec<String>,
}

struct Upload {
    courier: Courier,
    headers: BTreeMap<String, String>,
}

pub fn run(arguments: &Arguments) -> Verdict {
    let findings = Findings::default();
    let properties = |path: &Option<PathBuf>| -> Result<Vec<Entry>, Failure> {
        let Some(path) = path else {
            return Ok(Vec::new());
        };
        let bytes = crate::plan::read(path).map_err(unreadable(path))?;
        Ok(config::parse(&path.to_string_lossy(), &bytes, &findings))
    };
    let (headers, entries) = (
        properties(&arguments.header_file)?,
        properties(&arguments.rpc_props)?,
    );
    let system = super::target::system(&arguments.defines);
    let settings = Settings::new(&entries, &findings).with_system(&system);
    let courier = Courier::read(&settings, arguments.host.clone().zip(arguments.port));
    let findings = findings.into_sorted();
    findings
        .iter()
        .for_each(|finding| complain(format_args!("{finding}\n")));
    let is_sound = findings
        .iter()
        .all(|finding| finding.severity != Severity::Error);
    let mut upload = Upload {
        courier: courier
            .ok()
            .filter(|_| is_sound)
            .ok_or("nothing was sent; mend the errors")?,
        headers: headers
            .into_iter()
            .map(|entry| (entry.key, entry.value))
            .collect(),
    };
    match (&arguments.filename, &arguments.dirname) {
        (Some(file), _) => upload.file(file),
        (_, Some(dir)) => upload.directory(dir),
        _ => upload.stream(io::stdin().lock(), "the input"),
    }?;
    if let repeats @ 1.. = upload.courier.possible_repeats {
        complain(format_args!(
            "warning: {repeats} lines were sent again, and may be there twice"
        ));
    }
    Ok(true)
}

impl Upload {
    fn directory(&mut self, dir: &Path) -> Result<(), Failure> {
        let mut files = Vec::new();
        for entry in dir.read_dir().map_err(unreadable(dir))? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            if !name.starts_with(b".") && !name.ends_with(SUFFIX.as_bytes()) && path.is_file() {
                files.push((path.metadata()?.modified()?, path));
            }
        }
        files.sort();
        for (_, path) in files {
            let mut done = path.clone().into_os_string();
            done.push(SUFFIX);
            if Path::new(&done).exists() {
                return Err(
                    format!("{path:?} was not sent, as {done:?} exists; rename one").into(),
                );
            }
            self.file(&path)?;
            renameat_with(CWD, &path, CWD, &done, RenameFlags::NOREPLACE)
                .map_err(|error| format!("{path:?} was sent, but cannot be renamed: {error}"))?;
        }
        Ok(())
    }

    fn file(&mut self, path: &Path) -> Result<(), Failure> {
        self.stream(
            File::open(path).map_err(unreadable(path))?,
            &format!("{path:?}"),
        )
    }

    fn stream(&mut self, input: impl Read, name: &str) -> Result<(), Failure> {
        let before = self.courier.delivered;
        self.lines(input).map_err(|why| {
            let stored = self.courier.delivered - before;
            format!("{why}. Of {name}, only the first {stored} lines are known to be stored").into()
        })
    }

    /// Sends what each read brings, so that a slow pipe is not held up.
    fn lines(&mut self, mut input: impl Read) -> Result<(), Failure> {
        let mut framer = Framer::new(Framing::Lines, MAX_EVENT_BYTES);
        let (mut buffer, mut follows_cr) = (vec![0; READ_BYTES], false);
        loop {
            let len = input.read(&mut buffer)?;
            let (mut lines, mut is_too_long) = (BatchBuilder::default(), false);
            let mut add = |line: &[u8], part| {
                is_too_long |= part != Part::Whole;
                if !is_too_long {
                    lines.push(line);
                }
            };
            // As in Flume, a line ends at LF, CR or CRLF.
            for piece in buffer[..len].split_inclusive(|&byte| byte == b'\r') {
                let piece = piece
                    .strip_prefix(b"\n")
                    .filter(|_| follows_cr)
                    .unwrap_or(piece);
                let text = piece.strip_suffix(b"\r");
                follows_cr = text.is_some();
                framer.feed(text.unwrap_or(piece), &mut add);
                framer.feed(if follows_cr { b"\n" } else { b"" }, &mut add);
            }
            if len == 0 {
                framer.finish(true, &mut add);
            }
            let mut batch = lines.finish(0);
            for (name, value) in &self.headers {
                batch.set_header(name, value.as_str().into());
            }
            self.courier.deliver(&batch)?;
            match (is_too_long, len) {
                (true, _) => return Err("a line is over 16 MiB".into()),
                (_, 0) => return Ok(()),
                _ => {}
            }
        }
    }
}

fn unreadable<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("cannot read {path:?}: {error}")
}
