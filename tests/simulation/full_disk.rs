//! A disk that another program fills and keeps full.

use std::path::Path;

use fastrand::Rng;
use wal::disk::sim::{Image, SimDisk};

use crate::layout::{ChannelLayout, Layout};
use crate::life::{Checkpoints, Life};
use crate::model::{self, Known};

/// Builds a backlog, fills the store's disk, and crashes again and again, mostly while starting.
/// It must always start, must drain, and must take events again once there is room.
pub fn run(seed: u64) -> u64 {
    let mut rng = Rng::with_seed(seed);
    let mut layout = Layout::random(&mut rng);
    for own in layout.channels.iter_mut().flatten() {
        *own = ChannelLayout {
            sinks: vec![0],
            capacity: None,
            ..*own
        };
    }
    let start = |disk: &SimDisk, life| {
        Life::start(disk, &layout, life, &Checkpoints::new()).expect("it starts on a full disk")
    };
    let disk = SimDisk::new(Image::default(), seed);
    let mut life = start(&disk, 0);
    (0..400).for_each(|_| life.act(&mut rng, false));
    let mut image = disk.machine().image.clone();
    image.sync_all();
    image.hog(Some(Path::new("/store")));

    let lives = 30;
    for number in 1..=lives {
        let disk = SimDisk::new(image, rng.u64(..));
        disk.advance(1000);
        disk.machine().history = Some(Vec::new());
        let mut life = start(&disk, number);
        let actions = if rng.u8(..4) == 0 { 40 } else { 0 };
        (0..actions).for_each(|_| life.act(&mut rng, true));
        image = rng.choice(disk.machine().history.take().unwrap()).unwrap();
        if rng.bool() {
            image.lose_power(&mut rng);
        }
    }

    let disk = SimDisk::new(image, rng.u64(..));
    disk.advance(1000);
    let mut last = start(&disk, lives + 1);
    last.settle();
    for channel in &last.wiring.channels {
        assert!(
            channel.view().state().pending.is_empty(),
            "{} does not drain on a full disk",
            channel.name()
        );
    }
    let before: u64 = last.positions().iter().sum();
    (0..20).for_each(|_| last.feed(&mut rng));
    last.settle();
    disk.machine().image.hog(None);
    last.settle();
    assert!(
        last.positions().iter().sum::<u64>() > before,
        "intake does not resume"
    );

    let acked = std::array::from_fn(|source| life.acked[source].max(last.acked[source]));
    let known = Known {
        layouts: vec![layout.clone()],
        acked,
        ..Known::default()
    };
    let image = disk.machine().image.clone();
    model::check(&image, &known, &mut rng);
    lives as u64
}
