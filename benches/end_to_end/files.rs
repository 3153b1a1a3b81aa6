//! The file sources: the main job's lines in many files or in a spool directory, and a great many
//! files that are quiet.

use std::fs;
use std::io;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use harness::{Config, Faults, Process, RolledFiles};

use crate::access_log;
use crate::shipper::{Site, binary};
use crate::table::{Table, megabytes, percentile};
use crate::throughput::{level_the_ground, time_to_exit};

const TAILDIR: &str = "type = TAILDIR\nfilegroups = f1\nfilegroups.f1 = INPUTS/.*[.]log";
const SPOOLDIR: &str = "type = spooldir\nspoolDir = INPUTS";

const LAYOUTS: [(&str, &str, u64); 4] = [
    ("TAILDIR", TAILDIR, 1),
    ("TAILDIR", TAILDIR, 2000),
    ("spooldir", SPOOLDIR, 1),
    ("spooldir", SPOOLDIR, 2000),
];

const QUIET_FILES: u64 = 50_000;

/// Long enough to take in a scan of them all.
const IDLE: Duration = Duration::from_secs(60);

pub fn throughput(dir: &Path, lines: u64, rounds: u64) -> io::Result<Table> {
    let mut walls = LAYOUTS.map(|_| Vec::new());
    for _ in 0..rounds {
        for ((_, source, files), walls) in LAYOUTS.iter().zip(&mut walls) {
            let site = Site::new(dir)?;
            let mut command = prepare(&site, source, *files, lines)?;
            level_the_ground(dir, 3 * lines * access_log::LINE_BYTES)?;
            walls.push(time_to_exit(command.arg("--drain"), &site)?.0);
            check(&site, lines)?;
        }
    }
    let title = format!("File sources: {lines} lines, median of {rounds}");
    let mut table = Table::new(title, &["", "Files", "Wall s", "Share of one tailed file"]);
    let medians = walls.map(|walls| percentile(50, walls).as_secs_f64());
    for ((name, _, files), wall) in LAYOUTS.iter().zip(medians) {
        let share = format!("{:.2}", medians[0] / wall);
        table.push(vec![
            name.to_string(),
            files.to_string(),
            format!("{wall:.3}"),
            share,
        ]);
    }
    Ok(table)
}

/// Ships a line from each of many files, and is then killed, restarted and left alone.
pub fn quiet(dir: &Path) -> io::Result<Table> {
    let site = Site::new(dir)?;
    let mut command = prepare(&site, TAILDIR, QUIET_FILES, QUIET_FILES)?;
    let mut ship = |lines: u64| {
        let (began, before) = (Instant::now(), site.output_bytes());
        let process = Process::spawn(&mut command)?;
        let is_complete = || site.output_bytes() > before && check(&site, lines).is_ok();
        harness::wait_until("all lines are delivered", is_complete);
        io::Result::Ok((process, began.elapsed()))
    };
    let (mut first, _) = ship(QUIET_FILES)?;
    let first_peak = first.peak_rss_bytes();
    first.kill();
    access_log::append(
        &site.input.with_file_name("0.log"),
        QUIET_FILES..QUIET_FILES + 1,
    )?;
    let (process, restart) = ship(QUIET_FILES + 1)?;
    let before = process.coarse_cpu();
    std::thread::sleep(IDLE);
    let share = (process.coarse_cpu() - before).as_secs_f64() / IDLE.as_secs_f64();

    let title = format!("{QUIET_FILES} quiet files, with 1,024 descriptors");
    let mut table = Table::new(
        title,
        &[
            "Restart to a new line s",
            "Idle CPU %",
            "Idle RSS MB",
            "Peak RSS MB",
        ],
    );
    table.push(vec![
        format!("{:.2}", restart.as_secs_f64()),
        format!("{:.2}", share * 100.0),
        megabytes(process.rss_bytes()),
        megabytes(first_peak.max(process.peak_rss_bytes())),
    ]);
    Ok(table)
}

/// Spreads `lines` over `files`, and gives the agent's command line.
fn prepare(site: &Site, source: &str, files: u64, lines: u64) -> io::Result<Command> {
    let inputs = site.input.parent().unwrap_or(&site.input);
    for file in 0..files {
        let draft = site.state.join("draft");
        access_log::append(&draft, lines * file / files..lines * (file + 1) / files)?;
        fs::rename(draft, inputs.join(format!("{file}.log")))?;
    }
    let config = Config::new()
        .source(
            "r1",
            "c1",
            &source.replace("INPUTS", &inputs.to_string_lossy()),
        )
        .channel("c1", "type = file")
        .sink("k1", "c1", &RolledFiles::new(&site.output).properties());
    let mut command = Command::new("prlimit");
    command.args([
        "--nofile=1024",
        &binary(),
        "agent",
        "-Dflume.root.logger=WARN",
        "-f",
    ]);
    command
        .arg(site.write_config(config)?)
        .arg("--data-dir")
        .arg(&site.state);
    Ok(command)
}

/// Lines of different files have no order.
fn check(site: &Site, lines: u64) -> io::Result<()> {
    let faults = access_log::tally(&site.output_files(), lines)?.faults();
    let faults = Faults {
        out_of_order: 0,
        ..faults
    };
    if faults != Faults::default() {
        return Err(io::Error::other(format!("the output has {faults:?}")));
    }
    Ok(())
}
