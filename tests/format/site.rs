//! An agent with one channel, whose store goes into the fixture or comes from it.

use std::fs::{self, File};
use std::path::Path;

use flume_wal::inspect::Survey;
use harness::{Agent, Config, Scratch, files_under};
use wal::State;

use crate::{BINARY, fixture, put, unpack};

/// The site's directory, as its agent sees it. A store holds absolute paths, and this one is the
/// same on every machine.
pub const HERE: &str = "/proc/self/cwd";

const BLOCK_BYTES: u64 = 4096;

pub struct Site {
    pub agent: Agent,
    pub dir: Scratch,
}

/// The source `r1`, the channel `c1` and the sink `k1`.
pub fn flow(source: &str, sink: &str) -> Config {
    Config::new()
        .source("r1", "c1", source)
        .channel("c1", "type = file")
        .sink("k1", "c1", sink)
}

impl Site {
    pub fn new(config: &Config) -> Site {
        let dir = Scratch::new();
        let mut agent = Agent::new(BINARY, &dir, config);
        agent.wrap(&["env", "-C", dir.to_str().unwrap()]);
        Site { agent, dir }
    }

    /// With the files of that part of the fixture. They have other inodes now, as on a volume that
    /// has been restored.
    pub fn restored(version: u32, part: &str, config: &Config) -> Site {
        let site = Site::new(config);
        unpack(&fixture(version, part), &site.dir);
        let verified = site.agent.run("verify", &[]);
        assert_eq!(verified.code, Some(0), "{verified:?}");
        site
    }

    pub fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        put(&self.dir.join(name), bytes);
    }

    pub fn state(&self) -> State {
        state_of(self.agent.data_dir())
    }

    /// Copies what the stopped agent's store needs, to become a part of the fixture.
    pub fn save(&self, to: &Path) {
        let copy = |path: &Path, len: u64| {
            if let Ok(mut bytes) = fs::read(self.agent.data_dir().join(path)) {
                bytes.truncate(len as usize);
                put(&to.join("data").join(path), bytes);
            }
        };
        copy(Path::new("manifest"), u64::MAX);
        // Beyond its end, a segment that was used before holds stale events.
        for (id, segment) in &self.state().segments {
            copy(&Path::new("channels/c1").join(id.file_name()), segment.end);
        }
    }

    /// As [`save`](Self::save), as if it had been killed after the last commit that `is_it`.
    pub fn save_as_of(&self, to: &Path, is_it: impl Fn(&State) -> bool) {
        self.save(to);
        let store = to.join("data");
        while !is_it(&state_of(&store)) {
            let newest = files_under(&store.join("channels")).pop();
            let newest = newest.expect("no commit is it");
            match newest.metadata().unwrap().len() - BLOCK_BYTES {
                0 => fs::remove_file(newest),
                len => File::options()
                    .write(true)
                    .open(newest)
                    .unwrap()
                    .set_len(len),
            }
            .unwrap();
        }
    }
}

pub fn state_of(store: &Path) -> State {
    let log = Survey::take(store, &[]).unwrap().logs.remove(0);
    log.view.unwrap().state().clone()
}
