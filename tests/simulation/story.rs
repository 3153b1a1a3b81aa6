//! One seed's story: a few lives, each checked at every step and then ended at one of them.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use wal::SegmentId;
use wal::disk::sim::{Image, SimDisk};
use wal::disk::{Disk, Open};
use wal::format::{Kind, Scanner};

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
        for _ in 0..if sealed { 2 + 30 / stride } else { 0 } {
            let (mut image, mut known) = (moments[last].0.clone(), Known::clone(&moments[last].1));
            decay(&mut image, &mut known, &mut rng);
            model::check(&image, &known, &mut rng);
        }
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
            1 => disk
                .machine()
                .image
                .hog([None, None, Some("/store"), Some("/out")][rng.usize(..4)].map(Path::new)),
            2 => take_checkpoint(&mut known, &life, rng),
            12 => {
                let log = format!("{STORE}/channels/c{}", rng.usize(..2 * CHANNELS));
                disk.machine().broken = Some(log.into());
            }
            3..12 => carry_off_rolled_files(&mut disk.machine().image),
            _ => {}
        }
    }
    let stops = rng.bool();
    // Only a stop that the disk lets through is sure to seal the logs.
    let seals = stops && rng.u8(..4) > 0;
    if seals {
        disk.machine().fail_one_in = 0;
        disk.machine().broken = None;
        disk.machine().image.hog(None);
        disk.advance(3000);
    }
    if stops {
        life.stop();
    }
    note(&known);
    learn(&mut known, &life);
    moments.push((disk.machine().image.clone(), Arc::new(known)));
    moments.iter_mut().for_each(|(image, _)| image.hog(None));
    (moments, seals)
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
    let channels = known
        .layouts
        .last()
        .unwrap()
        .channels()
        .map(|(channel, _)| channel);
    let unharmed: Vec<_> = channels
        .filter(|&channel| !known.flipped[channel])
        .collect();
    let (file, bytes) = match rng.choice(unharmed).filter(|_| rng.u8(..10) > 0) {
        Some(channel) => {
            known.flipped[channel] = true;
            any_frame(
                image,
                &Path::new(STORE).join(format!("channels/c{channel}")),
                rng,
            )
        }
        None => {
            // Without the manifest, nothing can tell that a log is absent.
            known.opened = false;
            let manifest = Path::new(STORE).join("manifest");
            let len = image.read(&manifest).unwrap().len() as u64;
            (manifest, 0..len)
        }
    };
    image.flip(&file, rng.u64(bytes), rng.u8(..8)).unwrap();
}

/// The header or the payload of a frame of the log in `dir`. Each kind is as likely as another.
fn any_frame(image: &Image, dir: &Path, rng: &mut Rng) -> (PathBuf, Range<u64>) {
    let disk = SimDisk::new(image.clone(), 0);
    let mut frames = Vec::new();
    for segment in disk
        .list(dir)
        .unwrap()
        .iter()
        .filter_map(|name| SegmentId::parse(name))
    {
        let mut scanner = Scanner::open(&disk, dir, segment, Open::Read).unwrap();
        let first = scanner.next_frame(0).unwrap();
        let all = std::iter::successors(first, |last| scanner.next_frame(last.next_at()).unwrap());
        frames.extend(all.map(|frame| (segment, frame)));
    }
    let kind = [Kind::Record, Kind::Snapshot, Kind::Events][rng.usize(..3)];
    if frames.iter().any(|(_, frame)| frame.kind == kind) {
        frames.retain(|(_, frame)| frame.kind == kind);
    }
    let (segment, frame) = rng.choice(frames).unwrap();
    let (payload, len) = (frame.payload_at(), frame.len as u64);
    let bytes = if rng.bool() {
        frame.at..payload
    } else {
        payload..payload + len
    };
    (dir.join(segment.file_name()), bytes)
}
