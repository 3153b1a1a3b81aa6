//! The network sources under load from this process, over loopback, beside the main job.
//!
//! The clients share the machine's cores with the agent. A run is timed from the first byte sent
//! until the output is complete.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use harness::{Agent, Config, Faults, Http, Port, RolledFiles, json_events};

use crate::access_log;
use crate::shipper::{Shipper, Site, binary};
use crate::table::{Table, megabytes, percentile};
use crate::throughput::{self, Run, events_per_second};

const EVENTS_PER_REQUEST: usize = 1000;
const HTTP_CLIENTS: usize = 8;
const WAITING_CLIENTS: usize = 1000;

/// Sends what it was made for, once the agent listens.
type Sender = Box<dyn Fn(&Port) -> io::Result<()>>;

struct Load {
    name: &'static str,
    kind: &'static str,
    /// It sends only one in this many of the lines.
    slowness: u64,
    /// Makes the sender of the lines in a file.
    prepare: fn(&Path) -> io::Result<Sender>,
}

const LOADS: [Load; 4] = [
    Load {
        name: "syslogtcp, one connection",
        kind: "syslogtcp",
        slowness: 1,
        prepare: syslog,
    },
    Load {
        name: "netcat, one client that pipelines",
        kind: "netcat",
        slowness: 1,
        prepare: pipelining,
    },
    Load {
        name: "http, 8 clients, 1,000 events and a key per request",
        kind: "http",
        slowness: 1,
        prepare: requests,
    },
    Load {
        name: "netcat, 1,000 clients that wait for each OK",
        kind: "netcat",
        slowness: 10,
        prepare: waiting,
    },
];

const COLUMNS: [&str; 6] = [
    "",
    "Events",
    "Events/s",
    "Share of the main job",
    "CPU-s per million",
    "Peak RSS MB",
];

pub fn run(dir: &Path, lines: u64, rounds: u64) -> io::Result<Table> {
    let names = LOADS.each_ref().map(|load| load.name);
    beside_main_job("Network sources", dir, lines, rounds, &names, |index| {
        measure(dir, &LOADS[index], lines.div_ceil(LOADS[index].slowness))
    })
}

/// A row for each of `names`, from rounds in which `measure` takes turns with the main job.
pub fn beside_main_job(
    title: &str,
    dir: &Path,
    lines: u64,
    rounds: u64,
    names: &[&str],
    measure: impl Fn(usize) -> io::Result<Run>,
) -> io::Result<Table> {
    let (mut main, mut runs) = (Vec::new(), Vec::from_iter(names.iter().map(|_| Vec::new())));
    for round in 1..=rounds {
        eprintln!("round {round}");
        main.push(throughput::measure(dir, Some(&Shipper::ours()), lines)?);
        for (index, runs) in runs.iter_mut().enumerate() {
            runs.push(measure(index)?);
        }
    }
    let mut table = Table::new(format!("{title}: median of {rounds}"), &COLUMNS);
    let row = |name: &str, runs: &[Run]| {
        let cpu = percentile(50, runs.iter().map(|run| run.cpu)).as_secs_f64();
        vec![
            name.to_owned(),
            runs[0].lines.to_string(),
            format!("{:.0}", events_per_second(runs)),
            format!("{:.2}", events_per_second(runs) / events_per_second(&main)),
            format!("{:.2}", cpu * 1e6 / runs[0].lines as f64),
            megabytes(percentile(50, runs.iter().map(|run| run.peak_rss_bytes))),
        ]
    };
    table.push(row("the main job, from a file", &main));
    for (name, runs) in names.iter().zip(&runs) {
        table.push(row(name, runs));
    }
    Ok(table)
}

fn measure(dir: &Path, load: &Load, lines: u64) -> io::Result<Run> {
    let (site, port) = (Site::new(dir)?, Port::free());
    access_log::append(&site.input, 0..lines)?;
    let config = Config::new()
        .source("r1", "c1", &port.source(load.kind))
        .channel("c1", "type = file")
        .sink("k1", "c1", &RolledFiles::new(&site.output).properties());
    let mut agent = Agent::new(binary(), &site.state, &config);
    agent.start();
    agent.wait_until("it listens", |agent| agent.log().contains("listens on"));
    let send = (load.prepare)(&site.input)?;
    throughput::level_the_ground(dir, 3 * fs::metadata(&site.input)?.len())?;

    let began = Instant::now();
    send(&port)?;
    site.wait_for_output(agent.process(), Duration::from_millis(2))?;
    let (wall, peak_rss_bytes) = (began.elapsed(), agent.process().peak_rss_bytes());
    let cpu = agent.terminate().cpu;

    // Several clients have no order among them.
    let faults = Faults {
        out_of_order: 0,
        ..access_log::tally(&site.output_files(), lines)?.faults()
    };
    assert_eq!(faults, Faults::default(), "{}", load.name);
    Ok(Run {
        lines,
        wall,
        cpu,
        peak_rss_bytes,
        faults,
    })
}

fn split_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

/// RFC 3164 messages from 50 hosts, whose time moves on every 100 messages.
fn syslog(input: &Path) -> io::Result<Sender> {
    let mut stream = Vec::new();
    for (number, line) in split_lines(&fs::read(input)?).enumerate() {
        let (minute, second, host) = (number / 6000 % 60, number / 100 % 60, number % 50);
        write!(stream, "<134>Mar 14 10:{minute:02}:{second:02} web-{host} ")?;
        stream.extend_from_slice(line);
    }
    Ok(Box::new(move |port| port.connect()?.write_all(&stream)))
}

fn pipelining(input: &Path) -> io::Result<Sender> {
    let input = input.to_owned();
    Ok(Box::new(move |port| {
        let stream = port.connect()?;
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &stream, &mut io::sink()));
            io::copy(&mut File::open(&input)?, &mut &stream)?;
            stream.shutdown(std::net::Shutdown::Write)
        })
    }))
}

fn requests(input: &Path) -> io::Result<Sender> {
    let text = fs::read(input)?;
    let lines = Vec::from_iter(split_lines(&text));
    let bodies = lines.chunks(EVENTS_PER_REQUEST);
    let bodies = Vec::from_iter(bodies.map(|lines| json_events(&lines.concat())));
    Ok(Box::new(move |port| {
        let client = |first: usize| {
            let mut http = Http::connect(port)?;
            for (key, body) in bodies.iter().enumerate().skip(first).step_by(HTTP_CLIENTS) {
                assert_eq!(http.post(&[&format!("Idempotency-Key: {key}")], body)?, 200);
            }
            Ok(())
        };
        thread::scope(|scope| {
            let clients = (0..HTTP_CLIENTS).map(|first| scope.spawn(move || client(first)));
            let mut clients = Vec::from_iter(clients).into_iter();
            clients.try_for_each(|client| client.join().expect("a client failed"))
        })
    }))
}

/// One thread plays all clients in turn. None sends a line before it has the `OK` for its last.
fn waiting(input: &Path) -> io::Result<Sender> {
    let text = fs::read(input)?;
    let await_ok = |mut client: &TcpStream| client.read_exact(&mut [0; 3]);
    Ok(Box::new(move |port| {
        let mut clients = Vec::new();
        for (number, line) in split_lines(&text).enumerate() {
            match clients.get(number % WAITING_CLIENTS) {
                Some(client) => await_ok(client)?,
                None => clients.push(port.connect()?),
            }
            clients[number % WAITING_CLIENTS].write_all(line)?;
        }
        clients.iter().try_for_each(await_ok)
    }))
}
