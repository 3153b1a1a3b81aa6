//! The token of a claim, and how a claim is finished: each of its files gets its finished name.

use std::collections::HashSet;
use std::io::{self, ErrorKind};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wal::{Ranges, codec};

use super::fs::{Doing, Fate, Left, Sealed, Volumes, persist};
use super::location::Volume;
use super::names::Layout;
use super::notes::{self, Leftovers};
use super::runs::Runs;
use super::workers;
use crate::retry::Throttle;
use crate::sink::{Failure, OpenClaim, Outcome, Progress};

/// The most runs for which a token tells which file has which events.
pub const MAX_RUNS: usize = 1 << 17;

/// A later release adds variants, and leaves these as they are.
#[derive(Serialize, Deserialize)]
enum Token {
    Files(Volume, Vec<Sealed>, Option<Vec<Runs>>),
}

/// What this process knows of its open claim. It outlasts a failure.
#[derive(Default)]
pub struct Claims {
    /// The files of the latest claim that are certainly not finished. If one of them is missing,
    /// somebody has removed it; any other may have been finished and carried off.
    unfinished: Mutex<HashSet<String>>,
    throttle: Throttle,
}

impl Claims {
    /// No other claim may be open.
    pub fn token(&mut self, volume: &Volume, files: Vec<Sealed>, runs: Vec<Runs>) -> Vec<u8> {
        *self.unfinished.get_mut() = files
            .iter()
            .map(|file| file.name.temporary.clone())
            .collect();
        let is_small = runs.iter().map(Runs::count).sum::<usize>() <= MAX_RUNS;
        codec::encode(&Token::Files(
            volume.clone(),
            files,
            is_small.then_some(runs),
        ))
    }

    /// Finishes `claim`, and tells whether all its files made it. Those that did not are added to
    /// `leftovers`.
    pub fn finish(
        &mut self,
        claim: &mut OpenClaim,
        layout: &Layout,
        volumes: &mut Volumes,
        leftovers: &mut Leftovers,
    ) -> Result<(Outcome, bool), Failure> {
        let Some(Token::Files(volume, files, runs)) = codec::decode(claim.token()) else {
            return Ok((Outcome::Unknown, true));
        };
        let is_elsewhere = |file: &Sealed| !file.name.temporary.starts_with(&layout.root);
        let has_left =
            volume != layout.volume || (volume == Volume::Local && files.iter().any(is_elsewhere));
        let fates = match self.publish(&volume, &files, claim, volumes) {
            // A place that the sink has left must not hold up the one that it has now.
            Err(_) if has_left => return Ok((Outcome::Unknown, true)),
            fates => fates?,
        };
        let mut forgotten = Vec::new();
        for (file, fate) in files.iter().zip(&fates) {
            let (path, upload) = (&file.name.temporary, file.upload.as_ref());
            match (fate, upload) {
                // Whatever has that name now may be another writer's.
                (Fate::Finished, _) | (Fate::Unknown, None) => {
                    forgotten.push(notes::key(&volume, path));
                }
                _ => {
                    let left = Left::Created(upload.map(|upload| upload.id.clone()));
                    leftovers.add(volume.clone(), path.clone(), left);
                }
            }
        }
        claim.forget_notes(forgotten.into_iter());
        let Some(first) = fates.iter().position(|fate| *fate != Fate::Finished) else {
            return Ok((Outcome::Done, true));
        };
        if self.throttle.allows(claim.disk().ticks_ms()) {
            warn(&volume.uri(&files[first].name.temporary), fates[first]);
        }
        Ok((end_in_part(claim, &fates, runs), false))
    }

    fn publish(
        &self,
        volume: &Volume,
        files: &[Sealed],
        claim: &OpenClaim,
        volumes: &mut Volumes,
    ) -> Result<Vec<Fate>, Failure> {
        let (fs, now_ms) = (volumes.open(volume, claim.disk())?, claim.disk().wall_ms());
        let fates = workers::each(volumes.threads, files, |file| {
            let path = &file.name.temporary;
            let is_unfinished = self.unfinished.lock().remove(path);
            let fate = fs.publish(file, (!is_unfinished).then_some(now_ms));
            if is_unfinished
                && fate
                    .as_ref()
                    .map_or_else(is_refusal, |fate| *fate == Fate::Void)
            {
                self.unfinished.lock().insert(path.clone());
            }
            fate.doing("finish", volume, path)
        })?;
        // Also after a retry that renamed nothing: a kill may have come just before this.
        let directories = files.iter().flat_map(|file| file.name.directories());
        persist(&*fs, volume, directories, volumes.threads)?;
        Ok(fates)
    }
}

fn warn(uri: &str, fate: Fate) {
    match fate {
        Fate::Void => tracing::warn!(
            "another program has removed {uri:?} before it was finished, or has taken its name; its events go into a new file"
        ),
        _ => tracing::warn!(
            "it cannot be known whether {uri:?} was finished; its events go into a new file, and may be repeats"
        ),
    }
}

/// Whether the call certainly had no effect.
fn is_refusal(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        ConnectionRefused
            | NotADirectory
            | NotFound
            | PermissionDenied
            | QuotaExceeded
            | ReadOnlyFilesystem
            | ResourceBusy
            | StorageFull
    )
}

fn end_in_part(claim: &mut OpenClaim, fates: &[Fate], runs: Option<Vec<Runs>>) -> Outcome {
    if let Some(runs) = runs {
        let events_of = |wanted| -> Ranges {
            let chosen = runs.iter().zip(fates).filter(|(_, fate)| **fate == wanted);
            chosen.flat_map(|(runs, _)| runs.iter()).collect()
        };
        claim.end_at(Progress {
            delivered: events_of(Fate::Finished),
            possible_repeats: events_of(Fate::Unknown).count(),
            ..Progress::default()
        });
    }
    match fates.iter().all(|fate| *fate == Fate::Void) {
        true => Outcome::NotDone,
        false => Outcome::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each number is a little-endian `u64`, but for the variants, the checksum and the flags.
    const FIRST_FORMAT: &[u8] = b"\0\0\0\0\x02\0\0\0\x01\0\0\0\0\0\0\0b\x01\0\0\0\0\0\0\0\
        \x01\0\0\0\0\0\0\0t\x02\0\0\0\0\0\0\0f.\x07\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0.x\
        \x09\0\0\0\0\0\0\0\x05\0\0\0\x06\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0\
        \x01\x01\0\0\0\0\0\0\0i\x01\0\0\0\0\0\0\0g\x01\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0p\
        \x01\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x04\x02\x02\0\0\0\0\0\0\0\
        \x03\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0";

    #[test]
    fn a_token_of_the_first_format_is_read() {
        let Token::Files(volume, files, runs) = codec::decode(FIRST_FORMAT).unwrap();
        let (file, upload) = (&files[0], files[0].upload.as_ref().unwrap());
        assert_eq!(volume, Volume::S3("b".into()));
        assert_eq!(
            [&file.name.temporary, &file.name.finished(0)],
            ["t", "f.7.x"]
        );
        assert_eq!((file.length, file.head_crc), (9, 5));
        assert_eq!((file.created_ms, file.directory), (6, 8));
        assert_eq!([&upload.id, &upload.tag, &upload.parts[0]], ["i", "g", "p"]);
        assert_eq!(Vec::from_iter(runs.unwrap()[0].iter()), [1..2, 3..5]);
    }
}
