//! Checks every checksum of a segment.

use crate::disk::Open;
use crate::format::{Kind, Scanner, preamble};
use crate::{Damage, Error, Harm, LogView, Place, Ranges, SegmentId};

/// The damage in one of a log's segments, with the live events that it costs. `progress` is told
/// of the bytes as they are checked.
pub fn verify_segment(
    view: &LogView,
    segment: SegmentId,
    mut progress: impl FnMut(u64),
) -> Result<Vec<Damage>, Error> {
    let (end, mut unseen) = {
        let state = view.state();
        let end = state
            .segments
            .get(&segment)
            .map_or(0, |segment| segment.end);
        (end, state.events_in(segment))
    };
    let damage = |offset, harm, lost| Damage {
        place: Place { segment, offset },
        harm,
        lost,
    };
    let mut scanner = match Scanner::open(&*view.disk, &view.dir, segment, Open::Read) {
        // Freeing a segment is not written down, so the state can name one that has gone.
        Err(error) if error.is_not_found() => {
            let missing = (!unseen.is_empty()).then(|| damage(0, Harm::Missing, unseen));
            return Ok(Vec::from_iter(missing));
        }
        opened => opened?,
    };
    scanner.limit = end;
    scanner.tolerant = true;

    let mut found = Vec::new();
    if !scanner.check_preamble()? {
        found.push(damage(0, Harm::Checksum, Ranges::default()));
    }
    let mut holes = Vec::new();
    let mut at = preamble::BYTES as u64;
    while let Some(frame) = scanner.next_frame(at)? {
        holes.extend((frame.at != at).then_some(at));
        scanner.prefetch(&frame, 4 << 20);
        let events = Ranges::from(if frame.kind == Kind::Events {
            frame.events.clone()
        } else {
            0..0
        });
        if !scanner.is_intact(&frame)? {
            found.push(damage(frame.at, Harm::Checksum, unseen.among(&events)));
        }
        unseen.subtract(&events);
        progress(frame.next_at() - at);
        at = frame.next_at();
    }
    holes.extend((at < end || (holes.is_empty() && !unseen.is_empty())).then_some(at));
    // Without its header a frame does not tell its events, so the first hole answers for all.
    for hole in holes {
        found.push(damage(hole, Harm::Checksum, std::mem::take(&mut unseen)));
    }
    Ok(found)
}
