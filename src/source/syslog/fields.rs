//! Finds the parts of a syslog message, by the rules of either of Flume's two parsers.

/// Which of Flume's parsers to follow. They accept different text, and name headers differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// That of `syslogtcp` and `syslogudp`.
    Classic,
    /// That of `multiport_syslogtcp`.
    Multiport,
}

/// What stands for a field that has no value.
pub const NIL: &[u8] = b"-";

/// The parts of a message as they were received. An absent one is empty.
#[derive(Clone, Copy, Default)]
pub struct Fields<'a> {
    pub priority: &'a [u8],
    pub version: &'a [u8],
    pub time: &'a [u8],
    pub host: &'a [u8],
    pub body: &'a [u8],
}

/// The digits of the `<13>` that starts `message`, and what follows it.
pub fn priority(message: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = message.strip_prefix(b"<")?;
    let (digits, rest) = rest.split_at(count_digits(rest));
    let rest = rest.strip_prefix(b">")?;
    (1..=3).contains(&digits.len()).then_some((digits, rest))
}

/// The parts of `rest`, which follows the priority.
pub fn after_priority(dialect: Dialect, rest: &[u8]) -> Option<Fields<'_>> {
    match dialect {
        // A digit is a version, or else the first of a year.
        Dialect::Classic if count_digits(rest) == 4 => classic(&[], rest),
        Dialect::Classic => {
            let (version, rest) = rest.split_at(count_digits(rest).min(1));
            classic(version, after_blank(rest).unwrap_or(rest))
        }
        Dialect::Multiport => multiport(rest),
    }
}

fn classic<'a>(version: &'a [u8], text: &'a [u8]) -> Option<Fields<'a>> {
    let after_time = match text.first()? {
        b'-' => &text[1..],
        b'A'..=b'Z' => after_bsd_time(text)?,
        _ => after_iso_time(text, 6).map(|rest| after_zone(rest).unwrap_or(rest))?,
    };
    let time = &text[..text.len() - after_time.len()];
    let rest = after_blank(after_time)?;
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let in_host = |byte: &&u8| is_word(byte) || matches!(byte, b'.' | b'@' | b'-');
    let (host, rest) = rest.split_at(rest.iter().take_while(in_host).count());
    let is_host = is_word(host.first()?) || (host == NIL && !time[0].is_ascii_uppercase());
    let body = after_blank(rest)?;
    // Flume leaves a message with a CR in its body whole, and readers downstream expect that.
    (is_host && memchr::memchr(b'\r', body).is_none()).then_some(Fields {
        version,
        time,
        host,
        body,
        ..Fields::default()
    })
}

fn multiport(text: &[u8]) -> Option<Fields<'_>> {
    let (version, text) = match text.strip_prefix(b"1 ") {
        Some(rest) => (&text[..1], rest),
        None => (&[][..], text),
    };
    let after_time = match text.first()? {
        b'-' => &text[1..],
        b'A'..=b'Z' => after_bsd_time(text)?,
        _ => after_zone(after_iso_time(text, 9)?)?,
    };
    let rest = after_time.strip_prefix(b" ")?;
    let host_end = memchr::memchr(b' ', rest)?;
    Some(Fields {
        version,
        time: &text[..text.len() - after_time.len()],
        host: &rest[..host_end],
        body: &rest[host_end + 1..],
        ..Fields::default()
    })
}

/// What follows `Oct 11 22:14:15`.
fn after_bsd_time(text: &[u8]) -> Option<&[u8]> {
    let rest = after(b"Aaa ", text)?;
    let rest = after(b"0", after_blank(rest).unwrap_or(rest))?;
    after(b" 00:00:00", after(b"0", rest).unwrap_or(rest))
}

/// What follows `2003-10-11T22:14:15`, and a fraction of up to `most_digits`.
fn after_iso_time(text: &[u8], most_digits: usize) -> Option<&[u8]> {
    let rest = after(b"0000-00-00T00:00:00", text)?;
    let Some(fraction) = rest.strip_prefix(b".") else {
        return Some(rest);
    };
    let digits = count_digits(fraction);
    (1..=most_digits)
        .contains(&digits)
        .then(|| &fraction[digits..])
}

fn after_zone(text: &[u8]) -> Option<&[u8]> {
    match text.first()? {
        b'Z' => Some(&text[1..]),
        b'+' | b'-' => after(b"00:00", &text[1..]),
        _ => None,
    }
}

fn after_blank(text: &[u8]) -> Option<&[u8]> {
    after(b" ", text)
}

/// What follows text of this `shape`, where `0`, `A`, `a` and a blank stand for any of their kind.
#[inline(always)]
fn after<'a, const N: usize>(shape: &[u8; N], text: &'a [u8]) -> Option<&'a [u8]> {
    let (start, rest) = text.split_first_chunk::<N>()?;
    let fits = shape.iter().zip(start).all(|(kind, byte)| match kind {
        b'0' => byte.is_ascii_digit(),
        b'A' => byte.is_ascii_uppercase(),
        b'a' => byte.is_ascii_lowercase(),
        b' ' => byte.is_ascii_whitespace(),
        _ => byte == kind,
    });
    fits.then_some(rest)
}

pub fn count_digits(text: &[u8]) -> usize {
    text.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// The value of up to four decimal digits.
pub fn number(digits: &[u8]) -> Option<i16> {
    let add = |sum, digit: &u8| {
        digit
            .is_ascii_digit()
            .then(|| sum * 10 + i16::from(digit - b'0'))
    };
    (1..=4)
        .contains(&digits.len())
        .then(|| digits.iter().try_fold(0, add))?
}
