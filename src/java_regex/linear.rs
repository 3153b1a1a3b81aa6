//! The engine that never backtracks.

use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind, meta};

#[derive(Clone, Debug)]
pub struct Linear {
    regex: meta::Regex,
    /// Finds the places where a match can start, if the pattern starts with one of a few texts.
    starts: Option<Prefilter>,
}

impl Linear {
    pub fn new(pattern: &str) -> Result<Linear, String> {
        let parsed = syntax::parse(pattern).map_err(super::reason)?;
        let regex = meta::Builder::new().build_from_hir(&parsed);
        Ok(Linear {
            regex: regex.map_err(|_| "it is too large")?,
            starts: Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &parsed),
        })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }

    /// Whether a match starts at `from` or later. If so, `slots` hold the ends of its groups.
    pub fn find(&self, text: &str, from: usize, slots: &mut [Option<NonMaxUsize>]) -> bool {
        let input = Input::new(text).range(from..);
        let wants_groups = slots.len() > 2;
        let mut search = |input: &Input| {
            slots.fill(None);
            self.regex.search_slots(input, slots).is_some()
        };
        if !wants_groups {
            return search(&input);
        }
        // Groups cost one pass over a match whose start is known, and otherwise three. The first
        // possible start is mostly the right one; trying no other keeps the time linear.
        let first = match &self.starts {
            Some(starts) => starts
                .find(text.as_bytes(), input.get_span())
                .map(|at| at.start),
            None => Some(from),
        };
        first.is_some_and(|first| {
            search(&input.clone().range(first..).anchored(Anchored::Yes)) || search(&input)
        })
    }
}
