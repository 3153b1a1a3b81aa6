//! One life of the real agent on a simulated disk, with its threads replaced by a seeded scheduler.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use flume_wal::agent::{Home, Wiring};
use flume_wal::channel::{Channel, Receipt, Step};
use flume_wal::source::{Intake, Put};
use wal::disk::Disk;
use wal::disk::sim::SimDisk;
use wal::{Options, Store, codec};

use crate::layout::{self, Event, Layout, MAX_PUT, SOURCES};

pub const STORE: &str = "/store/agent";

/// Small, so that segments are started, freed and used again all the time.
const SEGMENT_BYTES: u64 = 32 << 10;

/// The checkpoints that sled happens to give, by channel.
pub type Checkpoints = BTreeMap<String, Arc<Vec<u8>>>;

pub struct Life {
    pub disk: SimDisk,
    pub wiring: Wiring,
    feeders: Vec<Feeder>,
    /// For each source, the number after the last event that this life was told is durable.
    pub acked: [u64; SOURCES],
}

/// Stands in for a source's thread.
struct Feeder {
    /// The next event, but for what varies.
    next: Event,
    picky: bool,
    in_flight: VecDeque<(Receipt, u64)>,
}

impl Life {
    pub fn start(
        disk: &SimDisk,
        layout: &Layout,
        life: usize,
        checkpoints: &Checkpoints,
    ) -> Result<Life, wal::Error> {
        let shared: Arc<dyn Disk> = Arc::new(disk.clone());
        let plan = layout.plan();
        let mut logs = Home::at(Path::new(STORE)).logs(&plan);
        for log in &mut logs {
            log.limits.min_segment_bytes = Some(SEGMENT_BYTES);
        }
        let checkpoint = |log: usize| checkpoints.get(&logs[log].name).map(|bytes| bytes.to_vec());
        let options = Options {
            checkpoint: Some(&checkpoint),
            tolerant: false,
        };
        let mut store = Store::open(shared.clone(), Path::new(STORE), &logs, &options)?;
        let wiring = Wiring::new(plan, &mut store, &shared, false);

        let configured = layout
            .sources
            .iter()
            .enumerate()
            .filter(|(_, of)| of.0 != 0);
        let feeders = configured.zip(&wiring.sources).map(
            |((source, &(channels, optional)), (_, intake))| Feeder {
                next: Event {
                    source,
                    number: position(intake),
                    life,
                    channels,
                    optional,
                    rejected: false,
                    padding: 0,
                },
                picky: layout.picky,
                in_flight: VecDeque::new(),
            },
        );
        Ok(Life {
            disk: disk.clone(),
            feeders: feeders.collect(),
            wiring,
            acked: [0; SOURCES],
        })
    }

    /// Where each source would start.
    pub fn positions(&self) -> Vec<u64> {
        self.wiring
            .sources
            .iter()
            .map(|(_, intake)| position(intake))
            .collect()
    }

    /// Lets one thread take one step, or lets time pass.
    pub fn act(&mut self, rng: &mut Rng, sinks_are_up: bool) {
        match rng.u8(..20) {
            0..5 => self.feed(rng),
            5..11 => drop(
                rng.choice(&self.wiring.committers)
                    .map(|committer| committer.step()),
            ),
            11..17 if sinks_are_up => drop(
                rng.choice(&mut self.wiring.deliveries)
                    .map(|(_, sink)| sink.step()),
            ),
            17 => self.disk.advance([1100, 3100, 6000][rng.usize(..3)]),
            _ => self.disk.advance(rng.u64(..120)),
        }
        self.collect_receipts();
    }

    /// Runs everything until it has nothing more to do.
    pub fn settle(&mut self) {
        let is_drained = |channel: &Channel| channel.view().state().pending.is_empty();
        for _ in 0..50 {
            for round in 0.. {
                let sinks = self
                    .wiring
                    .deliveries
                    .iter_mut()
                    .map(|(_, sink)| sink.step());
                let steps: Vec<_> = sinks
                    .chain(
                        self.wiring
                            .committers
                            .iter()
                            .map(|committer| committer.step()),
                    )
                    .collect();
                if !steps.contains(&Step::Again) {
                    break;
                }
                assert!(round < 10_000, "the agent spins");
            }
            self.collect_receipts();
            let is_quiet = self
                .feeders
                .iter()
                .all(|feeder| feeder.in_flight.is_empty());
            if is_quiet && self.wiring.channels.iter().all(is_drained) {
                return;
            }
            self.disk.advance(300);
        }
    }

    /// Stops as SIGTERM does.
    pub fn stop(&mut self) {
        for (_, sink) in &mut self.wiring.deliveries {
            sink.stopper()();
            for _ in 0..100 {
                if sink.step() == Step::Done {
                    break;
                }
                self.wiring
                    .committers
                    .iter()
                    .for_each(|committer| _ = committer.step());
            }
        }
        self.wiring
            .committers
            .iter()
            .for_each(|committer| committer.close());
        self.collect_receipts();
    }

    pub fn feed(&mut self, rng: &mut Rng) {
        let index = rng.usize(..self.feeders.len());
        let (feeder, (_, intake)) = (&mut self.feeders[index], &self.wiring.sources[index]);
        if feeder.in_flight.len() >= 4 {
            return;
        }
        let first = feeder.next.number;
        let end = first + rng.u64(1..=MAX_PUT);
        let longest = if rng.u8(..10) == 0 { 9000 } else { 60 };
        let event = |number| Event {
            number,
            rejected: feeder.picky && rng.u8(..16) == 0,
            padding: rng.usize(..longest),
            ..feeder.next
        };
        let put = Put {
            batches: vec![layout::batch((first..end).map(event))],
            positions: vec![("next".into(), Some(codec::encode(&end)))],
        };
        feeder.next.number = end;
        feeder.in_flight.push_back((intake.put(put).unwrap(), end));
    }

    fn collect_receipts(&mut self) {
        for feeder in &mut self.feeders {
            // Any receipt counts, not only the oldest: one that overtakes must not hide a gap.
            let done = feeder
                .in_flight
                .iter()
                .filter(|(receipt, _)| receipt.is_done());
            let acked = &mut self.acked[feeder.next.source];
            *acked = done.map(|(_, end)| *end).fold(*acked, u64::max);
            feeder.in_flight.retain(|(receipt, _)| !receipt.is_done());
        }
    }
}

fn position(intake: &Intake) -> u64 {
    intake
        .saved()
        .get("next")
        .map_or(0, |value| codec::decode(value).unwrap())
}
