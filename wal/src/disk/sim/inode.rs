//! One simulated file: what the page cache holds, and what the device holds.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

const PAGE: usize = 4096;
const SECTOR: usize = 512;

type Page = Arc<[u8; PAGE]>;

#[derive(Clone, Default)]
struct Content {
    /// A page that is not here is zeros.
    pages: BTreeMap<u64, Page>,
    len: u64,
}

#[derive(Clone, Default)]
pub struct Inode {
    cached: Content,
    stored: Content,
    /// The pages that wait for a sync, with the part of each that was written.
    dirty: BTreeMap<u64, Range<usize>>,
    /// The space that it takes.
    pub allocated: u64,
    /// Whether a torn write ruins the whole sector, rather than only the bytes that were written.
    /// A log must bear that. A file that is appended to cannot, whoever writes it.
    pub fragile: bool,
}

impl Content {
    fn page(&mut self, index: u64) -> &mut [u8; PAGE] {
        Arc::make_mut(
            self.pages
                .entry(index)
                .or_insert_with(|| Arc::new([0; PAGE])),
        )
    }
}

impl Inode {
    pub fn len(&self) -> u64 {
        self.cached.len
    }

    pub fn grow(&mut self, len: u64) {
        self.cached.len = self.cached.len.max(len);
    }

    /// Past the cache, a page comes from the device unless it is dirty and so is written out first.
    pub fn read(&self, offset: u64, len: usize, past_cache: bool) -> Vec<u8> {
        let end = self
            .len()
            .min(offset.saturating_add(len as u64))
            .max(offset);
        let mut bytes = vec![0; (end - offset) as usize];
        for (index, within, at) in pages(offset..end) {
            let from_device = past_cache && !self.dirty.contains_key(&index);
            let content = if from_device {
                &self.stored
            } else {
                &self.cached
            };
            if let Some(page) = content.pages.get(&index) {
                bytes[at..at + within.len()].copy_from_slice(&page[within]);
            }
        }
        bytes
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) {
        let end = offset + bytes.len() as u64;
        for (index, within, at) in pages(offset..end) {
            self.cached.page(index)[within.clone()].copy_from_slice(&bytes[at..at + within.len()]);
            let dirty = self.dirty.entry(index).or_insert(within.clone());
            *dirty = dirty.start.min(within.start)..dirty.end.max(within.end);
        }
        self.grow(end);
    }

    pub fn is_settled(&self) -> bool {
        let same = |(a, b): ((&u64, &Page), (&u64, &Page))| a.0 == b.0 && Arc::ptr_eq(a.1, b.1);
        self.cached.len == self.stored.len
            && self.cached.pages.len() == self.stored.pages.len()
            && self.cached.pages.iter().zip(&self.stored.pages).all(same)
    }

    pub fn sync(&mut self) {
        for index in std::mem::take(&mut self.dirty).into_keys() {
            self.stored
                .pages
                .insert(index, self.cached.pages[&index].clone());
        }
        self.stored.len = self.cached.len;
    }

    /// Some of what is dirty reaches the device, in any order, and all of it then looks clean.
    pub fn sync_badly(&mut self, rng: &mut Rng) {
        // Either extreme is too rare by chance alone once there are many pages.
        let odds_of_harm = [0, 1, 4, 8][rng.usize(..4)];
        for (index, written) in std::mem::take(&mut self.dirty) {
            let new = self.cached.pages[&index].clone();
            if rng.u8(..8) >= odds_of_harm {
                self.stored.pages.insert(index, new);
            } else if rng.bool() {
                self.tear(index, &new, written, rng);
            }
        }
        let (old, new) = (self.stored.len, self.cached.len);
        self.stored.len = [old, new, new, rng.u64(old..=new)][rng.usize(..4)];
    }

    fn tear(&mut self, index: u64, new: &Page, written: Range<usize>, rng: &mut Rng) {
        let fragile = self.fragile;
        let page = self.stored.page(index);
        for sector in written.start / SECTOR..written.end.div_ceil(SECTOR) {
            let whole = sector * SECTOR..(sector + 1) * SECTOR;
            let part = whole.start.max(written.start)..whole.end.min(written.end);
            let at_risk = if fragile { whole.clone() } else { part };
            match rng.u8(..6) {
                0 => rng.fill(&mut page[at_risk]),
                1 => page[at_risk].fill(0),
                2 => {}
                _ => page[whole.clone()].copy_from_slice(&new[whole]),
            }
        }
    }

    pub fn lose_power(&mut self, rng: &mut Rng) {
        self.sync_badly(rng);
        self.cached = self.stored.clone();
    }

    /// Changes one bit on the device, as decay would, and in the cache.
    pub fn flip(&mut self, offset: u64, bit: u8) {
        for content in [&mut self.cached, &mut self.stored] {
            content.page(offset / PAGE as u64)[offset as usize % PAGE] ^= 1 << bit;
        }
    }
}

/// The pages of `bytes`: each one's index, the part of it, and where that starts within `bytes`.
fn pages(bytes: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>, usize)> {
    let page = PAGE as u64;
    let indices = if bytes.is_empty() {
        0..0
    } else {
        bytes.start / page..bytes.end.div_ceil(page)
    };
    indices.map(move |index| {
        let (start, end) = (
            bytes.start.max(index * page),
            bytes.end.min((index + 1) * page),
        );
        let within = (start - index * page) as usize..(end - index * page) as usize;
        (index, within, (start - bytes.start) as usize)
    })
}
