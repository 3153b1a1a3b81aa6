//! Agents run for a long time through rotation, kills, reloads and failing sinks. Every line
//! arrives once, the books balance, and nothing grows.
//!
//! A kill would hide a leak. So there are two hops: of one only the edge is ever killed, and of
//! the other only the collector.

mod hop;
mod logs;
mod node;
mod output;
mod usage;

use std::time::{Duration, Instant};
use std::{env, thread};

use crate::hop::{Hop, Step, Victim};

/// However slow the machine, there is a round for each row of the table.
const MIN_ROUNDS: usize = 10;
const MAX_PAUSE_MS: u64 = 300;

/// A step undoes what the last of its kind began, so all rounds end alike and can be compared.
const ROUND: [Step; 10] = [
    Step::KillOrStart,
    Step::KillOrStart,
    Step::Reload,
    Step::Reload,
    Step::FlapDisks,
    Step::FlapDisks,
    Step::FlapNetwork,
    Step::FlapNetwork,
    Step::Rotate,
    Step::Rotate,
];

fn length() -> Duration {
    let parse = |text: String| text.parse().expect("SOAK_SECONDS must be a number");
    Duration::from_secs(env::var("SOAK_SECONDS").map_or(25, parse))
}

#[test]
fn every_line_arrives_once_and_nothing_grows() {
    let binary =
        env::var("FLUME_WAL_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_flume-wal").into());
    let mut hops = [Victim::Edge, Victim::Collector].map(|victim| Hop::start(&binary, victim));
    let (began, mut rounds, mut rng) = (Instant::now(), 0, harness::rng());
    while rounds < MIN_ROUNDS || began.elapsed() < length() {
        let mut steps = ROUND;
        rng.shuffle(&mut steps);
        for step in steps {
            hops.iter_mut().for_each(|hop| hop.take(step, &mut rng));
            thread::sleep(Duration::from_millis(rng.u64(..MAX_PAUSE_MS)));
        }
        hops.iter_mut().for_each(Hop::end_round);
        rounds += 1;
    }
    println!("\n{rounds} rounds in {} s", began.elapsed().as_secs());
    hops.iter().for_each(|hop| println!("\n{hop}"));
    hops.iter_mut().for_each(Hop::finish);
}
