//! Follows the files of a certificate, which are renewed while the agent runs.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::options::Options;
use crate::channel::Failure;

/// A `T` made from the files as they were when they were last usable.
pub struct Renewed<T> {
    options: Options,
    make: fn(&Options) -> Result<T, Failure>,
    current: Mutex<(Stamps, Arc<T>)>,
}

type Stamps = Vec<Option<(u64, u64, i64, i64)>>;

impl<T> Renewed<T> {
    pub fn new(
        options: Options,
        make: fn(&Options) -> Result<T, Failure>,
    ) -> Result<Self, Failure> {
        Ok(Renewed {
            current: Mutex::new((stamps(&options), Arc::new(make(&options)?))),
            options,
            make,
        })
    }

    /// Files that are half written, or do not fit each other, leave the old one in use.
    pub fn get(&self) -> Arc<T> {
        let (mut current, now) = (self.current.lock(), stamps(&self.options));
        if now != current.0 {
            current.0 = now;
            match (self.make)(&self.options) {
                Ok(new) => {
                    current.1 = Arc::new(new);
                    let files = Vec::from_iter(self.options.files());
                    tracing::info!("new connections use the renewed certificates of {files:?}");
                }
                Err(why) => tracing::warn!("the old certificates stay in use: {why}"),
            }
        }
        current.1.clone()
    }
}

fn stamps(options: &Options) -> Stamps {
    let stats = options.files().map(|path| path.metadata().ok());
    let stamp = |it: std::fs::Metadata| (it.ino(), it.size(), it.ctime(), it.ctime_nsec());
    stats.map(|stat| stat.map(stamp)).collect()
}
