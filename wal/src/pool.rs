//! Large buffers that are used again rather than paged in again.
//!
//! They are anonymous mappings, so that [`trim`] really returns them to the system.

use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use memmap2::MmapMut;
use parking_lot::Mutex;

/// The size of a pooled buffer: a full frame of events, with room for its headers.
pub const BUFFER_BYTES: usize = crate::FRAME_BYTES + (64 << 10);

/// Buffers kept for reuse; any more are unmapped when they are dropped.
const KEPT: usize = 128;

static FREE: Mutex<Vec<MmapMut>> = Mutex::new(Vec::new());

/// Writable bytes. What they hold at first is unspecified.
pub struct Buffer {
    memory: Memory,
    len: usize,
}

enum Memory {
    Pooled(Pooled),
    Heap(Vec<u8>),
}

struct Pooled(Option<MmapMut>);

impl Buffer {
    /// A buffer of `len` bytes, from the pool if that wastes less than half of one.
    pub fn new(len: usize) -> Buffer {
        let pooled = worth_pooling(len).then(|| {
            let free = FREE.lock().pop();
            free.or_else(|| MmapMut::map_anon(BUFFER_BYTES).ok())
        });
        let memory = match pooled.flatten() {
            Some(map) => Memory::Pooled(Pooled(Some(map))),
            None => Memory::Heap(vec![0; len]),
        };
        Buffer { memory, len }
    }

    /// Shares the first `len` bytes. They never hold on to more than twice their size.
    pub fn freeze(self, len: usize) -> Bytes {
        if len * 2 < self.len {
            return Bytes::copy_from_slice(&self[..len]);
        }
        match self.memory {
            Memory::Pooled(map) => Bytes::from_owner(map).slice(..len),
            Memory::Heap(vec) => Bytes::from(vec).slice(..len),
        }
    }
}

/// Returns the unused buffers to the system.
pub fn trim() {
    let unused = std::mem::take(&mut *FREE.lock());
    drop(unused);
}

fn worth_pooling(len: usize) -> bool {
    (BUFFER_BYTES / 2..=BUFFER_BYTES).contains(&len)
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.memory {
            Memory::Pooled(map) => &map.as_ref()[..self.len],
            Memory::Heap(vec) => vec,
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Pooled(map) => &mut map.0.as_deref_mut().unwrap_or_default()[..self.len],
            Memory::Heap(vec) => vec,
        }
    }
}

impl AsRef<[u8]> for Pooled {
    fn as_ref(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        let mut free = FREE.lock();
        if free.len() < KEPT {
            free.extend(self.0.take());
        }
    }
}
