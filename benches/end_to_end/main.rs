//! Runs this agent, other log shippers and the disk's floor side by side, from file to file.
//!
//! `cargo bench --bench end_to_end -- --help` lists the options.

mod access_log;
mod backlog;
mod files;
mod hdfs;
mod interceptors;
mod kafka;
mod monitoring;
mod network;
mod peers;
mod quiet;
mod shipper;
mod table;
mod throughput;
mod tiers;

use std::io;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use tempfile::TempDir;

use crate::peers::Peers;
use crate::shipper::Shipper;

/// Ships access-log lines from a file through a queue on disk to a file, and checks the output.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench end_to_end --")]
struct Options {
    /// What to measure.
    #[arg(long, value_delimiter = ',', default_value = "throughput,quiet")]
    jobs: Vec<Job>,
    /// Lines of about 190 bytes in the throughput job.
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    lines: u64,
    /// Rounds of the throughput job. The table shows medians.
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
    /// This agent's TAILDIR and spooldir on one file and on 2,000.
    Files,
    /// This agent's TAILDIR on 50,000 quiet files.
    ManyFiles,
    /// This agent's hdfs sink on the local disk.
    HdfsLocal,
    /// This agent's hdfs sink on a real HDFS, beside Hadoop's own client. It needs Java.
    HdfsCluster,
    /// This agent's throughput with interceptors.
    Interceptors,
    /// This agent's throughput while its metrics are scraped.
    Monitoring,
    /// This agent's network sources, beside its throughput from a file.
    Network,
    /// From a file through two of these agents to a file.
    Tiers,
    /// To and from Kafka, beside kcat.
    Kafka,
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
    let mut shippers = vec![Shipper::ours()];
    shippers.extend(options.peers.available());
    for job in options.jobs {
        let table = match job {
            Job::Throughput => throughput::run(dir.path(), &shippers, options.lines, options.runs),
            Job::Interceptors => throughput::run(
                dir.path(),
                &interceptors::shippers(),
                options.lines,
                options.runs,
            ),
            Job::Files => files::throughput(dir.path(), options.lines, options.runs),
            Job::HdfsLocal => hdfs::local(dir.path(), options.lines, options.runs),
            Job::HdfsCluster => hdfs::cluster(dir.path(), options.lines, options.runs),
            Job::ManyFiles => files::quiet(dir.path()),
            Job::Monitoring => monitoring::run(dir.path(), options.lines, options.runs),
            Job::Quiet => quiet::run(dir.path(), &shippers),
            Job::Network => network::run(dir.path(), options.lines, options.runs),
            Job::Tiers => tiers::run(dir.path(), options.lines, options.runs),
            Job::Kafka => kafka::throughput(dir.path(), options.lines, options.runs),
            Job::KafkaLatency => kafka::latency(dir.path()),
            Job::Backlog => backlog::run(dir.path(), options.backlog_gb),
        }?;
        println!("\n{table}");
    }
    Ok(())
}
