//! The disk of one channel fails, and that of its sibling does not.

use flume_wal::agent::Wiring;
use flume_wal::channel::Step;
use flume_wal::plan::Registry;
use harness::Config;
use wal::disk::sim::{Image, SimDisk};

use crate::scheduling::{put, wire};
use crate::simulated;

fn fan_out(optional: &str) -> Config {
    let source = format!("type = seq\nselector.optional = {optional}");
    let config = Config::new().source("r1", "c1 c2", &source);
    let config = config
        .channel("c1", "type = file")
        .channel("c2", "type = file");
    config.sink("k1", "c1", "type = null")
}

fn set_broken(disk: &SimDisk, is_broken: bool) {
    disk.machine().broken = is_broken.then(|| "/store/channels/c2".into());
}

fn pass_time(disk: &SimDisk, wiring: &mut Wiring, ms: u64) {
    for _ in 0..ms / 50 {
        disk.advance(50);
        while wiring.committers[0].step() == Step::Again {}
        while wiring.deliveries[0].1.step() == Step::Again {}
    }
}

/// The events that each channel has accepted, and those that the second has skipped.
fn books(wiring: &Wiring) -> [u64; 3] {
    let [first, second] = [0, 1].map(|index| wiring.channels[index].view().state().clone());
    [first.next, second.next, second.counters.skipped]
}

#[test]
fn an_optional_channel_is_skipped_while_its_disk_fails_and_counts_what_it_missed() {
    let (disk, mut wiring) = wire(fan_out("c2"));
    set_broken(&disk, true);
    put(&wiring, 0, 1);
    set_broken(&disk, false);
    pass_time(&disk, &mut wiring, 500);
    assert_eq!(
        books(&wiring),
        [1, 1, 0],
        "a moment's failure costs nothing"
    );

    set_broken(&disk, true);
    put(&wiring, 0, 2);
    pass_time(&disk, &mut wiring, 1500);
    assert!(put(&wiring, 0, 4).is_done());
    set_broken(&disk, false);
    pass_time(&disk, &mut wiring, 2500);
    put(&wiring, 0, 8);
    assert_eq!(books(&wiring), [15, 9, 6]);
}

#[test]
fn a_required_channel_whose_disk_fails_holds_up_its_source_but_not_its_siblings_sink() {
    let (disk, mut wiring) = wire(fan_out(""));
    put(&wiring, 0, 1);
    set_broken(&disk, true);
    put(&wiring, 0, 2);
    pass_time(&disk, &mut wiring, 5000);
    assert_eq!(books(&wiring), [1, 1, 0]);
    assert_eq!(wiring.channels[0].view().state().counters.delivered, 1);
}

/// By chance, the commit whose sync failed is whole on the device.
#[test]
fn a_round_that_one_log_has_voided_does_not_come_back_in_another() {
    let start =
        |disk: &SimDisk| simulated::wire(disk, &fan_out("").to_string(), &Registry::default());
    for seed in 0..16 {
        let disk = SimDisk::new(Image::default(), seed);
        let mut wiring = start(&disk);
        put(&wiring, 0, 1);
        set_broken(&disk, true);
        put(&wiring, 0, 2);
        pass_time(&disk, &mut wiring, 500);
        set_broken(&disk, false);
        assert_eq!(books(&start(&disk)), [1, 1, 0], "seed {seed}");
    }
}
