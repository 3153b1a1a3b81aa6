//! From a file through an edge and a collector to a file, with both agents on this machine.
//!
//! A run is timed from the edge's start until the output is complete. CPU is that of both agents,
//! and memory that of the collector.

use std::fs;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use harness::{Agent, Config, Faults, Port, Proxy, RolledFiles};

use crate::access_log;
use crate::network::beside_main_job;
use crate::shipper::{Site, binary};
use crate::table::Table;
use crate::throughput::{self, Run};

struct Hop {
    name: &'static str,
    kind: &'static str,
    /// More properties for both ends.
    settings: &'static str,
    /// Made by a relay in this process.
    round_trip_ms: u64,
    /// Sinks of the edge, each with a connection of its own.
    senders: usize,
}

const AVRO: Hop = Hop {
    name: "avro",
    kind: "avro",
    settings: "",
    round_trip_ms: 0,
    senders: 1,
};

const HOPS: [Hop; 6] = [
    AVRO,
    Hop {
        name: "avro, 50 ms round trip",
        round_trip_ms: 50,
        ..AVRO
    },
    Hop {
        name: "avro, TLS",
        settings: "ssl = true",
        ..AVRO
    },
    Hop {
        name: "avro, deflate",
        settings: "compression-type = deflate",
        ..AVRO
    },
    Hop {
        name: "avro, 1,000 senders",
        senders: 1000,
        ..AVRO
    },
    Hop {
        name: "thrift",
        kind: "thrift",
        ..AVRO
    },
];

pub fn run(dir: &Path, lines: u64, rounds: u64) -> io::Result<Table> {
    let names = HOPS.each_ref().map(|hop| hop.name);
    beside_main_job("Two tiers", dir, lines, rounds, &names, |index| {
        measure(dir, &HOPS[index], lines)
    })
}

fn measure(dir: &Path, hop: &Hop, lines: u64) -> io::Result<Run> {
    let (site, port) = (Site::new(dir)?, Port::free());
    access_log::append(&site.input, 0..lines)?;
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).map_err(io::Error::other)?;
    let pem = site.state.join("own.pem");
    fs::write(&pem, own.cert.pem() + &own.signing_key.serialize_pem())?;
    let (settings, pem) = (hop.settings, pem.display());

    let source = format!("{}{settings}\nkeystore = {pem}", port.source(hop.kind));
    let config = Config::new()
        .source("r1", "c1", &source)
        .channel("c1", "type = file")
        .sink("k1", "c1", &RolledFiles::new(&site.output).properties());
    let mut collector = Agent::new(binary(), &site.state.join("collector"), &config);
    collector.start();
    collector.wait_until("it listens", |agent| agent.log().contains("listens on"));

    let relay = Proxy::with_round_trip(port.address(), Duration::from_millis(hop.round_trip_ms));
    let to = if hop.round_trip_ms > 0 {
        &relay.port
    } else {
        &port
    };
    let sink = format!("{}{settings}\ntruststore = {pem}", to.sink(hop.kind));
    let source = format!(
        "type = TAILDIR\nfilegroups = f1\nfilegroups.f1 = {}",
        site.input.display()
    );
    let config = Config::new()
        .source("r1", "c1", &source)
        .channel("c1", "type = file");
    let config = (1..=hop.senders).fold(config, |config, n| {
        config.sink(&format!("k{n}"), "c1", &sink)
    });
    let mut edge = Agent::new(binary(), &site.state.join("edge"), &config);
    throughput::level_the_ground(dir, 3 * fs::metadata(&site.input)?.len())?;

    let began = Instant::now();
    edge.start();
    site.wait_for_output(collector.process(), Duration::from_millis(2))?;
    let (wall, peak_rss_bytes) = (began.elapsed(), collector.process().peak_rss_bytes());
    let cpu = edge.terminate().cpu + collector.terminate().cpu;

    let mut faults = access_log::tally(&site.output_files(), lines)?.faults();
    if hop.senders > 1 {
        faults.out_of_order = 0;
    }
    assert_eq!(faults, Faults::default(), "{}", hop.name);
    Ok(Run {
        lines,
        wall,
        cpu,
        peak_rss_bytes,
        faults,
    })
}
