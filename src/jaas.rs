//! Java's login configuration: a file of sections, or the entries of one as a property's value.
//!
//! Invariant: no error quotes the text, which holds passwords.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

/// One login module with its options.
#[derive(PartialEq, Eq)]
pub struct Entry {
    /// Its class.
    pub module: String,
    /// By name.
    pub options: BTreeMap<String, String>,
}

/// The text lacks this at some place.
pub type Expected = &'static str;

#[derive(PartialEq, Eq)]
enum Token {
    Word(String),
    Sign(char),
}

type Tokens = Peekable<std::vec::IntoIter<Token>>;

/// Reads entries such as `Module required name="value";`.
pub fn entries(text: &str) -> Result<Vec<Entry>, Expected> {
    let mut tokens = tokens(text)?;
    let entries = read_entries(&mut tokens)?;
    match tokens.next() {
        None => Ok(entries),
        Some(_) => Err("the class of a login module"),
    }
}

/// Reads a file of sections such as `Name { entries };`.
pub fn sections(text: &str) -> Result<BTreeMap<String, Vec<Entry>>, Expected> {
    let (mut tokens, mut sections) = (tokens(text)?, BTreeMap::new());
    while tokens.peek().is_some() {
        let name = word(&mut tokens).ok_or("the name of a section")?;
        sign(&mut tokens, '{').ok_or("`{` after the name of a section")?;
        sections.insert(name, read_entries(&mut tokens)?);
        sign(&mut tokens, '}')
            .and_then(|()| sign(&mut tokens, ';'))
            .ok_or("`};` at the end of a section")?;
    }
    Ok(sections)
}

fn read_entries(tokens: &mut Tokens) -> Result<Vec<Entry>, Expected> {
    const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];
    let mut entries = Vec::new();
    while let Some(module) = word(tokens) {
        word(tokens)
            .filter(|flag| FLAGS.contains(&flag.to_lowercase().as_str()))
            .ok_or("`required` after the class")?;
        let mut options = BTreeMap::new();
        while let Some(name) = word(tokens) {
            let value = sign(tokens, '=').and_then(|()| word(tokens));
            options.insert(name, value.ok_or("each option as name=\"value\"")?);
        }
        sign(tokens, ';').ok_or("`;` after the last option, and quotes around each value")?;
        entries.push(Entry { module, options });
    }
    Ok(entries)
}

fn word(tokens: &mut Tokens) -> Option<String> {
    match tokens.next_if(|token| matches!(token, Token::Word(_)))? {
        Token::Word(word) => Some(word),
        Token::Sign(_) => None,
    }
}

fn sign(tokens: &mut Tokens, sign: char) -> Option<()> {
    tokens.next_if_eq(&Token::Sign(sign)).map(drop)
}

fn tokens(text: &str) -> Result<Tokens, Expected> {
    let is_word = |c: char| c.is_alphanumeric() || "._-$*".contains(c);
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let mut after = rest[first.len_utf8()..].chars();
        rest = if let Some(comment) = rest.strip_prefix("/*") {
            comment.split_once("*/").ok_or("`*/` after a comment")?.1
        } else if first == '/' {
            rest.split_once('\n').unwrap_or_default().1
        } else if first == '"' || first == '\'' {
            let text = quoted(&mut after, first).ok_or("a closing quote")?;
            tokens.push(Token::Word(text));
            after.as_str()
        } else if is_word(first) {
            let (word, after) = rest.split_at(rest.find(|c| !is_word(c)).unwrap_or(rest.len()));
            tokens.push(Token::Word(word.to_owned()));
            after
        } else {
            tokens.push(Token::Sign(first));
            after.as_str()
        };
        rest = rest.trim_start();
    }
    Ok(tokens.into_iter().peekable())
}

/// Takes the text up to the closing `quote`, with the escapes of Java's `StreamTokenizer`.
fn quoted(chars: &mut Chars, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            c if c == quote => return Some(text),
            '\\' => escaped(chars)?,
            c => c,
        });
    }
}

fn escaped(chars: &mut Chars) -> Option<char> {
    let rest = chars.as_str();
    let longest = if rest < "4" { 3 } else { 2 };
    let octal = rest.chars().take(longest).take_while(|c| c.is_digit(8));
    let (digits, after) = rest.split_at(octal.count());
    if let Ok(code) = u8::from_str_radix(digits, 8) {
        *chars = after.chars();
        return Some(code.into());
    }
    Some(match chars.next()? {
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        c => c,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_words_or_quoted_with_escapes() {
        let text = r#"a.B Required x=true y='it"s' /* z=1 */ p="a\"b\\c\t\101\477 ;//" ; // end"#;
        let [entry] = &entries(text).unwrap()[..] else {
            panic!("one entry was expected");
        };
        assert_eq!(entry.module, "a.B");
        let values = Vec::from_iter(entry.options.values());
        assert_eq!(values, ["a\"b\\c\tA'7 ;//", "true", "it\"s"]);
    }

    #[test]
    fn a_file_has_named_sections() {
        let text = "Client { a.B optional; };\n// c\nKafkaClient {\n c.D required\n u=\"v\";\n};\n";
        let sections = sections(text).unwrap();
        assert_eq!(sections["KafkaClient"][0].options["u"], "v");
        assert_eq!(sections["Client"][0].module, "a.B");
    }

    #[test]
    fn any_cut_is_an_error() {
        let text = r#"a.B required u="é\\" v=w;"#;
        for (at, _) in text.char_indices().skip(1) {
            assert!(entries(&text[..at]).is_err(), "{at}");
        }
    }
}
