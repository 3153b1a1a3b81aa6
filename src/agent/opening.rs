//! Opens an agent's store, waiting for what can be waited for, and says what it found.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use wal::disk::Disk;
use wal::{Error, LogSpec, LogView, Options, Store, checkpoint};

use super::home::{Home, volatile_file_system};
use crate::channel::Failure;
use crate::inspect::{Probe, remedy};
use crate::retry::{Backoff, Throttle};
use crate::takeover::{FlumeChannel, Lock};
use crate::text::counted;

/// How long reads must fail before their blocks are given up, and reported as damage.
const BAD_BLOCK_MS: u64 = 5000;

pub type FlumeLocks = Arc<Mutex<BTreeMap<PathBuf, Vec<Lock>>>>;

/// What it takes to open a store.
pub struct Opening {
    pub disk: Arc<dyn Disk>,
    pub home: Home,
    pub probe: Arc<Probe>,
    pub logs: Vec<LogSpec>,
    /// Those that a reload leaves running.
    pub in_use: Vec<LogView>,
    /// Those of the first of `logs`.
    pub checkpoints: Vec<PathBuf>,
    /// Where Flume may have left events for those logs.
    pub flume: Vec<FlumeChannel>,
    /// What keeps Flume out of those places, by the directory of our log.
    pub flume_locks: FlumeLocks,
    /// Whether to wait for an absent log or for room on the disk, rather than fail.
    pub patient: bool,
}

impl Opening {
    /// Opens `store`, or reconfigures it if it is open. A log that was not open takes over from Flume.
    pub fn open(&self, store: &mut Option<Store>) -> Result<(), Failure> {
        self.insist(store)?;
        let (store, mut locks) = (
            store.as_mut().expect("it was opened"),
            self.flume_locks.lock(),
        );
        locks.retain(|dir, _| self.logs.iter().any(|log| log.dir == *dir));
        for channel in &self.flume {
            let log = &self.logs[channel.index];
            let is_in_use = self.in_use.iter().any(|view| view.dir() == log.dir);
            if !is_in_use && !locks.contains_key(&log.dir) {
                locks.insert(log.dir.clone(), channel.take_over(store)?);
            }
        }
        self.describe(store);
        Ok(())
    }

    fn insist(&self, store: &mut Option<Store>) -> Result<(), Failure> {
        let (mut backoff, mut throttle) = (Backoff::default(), Throttle::default());
        let mut options = Options {
            checkpoint: Some(&|log| checkpoint::take(self.checkpoints.get(log)?)),
            tolerant: false,
        };
        let (started_ms, mut sign) = (self.disk.ticks_ms(), None);
        loop {
            let opened = match store {
                Some(store) => store.reconfigure(&self.logs, &self.in_use, &options),
                None => Store::open(self.disk.clone(), &self.home.root, &self.logs, &options)
                    .map(|new| *store = Some(new)),
            };
            let Err(error) = opened else {
                return Ok(());
            };
            let (may_pass, advice) = self.judge(&error);
            if !(may_pass && self.patient) {
                return Err(format!("{error}{advice}").into());
            }
            let now = self.disk.ticks_ms();
            options.tolerant = error.is_of_reading() && now - started_ms >= BAD_BLOCK_MS;
            self.probe.waits_for(format!("{error}{advice}"));
            // Between its tries it does not hold the store, so that `repair` can.
            sign = sign.or_else(|| self.disk.lock(&self.home.waiting_sign()).ok().flatten());
            if throttle.allows(now) {
                tracing::error!("{error}{advice}. The agent waits");
            }
            std::thread::sleep(Duration::from_millis(backoff.fail(now) - now));
        }
    }

    /// Whether `error` may pass by itself, and what to do about it.
    fn judge(&self, error: &Error) -> (bool, String) {
        use ErrorKind::{NotADirectory, NotFound, PermissionDenied, ReadOnlyFilesystem};
        match error {
            Error::Locked { .. } | Error::Version { .. } | Error::Copies { .. } => {
                (false, String::new())
            }
            Error::Absent { name, .. } => {
                (true, format!(". {}", remedy::absent(&self.home.root, name)))
            }
            Error::Full { .. } => (true, "; make room there".into()),
            Error::Io { source, .. } => match source.kind() {
                NotADirectory | NotFound | PermissionDenied | ReadOnlyFilesystem => (
                    false,
                    "; if another user has left files in the store, `chown -R` it. Else name a directory \
                     that this user can write, with --data-dir or `dataDirs`"
                        .into(),
                ),
                _ if self.patient => (true, "; check the disk".into()),
                _ => (
                    true,
                    format!(
                        "; if the disk has bad blocks, run `{}`",
                        remedy::command("repair", &self.home.root)
                    ),
                ),
            },
        }
    }

    fn describe(&self, store: &Store) {
        for (log, view) in self.logs.iter().zip(&store.views) {
            let (name, dir) = (&log.name, &log.dir);
            let (pending, damage) = {
                let state = view.state();
                (state.pending.count(), state.damage.clone())
            };
            tracing::info!(
                "channel {name:?} is in {dir:?}, with {} pending",
                counted(pending, "event")
            );
            if let Some(kind) = volatile_file_system(dir) {
                tracing::warn!(
                    "{dir:?} is on {kind}, so its events go when the machine or the container does; \
                     choose a lasting directory with --data-dir or `dataDirs`"
                );
            }
            if let Some(last) = damage.last() {
                tracing::error!(
                    "channel {name:?} has been damaged: {last}. {}",
                    remedy::damaged(&self.home.root)
                );
            }
        }
        for log in &store.retired {
            let held = log
                .view
                .as_ref()
                .map_or(0, |view| view.state().homes.count());
            if held > 0 {
                let (name, dir) = (&log.name, &log.dir);
                tracing::warn!(
                    "{held} events of channel {name:?} in {dir:?} are out of this configuration's reach. {}",
                    remedy::stranded(&self.home.root)
                );
            }
        }
    }
}
