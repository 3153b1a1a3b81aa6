//! Goes on where another program has stopped: at the first start, and when it has run since.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use super::engine::Engine;
use super::names::Family;
use super::offsets::offset;
use super::record::{Id, Role, group_key};
use super::survey::{Newcomer, Sighting};
use crate::source::Put;

/// Under this key is the [`Import::stamp`] that the source has last started from. It is removed
/// when the source is handed back.
pub const IMPORTED: &str = "imported";

/// The positions that another program has left.
#[derive(Default)]
pub struct Import {
    /// One for each file.
    pub positions: Vec<Imported>,
    /// Tells them from those that it left at another time.
    pub stamp: Vec<u8>,
    /// Whether they are only the copy of our own that we keep for it.
    pub is_own: bool,
    /// Whether they may be those of an agent that runs beside us, for other sinks. Then they count
    /// only at the first start, and after the source was handed back.
    pub is_shared: bool,
}

/// How far another program had read a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Imported {
    /// Its path at the time.
    pub path: PathBuf,
    /// Its inode's number.
    pub inode: u64,
    /// In bytes.
    pub position: u64,
}

impl Engine {
    /// Has the first scan start the new groups from `import`.
    pub(super) fn import(&mut self, import: Import) {
        for file in import.positions {
            let known = self.imported.get(&file.inode);
            if known.is_none_or(|known| known.position < file.position) {
                self.imported.insert(file.inode, file);
            }
        }
        self.save(IMPORTED.into(), import.stamp);
    }

    /// Makes new again the groups that another program has followed since we did: what became of
    /// their files meanwhile, only it knows. The result must be durable before the first scan.
    pub(super) fn start_over(&mut self, positions: &[Imported]) -> Put {
        let groups = positions.iter().map(|it| self.options.group_of(&it.path));
        let groups = BTreeSet::from_iter(groups.flatten());
        let stale = self
            .table
            .iter()
            .filter(|(_, it)| groups.contains(&it.group));
        for id in Vec::from_iter(stale.map(|(id, _)| id)) {
            // It may have started from a position that lagged behind ours.
            self.imported
                .extend(self.own_position(id).map(|it| (it.inode, it)));
            self.forget(id);
        }
        let mut put = self.take_put();
        put.positions.push((IMPORTED.into(), None));
        for group in groups {
            put.positions
                .push((group_key(self.options.pattern(group).text()), None));
            self.new_groups.retain(|&new| new != group);
            self.new_groups.push(group);
        }
        put
    }

    /// How far we have read `id`, if it is still what we read.
    fn own_position(&self, id: Id) -> Option<Imported> {
        let (record, mut content) = (&self.table[id].record, self.reopen(id).ok()??);
        let fits = !content.is_packed() && record.read.still_fits(&mut content).ok()?;
        (fits && record.gone.is_none()).then(|| Imported {
            path: record.path.to_path_buf(),
            inode: record.inode.number,
            position: record.position(),
        })
    }

    /// Finds the imported files that have since been rotated to a name that no pattern matches.
    pub(super) fn find_rotated_imports(&mut self) {
        let mut by_dir: HashMap<&Path, HashMap<u64, (&Path, usize)>> = HashMap::new();
        for file in self.imported.values() {
            let group = self.options.group_of(&file.path);
            let is_found = self.table.named_at(&file.path).map(|id| &self.table[id]);
            if let Some(group) = group.filter(|it| self.new_groups.contains(it))
                && is_found.is_none_or(|it| it.record.inode.number != file.inode)
            {
                let lost = by_dir.entry(file.path.parent().unwrap_or(&file.path));
                lost.or_default().insert(file.inode, (&file.path, group));
            }
        }
        for (dir, lost) in by_dir {
            for entry in dir.read_dir().into_iter().flatten().map_while(Result::ok) {
                if let Some(&(origin, group)) = lost.get(&entry.ino())
                    && self.options.group_of(&entry.path()).is_none()
                    && Family::of(&entry.path()) == Family::of(origin)
                    && let Ok(Some(file)) = Sighting::of(&entry.path())
                {
                    let newcomer = Newcomer {
                        file,
                        origin: origin.into(),
                        group,
                        stray: false,
                    };
                    self.survey.newcomers.insert(newcomer.key(), newcomer);
                }
            }
        }
        self.settle();
    }

    /// The positions for a program that goes by name and inode, and reads each file as it is.
    pub fn exports(&self) -> impl Iterator<Item = Imported> {
        self.followed().map(|entry| {
            let (record, offset) = (&entry.record, offset(entry));
            let is_read_otherwise = record.copy_of.is_some()
                || record.role == Role::Skipped
                || record.is_named_packed();
            Imported {
                position: match is_read_otherwise {
                    true => entry.stamp.size.saturating_sub(offset.lag),
                    false => offset.position,
                },
                path: offset.path,
                inode: offset.inode,
            }
        })
    }
}
