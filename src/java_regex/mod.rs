//! Regular expressions in Java's dialect, which is what a Flume configuration holds.
//!
//! A pattern runs on the `regex` crate, in linear time, wherever that gives Java's answer. Only
//! lookaround, backreferences and possessive forms need backtracking, which is limited.

mod translate;

use crate::config::Value;
use translate::{Anchors, translate};

/// A compiled pattern that is searched for anywhere in a text.
#[derive(Clone, Debug)]
pub struct JavaRegex {
    /// Right for every text without a line terminator.
    linear: Option<regex::Regex>,
    /// Right for every text. Absent where `linear` is.
    exact: Option<fancy_regex::Regex>,
}

/// A compiled pattern that must match a whole text, such as a file name.
#[derive(Clone, Debug)]
pub struct WholeRegex(JavaRegex);

/// What ends a line for Java's `.`, `^` and `$`.
const TERMINATORS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

impl JavaRegex {
    /// Compiles `pattern`, or says what is wrong with it.
    pub fn new(pattern: &str) -> Result<JavaRegex, String> {
        Self::compile(pattern, "", "")
    }

    /// Whether the pattern occurs in `text`. As in Java, bytes that are not UTF-8 count as U+FFFD.
    ///
    /// It is an error if backtracking takes more than a million steps.
    pub fn is_match(&self, text: &[u8]) -> Result<bool, String> {
        let text = String::from_utf8_lossy(text);
        match (&self.linear, &self.exact) {
            (Some(linear), None) => Ok(linear.is_match(&text)),
            (Some(linear), _) if !text.contains(TERMINATORS) => Ok(linear.is_match(&text)),
            (_, Some(exact)) => exact.is_match(&*text).map_err(|error| error.to_string()),
            (None, None) => unreachable!("one of the two is always compiled"),
        }
    }

    fn compile(pattern: &str, before: &str, after: &str) -> Result<JavaRegex, String> {
        let simple = translate(pattern, Anchors::OneLine)?;
        let exact = translate(pattern, Anchors::Exact)?;
        let enclose = |text: &str| format!("{before}{text}{after}");
        let linear = (!simple.backtracks).then(|| regex::Regex::new(&enclose(&simple.text)));
        let linear = linear.transpose().map_err(reason)?;
        let exact = (exact.backtracks).then(|| fancy_regex::Regex::new(&enclose(&exact.text)));
        let exact = exact.transpose().map_err(reason)?;
        Ok(JavaRegex { linear, exact })
    }
}

impl WholeRegex {
    /// Compiles `pattern`, or says what is wrong with it.
    pub fn new(pattern: &str) -> Result<WholeRegex, String> {
        JavaRegex::compile(pattern, r"\A(?:", r")\z").map(WholeRegex)
    }

    /// Whether the pattern matches all of `text`. One that backtracks too long does not.
    pub fn matches(&self, text: &[u8]) -> bool {
        self.0.is_match(text).unwrap_or(false)
    }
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
