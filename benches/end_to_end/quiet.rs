//! A quiet host: what a shipper costs when idle, and how soon a lone line comes through.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use harness::Process;

use crate::input;
use crate::shipper::{Shipper, Site};
use crate::table::{Table, megabytes, percentile};

/// Time for whatever follows the first delivery to die down.
const SETTLE: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_secs(5);
const SAMPLES: u64 = 200;
/// A shipper that polls for seconds gets fewer samples.
const SAMPLING: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_micros(100);

pub fn run(dir: &Path, shippers: &[Shipper]) -> io::Result<Table> {
    let mut table = Table::new(
        format!("Quiet: idle for {IDLE:?}, then one line at a time, from append to output"),
        &[
            "",
            "First line ms",
            "Idle RSS MB",
            "Idle CPU %",
            "Median ms",
            "p95 ms",
            "Samples",
        ],
    );
    for shipper in shippers {
        eprintln!("quiet, {}", shipper.name);
        table.push(measure(&Site::new(dir)?, shipper)?);
    }
    Ok(table)
}

fn measure(site: &Site, shipper: &Shipper) -> io::Result<Vec<String>> {
    input::append(&site.input, 0..1)?;
    let mut command = shipper.command(site)?;
    let began = Instant::now();
    let mut process = Process::spawn(&mut command)?;
    site.wait_for_output(&mut process, POLL)?;
    let first_line = began.elapsed();

    thread::sleep(SETTLE);
    let cpu_before = process.cpu();
    thread::sleep(IDLE);
    let idle_cpu = process.cpu().saturating_sub(cpu_before);
    let idle_rss_bytes = process.rss_bytes();

    let delays = sample_delays(site, &mut process)?;
    input::tally(&site.output_files(), 1 + delays.len() as u64)?.assert_exact();
    let millis = |time: Duration| format!("{:.1}", time.as_secs_f64() * 1e3);
    Ok(vec![
        shipper.name.to_owned(),
        millis(first_line),
        megabytes(idle_rss_bytes),
        format!("{:.3}", 100.0 * idle_cpu.div_duration_f64(IDLE)),
        millis(*percentile(50, &delays)),
        millis(*percentile(95, &delays)),
        delays.len().to_string(),
    ])
}

fn sample_delays(site: &Site, process: &mut Process) -> io::Result<Vec<Duration>> {
    let mut rng = harness::rng();
    let mut delays = Vec::new();
    let began = Instant::now();
    for number in (1..=SAMPLES).take_while(|_| began.elapsed() < SAMPLING) {
        // Uneven gaps, so as not to fall in step with a shipper's timer.
        thread::sleep(Duration::from_micros(rng.u64(1_000..60_000)));
        let appended = Instant::now();
        input::append(&site.input, number..number + 1)?;
        site.wait_for_output(process, POLL)?;
        delays.push(appended.elapsed());
    }
    Ok(delays)
}
