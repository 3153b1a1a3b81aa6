//! Who waits for whom, where the order of steps and the time must be in the test's hands.

use flume_wal::agent::Wiring;
use flume_wal::channel::{Receipt, Step, status};
use flume_wal::event::Batch;
use flume_wal::plan::Registry;
use flume_wal::source::Put;
use harness::{Config, wait_until};
use wal::disk::sim::{Image, SimDisk};
use wal::{Change, Update};

use crate::simulated;

pub fn wire(config: Config) -> (SimDisk, Wiring) {
    let disk = SimDisk::new(Image::default(), 0);
    let wiring = simulated::wire(&disk, &config.to_string(), &Registry::default());
    (disk, wiring)
}

/// Has a source put `events`, and the writer commit what it can.
pub fn put(wiring: &Wiring, source: usize, events: usize) -> Receipt {
    let batches = vec![Batch::from_lines("x\n".repeat(events).into(), 0)];
    let receipt = wiring.sources[source]
        .1
        .put(Put {
            batches,
            ..Put::default()
        })
        .unwrap();
    while wiring.committers[0].step() == Step::Again {}
    receipt
}

#[test]
fn small_puts_do_not_take_the_room_that_a_large_one_waits_for() {
    let sources = Config::new()
        .source("r1", "c1", "type = seq")
        .source("r2", "c1", "type = seq");
    let (_, wiring) = wire(sources.channel("c1", "type = file\ncapacity = 10"));
    assert!(put(&wiring, 0, 5).is_done());
    assert!(!put(&wiring, 1, 9).is_done());
    assert!(!put(&wiring, 0, 1).is_done());
}

#[test]
fn a_source_that_waits_for_earlier_puts_says_so() {
    let config = Config::new().source("r1", "c1", "type = seq");
    let (disk, mut wiring) = wire(config.channel("c1", "type = file\ncapacity = 10"));
    put(&wiring, 0, 5);
    assert!(!put(&wiring, 0, 9).is_done());
    let (mut source, intake) = wiring.sources.remove(0);
    let signal = intake.signal().clone();
    let driver = std::thread::spawn(move || intake.drive(&mut *source));
    wait_until("it says so", || {
        disk.advance(100);
        while wiring.committers[0].step() == Step::Again {}
        status::problems(&wiring.channels[0].view().state()).any(|(subject, problem)| {
            subject == status::source_subject("r1", "")
                && problem.text.contains("before the reload")
        })
    });
    signal.stop();
    driver.join().unwrap();
}

#[test]
fn a_standby_takes_over_from_a_sink_that_hangs() {
    let config = Config::new()
        .source("r1", "c1", "type = seq")
        .channel("c1", "type = file");
    let config = config
        .sink("k1", "c1", "type = null")
        .sink("k2", "c1", "type = null");
    let (disk, mut wiring) =
        wire(config.sink_group("g", "sinks = k1 k2\nprocessor.type = failover"));
    put(&wiring, 0, 1);
    assert_eq!(wiring.deliveries[0].1.step(), Step::Again);
    put(&wiring, 0, 1);
    assert!(matches!(wiring.deliveries[1].1.step(), Step::Wait(Some(_))));
    disk.advance(10_000);
    assert_eq!(wiring.deliveries[1].1.step(), Step::Again);
}

#[test]
fn renamed_sinks_inherit_their_own_notes() {
    let named = |[first, second]: [&str; 2]| {
        let config = Config::new().channel("c1", "type = file");
        config
            .sink(first, "c1", "type = null")
            .sink(second, "c1", "type = null")
    };
    let (disk, wiring) = wire(named(["k1", "k2"]));
    wiring.channels[0].commit(vec![Change::Update(Update {
        owner: "sink null k2".into(),
        values: vec![("note".into(), Some(vec![1]))],
    })]);
    wiring.committers[0].close();

    let wiring = simulated::wire(&disk, &named(["b", "a"]).to_string(), &Registry::default());
    let state = wiring.channels[0].view().state();
    let notes = ["k2", "b", "a"].map(|name| state.value(&format!("sink null {name}"), "note"));
    assert_eq!(notes, [None, None, Some(&[1][..])]);
}
