//! Times this agent beside other log shippers and the floors that the machine sets.
//!
//! `cargo bench --bench end_to_end -- --help` lists the options.

mod backlog;
mod commands;
mod flows;
mod input;
mod kafka_latency;
mod many_files;
mod monitoring;
mod peers;
mod quiet;
mod shipper;
mod table;
mod throughput;

use std::io;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use tempfile::TempDir;

use crate::peers::Peers;
use crate::shipper::Shipper;

/// Times flows from end to end, and checks their output.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench end_to_end --")]
struct Options {
    /// What to measure.
    #[arg(long, value_delimiter = ',', default_value = "throughput,quiet")]
    jobs: Vec<Job>,
    /// The usual size of a job, in lines of about 190 bytes.
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    lines: u64,
    /// Rounds of each job. The tables show medians.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
    /// Size of the backlog job. It needs twice this much free space.
    #[arg(long, default_value_t = 20.0)]
    backlog_gb: f64,
    /// A directory on the disk to measure.
    #[arg(long, default_value = env!("CARGO_TARGET_TMPDIR"))]
    dir: PathBuf,
    #[command(flatten)]
    peers: Peers,
    #[command(flatten)]
    flows: flows::Choice,
    /// Set by `cargo bench`, and not by `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Job {
    /// Time, CPU and memory to ship a file, start-up included.
    Throughput,
    /// Idle memory and CPU, and the time from appending a line to seeing it in the output.
    Quiet,
    /// This agent's restart and drain after a kill with a large backlog.
    Backlog,
    /// Every source, interceptor, selector, serializer, codec and sink. It needs Java, Maven, kcat,
    /// curl, strace and micromamba.
    Flows,
    /// Every command, on a backlog.
    Commands,
    /// This agent's TAILDIR on 50,000 quiet files.
    ManyFiles,
    /// This agent's throughput while its metrics are scraped.
    Monitoring,
    /// The time from appending a line until a consumer of Kafka has it.
    KafkaLatency,
}

fn main() -> io::Result<()> {
    let options = Options::parse();
    if !options.bench {
        eprintln!("an unoptimised build is not worth timing: run this with `cargo bench`");
        return Ok(());
    }
    std::fs::create_dir_all(&options.dir)?;
    let dir = TempDir::with_prefix_in("end-to-end-", options.dir.canonicalize()?)?;
    let (dir, lines, runs) = (dir.path(), options.lines, options.runs);
    let shippers = || {
        Vec::from_iter(
            [Shipper::ours()]
                .into_iter()
                .chain(options.peers.available()),
        )
    };
    for job in &options.jobs {
        let table = match job {
            Job::Throughput => throughput::run(dir, &shippers(), lines, runs),
            Job::Quiet => quiet::run(dir, &shippers()),
            Job::Backlog => backlog::run(dir, options.backlog_gb),
            Job::Flows => flows::run(dir, &options.peers, &options.flows, lines, runs),
            Job::Commands => commands::run(dir, lines),
            Job::ManyFiles => many_files::run(dir),
            Job::Monitoring => monitoring::run(dir, lines, runs),
            Job::KafkaLatency => kafka_latency::run(dir),
        }?;
        println!("\n{table}");
    }
    Ok(())
}
