//! A source: the lines of one file that only grows.
//!
//! It is exactly once because each put holds both the events and the position after them.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use flume_wal::config::{Component, Property};
use flume_wal::event::{Batch, MAX_EVENT_BYTES, now_ms};
use flume_wal::source::{Guarantee, Intake, Put, Source, SourceError};
use flume_wal::wal::{FRAME_BYTES, codec};

const FILE: Property<PathBuf> = Property::new("file", "The file to read.");

pub const JOURNAL: Component<Box<dyn Source>> = Component {
    name: "journal",
    class: "",
    doc: "Reads the lines of a file that only grows.",
    properties: &[FILE.declaration],
    build: |settings| Ok(Box::new(Journal(settings.require(&FILE)?))),
};

const OFFSET: &str = "offset";
const POLL: Duration = Duration::from_millis(5);

struct Journal(PathBuf);

impl Source for Journal {
    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    /// After an error, the agent reports it and calls this again.
    fn run(&mut self, intake: &Intake) -> Result<(), SourceError> {
        let mut file = File::open(&self.0).map_err(|error| format!("{:?}: {error}", self.0))?;
        let saved = intake.saved();
        let mut offset: u64 = saved
            .get(OFFSET)
            .and_then(|it| codec::decode(it))
            .unwrap_or(0);
        while !intake.signal().is_stopped() {
            file.seek(SeekFrom::Start(offset))?;
            let lines = whole_lines(&file)?;
            if lines.is_empty() && intake.draining() {
                break;
            } else if lines.is_empty() {
                intake.signal().wait(Some(POLL));
                continue;
            }
            // Or a power cut could leave the position beyond the end of the file.
            file.sync_data()?;
            offset += lines.len() as u64;
            intake.put(Put {
                batches: vec![Batch::from_lines(lines.into(), now_ms())],
                positions: vec![(OFFSET.into(), Some(codec::encode(&offset)))],
            })?;
        }
        Ok(())
    }
}

/// About a megabyte, without a last line that is still being written.
fn whole_lines(file: &File) -> Result<Vec<u8>, SourceError> {
    let (mut file, mut text) = (BufReader::new(file), Vec::new());
    (&mut file)
        .take(FRAME_BYTES as u64)
        .read_to_end(&mut text)?;
    let limit = MAX_EVENT_BYTES - FRAME_BYTES;
    let more = file.take(limit as u64).read_until(b'\n', &mut text)?;
    let last = text.iter().rposition(|&byte| byte == b'\n');
    if last.is_none() && more == limit {
        return Err("a line is over 16 MiB".into());
    }
    text.truncate(last.map_or(0, |at| at + 1));
    Ok(text)
}
