//! Random writes, rotations and crashes, against the model "every line once, in order".
//!
//! The engine runs between any two system calls of a rotation, or not at all for several.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use harness::Scratch;

use crate::follower::{Follower, options};
use crate::site::{SUFFIXES, append, pack};

/// Stories that took thousands of runs to find. They hold for as long as [`World`] draws as it does.
const ONCE_FAILED: [u64; 8] = [
    1000374, 1000407, 1001025, 2001175, 3001566, 4001423, 5001864, 5003488,
];

struct World {
    rng: Rng,
    dir: Scratch,
    follower: Follower,
    /// While it is down, the engine does nothing.
    down: bool,
    copies: bool,
    suffix: &'static str,
    banner: String,
    /// The rotated files of the log, newest first, and whether each is compressed.
    generations: Vec<bool>,
    banners: usize,
    lines: u64,
    /// Lines that were written between a copy and its truncation, which nothing can save.
    doomed: BTreeSet<u64>,
    replaced: Vec<File>,
    story: Vec<String>,
}

#[test]
fn random_rotations_and_crashes_neither_lose_nor_repeat_a_line() {
    let first = match std::env::var("MODEL_SEED") {
        Ok(seed) => seed.parse().unwrap(),
        Err(_) => harness::rng().u64(..u64::MAX / 2),
    };
    let run = |seed| {
        let mut world = World::new(seed);
        (0..5 + seed % 30).for_each(|_| world.act());
        let fault = world.fault()?;
        println!("MODEL_SEED={seed}\n{}\n{fault}\n", world.story.join("\n"));
        Some(seed)
    };
    let seeds = (first..first + harness::scaled(150)).chain(ONCE_FAILED);
    assert_eq!(Vec::from_iter(seeds.filter_map(run)), [0; 0]);
}

impl World {
    fn new(seed: u64) -> World {
        let mut rng = Rng::with_seed(seed);
        let dir = Scratch::new();
        let (copies, watched) = (rng.bool(), rng.bool());
        let pattern = ["app.log", "app.log.*"][rng.usize(..2)];
        // A program that does not know of a truncation writes no new banner after it.
        let banner_lines = if copies {
            0
        } else {
            [0, 1, 200][rng.usize(..3)]
        };
        let banner = "# the same in every file\n".repeat(banner_lines);
        append(&dir.join("app.log"), banner.as_bytes());
        let mut follower = Follower::with(options(&dir, pattern), watched);
        follower.catch_up();
        follower.let_pass(Duration::from_secs(2));
        let story = vec![format!(
            "{pattern}, copies {copies}, watched {watched}, banner {banner_lines}"
        )];
        let (generations, doomed) = (Vec::new(), BTreeSet::new());
        World {
            rng,
            dir,
            follower,
            down: false,
            copies,
            // Unlike gzip's, its text appears in large blocks. The others are slow to make.
            suffix: SUFFIXES
                .get(1)
                .filter(|_| seed.is_multiple_of(4))
                .unwrap_or(&"gz"),
            banner,
            generations,
            banners: 1,
            lines: 0,
            doomed,
            replaced: Vec::new(),
            story,
        }
    }

    fn act(&mut self) {
        match self.rng.u32(..16) {
            0..6 => self.write("app.log"),
            6..9 => self.rotate(),
            9..11 => self.compress(),
            11 => self.back_up(),
            12 => self.expire(),
            13 => self.replace(),
            _ => {
                self.down = !self.down;
                self.tell(if self.down { "down" } else { "up" });
                if !self.down {
                    self.follower.crash(self.rng.usize(..4));
                }
            }
        }
    }

    /// Gives the engine its chance.
    fn tell(&mut self, what: &str) {
        // File times have the grain of a clock tick, and real rotations are further apart.
        let clock = self.dir.join("clock");
        append(&clock, b".");
        clock.metadata().unwrap();
        append(&clock, b".");
        let mut line = what.to_owned();
        if !self.down && self.rng.u32(..3) == 0 {
            line += ", scan";
            self.follower.scan();
        }
        for _ in 0..if self.down { 0 } else { self.rng.u32(..3) } {
            let events = [1, 20, usize::MAX][self.rng.usize(..3)];
            line += &format!(", step {}", events as isize);
            self.follower
                .let_pass(Duration::from_millis(self.rng.u64(..30)));
            self.follower.step(events);
        }
        self.story.push(line);
    }

    fn text(&mut self) -> Vec<u8> {
        let count = [1, 3, 60, 600][self.rng.usize(..4)];
        self.lines += count;
        let line = |number| format!("{number} {}\n", "x".repeat(20 + number as usize % 170));
        (self.lines - count..self.lines)
            .flat_map(|it| line(it).into_bytes())
            .collect()
    }

    fn write(&mut self, name: &str) {
        let text = self.text();
        let (first, second) = text.split_at(self.rng.usize(..=text.len()));
        for piece in [first, second] {
            append(&self.dir.join(name), piece);
            self.tell(&format!(
                "{} bytes to {name}, up to line {}",
                piece.len(),
                self.lines
            ));
        }
    }

    fn generation(&self, number: usize, compressed: bool) -> PathBuf {
        let plain = self.dir.join(format!("app.log.{number}"));
        plain.with_added_extension(if compressed { self.suffix } else { "" })
    }

    fn rotate(&mut self) {
        for (index, compressed) in self.generations.clone().into_iter().enumerate().rev() {
            let [from, to] = [1, 2].map(|step| self.generation(index + step, compressed));
            fs::rename(from, to).unwrap();
            self.tell(&format!("shift {}", index + 1));
        }
        self.generations.insert(0, false);
        let (head, first) = (self.dir.join("app.log"), self.generation(1, false));
        if self.copies {
            self.write_in_two(&first, &fs::read(&head).unwrap());
            if self.rng.u32(..3) == 0 {
                let from = self.lines;
                self.write("app.log");
                self.doomed.extend(from..self.lines);
            }
            File::create(&head).unwrap();
            return self.tell("truncate");
        }
        fs::rename(&head, &first).unwrap();
        self.tell("rename");
        if self.rng.bool() {
            append(&head, b"");
            self.tell("create");
        }
        if self.rng.bool() {
            self.write("app.log.1");
        }
        append(&head, self.banner.as_bytes());
        self.banners += 1;
        self.tell("reopen");
    }

    fn write_in_two(&mut self, path: &Path, bytes: &[u8]) {
        let (first, second) = bytes.split_at(self.rng.usize(..=bytes.len()));
        for piece in [&[], first, second] {
            append(path, piece);
            self.tell(&format!(
                "{} bytes to {:?}",
                piece.len(),
                path.file_name().unwrap()
            ));
        }
    }

    /// As gzip does it, which keeps the file's time.
    fn compress(&mut self) {
        let Some(index) = self.generations.iter().rposition(|compressed| !compressed) else {
            return;
        };
        let (plain, packed) = (
            self.generation(index + 1, false),
            self.generation(index + 1, true),
        );
        self.write_in_two(&packed, &pack(self.suffix, &fs::read(&plain).unwrap()));
        let modified = plain.metadata().unwrap().modified().unwrap();
        File::open(&packed).unwrap().set_modified(modified).unwrap();
        fs::remove_file(plain).unwrap();
        self.generations[index] = true;
        self.tell("remove the plain file");
    }

    fn back_up(&mut self) {
        let backup = self.dir.join("app.log.bak");
        if !backup.exists() {
            self.write_in_two(&backup, &fs::read(self.dir.join("app.log")).unwrap());
        }
    }

    /// As `sed -i` or rsync does it.
    fn replace(&mut self) {
        let (head, temporary) = (self.dir.join("app.log"), self.dir.join("next"));
        fs::copy(&head, &temporary).unwrap();
        append(&temporary, &self.text());
        // A number that came back under the same name would say that the file was deleted.
        self.replaced.push(File::open(&head).unwrap());
        fs::rename(temporary, head).unwrap();
        self.tell(&format!("replace, up to line {}", self.lines));
    }

    /// Deletes the oldest file, once it is shipped. That frees its inode for the next.
    fn expire(&mut self) {
        if self.down || self.generations.is_empty() {
            return;
        }
        self.follower.catch_up();
        let number = self.generations.len();
        let compressed = self.generations.remove(number - 1);
        fs::remove_file(self.generation(number, compressed)).unwrap();
        self.tell("catch up, expire");
    }

    fn fault(&mut self) -> Option<String> {
        self.follower.idle(7);
        self.follower.crash(0);
        self.follower.idle(7);
        let bodies = self.follower.bodies();
        let (banners, lines): (Vec<_>, Vec<_>) = bodies.iter().partition(|it| it.starts_with('#'));
        let number = |line: &&String| {
            let (number, padding) = line.split_once(' ')?;
            number
                .parse::<u64>()
                .ok()
                .filter(|it| padding.len() == 20 + *it as usize % 170)
        };
        let Some(found) = lines.iter().map(number).collect::<Option<Vec<u64>>>() else {
            return Some("a line is garbled".into());
        };
        let arrived: BTreeSet<_> = found.iter().collect();
        let due = (0..self.lines).filter(|it| arrived.contains(it) || !self.doomed.contains(it));
        let (found, due) = (runs(found.iter().copied()), runs(due));
        let repeats_banner = banners.len() > self.banners * self.banner.lines().count();
        let banners = banners.len();
        (found != due || repeats_banner)
            .then(|| format!("got {found:?} and {banners} banner lines, not {due:?}"))
    }
}

/// Consecutive numbers as ranges, which make a failure readable.
fn runs(numbers: impl Iterator<Item = u64>) -> Vec<std::ops::Range<u64>> {
    let mut runs: Vec<std::ops::Range<u64>> = Vec::new();
    for number in numbers {
        match runs.last_mut() {
            Some(run) if run.end == number => run.end += 1,
            _ => runs.push(number..number + 1),
        }
    }
    runs
}
