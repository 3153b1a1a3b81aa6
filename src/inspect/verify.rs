//! Checks every checksum of a store.

use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};
use wal::{Damage, Harm, LogSpec, LogView, SegmentId, Surveyed, verify_segment};

use super::Survey;

/// The outcome for one log that is present.
pub struct Verified {
    /// The channel's name.
    pub name: String,
    /// Its log.
    pub log: wal::LogId,

    /// The bytes that were checked.
    pub bytes: u64,
    /// Damage that is in the books, and that no operator has acknowledged.
    pub reported: Vec<Damage>,
    /// Damage that the books do not know of.
    pub found: Vec<Damage>,
}

/// Checks the logs of `survey`, which is of the store in `root`, with a progress bar on a terminal.
pub fn verify(
    root: &Path,
    specs: &[LogSpec],
    survey: &Survey,
) -> Result<Vec<Verified>, wal::Error> {
    let present = || {
        survey
            .logs
            .iter()
            .filter_map(|log| Some((log, log.view.as_ref()?)))
    };
    let size = |view: &LogView| {
        view.state()
            .segments
            .values()
            .map(|segment| segment.end)
            .sum::<u64>()
    };
    let bar = ProgressBar::new(present().map(|(_, view)| size(view)).sum());
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left");
    bar.set_style(style.expect("a valid template"));

    let check = |(log, view): (&Surveyed, &LogView)| {
        let (segments, reported) = {
            let state = view.state();
            (
                Vec::from_iter(state.segments.keys().copied()),
                state.damage.clone(),
            )
        };
        let (id, mut found) = (view.state().log, Vec::new());
        for segment in segments {
            let mut news = unknown_damage(view, segment, |bytes| bar.inc(bytes))?;
            if survey.running && !news.is_empty() {
                news = look_again(root, specs, log, segment)?;
            }
            found.append(&mut news);
        }
        Ok(Verified {
            name: log.name.clone(),
            log: id,

            bytes: size(view),
            reported,
            found,
        })
    };
    let verified = present().map(check).collect();
    bar.finish_and_clear();
    verified
}

fn unknown_damage(
    view: &LogView,
    segment: SegmentId,
    progress: impl FnMut(u64),
) -> Result<Vec<Damage>, wal::Error> {
    let Some(known) = view.state().segments.get(&segment).copied() else {
        return Ok(Vec::new());
    };
    let mut found = verify_segment(view, segment, progress)?;
    // Damage that was written off stays in its segment until that is set aside.
    found.retain(|damage| !(known.damaged && damage.lost.is_empty()));
    Ok(found)
}

/// A running agent may have freed the segment meanwhile. It renames one before it writes over it.
fn look_again(
    root: &Path,
    specs: &[LogSpec],
    log: &Surveyed,
    segment: SegmentId,
) -> Result<Vec<Damage>, wal::Error> {
    let now = Survey::take(root, specs)?
        .logs
        .into_iter()
        .find(|now| now.dir == log.dir);
    let Some(view) = now.and_then(|log| log.view) else {
        return Ok(Vec::new());
    };
    let mut found = unknown_damage(&view, segment, |_| {})?;
    let stays = log.dir.join(segment.file_name()).exists();
    found.retain(|damage| stays || damage.harm == Harm::Missing);
    Ok(found)
}
