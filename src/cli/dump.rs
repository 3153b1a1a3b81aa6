//! `flume-wal dump`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Write};

use serde::Serialize;
use wal::{FRAME_BYTES, LogView, Sequence};

use super::target::StoreArguments;
use super::{Verdict, complain};
use crate::channel::{Failure, Fetcher};
use crate::event::Batch;
use crate::plan::Registry;
use crate::text::printable;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    store: StoreArguments,
    /// Only this channel [default: all, one after another]
    #[arg(long)]
    channel: Option<String>,
    /// Print the dead letters rather than the pending events
    #[arg(long)]
    dead_letters: bool,
    /// At most this many events of each channel
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Print one JSON object for each event, with its number and headers
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    channel: &'a str,
    number: Sequence,
    ingested_ms: u64,
    headers: BTreeMap<&'a str, &'a str>,
    #[serde(flatten)]
    body: Body<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

#[derive(Serialize)]
pub enum Body<'a> {
    #[serde(rename = "body")]
    Text(&'a str),
    #[serde(rename = "body_bytes")]
    Bytes(&'a [u8]),
}

impl<'a> Body<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or(Body::Bytes(bytes), Body::Text)
    }
}

pub fn run(arguments: &Arguments, registry: &Registry) -> Verdict {
    let survey = arguments.store.target(registry)?.survey()?;
    let wanted = |name: &String| arguments.channel.as_ref().is_none_or(|only| only == name);
    if !survey.logs.iter().any(|log| wanted(&log.name)) {
        let names: Vec<_> = survey.logs.iter().map(|log| log.name.as_str()).collect();
        return Err(format!("the store has no such channel; it has: {}", names.join(" ")).into());
    }
    let mut whole = true;
    for log in survey.logs.iter().filter(|log| wanted(&log.name)) {
        let missed = match &log.view {
            Some(view) => dump(arguments, &log.name, view)?,
            None if log.retired => Vec::new(),
            None => vec![format!("its log is absent from {:?}", log.dir)],
        };
        let or_else = if survey.running {
            " (or the running agent has delivered them meanwhile)"
        } else {
            ""
        };
        missed
            .iter()
            .for_each(|why| complain(format_args!("channel {:?}: {why}{or_else}", log.name)));
        whole &= missed.is_empty();
    }
    Ok(whole)
}

/// Prints one channel, and tells what could not be read.
fn dump(arguments: &Arguments, channel: &str, view: &LogView) -> Result<Vec<String>, Failure> {
    let state = view.state().clone();
    let events = if arguments.dead_letters {
        state.dead.iter().collect()
    } else {
        state.pending
    };
    let mut wanted = events.lowest(arguments.limit.unwrap_or(u64::MAX));
    let (mut fetcher, mut missed) = (Fetcher::new(view), Vec::new());
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    while !wanted.is_empty() {
        let (events, damage) = fetcher.load(&mut wanted, FRAME_BYTES)?;
        missed.extend(damage.iter().map(ToString::to_string));
        for (first, batch) in events.numbered() {
            if !arguments.json {
                write_bodies(&mut out, batch)?;
                continue;
            }
            for (number, event) in (first..).zip(batch.events()) {
                let line = Line {
                    channel,
                    number,
                    ingested_ms: batch.ingested_ms(),
                    headers: event.headers().collect(),
                    body: Body::of(event.body()),
                    reason: state.dead.get(number).map(|(_, why)| why.reason.as_str()),
                };
                serde_json::to_writer(&mut out, &line).map_err(io::Error::from)?;
                out.write_all(b"\n")?;
            }
        }
    }
    out.flush()?;
    Ok(missed)
}

/// A file or a pipe gets the very bytes; a terminal gets none that could drive it.
fn write_bodies(out: &mut impl Write, batch: &Batch) -> io::Result<()> {
    if !io::stdout().is_terminal() {
        return out.write_all(batch.text());
    }
    batch
        .events()
        .try_for_each(|event| writeln!(out, "{}", printable(event.body())))
}
