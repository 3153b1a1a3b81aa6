//! Recognises the part of a file that has been read, by its content.
//!
//! A fingerprint samples the bytes before a position: a window before each power of two, and one
//! before the position itself. The first covers the whole first kilobyte, the last tells apart
//! files with the same banner, and those between recognise a copy that is shorter. A few more
//! in the last 64 KB recognise a file that has lost its start.
//!
//! Samples miss a changed line between them, so before a position is trusted in a file that is new
//! or has been written anew, a checksum of all that was read is compared too.

use std::io;

use serde::{Deserialize, Serialize};

/// The length of a sample.
pub const WINDOW: usize = 1024;

/// No banner is this long, so files that have this much in common are not alike by chance.
pub const BEYOND_BANNERS: u64 = 64 << 10;

/// The offset of the first mark.
pub const FIRST_MARK: u64 = 16;

/// The distance between the samples of the last [`BEYOND_BANNERS`] bytes, and their number.
const STRIDE: u64 = 16 << 10;
const RECENT: usize = (BEYOND_BANNERS / STRIDE) as usize;

/// The checksum of all bytes ends here, so that it costs a long log nothing.
const CHECKED_BYTES: u64 = 32 << 20;

/// How far a position is searched for, which keeps that under about a second.
const SEARCHED_BYTES: u64 = 512 << 20;
const SEARCHED_LINES: usize = 4 << 20;

/// Bytes that can be read at any offset.
pub trait ReadAt {
    /// Fills `buffer` from `offset`, or as much of it as there is.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// Up to `len` bytes from `offset`.
    fn bytes_at(&mut self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        let read = self.read_at(offset, &mut bytes)?;
        bytes.truncate(read);
        Ok(bytes)
    }

    /// The [`WINDOW`] bytes before `end`, or all before it; `None` if there are not that many.
    fn window(&mut self, end: u64) -> io::Result<Option<Vec<u8>>> {
        let len = end.min(WINDOW as u64);
        let window = self.bytes_at(end - len, len as usize)?;
        Ok((window.len() as u64 == len).then_some(window))
    }
}

impl ReadAt for &std::fs::File {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        super::input::read_at(self, offset, buffer)
    }
}

/// A position, and samples of what comes before it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fingerprint {
    position: u64,
    /// The crc32 of the window before 16, 32, 64 and so on, up to the position.
    marks: Vec<u32>,
    /// Those before the last multiples of [`STRIDE`], each in the slot of its number.
    recent: [u32; RECENT],
    /// The crc32 of the window before the position.
    last: u32,
    /// The length and the crc32 of the start that was read without a jump.
    checked: (u32, u32),
}

impl Fingerprint {
    /// The samples of `content` at `position`, unless it is shorter.
    pub fn at(content: &mut impl ReadAt, position: u64) -> io::Result<Option<Fingerprint>> {
        let mut print = Fingerprint::default();
        let Some(head) = content.window(position.min(WINDOW as u64))? else {
            return Ok(None);
        };
        print.advance(&[], &head);
        while print.position < position {
            let stop = print.next_stop(position);
            let Some(window) = content.window(stop)? else {
                return Ok(None);
            };
            print.move_to(stop, crc32fast::hash(&window));
        }
        Ok(Some(print))
    }

    /// How many bytes have been read.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Moves past `bytes`. `before` is the window that precedes them.
    pub fn advance(&mut self, before: &[u8], bytes: &[u8]) {
        let sample = |end: usize| {
            let wanted_before = WINDOW.saturating_sub(end);
            let mut hasher = crc32fast::Hasher::new();
            hasher.update(&before[before.len().saturating_sub(wanted_before)..]);
            hasher.update(&bytes[end.saturating_sub(WINDOW)..end]);
            hasher.finalize()
        };
        let (start, end) = (self.position, self.position + bytes.len() as u64);
        if u64::from(self.checked.0) == start {
            let len = end.min(CHECKED_BYTES).saturating_sub(start);
            let mut hasher = crc32fast::Hasher::new_with_initial(self.checked.1);
            hasher.update(&bytes[..len as usize]);
            self.checked = ((start + len) as u32, hasher.finalize());
        }
        while self.position < end {
            let stop = self.next_stop(end);
            self.move_to(stop, sample(stop.saturating_sub(start) as usize));
        }
    }

    /// The window before the position, if `content` still has there what was read.
    pub fn last_window(&self, content: &mut impl ReadAt) -> io::Result<Option<Vec<u8>>> {
        let window = content.window(self.position)?;
        Ok(window.filter(|window| crc32fast::hash(window) == self.last))
    }

    /// Whether the first and the last window of `content` are as they were read.
    pub fn still_fits(&self, content: &mut impl ReadAt) -> io::Result<bool> {
        let head = Fingerprint::at(content, self.position.min(WINDOW as u64))?;
        Ok(
            head.is_some_and(|head| self.agrees_with(&head))
                && self.last_window(content)?.is_some(),
        )
    }

    /// Whether every sample of `content` is as it was read.
    pub fn fits(&self, content: &mut impl ReadAt) -> io::Result<bool> {
        Ok(Fingerprint::at(content, self.position)?.is_some_and(|it| it.has_samples_of(self)))
    }

    /// Whether the bytes between the samples are as they were read too, as far as that is known.
    pub fn checks_out(&self, content: &mut impl ReadAt) -> io::Result<bool> {
        let (len, mut hasher) = (self.checked.0 as usize, crc32fast::Hasher::new());
        for offset in (0..len).step_by(wal::FRAME_BYTES) {
            hasher.update(&content.bytes_at(offset as u64, wal::FRAME_BYTES.min(len - offset))?);
        }
        Ok(hasher.finalize() == self.checked.1)
    }

    /// Whether it has the same position, and the same samples.
    pub fn has_samples_of(&self, other: &Fingerprint) -> bool {
        (self.position, &self.marks, self.recent, self.last)
            == (other.position, &other.marks, other.recent, other.last)
    }

    /// Whether the marks that both have are the same.
    pub fn agrees_with(&self, other: &Fingerprint) -> bool {
        self.marks.iter().zip(&other.marks).all(|(a, b)| a == b)
    }

    /// Where the position is in `content`, of `len` bytes, if that has lost its start and kept at
    /// least [`BEYOND_BANNERS`] of what was read.
    pub fn find_moved(&self, content: &mut impl ReadAt, len: u64) -> io::Result<Option<u64>> {
        let limit = len.min(self.position).min(SEARCHED_BYTES);
        let mut lines = 0;
        for from in (BEYOND_BANNERS..=limit).step_by(BEYOND_BANNERS as usize) {
            let start = from - WINDOW as u64;
            let chunk = content.bytes_at(start, WINDOW + BEYOND_BANNERS as usize - 1)?;
            for at in memchr::memchr_iter(b'\n', chunk.get(WINDOW - 1..).unwrap_or_default()) {
                let end = from + at as u64;
                let is_last = end <= limit && crc32fast::hash(&chunk[at..][..WINDOW]) == self.last;
                if is_last && self.has_recent_before(content, end)? {
                    return Ok(Some(end));
                }
                lines += 1;
            }
            if lines > SEARCHED_LINES {
                break;
            }
        }
        Ok(None)
    }

    /// Whether `content` has the recent samples where they would be if the position were at `end`.
    fn has_recent_before(&self, content: &mut impl ReadAt, end: u64) -> io::Result<bool> {
        for number in (0..=self.position / STRIDE).rev().take(RECENT) {
            let at = end.saturating_sub(self.position - number * STRIDE);
            let sample = content.window(at)?.map(|window| crc32fast::hash(&window));
            if at >= WINDOW as u64 && sample != Some(self.recent[number as usize % RECENT]) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Where the next sample is taken on the way to `end`.
    fn next_stop(&self, end: u64) -> u64 {
        let from = self.position.max(end.saturating_sub(BEYOND_BANNERS));
        let recent = (from / STRIDE + 1).saturating_mul(STRIDE);
        self.next_mark().min(recent).min(end)
    }

    fn move_to(&mut self, stop: u64, sample: u32) {
        if stop == self.next_mark() {
            self.marks.push(sample);
        }
        if stop.is_multiple_of(STRIDE) {
            self.recent[(stop / STRIDE) as usize % RECENT] = sample;
        }
        (self.position, self.last) = (stop, sample);
    }

    fn next_mark(&self) -> u64 {
        let doubled = 2u64.saturating_pow(self.marks.len() as u32);
        FIRST_MARK.saturating_mul(doubled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl ReadAt for &[u8] {
        fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
            io::Read::read(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
        }
    }

    #[test]
    fn a_fingerprint_does_not_depend_on_the_steps_that_led_to_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        let bytes: Vec<u8> = (0..300_000).map(|_| rng.u8(..)).collect();
        for (len, longest_step) in [
            (5000, 3),
            (90_000, 700),
            (300_000, 9000),
            (300_000, 150_000),
        ] {
            let bytes = &bytes[..len];
            let mut print = Fingerprint::default();
            while let Some(step) = bytes[print.position as usize..].get(..rng.usize(..longest_step))
            {
                let before = print.last_window(&mut &bytes[..]).unwrap().unwrap();
                print.advance(&before, step);
                assert!(print.fits(&mut &bytes[..]).unwrap());
            }
            assert!(!print.still_fits(&mut &bytes[1..]).unwrap());
            let mut changed = bytes.to_vec();
            changed[2500] ^= 1;
            assert!(print.checks_out(&mut &bytes[..]).unwrap());
            assert!(!print.checks_out(&mut &changed[..]).unwrap());
        }
    }

    #[test]
    fn a_position_is_found_again_in_enough_of_what_came_before_it() {
        let text = String::from_iter((0..40_000).map(|number| format!("{number:07}\n")));
        let print = Fingerprint::at(&mut text.as_bytes(), 300_000)
            .unwrap()
            .unwrap();
        let find = |mut bytes: &[u8]| {
            let len = bytes.len() as u64;
            print.find_moved(&mut bytes, len).unwrap()
        };
        for kept in [65_536, 65_537, 131_071, 131_072, 299_999] {
            assert_eq!(find(&text.as_bytes()[300_000 - kept..]), Some(kept as u64));
        }
        assert_eq!(find(&text.as_bytes()[300_000 - 65_535..]), None);
        let same_ending = "other\n".repeat(20_000) + &text[280_000..];
        assert_eq!(find(same_ending.as_bytes()), None);
    }
}
