//! Keeps a long output file from filling the page cache, which would push out other programs'
//! pages, and the backlog that we are about to read.

use std::ops::Range;

use wal::disk::File;

/// How much of a file's end is left there for its readers.
const CACHED_BYTES: u64 = 512 << 20;
const EVICTION_BYTES: u64 = 8 << 20;

/// Lets go of the pages that have fallen behind now that `written` is added.
pub fn trim(file: &dyn File, written: Range<u64>) {
    let cold = |length: u64| length.saturating_sub(CACHED_BYTES) / EVICTION_BYTES * EVICTION_BYTES;
    let from = cold(written.start);
    file.evict(from, cold(written.end) - from);
}
