//! The text of an open file, whether it is stored plain or with gzip.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use flate2::bufread::GzDecoder;
use rustix::fs::SeekFrom;
use rustix::io::Errno;

use crate::source::fingerprint::{Fingerprint, ReadAt, WINDOW};
use crate::source::input;

/// Formats whose bytes would ship as garbage, by how they begin.
const UNREADABLE: [(&[u8], &str); 8] = [
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\xfd7zXZ\0", "xz"),
    (b"\x5d\0\0", "lzma"),
    (b"\x04\x22\x4d\x18", "lz4"),
    (b"\x89LZO", "lzop"),
    (b"\x1f\x9d", "compress"),
    (b"PK\x03\x04", "zip"),
    (b"7z\xbc\xaf", "7z"),
];
/// What POSIX and GNU tar write at byte 257.
const TAR: [&[u8; 8]; 2] = [b"ustar\x0000", b"ustar  \0"];
const CHUNK_BYTES: usize = 64 << 10;

/// An open file. Offsets count the bytes of its text.
pub struct Content {
    file: Arc<File>,
    /// The first bytes as they are stored.
    head: Vec<u8>,
    size: u64,
    gzip: Option<Box<Gzip>>,
}

impl Content {
    /// `file`, which has `size` bytes.
    pub fn new(file: File, size: u64) -> io::Result<Content> {
        let mut content = Content {
            file: Arc::new(file),
            head: Vec::new(),
            size: 0,
            gzip: None,
        };
        content.refresh(size)?;
        Ok(content)
    }

    /// Takes note that the file has `size` bytes now, and may have been written anew.
    pub fn refresh(&mut self, size: u64) -> io::Result<()> {
        let mut head = vec![0; size.min(64) as usize];
        let read = input::read_at(&self.file, 0, &mut head)?;
        head.truncate(read);
        if head != self.head || size < self.size {
            let compressed = head.starts_with(b"\x1f\x8b");
            self.gzip = compressed.then(|| Box::new(Gzip::new(self.file.clone())));
        }
        (self.head, self.size) = (head, size);
        Ok(())
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// The first two bytes of the text, where a byte order mark would be.
    pub fn mark(&mut self) -> io::Result<&[u8]> {
        let Some(gzip) = &mut self.gzip else {
            return Ok(&self.head);
        };
        if gzip.mark.len() < 2 {
            gzip.decode(0, 2)?;
        }
        Ok(&gzip.mark)
    }

    /// The fingerprint of the start of the text.
    pub fn glimpse(&mut self) -> io::Result<Fingerprint> {
        let len = self.len_up_to(4096)?;
        Ok(Fingerprint::at(self, len)?.unwrap_or_default())
    }

    pub fn is_gzip(&self) -> bool {
        self.gzip.is_some()
    }

    /// The name of the file's format, if it is packed in a way that we cannot read. Telling a tar
    /// archive takes a read, which is worth it only while the file is `unread`.
    pub fn unreadable_format(&mut self, unread: bool) -> io::Result<Option<&'static str>> {
        let mut magic = [0; 8];
        if unread && self.read_at(257, &mut magic)? > 0 && TAR.contains(&&magic) {
            return Ok(Some("tar"));
        }
        let bzip2 = self.head.starts_with(b"BZh") && self.head.get(4..10) == Some(b"1AY&SY");
        let mut formats = UNREADABLE.iter();
        let known = formats.find(|(magic, _)| self.head.starts_with(magic));
        Ok(known.map(|(_, name)| *name).or(bzip2.then_some("bzip2")))
    }

    /// Whether a gzip file has been decoded to its proper end.
    pub fn is_complete_gzip(&self) -> bool {
        self.gzip.as_ref().is_some_and(|gzip| gzip.complete)
    }

    /// Why a gzip file cannot be read any further.
    pub fn damage(&self) -> Option<&str> {
        self.gzip.as_ref()?.damage.as_deref()
    }

    /// The length of the text, or `limit` if it is longer.
    pub fn len_up_to(&mut self, limit: u64) -> io::Result<u64> {
        let Some(gzip) = &mut self.gzip else {
            return Ok(self.size.min(limit));
        };
        gzip.decode(limit, limit)?;
        Ok(gzip.end().min(limit))
    }

    /// The most bytes that can follow `offset`.
    pub fn most_after(&self, offset: u64) -> u64 {
        match self.gzip {
            Some(_) => u64::MAX,
            None => self.size.saturating_sub(offset),
        }
    }

    /// Whether a gzip file's trailer says that its text has `len` bytes, modulo 4 GiB.
    pub fn declares_len(&self, len: u64) -> io::Result<bool> {
        let mut trailer = [0; 4];
        input::read_at(&self.file, self.size.saturating_sub(4), &mut trailer)?;
        Ok(self.is_gzip() && u32::from_le_bytes(trailer) == len as u32)
    }

    /// Works a bounded while towards `offset`, and says whether a read there is cheap now.
    pub fn approach(&mut self, offset: u64) -> io::Result<bool> {
        let Some(gzip) = &mut self.gzip else {
            return Ok(true);
        };
        let step = offset.min(gzip.end() + 8 * wal::FRAME_BYTES as u64);
        gzip.decode(step, step)?;
        Ok(step == offset || gzip.end() < step)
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
        let Some(gzip) = &mut self.gzip else {
            return input::read_at(&self.file, offset, buffer);
        };
        if offset < gzip.start {
            **gzip = Gzip::new(self.file.clone());
        }
        gzip.decode(offset, offset + buffer.len() as u64)?;
        let text = gzip.text.get((offset - gzip.start) as usize..);
        text.unwrap_or_default().read(buffer)
    }
}

/// Decodes a file that may still be growing.
struct Gzip {
    /// Only absent for the moment between two members.
    decoder: Option<GzDecoder<BufReader<Growing>>>,
    /// The text from `start` on, as far as it is decoded.
    text: Vec<u8>,
    start: u64,
    mark: Vec<u8>,
    complete: bool,
    damage: Option<String>,
}

/// A file whose end is "not yet", which `flate2` can resume from, unlike from an end of file.
struct Growing {
    file: Arc<File>,
    offset: u64,
}

impl Gzip {
    fn new(file: Arc<File>) -> Gzip {
        let stored = BufReader::with_capacity(CHUNK_BYTES, Growing { file, offset: 0 });
        Gzip {
            decoder: Some(GzDecoder::new(stored)),
            text: Vec::new(),
            start: 0,
            mark: Vec::new(),
            complete: false,
            damage: None,
        }
    }

    fn end(&self) -> u64 {
        self.start + self.text.len() as u64
    }

    /// Decodes up to `to`, if there is that much, and forgets what is over a window before `from`.
    fn decode(&mut self, from: u64, to: u64) -> io::Result<()> {
        let keep_from = from.saturating_sub(WINDOW as u64);
        let mut chunk = vec![0; CHUNK_BYTES];
        while self.end() < to && self.damage.is_none() {
            let spent = keep_from.min(self.end()).saturating_sub(self.start);
            self.text.drain(..spent as usize);
            self.start += spent;
            match self.read(&mut chunk) {
                Ok(read) => self.text.extend_from_slice(&chunk[..read]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) if error.raw_os_error().is_some() => return Err(error),
                Err(error) => self.damage = Some(error.to_string()),
            }
            if self.start == 0 {
                self.mark = self.text.iter().take(2).copied().collect();
            }
        }
        Ok(())
    }

    fn read(&mut self, chunk: &mut [u8]) -> io::Result<usize> {
        let decoder = self.decoder.as_mut().expect("put back at once");
        let read = decoder.read(chunk)?;
        self.complete = read == 0;
        if self.complete {
            decoder.get_mut().fill_buf()?;
            self.complete = false;
            let ended = self.decoder.take();
            self.decoder = ended.map(|ended| GzDecoder::new(ended.into_inner()));
        }
        Ok(read)
    }
}

impl Read for Growing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = input::read_at(&self.file, self.offset, buffer)?;
        self.offset += read as u64;
        match read {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            read => Ok(read),
        }
    }
}
