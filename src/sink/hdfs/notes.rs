//! What the log knows of temporary files, and the removal of those that a crash or a failure left.
//!
//! Invariant: a file is noted as intended before it is created, and as created before a byte is
//! written to it. Its note goes once it is finished or removed. So whatever we leave has a note,
//! and another writer's file of the same name can be told from ours: it is not empty.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use serde::{Deserialize, Serialize};
use wal::codec;

use super::fs::{Doing, FsError, Left, Sealed, Volumes, persist};
use super::location::Volume;
use super::names::directory_of;
use super::workers;
use crate::sink::{Failure, OpenClaim, Stage};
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
    /// A claimed file that is certainly not finished. It is noted as a plain one again before the
    /// next try.
    Unfinished(Volume, String, Left),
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

pub fn unfinished(volume: &Volume, file: &Sealed) -> Change {
    let path = &file.name.temporary;
    let note = Note::Unfinished(volume.clone(), path.clone(), file.left());
    (key(volume, path), Some(codec::encode(&note)))
}

/// Tells which of `files` are noted as [`unfinished`], and durably takes that back. Otherwise a
/// crash after the next try would have a file that is finished and carried off written anew.
pub fn take_unfinished(
    volume: &Volume,
    files: &[Sealed],
    claim: &OpenClaim,
) -> Result<Vec<bool>, Failure> {
    let (notes, mut changes) = (claim.notes(), Vec::new());
    let take = |sealed: &Sealed| {
        let (key, note) = unfinished(volume, sealed);
        let is_noted = notes.get(&key) == note.as_ref();
        changes.extend(is_noted.then(|| file(volume, &sealed.name.temporary, sealed.left())));
        is_noted
    };
    let are_noted = files.iter().map(take).collect();
    claim.note_all(changes).map(|()| are_noted)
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
                Note::File(volume, path, left) | Note::Unfinished(volume, path, left) => {
                    leftovers.add(volume, path, left);
                }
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
        for (volume, mut files) in std::mem::take(&mut self.files) {
            let mut gone = Vec::new();
            if let Err(error) = remove(&volume, &mut files, &mut gone, volumes, stage) {
                self.put_off(&error, stage.disk().ticks_ms());
                self.files.insert(volume, files);
            }
            if !gone.is_empty() {
                stage.note_all(gone)?;
            }
        }
        Ok(())
    }

    fn put_off(&mut self, error: &FsError, now_ms: u64) {
        self.wait_ms = (self.wait_ms * 2).clamp(FIRST_WAIT_MS, LONGEST_WAIT_MS);
        self.due_ms = now_ms + self.wait_ms;
        // The first failure is mostly that of the sink as a whole, which is reported.
        if self.wait_ms > FIRST_WAIT_MS {
            let error = printable(error.to_string().as_bytes());
            tracing::warn!(
                "an unfinished file stays for now, and its events go into a new one: {error}"
            );
        }
    }
}

/// Moves each of `files` that it removes to `gone`, as the change that drops its note.
fn remove(
    volume: &Volume,
    files: &mut Vec<(String, Left)>,
    gone: &mut Vec<Change>,
    volumes: &mut Volumes,
    stage: &Stage,
) -> Result<(), FsError> {
    let fs = volumes.open(volume, stage.disk())?;
    let refusals = workers::each(volumes.threads, &*files, |(path, left)| {
        match fs.discard(path, left) {
            // Each further call would fare the same, and take as long.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::TimedOut | ErrorKind::ConnectionRefused
                ) =>
            {
                Err(error).doing("remove", volume, path)
            }
            removed => Ok(removed.doing("remove", volume, path).err()),
        }
    })?;
    // Or a power cut could bring back a file that has no note.
    let removed = files
        .iter()
        .zip(&refusals)
        .filter(|(_, refusal)| refusal.is_none());
    let directories = removed.map(|((path, _), _)| directory_of(path));
    persist(&*fs, volume, directories, volumes.threads)?;
    let mut is_refused = refusals.iter().map(Option::is_some);
    let removed = files.extract_if(.., |_| is_refused.next() == Some(false));
    gone.extend(removed.map(|(path, _)| (key(volume, &path), None)));
    refusals.into_iter().flatten().next().map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_keep_their_first_format() {
        let stored = |key: &str, value| (key.to_owned(), Some(value));
        assert_eq!(
            file(&Volume::Hdfs("hdfs://n:1".into()), "/p", Left::Intended),
            stored(
                "hdfs://n:1/p",
                codec::encode(&(0u32, (1u32, "hdfs://n:1"), "/p", 0u32))
            )
        );
        assert_eq!(
            file(
                &Volume::S3("b".into()),
                "/p",
                Left::Created(Some("id".into()))
            ),
            stored(
                "s3a://b/p",
                codec::encode(&(0u32, (2u32, "b"), "/p", (1u32, Some("id"))))
            )
        );
        let unfinished = Note::Unfinished(Volume::Local, "/p".into(), Left::Intended);
        assert_eq!(
            codec::encode(&unfinished),
            codec::encode(&(2u32, 0u32, "/p", 0u32))
        );
        assert_eq!(highest(7), stored("highest", codec::encode(&(1u32, 7u64))));
    }
}
