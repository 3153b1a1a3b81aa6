//! Numbered events that check themselves: every byte of a body follows from its number.

use std::io::Write;
use std::ops::Range;
use std::sync::LazyLock;

const DIGITS: usize = 10;
const USUAL_FILLER_BYTES: u64 = 160;
/// About one event in `LONG_ONE_IN` is long, so that some cross any buffer's edge.
const LONG_FILLER_BYTES: u64 = 40_000;
const LONG_ONE_IN: u64 = 5_000;

static LETTERS: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut rng = fastrand::Rng::with_seed(0);
    (0..2 * LONG_FILLER_BYTES)
        .map(|_| rng.alphabetic() as u8)
        .collect()
});

/// The body of event `number`: about 100 bytes of printable ASCII.
///
/// The number stands at both ends, so that the halves of two events never make a whole one.
pub fn body(number: u64) -> Vec<u8> {
    let mut body = Vec::new();
    push_body(number, &mut body);
    body
}

/// The events `numbers`, each followed by a newline.
pub fn lines(numbers: Range<u64>) -> Vec<u8> {
    let mut lines = Vec::new();
    for number in numbers {
        push_body(number, &mut lines);
        lines.push(b'\n');
    }
    lines
}

/// The number of the event that `body` is, or `None` if even one byte is wrong.
pub fn number_of(body: &[u8]) -> Option<u64> {
    let (digits, rest) = body.split_at_checked(DIGITS)?;
    let number = digits.iter().try_fold(0, |number, &digit| {
        Some(number * 10 + u64::from(char::from(digit).to_digit(10)?))
    })?;
    (rest.strip_suffix(digits)? == filler(number)).then_some(number)
}

fn push_body(number: u64, out: &mut Vec<u8>) {
    let start = out.len();
    write!(out, "{number:0DIGITS$}").expect("writing to memory");
    out.extend_from_slice(filler(number));
    out.extend_from_within(start..start + DIGITS);
}

fn filler(number: u64) -> &'static [u8] {
    let mut rng = fastrand::Rng::with_seed(number);
    let long = rng.u64(..LONG_ONE_IN) == 0;
    let length = rng.u64(
        1..if long {
            LONG_FILLER_BYTES
        } else {
            USUAL_FILLER_BYTES
        },
    );
    &LETTERS[rng.u64(..LONG_FILLER_BYTES) as usize..][..length as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_names_its_number() {
        for number in (0..20_000).chain([9_999_999_999]) {
            assert_eq!(number_of(&body(number)), Some(number));
        }
    }

    #[test]
    fn any_flipped_bit_or_cut_is_noticed() {
        let whole = body(4711);
        for at in 0..whole.len() {
            assert_eq!(number_of(&whole[..at]), None);
            assert_eq!(number_of(&whole[at + 1..]), None);
            for bit in 0..8 {
                let mut flipped = whole.clone();
                flipped[at] ^= 1 << bit;
                assert_eq!(number_of(&flipped), None, "byte {at}, bit {bit}");
            }
        }
    }
}
