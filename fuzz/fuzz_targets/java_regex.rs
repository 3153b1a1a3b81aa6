//! Any pattern is refused or runs, and replacing each match by itself changes no byte.

#![no_main]

use flume_wal::java_regex::{JavaRegex, Replacement};
use libfuzzer_sys::fuzz_target;

// A pattern, a template and a text, with an LF after each of the first two.
fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(3, |&byte| byte == b'\n');
    let mut next = || parts.next().unwrap_or_default();
    let (Ok(pattern), Ok(template), text) =
        (str::from_utf8(next()), str::from_utf8(next()), next())
    else {
        return;
    };
    let Ok(regex) = JavaRegex::new(pattern) else {
        return;
    };
    let apply = |template| {
        let (replacement, mut out) = (Replacement::new(regex.clone(), template).ok()?, Vec::new());
        let matched = replacement.apply(text, &mut replacement.groups(), &mut out, 1 << 20);
        matched.ok()?.then_some(out)
    };
    assert!(apply("$0").is_none_or(|out| out == text));
    assert!(apply(template).is_none_or(|out| out.len() <= 1 << 20));
});
