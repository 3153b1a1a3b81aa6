//! The main job while its monitoring port is asked for everything, beside the same job with none.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use harness::Port;

use crate::shipper::Shipper;
use crate::table::Table;
use crate::throughput;

/// Four times as often as the status page asks, and so seldom that each request gets a new report.
const INTERVAL: Duration = Duration::from_millis(250);

static PORT: LazyLock<Port> = LazyLock::new(Port::free);

pub fn run(dir: &Path, lines: u64, rounds: u64) -> io::Result<Table> {
    let monitored = Shipper {
        name: "scraped 4 times a second",
        prepare: |program, site| {
            let mut command = (Shipper::ours().prepare)(program, site)?;
            let options = [
                "type=prometheus",
                "bind=127.0.0.1",
                &format!("port={}", *PORT),
            ];
            command.args(options.map(|option| format!("-Dflume.monitoring.{option}")));
            Ok(command)
        },
        ..Shipper::ours()
    };
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                // Between its runs there is no agent to ask.
                let _ = scrape();
                thread::sleep(INTERVAL);
            }
        });
        let table = throughput::run(dir, &[Shipper::ours(), monitored], lines, rounds);
        done.store(true, Ordering::Relaxed);
        table
    })
}

fn scrape() -> io::Result<usize> {
    let mut stream = PORT.connect()?;
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    stream.read_to_end(&mut Vec::new())
}
