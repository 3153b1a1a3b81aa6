//! Regular expressions in Java's dialect, which is what a Flume configuration holds.
//!
//! A pattern runs on the `regex` crate, in linear time, wherever that gives Java's answer. Only
//! lookaround, backreferences and possessive forms need backtracking, which is limited.

mod backtracking;
mod linear;
mod replace;
mod starts;
mod translate;

use std::borrow::Cow;
use std::ops::Range;

use regex_automata::util::primitives::NonMaxUsize;

use crate::config::Value;
use backtracking::{Backtracking, Budget};
use linear::Linear;
use translate::{Anchors, translate};

pub use replace::Replacement;

/// A compiled pattern that is searched for anywhere in a text.
#[derive(Clone, Debug)]
pub struct JavaRegex {
    /// Right for every text that [is one line](is_one_line).
    linear: Option<Linear>,
    /// Right for every text. Absent where `linear` is.
    exact: Option<Backtracking>,
    /// The name of each group, if it has one. The first is the whole match.
    names: Vec<Option<String>>,
}

/// A text to search, with the engine that suits it.
pub struct Search<'r, 't> {
    engine: Engine<'r>,
    text: Cow<'t, str>,
}

enum Engine<'r> {
    Linear(&'r Linear),
    Exact(&'r Backtracking, Budget),
}

/// Where the groups of a match are. One serves for any number of searches.
pub struct Groups(Vec<Option<NonMaxUsize>>);

/// A compiled pattern that must match a whole text, such as a file name.
#[derive(Clone, Debug)]
pub struct WholeRegex(JavaRegex);

/// What a search that was given up says.
const TOO_HARD: &str = "the regular expression backtracks too much on this text";

impl JavaRegex {
    /// Compiles `pattern`, or says what is wrong with it.
    pub fn new(pattern: &str) -> Result<JavaRegex, String> {
        Self::compile(pattern, "", "")
    }

    /// Whether the pattern occurs in `text`. As in Java, bytes that are not UTF-8 count as U+FFFD.
    ///
    /// It is an error if backtracking takes too long.
    pub fn is_match(&self, text: &[u8]) -> Result<bool, String> {
        let Search { engine, text } = self.search(text);
        match engine {
            Engine::Linear(regex) => Ok(regex.is_match(&text)),
            Engine::Exact(regex, budget) => regex.find(&text, 0, &mut [], &budget),
        }
    }

    /// Prepares to find matches in `text`, which is read as by [`is_match`](Self::is_match).
    pub fn search<'t>(&self, text: &'t [u8]) -> Search<'_, 't> {
        let (text, _) = encoding_rs::UTF_8.decode_without_bom_handling(text);
        let engine = match (&self.linear, &self.exact) {
            (Some(linear), None) => Engine::Linear(linear),
            (Some(linear), _) if is_one_line(&text) => Engine::Linear(linear),
            (_, Some(exact)) => Engine::Exact(exact, Budget::for_text(&text)),
            (None, None) => unreachable!("one of the two is always compiled"),
        };
        Search { engine, text }
    }

    /// The number of its last group.
    pub fn last_group(&self) -> usize {
        self.names.len() - 1
    }

    fn compile(pattern: &str, before: &str, after: &str) -> Result<JavaRegex, String> {
        let simple = translate(pattern, Anchors::OneLine)?;
        let exact = translate(pattern, Anchors::Exact)?;
        let enclose = |text: &str| format!("{before}{text}{after}");
        let linear = (!simple.backtracks).then(|| Linear::new(&enclose(&simple.text)));
        let backtracking = (exact.backtracks).then(|| Backtracking::new(&enclose(&exact.text)));
        Ok(JavaRegex {
            linear: linear.transpose()?,
            exact: backtracking.transpose()?,
            names: exact.names,
        })
    }
}

impl Search<'_, '_> {
    /// The text, which [`Groups`] point into.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether a match starts at `from` or later. If so, `groups` tell where the first is.
    pub fn find(&self, from: usize, groups: &mut Groups) -> Result<bool, String> {
        match &self.engine {
            Engine::Linear(regex) => Ok(regex.find(self.text(), from, &mut groups.0)),
            Engine::Exact(regex, budget) => regex.find(self.text(), from, &mut groups.0, budget),
        }
    }

    /// Calls `each` with the place and the groups of every match, in order.
    pub fn for_each(
        &self,
        groups: &mut Groups,
        mut each: impl FnMut(Range<usize>, &Groups) -> Result<(), String>,
    ) -> Result<(), String> {
        let mut from = 0;
        while from <= self.text.len() && self.find(from, groups)? {
            let found = groups.get(0).ok_or(TOO_HARD)?;
            // Unlike Rust, Java lets an empty match follow straight on another match.
            let next = self.text[found.end..]
                .chars()
                .next()
                .map_or(1, char::len_utf8);
            from = found.end + if found.is_empty() { next } else { 0 };
            each(found, groups)?;
        }
        Ok(())
    }
}

impl Groups {
    /// Room for the whole match and the groups up to `last`. With 0, a search is faster.
    pub fn up_to(last: usize) -> Groups {
        Groups(vec![None; 2 * (last + 1)])
    }

    /// Where group `number` is, if it took part in the match.
    pub fn get(&self, number: usize) -> Option<Range<usize>> {
        let slot = |at: usize| Some((*self.0.get(at)?)?.get());
        // A backtracking engine can leave the two ends from different rounds of a repetition.
        Some(slot(2 * number)?..slot(2 * number + 1)?).filter(|range| range.start <= range.end)
    }
}

impl WholeRegex {
    /// Compiles `pattern`, or says what is wrong with it.
    pub fn new(pattern: &str) -> Result<WholeRegex, String> {
        JavaRegex::compile(pattern, r"\A(?:", r")\z").map(WholeRegex)
    }

    /// As [`matches`](Self::matches), and `groups` then tell where the groups are.
    pub fn find(&self, text: &[u8], groups: &mut Groups) -> bool {
        self.0.search(text).find(0, groups).unwrap_or(false)
    }

    /// Whether the pattern matches all of `text`. One that backtracks too long does not.
    pub fn matches(&self, text: &[u8]) -> bool {
        self.0.is_match(text).unwrap_or(false)
    }
}

/// Whether `text` has something on its first line and no second line. A CR, an LF or both may end it.
fn is_one_line(text: &str) -> bool {
    let text = text.strip_suffix('\n').unwrap_or(text);
    let text = text.strip_suffix('\r').unwrap_or(text);
    let has_rare_break = || text.contains(['\u{85}', '\u{2028}', '\u{2029}']);
    !text.is_empty()
        && memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_none()
        && (text.is_ascii() || !has_rare_break())
}

/// The last line of an error; the others quote the translated pattern, which the user never wrote.
fn reason(error: impl ToString) -> String {
    let text = error.to_string();
    let last = text.lines().last().unwrap_or_default();
    last.trim_start_matches("error: ").to_owned()
}

fn expected(reason: String) -> String {
    format!("a Java regular expression (this one fails with: {reason})")
}

impl Value for JavaRegex {
    fn parse(text: &str) -> Result<Self, String> {
        JavaRegex::new(text).map_err(expected)
    }
}

impl Value for WholeRegex {
    fn parse(text: &str) -> Result<Self, String> {
        WholeRegex::new(text).map_err(expected)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pattern, a text in which Java finds it, and one in which it does not.
    const CASES: &[(&str, &str, &str)] = &[
        (r"^\d\w\s", "1_ ", "\u{661}_ "),
        (r"[^\d\s]", "\u{661}", "1 "),
        (r"a.b", "aéb", "a\rb"),
        (r"(?s)a.b", "a\rb", "ab"),
        (r"(?s:a.)b.", "a\nbc", "a\nb\r"),
        (r"(?d)a.b", "a\rb", "a\nb"),
        (r"a$", "a\r\n", "a\n\n"),
        (r"a\Z", "a\n", "a\nb"),
        (r"(?m)^b$", "a\rb\u{85}c", "ab"),
        (r"(?i)k[a-c]é", "KBé", "KBÉ"),
        (r"(?i)[^k]", "\u{212a}", "K"),
        (r"(?iu)é", "É", "e"),
        (r"(?U)\d+$", "\u{661}", "a"),
        (r"a*+a|b", "b", "aaa"),
        (r"\<a\>", "<a>", "a"),
        (r"\Qa.*\E+", "a.**", "ab"),
        (r"\h\v\R\e\cA\011", "\u{a0}\n\r\n\x1b\x01\t", "a"),
        (r"\uD83D\uDE00\x41\x{42}", "😀AB", "AB"),
        (r"\p{Alpha}\P{Digit}", "ab", "éb"),
        (r"\p{IsAlphabetic}\pL\p{javaLowerCase}", "ééé", "ééÉ"),
        (r"[[:alpha:]]", ":", "b"),
        (r"[+--~~]", ",", "a"),
        (r"[]a-]", "]", "b"),
        (r"[a-z&&[^b]]", "a", "b"),
        (r"(?<x>a)\k<x>\1(?!b)", "aaa", "aaab"),
        (r"(?x) a b # remark", "ab", "a b"),
        (r"[\ud800\udc00-\udbff\udfff\ud800-\udfff]", "😀", "é"),
        (r"a{2}}]", "aa}]", "a}]"),
    ];

    #[test]
    fn patterns_mean_what_they_mean_in_java() {
        for (pattern, found, missed) in CASES {
            let regex = JavaRegex::new(pattern).unwrap_or_else(|why| panic!("{pattern}: {why}"));
            assert_eq!(regex.is_match(found.as_bytes()), Ok(true), "{pattern}");
            assert_eq!(regex.is_match(missed.as_bytes()), Ok(false), "{pattern}");
        }
    }

    #[test]
    fn ordinary_patterns_get_an_answer_on_long_texts() {
        let words = |bytes: usize| "some text ".repeat(bytes / 10);
        let trace = "\tat org.example.Service.call(Service.java:42)\n".repeat(400);
        for (pattern, text, hit) in [
            (r".*DEBUG.*$", words(1500) + "\nmore", " DEBUG x"),
            (r".*DEBUG.*$", words(100_000) + "\nmore", " DEBUG x"),
            (r".*DEBUG.*$", trace, "DEBUG"),
            (r".*(?<!no )ERROR.*", words(100_000) + "no ERROR", " ERROR"),
            (r"(?<=password=)\w+", words(1_200_000), "password=x"),
            (r"(?=.*ERROR)(?=.*db)", words(200_000) + "ERROR", " db"),
        ] {
            let regex = JavaRegex::new(pattern).unwrap();
            assert_eq!(regex.is_match(text.as_bytes()), Ok(false), "{pattern}");
            let text = text + hit;
            assert_eq!(regex.is_match(text.as_bytes()), Ok(true), "{pattern}");
        }
    }

    #[test]
    fn the_limit_covers_lookahead_and_all_matches_in_a_text() {
        let text = "a".repeat(1 << 20) + "z";
        for pattern in [r"(?=.*z)(?=.*y)b", r"^(?:(?=.*z)a)*b", r"(?=.*z)a"] {
            let regex = JavaRegex::new(pattern).unwrap();
            let search = regex.search(text.as_bytes());
            let all = search.for_each(&mut Groups::up_to(0), |_, _| Ok(()));
            assert_eq!(all, Err(TOO_HARD.into()), "{pattern}");
            assert_eq!(regex.is_match(b"bayz"), Ok(true), "{pattern}");
        }
    }

    #[test]
    fn a_whole_match_covers_every_alternative_and_stray_bytes() {
        let regex = WholeRegex::new(r"a|.\.log").unwrap();
        assert!(regex.matches(b"a") && regex.matches(b"\xff.log"));
        assert!(!regex.matches(b"ab") && !regex.matches(b"b.log.1"));
    }

    #[test]
    fn what_java_refuses_is_refused() {
        for pattern in [
            "*.log", "a)(b", "(a", "[a", r"a\", r"\y", "a{", "(?z)", "[b-a]",
        ] {
            assert!(WholeRegex::new(pattern).is_err(), "{pattern}");
        }
    }
}
