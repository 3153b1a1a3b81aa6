//! Recognises the `tail` commands that do nothing but follow one file.

use std::path::{Path, PathBuf};

use crate::source::tail::Start;

#[derive(Debug, PartialEq)]
pub struct PlainTail {
    pub path: PathBuf,
    /// Where `tail` would begin.
    pub start: Start,
}

/// The state of a `tail` whose options are being read.
struct Flags {
    follows: bool,
    start: Start,
}

impl PlainTail {
    /// `None` unless every word of the command is understood.
    pub fn parse(command: &str, shell: Option<&str>) -> Option<PlainTail> {
        if shell.is_some_and(|shell| !leaves_alone(shell, command)) {
            return None;
        }
        let mut words = command.split_whitespace();
        if !matches!(words.next()?, "tail" | "/bin/tail" | "/usr/bin/tail") {
            return None;
        }
        let mut flags = Flags {
            follows: false,
            start: Start::LastLines(10),
        };
        let mut files = Vec::new();
        while let Some(word) = words.next() {
            match (word.strip_prefix("--"), word.strip_prefix('-')) {
                (Some(option), _) => flags.long(option, &mut words)?,
                (_, Some(letters)) => flags.short(letters, &mut words)?,
                _ => files.push(Path::new(word)),
            }
        }
        let [path] = files[..] else {
            return None;
        };
        let device = ["/dev", "/proc", "/sys"]
            .iter()
            .any(|dir| path.starts_with(dir));
        let regular = !device || path.starts_with("/dev/shm");
        (flags.follows && regular).then(|| PlainTail {
            path: path.into(),
            start: flags.start,
        })
    }
}

/// Whether `command` begins with a program that follows a log, and so never ends by itself.
pub fn follows_for_ever(command: &str) -> bool {
    let first = command.split(['|', ';', '&']).next().unwrap_or_default();
    let mut words = first.split_whitespace();
    let program = words.next().and_then(|path| path.rsplit('/').next());
    let follows = |word: &str| match word.strip_prefix("--") {
        Some(option) => option.starts_with("follow"),
        None => word.starts_with('-') && word.contains(['f', 'F']),
    };
    matches!(program, Some("tail" | "journalctl")) && words.any(follows)
}

/// Whether `shell` would only split `command` at white space.
fn leaves_alone(shell: &str, command: &str) -> bool {
    let words: Vec<_> = shell.split_whitespace().collect();
    let is_posix = |shell: &str| {
        let name = shell.rsplit('/').next();
        matches!(name, Some("sh" | "bash" | "dash" | "ash" | "ksh" | "zsh"))
    };
    let plain = |c: char| c.is_alphanumeric() || " \t/._-+=:,@%".contains(c);
    matches!(words[..], [shell, "-c"] if is_posix(shell)) && command.chars().all(plain)
}

impl Flags {
    fn long<'a>(
        &mut self,
        option: &'a str,
        words: &mut impl Iterator<Item = &'a str>,
    ) -> Option<()> {
        let (name, value) = match option.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (option, None),
        };
        match (name, value) {
            ("follow", None | Some("name" | "descriptor")) => self.follows = true,
            ("retry" | "quiet" | "silent", None) => {}
            ("lines", _) => self.with_value('n', value.or_else(|| words.next())?)?,
            ("bytes", _) => self.with_value('c', value.or_else(|| words.next())?)?,
            ("sleep-interval", _) => self.with_value('s', value.or_else(|| words.next())?)?,
            _ => return None,
        }
        Some(())
    }

    fn short<'a>(
        &mut self,
        letters: &'a str,
        words: &mut impl Iterator<Item = &'a str>,
    ) -> Option<()> {
        // The old form, as in `tail -100f`.
        let after_count = letters.trim_start_matches(|c: char| c.is_ascii_digit());
        if let count @ 1.. = letters.len() - after_count.len() {
            self.follows |= after_count == "f";
            return self
                .with_value('n', &letters[..count])
                .filter(|()| after_count == "f");
        }
        for (at, letter) in letters.char_indices() {
            match letter {
                'f' | 'F' => self.follows = true,
                'q' => {}
                'n' | 'c' | 's' => {
                    let attached = Some(&letters[at + 1..]).filter(|it| !it.is_empty());
                    return self.with_value(letter, attached.or_else(|| words.next())?);
                }
                _ => return None,
            }
        }
        (!letters.is_empty()).then_some(())
    }

    fn with_value(&mut self, option: char, value: &str) -> Option<()> {
        if option == 's' {
            return value.parse::<f64>().ok().map(drop);
        }
        let count: u64 = value.strip_prefix('-').unwrap_or(value).parse().ok()?;
        self.start = match (option, value.starts_with('+')) {
            ('n', true) => Start::AfterLines(count.saturating_sub(1)),
            ('n', false) => Start::LastLines(count),
            (_, true) => Start::AfterBytes(count.saturating_sub(1)),
            (_, false) => Start::LastBytes(count),
        };
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_tail_starts_where_tail_would() {
        for (command, start) in [
            ("tail -F /a", Start::LastLines(10)),
            (
                "/usr/bin/tail /a --follow=name --retry -s 0.1",
                Start::LastLines(10),
            ),
            ("tail -fn0 /a", Start::LastLines(0)),
            ("tail -100f /a", Start::LastLines(100)),
            ("tail -n +3 -F /a", Start::AfterLines(2)),
            ("tail -F -c +0 /a", Start::AfterBytes(0)),
            ("tail -f --bytes=-5 /a", Start::LastBytes(5)),
        ] {
            let expected = Some(PlainTail {
                path: "/a".into(),
                start,
            });
            assert_eq!(PlainTail::parse(command, None), expected, "{command}");
            assert_eq!(PlainTail::parse(command, Some("/bin/sh -c")), expected);
        }
    }

    #[test]
    fn only_a_command_that_follows_is_known_to_have_no_end() {
        for command in [
            "tail -qF a b",
            "/bin/tail -f a|cut -c2-",
            "journalctl --follow",
        ] {
            assert!(follows_for_ever(command), "{command}");
        }
        for command in ["tail a | cut -f2", "journalctl --file=a", "cut -f2 a"] {
            assert!(!follows_for_ever(command), "{command}");
        }
    }

    #[test]
    fn anything_more_is_left_to_the_real_command() {
        let commands = "tail /a; tail -F /a /b; tail -F /a|wc; tail -F /a*; tail -F $A; tail -Fv /a; \
                        tail -F -; tail -F --pid=1 /a; tail -F -c 1K /a; tail -F /dev/stdin; tail -F";
        for command in commands.split("; ") {
            assert_eq!(PlainTail::parse(command, Some("sh -c")), None, "{command}");
        }
        assert_eq!(PlainTail::parse("tail -F /a", Some("ssh host")), None);
    }
}
