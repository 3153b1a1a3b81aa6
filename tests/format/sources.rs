//! The fixture's second store, which holds what TAILDIR, spooldir and the http source keep.
//!
//! Its input is made anew for each run, with other inodes, as on a volume that has been restored.

use std::fs;
use std::path::Path;

use flume_wal::inspect::Survey;
use harness::{Agent, Config, Http, Port, Scratch};
use wal::format::VERSION;

use crate::{fixture, unpack, write};

/// Its place in the fixture.
const STORE: &str = "sources";

/// The events that the input and one request make.
const FIRST_EVENTS: u64 = 3003;

struct Site {
    agent: Agent,
    port: Port,
    dir: Scratch,
}

impl Site {
    fn new(dir: Scratch) -> Site {
        let port = Port::free();
        // Positions hold absolute paths, and this one is the same on every machine.
        let taildir = "type = TAILDIR\nfilegroups = f\nfilegroups.f = /proc/self/cwd/logs/app.*\n\
                       positionFile = positions.json";
        let spooldir = "type = spooldir\nspoolDir = spool\ntrackingPolicy = tracker_dir";
        let http = port.source("http") + "idempotency.seconds = 9999999999";
        let config = Config::new()
            .source("tail", "c1", taildir)
            .source("spool", "c1", spooldir)
            .source("http", "c1", &http)
            .channel("c1", "type = file")
            .sink("k1", "c1", "type = null");
        let agent = Agent::new(env!("CARGO_BIN_EXE_flume-wal"), &dir, &config);
        let mut agent = agent.with_data_dir(dir.join(STORE));
        agent.wrap(&["env", "-C", dir.to_str().unwrap()]);
        let site = Site { agent, port, dir };
        site.put("logs/app.log.1", &lines(0..1000));
        site.put("logs/app.log.bak", &lines(1000..2000));
        site.put("logs/app.log", &lines(1000..2000));
        site.put("spool/done", b"done\n");
        site.put("spool/half", &[&lines(2000..3000)[..], b"\xff\n"].concat());
        site
    }

    fn put(&self, name: &str, bytes: &[u8]) {
        let path = self.dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Ships the files, posts a request under each of `keys`, and gives the events so far.
    fn run(&mut self, keys: &[&str]) -> u64 {
        self.agent.drain();
        self.agent.start();
        self.agent
            .wait_until("it listens", |_| self.port.connect().is_ok());
        for key in keys {
            let header = format!("Idempotency-Key: {key}");
            let mut client = Http::connect(&self.port).unwrap();
            assert_eq!(client.post(&[&header], br#"[{"body":"a"}]"#).unwrap(), 200);
        }
        self.agent.terminate();
        self.agent.drain();
        self.agent.books("c1").accepted_events
    }
}

fn lines(numbers: std::ops::Range<u64>) -> Vec<u8> {
    String::from_iter(numbers.map(|number| format!("{number:079}\n"))).into()
}

pub fn add_to_fixture(to: &Path) {
    let mut site = Site::new(Scratch::new());
    site.put("logs/app-vanished", b"a\n");
    site.agent.drain();
    fs::remove_file(site.dir.join("logs/app-vanished")).unwrap();
    assert_eq!(site.run(&["first"]), FIRST_EVENTS);
    let store = site.dir.join(STORE);
    let copy = |path: &Path, len: u64| {
        let mut bytes = fs::read(store.join(path)).unwrap();
        bytes.truncate(len as usize);
        write::file(&to.join(STORE).join(path), bytes);
    };
    copy(Path::new("manifest"), u64::MAX);
    let view = Survey::take(&store, &[])
        .unwrap()
        .logs
        .remove(0)
        .view
        .unwrap();
    // Beyond its end, a segment that was used before holds stale events.
    for (id, segment) in &view.state().segments {
        let path = Path::new("channels/c1").join(id.file_name());
        if store.join(&path).exists() {
            copy(&path, segment.end);
        }
    }
}

#[test]
fn the_sources_of_every_format_carry_on_where_they_were() {
    for version in 1..=VERSION {
        let dir = Scratch::new();
        unpack(&fixture(version), &dir);
        let mut site = Site::new(dir);
        assert_eq!(site.agent.books("c1").accepted_events, FIRST_EVENTS);
        site.put("spool/.flumespool/done.COMPLETED", b"");
        site.put("spool/half", &lines(2000..3001));
        site.put("logs/app.log", &lines(1000..2010));
        assert_eq!(site.run(&["first", "second"]), FIRST_EVENTS + 1 + 10 + 1);
    }
}
