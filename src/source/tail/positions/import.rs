//! Goes on where another program has stopped: at the first start, and when it has run since.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::offsets::offset;
use crate::source::input::{self, WallTime, is_absent, shown};
use crate::source::tail::Engine;
use crate::source::tail::file::{Family, FileStat, Naming};
use crate::source::tail::find::NewFile;
use crate::source::tail::state::{Id, Record, Role, group_key};
use crate::source::{Intake, Put, Saved, SourceError};

/// Under this key is the [`Import::stamp`] that the source has last started from.
const IMPORTED: &str = "imported";

/// And under this, until its next start, that of the positions with which it was handed back.
pub const HANDED_BACK: &str = "handed back";

/// The positions that another program has left.
#[derive(Default)]
pub struct Import {
    /// One for each file.
    pub positions: Vec<Imported>,
    /// Tells them from those that it left at another time.
    pub stamp: Vec<u8>,
    /// When it wrote them.
    pub written: WallTime,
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

impl Imported {
    /// A position can be taken over only from a file that can be read, and only at this start.
    fn check(&self) -> Result<(), String> {
        match input::open(&self.path) {
            Err(error) if self.position > 0 && !is_absent(&error) => Err(format!(
                "cannot go on where Flume stopped in {}: {error}. Run the agent as Flume's user, \
                 or take the file out of the pattern",
                shown(&self.path)
            )),
            _ => Ok(()),
        }
    }
}

/// A crash may have left some records of the first run, but not the marks that complete it.
pub fn has_run(saved: &Saved) -> bool {
    saved.keys().any(|key| key.starts_with(&group_key("")))
}

impl Engine {
    /// Has the first scan go on from `import`, if that is news to the source that has `saved`.
    pub(crate) fn consider(
        &mut self,
        import: Import,
        saved: &Saved,
        intake: &Intake,
    ) -> Result<(), SourceError> {
        let (known, handed_back) = (saved.get(IMPORTED), saved.get(HANDED_BACK));
        let has_changed = match (handed_back, known) {
            (Some(ours), _) => *ours != import.stamp,
            _ if import.is_own => false,
            (_, known) => known.is_none_or(|known| *known != import.stamp && !import.is_shared),
        };
        let is_ours = |file: &Imported| self.options.group_of(&file.path).is_some();
        let has_files = import.positions.iter().any(is_ours);
        let (is_news, mut put) = (has_files && has_changed, Put::default());
        if is_news {
            import
                .positions
                .iter()
                .filter(|it| is_ours(it))
                .try_for_each(Imported::check)?;
            let when = if has_run(saved) {
                "has run since"
            } else {
                "ran"
            };
            tracing::info!(
                "source {:?}: Flume {when}, and reading goes on from its positions",
                intake.name()
            );
        }
        if is_news && has_run(saved) {
            put = self.start_over(&import.positions);
        }
        put.positions
            .extend(handed_back.map(|_| (HANDED_BACK.into(), None)));
        if !put.positions.is_empty() {
            intake.put(put)?.wait()?;
        }
        if is_news || known.is_none() {
            self.imported_at = has_files.then_some(import.written);
            self.import(import);
        }
        Ok(())
    }

    fn import(&mut self, import: Import) {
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
    fn start_over(&mut self, positions: &[Imported]) -> Put {
        let groups = positions.iter().map(|it| self.options.group_of(&it.path));
        let groups = BTreeSet::from_iter(groups.flatten());
        let stale = self
            .table
            .iter()
            .filter(|(_, it)| groups.contains(&it.group));
        let listed: HashSet<_> = HashSet::from_iter(positions.iter().map(|it| it.inode));
        let mut unlisted = Vec::new();
        for id in Vec::from_iter(stale.map(|(id, _)| id)) {
            // It may have started from a position that lagged behind ours.
            self.imported
                .extend(self.own_position(id).map(|it| (it.inode, it)));
            let entry = &self.table[id];
            let (record, offset) = (&entry.record, offset(&entry.record, entry.stamp.size));
            let is_hidden = self.options.group_of(&offset.path).is_none();
            if entry.is_named() && is_hidden && offset.lag > 0 {
                // It cannot have found this one. The generations since are its business, though.
                self.table.edit(id, |it| it.since = WallTime::now());
                continue;
            }
            if entry.is_named() && !is_hidden && !listed.contains(&record.inode.number) {
                unlisted.push(Imported {
                    path: offset.path,
                    inode: offset.inode,
                    position: offset.position,
                });
            }
            self.forget(id);
        }
        for (old, file) in self.rotated(unlisted.iter()) {
            if file.stamp.size > old.position {
                tracing::warn!(
                    "{} is taken to have been shipped by Flume from byte {} on. If it was rotated \
                     before Flume started, those lines are in no channel",
                    shown(&file.path),
                    old.position
                );
            }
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
        let fits = !content.is_compressed() && record.read.still_fits(&mut content).ok()?;
        (fits && record.vanished.is_none()).then(|| Imported {
            path: record.path.to_path_buf(),
            inode: record.inode.number,
            position: record.position(),
        })
    }

    /// Follows the imported files that have since been rotated to a name that no pattern matches.
    pub(super) fn find_rotated_imports(&mut self) {
        let is_lost = |file: &&Imported| {
            let found = self.table.named_at(&file.path).map(|id| &self.table[id]);
            found.is_none_or(|it| it.record.inode.number != file.inode)
        };
        for (old, file) in self.rotated(self.imported.values().filter(is_lost)) {
            let group = self.options.group_of(&old.path);
            if let Some(group) = group.filter(|it| self.new_groups.contains(it)) {
                let origin = old.path.as_path().into();
                let new_file = NewFile {
                    file,
                    origin,
                    group,
                    tentative: false,
                };
                self.observed.new_files.insert(new_file.key(), new_file);
            }
        }
        self.reconcile();
    }

    /// Those of `files` that now have such a name, in the same directory.
    fn rotated<'a>(
        &self,
        files: impl Iterator<Item = &'a Imported>,
    ) -> Vec<(&'a Imported, FileStat)> {
        let mut by_dir: HashMap<_, HashMap<_, _>> = HashMap::new();
        for file in files.filter(|it| self.options.group_of(&it.path).is_some()) {
            by_dir
                .entry(file.path.parent())
                .or_default()
                .insert(file.inode, file);
        }
        let mut found = Vec::new();
        for (dir, sought) in by_dir {
            for entry in dir.into_iter().flat_map(input::entries) {
                if let Some(&old) = sought.get(&entry.ino())
                    && self.options.group_of(&entry.path()).is_none()
                    && Family::of(&entry.path()) == Family::of(&old.path)
                    && let Ok(Some(file)) = FileStat::of(&entry.path())
                {
                    found.push((old, file));
                }
            }
        }
        found
    }

    /// Where to start in a file of a new group, if the imported positions have a say in that.
    pub(super) fn imported_position(&self, record: &Record) -> Option<u64> {
        let is_later = |time| self.imported_at.is_some_and(|written| time > written);
        // It may have the inode of a deleted file, and has nothing that was there at the first
        // start.
        if record.inode.born.is_some_and(is_later) {
            return Some(0);
        }
        let known = self.imported.get(&record.inode.number)?;
        // No rotation makes a log's own name of another.
        let is_it = |path: &&Arc<Path>| {
            ***path == known.path
                || (Family::of(path) == Family::of(&known.path) && !Naming::of(path).is_head())
        };
        [&record.path, &record.origin]
            .iter()
            .any(is_it)
            .then_some(known.position)
    }

    /// The positions for a program that goes by name and inode, and reads each file as it is.
    pub fn exports(&self) -> impl Iterator<Item = Imported> {
        self.followed().map(|entry| {
            let (record, offset) = (&entry.record, offset(&entry.record, entry.stamp.size));
            let is_read_otherwise = record.copy_of.is_some()
                || record.role == Role::Skipped
                || record.is_named_compressed();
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
