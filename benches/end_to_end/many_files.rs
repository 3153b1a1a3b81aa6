//! TAILDIR on a great many files that are quiet.

use std::io;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use harness::{Config, Faults, Process, RolledFiles};

use crate::input;
use crate::shipper::{Site, binary};
use crate::table::{Table, megabytes};

const QUIET_FILES: u64 = 50_000;

/// Long enough to take in a scan of them all.
const IDLE: Duration = Duration::from_secs(60);

/// Ships a line from each of many files, and is then killed, restarted and left alone.
pub fn run(dir: &Path) -> io::Result<Table> {
    let site = Site::new(dir)?;
    let mut command = prepare(&site)?;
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
    input::append(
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

/// Writes the files, and gives the agent's command line.
fn prepare(site: &Site) -> io::Result<Command> {
    for file in 0..QUIET_FILES {
        input::append(
            &site.input.with_file_name(format!("{file}.log")),
            file..file + 1,
        )?;
    }
    let pattern = site.input.with_file_name(".*[.]log");
    let source = format!(
        "type = TAILDIR\nfilegroups = f1\nfilegroups.f1 = {}",
        pattern.display()
    );
    let config = Config::new()
        .source("r1", "c1", &source)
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
    let faults = input::tally(&site.output_files(), lines)?.faults();
    let faults = Faults {
        out_of_order: 0,
        ..faults
    };
    if faults != Faults::default() {
        return Err(io::Error::other(format!("the output has {faults:?}")));
    }
    Ok(())
}
