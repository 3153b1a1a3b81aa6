//! Runs an engine on a source's thread, against the real clock and a real intake.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use super::positions::{Adoption, has_run};
use super::state::group_key;
use super::{Engine, Import, Options};
use crate::source::watch::Watcher;
use crate::source::{Intake, Put, Receipt, Signal, SourceError, Stopped};

/// How often files are opened against deletion while the channel is full.
const HOLD_INTERVAL: Duration = Duration::from_millis(200);

/// A scan that takes this long has gone through megabytes of paths.
const LARGE_SCAN: Duration = Duration::from_millis(50);

/// A copy of the positions that is kept for another program.
pub trait Mirror {
    /// The positions that are there, if there is such a place. `resumes` says that the source has
    /// run before.
    fn import(&mut self, _resumes: bool) -> Result<Option<Import>, String> {
        Ok(None)
    }

    /// Says that positions have changed, and are committed once `receipt` is.
    fn changed(&mut self, _receipt: Receipt) {}

    /// Lets it look at `engine`, for the `last` time or not. Gives when it wants to again.
    fn look(&mut self, _engine: &Engine, _last: bool) -> Option<Instant> {
        None
    }
}

impl Mirror for () {}

struct Runner<'a> {
    engine: Engine,
    intake: &'a Intake,
    /// A drain needs only the first scan.
    next_scan: Option<Instant>,
}

/// Follows the files until the source is stopped or has drained them.
pub fn run(
    options: &Arc<Options>,
    intake: &Intake,
    mirror: &mut impl Mirror,
) -> Result<(), SourceError> {
    let engine = start(options, intake, mirror)?;
    let mut runner = Runner {
        engine,
        intake,
        next_scan: Some(Instant::now()),
    };
    while !intake.signal().is_stopped() {
        runner.look();
        if let Some(put) = runner.engine.step(Instant::now(), intake.max_events()) {
            mirror.changed(runner.put(put)?);
        }
        runner.pass_on_problems();
        if intake.draining() && runner.engine.is_caught_up() {
            break;
        }
        let times = [
            runner.engine.next_step(),
            mirror.look(&runner.engine, false),
        ];
        runner.wait(times.into_iter().flatten().min());
    }
    mirror.look(&runner.engine, true);
    Ok(())
}

impl Runner<'_> {
    fn look(&mut self) {
        let started = Instant::now();
        if self.next_scan.is_some_and(|at| at <= started) {
            self.engine.scan(started);
            let pause = self.engine.pause_after_scan(started.elapsed());
            if started.elapsed() > LARGE_SCAN {
                release_free_memory();
            }
            self.next_scan = Instant::now()
                .checked_add(pause)
                .filter(|_| !self.intake.draining());
        }
        self.engine.notice(started);
    }

    /// Hands over `put`. While the channel has no room for it, the files are still kept track of.
    fn put(&mut self, put: Put) -> Result<Receipt, Stopped> {
        let intake = self.intake;
        let waker = Waker::from(Arc::new(WakeSource(intake.signal().clone())));
        let mut handing_over = pin!(intake.put_async(put));
        let mut next_hold = Instant::now() + HOLD_INTERVAL;
        loop {
            if let Poll::Ready(receipt) =
                handing_over.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return Ok(receipt);
            }
            if intake.signal().is_stopped() {
                return Err(Stopped);
            }
            self.wait(Some(next_hold));
            self.look();
            if Instant::now() >= next_hold {
                self.engine.hold_unread_files();
                self.pass_on_problems();
                next_hold = Instant::now() + HOLD_INTERVAL;
            }
        }
    }

    fn pass_on_problems(&mut self) {
        self.engine.problems.pass_on(self.intake);
        self.engine.mishaps.report(self.intake);
    }

    /// Waits to be woken, but not past `until` or the next scan.
    fn wait(&self, until: Option<Instant>) {
        let until = until.into_iter().chain(self.next_scan).min();
        let span = until.map(|at| at.saturating_duration_since(Instant::now()));
        if span != Some(Duration::ZERO) {
            self.intake.signal().wait(span);
        }
    }
}

/// glibc keeps freed small blocks, which after a large scan outweigh what is in use.
fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

struct WakeSource(Signal);

impl Wake for WakeSource {
    fn wake(self: Arc<Self>) {
        self.0.wake();
    }
}

fn start(
    options: &Arc<Options>,
    intake: &Intake,
    mirror: &mut impl Mirror,
) -> Result<Engine, SourceError> {
    let keys = || options.groups.iter().map(|it| group_key(it.pattern.text()));
    let saved = intake.resume(|former| keys().any(|key| former.contains_key(&key)))?;
    let Adoption { changes, taken } =
        Adoption::new(options, intake.name(), &saved, intake.bequest());
    for record in taken {
        intake.tell_of_takeover(&record.path, record.position());
    }
    let saved = intake.amend(saved, changes)?;
    let watcher = Watcher::of(intake);
    let mut engine = Engine::new(options.clone(), &saved, watcher, Instant::now())?;
    if let Some(import) = mirror.import(has_run(&saved))? {
        engine.consider(import, &saved, intake)?;
    }
    if intake.draining() {
        engine.drain();
    }
    Ok(engine)
}
