//! Holds the next part of each open upload, so that thousands of them take no memory.
//!
//! It is one sparse file with no name, which goes with the process. Nothing in it needs to
//! outlast a crash, as the events are still in the log.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};

/// The room of one upload. No part is larger.
pub const SLOT_BYTES: usize = 128 << 20;

pub struct Spool {
    file: File,
    /// How many slots there are, and those that are free.
    slots: Mutex<(u64, Vec<u64>)>,
}

pub struct Slot {
    spool: Arc<Spool>,
    offset: u64,
    pub len: usize,
    crc: crc32fast::Hasher,
}

impl Spool {
    pub fn new() -> io::Result<Arc<Spool>> {
        Ok(Arc::new(Spool {
            file: tempfile::tempfile().map_err(in_spool)?,
            slots: Mutex::default(),
        }))
    }

    pub fn slot(self: &Arc<Self>) -> Slot {
        let (count, free) = &mut *self.slots.lock();
        let offset = free
            .pop()
            .unwrap_or_else(|| std::mem::replace(count, *count + 1) * SLOT_BYTES as u64);
        Slot {
            spool: self.clone(),
            offset,
            len: 0,
            crc: crc32fast::Hasher::new(),
        }
    }
}

impl Slot {
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        assert!(self.len + bytes.len() <= SLOT_BYTES);
        let written = self
            .spool
            .file
            .write_all_at(bytes, self.offset + self.len as u64);
        self.len += bytes.len();
        self.crc.update(bytes);
        written.map_err(in_spool)
    }

    /// Gives all that it holds, and is empty again.
    pub fn take(&mut self) -> io::Result<Bytes> {
        let mut bytes = vec![0; self.len];
        self.spool
            .file
            .read_exact_at(&mut bytes, self.offset)
            .map_err(in_spool)?;
        self.clear();
        // It is never synced, so this is how a failed write-back shows.
        if crc32fast::hash(&bytes) != std::mem::take(&mut self.crc).finalize() {
            return Err(in_spool(io::Error::other("the disk has changed it")));
        }
        Ok(bytes.into())
    }

    fn clear(&mut self) {
        let len = std::mem::take(&mut self.len).next_multiple_of(1 << 16) as u64;
        // Where there are no holes, the space is written over by the slot's next user.
        let _ = fallocate(
            &self.spool.file,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            self.offset,
            len,
        );
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.clear();
        self.spool.slots.lock().1.push(self.offset);
    }
}

fn in_spool(error: io::Error) -> io::Error {
    let dir = std::env::temp_dir();
    io::Error::new(
        error.kind(),
        format!("cannot keep its next part in {dir:?} ($TMPDIR): {error}"),
    )
}
