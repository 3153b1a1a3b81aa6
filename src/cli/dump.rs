//! `flume-wal dump`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Write};

use serde::Serialize;
use serde_json::json;
use wal::{FRAME_BYTES, LogView, Ranges, Sequence};

use super::choice::LetterArguments;
use super::target::StoreArguments;
use super::{Verdict, complain, say};
use crate::channel::{Failure, Fetcher};
use crate::plan::Registry;
use crate::text::{counted, printable, printable_json};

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
    /// Print only how many dead letters there are for each reason
    #[arg(long)]
    reasons: bool,
    #[command(flatten)]
    choice: LetterArguments,
    /// Print one JSON object for each event, with its number and headers
    #[arg(long)]
    json: bool,
}

/// How events are written.
#[derive(Clone, Copy)]
pub enum Form {
    /// The very bytes of each body.
    Raw,
    /// None that could drive a terminal.
    Printable,
    /// An object for each, with its number and headers.
    Json,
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
        return Err(format!("the store has no such channel; it has: {}", survey.names()).into());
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
    let choice = arguments.choice.choice();
    let wanted = match arguments.dead_letters || arguments.reasons || choice.reason.is_some() {
        true => choice.of_dead(&view.state()),
        false => choice.of_pending(&view.state()),
    };
    if arguments.reasons {
        return tell_reasons(channel, view, &wanted, arguments.json).map(|()| Vec::new());
    }
    let form = match (arguments.json, io::stdout().is_terminal()) {
        (true, _) => Form::Json,
        (false, true) => Form::Printable,
        (false, false) => Form::Raw,
    };
    write(
        &mut BufWriter::with_capacity(1 << 16, io::stdout().lock()),
        channel,
        view,
        wanted,
        form,
    )
}

fn tell_reasons(
    channel: &str,
    view: &LogView,
    letters: &Ranges,
    json: bool,
) -> Result<(), Failure> {
    let (state, mut reasons) = (view.state(), BTreeMap::new());
    for (range, why) in letters.iter().flat_map(|range| state.dead.within(range)) {
        let (events, _) = reasons.entry(&why.reason).or_insert((0, range.start));
        *events += range.end - range.start;
    }
    for (reason, (events, first)) in reasons {
        let letters = counted(events, "dead letter");
        let text = format!("{channel}: {letters}, from number {first}: {reason}");
        let row = json!({"channel": channel, "reason": reason, "events": events, "first": first});
        say(if json {
            printable_json(row.to_string())
        } else {
            printable(text.as_bytes())
        })?;
    }
    Ok(())
}

/// Writes the `wanted` events of `channel`, and tells what could not be read.
pub fn write(
    out: &mut impl Write,
    channel: &str,
    view: &LogView,
    mut wanted: Ranges,
    form: Form,
) -> Result<Vec<String>, Failure> {
    let dead = view.state().dead.clone();
    let (mut fetcher, mut missed) = (Fetcher::new(view), Vec::new());
    while !wanted.is_empty() {
        let (events, damage) = fetcher.load(&mut wanted, FRAME_BYTES)?;
        missed.extend(damage.iter().map(ToString::to_string));
        for (first, batch) in events.numbered() {
            let mut numbered = (first..).zip(batch.events());
            match form {
                Form::Raw => out.write_all(batch.text())?,
                Form::Printable => numbered
                    .try_for_each(|(_, event)| writeln!(out, "{}", printable(event.body())))?,
                Form::Json => numbered.try_for_each(|(number, event)| {
                    let line = Line {
                        channel,
                        number,
                        ingested_ms: batch.ingested_ms(),
                        headers: event.headers().collect(),
                        body: Body::of(event.body()),
                        reason: dead.get(number).map(|(_, why)| why.reason.as_str()),
                    };
                    writeln!(out, "{}", printable_json(serde_json::to_string(&line)?))
                })?,
            }
        }
    }
    out.flush()?;
    Ok(missed)
}
