//! Counts what goes wrong with clients, messages and lines, for the log and `inspect`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use tokio::sync::Notify;

use crate::source::Intake;

/// Each report is a commit, so a flood of mishaps is reported at this pace.
const PACE: Duration = Duration::from_secs(1);

/// A kind of mishap.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mishap {
    /// What is counted, such as "datagrams dropped".
    pub what: &'static str,
    /// The cause and the remedy.
    pub why: &'static str,
}

/// The counts since the source started.
#[derive(Default)]
pub struct Mishaps {
    counts: RefCell<BTreeMap<Mishap, Count>>,
    counted: Notify,
}

#[derive(Default)]
struct Count {
    all: u64,
    reported: u64,
}

impl Mishaps {
    /// Notes that `mishap` has happened `times` more.
    pub fn count(&self, mishap: Mishap, times: u64) {
        if times > 0 {
            self.counts.borrow_mut().entry(mishap).or_default().all += times;
            self.counted.notify_one();
        }
    }

    pub(super) async fn keep_reporting(&self, intake: &Intake) -> io::Result<()> {
        loop {
            self.counted.notified().await;
            self.report(intake);
            tokio::time::sleep(PACE).await;
        }
    }

    /// Reports the last counts. The log gets them too, as it has shown only a few on the way.
    pub(super) fn sum_up(&self, intake: &Intake) {
        self.report(intake);
        for (mishap, count) in self.counts.borrow().iter() {
            let (name, what) = (intake.name(), mishap.what);
            tracing::warn!("source {name:?}: {what} in all: {}", count.all);
        }
    }

    /// Reports the counts that have changed, at the cost of a commit.
    pub(super) fn report(&self, intake: &Intake) {
        for (Mishap { what, why }, count) in self.counts.borrow_mut().iter_mut() {
            if count.reported < count.all {
                count.reported = count.all;
                intake.recount(what, &format!("{what}: {}. {why}", count.all));
            }
        }
    }
}
