//! The envelopes in which container runtimes store a program's output.

use std::borrow::Cow;

use serde::Deserialize;

use crate::config::choices;

/// A container runtime's log format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Container {
    /// `TIME STREAM F|P TEXT`, as containerd and CRI-O write.
    Cri,
    /// One JSON object a line, as Docker's json-file driver writes.
    Docker,
    /// Whichever of the two a line is.
    Auto,
}

/// What one line of a file holds.
pub(super) struct Fragment<'a> {
    pub text: Cow<'a, [u8]>,
    /// Whether the program's line goes on in the next fragment of this stream.
    pub partial: bool,
    pub stream: Option<Stream>,
    pub time: Option<Cow<'a, str>>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub fn name(self) -> &'static str {
        match self {
            Stream::Stdout => "stdout",
            Stream::Stderr => "stderr",
        }
    }
}

impl<'a> Fragment<'a> {
    /// Opens `line`. One that is not in the `container` format is passed on whole.
    pub fn of(line: &'a [u8], container: Option<Container>) -> Fragment<'a> {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let opened = container.and_then(|container| match container {
            Container::Cri => cri(line),
            Container::Docker => docker(line),
            Container::Auto if line.starts_with(b"{") => docker(line),
            Container::Auto => cri(line),
        });
        opened.unwrap_or(Fragment {
            text: line.into(),
            partial: false,
            stream: None,
            time: None,
        })
    }

    pub fn into_owned(self) -> Fragment<'static> {
        Fragment {
            text: self.text.into_owned().into(),
            partial: self.partial,
            stream: self.stream,
            time: self.time.map(|time| time.into_owned().into()),
        }
    }
}

fn cri(line: &[u8]) -> Option<Fragment<'_>> {
    let mut fields = line.splitn(4, |&byte| byte == b' ');
    let time = Some(str::from_utf8(fields.next()?).ok()?.into());
    let stream = Some(match fields.next()? {
        b"stdout" => Stream::Stdout,
        b"stderr" => Stream::Stderr,
        _ => return None,
    });
    let partial = match fields.next()?.split(|&byte| byte == b':').next()? {
        b"P" => true,
        b"F" => false,
        _ => return None,
    };
    Some(Fragment {
        text: fields.next().unwrap_or_default().into(),
        partial,
        stream,
        time,
    })
}

fn docker(line: &[u8]) -> Option<Fragment<'_>> {
    #[derive(Deserialize)]
    struct Record<'a> {
        log: String,
        stream: Option<Stream>,
        time: Option<&'a str>,
    }
    let Record { log, stream, time } = serde_json::from_slice(line).ok()?;
    let mut text = log.into_bytes();
    let partial = text.pop_if(|last| *last == b'\n').is_none();
    text.pop_if(|last| !partial && *last == b'\r');
    Some(Fragment {
        text: text.into(),
        partial,
        stream,
        time: time.map(Cow::from),
    })
}

choices! { Container { Cri: "cri", Docker: "docker", Auto: "auto" } }
