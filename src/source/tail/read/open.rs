//! Opens the file of a record, and keeps it open for as long as that is of use.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::time::Duration;

use crate::source::input::{self, Inode, Stamp, WallTime, is_absent};
use crate::source::tail::Engine;
use crate::source::tail::file::Content;
use crate::source::tail::state::{Cause, Id, Record, Role};

const RETRY: Duration = Duration::from_secs(1);

impl Engine {
    /// Runs `work` on the open file of `id`, and deals with its failure.
    pub(crate) fn with_content(
        &mut self,
        id: Id,
        work: impl FnOnce(&mut Engine, Id, &mut Content) -> io::Result<()>,
    ) {
        let path = self.table[id].record.path.clone();
        let result = match self.take_content(id) {
            Ok(Some(mut content)) => {
                work(self, id, &mut content).map(|()| self.put_back(id, content))
            }
            Err(error) if !is_absent(&error) => Err(error),
            _ => {
                self.observed.displaced.insert(id);
                return self.undecided(id, Duration::from_millis(20));
            }
        };
        // The descriptor is closed by now, which is the cure for a stale NFS handle.
        match result {
            Err(_) if self.table[id].nameless => self.mark_vanished(id, Cause::Missing),
            Err(_) if self.table[id].record.role == Role::Tentative => self.forget(id),
            Err(error) => {
                self.problems.report_unreadable(&path, &error);
                self.rest(id, RETRY);
            }
            Ok(()) => {}
        }
    }

    /// The file of `id` as it is now, or `None` if another has taken its path.
    fn take_content(&mut self, id: Id) -> io::Result<Option<Content>> {
        if let Some(mut content) = self.open.take(id) {
            let metadata = content.file().metadata()?;
            self.observe_before_reading(id, &metadata);
            content.refresh(metadata.len())?;
            return Ok(Some(content));
        }
        let entry = &mut self.table[id];
        let Some((file, metadata)) = open(&entry.record)? else {
            return Ok(None);
        };
        entry.device = Some(metadata.dev());
        self.observe_before_reading(id, &metadata);
        Content::new(file, metadata.len()).map(Some)
    }

    /// A `touch` is noted now, as reading may wipe out its sign.
    fn observe_before_reading(&mut self, id: Id, metadata: &Metadata) {
        let entry = &mut self.table[id];
        entry.observe(Stamp::of(metadata), self.now);
        entry.touched |= input::is_touched(metadata);
    }

    /// Another view of the file of `id`, for comparing. `None` if another has taken its path.
    pub(crate) fn reopen(&self, id: Id) -> io::Result<Option<Content>> {
        let record = &self.table[id].record;
        let found = match self.open.get(id) {
            Some(content) => if_of(record, content.file().try_clone()?)?,
            None => open(record)?,
        };
        found
            .map(|(file, metadata)| Content::new(file, metadata.len()))
            .transpose()
    }

    fn put_back(&mut self, id: Id, mut content: Content) {
        if !self.table.contains(id) || self.table[id].record.vanished.is_some() {
            return;
        }
        let entry = &self.table[id];
        let dormant = WallTime::now().since(entry.stamp.modified) > self.options.idle_timeout;
        let finished = entry.record.caught_up && (dormant || content.is_complete());
        if entry.nameless || !(finished && self.schedule.slot(id).is_none()) {
            if entry.record.position() == 0 {
                content.rewind();
            }
            let may_close = |id, content: &Content| {
                let entry = &self.table[id];
                let is_resumable = !content.is_compressed() || content.is_complete();
                !entry.nameless && (is_resumable || entry.record.position() == 0)
            };
            self.open.keep(id, content, may_close);
        }
    }

    pub(crate) fn close_idle_files(&mut self) {
        let idle = |&id: &Id| {
            let entry = &self.table[id];
            let has_work =
                entry.nameless || self.schedule.slot(id).is_some_and(|it| !it.is_resting());
            !has_work && self.now - entry.quiet_since >= self.options.idle_timeout
        };
        for id in self.open.ids().filter(idle).collect::<Vec<_>>() {
            self.open.take(id);
        }
    }
}

/// The file of `record`. A compressed one that has been renamed is found by its inode's number, as
/// rotations can follow each other faster than all new names are learnt.
fn open(record: &Record) -> io::Result<Option<(File, Metadata)>> {
    let found = input::open(&record.path).and_then(|file| if_of(record, file));
    let is_elsewhere = found.as_ref().map_or_else(is_absent, Option::is_none);
    let dir = (record.path.parent()).filter(|_| is_elsewhere && record.is_named_compressed());
    match dir.and_then(|dir| input::entries(dir).find(|it| it.ino() == record.inode.number)) {
        Some(entry) => if_of(record, input::open(&entry.path())?),
        None => found,
    }
}

fn if_of(record: &Record, file: File) -> io::Result<Option<(File, Metadata)>> {
    let metadata = file.metadata()?;
    let is_same = Inode::of(&metadata) == record.inode && metadata.is_file();
    Ok(is_same.then_some((file, metadata)))
}
