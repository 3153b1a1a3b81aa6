//! Rewrites a Java pattern in the syntax that `regex` and `fancy-regex` share.
//!
//! Flags are applied here and never passed on, as nearly all of them mean something else there.

use std::fmt::Write;

/// How `^` and `$` are written.
#[derive(Clone, Copy, PartialEq)]
pub enum Anchors {
    /// With no lookaround, which is right for a text of one line.
    OneLine,
    /// With lookaround.
    Exact,
}

pub struct Translated {
    pub text: String,
    /// Whether only `fancy-regex` can run it.
    pub backtracks: bool,
    /// The name of each group, from the whole match on. In `text` they only have numbers.
    pub names: Vec<Option<String>>,
}

pub fn translate(pattern: &str, anchors: Anchors) -> Result<Translated, String> {
    let pattern = unquote(pattern);
    let mut translator = Translator {
        rest: &pattern,
        anchors,
        flags: String::new(),
        outer_flags: Vec::new(),
        names: vec![None],
        backtracks: false,
    };
    let mut text = String::new();
    while let Some(c) = translator.next_significant() {
        text += &translator.item(c)?;
    }
    if !translator.outer_flags.is_empty() {
        return Err("unclosed group".into());
    }
    let Translator {
        backtracks, names, ..
    } = translator;
    Ok(Translated {
        text,
        backtracks,
        names,
    })
}

/// Replaces each `\Q...\E` with escapes.
fn unquote(pattern: &str) -> String {
    let mut plain = String::new();
    let mut rest = pattern;
    while let Some((before, after)) = rest.split_once('\\') {
        plain += before;
        if let Some(after) = after.strip_prefix('Q') {
            let quoted;
            (quoted, rest) = after.split_once(r"\E").unwrap_or((after, ""));
            plain.extend(quoted.chars().map(hex));
        } else {
            let escaped;
            (escaped, rest) = after.split_at(after.chars().next().map_or(0, char::len_utf8));
            plain.extend(["\\", escaped]);
        }
    }
    plain + rest
}

fn hex(c: char) -> String {
    format!(r"\x{{{:x}}}", c as u32)
}

enum Atom {
    /// A code point. It may be half of a surrogate pair, which no text has.
    Char(u32),
    /// What may stand between the brackets of a class.
    Set(String),
}

struct Translator<'a> {
    rest: &'a str,
    anchors: Anchors,
    /// The letters of the flags that are on.
    flags: String,
    outer_flags: Vec<String>,
    names: Vec<Option<String>>,
    backtracks: bool,
}

const TERMINATORS: &str = r"\n\r\x{85}\x{2028}\x{2029}";
const MAX_CLASS_DEPTH: usize = 32;

impl<'a> Translator<'a> {
    fn item(&mut self, c: char) -> Result<String, String> {
        Ok(match c {
            '(' => self.open_group()?,
            ')' => {
                self.flags = self.outer_flags.pop().ok_or("unmatched `)`")?;
                ")".into()
            }
            '[' => {
                let class = self.class(0)?;
                self.folded(class)
            }
            '.' if self.has('s') => "(?s:.)".into(),
            '.' => format!("[^{}]", self.terminators()),
            '^' => self.line_start(),
            '$' => self.line_end(self.has('m')),
            '|' => "|".into(),
            '*' | '+' | '?' => self.quantifier(c.into()),
            '{' => {
                let bounds = self.until('}')?;
                if !bounds.starts_with(|c: char| c.is_ascii_digit()) {
                    return Err("a `{` that starts no repetition".into());
                }
                self.quantifier(format!("{{{bounds}}}"))
            }
            '\\' => self.escape()?,
            _ => self.standalone(Atom::Char(c.into())),
        })
    }

    fn quantifier(&mut self, text: String) -> String {
        if self.eat("+") {
            self.backtracking(text + "+")
        } else if self.eat("?") {
            text + "?"
        } else {
            text
        }
    }

    fn open_group(&mut self) -> Result<String, String> {
        self.outer_flags.push(self.flags.clone());
        let special = ["?=", "?!", "?<=", "?<!", "?>"];
        if let Some(kind) = special.into_iter().find(|kind| self.eat(kind)) {
            return Ok(self.backtracking(format!("({kind}")));
        }
        if self.eat("?<") {
            let name = Some(self.until('>')?.to_owned());
            if self.names.contains(&name) {
                return Err("two groups of the same name".into());
            }
            self.names.push(name);
            return Ok("(".into());
        }
        if !self.eat("?") {
            self.names.push(None);
            return Ok("(".into());
        }
        let mut on = true;
        loop {
            match self.next()? {
                ':' => return Ok("(?:".into()),
                ')' => break,
                '-' => on = false,
                flag if !"idmsuxU".contains(flag) => return Err("unknown flag".into()),
                flag => {
                    self.flags.retain(|other| other != flag);
                    self.flags.extend(on.then_some(flag));
                }
            }
        }
        self.outer_flags.pop();
        Ok(String::new())
    }

    fn line_start(&mut self) -> String {
        if !self.has('m') || self.anchors == Anchors::OneLine {
            return r"\A".into();
        }
        let (terminators, whole) = (self.terminators(), self.outside_crlf());
        self.backtracking(format!(r"(?:(?:\A|(?<=[{terminators}]){whole})(?!\z))"))
    }

    fn line_end(&mut self, any_line: bool) -> String {
        if self.anchors == Anchors::OneLine {
            return if self.has('d') { "(?m:$)" } else { "(?mR:$)" }.into();
        }
        let (terminators, whole) = (self.terminators(), self.outside_crlf());
        let crlf = if self.has('d') { "" } else { r"\r\n|" };
        let last = if any_line { "" } else { r"\z" };
        self.backtracking(format!(
            r"(?:\z|{whole}(?=(?:{crlf}[{terminators}]){last}))"
        ))
    }

    fn outside_crlf(&self) -> &'static str {
        if self.has('d') { "" } else { r"(?!(?<=\r)\n)" }
    }

    fn terminators(&self) -> &'static str {
        if self.has('d') { r"\n" } else { TERMINATORS }
    }

    /// An escape outside a class.
    fn escape(&mut self) -> Result<String, String> {
        Ok(match self.next()? {
            c @ ('A' | 'z' | 'b' | 'B') => format!(r"\{c}"),
            'Z' => self.line_end(false),
            'G' => self.backtracking(r"\G".into()),
            'R' => format!(r"(?:\r\n|[\x0b\x0c{TERMINATORS}])"),
            'k' if self.eat("<") => {
                let name = Some(self.until('>')?.to_owned());
                let number = self.names.iter().position(|known| *known == name);
                self.backreference(format!(r"\{}", number.ok_or("an unknown group name")?))
            }
            first @ '1'..='9' => {
                let mut number = first as usize - '0' as usize;
                while let Some(digit) = self.rest.chars().next().and_then(|c| c.to_digit(10))
                    && number * 10 + (digit as usize) < self.names.len()
                {
                    number = number * 10 + digit as usize;
                    self.next()?;
                }
                self.backreference(format!(r"\{number}"))
            }
            c => {
                let atom = self.escaped_atom(c)?;
                self.standalone(atom)
            }
        })
    }

    fn backreference(&mut self, text: String) -> String {
        let flag = if self.has('i') { "i" } else { "" };
        self.backtracking(format!("(?{flag}:{text})"))
    }

    /// An escape that may stand in a class.
    fn escaped_atom(&mut self, c: char) -> Result<Atom, String> {
        let code = match c {
            't' => 9,
            'n' => 10,
            'f' => 12,
            'r' => 13,
            'a' => 7,
            'e' => 27,
            'c' => self.next()? as u32 ^ 64,
            '0' if self.rest.starts_with(['0', '1', '2', '3']) => self.number(8, 1, 3)?,
            '0' => self.number(8, 1, 2)?,
            'x' if self.eat("{") => {
                u32::from_str_radix(self.until('}')?, 16).map_err(|_| "bad `\\x{...}`")?
            }
            'x' => self.number(16, 2, 2)?,
            'u' => match self.number(16, 4, 4)? {
                high @ 0xd800..0xdc00 if self.is_at_low_surrogate() && self.eat(r"\u") => {
                    0x10000 + ((high & 0x3ff) << 10) + (self.number(16, 4, 4)? & 0x3ff)
                }
                code => code,
            },
            _ if c.is_ascii_alphabetic() => return self.named_set(c).map(Atom::Set),
            _ => c as u32,
        };
        if code > char::MAX.into() {
            return Err("an escape that is no character".into());
        }
        Ok(Atom::Char(code))
    }

    fn is_at_low_surrogate(&self) -> bool {
        let digits = self
            .rest
            .get(2..6)
            .and_then(|digits| u32::from_str_radix(digits, 16).ok());
        digits.is_some_and(|unit| (0xdc00..0xe000).contains(&unit))
    }

    fn named_set(&mut self, letter: char) -> Result<String, String> {
        let set = match letter.to_ascii_lowercase() {
            c @ ('d' | 'w' | 's') if self.has('U') => format!(r"\{c}"),
            'd' => "0-9".into(),
            'w' => "0-9A-Za-z_".into(),
            's' => r"\x20\t-\r".into(),
            'h' => r"\t\x{180e}\p{Zs}".into(),
            'v' => format!(r"\x0b\x0c{TERMINATORS}"),
            'p' if self.eat("{") => property(self.until('}')?, self.has('U'), self.has('i'))?,
            'p' => property(&self.next()?.to_string(), false, false)?,
            _ => return Err(format!(r"`\{letter}` is not supported")),
        };
        let not = if letter.is_uppercase() { "^" } else { "" };
        Ok(format!("[{not}{set}]"))
    }

    /// A class, whose `[` has been read.
    fn class(&mut self, depth: usize) -> Result<String, String> {
        if depth > MAX_CLASS_DEPTH {
            return Err("classes are nested too deeply".into());
        }
        let mut text = String::from(if self.eat("^") { "[^" } else { "[" });
        let empty = text.len();
        loop {
            match self.next_significant().ok_or("unclosed character class")? {
                ']' if text.len() > empty => return Ok(text + "]"),
                '[' => text += &self.class(depth + 1)?,
                '&' if self.eat("&") => text += "&&",
                c => match self.class_atom(c)? {
                    Atom::Set(set) => text += &set,
                    Atom::Char(first) => {
                        let last = self.range_end(first)?;
                        text += &self.range(first, last);
                    }
                },
            }
        }
    }

    fn class_atom(&mut self, c: char) -> Result<Atom, String> {
        if c != '\\' {
            return Ok(Atom::Char(c.into()));
        }
        let escaped = self.next()?;
        self.escaped_atom(escaped)
    }

    fn range_end(&mut self, first: u32) -> Result<u32, String> {
        if self.rest.starts_with("-]") || self.rest.starts_with("-[") || !self.eat("-") {
            return Ok(first);
        }
        let c = self.next()?;
        match self.class_atom(c)? {
            Atom::Char(last) if first <= last => Ok(last),
            _ => Err("bad character range".into()),
        }
    }

    /// The characters from `first` to `last`, and under `(?i)` their other ASCII case.
    fn range(&self, first: u32, last: u32) -> String {
        let ends = (
            char::from_u32(first).unwrap_or('\u{e000}'),
            char::from_u32(last).unwrap_or('\u{d7ff}'),
        );
        let (first, last) = ends;
        if first > last {
            return r"[^\x00-\x{10ffff}]".into();
        }
        let mut text = format!("{}-{}", hex(first), hex(last));
        if self.has('i') {
            let letters = ('A'..='z').filter(char::is_ascii_alphabetic);
            for letter in letters.filter(|letter| (first..=last).contains(letter)) {
                let _ = write!(text, "{}", (letter as u8 ^ 0x20) as char);
            }
        }
        text
    }

    fn standalone(&self, atom: Atom) -> String {
        self.folded(match atom {
            Atom::Char(code) => match char::from_u32(code) {
                Some(c) if !self.has('i') => hex(c),
                _ => format!("[{}]", self.range(code, code)),
            },
            Atom::Set(set) => set,
        })
    }

    fn folded(&self, text: String) -> String {
        if self.has('i') && (self.has('u') || self.has('U')) {
            format!("(?i:{text})")
        } else {
            text
        }
    }

    fn backtracking(&mut self, text: String) -> String {
        self.backtracks = true;
        text
    }

    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn number(&mut self, radix: u32, least: usize, most: usize) -> Result<u32, String> {
        let digits = self.rest.chars().take(most);
        let count = digits.take_while(|c| c.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(count);
        self.rest = rest;
        let number = u32::from_str_radix(digits, radix).ok();
        let number = number.filter(|_| count >= least);
        number.ok_or_else(|| "an escape with too few digits".into())
    }

    fn until(&mut self, end: char) -> Result<&'a str, String> {
        let parts = self.rest.split_once(end);
        let (before, rest) = parts.ok_or_else(|| format!("a missing `{end}`"))?;
        self.rest = rest;
        Ok(before)
    }

    fn eat(&mut self, text: &str) -> bool {
        let rest = self.rest.strip_prefix(text);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn next(&mut self) -> Result<char, String> {
        let c = self.rest.chars().next().ok_or("an unexpected end")?;
        self.rest = &self.rest[c.len_utf8()..];
        Ok(c)
    }

    /// The next character that `(?x)` does not hide.
    fn next_significant(&mut self) -> Option<char> {
        loop {
            match self.next().ok()? {
                '#' if self.has('x') => self.until('\n').ok().map(drop)?,
                c if self.has('x') && c.is_ascii_whitespace() => {}
                c => return Some(c),
            }
        }
    }
}

/// What Java's `\p{name}` stands for.
fn property(name: &str, unicode: bool, any_case: bool) -> Result<String, String> {
    let cased = "Lower Upper IsLowercase IsUppercase javaLowerCase javaUpperCase";
    let name = match name {
        "Lower" | "Upper" if any_case && !unicode => "Alpha",
        "Ll" | "Lu" | "Lt" if any_case => "LC",
        _ if any_case && cased.split(' ').any(|class| class == name) => "Cased",
        _ => name,
    };
    let posix = "Lower Upper ASCII Alpha Digit Alnum Punct Graph Print Blank Cntrl XDigit Space";
    if !unicode && posix.split(' ').any(|class| class == name) {
        return Ok(format!("[:{}:]", name.to_lowercase()));
    }
    if name.starts_with("In") {
        return Err("Unicode blocks are not supported; name a script, as in `\\p{IsGreek}`".into());
    }
    let name = name.strip_prefix("java").unwrap_or(name);
    Ok(match name.strip_prefix("Is").unwrap_or(name) {
        "Alnum" => r"\p{Alphabetic}\p{Nd}".into(),
        "LetterOrDigit" => r"\p{L}\p{Nd}".into(),
        name => format!(r"\p{{{name}}}"),
    })
}
