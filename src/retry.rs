//! Paces the tries of something that keeps failing, and what is said about it.

const FIRST_WAIT_MS: u64 = 50;
const LONGEST_WAIT_MS: u64 = 2000;
const FIRST_SILENCE_MS: u64 = 10_000;
const LONGEST_SILENCE_MS: u64 = 600_000;

/// Waits that double up to two seconds. Times are in [`wal::disk::Disk::ticks_ms`].
#[derive(Debug, Default)]
pub struct Backoff {
    wait_ms: u64,
    until_ms: u64,
}

/// Lets a repeating message through at once, after ten seconds, and then ever more rarely, down to
/// once in ten minutes.
#[derive(Debug, Default)]
pub struct Throttle {
    silence_ms: u64,
    until_ms: u64,
}

impl Backoff {
    /// Notes a failure, and gives the time of the next try.
    pub fn fail(&mut self, now_ms: u64) -> u64 {
        self.wait_ms = (self.wait_ms * 2).clamp(FIRST_WAIT_MS, LONGEST_WAIT_MS);
        self.until_ms = now_ms + self.wait_ms;
        self.until_ms
    }

    /// The time of the next try, if that has not come.
    pub fn waiting_until(&self, now_ms: u64) -> Option<u64> {
        (now_ms < self.until_ms).then_some(self.until_ms)
    }

    /// Notes a success.
    pub fn reset(&mut self) {
        *self = Backoff::default();
    }
}

impl Throttle {
    /// Whether to say it now.
    pub fn allows(&mut self, now_ms: u64) -> bool {
        if now_ms < self.until_ms {
            return false;
        }
        let has_been_quiet = now_ms - self.until_ms > self.silence_ms;
        let doubled = if has_been_quiet {
            0
        } else {
            self.silence_ms * 2
        };
        self.silence_ms = doubled.clamp(FIRST_SILENCE_MS, LONGEST_SILENCE_MS);
        self.until_ms = now_ms + self.silence_ms;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_of_failures_is_retried_throughout_and_logged_a_few_times() {
        let (mut backoff, mut throttle) = (Backoff::default(), Throttle::default());
        let (mut now, mut said) = (0, 0);
        while now < 3_600_000 {
            said += u32::from(throttle.allows(now));
            let next = backoff.fail(now);
            assert!((1..=LONGEST_WAIT_MS).contains(&(next - now)));
            now = next;
        }
        assert_eq!(said, 11);
    }
}
