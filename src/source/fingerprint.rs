//! Recognises the part of a file that has been read, by its content.
//!
//! A fingerprint samples the bytes before a position: a window before each power of two, and one
//! before the position itself. The first covers the whole first kilobyte, the last tells apart
//! files with the same banner, and those between recognise a copy that is shorter.

use std::io;

use serde::{Deserialize, Serialize};

/// The length of a sample.
pub const WINDOW: usize = 1024;

/// No banner is this long, so files that have this much in common are not alike by chance.
pub const BEYOND_BANNERS: u64 = 64 << 10;

/// The offset of the first mark.
pub const FIRST_MARK: u64 = 16;

/// Bytes that can be read at any offset.
pub trait ReadAt {
    /// Fills `buffer` from `offset`, or as much of it as there is.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// The [`WINDOW`] bytes before `end`, or all before it; `None` if there are not that many.
    fn window(&mut self, end: u64) -> io::Result<Option<Vec<u8>>> {
        let mut window = vec![0; end.min(WINDOW as u64) as usize];
        let read = self.read_at(end - window.len() as u64, &mut window)?;
        Ok((read == window.len()).then_some(window))
    }
}

impl ReadAt for &std::fs::File {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        super::input::read_at(self, offset, buffer)
    }
}

/// A position, and samples of what comes before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    position: u64,
    /// The crc32 of the window before 16, 32, 64 and so on, up to the position.
    marks: Vec<u32>,
    /// The crc32 of the window before the position.
    last: u32,
}

impl Fingerprint {
    /// The fingerprint of `content` at `position`, unless it is shorter.
    pub fn at(content: &mut impl ReadAt, position: u64) -> io::Result<Option<Fingerprint>> {
        let mut print = Fingerprint::default();
        let Some(head) = content.window(position.min(WINDOW as u64))? else {
            return Ok(None);
        };
        print.advance(&[], &head);
        while print.position < position {
            let next_mark = print.next_mark();
            print.position = next_mark.min(position);
            let Some(window) = content.window(print.position)? else {
                return Ok(None);
            };
            print.last = crc32fast::hash(&window);
            print
                .marks
                .extend((next_mark <= position).then_some(print.last));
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
        let end = self.position + bytes.len() as u64;
        while self.next_mark() <= end {
            let within = self.next_mark().saturating_sub(self.position);
            self.marks.push(sample(within as usize));
        }
        self.last = sample(bytes.len());
        self.position = end;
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
        Ok(Fingerprint::at(content, self.position)?.as_ref() == Some(self))
    }

    /// Whether the marks that both have are the same.
    pub fn agrees_with(&self, other: &Fingerprint) -> bool {
        self.marks.iter().zip(&other.marks).all(|(a, b)| a == b)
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
        let bytes: Vec<u8> = (0..40_000).map(|_| rng.u8(..)).collect();
        for longest_step in [3, 700, 9000] {
            let mut print = Fingerprint::default();
            while let Some(step) = bytes[print.position as usize..].get(..rng.usize(..longest_step))
            {
                let before = print.last_window(&mut &bytes[..]).unwrap().unwrap();
                print.advance(&before, step);
                assert!(print.fits(&mut &bytes[..]).unwrap());
            }
            assert!(!print.still_fits(&mut &bytes[1..]).unwrap());
        }
    }
}
