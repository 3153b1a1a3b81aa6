//! Waiting on a condition, with a deadline.

use std::thread;
use std::time::{Duration, Instant};

/// How long anything may take before it counts as a hang. Generous, as the machine may be busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Returns once `condition` holds, and panics with `what` if it does not within [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    let held = holds_within(PATIENCE, condition);
    assert!(held, "waited {PATIENCE:?} in vain until {what}");
}

/// Whether `condition` comes to hold within `limit`.
///
/// The pauses grow with the time waited, so a short wait is timed closely and a long one is cheap.
pub fn holds_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        let waited = began.elapsed();
        if waited > limit {
            return false;
        }
        thread::sleep((waited / 20).clamp(Duration::from_micros(100), Duration::from_millis(50)));
    }
    true
}
