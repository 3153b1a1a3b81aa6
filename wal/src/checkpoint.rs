//! A copy of a log's state in sled, from which a start replays less, and which outlasts damage to
//! the end of the log.
//!
//! It is never needed. sled does not really sync, and can open a damaged database as an older or
//! an empty one, or panic. So the state is one checksummed value, and any failure is only a miss.

use std::path::Path;

use crate::format::preamble;
use crate::{Error, LogView};

/// The log's state as a checkpoint.
pub fn capture(view: &LogView) -> Vec<u8> {
    preamble::wrap(preamble::CHECKPOINT, &*view.state())
}

/// Stores a checkpoint in `dir`. The database is open only meanwhile, as it wakes while idle.
pub fn save(dir: &Path, checkpoint: Vec<u8>) -> Result<(), Error> {
    database::save(dir, checkpoint)
}

/// Takes the checkpoint out of `dir`. It is used once: recovery follows it with a newer snapshot.
pub fn take(dir: &Path) -> Option<Vec<u8>> {
    database::take(dir)
}

#[cfg(feature = "checkpoint")]
mod database {
    use std::os::unix::fs::DirBuilderExt;
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::path::Path;
    use std::sync::{LazyLock, mpsc};
    use std::{fs, io, thread};

    use crate::{Context, Error};

    const KEY: &str = "state";

    pub fn save(dir: &Path, checkpoint: Vec<u8>) -> Result<(), Error> {
        let (draft, current) = (dir.join("draft"), dir.join("current"));
        let write = move || -> io::Result<()> {
            let _ = fs::remove_dir_all(&draft);
            fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&draft)?;
            let database = open(&draft)?;
            database.insert(KEY, checkpoint)?;
            database.flush()?;
            drop(database);
            let _ = fs::remove_dir_all(&current);
            fs::rename(&draft, &current)
        };
        let written =
            on_sleds_thread(write).unwrap_or_else(|| Err(io::Error::other("sled panicked")));
        written.doing("write the checkpoint in", dir)
    }

    pub fn take(dir: &Path) -> Option<Vec<u8>> {
        // Moved aside first, so that a database which brings us down does so only once.
        let draft = dir.join("draft");
        let _ = fs::remove_dir_all(&draft);
        fs::rename(dir.join("current"), &draft).ok()?;
        on_sleds_thread(move || {
            let read = catch_unwind(|| Some(open(&draft).ok()?.get(KEY).ok()??.to_vec()));
            let _ = fs::remove_dir_all(&draft);
            read.ok()?
        })?
    }

    /// Runs `work` on a thread that lasts, and gives `None` if it panics. An open database has 6 MB of
    /// tables, which glibc keeps resident for each thread's arena after they are freed. On the
    /// callers' threads, which a reload replaces, that would add up to 48 MB for each core.
    fn on_sleds_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        type Job = Box<dyn FnOnce() + Send>;
        static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
            let (jobs, queue) = mpsc::channel::<Job>();
            let serve = move || {
                queue
                    .iter()
                    .for_each(|job| drop(catch_unwind(AssertUnwindSafe(job))))
            };
            // Without the thread each job is dropped, which is a miss like any other.
            let _ = thread::Builder::new().name("sled".into()).spawn(serve);
            jobs
        });
        let (done, result) = mpsc::channel();
        JOBS.send(Box::new(move || drop(done.send(work())))).ok()?;
        result.recv().ok()
    }

    fn open(dir: &Path) -> sled::Result<sled::Db> {
        let config = sled::Config::new().path(dir).segment_size(32 << 10);
        config.cache_capacity(1 << 20).flush_every_ms(None).open()
    }
}

#[cfg(not(feature = "checkpoint"))]
mod database {
    use std::path::Path;

    pub fn save(_: &Path, _: Vec<u8>) -> Result<(), crate::Error> {
        Ok(())
    }

    pub fn take(_: &Path) -> Option<Vec<u8>> {
        None
    }
}
