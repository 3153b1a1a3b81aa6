//! After a rotation, looks beyond the patterns: for the file that was rotated, for copies of it,
//! and for generations that came and went unseen.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use crate::source::input::{self, Stamp};
use crate::source::tail::Engine;
use crate::source::tail::file::{Family, FileStat, unnumbered};
use crate::source::tail::state::{Entry, Id, Record};

/// The most files that one search examines only because they might be rotated ones.
const MAX_EXAMINED: usize = 4096;

/// The most names that are listed in the directories beside a log's, to find where it went.
const MAX_LISTED: usize = 65_536;

/// The paths of some directories' files, by inode number.
type Listings = HashMap<PathBuf, HashMap<u64, PathBuf>>;

impl Engine {
    /// Lists the queued directories, and gives the files that are unknown and match no pattern.
    pub(super) fn search_queued_directories(&mut self) -> Vec<FileStat> {
        let mut unmatched = HashMap::new();
        for (dir, families) in std::mem::take(&mut self.observed.to_search) {
            // A listing can miss a file that is renamed while it is made.
            let stamp = || dir.metadata().ok().map(|metadata| Stamp::of(&metadata));
            for _ in 0..4 {
                let before = stamp();
                let found = self.search(&dir, &families).into_iter();
                unmatched.extend(found.map(|file| ((file.device, file.inode), file)));
                if stamp() == before {
                    break;
                }
            }
            // What the search itself queued in these families, it has seen to.
            if let Some(again) = self.observed.to_search.get_mut(&dir) {
                again.retain(|family, _| !families.contains_key(family));
            }
        }
        self.observed.to_search.retain(|_, rest| !rest.is_empty());
        unmatched.into_values().collect()
    }

    fn search(&mut self, dir: &Path, families: &BTreeMap<Family, PathBuf>) -> Vec<FileStat> {
        // The heads come first, so that the listing has every file that is older than they are.
        let heads = families.values().filter_map(|head| self.observe(head));
        let mut unmatched: Vec<_> = heads.collect();
        let (files, dirs) = list(dir);
        let (mut related, mut others) = (Vec::new(), Vec::new());
        for path in files {
            let numbered = || families.get(&Family::of(&unnumbered(&path)?));
            let is_unknown = || self.table.named_at(&path).is_none();
            let head = families.get(&Family::of(&path));
            match head.or_else(|| is_unknown().then(numbered)?) {
                Some(head) => related.extend((*head != path).then_some(path)),
                None => others.push(path),
            }
        }
        related.sort_by_key(|path| self.table.named_at(path).is_some());
        related.truncate(MAX_EXAMINED);
        unmatched.extend(related.iter().filter_map(|path| self.observe(path)));
        let has_loss = |&family| self.table.members(family).any(|id| self.is_sought(id));
        if families.keys().any(has_loss) {
            others.retain(|path| self.table.named_at(path).is_none());
            let below = dirs.iter().flat_map(|dir| list(dir).0);
            let paths = others.into_iter().chain(below).take(MAX_EXAMINED);
            unmatched.extend(paths.filter_map(|path| self.observe(&path)));
        }
        unmatched
    }

    fn is_sought(&self, id: Id) -> bool {
        !self.table[id].is_named()
            || (self.observed.displaced.contains(&id) && !self.is_in_place(id))
    }

    /// Whether the displaced `id` is still in its directory. A search misses a file that is
    /// renamed while it runs, and a rotation renames every generation.
    pub(super) fn is_only_renamed(&mut self, id: Id, listings: &mut Listings) -> bool {
        let Record { path, inode, .. } = self.table[id].record.clone();
        let dir = path.parent().unwrap_or(&path);
        let listing = listings.entry(dir.to_owned()).or_insert_with(|| {
            let files =
                input::entries(dir).filter(|it| it.file_type().is_ok_and(|it| it.is_file()));
            files.map(|it| (it.ino(), it.path())).collect()
        });
        let Some(listed) = listing.get(&inode.number) else {
            return false;
        };
        if *listed == *path {
            // It has moved since the listing, unless another file is mounted over it.
            return input::entries(dir).any(|it| it.ino() == inode.number && it.path() != *path);
        }
        match FileStat::of(listed) {
            // The number may be another file's by now.
            Ok(Some(file)) if file.inode.number == inode.number => {
                // The next search will see to one in the family. A look now would cause that
                // search.
                if Family::of(listed) != self.table[id].family {
                    self.observe(listed);
                }
                self.record_of(&file) == Some(id)
            }
            // It has been renamed once more.
            found => found.is_ok(),
        }
    }

    /// Looks for the inodes that left their directory while the agent was down in the directories
    /// beside it, which costs listings but no `stat`. Says whether it found one.
    pub(super) fn search_neighbouring_directories(&mut self) -> bool {
        let (mut lost, mut parents) = (HashMap::new(), BTreeSet::new());
        for &id in self
            .observed
            .displaced
            .iter()
            .filter(|&&id| self.table.contains(id))
        {
            let Entry { record, device, .. } = &self.table[id];
            if device.is_none() && !record.rotated && !self.is_in_place(id) {
                lost.insert(record.inode.number, id);
                parents.extend(record.path.ancestors().nth(2).map(Path::to_owned));
            }
        }
        let dirs = parents.iter().flat_map(|parent| list(parent).1);
        let entries = dirs.flat_map(|dir| input::entries(&dir));
        let mut found = false;
        for entry in entries.take(MAX_LISTED) {
            let Some(&id) = lost.get(&entry.ino()) else {
                continue;
            };
            self.observe(&entry.path());
            if self.is_in_place(id) {
                self.queue_search_for(id);
                found = true;
            }
        }
        found
    }
}

/// What `dir` holds: all that is not a directory, and the directories.
fn list(dir: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let (mut files, mut dirs) = (Vec::new(), Vec::new());
    for entry in input::entries(dir) {
        match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            true => dirs.push(entry.path()),
            false => files.push(entry.path()),
        }
    }
    (files, dirs)
}
