//! Avro files are whole and exact after any kill. tests/peers reads them with Avro's own reader.

use std::{fs, io};

use harness::{Agent, Config, KillLoop, Readback, RolledFiles, Scratch, TailedFile};

use crate::{BINARY, counting};

const AVRO: &str = "sink.serializer = avro_event\nsink.serializer.syncIntervalBytes = 5000\n";

/// A file with no event is no longer than this.
const HEADER_BYTES: u64 = 200;

/// Reads uncompressed files, and panics at anything out of place.
struct AvroFiles(RolledFiles);

struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    fn take(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len).expect("the file is cut short")
    }

    fn length(&mut self) -> usize {
        let len = self.0.iter().take_while(|&&byte| byte >= 0x80).count() + 1;
        let groups = self.take(len).iter().rev();
        groups.fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)) / 2
    }

    fn bytes(&mut self) -> &'a [u8] {
        let len = self.length();
        self.take(len)
    }

    fn skip_map(&mut self) {
        while let pairs @ 1.. = self.length() {
            for _ in 0..2 * pairs {
                self.bytes();
            }
        }
    }
}

impl Readback for AvroFiles {
    fn read(&self, each: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        for path in self.0.files() {
            let bytes = fs::read(path)?;
            let mut file = Decoder(&bytes);
            assert_eq!(file.take(4), b"Obj\x01");
            file.skip_map();
            let marker = file.take(16);
            while !file.0.is_empty() {
                let (count, mut block) = (file.length(), Decoder(file.bytes()));
                for _ in 0..count {
                    block.skip_map();
                    each(block.bytes());
                }
                assert_eq!((block.0, file.take(16)), (&[][..], marker));
            }
        }
        Ok(())
    }

    fn progress(&self) -> u64 {
        let files = fs::read_dir(self.0.dir()).into_iter().flatten().flatten();
        let sizes = files
            .flat_map(|file| file.metadata())
            .map(|file| file.len());
        sizes.map(|size| size.saturating_sub(HEADER_BYTES)).sum()
    }
}

#[test]
fn avro_files_are_whole_and_exact_after_kills() {
    let dir = Scratch::new();
    let mut input = TailedFile::create(dir.join("in/app.log"));
    let output = AvroFiles(RolledFiles::new(dir.join("out")));
    let config = Config::new()
        .source(
            "r1",
            "c1",
            &(input.properties() + &crate::chain(&["type = timestamp"])),
        )
        .channel("c1", "type = file")
        .sink("k1", "c1", &(output.0.properties() + AVRO));
    let mut agent = Agent::new(BINARY, &dir, &config);
    let sent = KillLoop::new().run(100, &mut agent, &mut input, &[&output]);
    output.tally(sent).assert_exact();
    agent.inspect().channel("c1").assert_delivered(sent);
}

#[test]
fn a_file_that_a_crash_left_without_its_whole_header_is_mended() {
    let dir = Scratch::new();
    let output = AvroFiles(RolledFiles::new(dir.join("out")));
    let mut agent = Agent::new(
        BINARY,
        &dir,
        &counting("totalEvents = 0", &(output.0.properties() + AVRO)),
    );
    let is_cut = |path: &std::path::PathBuf| fs::metadata(path).unwrap().len() == 0;
    // A file is without its header from its creation to the end of the sync of its directory.
    harness::wait_until("a kill lands there", || {
        let known = output.0.files().len();
        agent.start();
        while fs::read_dir(output.0.dir()).map_or(0, Iterator::count) == known {
            assert!(agent.process().exit().is_none());
        }
        agent.kill();
        output.0.files().iter().any(is_cut)
    });
    agent.configure(&counting(
        "totalEvents = 2",
        &(output.0.properties() + AVRO),
    ));
    agent.drain();
    assert_eq!(output.lines(), ["0", "1"]);
}
