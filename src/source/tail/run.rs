//! Runs an engine on a source's thread, against the real clock and a real intake.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::record::group_key;
use super::{Engine, Imported, Options};
use crate::source::watch::Watcher;
use crate::source::{Intake, Receipt, SourceError};

/// Scans are spaced by at least this many times what one takes, which bounds their share of a CPU.
const SCAN_SPACING: u32 = 300;
const POLL_SPACING: u32 = 120;

/// Somebody who keeps positions elsewhere too.
pub trait Bystander {
    /// The positions to start from, asked for only when the source has none of its own.
    fn import(&mut self) -> Vec<Imported> {
        Vec::new()
    }

    /// Says that positions have changed, and are committed once `receipt` is.
    fn changed(&mut self, _receipt: Receipt) {}

    /// Lets it look at `engine`, for the `last` time or not. Gives when it wants to again.
    fn look(&mut self, _engine: &Engine, _last: bool) -> Option<Instant> {
        None
    }
}

impl Bystander for () {}

/// Follows the files until the source is stopped or has drained them.
pub fn run(
    options: &Arc<Options>,
    intake: &Intake,
    bystander: &mut impl Bystander,
) -> Result<(), SourceError> {
    let mut engine = start(options, intake, bystander)?;
    let mut next_scan = Instant::now();
    while !intake.signal().is_stopped() {
        let now = Instant::now();
        if now >= next_scan {
            next_scan = scan(&mut engine, options, intake.draining());
        }
        engine.notice(now);
        if let Some(put) = engine.step(Instant::now(), intake.max_events()) {
            bystander.changed(intake.put(put)?);
        }
        for (subject, text) in engine.take_problems() {
            intake.problem(&subject, text);
        }
        if intake.draining() && engine.is_caught_up() {
            break;
        }
        let times = [engine.next_step(), bystander.look(&engine, false)];
        let until = times.into_iter().flatten().fold(next_scan, Instant::min);
        if let Some(span) = until.checked_duration_since(Instant::now()) {
            intake.signal().wait(Some(span));
        }
    }
    bystander.look(&engine, true);
    Ok(())
}

fn start(
    options: &Arc<Options>,
    intake: &Intake,
    bystander: &mut impl Bystander,
) -> Result<Engine, SourceError> {
    let keys = || options.groups.iter().map(|it| group_key(it.pattern.text()));
    let saved = intake.resume(|former| keys().any(|key| former.contains_key(&key)))?;
    let signal = intake.signal().clone();
    let watcher = match intake.draining() {
        true => Watcher::blind(),
        false => Watcher::new(move || signal.wake()),
    };
    let mut engine = Engine::new(options.clone(), &saved, watcher, Instant::now())?;
    if saved.is_empty() {
        engine.import(bystander.import());
    }
    if intake.draining() {
        engine.drain();
    }
    Ok(engine)
}

/// Scans, and gives the time of the next scan. A drain needs only the first.
fn scan(engine: &mut Engine, options: &Options, draining: bool) -> Instant {
    let started = Instant::now();
    engine.scan(started);
    let pause = match engine.is_watching() {
        _ if draining => Duration::from_secs(u32::MAX.into()),
        true => options.scan_interval.max(started.elapsed() * SCAN_SPACING),
        false => options.poll_interval.max(started.elapsed() * POLL_SPACING),
    };
    Instant::now() + pause
}
