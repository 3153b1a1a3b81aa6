//! Compares what was delivered with what was sent.

use std::fmt;
use std::ops::Range;

use crate::event;

const EXAMPLES: usize = 8;

/// The ways in which a delivery differs from exactly once, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    /// Events of which no intact copy arrived.
    pub lost: u64,
    /// Copies beyond the first.
    pub duplicated: u64,
    /// Bodies that were never sent.
    pub garbled: u64,
    /// Events that first arrived straight after a later one.
    pub out_of_order: u64,
}

/// Counts the faults in a delivery of the events numbered from 0.
pub struct Tally {
    seen: Vec<bool>,
    previous: Option<u64>,
    faults: Faults,
    examples: Vec<String>,
    number_of: fn(&[u8]) -> Option<u64>,
}

impl Tally {
    /// Expects the first `sent` events of [`event`].
    pub fn new(sent: u64) -> Self {
        Self::numbered_by(sent, event::number_of)
    }

    /// Expects `sent` events of another kind. `number_of` gives `None` for a garbled body.
    pub fn numbered_by(sent: u64, number_of: fn(&[u8]) -> Option<u64>) -> Self {
        Self {
            seen: vec![false; sent as usize],
            previous: None,
            faults: Faults {
                lost: sent,
                ..Faults::default()
            },
            examples: Vec::new(),
            number_of,
        }
    }

    /// Counts the next delivered body.
    pub fn record(&mut self, body: &[u8]) {
        let number = (self.number_of)(body).filter(|&number| number < self.seen.len() as u64);
        let Some(number) = number else {
            self.faults.garbled += 1;
            let start = body[..body.len().min(80)].escape_ascii();
            return self.note(format_args!("garbled, {} bytes: {start}", body.len()));
        };
        if std::mem::replace(&mut self.seen[number as usize], true) {
            self.faults.duplicated += 1;
            return self.note(format_args!("duplicated: {number}"));
        }
        self.faults.lost -= 1;
        if let Some(later) = self
            .previous
            .replace(number)
            .filter(|&previous| previous > number)
        {
            self.faults.out_of_order += 1;
            self.note(format_args!("out of order: {number} after {later}"));
        }
    }

    /// Starts on the output of a competing sink, which has an order of its own.
    pub fn next_sink(&mut self) {
        self.previous = None;
    }

    pub fn faults(&self) -> Faults {
        self.faults
    }

    /// The runs of events that did not arrive.
    pub fn gaps(&self) -> Vec<Range<u64>> {
        let mut gaps = Vec::new();
        let mut start = 0;
        for run in self.seen.chunk_by(|a, b| a == b) {
            let end = start + run.len() as u64;
            if !run[0] {
                gaps.push(start..end);
            }
            start = end;
        }
        gaps
    }

    /// Panics unless every event arrived once, intact and in order.
    #[track_caller]
    pub fn assert_exact(&self) {
        assert!(self.faults == Faults::default(), "{self}");
    }

    fn note(&mut self, example: fmt::Arguments) {
        if self.examples.len() < EXAMPLES {
            self.examples.push(example.to_string());
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "of {} events: {:?}", self.seen.len(), self.faults)?;
        for gap in self.gaps().iter().take(EXAMPLES) {
            write!(f, "\n  lost: {gap:?}")?;
        }
        self.examples
            .iter()
            .try_for_each(|example| write!(f, "\n  {example}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONE: Faults = Faults {
        lost: 0,
        duplicated: 0,
        garbled: 0,
        out_of_order: 0,
    };

    fn tally(sent: u64, delivered: &[u64]) -> Tally {
        let mut tally = Tally::new(sent);
        for &number in delivered {
            tally.record(&event::body(number));
        }
        tally
    }

    #[test]
    fn an_exact_delivery_has_no_faults() {
        assert_eq!(tally(3, &[0, 1, 2]).faults(), NONE);
    }

    #[test]
    fn a_loss_is_caught_at_the_start_in_the_middle_and_at_the_end() {
        let tally = tally(7, &[1, 4, 5]);
        assert_eq!(tally.faults(), Faults { lost: 4, ..NONE });
        assert_eq!(tally.gaps(), [0..1, 2..4, 6..7]);
    }

    #[test]
    fn a_repeated_batch_is_caught() {
        let faults = tally(4, &[0, 1, 2, 1, 2, 3]).faults();
        assert_eq!(
            faults,
            Faults {
                duplicated: 2,
                ..NONE
            }
        );
    }

    #[test]
    fn a_half_line_glued_to_the_next_is_caught() {
        let mut tally = tally(2, &[0]);
        tally.record(&[&event::body(1)[..12], &event::body(1)].concat());
        assert_eq!(
            tally.faults(),
            Faults {
                garbled: 1,
                lost: 1,
                ..NONE
            }
        );
    }

    #[test]
    fn an_event_that_was_never_sent_is_caught() {
        assert_eq!(tally(1, &[0, 1]).faults(), Faults { garbled: 1, ..NONE });
    }

    #[test]
    fn a_swap_is_caught() {
        let faults = tally(4, &[0, 2, 1, 3]).faults();
        assert_eq!(
            faults,
            Faults {
                out_of_order: 1,
                ..NONE
            }
        );
    }

    #[test]
    fn competing_sinks_keep_their_own_order_but_share_no_event() {
        let mut tally = tally(3, &[0, 2]);
        tally.next_sink();
        tally.record(&event::body(1));
        tally.record(&event::body(2));
        assert_eq!(
            tally.faults(),
            Faults {
                duplicated: 1,
                ..NONE
            }
        );
    }

    #[test]
    #[should_panic(expected = "lost: 1..2")]
    fn a_fault_fails_the_test_and_is_named() {
        tally(3, &[0, 2]).assert_exact();
    }
}
