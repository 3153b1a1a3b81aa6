//! `flume-wal try`.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufRead, Read};

use serde::Serialize;

use super::dump::Body;
use super::java::JavaArguments;
use super::target::{Configuration, Loaded};
use super::{Verdict, complain, say};
use crate::channel::Failure;
use crate::event::{Batch, BatchBuilder, MAX_EVENT_BYTES, now_ms};
use crate::plan::{Plan, Registry, SourcePlan};
use crate::text::printable;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    configuration: Configuration,
    /// The source; needed only if the agent has several
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Gives each line a header, as the source or its sender would
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// Print one JSON object for each event
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    java: JavaArguments,
}

/// What became of one event.
#[derive(Serialize)]
struct Tried<'a> {
    line: u64,
    #[serde(flatten)]
    body: Body<'a>,
    headers: BTreeMap<&'a str, &'a str>,
    #[serde(flatten)]
    fate: &'a Fate,
}

#[derive(Serialize)]
#[serde(tag = "fate", rename_all = "snake_case")]
enum Fate {
    Routed {
        channels: Vec<String>,
        optional_channels: Vec<String>,
    },
    Dropped {
        reason: String,
    },
    DeadLetter {
        reason: String,
    },
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// All is well unless a line becomes a dead letter.
pub fn run(arguments: &Arguments, registry: &Registry) -> Verdict {
    let registry = &arguments.java.add_to(registry, &arguments.configuration);
    let Loaded { agent, findings } = arguments.configuration.load(registry)?;
    findings
        .iter()
        .for_each(|finding| complain(format_args!("{finding}\n")));
    let (plan, _) = agent.ok_or("the configuration has errors")?;
    let source = choose_source(&plan, arguments.source.as_deref())?;
    let (mut input, mut is_well) = (std::io::stdin().lock(), true);
    for line in 1.. {
        let Some(body) = read_line(&mut input, line)? else {
            break;
        };
        let mut batch = BatchBuilder::default();
        batch.push(&body);
        let mut batch = batch.finish(now_ms());
        for (name, value) in &arguments.headers {
            batch.set_header(name, value.as_str().into());
        }
        for (batch, fate) in follow(&plan, source, batch)? {
            is_well &= !matches!(fate, Fate::DeadLetter { .. });
            for event in batch.events() {
                let (body, headers) = (Body::of(event.body()), event.headers().collect());
                let tried = Tried {
                    line,
                    body,
                    headers,
                    fate: &fate,
                };
                say(if arguments.json {
                    serde_json::to_string(&tried)?
                } else {
                    tried.to_string()
                })?;
            }
        }
    }
    Ok(is_well)
}

fn choose_source<'p>(plan: &'p Plan, name: Option<&str>) -> Result<&'p SourcePlan, Failure> {
    let names = Vec::from_iter(plan.sources.iter().map(|source| source.name.as_str()));
    let chosen = match (name, &plan.sources[..]) {
        (_, []) => return Err("the agent has no source".into()),
        (None, [only]) => Some(only),
        (_, all) => all.iter().find(|source| Some(source.name.as_str()) == name),
    };
    Ok(chosen.ok_or_else(|| format!("give --source one of: {}", names.join(", ")))?)
}

/// The next line without its LF or CRLF.
fn read_line(input: &mut impl BufRead, number: u64) -> Result<Option<Vec<u8>>, Failure> {
    let mut line = Vec::new();
    if input
        .take(MAX_EVENT_BYTES as u64 + 2)
        .read_until(b'\n', &mut line)?
        == 0
    {
        return Ok(None);
    }
    if line.pop_if(|last| *last == b'\n').is_some() {
        line.pop_if(|last| *last == b'\r');
    }
    if line.len() > MAX_EVENT_BYTES {
        return Err(format!("line {number} is over 16 MiB, the most that an event holds").into());
    }
    Ok(Some(line))
}

fn follow(plan: &Plan, source: &SourcePlan, batch: Batch) -> Result<Vec<(Batch, Fate)>, Failure> {
    let (mut fates, mut batches) = (Vec::new(), vec![batch]);
    for (place, link) in (1..).zip(&source.interceptors.links) {
        for batch in std::mem::take(&mut batches) {
            let mut rejected = Vec::new();
            let mut passed = link.interceptor.intercept(batch.clone(), &mut rejected)?;
            passed.retain(|batch| !batch.is_empty());
            if passed.is_empty() && rejected.is_empty() {
                let reason = format!("by interceptor {place} ({})", link.kind);
                fates.push((batch, Fate::Dropped { reason }));
            }
            let dead = rejected.into_iter();
            fates.extend(dead.map(|(batch, reason)| (batch, Fate::DeadLetter { reason })));
            batches.append(&mut passed);
        }
    }
    let mut routed = Vec::new();
    for batch in batches {
        source.selector.route(batch, &mut routed);
    }
    fates.extend(routed.into_iter().map(|routed| {
        let names = |optional| {
            let targets = routed.targets.iter().filter(|to| to.optional == optional);
            Vec::from_iter(
                targets.map(|to| plan.channels[source.channels[to.channel]].name.clone()),
            )
        };
        let fate = match routed.rejected.map(|rejection| rejection.reason) {
            Some(reason) if routed.targets.is_empty() => Fate::Dropped { reason },
            Some(reason) => Fate::DeadLetter { reason },
            None => Fate::Routed {
                channels: names(false),
                optional_channels: names(true),
            },
        };
        (routed.batch, fate)
    }));
    Ok(fates)
}

impl fmt::Display for Tried<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fate = match self.fate {
            Fate::Routed {
                channels,
                optional_channels,
            } => {
                let optional = optional_channels
                    .iter()
                    .map(|name| format!("{name} (optional)"));
                let names = Vec::from_iter(channels.iter().cloned().chain(optional));
                format!("goes to {}", names.join(", "))
            }
            Fate::Dropped { reason } => format!("is dropped: {reason}"),
            Fate::DeadLetter { reason } => format!("becomes a dead letter: {reason}"),
        };
        let show = |text: &str| printable(text.as_bytes());
        writeln!(f, "line {} {}", self.line, show(&fate))?;
        let body = match self.body {
            Body::Text(text) => text.as_bytes(),
            Body::Bytes(bytes) => bytes,
        };
        writeln!(f, "  body: {}", printable(body))?;
        let mut headers = self.headers.iter();
        headers
            .try_for_each(|(name, value)| writeln!(f, "  header {} = {}", show(name), show(value)))
    }
}
