//! The tailing engine without an agent: the test sets its clock, and plays its log.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flume_wal::config::Value;
use flume_wal::event::Batch;
use flume_wal::source::tail::{Engine, Options, Pattern};
use flume_wal::source::watch::Watcher;
use flume_wal::source::{Put, Saved};
use harness::Scratch;

pub struct Follower {
    options: Arc<Options>,
    engine: Engine,
    now: Instant,
    watched: bool,
    puts: Vec<Put>,
    /// How many of `puts` a crash cannot take back.
    durable: usize,
    pub problems: Vec<String>,
}

pub fn options(dir: &Path, pattern: &str) -> Options {
    Options::new([Pattern::parse(&format!("{}/{pattern}", dir.display())).unwrap()])
}

impl Follower {
    /// One that learns of changes only when it scans.
    pub fn new(dir: &Path, pattern: &str) -> Follower {
        Follower::with(options(dir, pattern), false)
    }

    pub fn with(options: Options, watched: bool) -> Follower {
        let (options, now) = (Arc::new(options), Instant::now());
        let engine = start(&options, &Saved::new(), watched, now);
        Follower {
            options,
            engine,
            now,
            watched,
            puts: Vec::new(),
            durable: 0,
            problems: Vec::new(),
        }
    }

    pub fn scan(&mut self) {
        self.engine.scan(self.now);
    }

    /// Takes one put of at most about `events`.
    pub fn step(&mut self, events: usize) {
        self.engine.notice(self.now);
        self.puts.extend(self.engine.step(self.now, events));
        let problems = self.engine.take_problems().into_iter();
        self.problems.extend(problems.filter_map(|(_, text)| text));
    }

    pub fn let_pass(&mut self, span: Duration) {
        self.now += span;
    }

    /// Scans, and reads all that can be read without more being written.
    #[track_caller]
    pub fn catch_up(&mut self) {
        self.scan();
        for _ in 0..100_000 {
            self.step(usize::MAX);
            if self.engine.is_caught_up() {
                return self.commit();
            }
            self.now = self.now.max(self.engine.next_step().unwrap());
        }
        panic!("the engine never comes to rest");
    }

    /// Lets `seconds` pass, with nothing written, and catches up all along.
    pub fn idle(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.catch_up();
            self.let_pass(Duration::from_secs(1));
        }
        self.catch_up();
    }

    pub fn commit(&mut self) {
        self.durable = self.puts.len();
    }

    /// Starts again, with up to `lost` of the latest puts not having become durable.
    pub fn crash(&mut self, lost: usize) {
        self.puts
            .truncate(self.puts.len().saturating_sub(lost).max(self.durable));
        self.commit();
        self.engine = start(&self.options, &self.saved(), self.watched, self.now);
    }

    pub fn saved(&self) -> Saved {
        let mut saved = Saved::new();
        for (key, value) in self.puts.iter().flat_map(|put| put.positions.clone()) {
            match value {
                Some(value) => saved.insert(key, value),
                None => saved.remove(&key),
            };
        }
        saved
    }

    pub fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.puts.iter().flat_map(|put| &put.batches)
    }

    pub fn bodies(&self) -> Vec<String> {
        let events = self.batches().flat_map(Batch::events);
        events
            .map(|event| String::from_utf8_lossy(event.body()).into())
            .collect()
    }

    /// The events are exactly the lines of `text`.
    #[track_caller]
    pub fn assert_shipped(&self, text: &[u8]) {
        let (bodies, text) = (self.bodies(), String::from_utf8_lossy(text));
        assert_eq!(bodies.len(), text.lines().count());
        assert!(bodies.iter().eq(text.lines()));
    }

    /// The bodies in any order, as one text.
    pub fn sorted(&self) -> String {
        let mut bodies = self.bodies();
        bodies.sort();
        bodies.join(" ")
    }

    /// The value of the header `name` in each event.
    pub fn headers(&self, name: &str) -> Vec<&str> {
        let events = self.batches().flat_map(Batch::events);
        events
            .map(|event| event.header(name).unwrap_or("-"))
            .collect()
    }
}

fn start(options: &Arc<Options>, saved: &Saved, watched: bool, now: Instant) -> Engine {
    let watcher = if watched {
        Watcher::new(|| ())
    } else {
        Watcher::blind()
    };
    let mut engine = Engine::new(options.clone(), saved, watcher, now).unwrap();
    engine.scan(now);
    engine
}

/// A directory of logs.
pub struct Logs {
    pub dir: Scratch,
}

impl Logs {
    pub fn new() -> Logs {
        Logs {
            dir: Scratch::new(),
        }
    }

    /// A follower that has caught up with the files that match `pattern`.
    pub fn follow(&self, pattern: &str) -> Follower {
        self.follow_with(pattern, |_| ())
    }

    pub fn follow_with(&self, pattern: &str, change: impl FnOnce(&mut Options)) -> Follower {
        let mut options = options(&self.dir, pattern);
        change(&mut options);
        let mut follower = Follower::with(options, false);
        follower.catch_up();
        follower
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        crate::site::append(&self.path(name), bytes.as_ref());
    }

    /// Truncates the file first.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn copy(&self, from: &str, to: &str) {
        self.write(to, std::fs::read(self.path(from)).unwrap());
    }

    pub fn remove(&self, name: &str) {
        std::fs::remove_file(self.path(name)).unwrap();
    }

    /// As log4j2 does it, which does not keep the file's time.
    pub fn compress(&self, name: &str) {
        let text = std::fs::read(self.path(name)).unwrap();
        self.write(&format!("{name}.gz"), crate::site::gzip(&text));
        self.remove(name);
    }

    /// Waits until a file that is written now gets a later time than any before it.
    pub fn tick(&self) {
        let (clock, now) = (self.path("clock"), std::time::SystemTime::now());
        harness::wait_until("the time of files moves on", || {
            std::fs::write(&clock, "").unwrap();
            let modified = clock.metadata().unwrap().modified().unwrap();
            std::fs::remove_file(&clock).unwrap();
            modified > now
        });
    }

    pub fn rename(&self, from: &str, to: &str) {
        std::fs::rename(self.path(from), self.path(to)).unwrap();
    }
}
