//! Renames, deletes or marks the files whose events are durable.
//!
//! The order is: commit that a file is read, change the directory, sync the directory, commit that
//! the file is forgotten. A crash at any point leaves either a file with a record that says not to
//! read it, or a record with no file.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use wal::disk::{Disk, OsDisk};

use super::progress::{Progress, Stage};
use super::spool::Spool;
use super::{Ending, Spooldir};
use crate::source::input::{Inode, Stamp, shown};

impl Spool<'_> {
    /// Ends `files`, all of whose events are durable.
    pub(super) fn finish(&mut self, files: Vec<Progress>) {
        let mut dirs = BTreeSet::new();
        let mut ended = Vec::new();
        for file in files {
            let path = self.source.dir.join(&file.name);
            let unchanged = path
                .metadata()
                .is_ok_and(|now| Inode::of(&now) == file.inode && file.is_current(Stamp::of(&now)));
            if !unchanged {
                self.look_again();
                continue;
            }
            match self.end(&file.name, &path, &mut dirs) {
                Ok(()) => ended.push(file),
                Err(error) => {
                    let remedy = match error.kind() {
                        io::ErrorKind::InvalidFilename => {
                            "Give it a shorter name, with room for `fileSuffix`"
                        }
                        _ => "Let the agent's user write to the directory",
                    };
                    self.problems.report(
                        &path,
                        format!("is shipped, but cannot be put away: {error}. {remedy}"),
                    );
                }
            }
        }
        if let Err(error) = dirs.iter().try_for_each(|dir| OsDisk.sync_dir(dir)) {
            return self
                .problems
                .report(&self.source.dir, format!("cannot be synced: {error}"));
        }
        for file in ended {
            match self.source.ending {
                Ending::Mark => self.ledger.set(Progress {
                    stage: Stage::Marked,
                    mark: self.source.inode_of_mark(&file.name),
                    ..file
                }),
                _ => self.ledger.remove(&file.name),
            }
        }
    }

    /// Adds the directories that it changes to `dirs`.
    fn end(&mut self, name: &Path, path: &Path, dirs: &mut BTreeSet<PathBuf>) -> io::Result<()> {
        let source = self.source;
        let mut changed = path.to_owned();
        match source.ending {
            Ending::Delete => fs::remove_file(path)?,
            Ending::Rename => changed = source.rename(path)?,
            Ending::Mark => {
                changed = source.mark_of(name);
                let new_dirs = changed.ancestors().skip(1).take_while(|dir| !dir.exists());
                dirs.extend(new_dirs.filter_map(Path::parent).map(Path::to_owned));
                changed.parent().map_or(Ok(()), fs::create_dir_all)?;
                File::create(&changed)?;
            }
        }
        dirs.extend(changed.parent().map(Path::to_owned));
        self.problems.report_well(path);
        if source.ending == Ending::Rename && changed != source.with_suffix(path, "") {
            let text = format!(
                "has the name of an earlier file. It was shipped, and is now {}",
                shown(&changed)
            );
            self.problems.report_for_a_while(path, text);
        }
        Ok(())
    }
}

impl Spooldir {
    pub(super) fn mark_of(&self, name: &Path) -> PathBuf {
        self.with_suffix(&self.tracker_dir.join(name), "")
    }

    pub(super) fn inode_of_mark(&self, name: &Path) -> Option<Inode> {
        self.mark_of(name).metadata().ok().map(|it| Inode::of(&it))
    }

    fn with_suffix(&self, path: &Path, between: &str) -> PathBuf {
        let mut path = path.as_os_str().to_owned();
        path.push(between);
        path.push(&self.suffix);
        path.into()
    }

    /// Gives `path` its suffix, after a number if that is needed to spare an earlier file.
    fn rename(&self, path: &Path) -> io::Result<PathBuf> {
        let mut target = self.with_suffix(path, "");
        for number in 1.. {
            match OsDisk.rename_new(path, &target) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    target = self.with_suffix(path, &format!(".{number}"));
                }
                result => return result.map(|()| target),
            }
        }
        unreachable!("a directory has fewer names than there are numbers")
    }
}
