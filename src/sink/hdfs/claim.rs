//! The token of a claim, and how a claim is finished: each of its files gets its finished name.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use wal::{Ranges, codec};

use super::fs::{Doing, Fate, Sealed, Volumes, persist};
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

pub fn token(volume: &Volume, files: Vec<Sealed>, runs: Vec<Runs>) -> Vec<u8> {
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
    claim: &mut OpenClaim,
    layout: &Layout,
    volumes: &mut Volumes,
    leftovers: &mut Leftovers,
    throttle: &mut Throttle,
) -> Result<(Outcome, bool), Failure> {
    let Some(Token::Files(volume, files, runs)) = codec::decode(claim.token()) else {
        return Ok((Outcome::Unknown, true));
    };
    let is_elsewhere = |file: &Sealed| !file.name.temporary.starts_with(&layout.root);
    let has_left =
        volume != layout.volume || (volume == Volume::Local && files.iter().any(is_elsewhere));
    let fates = match publish(&volume, &files, claim, volumes) {
        // A place that the sink has left must not hold up the one that it has now.
        Err(_) if has_left => return Ok((Outcome::Unknown, true)),
        fates => fates?,
    };
    let mut forgotten = Vec::new();
    for (file, fate) in files.iter().zip(&fates) {
        let path = &file.name.temporary;
        match (fate, &file.upload) {
            // Whatever has that name now may be another writer's.
            (Fate::Finished, _) | (_, None) => {
                forgotten.push(notes::key(&volume, path));
            }
            _ => leftovers.add(volume.clone(), path.clone(), file.left()),
        }
    }
    claim.forget_notes(forgotten.into_iter());
    let Some(first) = fates.iter().position(|fate| *fate != Fate::Finished) else {
        return Ok((Outcome::Done, true));
    };
    if throttle.allows(claim.disk().ticks_ms()) {
        warn(&volume.uri(&files[first].name.temporary), fates[first]);
    }
    Ok((end_in_part(claim, &fates, runs), false))
}

/// Tries to finish each file. A missing one may have been finished and carried off, unless it is
/// known to be unfinished. After a failure that knowledge goes into the log, as the claim may stay
/// open for long, and through a restart.
fn publish(
    volume: &Volume,
    files: &[Sealed],
    claim: &OpenClaim,
    volumes: &mut Volumes,
) -> Result<Vec<Fate>, Failure> {
    let (fs, now_ms) = (volumes.open(volume, claim.disk())?, claim.disk().wall_ms());
    let unfinished = match claim.is_retry() {
        true => notes::take_unfinished(volume, files, claim)?,
        false => vec![true; files.len()],
    };
    let unfinished = Vec::from_iter(unfinished.into_iter().map(AtomicBool::new));
    let (jobs, is_retry) = (files.iter().zip(&unfinished), claim.is_retry());
    let fates = workers::each(volumes.threads, jobs.clone(), |(file, is_unfinished)| {
        let path = &file.name.temporary;
        if is_retry
            && is_unfinished.load(Relaxed)
            && let Some(fate) = fs.recheck(file).doing("finish", volume, path)?
        {
            is_unfinished.store(fate != Fate::Finished, Relaxed);
            return Ok(fate);
        }
        let fate = fs.publish(file, (!is_unfinished.load(Relaxed)).then_some(now_ms));
        let is_void = (fate.as_ref()).map_or_else(is_refusal, |fate| *fate == Fate::Void);
        is_unfinished.fetch_and(is_void, Relaxed);
        fate.doing("finish", volume, path)
    });
    let fates = fates.and_then(|fates| {
        // Also after a retry that renamed nothing: a kill may have come just before this.
        let directories = files.iter().flat_map(|file| file.name.directories());
        persist(&*fs, volume, directories, volumes.threads)?;
        Ok(fates)
    });
    if fates.is_err() {
        let left = jobs.filter(|(_, is_unfinished)| is_unfinished.load(Relaxed));
        claim.note_all(
            left.map(|(file, _)| notes::unfinished(volume, file))
                .collect(),
        )?;
    }
    Ok(fates?)
}

fn warn(uri: &str, fate: Fate) {
    match fate {
        Fate::Void => tracing::warn!(
            "another program has removed {uri:?} before it was finished, has changed it or has taken its name; its events go into a new file"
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
