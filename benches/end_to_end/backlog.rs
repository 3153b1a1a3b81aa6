//! After an outage: queue gigabytes with the sink down, kill the agent, and time its return.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use harness::{Agent, Readback, RolledFiles, holds_within};

use crate::input::{self, Shape};
use crate::shipper::{Shipper, Site, binary};
use crate::table::{Table, megabytes};
use crate::throughput::time_to_exit;

const LINE_BYTES: u64 = Shape::Access.line_bytes();

pub fn run(dir: &Path, gigabytes: f64) -> io::Result<Table> {
    let lines = ((gigabytes * 1e9) as u64 / LINE_BYTES).max(1);
    let site = Site::new(dir)?;
    eprintln!("backlog: writing {lines} lines");
    input::append(&site.input, 0..lines)?.sync_all()?;
    let bytes = fs::metadata(&site.input)?.len();

    eprintln!("backlog: the main job on the same file");
    let direct = Site::new(dir)?;
    fs::hard_link(&site.input, &direct.input)?;
    let (main_job, _) = time_to_exit(Shipper::ours().command(&direct)?.arg("--drain"), &direct)?;
    assert_eq!(direct.output_bytes(), bytes);
    drop(direct);

    let limit = format!("maxBytes = {}", 2 * bytes + (1 << 30));
    let mut agent = Agent::new(binary(), &site.state, &site.flume_config("", &limit, ""));
    let output = RolledFiles::new(&site.output);
    output.block();
    eprintln!("backlog: queueing");
    let queueing_rss_bytes = queue_and_kill(&mut agent, lines)?;
    // From here on, only the store has the lines.
    fs::remove_file(&site.input)?;
    rustix::fs::syncfs(fs::File::open(dir)?)?;
    output.unblock();
    let began = Instant::now();
    assert_eq!(agent.inspect().channel("c1").pending_events, lines);
    let inspection = began.elapsed();

    eprintln!("backlog: draining");
    let began = Instant::now();
    agent.start_with(&["--drain"]);
    agent.wait_until("it delivers", |_| output.progress() > 0);
    let first_delivery = began.elapsed();
    let exit = agent.process().wait();
    let wall = began.elapsed().as_secs_f64();
    assert!(
        exit.status.success(),
        "the drain ended with {}",
        exit.status
    );
    input::tally(&output.files(), lines)?.assert_exact();

    let title = format!(
        "Backlog: {lines} lines, {:.1} GB, after a kill",
        bytes as f64 / 1e9
    );
    let mut table = Table::new(title, &["", "flume-wal"]);
    for (name, value) in [
        ("Peak RSS while queueing, MB", megabytes(queueing_rss_bytes)),
        ("`inspect`, s", format!("{:.3}", inspection.as_secs_f64())),
        (
            "Start to first delivery, s",
            format!("{:.3}", first_delivery.as_secs_f64()),
        ),
        ("Start to end of drain, s", format!("{wall:.2}")),
        ("Events/s", format!("{:.0}", lines as f64 / wall)),
        (
            "Share of the main job's speed on the same file",
            format!("{:.2}", main_job.as_secs_f64() / wall),
        ),
        (
            "CPU-s per million",
            format!("{:.2}", exit.cpu.as_secs_f64() * 1e6 / lines as f64),
        ),
        (
            "Peak RSS while draining, MB",
            megabytes(exit.peak_rss_bytes),
        ),
    ] {
        table.push(vec![name.to_owned(), value]);
    }
    Ok(table)
}

/// Returns the agent's peak memory.
fn queue_and_kill(agent: &mut Agent, lines: u64) -> io::Result<u64> {
    let queued = |agent: &Agent| {
        agent
            .try_inspect("c1")
            .map_or(0, |channel| channel.pending_events)
    };
    // Even a slow disk queues 20 MB a second.
    let limit = harness::PATIENCE + Duration::from_secs(lines * LINE_BYTES / 20_000_000);
    agent.start();
    if !holds_within(limit, || {
        queued(agent) == lines || agent.process().exit().is_some()
    }) {
        return Err(io::Error::other(format!(
            "not all was queued:\n{}",
            agent.log()
        )));
    }
    Ok(agent.kill().peak_rss_bytes)
}
