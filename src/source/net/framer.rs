//! Cuts a stream into messages, which are the same however the stream arrives.

use std::mem;

use crate::event::MAX_EVENT_BYTES;

/// The digits of [`MAX_EVENT_BYTES`]. A longer number is not taken for a length.
const LENGTH_DIGITS: usize = MAX_EVENT_BYTES.ilog10() as usize + 1;

/// How messages are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// Each ends at an LF.
    Lines,
    /// As lines, except that one which starts like `27 <13>` has that many bytes (RFC 6587).
    Syslog,
}

/// How much of a message some bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// All of it.
    Whole,
    /// The start of one that is over the limit.
    First,
    /// A further piece of that.
    Later,
    /// The start of one whose connection broke.
    Broken,
}

/// Holds at most the limit of one message, or the few bytes that may be a length.
pub struct Framer {
    framing: Framing,
    limit_bytes: usize,
    state: State,
    held: Vec<u8>,
    /// Whether a piece of the current message was handed over.
    continues: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Between messages.
    Start,
    Line,
    /// In a message of which this many bytes are still to come.
    Counted(usize),
}

impl Framer {
    /// A framer that cuts a message of over `limit_bytes`, without its LF, into pieces.
    pub fn new(framing: Framing, limit_bytes: usize) -> Framer {
        Framer {
            framing,
            limit_bytes: limit_bytes.clamp(1, MAX_EVENT_BYTES),
            state: State::Start,
            held: Vec::new(),
            continues: false,
        }
    }

    /// The bytes of an unfinished message that it holds.
    pub fn held_bytes(&self) -> usize {
        self.held.len()
    }

    /// Takes the next bytes of the stream, and calls `each` with every message that they finish.
    pub fn feed(&mut self, mut input: &[u8], each: &mut impl FnMut(&[u8], Part)) {
        while !input.is_empty() {
            let used = match self.state {
                State::Start => self.start(input, each),
                State::Line | State::Counted(_) => self.advance(input, each),
            };
            input = &input[used..];
        }
    }

    /// Ends the stream. A last line needs no LF if the client closed the stream `in_order`.
    pub fn finish(&mut self, in_order: bool, each: &mut impl FnMut(&[u8], Part)) {
        if self.state == State::Start {
            self.replay(State::Line, 0, each);
        }
        if !self.held.is_empty() {
            let is_whole = in_order && self.state == State::Line;
            self.hand_over(&[], if is_whole { Part::Whole } else { Part::Broken }, each);
        }
    }

    /// Finds out how the next message is framed. Gives the bytes of `input` that it used.
    fn start(&mut self, input: &[u8], each: &mut impl FnMut(&[u8], Part)) -> usize {
        if self.framing == Framing::Lines {
            self.state = State::Line;
            return 0;
        }
        if self.held.is_empty()
            && let Some((state, prefix)) = classify(input)
        {
            self.state = state;
            return prefix;
        }
        self.held.push(input[0]);
        if let Some((state, prefix)) = classify(&self.held) {
            self.replay(state, prefix, each);
        }
        1
    }

    /// Goes over the bytes again that were held while the framing was unclear.
    fn replay(&mut self, state: State, prefix: usize, each: &mut impl FnMut(&[u8], Part)) {
        let held = mem::take(&mut self.held);
        self.state = state;
        self.feed(&held[prefix..], each);
    }

    /// Reads on in a message. Gives the bytes of `input` that it used.
    fn advance(&mut self, input: &[u8], each: &mut impl FnMut(&[u8], Part)) -> usize {
        let room = self.limit_bytes - self.held.len();
        let fitting = input.len().min(room);
        let end = match self.state {
            State::Counted(left) => (left <= fitting).then_some((left, left)),
            _ => memchr::memchr(b'\n', &input[..input.len().min(room + 1)]).map(|at| (at, at + 1)),
        };
        if let Some((length, used)) = end {
            self.hand_over(&input[..length], Part::Whole, each);
            (self.state, self.continues) = (State::Start, false);
            return used;
        }
        if input.len() > room {
            self.hand_over(&input[..room], Part::First, each);
            self.continues = true;
        } else {
            self.held.extend_from_slice(input);
        }
        if let State::Counted(left) = &mut self.state {
            *left -= fitting;
        }
        fitting
    }

    fn hand_over(&mut self, end: &[u8], part: Part, each: &mut impl FnMut(&[u8], Part)) {
        let part = if self.continues { Part::Later } else { part };
        if self.held.is_empty() {
            return each(end, part);
        }
        // Taking it frees it, so that one long message costs no memory afterwards.
        let mut message = mem::take(&mut self.held);
        message.extend_from_slice(end);
        each(&message, part);
    }
}

/// How the message that begins with `start` is framed, and the bytes of its prefix; `None` while
/// that is unclear. A line may begin with a number, so only one before a priority is a length.
fn classify(start: &[u8]) -> Option<(State, usize)> {
    const LINE: Option<(State, usize)> = Some((State::Line, 0));
    let digits = |text: &[u8], most| {
        let first = text.iter().take(most);
        first.take_while(|byte| byte.is_ascii_digit()).count()
    };
    if !matches!(start.first()?, b'1'..=b'9') {
        return LINE;
    }
    let (number, rest) = start.split_at(digits(start, LENGTH_DIGITS));
    if *rest.first()? != b' ' || *rest.get(1)? != b'<' {
        return LINE;
    }
    let priority = digits(&rest[2..], 3);
    let length = (number.iter()).fold(0, |length, digit| length * 10 + usize::from(digit - b'0'));
    if *rest.get(2 + priority)? != b'>'
        || priority == 0
        || !(priority + 2..=MAX_EVENT_BYTES).contains(&length)
    {
        return LINE;
    }
    Some((State::Counted(length), number.len() + 1))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Part::*;
    use super::*;

    fn cut(stream: &str, limit: usize, step: usize) -> Vec<(String, Part)> {
        let (mut framer, mut found) = (Framer::new(Framing::Syslog, limit), Vec::new());
        let mut each = |bytes: &[u8], part| found.push((bytes.escape_ascii().to_string(), part));
        for piece in stream.as_bytes().chunks(step) {
            framer.feed(piece, &mut each);
        }
        framer.finish(true, &mut each);
        found
    }

    #[track_caller]
    fn assert_cut(stream: &str, limit: usize, expected: &[(&str, Part)]) {
        let expected = Vec::from_iter(expected.iter().map(|&(text, part)| (text.into(), part)));
        assert_eq!(cut(stream, limit, stream.len()), expected);
    }

    #[test]
    fn lines_and_counted_frames_mix() {
        let expected = ["<1>a", r"<2>b\nc", "<3>d", "", "last"].map(|text| (text, Whole));
        assert_cut("<1>a\n6 <2>b\nc4 <3>d\nlast", 99, &expected);
    }

    #[test]
    fn a_number_is_a_length_only_before_a_priority_and_within_reason() {
        for line in ["200 OK", "3 <b>", "04 <1>a", "2 <1>", "99999999 <1>a", "12"] {
            assert_cut(&format!("{line}\nz\n"), 99, &[(line, Whole), ("z", Whole)]);
        }
    }

    #[test]
    fn only_a_message_over_the_limit_is_cut_and_no_piece_is_empty() {
        let pieces = [
            ("123", Whole),
            ("1234", Whole),
            ("1234", First),
            ("5", Later),
        ];
        assert_cut("123\n1234\n12345\n", 4, &pieces);
        let pieces = [("<1>a", First), ("bcde", Later), ("<2>z", Whole)];
        assert_cut("8 <1>abcde4 <2>z", 4, &pieces);
    }

    #[test]
    fn a_counted_frame_that_ends_early_is_broken() {
        assert_cut("9 <1>a", 99, &[("<1>a", Broken)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_messages_do_not_depend_on_how_the_stream_arrives(
            words in vec("[1-9][0-9]? <[0-9]{1,4}>|[0-9 <>a\n]{0,6}", 1..12),
            limit in 1..30usize,
            step in 1..9usize,
        ) {
            let stream = words.concat();
            prop_assert_eq!(cut(&stream, limit, step), cut(&stream, limit, usize::MAX));
        }
    }
}
