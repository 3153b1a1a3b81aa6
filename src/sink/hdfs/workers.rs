//! Does the same to many things, side by side.

use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use parking_lot::Mutex;

pub static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZeroUsize::get));

/// What `work` gives for each of `items`, in order, from at most `threads` threads, of which the
/// caller's is one. After an error no further item is begun.
pub fn each<T: Send, R: Send, E: Send>(
    threads: usize,
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let items = Vec::from_iter(items);
    let helpers = threads.min(items.len()).saturating_sub(1);
    let (queue, done) = (
        Mutex::new(items.into_iter().enumerate()),
        Mutex::new(Vec::new()),
    );
    let has_failed = AtomicBool::new(false);
    let next = || queue.lock().next().filter(|_| !has_failed.load(Relaxed));
    let work_off = || {
        while let Some((index, item)) = next() {
            let result = work(item);
            has_failed.fetch_or(result.is_err(), Relaxed);
            done.lock().push((index, result));
        }
    };
    thread::scope(|scope| {
        for _ in 0..helpers {
            // If there is no further thread to be had, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, work_off);
        }
        work_off();
    });
    let mut done = done.into_inner();
    done.sort_unstable_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}
