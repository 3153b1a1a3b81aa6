//! The text of an open file, whether it is stored plain or compressed.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::SeekFrom;
use rustix::io::Errno;

use super::compressed::{CHUNK_BYTES, Compressed, format_of};
use crate::source::fingerprint::{BEYOND_BANNERS, Fingerprint, ReadAt};
use crate::source::input;

/// What POSIX and GNU tar write, and where.
const TAR: [&[u8]; 2] = [b"ustar\x0000", b"ustar  \0"];
const TAR_AT: usize = 257;

/// Enough to tell each format.
const HEAD_BYTES: usize = TAR_AT + 8;

/// How much of a compressed file is decoded to recognise it.
pub const COMPRESSED_SAMPLE: u64 = 4 << 20;

/// An open file. Offsets count the bytes of its text.
pub struct Content {
    file: Arc<File>,
    /// The first bytes as they are stored.
    head: Vec<u8>,
    size: u64,
    compressed: Option<Box<Compressed>>,
}

impl Content {
    /// `file`, which has `size` bytes.
    pub fn new(file: File, size: u64) -> io::Result<Content> {
        let mut content = Content {
            file: Arc::new(file),
            head: Vec::new(),
            size: 0,
            compressed: None,
        };
        content.refresh(size)?;
        Ok(content)
    }

    pub fn open(path: &Path) -> io::Result<Content> {
        let file = input::open(path)?;
        let size = file.metadata()?.len();
        Content::new(file, size)
    }

    /// Takes note that the file has `size` bytes now, and may have been written anew.
    pub fn refresh(&mut self, size: u64) -> io::Result<()> {
        let head = self
            .file()
            .bytes_at(0, size.min(HEAD_BYTES as u64) as usize)?;
        let can_go_on = self
            .compressed
            .as_deref()
            .map_or(Ok(true), Compressed::can_go_on)?;
        if head != self.head || !can_go_on {
            self.compressed = Compressed::recognise(&self.file, &head).map(Box::new);
        }
        (self.head, self.size) = (head, size);
        Ok(())
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// The first two bytes of the text, where a byte order mark would be.
    pub fn mark(&mut self) -> io::Result<&[u8]> {
        let Some(compressed) = &mut self.compressed else {
            return Ok(&self.head);
        };
        if compressed.mark.len() < 2 {
            compressed.decode(0, 2)?;
        }
        Ok(&compressed.mark)
    }

    /// The fingerprint of the start of the text.
    pub fn start_sample(&mut self) -> io::Result<Fingerprint> {
        let len = self.len_up_to(4096)?;
        Ok(Fingerprint::at(self, len)?.unwrap_or_default())
    }

    pub fn is_compressed(&self) -> bool {
        self.compressed.is_some()
    }

    /// The name of the file's format, if it is compressed in a way that we cannot read. A tar
    /// archive is told only while it is `unread`, as that may take decoding.
    pub fn unreadable_format(&mut self, unread: bool) -> io::Result<Option<&'static str>> {
        let decoded = match unread && self.is_compressed() {
            true => Some(self.bytes_at(0, HEAD_BYTES)?),
            false => None,
        };
        let magic = decoded.as_ref().unwrap_or(&self.head).get(TAR_AT..);
        if unread && magic.is_some_and(|it| TAR.contains(&it)) {
            return Ok(Some("tar"));
        }
        Ok(format_of(&self.head).filter(|_| !self.is_compressed()))
    }

    /// Frees what decoding takes, at the price of starting it over.
    pub fn rewind(&mut self) {
        self.compressed
            .iter_mut()
            .for_each(|compressed| compressed.rewind());
    }

    /// Whether it still holds what was `read`, as far as that is cheap to tell. A compressed file
    /// is compared when its decoding starts, and may have yet to get that far.
    pub fn still_holds(&mut self, read: &Fingerprint) -> io::Result<bool> {
        match &self.compressed {
            None => return read.still_fits(self),
            Some(compressed) if compressed.end() > 0 => return Ok(true),
            Some(_) => {}
        }
        let wanted = read.position().min(BEYOND_BANNERS);
        let len = self.len_up_to(wanted)?;
        let is_short = len < wanted && self.is_complete();
        let start = Fingerprint::at(self, len)?.unwrap_or_default();
        Ok(!is_short
            && start.agrees_with(read)
            && (len < read.position() || start.has_samples_of(read)))
    }

    /// Whether it begins with zeros or random bytes, as `shred` leaves a file.
    pub fn is_noise(&mut self) -> io::Result<bool> {
        let head = self.bytes_at(0, 4096)?;
        // A tenth of random bytes are such. NUL is not counted, as UTF-16 is full of it.
        let is_odd = |byte: &&u8| matches!(byte, 1..=8 | 14..=26 | 28..=31);
        Ok(head.iter().filter(is_odd).count() > head.len() / 16 || head.iter().all(|&it| it == 0))
    }

    /// Whether `whole` begins with all of this text.
    pub fn is_start_of(&mut self, whole: &mut Content) -> io::Result<bool> {
        let compressed = self.is_compressed() || whole.is_compressed();
        let len = self.len_up_to(if compressed {
            COMPRESSED_SAMPLE
        } else {
            u64::MAX
        })?;
        Fingerprint::at(self, len)?.map_or(Ok(false), |print| print.fits(whole))
    }

    /// Whether a compressed file has been decoded to its proper end.
    pub fn is_complete(&self) -> bool {
        self.compressed
            .as_ref()
            .is_some_and(|compressed| compressed.complete)
    }

    /// Why a compressed file cannot be read any further.
    pub fn damage(&self) -> Option<&str> {
        self.compressed.as_ref()?.damage.as_deref()
    }

    /// The length of the text, or `limit` if it is longer.
    pub fn len_up_to(&mut self, limit: u64) -> io::Result<u64> {
        let Some(compressed) = &mut self.compressed else {
            return Ok(self.size.min(limit));
        };
        compressed.decode(limit, limit)?;
        Ok(compressed.end().min(limit))
    }

    /// The most bytes that can follow `offset`.
    pub fn most_after(&self, offset: u64) -> u64 {
        match self.compressed {
            Some(_) => u64::MAX,
            None => self.size.saturating_sub(offset),
        }
    }

    /// Whether a gzip file's trailer says that its text has `len` bytes, modulo 4 GiB.
    pub fn declares_len(&self, len: u64) -> io::Result<bool> {
        let mut trailer = [0; 4];
        input::read_at(&self.file, self.size.saturating_sub(4), &mut trailer)?;
        Ok(format_of(&self.head) == Some("gzip") && u32::from_le_bytes(trailer) == len as u32)
    }

    /// Works a bounded while towards `offset`, and says whether a read there is cheap now.
    pub fn approach(&mut self, offset: u64) -> io::Result<bool> {
        let Some(compressed) = &mut self.compressed else {
            return Ok(true);
        };
        let step = offset.min(compressed.end() + 8 * wal::FRAME_BYTES as u64);
        compressed.decode(step, step)?;
        Ok(step == offset || compressed.end() < step)
    }

    /// Whether the file begins with a hole, as one does that was truncated under its writer.
    pub fn begins_with_hole(&self) -> bool {
        self.next_stored(0) != Some(0)
    }

    /// The offset of the first byte at or after `offset` that is not NUL, in a plain file.
    pub fn next_data(&self, mut offset: u64) -> io::Result<Option<u64>> {
        let mut chunk = vec![0; CHUNK_BYTES];
        while let Some(stored) = self.next_stored(offset).filter(|&at| at < self.size) {
            let read = input::read_at(&self.file, stored, &mut chunk)?;
            if let Some(at) = chunk[..read].iter().position(|&byte| byte != 0) {
                return Ok(Some(stored + at as u64).filter(|&at| at < self.size));
            }
            offset = stored + CHUNK_BYTES as u64;
        }
        Ok(None)
    }

    /// The first offset from `offset` on that is not known to be in a hole.
    fn next_stored(&self, offset: u64) -> Option<u64> {
        match rustix::fs::seek(&*self.file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => None,
            found => Some(found.unwrap_or(offset)),
        }
    }
}

impl ReadAt for Content {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.compressed {
            Some(compressed) => compressed.read_at(offset, buffer),
            None => input::read_at(&self.file, offset, buffer),
        }
    }
}
