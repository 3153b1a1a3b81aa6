//! A file whose format has a header.

use std::path::Path;

use fastrand::Rng;
use flume_wal::channel::Step;
use harness::Config;

use crate::scheduling::wire;

#[test]
fn the_header_of_a_file_with_no_event_outlasts_a_power_cut() {
    let sink = "type = file_roll\nsink.directory = /out\nsink.serializer = avro_event";
    let (disk, mut wiring) = wire(
        Config::new()
            .channel("c1", "type = file")
            .sink("k1", "c1", sink),
    );
    // The sink waits for its notes to be committed.
    let committer = wiring.committers[0].clone();
    let writer = std::thread::spawn(move || committer.run());
    while wiring.deliveries[0].1.step() == Step::Again {}
    wiring.committers[0].stop();
    writer.join().unwrap();

    let image = disk.machine().image.clone();
    let file = &image.children(Path::new("/out"))[0];
    let header = image.read(file).unwrap();
    assert!(header.starts_with(b"Obj\x01"));
    for seed in 0..50 {
        let mut cut = image.clone();
        cut.lose_power(&mut Rng::with_seed(seed));
        assert!(cut.read(file).unwrap() == header, "a promise was broken");
    }
}
