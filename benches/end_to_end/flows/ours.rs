//! This agent's turn at a flow, on its default settings, and the proof that it did the work.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use harness::{Agent, Config, Faults, PATIENCE, Tally, files_under};

use super::flow::{Client, Lanes, Proof, Sink, Source};
use super::sockets;
use super::trial::{Trial, Tuning};
use crate::input;
use crate::shipper::binary;

pub struct Outcome {
    pub wall: Duration,
    /// Of both agents, where there are two.
    pub cpu: Duration,
    /// Of the collector, where there is one.
    pub peak_rss_bytes: u64,
    pub output: Output,
}

/// What a whole output holds.
#[derive(Clone, Copy)]
pub struct Output {
    pub bytes: u64,
    /// Of one that is text.
    pub lines: Option<u64>,
}

/// It is timed from its start, or if it listens from the first byte sent, until the output is synced.
pub fn run(trial: &Trial) -> io::Result<Outcome> {
    let flow = trial.flow;
    let tuning = Tuning {
        source: String::new(),
        channel: "type = file".into(),
        sink: String::new(),
    };
    let agent = |name, config: &Config| {
        let mut agent = Agent::new(binary(), &trial.site.state.join(name), config);
        let cache = format!("XDG_CACHE_HOME={}", trial.bench.dir.display());
        agent.wrap(&[trial.wrapper(), &["env", &cache]].concat());
        agent
    };
    let mut edge = agent("edge", &trial.edge(&tuning, true)?);
    if flow.source == Source::Backlog {
        let roomy = Tuning {
            channel: "type = file\nmaxBytes = 100000000000".into(),
            ..tuning
        };
        edge.configure(&trial.edge(&roomy, false)?);
        edge.drain();
        edge.configure(&trial.edge(&roomy, true)?);
        return drain(trial, edge, None);
    }
    if let Source::Network(_, client) = flow.source {
        return feed(trial, edge, client);
    }
    let collector = trial.collector_config(&tuning)?;
    drain(
        trial,
        edge,
        collector.map(|config| agent("collector", &config)),
    )
}

fn drain(trial: &Trial, mut edge: Agent, mut collector: Option<Agent>) -> io::Result<Outcome> {
    let has_class = trial.flow.sink == Sink::Java || trial.flow.steps.contains("demo.");
    let classpath = has_class.then(|| trial.bench.classpath()).transpose()?;
    let mut options = vec!["--drain"];
    options.extend(classpath.iter().flat_map(|path| ["--classpath", path]));
    collector.iter_mut().for_each(Agent::start_listening);
    trial.level_the_ground()?;

    let began = Instant::now();
    edge.start_with(&options);
    let exit = edge.process().wait();
    assert!(edge.wait_for_exit(PATIENCE).status.success());
    let Some(mut collector) = collector else {
        return prove(trial, &edge, began.elapsed(), exit.cpu, exit.peak_rss_bytes);
    };
    collector.wait_until("the output is whole", |_| {
        trial.output_bytes() >= trial.input_bytes
    });
    let (wall, peak_rss_bytes) = (began.elapsed(), collector.process().peak_rss_bytes());
    let cpu = exit.cpu + collector.terminate().cpu;
    prove(trial, &collector, wall, cpu, peak_rss_bytes)
}

fn feed(trial: &Trial, mut agent: Agent, client: Client) -> io::Result<Outcome> {
    let (mut line, mut bytes) = (Vec::new(), 0);
    for number in 0..trial.lines {
        line.clear();
        trial.flow.shape.write(number, &mut line);
        bytes += line.len() as u64 + 1;
    }
    agent.start_listening();
    let text = fs::read(&trial.input)?;
    trial.level_the_ground()?;

    let began = Instant::now();
    sockets::send(client, &text, &trial.port)?;
    agent.wait_until("the output is whole", |_| trial.output_bytes() >= bytes);
    let (wall, peak_rss_bytes) = (began.elapsed(), agent.process().peak_rss_bytes());
    let cpu = agent.terminate().cpu;
    prove(trial, &agent, wall, cpu, peak_rss_bytes)
}

fn prove(
    trial: &Trial,
    agent: &Agent,
    wall: Duration,
    cpu: Duration,
    peak_rss_bytes: u64,
) -> io::Result<Outcome> {
    trial
        .receiver
        .iter()
        .try_for_each(sockets::Receiver::flush)?;
    let lines = match trial.flow.proof {
        Proof::Books => {
            agent.inspect().channel("c0").assert_delivered(trial.lines);
            None
        }
        _ if trial.flow.copies() == 1 => Some(check(trial, files_under(&trial.site.output))?),
        _ => {
            let copies =
                (0..trial.flow.copies()).map(|lane| check(trial, files_under(&trial.output(lane))));
            Some(copies.sum::<io::Result<u64>>()?)
        }
    };
    let output = Output {
        bytes: trial.output_bytes(),
        lines,
    };
    Ok(Outcome {
        wall,
        cpu,
        peak_rss_bytes,
        output,
    })
}

/// Tells how many lines `files` have. Each file must be in order, unless several senders fed it.
fn check(trial: &Trial, files: Vec<PathBuf>) -> io::Result<u64> {
    let flow = trial.flow;
    if matches!(flow.proof, Proof::Lines)
        && trial.input.exists()
        && checksum(&files)? == checksum(std::slice::from_ref(&trial.input))?
    {
        return Ok(trial.lines);
    }
    let (mut tally, mut lines) = (Tally::numbered_by(trial.lines, input::number_of), 0);
    for file in files {
        tally.next_sink();
        input::each_line(&file, |line| {
            lines += 1;
            match flow.proof {
                Proof::Rewritten(undo) => tally.record(
                    undo(&String::from_utf8_lossy(line))
                        .unwrap_or_default()
                        .as_bytes(),
                ),
                _ => tally.record(line),
            }
        })?;
    }
    if let Proof::Without(is_dropped) = flow.proof {
        tally.next_sink();
        input::each_line(&trial.input, |line| {
            if is_dropped(&String::from_utf8_lossy(line)) {
                tally.record(line);
            }
        })?;
    }
    let is_mixed = matches!(
        flow.source,
        Source::Network(_, Client::Requests(2.., _) | Client::Waiting(2..))
    ) || (flow.files() > 1 && !matches!(flow.lanes, Lanes::Apart(_)))
        || flow.hop.is_some_and(|hop| hop.senders > 1);
    let out_of_order = if is_mixed {
        tally.faults().out_of_order
    } else {
        0
    };
    assert!(
        tally.faults()
            == Faults {
                out_of_order,
                ..Faults::default()
            },
        "{}: {tally}",
        flow.name
    );
    Ok(lines)
}

fn checksum(files: &[PathBuf]) -> io::Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    for file in files {
        let mut file = BufReader::with_capacity(1 << 18, File::open(file)?);
        while let block @ [_, ..] = file.fill_buf()? {
            hasher.update(block);
            let read = block.len();
            file.consume(read);
        }
    }
    Ok(hasher.finalize())
}
