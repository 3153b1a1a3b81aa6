//! Finds the options for monitoring in the `JAVA_OPTS` of a `flume-env.sh`, without running it.
//!
//! It follows assignments, with their quotes and variables. What only a shell could work out, such
//! as a command's output or whether a branch is taken, is named in a warning.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::iter::Peekable;
use std::path::Path;
use std::str::Chars;

use super::PREFIX;
use crate::plan;

/// Stands in a value for what only a shell could work out.
const UNKNOWN: char = '\u{fffd}';

/// A variable is cut off here, as a few lines can double one beyond any memory.
const MAX_VALUE_BYTES: usize = 64 << 10;

/// What was found.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Found {
    /// The options, by name.
    pub options: BTreeMap<String, String>,
    /// What the operator should know.
    pub warnings: Vec<String>,
}

struct Script<'a, F> {
    rest: Peekable<Chars<'a>>,
    variables: BTreeMap<String, String>,
    environment: F,
    /// What may still be put in the place of variables.
    budget_bytes: usize,
}

/// The one other option that is read: Flume's default paths lie under it.
pub const HOME_OPTION: &str = "user.home";

/// The options in the `flume-env.sh` of `dir`, which need not have one. Warnings are logged.
pub fn read(dir: &Path) -> BTreeMap<String, String> {
    let path = dir.join("flume-env.sh");
    let found = match plan::read(&path) {
        Ok(text) => parse(&String::from_utf8_lossy(&text), |name| {
            std::env::var(name).ok()
        }),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Found::default()
        }
        Err(error) => Found {
            warnings: vec![format!("it cannot be read: {error}")],
            ..Found::default()
        },
    };
    for warning in found.warnings {
        tracing::warn!("{path:?}: {warning}. Give -D{PREFIX}* on the command line to be sure");
    }
    found.options
}

/// The options in the script `text`, which is run in `environment`.
pub fn parse(text: &str, environment: impl Fn(&str) -> Option<String>) -> Found {
    let mut script = Script {
        rest: text.chars().peekable(),
        // flume-ng sets it before it runs the script, so the environment's does not count.
        variables: BTreeMap::from([("JAVA_OPTS".into(), String::new())]),
        environment,
        budget_bytes: 256 * MAX_VALUE_BYTES,
    };
    let mut found = Found::default();
    if script.run() {
        found.warnings.push(
            "it sets options for monitoring under a condition, which is taken to hold".into(),
        );
    }
    let words = script.variables["JAVA_OPTS"].split_whitespace();
    let defines = words.filter_map(|word| word.strip_prefix("-D")?.split_once('='));
    for (name, value) in
        defines.filter(|&(name, _)| name.starts_with(PREFIX) || name == HOME_OPTION)
    {
        if value.contains(UNKNOWN) {
            found.warnings.push(format!(
                "only a shell could work out -D{}, so it is left out",
                name.escape_debug()
            ));
        } else {
            found.options.insert(name.to_owned(), value.to_owned());
        }
    }
    found
}

impl<F: Fn(&str) -> Option<String>> Script<'_, F> {
    /// Makes all assignments, and tells whether one that matters may not be reached.
    fn run(&mut self) -> bool {
        let (mut depth, mut follows_test, mut is_unsure) = (0usize, false, false);
        let mut may_assign = true;
        while let Some(&next) = self.rest.peek() {
            match next {
                '#' => while self.rest.next_if(|&c| c != '\n').is_some() {},
                '\n' | ';' | '&' | '|' | '(' | ')' => {
                    self.rest.next();
                    (may_assign, follows_test) = (true, matches!(next, '&' | '|'));
                }
                _ if next.is_whitespace() => drop(self.rest.next()),
                _ => match &*self.word() {
                    _ if !may_assign => {}
                    "if" | "case" | "for" | "while" | "{" => depth += 1,
                    "fi" | "esac" | "done" | "}" => depth = depth.saturating_sub(1),
                    "" | "export" | "declare" | "-x" | "readonly" | "then" | "else" | "do" => {}
                    word => {
                        may_assign = self.assign(word);
                        is_unsure |=
                            may_assign && (depth > 0 || follows_test) && word.contains(PREFIX);
                    }
                },
            }
        }
        is_unsure
    }

    /// Tells whether `word` was an assignment.
    fn assign(&mut self, word: &str) -> bool {
        let Some((target, value)) = word.split_once('=') else {
            return false;
        };
        let name = target.trim_end_matches('+');
        let before = if name == target {
            String::new()
        } else {
            self.value(name)
        };
        let mut value = before + value;
        value.truncate(value.floor_char_boundary(MAX_VALUE_BYTES));
        self.variables.insert(name.to_owned(), value);
        true
    }

    /// The next word, without its quotes and with its variables filled in.
    fn word(&mut self) -> String {
        let (mut word, mut quote) = (String::new(), None);
        let ends = |c: char| c.is_whitespace() || ";&|()".contains(c);
        while let Some(c) = self.rest.next_if(|&c| quote.is_some() || !ends(c)) {
            match (c, quote) {
                (_, Some(open)) if c == open => quote = None,
                (_, Some('\'')) => word.push(c),
                ('\'' | '"', None) => quote = Some(c),
                ('\\', _) => word.extend(self.rest.next().filter(|&c| c != '\n')),
                ('$', _) => word += &self.expansion(),
                ('`', _) => {
                    self.until('`', '`');
                    word.push(UNKNOWN);
                }
                _ => word.push(c),
            }
        }
        word
    }

    /// What follows a `$`.
    fn expansion(&mut self) -> String {
        let is_name = |c: &char| c.is_ascii_alphanumeric() || *c == '_';
        let inside = match self.rest.next_if(|c| matches!(c, '(' | '{')) {
            Some('(') => self.until('(', ')').and(None),
            Some(_) => self.until('{', '}'),
            None => Some(std::iter::from_fn(|| self.rest.next_if(is_name)).collect()),
        };
        let inside = inside.unwrap_or_default();
        let (name, default) = inside.split_once(":-").unwrap_or((&inside, ""));
        if name.is_empty() || !name.chars().all(|c| is_name(&c)) {
            return UNKNOWN.into();
        }
        match self.value(name) {
            value if value.is_empty() => {
                default.replace(['$', '`', '"', '\''], &UNKNOWN.to_string())
            }
            value => value,
        }
    }

    /// The text up to the `close` that matches an `open` which was just passed.
    fn until(&mut self, open: char, close: char) -> Option<String> {
        let (mut text, mut depth) = (String::new(), 0usize);
        loop {
            match self.rest.next()? {
                c if c == close && depth == 0 => return Some(text),
                c => {
                    depth = depth + usize::from(c == open) - usize::from(c == close);
                    text.push(c);
                }
            }
        }
    }

    fn value(&mut self, name: &str) -> String {
        if self.budget_bytes == 0 {
            return UNKNOWN.into();
        }
        let value = self
            .variables
            .get(name)
            .cloned()
            .or_else(|| (self.environment)(name));
        let value = value.unwrap_or_default();
        self.budget_bytes = self.budget_bytes.saturating_sub(value.len());
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> (String, usize) {
        let found = parse(&text.replace("-M", "-Dflume.monitoring."), |name| {
            ["PORT", "JAVA_OPTS"].contains(&name).then(|| "7".into())
        });
        let pair = |(name, value): (&String, _)| format!("{}={value}", &name[PREFIX.len()..]);
        (
            Vec::from_iter(found.options.iter().map(pair)).join(" "),
            found.warnings.len(),
        )
    }

    #[test]
    fn assignments_are_followed_as_a_shell_would() {
        for (text, options) in [
            (
                "export JAVA_OPTS=\"-Xmx2g -Mtype=http -Mport=1\"",
                "port=1 type=http",
            ),
            (
                "# JAVA_OPTS='-Mtype=http'\nJAVA_OPTS=-Mport=1 # it's -Mport=2",
                "port=1",
            ),
            (
                "JAVA_OPTS=-Mport=1\nJAVA_OPTS=\"$JAVA_OPTS \\\n -Mtype=http\"",
                "port=1 type=http",
            ),
            ("JAVA_OPTS=-Mport=1; JAVA_OPTS=-Mtype=http", "type=http"),
            (
                "M='-Mtype=http'\r\nJAVA_OPTS+=\" ${M} -Mport=$PORT\"\r\nexport JAVA_OPTS\r\n",
                "port=7 type=http",
            ),
            (
                "JAVA_OPTS=\"-Dhost=$(id -u) `id` -Mport=${OTHER:-9}\"",
                "port=9",
            ),
            ("echo JAVA_OPTS=-Mtype=http\nOTHER=-Mtype=http", ""),
        ] {
            assert_eq!(found(text), (options.into(), 0), "{text}");
        }
    }

    #[test]
    fn what_only_a_shell_could_know_gets_a_warning() {
        for (text, options) in [
            ("JAVA_OPTS=\"-Mtype=http -Mport=$((1 + 2))\"", "type=http"),
            ("if [ -f x ]; then\n JAVA_OPTS=-Mtype=http\nfi", "type=http"),
            ("[ -f x ] && JAVA_OPTS=-Mtype=http", "type=http"),
        ] {
            assert_eq!(found(text), (options.into(), 1), "{text}");
        }
    }

    #[test]
    fn a_variable_that_doubles_itself_stays_small() {
        assert_eq!(
            found(&format!("A=x\n{}", "A=$A$A\n".repeat(100_000))),
            (String::new(), 0)
        );
    }
}
