//! The hdfs sink on the local disk, crashed at every step.
//!
//! It waits for its notes, so the log's writer needs a thread, and a seed does not fix the order
//! of all steps.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use flume_wal::agent::Wiring;
use flume_wal::channel::Step;
use flume_wal::event::BatchBuilder;
use flume_wal::plan::Registry;
use flume_wal::source::Put;
use harness::Config;
use wal::disk::sim::{Image, SimDisk};

use crate::simulated::wire;

const EVENTS: u64 = 24;

/// Runs three lives on one store, and tells at how many points it crashed them.
pub fn run(seed: u64) -> u64 {
    let mut rng = Rng::with_seed(seed);
    let (mut image, mut crashes) = (accept_events(&mut rng), 0);
    for _ in 0..3 {
        let disk = SimDisk::new(image, rng.u64(..));
        let wiring = start(&disk);
        disk.machine().history = Some(Vec::new());
        disk.machine().fail_one_in = [0, 0, 40][rng.usize(..3)];
        deliver(&disk, wiring);
        let mut moments = disk.machine().history.take().unwrap();
        moments.push(disk.machine().image.clone());
        for moment in &moments {
            check(crash(moment.clone(), &mut rng), &mut rng);
            crashes += 1;
        }
        image = crash(moments.swap_remove(rng.usize(..moments.len())), &mut rng);
    }
    crashes
}

fn start(disk: &SimDisk) -> Wiring {
    let sink = "type = hdfs\nhdfs.path = file:///out/%{key}\nhdfs.fileType = DataStream
        hdfs.rollCount = 5\nhdfs.rollSize = 0\nhdfs.rollInterval = 1\nhdfs.threadsPoolSize = 1
        hdfs.maxOpenFiles = 2";
    let config = Config::new()
        .source("r1", "c1", "type = seq")
        .channel("c1", "type = file")
        .sink("k1", "c1", sink);
    wire(disk, &config.to_string(), &Registry::default())
}

fn accept_events(rng: &mut Rng) -> Image {
    let disk = SimDisk::new(Image::default(), rng.u64(..));
    let (wiring, mut batch) = (start(&disk), BatchBuilder::default());
    for number in 0..EVENTS {
        let key = ["a", "a", "a", "b", "b", "c"][rng.usize(..6)];
        batch.push(number.to_string().as_bytes()).header("key", key);
    }
    let put = Put {
        batches: vec![batch.finish(0)],
        positions: Vec::new(),
    };
    let receipt = wiring.sources[0].1.put(put).unwrap();
    wiring.committers[0].close();
    receipt.wait().unwrap();
    disk.machine().image.clone()
}

/// Runs the sink until all is delivered and it has nothing more to do.
fn deliver(disk: &SimDisk, mut wiring: Wiring) {
    let (committer, channel) = (wiring.committers[0].clone(), wiring.channels[0].clone());
    let writer = committer.clone();
    let (stop, stopped) = std::sync::mpsc::channel::<()>();
    let clock = disk.clone();
    let writing = std::thread::spawn(move || {
        while stopped.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty) {
            match writer.step() {
                Step::Wait(Some(_)) => clock.advance(10),
                _ => std::thread::yield_now(),
            }
        }
    });
    for round in 0.. {
        assert!(round < 10_000, "the sink does not finish");
        let step = wiring.deliveries[0].1.step();
        let is_drained = channel.view().state().pending.is_empty();
        match step {
            Step::Wait(None) if is_drained => break,
            Step::Wait(None) => channel.commit(Vec::new()).wait().unwrap(),
            Step::Wait(Some(_)) => disk.advance(500),
            _ => {}
        }
    }
    drop(stop);
    writing.join().unwrap();
    committer.close();
}

/// A kill or a power cut, after which a job may take the finished files away.
fn crash(mut image: Image, rng: &mut Rng) -> Image {
    if rng.bool() {
        image.lose_power(rng);
    }
    if rng.u8(..3) == 0 {
        for file in files(&image, "/out")
            .iter()
            .filter(|file| !is_temporary(file))
        {
            let carried = Path::new("/carried").join(file.strip_prefix("/out").unwrap());
            assert!(image.read(&carried).is_err(), "{file:?} came twice");
            image.carry_off(file, &carried).unwrap();
        }
    }
    image
}

/// After a restart and a last power cut, each event is in one finished file, and no other is left.
fn check(image: Image, rng: &mut Rng) {
    let disk = SimDisk::new(image, rng.u64(..));
    deliver(&disk, start(&disk));
    let mut image = disk.machine().image.clone();
    image.lose_power(rng);
    let mut by_key = BTreeMap::<_, Vec<u64>>::new();
    let mut all = [files(&image, "/out"), files(&image, "/carried")].concat();
    all.sort_by_key(|file| file.file_name().map(ToOwned::to_owned));
    for file in all {
        let text = String::from_utf8(image.read(&file).unwrap()).unwrap();
        assert!(
            !is_temporary(&file) && text.ends_with('\n'),
            "{file:?} is left with {text:?}"
        );
        let key = file.parent().unwrap().file_name().unwrap().to_owned();
        by_key
            .entry(key)
            .or_default()
            .extend(text.lines().map(|line| line.parse::<u64>().unwrap()));
    }
    assert!(
        by_key.values().all(|numbers| numbers.is_sorted()),
        "{by_key:?}"
    );
    let mut numbers = Vec::from_iter(by_key.into_values().flatten());
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..EVENTS));
}

fn files(image: &Image, top: &str) -> Vec<PathBuf> {
    let buckets = image.children(Path::new(top));
    buckets
        .iter()
        .flat_map(|bucket| image.children(bucket))
        .collect()
}

fn is_temporary(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "tmp")
}
