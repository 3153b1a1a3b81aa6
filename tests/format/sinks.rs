//! What the sinks that write files keep, each caught by a kill at its worst moment.

use std::path::Path;

use flume_wal::channel::status;
use harness::{Config, contents};
use wal::State;
use wal::format::VERSION;

use crate::put;
use crate::site::{HERE, Site, flow, state_of};

const SEQ: &str = "type = seq\ntotalEvents = 3";
const LINES: &[u8] = b"0\n1\n2\n";

fn hdfs() -> Config {
    let sink = format!("type = hdfs\nhdfs.path = file://{HERE}/out\nhdfs.fileType = DataStream");
    flow(SEQ, &(sink + "\nhdfs.rollInterval = 0"))
}

fn avro_files() -> Config {
    let sink =
        format!("type = file_roll\nsink.directory = {HERE}/out\nsink.serializer = avro_event");
    flow(SEQ, &sink)
}

/// The name and the content of the only file of output.
fn output(site: &Site) -> (String, Vec<u8>) {
    let mut files = contents(&site.dir.join("out"));
    assert_eq!(files.len(), 1, "{files:?}");
    let (name, bytes) = files.pop_first().unwrap();
    (name.display().to_string(), bytes)
}

pub fn write(to: &Path) {
    let mut site = Site::new(&hdfs());
    site.agent.start();
    let is_staged = |state: &State| status::staged(state) == 3 && state.claims.is_empty();
    site.agent.wait_until("the store has them staged", |agent| {
        agent.books("c1").accepted_events == 3 && is_staged(&state_of(agent.data_dir()))
    });
    site.agent.terminate();
    site.save_as_of(&to.join("hdfs-open"), is_staged);
    site.save_as_of(&to.join("hdfs-claimed"), |state| !state.claims.is_empty());
    for part in ["hdfs-open", "hdfs-claimed"] {
        put(
            &to.join(format!("{part}/out/{}.tmp", output(&site).0)),
            LINES,
        );
    }

    let mut site = Site::new(&avro_files());
    site.agent.drain();
    let is_noted = |state: &State| state.value("sink file_roll k1", "header").is_some();
    site.save_as_of(&to.join("header"), is_noted);
    put(&to.join("header/out").join(output(&site).0), "Obj");
}

#[test]
fn a_claimed_file_of_the_hdfs_sink_gets_its_finished_name_in_every_format() {
    for version in 1..=VERSION {
        let mut site = Site::restored(version, "hdfs-claimed", &hdfs());
        let finished = output(&site).0.replace(".tmp", "");
        site.agent.drain();
        assert_eq!(output(&site), (finished, LINES.into()));
        site.agent.inspect().channel("c1").assert_delivered(3);
    }
}

#[test]
fn an_open_file_of_the_hdfs_sink_is_removed_and_written_anew_in_every_format() {
    for version in 1..=VERSION {
        let mut site = Site::restored(version, "hdfs-open", &hdfs());
        assert_eq!(status::staged(&site.state()), 3);
        site.agent.drain();
        let (name, bytes) = output(&site);
        assert!(!name.ends_with(".tmp") && bytes == LINES, "{name}");
        site.agent.inspect().channel("c1").assert_delivered(3);
    }
}

#[test]
fn half_a_header_of_file_roll_is_made_whole_in_every_format() {
    for version in 1..=VERSION {
        let mut site = Site::restored(version, "header", &avro_files());
        let file = site.dir.join("out").join(output(&site).0);
        site.agent.drain();
        let header = std::fs::read(file).unwrap();
        assert!(header.escape_ascii().to_string().contains("avro.schema"));
        site.agent.inspect().channel("c1").assert_delivered(3);
    }
}
