//! One file's turn: is it still the same, is it its time, and then one block.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use super::content::Content;
use super::engine::Engine;
use super::identity::REWRITE_TIME;
use super::record::{Cause, Id, Record, Role};

use super::table::Entry;
use crate::source::fingerprint::{BEYOND_BANNERS, ReadAt, WINDOW};
use crate::source::input::{self, Inode, Stamp, WallTime, is_absent, shown};

/// The compressed files that are decoded at a time, each of which takes a few megabytes.
const PACKED_TURNS: usize = 4;

const RETRY: Duration = Duration::from_secs(1);

impl Engine {
    pub(super) fn turn(&mut self, id: Id) {
        if self.table[id].record.gone.is_some() {
            return self.mourn(id);
        }
        let unread = self.table[id].record.position() == 0;
        if self.waits_for_elder(id) || (unread && self.may_have_been_emptied(id)) {
            return;
        }
        self.with_content(id, Engine::advance);
        if unread && self.table.contains(id) {
            self.survey.contested.extend(self.table.copies_of(id));
        }
    }

    /// Until a file has been read from, nothing shows that it was copied and truncated. So before
    /// that its copies are compared again, and if it has changed, looked for. Says whether to wait.
    fn may_have_been_emptied(&mut self, id: Id) -> bool {
        let entry = &mut self.table[id];
        let settled = std::mem::take(&mut entry.searched) || entry.is_just_made(self.now);
        let mut changed = false;
        if !settled && let Ok(Some(mut content)) = self.reopen(id) {
            let entry = &mut self.table[id];
            entry.glimpse = content.glimpse().ok().map(Box::new);
            let metadata = content.file().metadata();
            changed = metadata.is_ok_and(|it| Stamp::of(&it) != entry.stamp);
        }
        for copy in self.table.copies_of(id) {
            self.identify_early(copy);
        }
        if changed && self.table.contains(id) {
            self.table[id].searched = true;
            self.search_before_next_turn(id);
        }
        changed || !self.table.contains(id)
    }

    pub(super) fn search_before_next_turn(&mut self, id: Id) {
        self.next_round.push(self.table[id].record.path.clone());
        self.wake(id);
    }

    /// Settles the identity of a new file ahead of its turn.
    pub(super) fn identify_early(&mut self, id: Id) {
        let is_open_question = |entry: &Entry| {
            let Record { role, .. } = entry.record;
            entry.is_named()
                && entry.record.position() == 0
                && matches!(role, Role::Log | Role::Stray)
        };
        if !self.table.contains(id) || !is_open_question(&self.table[id]) {
            return;
        }
        self.table.independent.remove(&id);
        self.with_content(id, |engine, id, content| {
            engine.agenda.clear(id);
            if engine.identify(id, content)? {
                engine.wake(id);
            }
            Ok(())
        });
    }

    /// Runs `work` on the open file of `id`, and deals with its failure.
    pub(super) fn with_content(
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
                self.survey.displaced.insert(id);
                return self.undecided(id, Duration::from_millis(20));
            }
        };
        // The descriptor is closed by now, which is the cure for a stale NFS handle.
        match result {
            Err(_) if self.table[id].nameless => self.bury(id, Cause::Missing),
            Err(_) if self.table[id].record.role == Role::Stray => self.forget(id),
            Err(error) => {
                self.report_unreadable(&path, &error);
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
        let file = input::open(&entry.record.path)?;
        let metadata = file.metadata()?;
        if Inode::of(&metadata) != entry.record.inode || !metadata.is_file() {
            return Ok(None);
        }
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
    pub(super) fn reopen(&self, id: Id) -> io::Result<Option<Content>> {
        let record = &self.table[id].record;
        let file = match self.open.get(id) {
            Some(content) => content.file().try_clone()?,
            None => input::open(&record.path)?,
        };
        let metadata = file.metadata()?;
        let same = Inode::of(&metadata) == record.inode;
        same.then(|| Content::new(file, metadata.len())).transpose()
    }

    fn put_back(&mut self, id: Id, mut content: Content) {
        if !self.table.contains(id) || self.table[id].record.gone.is_some() {
            return;
        }
        let entry = &self.table[id];
        let dormant = WallTime::now().since(entry.stamp.modified) > self.options.idle_timeout;
        let finished = entry.record.caught_up && (dormant || content.is_complete());
        if entry.nameless || !(finished && self.agenda.slot(id).is_none()) {
            if entry.record.position() == 0 {
                content.rewind();
            }
            let may_close = |id, content: &Content| {
                let entry = &self.table[id];
                let is_resumable = !content.is_packed() || content.is_complete();
                !entry.nameless && (is_resumable || entry.record.position() == 0)
            };
            self.open.keep(id, content, may_close);
        }
    }

    fn advance(&mut self, id: Id, content: &mut Content) -> io::Result<()> {
        let Entry { record, stamp, .. } = &self.table[id];
        let position = record.position();
        let is_done = record.caught_up && position > 0 && stamp.has_content_of(record.seen);
        if is_done && content.is_packed() {
            return self.pass_by(id);
        } else if !content.still_holds(&record.read)? {
            return self.content_changed(id, content);
        } else if content.is_packed() {
            let is_read = position > 1 << 20 && content.declares_len(position)?;
            if is_read || record.role == Role::Skipped {
                return self.pass_by(id);
            }
            self.packed_turns += 1;
            if self.packed_turns > PACKED_TURNS || !content.approach(position)? {
                self.wake(id);
                return Ok(());
            }
        } else if stamp.size == record.seen.size
            && stamp.modified != record.seen.modified
            && !record.read.checks_out(content)?
        {
            return self.content_changed(id, content);
        } else if record.role == Role::Skipped {
            return self.skip_unpacked(id, content);
        } else if self.is_short_and_rewritten(id, content) {
            // Another look, as its writer may be about to append.
            let quiet = self.now - self.table[id].quiet_since;
            if quiet < REWRITE_TIME && input::has_writer(content.file()) != Some(false) {
                self.undecided(id, REWRITE_TIME - quiet);
                return Ok(());
            }
            return self.content_changed(id, content);
        }
        if let Some(format) = content.unreadable_format(position == 0)? {
            return self.refuse(id, format);
        }
        if position == 0
            && self.table[id].record.role != Role::Chosen
            && !self.identify(id, content)?
        {
            if self.table.contains(id) && self.table[id].nameless && self.agenda.slot(id).is_none()
            {
                self.bury(id, Cause::Missing);
            }
            return Ok(());
        }
        self.look_at_elders(id);
        if self.waits_for_elder(id) {
            return Ok(());
        }
        self.report_well(&self.table[id].record.path.clone());
        self.read_block(id, content)
    }

    /// Whether it was truncated unseen and has got the same bytes again, few enough to be new lines.
    pub(super) fn is_short_and_rewritten(&self, id: Id, content: &Content) -> bool {
        let Entry { record, stamp, .. } = &self.table[id];
        (1..BEYOND_BANNERS).contains(&stamp.size)
            && !content.is_packed()
            && !self.table[id].touched
            && record.caught_up
            && record.position() == stamp.size
            && input::is_rewritten(content.file(), record.seen, *stamp)
    }

    /// What a skipped file has been unpacked to is skipped too, but not what is added to that.
    fn skip_unpacked(&mut self, id: Id, content: &mut Content) -> io::Result<()> {
        self.start_at(id, content, self.table[id].stamp.size)?;
        self.table.edit(id, |record| record.role = Role::Log);
        self.pass_by(id)
    }

    fn refuse(&mut self, id: Id, format: &str) -> io::Result<()> {
        let record = &self.table[id].record;
        if record.role == Role::Stray {
            self.forget(id);
            return Ok(());
        }
        tracing::warn!(
            "{} is not read, as it is in {format} format. Compress with gzip, or leave the file \
             out of the pattern",
            shown(&record.path)
        );
        self.pass_by(id)
    }

    /// Leaves `id` alone until it changes.
    fn pass_by(&mut self, id: Id) -> io::Result<()> {
        let stamp = self.table[id].stamp;
        self.table
            .edit(id, |it| (it.seen, it.caught_up) = (stamp, true));
        if self.table[id].nameless {
            self.bury(id, Cause::Missing);
        }
        Ok(())
    }

    /// The file no longer holds what was read from it, so what it holds is a new file.
    pub(super) fn content_changed(&mut self, id: Id, content: &mut Content) -> io::Result<()> {
        let position = self.table[id].record.position();
        let mut zeroed = false;
        for end in [position, position.min(WINDOW as u64)] {
            let window = if content.is_packed() {
                None
            } else {
                content.window(end)?
            };
            zeroed |= window.is_some_and(|window| window.iter().all(|&byte| byte == 0));
        }
        if zeroed && !content.begins_with_hole() && !self.believes_zeros(id, position) {
            return Ok(());
        }
        self.bury(id, Cause::Truncated);
        self.stir_family_of(id);
        let record = &self.table[id].record;
        for path in [record.origin.clone(), record.path.clone()] {
            self.observe(&path);
        }
        Ok(())
    }
}
