//! Tells when the configuration's content has changed and come to rest.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::plan;

/// How long a file must stay the same, so that half of a save is not taken for a configuration.
const REST: Duration = Duration::from_secs(1);

/// How often to look without being told: a network file system reports nothing.
const POLL: Duration = Duration::from_secs(30);

pub struct Watch {
    files: Vec<PathBuf>,
    watcher: Option<RecommendedWatcher>,
    woken: Arc<Notify>,
    /// What the files held when they were last loaded, or rejected.
    seen: Vec<Option<Vec<u8>>>,
}

impl Watch {
    /// Watches `files`, which held `texts`.
    pub fn new(files: Vec<PathBuf>, texts: &[Vec<u8>]) -> Watch {
        let woken = Arc::new(Notify::new());
        let waker = woken.clone();
        let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        Watch {
            files,
            watcher: RecommendedWatcher::new(move |_| waker.notify_one(), config).ok(),
            woken,
            seen: texts.iter().cloned().map(Some).collect(),
        }
    }

    /// Notes what was just loaded for another reason.
    pub fn saw(&mut self, texts: &[Vec<u8>]) {
        self.seen = texts.iter().cloned().map(Some).collect();
    }

    /// It can be cancelled and called again.
    pub async fn changed(&mut self) {
        loop {
            let now = self.look();
            if now == self.seen {
                let is_whole = now.iter().all(Option::is_some);
                let _ = timeout(if is_whole { POLL } else { REST }, self.woken.notified()).await;
                continue;
            }
            sleep(REST).await;
            if self.look() == now {
                self.seen = now;
                return;
            }
        }
    }

    /// Reads the files. The watch is on the file and not its busy directory, and is set anew each
    /// time, since editors and Kubernetes replace the file.
    fn look(&mut self) -> Vec<Option<Vec<u8>>> {
        for file in &self.files {
            if let Some(watcher) = &mut self.watcher {
                let _ = watcher.watch(file, RecursiveMode::NonRecursive);
            }
        }
        // A pipe, as from `-f <(...)`, can be read only once.
        let read = |(file, seen): (&PathBuf, &Option<_>)| match file.metadata() {
            Ok(metadata) if !metadata.is_file() => seen.clone(),
            _ => plan::read(file).ok(),
        };
        self.files.iter().zip(&self.seen).map(read).collect()
    }
}
