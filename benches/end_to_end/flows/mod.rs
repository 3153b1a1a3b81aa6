//! Every kind of flow, beside Flume, the fastest other peer and a floor.
//!
//! The contestants take turns, so that a slow spell of the machine falls on all of them.

mod bench;
mod catalogue;
mod codecs;
mod floors;
mod flow;
mod ours;
mod rivals;
mod sockets;
mod steps;
mod trial;

use std::io;
use std::path::Path;
use std::time::Duration;

use clap::Args;

use crate::input::Shape;
use crate::peers::Peers;
use crate::table::{Table, megabytes, percentile};
use bench::Bench;
use flow::{Floor, Flow};
use trial::Trial;

/// The goal: this many times the speed of the fastest peer, or no more than so many times the floor.
const LEAD: f64 = 2.0;
const SLACK: f64 = 1.5;

#[derive(Args)]
pub struct Choice {
    /// Only the flows whose names hold one of these texts.
    #[arg(long, num_args = 1..)]
    only: Vec<String>,
    /// Also runs this agent once on each flow at ten times the size.
    #[arg(long)]
    tenfold: bool,
}

const COLUMNS: [&str; 9] = [
    "Flow",
    "Events/s",
    "CPU-s per million",
    "MB",
    "× Flume",
    "× other peer",
    "Time / floor",
    "At 10×: speed, MB",
    "Goal",
];

pub fn run(
    dir: &Path,
    peers: &Peers,
    choice: &Choice,
    lines: u64,
    rounds: u64,
) -> io::Result<Table> {
    let (bench, bytes) = (Bench::new(dir, peers), lines * Shape::Access.line_bytes());
    let title = format!(
        "Flows: up to {} MB each, median of {rounds}",
        megabytes(bytes)
    );
    let mut table = Table::new(title, &COLUMNS);
    let is_chosen = |flow: &Flow| {
        choice.only.is_empty() || choice.only.iter().any(|text| flow.name.contains(text))
    };
    for flow in catalogue::all().into_iter().filter(is_chosen) {
        let lines = (bytes / flow.shape.line_bytes() / flow.slowness).max(flow.files());
        let row = measure(&bench, &flow, lines, rounds, choice.tenfold)?;
        eprintln!("{}", row.join(" | "));
        table.push(row);
        bench.stop_server();
    }
    Ok(table)
}

fn measure(
    bench: &Bench,
    flow: &Flow,
    lines: u64,
    rounds: u64,
    tenfold: bool,
) -> io::Result<Vec<String>> {
    let trial = || Trial::new(bench, flow, lines);
    // A server's JVM, and the cache of our own Java classes, are cold at first.
    if matches!(flow.floor, Floor::Client) || flow.name.contains("Java") {
        ours::run(&trial()?)?;
    }
    let (mut own, mut floors, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..rounds {
        own.push(ours::run(&trial()?)?);
        floors.push(floors::run(&trial()?)?);
        // One run will do for a peer that is far behind.
        if round == 0 || others.iter().any(|&(_, wall)| wall < 4 * own[0].wall) {
            others.extend(rivals::other(&trial()?, own[0].output)?);
        }
    }
    let flume = rivals::flume(&trial()?, own[0].output)?;
    let large = tenfold
        .then(|| ours::run(&Trial::new(bench, flow, 10 * lines)?))
        .transpose()?;

    let wall = percentile(50, own.iter().map(|run| run.wall));
    let lead = |peer: Duration| peer.div_duration_f64(wall);
    let other = (!others.is_empty()).then(|| percentile(50, others));
    let (floor_name, floor) = percentile(0, floors);
    let fastest = flume.into_iter().chain(other.map(|(_, wall)| wall)).min();
    let is_met =
        fastest.is_some_and(|peer| lead(peer) >= LEAD) || wall.div_duration_f64(floor) <= SLACK;
    let cpu = percentile(50, own.iter().map(|run| run.cpu)).as_secs_f64();
    let none = || "-".to_owned();
    Ok(vec![
        flow.name.to_owned(),
        rounded(lines as f64 / wall.as_secs_f64()),
        rounded(cpu * 1e6 / lines as f64),
        format!(
            "{}",
            percentile(50, own.iter().map(|run| run.peak_rss_bytes)) / 1_000_000
        ),
        flume.map_or_else(none, |peer| rounded(lead(peer))),
        other.map_or_else(none, |(name, peer)| {
            format!("{} {name}", rounded(lead(peer)))
        }),
        format!("{} {floor_name}", rounded(wall.div_duration_f64(floor))),
        large.map_or_else(none, |run| {
            format!(
                "{}, {}",
                rounded(10.0 * wall.div_duration_f64(run.wall)),
                run.peak_rss_bytes / 1_000_000
            )
        }),
        if is_met { "met" } else { "**missed**" }.to_owned(),
    ])
}

/// To two significant digits or so.
fn rounded(number: f64) -> String {
    match number {
        1e6.. => rounded(number / 1e6) + "M",
        1e3.. => rounded(number / 1e3) + "k",
        10.0.. => format!("{number:.0}"),
        1.0.. => format!("{number:.1}"),
        _ => format!("{number:.2}"),
    }
}
