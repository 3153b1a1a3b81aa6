//! Cuts the power of the disks that hold the tailed file, the store and the output.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use harness::{
    Agent, Feed, Flow, KillLoop, PATIENCE, Readback, RolledFiles, Setup, Signal, event, scaled,
    while_feeding,
};

use crate::BINARY;
use crate::loop_disk::LoopDisk;

/// A cut can leave NULs at the end of the input. The writer leaves them there now and then.
const KEEP_NULS_ONE_IN: u64 = 10;

#[test]
fn output_equals_input_after_power_cuts_on_one_disk() {
    survive_cuts(scaled(100), &[LoopDisk::new(scaled(2048))]);
}

/// On one disk, any sync commits the journal and so may stand in for one that is missing.
#[test]
fn output_equals_input_after_power_cuts_on_a_disk_each() {
    survive_cuts(scaled(60), &[scaled(1024); 3].map(LoopDisk::new));
}

fn survive_cuts(cuts: u64, disks: &[LoopDisk]) {
    let [input_disk, store_disk, output_disk] = [0, 1, 2].map(|n| Some(&*disks[n % disks.len()]));
    let channels = &["type = file", "type = memory"];
    let mut flow = Flow::new(
        BINARY,
        Setup {
            channels,
            input_disk,
            store_disk,
            output_disk,
            sink: "",
        },
    );
    let Flow {
        agent,
        input,
        outputs,
        ..
    } = &mut flow;
    disks[0].sync();
    let progress = |_: &Agent| outputs.iter().map(Readback::progress).sum();

    let (mut kills, mut rng) = (KillLoop::new(), harness::rng());
    let (mut written, mut cuts_that_took_input) = (0, 0);
    for cut in 0..cuts {
        let mut writer = Writer::open(input.path(), written);
        let mut length = 0;
        written += while_feeding(&mut writer, || {
            // What a killed agent left in the page cache must not be taken for durable.
            kills.kill(rng.u64(..2), agent, progress);
            kills.live(agent, &progress);
            length = fs::metadata(input.path()).unwrap().len();
            // The signal ends all threads at once, but not the syncs that they are in.
            agent.process().signal(Signal::KILL);
            disks.iter().for_each(LoopDisk::cut_power);
        });
        drop(writer);
        assert_eq!(
            agent.wait_for_exit(PATIENCE).status.code(),
            None,
            "it ended by itself"
        );
        disks.iter().for_each(LoopDisk::remount);
        cuts_that_took_input += u64::from(fs::metadata(input.path()).unwrap().len() < length);
        if cut % KEEP_NULS_ONE_IN != 0 {
            trim_nuls(input.path());
        }
    }
    println!("{cuts_that_took_input} of {cuts} cuts took lines from the input");
    assert!(cuts_that_took_input > 0);

    input.append(written..written + 1);
    agent.drain();
    let input = fs::read(input.path()).unwrap();
    for (channel, output) in ["c1", "c2"].into_iter().zip(outputs) {
        assert_same_lines(&input, output);
        agent
            .inspect()
            .channel(channel)
            .assert_delivered(output.count());
    }
}

fn trim_nuls(path: &Path) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let is_nul = |at: &u64| {
        let mut byte = [1];
        file.read_exact_at(&mut byte, *at).unwrap();
        byte == [0]
    };
    if let Some(first) = (0..file.metadata().unwrap().len())
        .rev()
        .take_while(is_nul)
        .last()
    {
        file.set_len(first).unwrap();
    }
}

/// The source skips NULs at the start of a line.
fn without_hole(line: &[u8]) -> &[u8] {
    &line[line.iter().take_while(|&&byte| byte == 0).count()..]
}

fn assert_same_lines(input: &[u8], output: &RolledFiles) {
    let lines = input
        .strip_suffix(b"\n")
        .unwrap()
        .split(|&byte| byte == b'\n');
    let mut expected = lines.map(without_hole);
    let show = |line: &[u8]| line[..line.len().min(200)].escape_ascii().to_string();
    let mut compare = |line: &[u8]| {
        let wanted = expected.next();
        assert!(
            wanted == Some(without_hole(line)),
            "expected {:?}, found {}",
            wanted.map(show),
            show(line)
        );
    };
    output.read(&mut compare).unwrap();
    assert_eq!(expected.count(), 0, "lines are missing at the end");
}

/// An application that never syncs. After a cut it appends to whatever survived, even half a
/// line, and with new numbers: were it to write the lost lines again, a position beyond the
/// end of the file would go unnoticed.
struct Writer {
    file: File,
    first: u64,
}

impl Writer {
    fn open(path: &Path, first: u64) -> Self {
        Self {
            file: File::options().append(true).open(path).unwrap(),
            first,
        }
    }
}

impl Feed for Writer {
    fn feed(&mut self, numbers: Range<u64>) -> io::Result<()> {
        let lines = event::lines(self.first + numbers.start..self.first + numbers.end);
        let (head, tail) = lines.split_at(lines.len() / 2);
        // Writes fail once the power is off. The file itself is the record of what was written.
        let _ = self
            .file
            .write_all(head)
            .and_then(|()| self.file.write_all(tail));
        Ok(())
    }
}
