//! The sources that make their own events make the same ones as Flume's.

use harness::{Agent, Config, Readback, RolledFiles, Scratch};

use crate::BINARY;
use crate::flume::Flume;

fn assert_same_output(source: &str, events: u64) {
    let dir = Scratch::new();
    let [ours, theirs] = ["ours", "theirs"].map(|name| RolledFiles::new(dir.join(name)));
    let config = |output: &RolledFiles| {
        std::fs::create_dir(output.dir()).unwrap();
        Config::new()
            .source("r1", "c1", source)
            .channel("c1", "type = memory")
            .sink("k1", "c1", &output.properties())
    };
    let mut flume = Flume::start(&dir, &config(&theirs));
    Agent::new(BINARY, &dir, &config(&ours)).drain();
    flume.wait_until("it has delivered", || theirs.count() >= events);
    flume.terminate();

    let [ours, theirs] = [ours, theirs].map(|output| {
        let files = output.files().into_iter();
        Vec::from_iter(files.flat_map(|file| std::fs::read(file).unwrap()))
    });
    assert_eq!(ours, theirs);
}

#[test]
fn seq_counts_as_in_flume() {
    assert_same_output("type = seq\ntotalEvents = 50", 50);
}

#[test]
fn stress_makes_as_many_of_the_same_bytes_as_in_flume() {
    let source = "type = org.apache.flume.source.StressSource\n\
                  size = 5\nbatchSize = 7\nmaxSuccessfulEvents = 19";
    assert_same_output(source, 21);
}
