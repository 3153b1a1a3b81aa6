//! Exactly once to and from Kafka, beside plain clients on the same broker and lines.
//!
//! It needs Java, Maven and kcat. The contestants take turns, each with a new topic or group.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use harness::{Config, Exit, Peer, Process, RolledFiles};

use crate::access_log;
use crate::shipper::{Site, binary};
use crate::table::{Table, megabytes, percentile};
use crate::throughput::{level_the_ground, time_to_exit};

const LONE_EVENTS: u64 = 200;

type Timed = (Duration, Exit);
type Contestant = (&'static str, fn(&Bench, &Site, &str) -> io::Result<Timed>);

const PRODUCERS: [Contestant; 3] = [
    ("kcat -P", |bench, site, topic| {
        let mut kcat = bench.kcat(topic);
        time_to_exit(kcat.args(["-P", "-l"]).arg(&site.input), site)
    }),
    ("file to Kafka, exactly once", |bench, site, topic| {
        bench.drain(site, bench.to_kafka(site, topic, ""))
    }),
    (
        "file to Kafka, `exactlyOnce = false`",
        |bench, site, topic| bench.drain(site, bench.to_kafka(site, topic, "exactlyOnce = false")),
    ),
];
const CONSUMERS: [Contestant; 3] = [
    ("kcat -C to a file, never synced", |bench, site, _| {
        bench.consume(site, &[])
    }),
    // Otherwise it rests for a second whenever its queue is full.
    ("kcat -C, with no limit on its queue", |bench, site, _| {
        bench.consume(
            site,
            &[
                "-Xqueued.min.messages=10000000",
                "-Xqueued.max.messages.kbytes=2000000",
            ],
        )
    }),
    ("Kafka to file, exactly once", |bench, site, group| {
        bench.drain(site, bench.to_file(site, group))
    }),
];

/// The topic that the consumers read.
const INPUT: &str = "input";

struct Bench {
    broker: Peer,
    dir: PathBuf,
    lines: u64,
}

pub fn throughput(dir: &Path, lines: u64, rounds: u64) -> io::Result<Table> {
    let bench = Bench::new(dir, lines);
    access_log::append(&bench.input(), 0..lines)?.sync_all()?;
    // This also warms the broker up.
    bench.measure(PRODUCERS[1], INPUT)?;
    let title =
        format!("Kafka: {lines} lines, one partition, start-up included, median of {rounds}");
    let columns = [
        "",
        "Wall s",
        "Range s",
        "Events/s",
        "Speed / best kcat",
        "CPU-s per million",
        "Peak RSS MB",
    ];
    let mut table = Table::new(title, &columns);
    for contestants in [&PRODUCERS[..], &CONSUMERS] {
        let mut runs = vec![Vec::new(); contestants.len()];
        for round in 0..rounds {
            for (at, &contestant) in contestants.iter().enumerate() {
                runs[at].push(bench.measure(contestant, &format!("run-{round}-{at}"))?);
            }
        }
        let wall = |runs: &[Timed], percent| {
            percentile(percent, runs.iter().map(|run| run.0)).as_secs_f64()
        };
        let plain = contestants
            .iter()
            .zip(&runs)
            .filter(|((name, _), _)| name.starts_with("kcat"));
        let best = plain
            .map(|(_, runs)| wall(runs, 50))
            .fold(f64::MAX, f64::min);
        for ((name, _), own) in contestants.iter().zip(&runs) {
            let cpu = percentile(50, own.iter().map(|run| run.1.cpu)).as_secs_f64();
            table.push(vec![
                name.to_string(),
                format!("{:.2}", wall(own, 50)),
                format!("{:.2}-{:.2}", wall(own, 0), wall(own, 100)),
                format!("{:.0}", lines as f64 / wall(own, 50)),
                format!("{:.2}", best / wall(own, 50)),
                format!("{:.2}", cpu * 1e6 / lines as f64),
                megabytes(percentile(50, own.iter().map(|run| run.1.peak_rss_bytes))),
            ]);
        }
    }
    Ok(table)
}

/// The time from appending a line until a consumer of committed records has it.
pub fn latency(dir: &Path) -> io::Result<Table> {
    let (bench, site) = (Bench::new(dir, 0), Site::new(dir)?);
    access_log::append(&site.input, 0..1)?;
    let config = bench.to_kafka(&site, INPUT, "");
    bench.drain(&site, config.clone())?;
    let mut agent = Process::spawn(&mut bench.agent(&site, config)?)?;
    let (pipe, to_pipe) = io::pipe()?;
    let mut kcat = bench.kcat(INPUT);
    kcat.args(["-C", "-q", "-u", "-X", "isolation.level=read_committed"]);
    let _consumer = Process::spawn(kcat.stdout(to_pipe))?;
    drop(kcat);
    let (mut seen, mut delays, mut rng) =
        (BufReader::new(pipe).lines(), Vec::new(), harness::rng());
    seen.next();
    for number in 1..=LONE_EVENTS {
        thread::sleep(Duration::from_millis(rng.u64(1..100)));
        let appended = Instant::now();
        access_log::append(&site.input, number..number + 1)?;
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

impl Bench {
    fn new(dir: &Path, lines: u64) -> Bench {
        Bench {
            broker: Peer::up(&["kafka"]),
            dir: dir.to_owned(),
            lines,
        }
    }

    fn input(&self) -> PathBuf {
        self.dir.join("kafka.log")
    }

    /// Runs one contestant with a new topic or group, and checks any file that it wrote.
    fn measure(&self, (name, run): Contestant, fresh: &str) -> io::Result<Timed> {
        let site = Site::new(&self.dir)?;
        fs::hard_link(self.input(), &site.input)?;
        // Asking for a topic creates it.
        time_to_exit(self.kcat(fresh).arg("-L").stdout(Stdio::null()), &site)?;
        level_the_ground(&self.dir, 3 * fs::metadata(&site.input)?.len())?;
        let timed = run(self, &site, fresh)?;
        eprintln!("{name}: {:.3} s", timed.0.as_secs_f64());
        if !site.output_files().is_empty() {
            access_log::tally(&site.output_files(), self.lines)?.assert_exact();
        }
        Ok(timed)
    }

    fn kcat(&self, topic: &str) -> Command {
        let mut kcat = Command::new("kcat");
        kcat.args(["-b", &self.broker.address, "-t", topic]);
        kcat
    }

    fn consume(&self, site: &Site, options: &[&str]) -> io::Result<Timed> {
        let mut kcat = self.kcat(INPUT);
        kcat.args(["-C", "-q", "-c", &self.lines.to_string()])
            .args(options);
        time_to_exit(kcat.stdout(File::create(site.output.join("out"))?), site)
    }

    fn end(&self, more: &str) -> String {
        format!(
            "type = kafka\nkafka.bootstrap.servers = {}\n{more}",
            self.broker.address
        )
    }

    fn to_kafka(&self, site: &Site, topic: &str, more: &str) -> Config {
        let sink = self.end(&format!("kafka.topic = {topic}\n{more}"));
        let config = Config::new().source("r1", "c1", &site.taildir(""));
        config.channel("c1", "type = file").sink("k1", "c1", &sink)
    }

    fn to_file(&self, site: &Site, group: &str) -> Config {
        let source = self.end(&format!(
            "kafka.topics = {INPUT}\nkafka.consumer.group.id = {group}\nkafka.consumer.auto.offset.reset = earliest"
        ));
        let config = Config::new()
            .source("r1", "c1", &source)
            .channel("c1", "type = file");
        config.sink("k1", "c1", &RolledFiles::new(&site.output).properties())
    }

    fn agent(&self, site: &Site, config: Config) -> io::Result<Command> {
        let mut command = site.agent(Path::new(&binary()), config)?;
        command.stderr(Stdio::null());
        Ok(command)
    }

    fn drain(&self, site: &Site, config: Config) -> io::Result<Timed> {
        time_to_exit(self.agent(site, config)?.arg("--drain"), site)
    }
}
