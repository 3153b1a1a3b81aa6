//! The token of a claim, and how a claim is finished: each of its files gets its finished name.

use serde::{Deserialize, Serialize};
use wal::{Ranges, codec};

use super::fs::{Doing, Fate, Left, Sealed, Volumes, persist};
use super::location::Volume;
use super::names::Layout;
use super::notes::{self, Leftovers};
use super::runs::Runs;
use super::workers;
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
    let with_fates = || files.iter().zip(&fates);
    let finished = with_fates().filter(|(_, fate)| **fate == Fate::Finished);
    claim.forget_notes(finished.map(|(file, _)| notes::key(&volume, &file.name.temporary)));
    if fates.iter().all(|fate| *fate == Fate::Finished) {
        return Ok((Outcome::Done, true));
    }
    for (file, _) in with_fates().filter(|(_, fate)| **fate != Fate::Finished) {
        let upload = file.upload.as_ref().map(|upload| upload.id.clone());
        leftovers.add(
            volume.clone(),
            file.name.temporary.clone(),
            Left::Created(upload),
        );
    }
    if let Some(runs) = runs {
        let events_of = |wanted| -> Ranges {
            let chosen = runs.iter().zip(&fates).filter(|(_, fate)| **fate == wanted);
            chosen.flat_map(|(runs, _)| runs.iter()).collect()
        };
        claim.end_at(Progress {
            delivered: events_of(Fate::Finished),
            possible_repeats: events_of(Fate::Unknown).count(),
            ..Progress::default()
        });
    }
    let is_void = fates.iter().all(|fate| *fate == Fate::Void);
    Ok((
        if is_void {
            Outcome::NotDone
        } else {
            Outcome::Unknown
        },
        false,
    ))
}

fn publish(
    volume: &Volume,
    files: &[Sealed],
    claim: &OpenClaim,
    volumes: &mut Volumes,
) -> Result<Vec<Fate>, Failure> {
    let fs = volumes.open(volume, claim.disk())?;
    let retry_ms = claim.is_retry().then(|| claim.disk().wall_ms());
    let fates = workers::each(volumes.threads, files, |file| {
        fs.publish(file, retry_ms)
            .doing("finish", volume, &file.name.temporary)
    })?;
    // Also after a retry that renamed nothing: a kill may have come just before this.
    let directories = files.iter().flat_map(|file| file.name.directories());
    persist(&*fs, volume, directories, volumes.threads)?;
    Ok(fates)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each number is a little-endian `u64`, but for the variants, the checksum and the flags.
    const FIRST_FORMAT: &[u8] = b"\0\0\0\0\x02\0\0\0\x01\0\0\0\0\0\0\0b\x01\0\0\0\0\0\0\0\
        \x01\0\0\0\0\0\0\0t\x02\0\0\0\0\0\0\0f.\x07\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0.x\
        \x09\0\0\0\0\0\0\0\x05\0\0\0\x06\0\0\0\0\0\0\0\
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
        assert_eq!((file.length, file.head_crc, file.closed_ms), (9, 5, 6));
        assert_eq!([&upload.id, &upload.tag, &upload.parts[0]], ["i", "g", "p"]);
        assert_eq!(Vec::from_iter(runs.unwrap()[0].iter()), [1..2, 3..5]);
    }
}
