//! The main job: ship a file that is already there, from a cold start.
//!
//! The contestants take turns, so that a slow spell of the machine falls on all of them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use harness::{Exit, Faults, Process};

use crate::input;
use crate::shipper::{Shipper, Site};
use crate::table::{Table, megabytes, percentile};

const FLOOR: &str = "floor: two synced copies";

const MAX_BALLAST_BYTES: u64 = 2 << 30;

struct Run {
    lines: u64,
    wall: Duration,
    cpu: Duration,
    peak_rss_bytes: u64,
    faults: Faults,
}

pub fn run(dir: &Path, shippers: &[Shipper], lines: u64, rounds: u64) -> io::Result<Table> {
    // `None` stands for the floor.
    let contestants = [None].into_iter().chain(shippers.iter().map(Some));
    let mut results: Vec<_> = contestants.map(|shipper| (shipper, Vec::new())).collect();
    for round in 1..=rounds {
        for (shipper, runs) in &mut results {
            eprint!("round {round}, {}: ", name(*shipper));
            let run = measure(dir, *shipper, lines)?;
            eprintln!("{:.3} s", run.wall.as_secs_f64());
            runs.push(run);
        }
    }

    let bytes = fs::metadata(dir.join(input_name(lines)))?.len();
    let title = format!(
        "Throughput: {lines} lines, {} MB, median of {rounds}",
        megabytes(bytes)
    );
    let mut table = Table::new(title, &COLUMNS);
    let floor = events_per_second(&results[0].1);
    for (shipper, runs) in &results {
        table.push(row(name(*shipper), runs, floor));
    }
    Ok(table)
}

fn name(shipper: Option<&Shipper>) -> &'static str {
    shipper.map_or(FLOOR, |shipper| shipper.name)
}

fn input_name(lines: u64) -> String {
    format!("{lines}.log")
}

fn measure(dir: &Path, shipper: Option<&Shipper>, lines: u64) -> io::Result<Run> {
    let lines = shipper.map_or(lines, |shipper| shipper.max_lines.min(lines));
    let input = dir.join(input_name(lines));
    if !input.exists() {
        input::append(&input, 0..lines)?.sync_all()?;
    }
    let site = Site::new(dir)?;
    fs::hard_link(&input, &site.input)?;
    level_the_ground(dir, 3 * fs::metadata(&input)?.len())?;

    let (wall, exit) = match shipper {
        Some(shipper) => ship(shipper, &site)?,
        None => copy_twice(&site)?,
    };
    let tally = input::tally(&site.output_files(), lines)?;
    if shipper.is_none_or(|shipper| shipper.drain_option.is_some()) {
        tally.assert_exact();
    }
    Ok(Run {
        lines,
        wall,
        cpu: exit.cpu,
        peak_rss_bytes: exit.peak_rss_bytes,
        faults: tally.faults(),
    })
}

/// Gives every run the same start: nothing left to write back, and free memory that has been
/// touched. In a virtual machine the first touch of a page can cost more than the copy into it.
pub fn level_the_ground(dir: &Path, bytes: u64) -> io::Result<()> {
    // A child's peak memory includes what this process holds when it forks.
    // SAFETY: it takes an integer, and locks what it changes.
    unsafe { libc::malloc_trim(0) };
    let mut ballast = tempfile::tempfile_in(dir)?;
    let dir = File::open(dir)?;
    rustix::fs::syncfs(&dir)?;
    // Large writes take the same large pages as the contestants will.
    let block = vec![1; 1 << 21];
    (0..bytes.min(MAX_BALLAST_BYTES) >> 21).try_for_each(|_| ballast.write_all(&block))
}

/// A shipper that can drain is timed to its exit, any other until its output is complete.
fn ship(shipper: &Shipper, site: &Site) -> io::Result<(Duration, Exit)> {
    let mut command = shipper.command(site)?;
    if let Some(option) = shipper.drain_option {
        return time_to_exit(command.arg(option), site);
    }
    let began = Instant::now();
    let mut process = Process::spawn(&mut command)?;
    site.wait_for_output(&mut process, Duration::from_millis(2))?;
    Ok((began.elapsed(), process.kill()))
}

/// The least that a durable queue must do: write and sync every byte twice.
fn copy_twice(site: &Site) -> io::Result<(Duration, Exit)> {
    let copy = |from: &Path, to: &Path| time_to_exit(Command::new("env").args(dd(from, to)), site);
    let queue = site.state.join("queue");
    let (first_wall, first) = copy(&site.input, &queue)?;
    let (second_wall, second) = copy(&queue, &site.output.join("out.log"))?;
    Ok((
        first_wall + second_wall,
        Exit {
            cpu: first.cpu + second.cpu,
            ..second
        },
    ))
}

/// The words of a command that makes a synced copy.
pub fn dd(from: &Path, to: &Path) -> [String; 6] {
    let (from, to) = (
        format!("if={}", from.display()),
        format!("of={}", to.display()),
    );
    ["dd", &from, &to, "bs=1M", "conv=fdatasync", "status=none"].map(String::from)
}

pub fn time_to_exit(command: &mut Command, site: &Site) -> io::Result<(Duration, Exit)> {
    let began = Instant::now();
    let exit = Process::spawn(command)?.wait();
    if !exit.status.success() {
        return Err(site.failure(&format!("ended with {}", exit.status)));
    }
    Ok((began.elapsed(), exit))
}

const COLUMNS: [&str; 9] = [
    "",
    "Lines",
    "Wall s",
    "Range s",
    "Events/s",
    "Time / floor",
    "CPU-s per million",
    "Peak RSS MB",
    "Output",
];

fn row(name: &str, runs: &[Run], floor_events_per_second: f64) -> Vec<String> {
    let wall = |percent| percentile(percent, runs.iter().map(|run| run.wall)).as_secs_f64();
    let cpu = percentile(50, runs.iter().map(|run| run.cpu)).as_secs_f64();
    let faults = runs
        .iter()
        .map(|run| run.faults)
        .find(|&faults| faults != Faults::default());
    vec![
        name.to_owned(),
        runs[0].lines.to_string(),
        format!("{:.3}", wall(50)),
        format!("{:.2}-{:.2}", wall(0), wall(100)),
        format!("{:.0}", events_per_second(runs)),
        format!("{:.2}", floor_events_per_second / events_per_second(runs)),
        format!("{:.2}", cpu * 1e6 / runs[0].lines as f64),
        megabytes(percentile(50, runs.iter().map(|run| run.peak_rss_bytes))),
        faults.map_or("exact".to_owned(), |faults| format!("{faults:?}")),
    ]
}

fn events_per_second(runs: &[Run]) -> f64 {
    runs[0].lines as f64 / percentile(50, runs.iter().map(|run| run.wall)).as_secs_f64()
}
