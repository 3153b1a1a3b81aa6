//! How far a source is behind its files. That takes a look at each, which may be slow or hang, so
//! it is done on a thread of its own, only when somebody asks, and for a hundredth of the time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use tracing::subscriber::{NoSubscriber, with_default};
use wal::LogView;

use crate::event::now_ms;
use crate::source::{FileOffset, Source};

/// The files that are named one by one.
const NAMED: usize = 10;

/// A look is not repeated until this many times its duration has passed.
const REST: u32 = 100;

/// A source's files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Files {
    /// How many it follows.
    pub count: u64,
    /// The bytes in them that are not yet in a channel.
    pub lag_bytes: u64,
    /// Those with the most lag.
    pub behind: Vec<Behind>,
    /// When this was so, by the wall clock.
    pub at_ms: u64,
}

/// A file with bytes that are not yet in a channel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Behind {
    /// Where it is.
    pub path: String,
    /// How many bytes.
    pub lag_bytes: u64,
}

/// Measures one source's lag.
#[derive(Clone)]
pub struct Lag(Arc<Shared>);

struct Shared {
    twin: Mutex<Box<dyn Source>>,
    owner: String,
    keeper: LogView,
    known: Mutex<Known>,
    looked: Condvar,
}

#[derive(Default)]
struct Known {
    files: Option<Files>,
    is_looking: bool,
    rests_until: Option<Instant>,
}

impl Lag {
    /// For a source like `twin`, whose positions `keeper` has as those of `owner`.
    pub fn new(twin: Box<dyn Source>, owner: String, keeper: LogView) -> Lag {
        Lag(Arc::new(Shared {
            twin: Mutex::new(twin),
            owner,
            keeper,
            known: Mutex::default(),
            looked: Condvar::new(),
        }))
    }

    /// The newest figures that each source has by `deadline`.
    pub fn measure_all<'a>(
        lags: impl Iterator<Item = (&'a String, &'a Lag)>,
        deadline: Instant,
    ) -> BTreeMap<String, Files> {
        let begun: Vec<_> = lags.inspect(|(_, lag)| lag.begin()).collect();
        let newest = |(name, Lag(shared)): (&String, &Lag)| {
            let mut known = shared.known.lock();
            (shared.looked).wait_while_until(&mut known, |known| known.is_looking, deadline);
            Some((name.clone(), known.files.clone()?))
        };
        begun.into_iter().filter_map(newest).collect()
    }

    fn begin(&self) {
        let mut known = self.0.known.lock();
        if !known.is_looking && known.rests_until.is_none_or(|end| end <= Instant::now()) {
            let (shared, thread) = (self.0.clone(), std::thread::Builder::new());
            known.is_looking = thread
                .name("lag".into())
                .spawn(move || shared.look())
                .is_ok();
        }
    }
}

impl Shared {
    fn look(&self) {
        let began = Instant::now();
        let owned = self.keeper.state().owners.get(&self.owner).cloned();
        let offsets = || self.twin.lock().offsets(&owned.unwrap_or_default().values);
        // Whatever the twin would log, the running source says itself.
        let files = with_default(NoSubscriber::default(), offsets).ok();
        *self.known.lock() = Known {
            files: files.map(sum_up),
            is_looking: false,
            rests_until: Some(began + began.elapsed() * REST),
        };
        self.looked.notify_all();
    }
}

fn sum_up(mut files: Vec<FileOffset>) -> Files {
    let count = files.len() as u64;
    files.retain(|file| file.lag > 0);
    files.sort_by_key(|file| Reverse(file.lag));
    let behind = |file: &FileOffset| Behind {
        path: file.path.to_string_lossy().into_owned(),
        lag_bytes: file.lag,
    };
    Files {
        count,
        lag_bytes: files.iter().map(|file| file.lag).sum(),
        behind: files.iter().take(NAMED).map(behind).collect(),
        at_ms: now_ms(),
    }
}
