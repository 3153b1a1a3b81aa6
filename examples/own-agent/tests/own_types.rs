//! The crash suite that the built-in types pass, on this agent's own.

use std::path::{Path, PathBuf};
use std::{fs, io};

use harness::{Agent, Config, KillLoop, Readback, Scratch, TailedFile, files_under};

const BINARY: &str = env!("CARGO_BIN_EXE_own-agent");

/// How the suite reads what the sink has delivered. For the source it has a `Feed` that fits.
struct Parcels(PathBuf);

impl Parcels {
    fn files(&self) -> Vec<PathBuf> {
        let mut files = files_under(&self.0);
        files.retain(|file| !file.file_name().unwrap().to_string_lossy().starts_with('.'));
        files
    }
}

impl Readback for Parcels {
    fn read(&self, each: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        for file in self.files() {
            let text = fs::read(file)?;
            let lines = text.strip_suffix(b"\n").unwrap_or(&text);
            lines.split(|&byte| byte == b'\n').for_each(&mut *each);
        }
        Ok(())
    }

    fn progress(&self) -> u64 {
        self.files().len() as u64
    }
}

#[test]
fn every_event_arrives_once_across_kills() {
    let dir = Scratch::new();
    let (mut input, output) = (
        TailedFile::create(dir.join("in/app.log")),
        Parcels(dir.join("out")),
    );
    let source = format!(
        "type = journal\nfile = {}\ninterceptors = i\ninterceptors.i.type = size_limit",
        input.path().display()
    );
    let config = Config::new()
        .source("r1", "c1", &source)
        .channel("c1", "type = file")
        .sink(
            "k1",
            "c1",
            &format!("type = parcels\ndirectory = {}", output.0.display()),
        );
    let mut agent = Agent::new(BINARY, &dir, &config);

    let sent = KillLoop::new().run(60, &mut agent, &mut input, &[&output]);
    output.tally(sent).assert_exact();
    agent.inspect().channel("c1").assert_delivered(sent);
}

#[test]
fn the_example_configuration_ships_short_lines_and_refuses_long_ones() {
    let dir = Scratch::new();
    let place = |path: &Path| path.display().to_string();
    let config = include_str!("../agent.conf")
        .replace("conf/sample/access.log", &place(&dir.join("in")))
        .replace("demo/parcels", &place(&dir.join("out")));
    fs::write(dir.join("in"), format!("a\n{}\nb\n", "x".repeat(1001))).unwrap();
    let mut agent = Agent::new(BINARY, &dir, &config);
    agent.drain();
    assert_eq!(Parcels(dir.join("out")).count(), 2);
    assert_eq!(agent.inspect().channel("c1").dead_letters, 1);
}
