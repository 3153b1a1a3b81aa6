//! One seed's story: a few lives, each checked at every step and then ended at one of them.

use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use wal::disk::sim::{Image, SimDisk};

use crate::layout::{CHANNELS, Layout};
use crate::life::{Life, STORE};
use crate::model::{self, Known};

const LIVES: usize = 5;

/// What is checked: the storage at one step, and what was known then.
type Moment = (Image, Arc<Known>);

/// Runs the story of `seed`, checks every `stride`th moment, and tells how many that were.
pub fn run(seed: u64, stride: usize) -> u64 {
    let mut rng = Rng::with_seed(seed);
    let (mut image, mut known) = (Image::default(), Known::default());
    let mut crashes = 0;
    for _ in 0..LIVES {
        let unchanged = known.layouts.last().filter(|_| rng.bool()).cloned();
        known
            .layouts
            .push(unchanged.unwrap_or_else(|| Layout::random(&mut rng)));
        known.opened = false;
        let (mut moments, sealed) = live(image, known, &mut rng);
        for (image, known) in moments.iter().rev().step_by(stride) {
            model::check(&crash(image.clone(), &mut rng), known, &mut rng);
            crashes += 1;
        }

        let last = moments.len() - 1;
        let ending = [
            last,
            rng.usize(..=last),
            rng.usize(..=last),
            rng.usize(..=last.min(25)),
        ][rng.usize(..4)];
        let (ended, then) = moments.swap_remove(ending);
        (image, known) = (crash(ended, &mut rng), Arc::unwrap_or_clone(then));
        if sealed && ending == last && rng.bool() {
            decay(&mut image, &mut known, &mut rng);
        }
    }
    crashes
}

/// A kill, or a power cut.
fn crash(mut image: Image, rng: &mut Rng) -> Image {
    if rng.u8(..5) >= 2 {
        image.lose_power(rng);
    }
    image
}

/// Runs one life to its end, and gives every moment of it, and whether it stopped cleanly.
fn live(image: Image, mut known: Known, rng: &mut Rng) -> (Vec<Moment>, bool) {
    let disk = SimDisk::new(image, rng.u64(..));
    disk.advance(1000);
    let fail_one_in = [0, 0, 60, 15][rng.usize(..4)];
    disk.machine().history = Some(Vec::new());
    let mut moments = Vec::new();
    let mut note = |known: &Known| {
        let (images, known) = (
            disk.machine().history.replace(Vec::new()),
            Arc::new(known.clone()),
        );
        moments.extend(
            images
                .into_iter()
                .flatten()
                .map(|image| (image, known.clone())),
        );
    };

    let layout = known.layouts.last().unwrap().clone();
    let start = |failing: u32| {
        disk.machine().fail_one_in = failing;
        Life::start(&disk, &layout, known.layouts.len(), &known.checkpoints)
    };
    let mut life = start(fail_one_in)
        .or_else(|_| start(0))
        .expect("it starts unaided");
    note(&known);
    known.opened = true;

    disk.machine().fail_one_in = fail_one_in;
    let mut sinks_are_up = true;
    for _ in 0..rng.usize(10..250) {
        life.act(rng, sinks_are_up);
        note(&known);
        learn(&mut known, &life);
        match rng.u8(..60) {
            0 => sinks_are_up = !sinks_are_up,
            1 => {
                _ = disk
                    .machine()
                    .image
                    .hog([None, None, Some("/store"), Some("/out")][rng.usize(..4)].map(Path::new))
            }
            2 => take_checkpoint(&mut known, &life, rng),
            3..12 => carry_off_rolled_files(&mut disk.machine().image),
            _ => {}
        }
    }
    let stops = rng.bool();
    if stops {
        life.stop();
    }
    note(&known);
    learn(&mut known, &life);
    moments.push((disk.machine().image.clone(), Arc::new(known)));
    let was_hogged = moments
        .iter_mut()
        .fold(false, |was, (image, _)| was | image.hog(None));
    (moments, stops && fail_one_in == 0 && !was_hogged)
}

fn learn(known: &mut Known, life: &Life) {
    for (known, acked) in known.acked.iter_mut().zip(life.acked) {
        *known = acked.max(*known);
    }
}

/// sled may later give this checkpoint, however old it is by then, whole or not.
fn take_checkpoint(known: &mut Known, life: &Life, rng: &mut Rng) {
    let channel = rng.choice(&life.wiring.channels).unwrap();
    let mut bytes = wal::checkpoint::capture(channel.view());
    if rng.u8(..4) == 0 {
        *rng.choice(&mut bytes).unwrap() ^= 1 << rng.u8(..8);
    }
    known
        .checkpoints
        .insert(channel.name().to_owned(), Arc::new(bytes));
}

/// A job takes away each sink's files but the newest, as users' jobs do.
fn carry_off_rolled_files(image: &mut Image) {
    let channels = image.children(Path::new("/out"));
    for sink in channels
        .iter()
        .flat_map(|channel| image.children(channel))
        .collect::<Vec<_>>()
    {
        for file in model::in_order(image.children(&sink)).iter().rev().skip(1) {
            let carried = Path::new("/carried").join(file.strip_prefix("/out").unwrap());
            image.carry_off(file, &carried).unwrap();
        }
    }
}

/// Flips one bit of something that a stopped agent has stored.
fn decay(image: &mut Image, known: &mut Known, rng: &mut Rng) {
    let channel = rng.usize(..CHANNELS);
    let mut files = image.children(&Path::new(STORE).join(format!("channels/c{channel}")));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "seg"));
    let is_in_use = known.layouts.last().unwrap().channels[channel].is_some();
    let file = match rng
        .choice(files)
        .filter(|_| is_in_use && !known.flipped[channel])
    {
        Some(segment) => {
            known.flipped[channel] = true;
            segment
        }
        None => Path::new(STORE).join("manifest"),
    };
    // Most of a segment is padding, which nobody reads.
    let bytes = image.read(&file).unwrap();
    let used: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
    if let Some(at) = rng.choice(used) {
        image.flip(&file, at as u64, rng.u8(..8)).unwrap();
    }
}
