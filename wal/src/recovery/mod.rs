//! Finds out what a store holds. It scans and decides but never writes, so the agent and the
//! offline tools share it; [`Store::open`](crate::Store::open) then acts.

mod decide;
mod replay;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::disk::{Disk, Open};
use crate::format::Scanner;
use crate::manifest::{self, Listed};
use crate::{Context, Damage, Error, LogId, LogSpec, LogView, SegmentId, State};

pub(crate) use replay::Reading;
use replay::{Replayed, replay};

/// A log that a store has, or should have.
#[derive(Clone)]
pub struct Surveyed {
    /// The name of its channel.
    pub name: String,
    /// Its directory.
    pub dir: PathBuf,
    /// Whether the agent, when it last started, had no such channel.
    pub retired: bool,
    /// Whether replay has just found commits that it could not read.
    pub has_gaps: bool,
    /// The live events whose segment is missing. The books do not know it yet.
    pub missing_events: u64,
    /// The log, unless it is absent.
    pub view: Option<LogView>,
}

impl Surveyed {
    /// The log of `view`, which this process is writing for the channel `name`.
    pub fn in_use(name: &str, view: &LogView) -> Surveyed {
        let files = segments_in(&*view.disk, &view.dir).ok();
        let missing_events = view
            .state()
            .missing_from(files.as_deref().unwrap_or_default());
        Surveyed {
            name: name.to_owned(),
            dir: view.dir.clone(),
            retired: false,
            has_gaps: false,
            missing_events,
            view: files
                .is_none_or(|files| !files.is_empty())
                .then(|| view.clone()),
        }
    }
}

/// Reads the state of every log of the store in `root`, and of those in `specs`, changing nothing.
///
/// Beside a running agent the files change under it, which can look like damage or fail; try again.
pub fn survey(
    disk: &Arc<dyn Disk>,
    root: &Path,
    specs: &[LogSpec],
) -> Result<Vec<Surveyed>, Error> {
    let reading = Reading {
        durably: false,
        tolerant: true,
    };
    let listed = manifest::load(&**disk, root)?;
    let candidates = candidates(&**disk, root, specs, &listed)?;
    let logs = recover(&**disk, candidates, &listed, &mut |_| None, reading)?;
    let existing = logs
        .into_iter()
        .filter(|log| log.found.is_some() || log.listed.is_some());
    let surveyed = existing.map(|log| Surveyed {
        retired: log.listed.is_some_and(|listed| listed.retired),
        missing_events: log
            .found
            .as_ref()
            .map_or(0, |(state, _)| state.missing_from(&log.segments)),
        has_gaps: log
            .found
            .as_ref()
            .is_some_and(|(_, damage)| !damage.is_empty()),
        view: log.found.map(|(mut state, damage)| {
            damage.iter().for_each(|damage| state.suffer(damage));
            LogView::new(disk.clone(), log.dir.clone(), state)
        }),
        name: log.name,
        dir: log.dir,
    });
    Ok(surveyed.collect())
}

/// A directory where a log may be.
pub(crate) struct Candidate {
    pub name: String,
    pub dir: PathBuf,
    /// Which of the specs asks for it.
    pub spec: Option<usize>,
    /// The log, if it is being written and so needs no recovery.
    pub in_use: Option<LogView>,
    /// Its segments' files, in order.
    pub segments: Vec<SegmentId>,
    /// The manifest's entry for the log that is there, or else for the one that should be.
    pub listed: Option<Listed>,
    /// Its state, and the damage that is not yet part of that.
    pub found: Option<(State, Vec<Damage>)>,
}

/// The directories of `specs`, then those in the manifest, then any others in the store.
pub(crate) fn candidates(
    disk: &dyn Disk,
    root: &Path,
    specs: &[LogSpec],
    listed: &[Listed],
) -> Result<Vec<Candidate>, Error> {
    let configured = specs
        .iter()
        .map(|spec| (spec.name.clone(), spec.dir.clone()));
    let known = listed.iter().map(|log| (log.name.clone(), log.dir.clone()));
    let home = LogSpec::default_parent(root);
    let lying_around = list(disk, &home)?
        .into_iter()
        .map(|name| (name.clone(), home.join(name)));

    let mut candidates: Vec<Candidate> = Vec::new();
    for (index, (name, dir)) in configured.chain(known).chain(lying_around).enumerate() {
        // A link can lead to the same directory, which we must not try to lock twice.
        let segments = segments_in(disk, &dir)?;
        let inode = |dir: &Path| {
            Some(
                disk.stat(&dir.join(segments.first()?.file_name()))
                    .ok()?
                    .inode,
            )
        };
        let own = inode(&dir);
        let is_it = |earlier: &Candidate| {
            earlier.dir == dir || (own.is_some() && inode(&earlier.dir) == own)
        };
        if index < specs.len() || !candidates.iter().any(is_it) {
            candidates.push(Candidate {
                name,
                dir,
                spec: (index < specs.len()).then_some(index),
                in_use: None,
                segments,
                listed: None,
                found: None,
            });
        }
    }
    Ok(candidates)
}

/// Reads each candidate and decides the rounds that are in doubt.
pub(crate) fn recover(
    disk: &dyn Disk,
    mut logs: Vec<Candidate>,
    listed: &[Listed],
    checkpoint: &mut dyn FnMut(usize) -> Option<State>,
    reading: Reading,
) -> Result<Vec<Candidate>, Error> {
    for log in logs.iter_mut().filter(|log| log.in_use.is_none()) {
        // Again, as it is locked only now.
        log.segments = segments_in(disk, &log.dir)?;
        // Before any checkpoint is loaded, since loading uses it up.
        if let Some(&newest) = log.segments.last() {
            let mut scanner = Scanner::open(disk, &log.dir, newest, Open::Read)?;
            scanner.tolerant = true;
            scanner.check_preamble()?;
        }
    }
    let mut replayed: Vec<Option<Replayed>> = Vec::new();
    let mut present: Vec<LogId> = Vec::new();
    for log in &logs {
        let found = match &log.in_use {
            Some(view) => Some(Replayed::new(view.state().clone())),
            None => {
                // A log that has moved may be an old copy, which its checkpoint would hide.
                let has_moved =
                    |state: &State| listed.iter().any(|l| l.id == state.log && l.dir != log.dir);
                let checkpoint = log
                    .spec
                    .and_then(&mut *checkpoint)
                    .filter(|state| !has_moved(state));
                replay(disk, &log.dir, &log.segments, checkpoint, reading)?
            }
        };
        let found = match found {
            Some(found) if is_spent_copy(log, &found, logs.iter().zip(&replayed), listed)? => None,
            found => found,
        };
        present.extend(found.as_ref().map(|found| found.state.log));
        replayed.push(found);
    }
    decide::decide(&mut replayed.iter_mut().flatten().collect::<Vec<_>>());

    for (log, replayed) in logs.iter_mut().zip(replayed) {
        log.found = replayed.map(|replayed| (replayed.state, replayed.damage));
        let is_it = |listed: &&Listed| match &log.found {
            Some((state, _)) => listed.id == state.log,
            None => listed.dir == log.dir && !present.contains(&listed.id),
        };
        log.listed = listed.iter().find(is_it).cloned();
    }
    Ok(logs)
}

/// Whether `found` is what was left behind when one of the `earlier` logs was copied. It is an error
/// if it is a copy that is wanted too, or that was in use and has commits which the other lacks.
fn is_spent_copy<'a>(
    log: &Candidate,
    found: &Replayed,
    earlier: impl Iterator<Item = (&'a Candidate, &'a Option<Replayed>)>,
    listed: &[Listed],
) -> Result<bool, Error> {
    let mut earlier = earlier.filter_map(|(other, replayed)| Some((other, replayed.as_ref()?)));
    let Some((other, twin)) = earlier.find(|(_, twin)| twin.state.log == found.state.log) else {
        return Ok(false);
    };
    let was_in_use = listed
        .iter()
        .any(|listed| listed.id == found.state.log && listed.dir == log.dir);
    if log.spec.is_some() || (was_in_use && found.reached() > twin.reached()) {
        let mut copies = [(twin.reached(), &other.dir), (found.reached(), &log.dir)];
        copies.sort();
        let [older, newer] = copies.map(|(_, dir)| dir.clone());
        return Err(Error::Copies { older, newer });
    }
    Ok(true)
}

fn segments_in(disk: &dyn Disk, dir: &Path) -> Result<Vec<SegmentId>, Error> {
    let mut segments: Vec<_> = list(disk, dir)?
        .iter()
        .filter_map(|name| SegmentId::parse(name))
        .collect();
    segments.sort();
    Ok(segments)
}

/// The names in `dir`, sorted; none if there is no such directory.
pub(crate) fn list(disk: &dyn Disk, dir: &Path) -> Result<Vec<String>, Error> {
    use std::io::ErrorKind::{NotADirectory, NotFound};
    let mut names = match disk.list(dir) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Vec::new(),
        listed => listed.doing("list", dir)?,
    };
    names.sort();
    Ok(names)
}
