//! Events as they cross to and from `driver.luau`.
//!
//! A text is its length in 32 little-endian bits, and its bytes. Headers are two texts each, a name
//! and a value. So is an event: its body, and its headers.

use crate::event::{Event, MAX_EVENT_BYTES, Pile};
use crate::interceptor::MAX_BATCH_BYTES;

pub fn pack_headers(event: Event) -> Vec<u8> {
    let mut packed = Vec::new();
    for text in event.headers().flat_map(<[&str; 2]>::from) {
        packed.extend((text.len() as u32).to_le_bytes());
        packed.extend(text.as_bytes());
    }
    packed
}

/// Adds the events in `packed` to `passed`, all or none.
pub fn unpack(packed: &[u8], passed: &mut Pile) -> Result<(), &'static str> {
    if passed.memory() + packed.len() > MAX_BATCH_BYTES {
        return Err("its events make their batch over 256 MiB");
    }
    pairs(packed).try_for_each(|(body, headers)| check(body, headers))?;
    for (body, headers) in pairs(packed) {
        let event = passed.push(body, pairs(headers).count());
        for (name, value) in pairs(headers).filter_map(header) {
            event.header(name, value);
        }
    }
    Ok(())
}

fn check(body: &[u8], headers: &[u8]) -> Result<(), &'static str> {
    if body.len().max(headers.len()) > MAX_EVENT_BYTES || pairs(headers).count() > Pile::MAX_HEADERS
    {
        return Err("an event is over 16 MiB, or has over 65,536 headers");
    }
    let is_text = pairs(headers).all(|pair| header(pair).is_some());
    is_text.then_some(()).ok_or("a header is not UTF-8")
}

fn header<'a>((name, value): (&'a [u8], &'a [u8])) -> Option<(&'a str, &'a str)> {
    str::from_utf8(name).ok().zip(str::from_utf8(value).ok())
}

fn pairs(mut packed: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut text = move || {
        let (len, rest) = packed.split_first_chunk()?;
        let (text, rest) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        packed = rest;
        Some(text)
    };
    std::iter::from_fn(move || text().zip(text()))
}
