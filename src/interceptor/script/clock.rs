//! Limits the processor time that a script takes for one event, so that a busy machine makes no
//! dead letters.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use mlua::debug::Debug;
use mlua::{Buffer, Error, InterruptHandle, Lua, VmState};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use super::sandbox::CHUNK;

/// How often a script that is running is interrupted, at its next call or round of a loop, for a
/// look at the time.
const TICK: Duration = Duration::from_millis(2);

pub struct Clock {
    /// The driver's: it starts with the number of events that are done.
    progress: Buffer,
    run: Mutex<Run>,
    is_running: AtomicBool,
    interrupt: OnceLock<InterruptHandle>,
    /// Arms the interrupt, and sleeps while no script runs.
    ticker: OnceLock<Thread>,
}

#[derive(Default)]
struct Run {
    allowed: Duration,
    /// The event at which the last look found the script, and when its time is up.
    deadline: Option<(usize, Duration)>,
    overdue: Option<Overdue>,
}

/// Where the time ran out.
#[derive(Clone, Copy)]
pub struct Overdue {
    pub event: usize,
    pub line: usize,
}

impl Clock {
    pub fn new(lua: &Lua, progress: Buffer) -> mlua::Result<Arc<Clock>> {
        let clock = Arc::new(Clock {
            progress,
            run: Mutex::default(),
            is_running: false.into(),
            interrupt: OnceLock::new(),
            ticker: OnceLock::new(),
        });
        let [looking, ticking] = [&clock; 2].map(Arc::downgrade);
        let look = move |lua: &Lua| {
            looking
                .upgrade()
                .map_or(Ok(VmState::Continue), |it| it.look(lua))
        };
        clock
            .interrupt
            .get_or_init(|| lua.set_interrupt_oneshot(look));
        let ticker = thread::Builder::new().name("script clock".into());
        let ticker = ticker.spawn(move || tick(&ticking))?;
        clock.ticker.get_or_init(|| ticker.thread().clone());
        Ok(clock)
    }

    /// Runs `work`, in which each event is `allowed` so long. One that has run out of time has
    /// failed, even if it caught that.
    pub fn watch<T>(&self, allowed: Duration, work: impl FnOnce() -> T) -> (T, Option<Overdue>) {
        *self.run.lock() = Run {
            allowed,
            ..Run::default()
        };
        self.is_running.store(true, Relaxed);
        self.ticker.get().map(Thread::unpark);
        let outcome = work();
        self.is_running.store(false, Relaxed);
        (outcome, self.run.lock().overdue.take())
    }

    /// Once the time is up every step fails, so that `pcall` is no way to go on.
    fn look(&self, lua: &Lua) -> mlua::Result<VmState> {
        let now = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let event = u32::from_le_bytes(self.progress.read_bytes(0)) as usize;
        let mut run = self.run.lock();
        let known = run.deadline.filter(|&(seen, _)| seen == event);
        let deadline = known.unwrap_or((event, now.saturating_add(run.allowed)));
        if run.overdue.is_none() && now <= run.deadline.insert(deadline).1 {
            return Ok(VmState::Continue);
        }
        let line = |at: &Debug| {
            at.current_line()
                .filter(|_| at.source().short_src.as_deref() == Some(CHUNK))
        };
        run.overdue.get_or_insert_with(|| {
            let line = (0..8).find_map(|level| lua.inspect_stack(level, line)?);
            Overdue {
                event,
                line: line.unwrap_or(1).max(1),
            }
        });
        self.interrupt.get().map(InterruptHandle::arm);
        Err(Error::runtime("the time is up"))
    }
}

impl Drop for Clock {
    fn drop(&mut self) {
        self.ticker.get().map(Thread::unpark);
    }
}

/// Each run unparks this thread, so it cannot miss one that begins as it goes to sleep.
fn tick(clock: &Weak<Clock>) {
    loop {
        thread::sleep(TICK);
        let Some(clock) = clock.upgrade() else { return };
        if clock.is_running.load(Relaxed) {
            clock.interrupt.get().map(InterruptHandle::arm);
        } else {
            drop(clock);
            thread::park();
        }
    }
}
