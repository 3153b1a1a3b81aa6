//! A lone line on its way to Kafka. It needs Java, Maven and kcat.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use harness::{Peer, Process};

use crate::input;
use crate::shipper::{Site, binary};
use crate::table::{Table, megabytes, percentile};
use crate::throughput::time_to_exit;

const LONE_EVENTS: u64 = 200;

/// The time from appending a line until a consumer of committed records has it.
pub fn run(dir: &Path) -> io::Result<Table> {
    let (broker, site) = (Peer::up(&["kafka"]), Site::new(dir)?);
    input::append(&site.input, 0..1)?;
    let sink = format!(
        "type = kafka\nkafka.bootstrap.servers = {}\nkafka.topic = lone",
        broker.address
    );
    let config = harness::Config::new()
        .source("r1", "c1", &site.taildir(""))
        .channel("c1", "type = file")
        .sink("k1", "c1", &sink);
    let command = || site.agent(Path::new(&binary()), config.clone());
    time_to_exit(command()?.arg("--drain").stderr(Stdio::null()), &site)?;
    let mut agent = Process::spawn(command()?.stderr(Stdio::null()))?;
    let (pipe, to_pipe) = io::pipe()?;
    let mut kcat = Command::new("kcat");
    kcat.args(["-b", &broker.address, "-t", "lone"]);
    kcat.args(["-C", "-q", "-u", "-X", "isolation.level=read_committed"]);
    let _consumer = Process::spawn(kcat.stdout(to_pipe))?;
    drop(kcat);
    let (mut seen, mut delays, mut rng) =
        (BufReader::new(pipe).lines(), Vec::new(), harness::rng());
    seen.next();
    for number in 1..=LONE_EVENTS {
        thread::sleep(Duration::from_millis(rng.u64(1..100)));
        let appended = Instant::now();
        input::append(&site.input, number..number + 1)?;
        seen.next()
            .ok_or_else(|| site.failure("has no consumer"))??;
        delays.push(appended.elapsed());
    }
    let (cpu_before, idle) = (agent.cpu(), Duration::from_secs(5));
    thread::sleep(idle);
    let idle_cpu = (agent.cpu() - cpu_before).div_duration_f64(idle);
    let title =
        format!("Kafka: {LONE_EVENTS} lone lines, from append to a `read_committed` consumer");
    let mut table = Table::new(
        title,
        &[
            "Median ms",
            "p99 ms",
            "Longest ms",
            "Idle RSS MB",
            "Idle CPU %",
        ],
    );
    let millis =
        [50, 99, 100].map(|it| format!("{:.1}", percentile(it, &delays).as_secs_f64() * 1e3));
    let at_rest = [
        megabytes(agent.rss_bytes()),
        format!("{:.3}", 100.0 * idle_cpu),
    ];
    table.push([&millis[..], &at_rest].concat());
    agent.kill();
    Ok(table)
}
