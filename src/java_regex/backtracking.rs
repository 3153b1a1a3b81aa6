//! The engine that backtracks, and the limit on what one text may cost.
//!
//! `fancy-regex` counts only its backtracks, and one of those can hide a scan of the whole text.
//! So the limit is on processor time, which a busy or paused machine does not use up.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use fancy_regex::{Input, Regex, RegexBuilder, RegexInput};
use regex_automata::util::primitives::NonMaxUsize;
use rustix::time::{ClockId, clock_gettime};

use super::{TOO_HARD, starts};

/// What all searches in one text may take: this much, and some more for each byte.
const ALLOWANCE: Duration = Duration::from_millis(200);
const NANOS_PER_BYTE: u64 = 32;

/// Ends a search that goes round without ever looking at its text.
const MAX_BACKTRACKS: usize = 100_000_000;

/// The clock is read before the engine can have scanned much more than this.
const UNTIMED_BYTES: usize = 16 << 20;

/// Reading the processor time is a system call, so the cheaper wall clock spaces those readings.
const BETWEEN_READINGS: Duration = Duration::from_millis(1);

#[derive(Clone, Debug)]
pub struct Backtracking(Regex);

/// What is left of one text's allowance.
pub struct Budget {
    allowance: Duration,
    looks_per_check: usize,
    looks_left: Cell<usize>,
    read_at: Cell<Option<Instant>>,
    /// In the thread's processor time. Most searches end before the check that sets it.
    deadline: Cell<Option<Duration>>,
}

/// A text that ends the search once the budget is spent. The engine has no other way to be
/// interrupted, so it unwinds, with [`Spent`] and without a panic's message.
struct Metered<'a>(&'a str, &'a Budget);

struct Spent;

impl Backtracking {
    pub fn new(pattern: &str) -> Result<Backtracking, String> {
        let mut builder = RegexBuilder::new(&starts::narrow(pattern));
        let regex = builder.backtrack_limit(MAX_BACKTRACKS).build();
        regex.map(Backtracking).map_err(super::reason)
    }

    /// Whether a match starts at `from` or later. If so, `slots` hold the ends of its groups.
    pub fn find(
        &self,
        text: &str,
        from: usize,
        slots: &mut [Option<NonMaxUsize>],
        budget: &Budget,
    ) -> Result<bool, String> {
        let text = Metered(text, budget);
        let search = || {
            if slots.is_empty() {
                return self.0.is_match_input(RegexInput::new(&text).from_pos(from));
            }
            let Some(found) = self.0.captures_from_pos(&text, from)? else {
                return Ok(false);
            };
            for (number, slots) in slots.chunks_mut(2).enumerate() {
                let group = found.get(number);
                slots[0] = group.and_then(|(start, _)| NonMaxUsize::new(start));
                slots[1] = group.and_then(|(_, end)| NonMaxUsize::new(end));
            }
            Ok(true)
        };
        // The engine resets its scratch space before each search.
        match catch_unwind(AssertUnwindSafe(search)) {
            Ok(Ok(found)) => Ok(found),
            Err(panic) if !panic.is::<Spent>() => resume_unwind(panic),
            _ => Err(TOO_HARD.into()),
        }
    }
}

impl Budget {
    pub fn for_text(text: &str) -> Budget {
        let looks_per_check = (UNTIMED_BYTES / text.len().max(1)).max(4);
        Budget {
            allowance: ALLOWANCE + Duration::from_nanos(NANOS_PER_BYTE * text.len() as u64),
            looks_per_check,
            looks_left: looks_per_check.into(),
            read_at: None.into(),
            deadline: None.into(),
        }
    }

    #[inline]
    fn look(&self) {
        match self.looks_left.get() {
            0 => self.check(),
            left => self.looks_left.set(left - 1),
        }
    }

    #[cold]
    fn check(&self) {
        self.looks_left.set(self.looks_per_check);
        if (self.read_at.get()).is_some_and(|at| at.elapsed() < BETWEEN_READINGS) {
            return;
        }
        self.read_at.set(Some(Instant::now()));
        let now = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let deadline = self.deadline.get().unwrap_or(now + self.allowance);
        if now > deadline {
            resume_unwind(Box::new(Spent));
        }
        self.deadline.set(Some(deadline));
    }
}

impl Input for Metered<'_> {
    type Match<'t>
        = (usize, usize)
    where
        Self: 't;

    #[inline]
    fn as_bytes(&self) -> &[u8] {
        self.1.look();
        self.0.as_bytes()
    }

    fn len(&self) -> usize {
        self.0.len()
    }

    fn is_char_boundary(&self, at: usize) -> bool {
        self.0.is_char_boundary(at)
    }

    fn is_ascii(&self) -> bool {
        self.as_bytes().is_ascii()
    }

    fn prev_codepoint_ix(&self, at: usize) -> usize {
        self.0.prev_codepoint_ix(at)
    }

    fn make_match(&self, start: usize, end: usize) -> (usize, usize) {
        (start, end)
    }

    fn advance_position(&self, at: usize) -> usize {
        self.0.advance_position(at)
    }
}
