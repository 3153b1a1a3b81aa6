//! Finds the intact frames of a segment. Recovery, draining and `verify` all read through this.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use memchr::memmem;

use super::{BLOCK_BYTES, Frame, HEADER_BYTES, SegmentId, preamble};
use crate::disk::{Disk, File, Open};
use crate::{Context, Error};

/// Read at a time for headers and small payloads.
const WINDOW_BYTES: usize = 16 << 10;

/// Read at a time while looking for a header that is not where it should be.
const SEARCH_BYTES: usize = 1 << 20;

/// Reads one segment, and never changes it.
pub struct Scanner {
    file: Arc<dyn File>,
    path: PathBuf,
    segment: SegmentId,
    /// Nothing at or past this offset is looked at. It starts as the file's length.
    pub limit: u64,
    /// Whether a block that the device cannot read counts as damaged, rather than as an error.
    pub tolerant: bool,
    /// The first block that was taken for damaged in that way.
    pub unreadable: Option<u64>,
    window: Bytes,
    window_at: u64,
}

impl Scanner {
    /// Opens a segment of the log in `dir`.
    pub fn open(disk: &dyn Disk, dir: &Path, segment: SegmentId, how: Open) -> Result<Self, Error> {
        let path = dir.join(segment.file_name());
        let file = disk.open(&path, how).doing("open", &path)?;
        Ok(Scanner {
            limit: file.stat().doing("read", &path)?.bytes,
            file,
            path,
            segment,
            tolerant: false,
            unreadable: None,
            window: Bytes::new(),
            window_at: 0,
        })
    }

    /// Makes what the file holds durable.
    pub fn make_durable(&self) -> Result<(), Error> {
        self.file.sync().doing("sync", &self.path)
    }

    /// Whether the device gives any of the segment's ends, which tells a bad block from a volume
    /// that is away.
    pub fn is_readable_at_all(&self) -> bool {
        let ends = [0, self.limit.saturating_sub(1)];
        ends.into_iter().any(|at| self.file.read(at, 1).is_ok())
    }

    /// Whether the preamble is intact. One of another version is an error.
    pub fn check_preamble(&mut self) -> Result<bool, Error> {
        let start = self.window(0, preamble::BYTES, WINDOW_BYTES)?;
        preamble::check(preamble::SEGMENT, &start, &self.path)
    }

    /// The first frame at or after `from` whose header is intact.
    pub fn next_frame(&mut self, from: u64) -> Result<Option<Frame>, Error> {
        let identity = self.segment.identity.to_le_bytes();
        let mut at = from.max(preamble::BYTES as u64);
        let mut ahead = WINDOW_BYTES;
        loop {
            let bytes = self.window(at, HEADER_BYTES, ahead)?;
            if bytes.len() < HEADER_BYTES {
                return Ok(None);
            }
            let decode = |skip| Frame::decode(&bytes[skip..], self.segment, at + skip as u64);
            let search = || memmem::find_iter(&bytes, &identity).find_map(decode);
            if let Some(frame) = decode(0).or_else(search) {
                return Ok(Some(frame));
            }
            at += (bytes.len() - HEADER_BYTES + 1) as u64;
            ahead = SEARCH_BYTES;
        }
    }

    /// The payload of `frame`, or `None` if it is damaged.
    pub fn payload(&mut self, frame: &Frame) -> Result<Option<Bytes>, Error> {
        let payload = self.checked(frame, <dyn File>::read)?;
        // A slice would keep its whole window alive, which for one line is mostly padding.
        Ok(payload.map(|bytes| match bytes.len() <= WINDOW_BYTES {
            true => Bytes::copy_from_slice(&bytes),
            false => bytes,
        }))
    }

    /// Whether the payload of `frame` is intact.
    pub fn is_intact(&mut self, frame: &Frame) -> Result<bool, Error> {
        Ok(self.checked(frame, <dyn File>::peek)?.is_some())
    }

    /// Asks for what lies `distance` after `frame`, so that the device works while we do.
    pub fn prefetch(&self, frame: &Frame, distance: u64) {
        if frame.len > WINDOW_BYTES {
            self.file
                .prefetch(frame.at + distance, frame.next_at() - frame.at);
        }
    }

    fn checked(&mut self, frame: &Frame, read: Read) -> Result<Option<Bytes>, Error> {
        let bytes = if frame.len <= WINDOW_BYTES {
            let window = self.window(frame.payload_at(), frame.len, WINDOW_BYTES)?;
            window.slice(..frame.len.min(window.len()))
        } else {
            self.fetch(frame.payload_at(), frame.len, read)?
        };
        let intact = bytes.len() == frame.len && crc32fast::hash(&bytes) == frame.checksum;
        Ok(intact.then_some(bytes))
    }

    /// At least `needed` bytes from `at`, unless the segment ends first.
    fn window(&mut self, at: u64, needed: usize, ahead: usize) -> Result<Bytes, Error> {
        let window_end = self.window_at + self.window.len() as u64;
        if at < self.window_at || at + needed as u64 > window_end {
            self.window = self.fetch(at, ahead, <dyn File>::read)?;
            self.window_at = at;
        }
        Ok(self.window.slice((at - self.window_at) as usize..))
    }

    fn fetch(&mut self, at: u64, len: usize, read: Read) -> Result<Bytes, Error> {
        let len = self.limit.saturating_sub(at).min(len as u64) as usize;
        match read(&*self.file, at, len) {
            Err(_) if self.tolerant => Ok(self.fetch_blockwise(at, len)),
            fetched => fetched.doing("read", &self.path),
        }
    }

    /// What can be read, with zeros for the rest.
    fn fetch_blockwise(&mut self, at: u64, len: usize) -> Bytes {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let offset = at + bytes.len() as u64;
            let step = ((BLOCK_BYTES - offset % BLOCK_BYTES) as usize).min(len - bytes.len());
            let end = bytes.len() + step;
            match self.file.read(offset, step) {
                Ok(block) => bytes.extend(block),
                Err(_) => self.unreadable = self.unreadable.or(Some(offset)),
            }
            bytes.resize(end, 0);
        }
        bytes.into()
    }
}

type Read = fn(&(dyn File + 'static), u64, usize) -> io::Result<Bytes>;
