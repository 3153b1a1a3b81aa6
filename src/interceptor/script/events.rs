//! Events as they cross to and from `driver.luau`.
//!
//! A text is its length in 32 little-endian bits, and its bytes. Headers are two texts each, a name
//! and a value. So is an event: its body, and its headers. What the script makes of one event comes
//! back as one text, of any number of events.

use crate::event::{Event, MAX_EVENT_BYTES, Pile};
use crate::interceptor::MAX_BATCH_BYTES;

/// The length of a text that has no bytes, and stands for the body that the event came with.
const SAME_BODY: u32 = u32::MAX;

/// The most that crosses at once, as it counts against the script's memory. A longer event goes
/// alone, and so is the only one to fail if there is no room for it.
const ENOUGH_BYTES: usize = 32 << 10;

/// The first few of `events`, and how many that is.
pub fn pack<'a>(events: impl Iterator<Item = Event<'a>>) -> (Vec<u8>, usize) {
    let put = |text: &[u8], packed: &mut Vec<u8>| {
        packed.extend((text.len() as u32).to_le_bytes());
        packed.extend(text);
    };
    let (mut packed, mut headers, mut count) = (Vec::new(), Vec::new(), 0);
    for event in events {
        headers.clear();
        for text in event.headers().flat_map(<[&str; 2]>::from) {
            put(text.as_bytes(), &mut headers);
        }
        if count > 0 && packed.len() + event.body().len() + headers.len() > ENOUGH_BYTES {
            break;
        }
        put(event.body(), &mut packed);
        put(&headers, &mut packed);
        count += 1;
    }
    (packed, count)
}

/// Adds the events that came of `original` to `passed`, all or none.
pub fn unpack(packed: &[u8], original: Event, passed: &mut Pile) -> Result<(), &'static str> {
    let events = || pairs(packed, original.body());
    let mut bytes = passed.memory();
    for (body, headers) in events() {
        check(body, headers)?;
        bytes += 8 + body.len() + headers.len();
        if bytes > MAX_BATCH_BYTES {
            return Err("its events make their batch over 256 MiB");
        }
    }
    for (body, headers) in events() {
        let event = passed.push(body, pairs(headers, &[]).count());
        for (name, value) in pairs(headers, &[]).filter_map(header) {
            event.header(name, value);
        }
    }
    Ok(())
}

fn check(body: &[u8], headers: &[u8]) -> Result<(), &'static str> {
    if body.len().max(headers.len()) > MAX_EVENT_BYTES
        || pairs(headers, &[]).count() > Pile::MAX_HEADERS
    {
        return Err("an event is over 16 MiB, or has over 65,536 headers");
    }
    let is_text = headers.is_ascii() || pairs(headers, &[]).all(|pair| header(pair).is_some());
    is_text.then_some(()).ok_or("a header is not UTF-8")
}

fn header<'a>((name, value): (&'a [u8], &'a [u8])) -> Option<(&'a str, &'a str)> {
    str::from_utf8(name).ok().zip(str::from_utf8(value).ok())
}

fn pairs<'a>(packed: &'a [u8], body: &'a [u8]) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    let mut texts = texts(packed, body);
    std::iter::from_fn(move || texts.next().zip(texts.next()))
}

/// `body` is what [`SAME_BODY`] stands for.
pub fn texts<'a>(mut packed: &'a [u8], body: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    std::iter::from_fn(move || {
        let (len, rest) = packed.split_first_chunk()?;
        let text;
        (text, packed) = match u32::from_le_bytes(*len) {
            SAME_BODY => (body, rest),
            len => rest.split_at_checked(len as usize)?,
        };
        Some(text)
    })
}
