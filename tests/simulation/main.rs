//! The real log, channels and file sink on a simulated disk, crashed at every step.
//!
//! `SIM_POINTS` sets the number of crash points, `SIM_SEED` the first seed.

mod amendments;
mod buckets;
mod full_disk;
mod headers;
mod layout;
mod life;
mod model;
mod outages;
mod scheduling;
#[path = "../common/simulated.rs"]
mod simulated;
mod story;

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

#[test]
fn every_promise_holds_at_every_crash_point() {
    explore(|seed| story::run(seed, 1), setting("SIM_POINTS", 10_000));
}

/// Checking few moments of each story leaves time for many more stories.
#[test]
fn every_promise_holds_in_many_stories() {
    explore(
        |seed| story::run(seed, 100),
        setting("SIM_POINTS", 10_000) / 4,
    );
}

#[test]
fn a_full_disk_stops_intake_and_nothing_else() {
    explore(full_disk::run, setting("SIM_POINTS", 10_000) / 20);
}

#[test]
fn the_hdfs_sink_finishes_each_event_once_and_leaves_nothing_behind() {
    explore(buckets::run, setting("SIM_POINTS", 10_000) / 20);
}

#[test]
fn what_an_operator_does_to_events_is_all_or_nothing_for_each() {
    explore(amendments::run, setting("SIM_POINTS", 10_000) / 20);
}

#[test]
fn a_seed_replays_the_same_story() {
    assert_eq!(story::run(7, 9), story::run(7, 9));
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// Runs one seed after another, on all cores, until they have crashed at `points` points.
fn explore(run: fn(u64) -> u64, points: u64) {
    let first_seed = setting("SIM_SEED", 0);
    let (next_seed, crashes, failed) = (
        AtomicU64::new(first_seed),
        AtomicU64::new(0),
        AtomicBool::new(false),
    );
    let started = Instant::now();
    let work = || {
        while crashes.load(Relaxed) < points.max(1) && !failed.load(Relaxed) {
            let seed = next_seed.fetch_add(1, Relaxed);
            match catch_unwind(|| run(seed)) {
                Ok(count) => _ = crashes.fetch_add(count, Relaxed),
                Err(_) => {
                    failed.store(true, Relaxed);
                    eprintln!(
                        "to replay: SIM_SEED={seed} SIM_POINTS=1 cargo test --test simulation"
                    );
                }
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        (0..cores.min(points.max(1) as usize)).for_each(|_| drop(scope.spawn(work)))
    });
    assert!(!failed.into_inner(), "a promise was broken");
    let (crashes, seeds) = (crashes.into_inner(), next_seed.into_inner() - first_seed);
    println!(
        "{crashes} crash points of {seeds} seeds in {:.0?}",
        started.elapsed()
    );
}
