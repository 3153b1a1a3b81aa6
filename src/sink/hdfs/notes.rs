//! What the log knows of temporary files, and the removal of those that a crash or a failure left.
//!
//! Invariant: a file is noted as intended before it is created, and as created before a byte is
//! written to it. Its note goes once it is finished or removed. So whatever we leave has a note,
//! and another writer's file of the same name can be told from ours: it is not empty.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wal::codec;

use super::fs::{Doing, Left, Volumes, persist};
use super::location::Volume;
use super::names::directory_of;
use super::workers;
use crate::sink::{Failure, Stage};
use crate::text::printable;

/// The key of the highest number in a name.
const HIGHEST: &str = "highest";

const FIRST_WAIT_MS: u64 = 1000;
const LONGEST_WAIT_MS: u64 = 600_000;

/// A key and its new value.
pub type Change = (String, Option<Vec<u8>>);

/// A later release adds variants, and leaves these as they are.
#[derive(Serialize, Deserialize)]
enum Note {
    File(Volume, String, Left),
    Highest(u64),
}

/// Files to remove. One that cannot be removed now holds nothing else up.
#[derive(Default)]
pub struct Leftovers {
    files: BTreeMap<Volume, Vec<(String, Left)>>,
    wait_ms: u64,
    due_ms: u64,
}

pub fn key(volume: &Volume, path: &str) -> String {
    volume.uri(path)
}

pub fn file(volume: &Volume, path: &str, left: Left) -> Change {
    let note = Note::File(volume.clone(), path.to_owned(), left);
    (key(volume, path), Some(codec::encode(&note)))
}

pub fn highest(number: u64) -> Change {
    (HIGHEST.into(), Some(codec::encode(&Note::Highest(number))))
}

impl Leftovers {
    /// All noted files, and the highest number. No file may be open, and no claim.
    pub fn survey(stage: &Stage) -> Result<(Leftovers, u64), Failure> {
        // This also waits until the notes of finished files are gone.
        stage.inherit_notes()?;
        let (mut leftovers, mut highest) = (Leftovers::default(), 0);
        for note in stage
            .notes()
            .values()
            .filter_map(|note| codec::decode(note))
        {
            match note {
                Note::File(volume, path, left) => leftovers.add(volume, path, left),
                Note::Highest(number) => highest = number,
            }
        }
        Ok((leftovers, highest))
    }

    pub fn add(&mut self, volume: Volume, path: String, left: Left) {
        self.files.entry(volume).or_default().push((path, left));
    }

    pub fn due_ms(&self) -> Option<u64> {
        (!self.files.is_empty()).then_some(self.due_ms)
    }

    /// Removes them, if that is due. Every claim must be durably settled or void: finishing one
    /// again would take a removed file for a finished one.
    pub fn sweep(&mut self, volumes: &mut Volumes, stage: &Stage) -> Result<(), Failure> {
        if self
            .due_ms()
            .is_none_or(|due| stage.disk().ticks_ms() < due)
        {
            return Ok(());
        }
        for (volume, files) in std::mem::take(&mut self.files) {
            match remove(&volume, &files, volumes, stage) {
                Ok(()) => {
                    let gone = files.iter().map(|(path, _)| (key(&volume, path), None));
                    stage.note_all(gone.collect())?;
                }
                Err(error) => {
                    self.wait_ms = (self.wait_ms * 2).clamp(FIRST_WAIT_MS, LONGEST_WAIT_MS);
                    self.due_ms = stage.disk().ticks_ms() + self.wait_ms;
                    // The first failure is mostly that of the sink as a whole, which is reported.
                    if self.wait_ms > FIRST_WAIT_MS {
                        let error = printable(error.to_string().as_bytes());
                        tracing::warn!(
                            "an unfinished file stays for now, and its events go into a new one: {error}"
                        );
                    }
                    self.files.insert(volume, files);
                }
            }
        }
        Ok(())
    }
}

fn remove(
    volume: &Volume,
    files: &[(String, Left)],
    volumes: &mut Volumes,
    stage: &Stage,
) -> Result<(), Failure> {
    let fs = volumes.open(volume, stage.disk())?;
    workers::each(volumes.threads, files, |(path, left)| {
        fs.discard(path, left).doing("remove", volume, path)
    })?;
    // Or a power cut could bring back a file that has no note.
    let directories = files.iter().map(|(path, _)| directory_of(path));
    Ok(persist(&*fs, volume, directories, volumes.threads)?)
}
