//! Opens a store for writing: locks it, recovers it, and makes the outcome durable.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::disk::{Access, Disk, Lock, create_dirs};
use crate::format::preamble;
use crate::manifest::{self, Listed};
use crate::recovery::{self, Candidate, Reading};
use crate::{
    Change, Context, Error, Group, Limits, Log, LogId, LogView, Owned, Refusal, Round, State,
    Surveyed,
};

const LOCK: &str = "lock";

/// A log that is wanted.
#[derive(Clone, Debug)]
pub struct LogSpec {
    /// The name of its channel.
    pub name: String,
    /// Its own directory, as an absolute path.
    pub dir: PathBuf,
    /// How much it may hold.
    pub limits: Limits,
    /// The owners that will update their values here. The log starts with the newest values
    /// that any log of the store has of each.
    pub owners: Vec<String>,
}

impl LogSpec {
    /// Where the logs of the store in `root` live, unless they are given another place.
    pub fn default_parent(root: &Path) -> PathBuf {
        root.join("channels")
    }
}

/// How to open a store.
#[derive(Default)]
pub struct Options<'a> {
    /// Fetches the checkpoint, if there is one, of the log with this index among the specs.
    pub checkpoint: Option<&'a dyn Fn(usize) -> Option<Vec<u8>>>,
    /// Takes blocks that cannot be read for damage. That is for when the fault does not pass.
    pub tolerant: bool,
}

/// The logs of one agent. Nobody else can open them until this is dropped.
pub struct Store {
    /// The logs that were asked for, in that order.
    pub views: Vec<LogView>,
    /// The logs that were not asked for. They are kept for their events and positions.
    pub retired: Vec<Surveyed>,
    unassigned: Vec<Option<Log>>,
    /// The owners whose values each log got from another when it was last opened.
    adopted: Vec<(LogId, String)>,
    disk: Arc<dyn Disk>,
    root: PathBuf,
    next_epoch: Arc<AtomicU64>,
    locks: BTreeMap<PathBuf, Lock>,
}

impl Store {
    /// Opens the store in `root`, creating what is new.
    pub fn open(
        disk: Arc<dyn Disk>,
        root: &Path,
        specs: &[LogSpec],
        options: &Options,
    ) -> Result<Store, Error> {
        create_dirs(&*disk, root, Access::Private)?;
        let mut store = Store {
            views: Vec::new(),
            retired: Vec::new(),
            unassigned: Vec::new(),
            adopted: Vec::new(),
            locks: BTreeMap::from([(root.to_owned(), lock(&*disk, root)?)]),
            disk,
            root: root.to_owned(),
            next_epoch: Arc::default(),
        };
        store.reconfigure(specs, &[], options)?;
        Ok(store)
    }

    /// Opens the store anew for `specs`. Those of its logs that are `in_use`, in whole groups, go on
    /// as they are; all its other groups must have been dropped.
    pub fn reconfigure(
        &mut self,
        specs: &[LogSpec],
        in_use: &[LogView],
        options: &Options,
    ) -> Result<(), Error> {
        let (disk, root) = (self.disk.clone(), self.root.clone());
        self.locks
            .retain(|dir, _| *dir == root || in_use.iter().any(|view| view.dir == *dir));
        let listed = manifest::load(&*disk, &root)?;
        let mut candidates = recovery::candidates(&*disk, &root, specs, &listed)?;
        for log in &mut candidates {
            log.in_use = in_use.iter().find(|view| view.dir == log.dir).cloned();
            if !recovery::list(&*disk, &log.dir)?.is_empty() {
                self.lock(&log.dir)?;
            }
        }

        let mut checkpoint = |index: usize| {
            let bytes = options.checkpoint?(index)?;
            preamble::unwrap(preamble::CHECKPOINT, &bytes, &root).ok()?
        };
        let reading = Reading {
            durably: true,
            tolerant: options.tolerant,
        };
        let logs = recovery::recover(&*disk, candidates, &listed, &mut checkpoint, reading)?;
        refuse_absent(&logs, &listed)?;
        for log in logs
            .iter()
            .filter(|log| log.spec.is_some() && log.found.is_none())
        {
            create_dirs(&*disk, &log.dir, Access::Private)?;
            self.lock(&log.dir)?;
        }

        // The clock keeps epochs apart even from those of a log that is not here today.
        let last_epoch = states(&logs).map(|state| state.epoch.0).max().unwrap_or(0);
        let next_epoch = last_epoch.saturating_add(1).max(disk.wall_ms() * 1000);
        self.next_epoch.fetch_max(next_epoch, Ordering::Relaxed);
        (self.views, self.retired, self.unassigned, self.adopted) = Default::default();
        let now_listed = self.reopen(logs, specs)?;
        self.relist(&root, &listed, &now_listed)
    }

    /// Takes the logs with these indices among the specs, to be written together.
    ///
    /// # Panics
    /// If one is in a group already.
    pub fn group(&mut self, indices: &[usize]) -> Group {
        let take = |&index: &usize| {
            self.unassigned[index]
                .take()
                .expect("a log is in one group")
        };
        let logs = indices.iter().map(take).collect();
        Group::new(self.disk.clone(), logs, self.next_epoch.clone())
    }

    /// Commits one round, by the indices among the specs, to logs that are in no group yet.
    pub fn commit(&mut self, round: Round) -> Result<(), Refusal> {
        let (indices, entries): (Vec<_>, Vec<_>) = round.into_iter().unzip();
        let mut group = self.group(&indices);
        let outcome = group
            .commit(&entries.into_iter().enumerate().collect())
            .and_then(|_| group.close());
        for (index, log) in indices.into_iter().zip(group.into_logs()) {
            self.unassigned[index] = Some(log);
        }
        outcome
    }

    /// The newest values, in any log, of each owner that is `wanted`.
    pub fn newest_values(&self, wanted: impl Fn(&str) -> bool) -> BTreeMap<String, Owned> {
        let retired = self.retired.iter().filter_map(|log| log.view.as_ref());
        newest_values(self.views.iter().chain(retired), wanted)
    }

    /// Whether `log` has the values of `owner` only since this opening, and so not the events that
    /// went with them.
    pub fn has_just_adopted(&self, log: LogId, owner: &str) -> bool {
        (self.adopted.iter()).any(|it| it.0 == log && it.1 == owner)
    }

    /// Starts a new segment in every log, which makes recovery's decisions final.
    ///
    /// No round may begin before all have one: in a damaged log its later epoch would pass for a
    /// round that was cut.
    fn reopen(&mut self, logs: Vec<Candidate>, specs: &[LogSpec]) -> Result<Vec<Listed>, Error> {
        let adoptions = adoptions(&logs, specs);
        let mut listed = Vec::new();
        for (candidate, mut changes) in logs.into_iter().zip(adoptions) {
            let Candidate {
                name,
                dir,
                segments,
                ..
            } = candidate;
            let spec = candidate.spec.map(|index| &specs[index]);
            let fresh = || (State::new(LogId(self.disk.random())), Vec::new());
            let Some((state, damage)) = candidate.found.or_else(|| spec.map(|_| fresh())) else {
                if let Some(absent) = candidate.listed {
                    listed.push(absent);
                    self.retire(name, dir, None);
                }
                continue;
            };
            listed.push(Listed {
                id: state.log,
                name: name.clone(),
                dir: dir.clone(),
                retired: spec.is_none(),
            });
            if let Some(view) = candidate.in_use {
                self.views.push(view);
                self.unassigned.push(None);
                continue;
            }
            if spec.is_none() && candidate.listed.is_some_and(|listed| listed.retired) {
                let view = LogView::new(self.disk.clone(), dir.clone(), state);
                self.retire(name, dir, Some(view));
                continue;
            }

            for change in &changes {
                if let Change::Adopt { owner, .. } = change {
                    self.adopted.push((state.log, owner.clone()));
                }
            }
            changes.extend(damage.into_iter().map(Change::Damaged));
            let view = LogView::new(self.disk.clone(), dir.clone(), state);
            let limits = spec.map(|spec| spec.limits).unwrap_or_default();
            let log = Log::open(view.clone(), limits, &segments, changes)?;
            if spec.is_some() {
                self.views.push(view);
                self.unassigned.push(Some(log));
            } else {
                self.retire(name, dir, Some(view));
            }
        }
        Ok(listed)
    }

    fn lock(&mut self, dir: &Path) -> Result<(), Error> {
        if !self.locks.contains_key(dir) {
            self.locks.insert(dir.to_owned(), lock(&*self.disk, dir)?);
        }
        Ok(())
    }

    fn retire(&mut self, name: String, dir: PathBuf, view: Option<LogView>) {
        self.retired.push(Surveyed {
            name,
            dir,
            retired: true,
            has_gaps: false,
            missing_events: 0,
            view,
        });
    }

    /// Lists each log in use before any round can name it.
    fn relist(&self, root: &Path, old: &[Listed], new: &[Listed]) -> Result<(), Error> {
        if old != new {
            let replaced = manifest::replace(&*self.disk, root, new);
            // A retirement can wait for the next start, so that it does not need disk space.
            if new.iter().any(|log| !log.retired && !old.contains(log)) {
                replaced?;
            }
        }
        // Also if nothing changed now, as we may have been killed just after the last change.
        self.disk.sync_dir(root).doing("sync", root)
    }
}

/// The newest values, in any of `views`, of each owner that is `wanted`.
pub fn newest_values<'a>(
    views: impl Iterator<Item = &'a LogView>,
    wanted: impl Fn(&str) -> bool,
) -> BTreeMap<String, Owned> {
    let states: Vec<_> = views.map(LogView::state).collect();
    let newest = newest(states.iter().map(|state| &**state)).into_iter();
    newest
        .filter(|(owner, _)| wanted(owner))
        .map(|(owner, owned)| (owner.clone(), owned.clone()))
        .collect()
}

/// Whether an agent has the store in `root` open.
pub fn is_locked(disk: &dyn Disk, root: &Path) -> bool {
    disk.is_locked(&root.join(LOCK))
}

/// Declares that the logs called `name` which are absent are gone for good, and tells how many
/// there were. Logs that are present are not touched.
pub fn forget(disk: &Arc<dyn Disk>, root: &Path, name: &str) -> Result<usize, Error> {
    let _lock = lock(&**disk, root)?;
    let logs = recovery::survey(disk, root, &[])?;
    let present: Vec<_> = logs
        .iter()
        .flat_map(|log| &log.view)
        .map(|view| view.state().log)
        .collect();
    let listed = manifest::load(&**disk, root)?.into_iter();
    let (gone, kept): (Vec<_>, Vec<_>) =
        listed.partition(|log| log.name == name && !present.contains(&log.id));
    if !gone.is_empty() {
        manifest::replace(&**disk, root, &kept)?;
    }
    Ok(gone.len())
}

fn lock(disk: &dyn Disk, dir: &Path) -> Result<Lock, Error> {
    let path = dir.to_owned();
    disk.lock(&dir.join(LOCK))
        .doing("lock", dir)?
        .ok_or(Error::Locked { path })
}

fn states(logs: &[Candidate]) -> impl Iterator<Item = &State> {
    // Of two logs with equally new values the last is believed, so the damaged ones go first.
    let found = || logs.iter().flat_map(|log| &log.found);
    let damaged = found().filter(|(_, damage)| !damage.is_empty());
    damaged
        .chain(found().filter(|(_, damage)| damage.is_empty()))
        .map(|(state, _)| state)
}

fn newest<'a>(states: impl Iterator<Item = &'a State>) -> BTreeMap<&'a String, &'a Owned> {
    let mut all: Vec<_> = states.flat_map(|state| &state.owners).collect();
    all.sort_by_key(|(_, owned)| owned.epoch);
    all.into_iter().collect()
}

/// For each log, the changes that bring it the newest values of its owners.
fn adoptions(logs: &[Candidate], specs: &[LogSpec]) -> Vec<Vec<Change>> {
    let newest = newest(states(logs));
    let of_log = |log: &Candidate| {
        let own = |owner| {
            log.found
                .as_ref()
                .and_then(|(state, _)| state.owners.get(owner))
        };
        let owners = log.spec.iter().flat_map(|&index| &specs[index].owners);
        let missed = owners.filter_map(|owner| Some((owner, *newest.get(owner)?)));
        let missed = missed.filter(|&(owner, owned)| own(owner) != Some(owned));
        missed
            .map(|(owner, owned)| Change::Adopt {
                owner: owner.clone(),
                owned: owned.clone(),
            })
            .collect()
    };
    logs.iter().map(of_log).collect()
}

/// An absent log may hold undelivered events, the newest positions, or the word on a round in
/// doubt, so nothing goes on without it.
fn refuse_absent(logs: &[Candidate], listed: &[Listed]) -> Result<(), Error> {
    let is_present = |id| states(logs).any(|state| state.log == id);
    let is_wanted = |dir: &Path| logs.iter().any(|log| log.spec.is_some() && log.dir == dir);
    let needed = |log: &&Listed| !log.retired || is_wanted(log.dir.as_path());
    match listed.iter().filter(needed).find(|log| !is_present(log.id)) {
        Some(log) => Err(Error::Absent {
            name: log.name.clone(),
            dir: log.dir.clone(),
        }),
        None => Ok(()),
    }
}
