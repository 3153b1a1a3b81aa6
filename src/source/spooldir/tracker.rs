//! Flume's record of the one file that it has half read.

use std::io;
use std::path::PathBuf;

use super::deserializer::Deserializer;
use super::progress::{Ledger, Stage, starting_at};
use super::{Spooldir, avro};
use crate::avro::Decoder;
use crate::source::input::{is_absent, shown};
use crate::source::{Handover, Positions, Saved};

const NAME: &str = ".flumespool-main.meta";

/// Under this key is the checksum of the last tracker that was taken over. Flume goes by the path
/// alone, so a second use could skip the start of a later file of that name.
const TAKEN: &str = "tracker";

struct Tracker {
    file: PathBuf,
    position: u64,
    checksum: Vec<u8>,
}

impl Spooldir {
    /// The changes to `saved` that make the source go on where Flume has stopped since.
    pub(super) fn take_over(&self, saved: &Saved) -> Result<Positions, String> {
        let is_news = |it: &Tracker| saved.get(TAKEN) != Some(&it.checksum);
        let Some(tracker) = self.tracker()?.filter(is_news) else {
            return Ok(Positions::new());
        };
        let mut ledger = Ledger::load(saved)?;
        if let Ok(theirs) = starting_at(self, &tracker.file, tracker.position) {
            let ours = ledger
                .get(&theirs.name)
                .filter(|it| it.inode == theirs.inode);
            if ours.is_none_or(|ours| ours.read.position() < tracker.position) {
                tracing::info!("{}", tracker.news());
                ledger.set(theirs);
            }
        }
        let mut changes = ledger.take_changes();
        changes.push((TAKEN.into(), Some(tracker.checksum)));
        Ok(changes)
    }

    fn tracker(&self) -> Result<Option<Tracker>, String> {
        let path = self.tracker_dir.join(NAME);
        match std::fs::read(&path) {
            Ok(bytes) => Ok(self.parse_tracker(&bytes)),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(format!(
                "cannot read Flume's position in {}: {error}. Let the agent's user read it",
                shown(&path)
            )),
        }
    }

    /// It is an Avro container of offsets, whose last block a crash may have cut.
    fn parse_tracker(&self, bytes: &[u8]) -> Option<Tracker> {
        let (metadata, header_len) = avro::header(bytes).ok()?;
        let file = str::from_utf8(metadata.get(&b"file"[..])?).ok()?;
        let (header, mut rest) = bytes.split_at(header_len);
        let mut offset = 0;
        while let Some(block) = avro::block_len(rest)
            .ok()
            .and_then(|len| rest.split_off(..len))
            && let Some((_, data)) = avro::block(block, header)
        {
            let mut records = Decoder::new(data);
            offset = std::iter::from_fn(|| records.length()).last()?;
        }
        let position = match self.deserializer {
            _ if offset == 0 => return None,
            // It is that of the marker before the block that Flume was in.
            Deserializer::Avro(_) => offset as u64 + avro::MARKER_BYTES as u64,
            _ => offset as u64,
        };
        Some(Tracker {
            file: file.into(),
            position,
            checksum: crc32fast::hash(bytes).to_le_bytes().into(),
        })
    }
}

impl Tracker {
    fn news(&self) -> String {
        let (file, position) = (shown(&self.file), self.position);
        format!("reading goes on at byte {position} of {file}, where Flume stopped")
    }
}

impl Handover for Spooldir {
    fn preview(&self) -> Result<Option<String>, String> {
        let tracker = self.tracker()?.filter(|it| it.file.exists());
        Ok(tracker.map(|it| it.news()))
    }

    /// Flume knows finished files by the same names and marks as we do. It stops for good at one
    /// that a drain could not finish, so there is no use in telling it how far we came.
    fn hand_back(&self, saved: &Saved) -> Result<(String, Positions), String> {
        let ledger = Ledger::load(saved)?;
        let begun = ledger.all().filter(|it| it.stage != Stage::Marked);
        if let Some(path) = begun
            .map(|it| self.dir.join(&it.name))
            .find(|it| it.exists())
        {
            return Err(format!(
                "{} is not finished, and Flume would send it from its start. Wait for its writer, \
                 or mend or remove it",
                shown(&path)
            ));
        }
        let path = self.tracker_dir.join(NAME);
        match std::fs::rename(&path, path.with_added_extension("taken")) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(format!("cannot put {} aside: {error}", shown(&path)))
            }
            _ => Ok((
                format!("no file in {} is half read", shown(&self.dir)),
                Positions::new(),
            )),
        }
    }
}
