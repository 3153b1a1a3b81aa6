//! Tells a source which paths have changed.
//!
//! Reports are only hints that save time: a source that gets none still finds everything at its
//! next scan, which it makes sooner where [`Watcher::is_reliable`] says no.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::event::ModifyKind;
use notify::{
    Config, ErrorKind, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _,
};
use parking_lot::Mutex;

use super::Intake;
use super::input::{Inode, is_remote, shown};

/// With more changed paths than this, a scan is cheaper than remembering them.
const MAX_CHANGES: usize = 100_000;

/// Watches directories, each without its subdirectories.
pub struct Watcher {
    notify: Option<RecommendedWatcher>,
    changes: Arc<Mutex<Changes>>,
    watched: BTreeMap<PathBuf, Watched>,
    /// Whether it has been said that the kernel has no more watches.
    has_warned: bool,
}

struct Watched {
    /// Its device and inode, as nothing reports a mount over it.
    directory: (u64, Inode),
    /// A watch that was refused is asked for again.
    refused: bool,
    remote: bool,
    wanted: bool,
}

/// What happened since the last look.
#[derive(Default)]
pub struct Changes {
    /// The greatest change of each path.
    pub paths: HashMap<PathBuf, Change>,
    /// Whether there were changes beyond these.
    pub overflowed: bool,
}

/// What happened at a path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// Its content or attributes changed.
    Written,
    /// It was created, or a file was renamed to or from it.
    Named,
    /// It was unlinked.
    Deleted,
}

impl Watcher {
    /// A watcher that calls `wake` when there is something to [`take`](Self::take).
    pub fn new(wake: impl Fn() + Send + 'static) -> Watcher {
        let mut watcher = Watcher::blind();
        let changes = watcher.changes.clone();
        let handler = move |event| {
            if changes.lock().add(event) {
                wake();
            }
        };
        // Any wider mask would report our own reads.
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        match RecommendedWatcher::new(handler, config) {
            Ok(notify) => watcher.notify = Some(notify),
            Err(error) => tracing::warn!(
                "cannot watch for changes, and will poll: {error}. \
                 Raise the sysctl fs.inotify.max_user_instances"
            ),
        }
        watcher
    }

    /// The watcher of a source, which needs none if it only drains.
    pub fn of(intake: &Intake) -> Watcher {
        let signal = intake.signal().clone();
        match intake.draining() {
            true => Watcher::blind(),
            false => Watcher::new(move || signal.wake()),
        }
    }

    /// A watcher that reports nothing.
    pub fn blind() -> Watcher {
        Watcher {
            notify: None,
            changes: Arc::default(),
            watched: BTreeMap::new(),
            has_warned: false,
        }
    }

    /// Watches `dir` if it exists. Call this before listing it, so that no change falls between.
    pub fn watch(&mut self, dir: &Path) {
        let (Some(notify), Ok(metadata)) = (&mut self.notify, dir.metadata()) else {
            return;
        };
        let directory = (metadata.dev(), Inode::of(&metadata));
        if let Some(watched) = self.watched.get_mut(dir) {
            // Once between two calls of `drop_unwanted`, which is once in a scan.
            let is_due = !std::mem::replace(&mut watched.wanted, true) && watched.refused;
            if watched.directory == directory && !is_due {
                return;
            }
            let _ = notify.unwatch(dir);
        }
        let refusal = notify.watch(dir, RecursiveMode::NonRecursive).err();
        if refusal
            .as_ref()
            .is_some_and(|it| matches!(it.kind, ErrorKind::MaxFilesWatch))
            && !std::mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!(
                "cannot watch {} for changes, and will poll. \
                 Raise the sysctl fs.inotify.max_user_watches",
                shown(dir)
            );
        }
        let watched = Watched {
            directory,
            refused: refusal.is_some(),
            remote: rustix::fs::statfs(dir).is_ok_and(|system| is_remote(&system)),
            wanted: true,
        };
        self.watched.insert(dir.to_owned(), watched);
    }

    /// Stops watching the directories that nobody asked for since the last call.
    pub fn drop_unwanted(&mut self) {
        self.watched.retain(|dir, watched| {
            if let (false, Some(notify)) = (watched.wanted, &mut self.notify) {
                let _ = notify.unwatch(dir);
            }
            std::mem::take(&mut watched.wanted)
        });
    }

    /// Whether every change in the watched directories is reported.
    pub fn is_reliable(&self) -> bool {
        self.notify.is_some() && self.watched.values().all(|it| !it.refused && !it.remote)
    }

    /// The least time between scans that each take `cost`, which keeps them under 1% of a CPU.
    pub fn pause_after_scan(&self, cost: Duration) -> Duration {
        cost * if self.is_reliable() { 300 } else { 120 }
    }

    /// The changes since the last call.
    pub fn take(&mut self) -> Changes {
        let mut changes = std::mem::take(&mut *self.changes.lock());
        let named = changes
            .paths
            .iter()
            .filter(|(_, change)| **change != Change::Written);
        for (path, _) in named {
            // A directory that moves or is unmounted takes its files along, with no word of them,
            // and ends the watches below it.
            let below = self.watched.range(path.clone()..).map(|(dir, _)| dir);
            for dir in Vec::from_iter(below.take_while(|dir| dir.starts_with(path)).cloned()) {
                self.watched.remove(&dir);
                let _ = self.notify.as_mut().map(|notify| notify.unwatch(&dir));
                changes.overflowed = true;
            }
        }
        changes
    }
}

impl Changes {
    /// Notes `event`, and says whether it is the first.
    fn add(&mut self, event: notify::Result<notify::Event>) -> bool {
        let first = self.paths.is_empty() && !self.overflowed;
        match event {
            Ok(event) if !event.need_rescan() && self.paths.len() < MAX_CHANGES => {
                let change = match event.kind {
                    EventKind::Remove(_) => Change::Deleted,
                    EventKind::Create(_) | EventKind::Modify(ModifyKind::Name(_)) => Change::Named,
                    _ => Change::Written,
                };
                for path in event.paths {
                    let known = self.paths.entry(path).or_insert(change);
                    *known = change.max(*known);
                }
            }
            _ => self.overflowed = true,
        }
        first
    }
}
