//! Files that are deleted before they are read: an open one keeps its lines, and its disk space.

use crate::source::input::Stamp;
use crate::source::tail::Engine;
use crate::source::tail::state::{Cause, Id};

impl Engine {
    /// For while nothing can be read: opens the files that wait, so that deleting them loses
    /// nothing.
    pub fn hold_unread_files(&mut self) {
        let closed = self
            .schedule
            .ready()
            .filter(|&id| self.table[id].is_named() && self.open.get(id).is_none());
        for id in closed.take(self.open.room()).collect::<Vec<_>>() {
            self.with_content(id, |_, _, _| Ok(()));
        }
        self.reconcile();
        self.account_for_deleted_files();
    }

    /// Gives up the oldest deleted files that are over the limit, and reports the rest.
    pub(super) fn account_for_deleted_files(&mut self) {
        let nameless = self.open.ids().filter(|&id| self.table[id].nameless);
        let mut held: Vec<_> = nameless.map(|id| (id, self.unread(id))).collect();
        held.retain(|(_, (_, unread))| *unread > 0);
        held.sort_by_key(|&(id, _)| self.table[id].record.rank);
        let mut bytes: u64 = held.iter().map(|(_, (_, unread))| unread).sum();
        let mut files = held.len();
        for (id, (seen, unread)) in held {
            if bytes <= self.options.max_deleted_bytes {
                break;
            }
            (bytes, files) = (bytes - unread, files - 1);
            self.table
                .edit(id, |it| (it.seen, it.caught_up) = (seen, false));
            self.mark_vanished(id, Cause::Deleted);
            self.report_loss(id);
            self.queue_search_for(id);
        }
        let text = (files > 0).then(|| {
            format!(
                "{files} deleted files stay open, and take disk space, until their {bytes} unread \
                 bytes are in the channel. `maxDeletedBytes` sets a limit"
            )
        });
        if std::mem::replace(&mut self.holds_deleted, files > 0) || files > 0 {
            self.problems.report_other("deleted files", text);
        }
    }

    fn unread(&self, id: Id) -> (Stamp, u64) {
        let entry = &self.table[id];
        let metadata = self.open.get(id).and_then(|it| it.file().metadata().ok());
        let stamp = metadata.map_or(entry.stamp, |it| Stamp::of(&it));
        (stamp, stamp.size.saturating_sub(entry.record.position()))
    }
}
