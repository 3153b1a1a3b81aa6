//! Events that span several lines of a file: a container's fragments, and multiline groups.
//!
//! A container's streams interleave, so a block is consumed only up to a place that no event
//! straddles. One position then describes all that has been sent.

use std::borrow::Cow;

use super::container::{Fragment, Stream};
use super::{Block, Cut, End, Format, OFFSET_HEADER};
use crate::event::{BatchBuilder, now_ms};
use crate::java_regex::JavaRegex;

/// Which lines belong to one event.
#[derive(Clone, Debug)]
pub struct Multiline {
    /// Finds the lines that belong to a neighbour.
    pub pattern: JavaRegex,
    /// Whether those are instead the lines in which it finds nothing.
    pub negate: bool,
    /// Whether that neighbour is the next line rather than the previous one.
    pub joins_next: bool,
    /// The most lines in one event.
    pub max_lines: usize,
}

/// An event is over once this much of the other stream has been written since its last line.
const PATIENCE_BYTES: usize = wal::FRAME_BYTES / 2;

/// A line or an event, which may still grow.
struct Joined<'a> {
    /// Borrowed from the block for as long as it is the same as there.
    body: Cow<'a, [u8]>,
    stream: Option<Stream>,
    time: Option<Cow<'a, str>>,
    /// Its first and last byte's place in the block.
    start: usize,
    end: usize,
    parts: usize,
    open: bool,
}

/// Joins parts stream by stream. Invariant: `joined` is ordered by `start`.
struct Joiner<'a> {
    block: &'a [u8],
    joined: Vec<Joined<'a>>,
    /// The index of each stream's latest.
    latest: [Option<usize>; 3],
    separator: &'static [u8],
    max_bytes: usize,
    max_parts: usize,
}

/// Takes the finished events from the first `whole` bytes of `block`, which are whole lines.
pub(super) fn cut(
    format: &Format,
    block: &Block,
    whole: usize,
    long_line_follows: bool,
    max_events: usize,
) -> Cut {
    let overdue = |event: &Joined| {
        let settled = match block.end {
            End::More => 0,
            End::Open { settled } => settled,
            End::Final => u64::MAX,
        };
        long_line_follows
            || block.offset + event.end as u64 <= settled
            || event.end + PATIENCE_BYTES < whole
    };
    let mut events = lines(format, block, whole);
    events.iter_mut().for_each(|it| it.open &= !overdue(it));
    if let Some(multiline) = &format.multiline {
        events = groups(
            &block.bytes,
            events,
            multiline,
            format.max_line_bytes,
            &overdue,
        );
    }
    let (mut count, mut consumed) = finished(&events, max_events);
    if count == 0 && block.bytes.len() >= format.max_block_bytes() {
        (count, consumed) = (events.len(), whole);
    }
    let (mut builder, mut digits) = (BatchBuilder::default(), itoa::Buffer::new());
    builder.reserve(consumed);
    for event in &events[..count] {
        builder.push(&event.body);
        if let Some(stream) = event.stream {
            builder.header("stream", stream.name());
        }
        if let Some(time) = &event.time {
            builder.header("time", time);
        }
        if format.offset_header {
            let offset = block.offset + event.start as u64;
            builder.header(OFFSET_HEADER, digits.format(offset));
        }
    }
    Cut {
        consumed,
        batch: (count > 0).then(|| builder.finish(now_ms())),
        in_long_line: false,
    }
}

/// The program's lines, each made of its fragments.
fn lines<'a>(format: &Format, block: &'a Block, whole: usize) -> Vec<Joined<'a>> {
    let bytes = &block.bytes[..whole];
    let mut joiner = Joiner::new(bytes, b"", format.max_line_bytes, usize::MAX);
    let mut start = 0;
    for end in format.line_ends(bytes).chain([whole]) {
        if start == end {
            break;
        }
        let raw = &bytes[start..end];
        let text = format.text(raw, block.offset + start as u64);
        let fragment = match text.unwrap_or(raw.into()) {
            Cow::Borrowed(line) => Fragment::of(line, format.container),
            Cow::Owned(line) => Fragment::of(&line, format.container).into_owned(),
        };
        let part = Joined {
            body: fragment.text,
            stream: fragment.stream,
            time: fragment.time,
            start,
            end,
            parts: 1,
            open: fragment.partial,
        };
        joiner.add(part, true);
        start = end;
    }
    joiner.joined
}

fn groups<'a>(
    block: &'a [u8],
    lines: Vec<Joined<'a>>,
    rule: &Multiline,
    max_bytes: usize,
    overdue: &dyn Fn(&Joined) -> bool,
) -> Vec<Joined<'a>> {
    let mut joiner = Joiner::new(block, b"\n", max_bytes, rule.max_lines);
    let mut unfinished = Vec::new();
    for mut line in lines {
        if line.open {
            unfinished.push(line);
            continue;
        }
        // A line on which the pattern gives up counts as one in which it finds nothing.
        let belongs = rule.pattern.is_match(&line.body).unwrap_or(false) != rule.negate;
        (line.parts, line.open) = (1, belongs || !rule.joins_next);
        joiner.add(line, belongs || rule.joins_next);
    }
    let mut events = joiner.joined;
    for event in &mut events {
        let may_grow = unfinished.iter().any(|line| line.stream == event.stream);
        event.open &= may_grow || !overdue(event);
    }
    events.append(&mut unfinished);
    events.sort_by_key(|event| event.start);
    events
}

/// How many events, and bytes, come before the last place that nothing open or later straddles.
fn finished(events: &[Joined], max_events: usize) -> (usize, usize) {
    let mut found = (0, 0);
    let mut end = 0;
    for (index, event) in events.iter().enumerate() {
        if event.open || (index >= max_events && found.0 > 0) {
            break;
        }
        end = event.end.max(end);
        if events.get(index + 1).is_none_or(|next| next.start >= end) {
            found = (index + 1, end);
        }
    }
    found
}

impl<'a> Joiner<'a> {
    fn new(block: &'a [u8], separator: &'static [u8], max_bytes: usize, max_parts: usize) -> Self {
        Joiner {
            block,
            joined: Vec::new(),
            latest: [None; 3],
            separator,
            max_bytes,
            max_parts,
        }
    }

    /// Adds `part` to its stream's open event if it `continues` that and fits, or starts another.
    fn add(&mut self, part: Joined<'a>, continues: bool) {
        let latest = &mut self.latest[part.stream.map_or(2, |stream| stream as usize)];
        if let Some(event) = latest.map(|index| &mut self.joined[index]) {
            let fits = event.body.len() + self.separator.len() + part.body.len() <= self.max_bytes
                && event.parts < self.max_parts
                && part.start <= event.end + PATIENCE_BYTES;
            if std::mem::take(&mut event.open) && continues && fits {
                let in_place =
                    |it: &Joined| std::ptr::eq(&*it.body, &self.block[it.start..it.end - 1]);
                if self.separator == b"\n"
                    && event.end == part.start
                    && in_place(event)
                    && in_place(&part)
                {
                    event.body = self.block[event.start..part.end - 1].into();
                } else {
                    event.body.to_mut().extend_from_slice(self.separator);
                    event.body.to_mut().extend_from_slice(&part.body);
                }
                (event.end, event.parts, event.open) = (part.end, event.parts + 1, part.open);
                return;
            }
        }
        *latest = Some(self.joined.len());
        self.joined.push(part);
    }
}
